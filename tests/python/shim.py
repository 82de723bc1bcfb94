"""Runs programs under the Vulkan shim, which tests/shim/shim.h describes."""

import json
import os
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from oracles import reference
from oracles.files import write_family
from oracles.kl_autoencoder import Autoencoder
from oracles.networks import SMALL_ENCODER, Family
from oracles.z_image import ZImage
from programs import BUILD, read_picture, run

needs_shim = pytest.mark.skipif(
    "PUMICE_SHIM_DRIVER" not in os.environ, reason="it must run through scripts/on-lavapipe.sh"
)

FLOOR = 44  # dB, as for any picture
TINY = Family(
    ZImage(128, layers=2, refiners=1, text_width=64, mlp_width=128, time_width=64),
    replace(SMALL_ENCODER, layers=2),
    Autoencoder(16, widths=(32, 32, 32, 32), blocks=1),
)
REQUEST = reference.Request(width=16, height=16, steps=2)  # tests/shim/sweep.c has it too


@cache
def tiny_files(folder):
    return write_family(folder / "tiny", "z-image-turbo", TINY)


def assert_right(picture, files, request=REQUEST):
    wanted = reference.draw(files, request)
    assert reference.is_well_exposed(wanted)
    assert reference.psnr(picture, wanted) >= FLOOR


def environment(validated=False, **settings):
    """`devices="rx470"` sets PUMICE_SHIM_DEVICES."""
    env = os.environ | {f"PUMICE_SHIM_{key.upper()}": str(value) for key, value in settings.items()}
    env["VK_DRIVER_FILES"] = str(BUILD / "shim.json")
    if validated:
        env["VK_INSTANCE_LAYERS"] = "VK_LAYER_KHRONOS_validation"
    else:
        env.pop("VK_INSTANCE_LAYERS", None)
    return env


@dataclass
class Outcome:
    status: int
    log: str
    picture: np.ndarray | None
    report: dict

    @property
    def warnings(self):
        return [line for line in self.log.splitlines() if "[WARN" in line]


def attempt(files, *flags, request=REQUEST, **settings):
    """Runs `pumice image`, which must leave no leak and no file but a whole picture."""
    with tempfile.TemporaryDirectory() as folder:
        picture, report = Path(folder, "out", "picture.png"), Path(folder, "report.json")
        picture.parent.mkdir()
        words = ["image", *files.flags(), *request.flags(), *flags, "-o", picture]
        env = environment(report=report, **settings)
        result = run(BUILD / "pumice", *words, env=env, timeout=1200)
        log = result.stdout + result.stderr
        assert result.returncode in (0, 1), log
        assert list(picture.parent.iterdir()) == ([] if result.returncode else [picture]), log
        counts = json.loads(report.read_text())
        assert counts["leaks"] == 0, log
        pixels = None if result.returncode else read_picture(picture)
        return Outcome(result.returncode, log, pixels, counts)


def draw_rightly(files, *flags, request=REQUEST, **settings):
    outcome = attempt(files, *flags, request=request, **settings)
    assert outcome.status == 0, outcome.log
    assert_right(outcome.picture, files, request)
    return outcome
