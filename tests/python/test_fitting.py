"""Pictures in less memory: decoded in pieces, and with weights that stay on disk."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from oracles import reference
from oracles.networks import SMALL
from oracles.reference import Request
from programs import BUILD, draw, read_picture, succeed

sys.path.insert(0, str(Path(__file__).parents[2] / "bench"))

FLOOR = 48  # dB
SMALL_TILES = ["--vae-tiling", "--vae-tile-size", 15]

# A child starts with its parent's peak, so a small parent does the asking.
PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


def likeness(picture, other):
    return np.inf if np.array_equal(picture, other) else reference.psnr(picture, other)


def draw_with_peak(path, *flags):
    command = [BUILD / "pumice", "image", *flags, "--backend", "cpu", "-t", 2, "-o", path]
    peak = int(succeed(sys.executable, "-S", "-c", PEAK_OF_CHILD, *command))
    return read_picture(path), peak


@pytest.mark.slow("vulkan")
def test_pieces_equal_the_whole_at_a_size_that_no_tile_divides(
    device, small_files, measured, model
):
    device.skip_if_software_unless(device.tier == "plain" and model == "klein-4b")
    size = (48, 80) if device.is_slow else (112, 176)
    flags = [*small_files(model).flags(), *Request(width=size[0], height=size[1], steps=1).flags()]
    whole = draw(*flags, device=device)
    pieces = draw(*flags, "--vae-tiling", "--vae-tile-size", 5, device=device)
    assert reference.is_well_exposed(whole)
    measured(f"{likeness(pieces, whole):.1f} dB")
    assert likeness(pieces, whole) >= FLOOR


def test_pieces_lower_the_peak(tmp_path, measured):
    flags = ["--model", "sample", "-p", "a fox", "-W", 512, "-H", 528, "--steps", 1]
    whole, whole_peak = draw_with_peak(tmp_path / "a.png", *flags)
    pieces, peak = draw_with_peak(tmp_path / "b.png", *flags, *SMALL_TILES)
    measured(f"{peak / 2**20:.0f} of {whole_peak / 2**20:.0f} MiB")
    assert peak < 0.6 * whole_peak
    assert likeness(pieces, whole) >= FLOOR


def test_weights_on_disk_take_under_half_their_size(tmp_path, small_files, measured):
    import make_files

    small = SMALL["z-image-turbo"].diffusion
    larger = replace(small, width=1024, mlp_width=2816, layers=8)
    path = make_files.write(tmp_path / "z-image-turbo", larger, "BF16")
    flags = [*small_files("z-image-turbo").flags(), "--diffusion-model", path]
    flags += ["-p", "a fox", "-W", 64, "-H", 64, "--steps", 2]
    resident, resident_peak = draw_with_peak(tmp_path / "a.png", *flags)
    streamed, peak = draw_with_peak(tmp_path / "b.png", *flags, "--params-backend", "disk")
    size = path.stat().st_size
    measured(f"{peak / 2**20:.0f} MiB for a file of {size / 2**20:.0f}")
    assert peak < size / 2 < resident_peak
    assert resident.std() > 1 and np.array_equal(streamed, resident)
