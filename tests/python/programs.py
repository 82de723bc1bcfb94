"""Runs `pumice` and the test tools on a chosen device."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

BUILD = Path(__file__).parents[2] / os.environ.get("PUMICE_BUILD", "build")
TIERS = ["c", "avx2", "avx512", "plain", "matrix", "matrix2"]  # each back end's, slowest first


@dataclass(frozen=True)
class Device:
    backend: str
    tier: str = ""  # the best if empty
    mask: str = ""

    def __str__(self):
        return "-".join(filter(None, (self.backend, self.tier, self.mask)))

    def flags(self):
        pairs = {"--backend": self.backend, "--tier": self.tier, "--mask-features": self.mask}
        return [word for flag, value in pairs.items() if value for word in (flag, value)]

    @property
    def is_cpu(self):
        return self.backend == "cpu"

    @property
    def is_software_gpu(self):
        return "software GPU" in self.listing()

    @property
    def is_slow(self):
        return self.tier == "c" or self.is_software_gpu

    def skip_if_software_unless(self, is_in_sample):
        if self.is_software_gpu and not is_in_sample:
            pytest.skip("a software GPU takes seconds to start, so it runs a sample of the cases")

    def listing(self):
        """Its line of `pumice devices`, or nothing."""
        lines = [line for line in device_lines() if line.startswith(self.backend)]
        return min(lines, key=lambda line: "software GPU" in line, default="")

    def absence(self):
        """Why it cannot be tested here; empty if it can. `--tier` alone would fall back."""
        if not self.listing():
            return f"there is no {self.backend} device"
        best = re.search(r"[CG]PU +(\w+)", self.listing())[1]
        if self.tier and best in TIERS[: TIERS.index(self.tier)]:
            return f"{self.backend} lacks the tier {self.tier}"
        return ""


CPU = Device("cpu")
DEVICES = [
    Device(*entry.split(":"))
    for entry in os.environ.get(
        "PUMICE_TEST_DEVICES", "cpu,cpu:c,vulkan:matrix,vulkan:plain"
    ).split(",")
]


def run(program, *arguments, timeout=300):
    command = [program, *map(str, arguments)]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", timeout=timeout
    )


def succeed(program, *arguments):
    result = run(program, *arguments)
    assert result.returncode == 0, f"{result.args}\n{result.stdout}{result.stderr}"
    return result.stdout


def pumice(*arguments):
    return succeed(BUILD / "pumice", *arguments)


@cache
def device_lines():
    return pumice("devices").splitlines()


def read_picture(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


def draw_batch(*flags, device=CPU):
    with tempfile.TemporaryDirectory() as folder:
        pumice("image", *flags, *device.flags(), "-o", Path(folder, "%d.png"))
        return [read_picture(path) for path in sorted(Path(folder).iterdir())]


def draw(*flags, device=CPU):
    (picture,) = draw_batch(*flags, device=device)
    return picture


def run_network(device, path, *arguments):
    """Arrays among the arguments travel as files. Returns the output's values, flat."""
    with tempfile.TemporaryDirectory() as folder:
        words = []
        for i, argument in enumerate(arguments):
            if isinstance(argument, np.ndarray):
                argument.astype("<f4").tofile(f"{folder}/{i}")
                argument = f"{folder}/{i}"
            words.append(",".join(map(str, argument)) if isinstance(argument, list) else argument)
        where = [device.backend, device.tier or "-", device.mask or "-"]
        succeed(BUILD / "run_network", *where, path, f"{folder}/out", *words)
        return np.fromfile(f"{folder}/out", "<f4")
