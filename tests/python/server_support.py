"""What the tests of the server share. The client is that of its benchmark."""

import base64
import io
import signal
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from programs import BUILD

BENCH = Path(__file__).parents[2] / "bench"
sys.path.append(str(BENCH))

import serve_client  # noqa: E402
from serve_client import until  # noqa: E402


def serving(*flags, command=(BUILD / "pumice", "serve"), env=None, stop=signal.SIGTERM):
    return serve_client.serving([*command, "--backend", "cpu", *flags], env, stop)


def pixels(picture):
    """Of a Pillow image, a file's bytes, or those in base64."""
    if isinstance(picture, str):
        picture = base64.b64decode(picture, validate=True)
    if isinstance(picture, bytes):
        picture = Image.open(io.BytesIO(picture))
    return np.asarray(picture.convert("RGB"))


def finish_job(server, body):
    url = server.post("/sdcpp/v1/img_gen", body)["poll_url"]
    until(lambda: server.get(url)["completed"], "the job to end")
    return server.get(url)
