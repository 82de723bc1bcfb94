"""Debian's Chromium, kept to the loopback."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from programs import succeed

PROGRAM = Path("/usr/bin/chromium")
FENCE = Path(__file__).parents[1] / "browser" / "loopback_only.c"
FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-gpu",
]


@contextmanager
def chromium():
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        succeed("cc", "-shared", "-fPIC", "-o", f"{folder}/fence.so", FENCE)
        env = os.environ | {"LD_PRELOAD": f"{folder}/fence.so"}
        yield playwright.chromium.launch(executable_path=PROGRAM, args=FLAGS, env=env)
