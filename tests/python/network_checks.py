"""What the tests of networks share."""

import math
import re
from functools import cache

import pytest
from PIL import Image

from oracles import reference
from oracles.pictures import scene
from programs import BUILD, pumice, succeed

# Of the relative error. With f32 operands, the reference's own rounding of the timestep's angles,
# which reach 1000, leaves the most. Otherwise operands are rounded to as few as 8 significant bits,
# and for quantised and FP8 weights to int8, which costs five to six times as much. Sharp attention
# magnifies both: the most sensitive file, Klein's Q5_K, gives 0.008 and 0.039.
EXACT, ROUNDED, INT8 = 3e-4, 0.03, 0.05
MISTAKE = 0.1


def assert_close(device, measured, values, wanted, is_quantised=False):
    error = reference.relative_error(values.reshape(wanted.shape), wanted)
    measured(f"{error:.1e}")
    assert error < (EXACT if device.is_f32 else INT8 if is_quantised else ROUNDED)


def assert_all_would_fail(wrong, wanted):
    errors = {name: reference.relative_error(values, wanted) for name, values in wrong.items()}
    assert min(errors.values()) > MISTAKE, errors


def skip_lower_tiers(device):
    if device.is_slow or device.tier == "avx2":
        pytest.skip("a lower tier runs one case of each network")


def latent_options(references):
    """For run_network's diffusion."""
    return [word for x in references for word in ("reference", x, "shape", list(x.shape[1:]))]


@cache
def saved_scenes(folder, sizes):
    """The pictures, and their files."""
    pictures = [Image.fromarray(scene(*size, seed)) for seed, size in enumerate(sizes)]
    paths = [folder / f"{seed}-{width}x{height}.png" for seed, (width, height) in enumerate(sizes)]
    for picture, path in zip(pictures, paths, strict=True):
        picture.save(path, compress_level=0)
    return pictures, paths


def repeated(flag, values):
    return [word for value in values for word in (flag, value)]


def counts(tensors):
    return len(tensors), sum(math.prod(tensor.shape) for tensor in tensors.values())


def unread_weights(path, description, *options):
    """When it is compiled for 1024x1024."""
    assert description in pumice("inspect", path)
    output = succeed(BUILD / "run_network", "cpu", "-", "-", path, "-", "check", *options)
    return re.findall(r"^unused (\S+)$", output, re.MULTILINE)
