"""Runs `pumice` and the test tools on a chosen device."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

BUILD = Path(__file__).parents[2] / os.environ.get("PUMICE_BUILD", "build")
# Each back end's, slowest first.
TIERS = ["c", "neon", "avx2", "avx512", "amx", "plain", "dot", "matrix", "matrix2"]
TIERS += ["ampere", "hopper"]
# The flag in /proc/cpuinfo with which a tier multiplies in 8 bits.
INT8_FLAGS = {"neon": "asimddp", "avx2": "avx_vnni", "avx512": "avx512_vnni", "amx": "amx_int8"}


@dataclass(frozen=True)
class Device:
    backend: str
    tier: str = ""  # the best if empty
    mask: str = ""
    precision: str = ""

    def __str__(self):
        return "-".join(filter(None, (self.backend, self.tier, self.mask, self.precision)))

    def flags(self):
        pairs = {"--backend": self.backend, "--tier": self.tier, "--mask-features": self.mask}
        pairs["--precision"] = self.precision
        return [word for flag, value in pairs.items() if value for word in (flag, value)]

    @property
    def is_f32(self):
        rounds_nothing = self.tier == "c" or (self.mask, self.precision) == ("bf16", "exact")
        return self.backend == "cpu" and rounds_nothing

    @property
    def is_software_gpu(self):
        return "software GPU" in self.listing()

    @property
    def is_slow(self):
        return self.tier == "c" or self.is_software_gpu

    @property
    def best_tier(self):
        return re.search(r"[CG]PU +(\w+)", self.listing())[1]

    @property
    def has_8_bit_products(self):
        tier = self.tier or self.best_tier
        if self.backend == "cpu":
            return INT8_FLAGS.get(tier) in Path("/proc/cpuinfo").read_text().split()
        return tier != "plain"

    def at(self, precision):
        return replace(self, precision=precision)

    def without_int16(self):
        """Then nothing but 8-bit products sets another precision apart from `exact`."""
        mask = f"{self.mask},int16".strip(",")
        return replace(self, mask=mask) if self.backend == "cpu" else self

    def skip_if_software_unless(self, is_in_sample, on_dot=False):
        """`dot` only adds 8-bit products to `plain`, so it has a shorter sample of its own."""
        if os.environ.get("PUMICE_TEST_ALL_CASES"):
            return
        if self.is_software_gpu and not (on_dot if self.tier == "dot" else is_in_sample):
            pytest.skip("a software GPU takes seconds to start, so it runs a sample of the cases")

    def listing(self):
        """Its line of `pumice devices`, or nothing."""
        lines = [line for line in device_lines() if line.startswith(self.backend)]
        return min(lines, key=lambda line: "software GPU" in line, default="")

    def absence(self):
        """Why it cannot be tested here; empty if it can. `--tier` alone would fall back."""
        if not self.listing():
            return f"there is no {self.backend} device"
        if self.tier and self.best_tier in TIERS[: TIERS.index(self.tier)]:
            return f"{self.backend} lacks the tier {self.tier}"
        return ""


CPU = Device("cpu")
F32_CPU = Device("cpu", mask="bf16", precision="exact")
DEVICES = [
    Device(*entry.split(":"))
    for entry in os.environ.get(
        "PUMICE_TEST_DEVICES",
        "cpu,cpu::bf16:exact,cpu:avx2,cpu:c,vulkan:matrix,vulkan:dot,vulkan:plain",
    ).split(",")
]


def run(program, *arguments, timeout=300, env=None):
    return subprocess.run(
        [program, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=timeout,
        env=env,
    )


def succeed(program, *arguments, env=None):
    result = run(program, *arguments, env=env)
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
        env = os.environ | ({"PUMICE_TEST_PRECISION": device.precision} if device.precision else {})
        succeed(BUILD / "run_network", *where, path, f"{folder}/out", *words, env=env)
        return np.fromfile(f"{folder}/out", "<f4")
