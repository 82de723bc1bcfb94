"""The program with CUDA's module, on the emulated card, and the emulator's own checks."""

import os

import numpy as np
import pytest

from oracles import reference
from programs import BUILD, F32_CPU, draw, read_picture, run

EMULATOR = BUILD / "tests" / "cuda"
pytestmark = pytest.mark.skipif(
    not (EMULATOR / "libpumice-cuda.so").exists(), reason="this build has no emulator of CUDA"
)
FOX = ["--model", "sample", "-p", "a fox", "-W", 16, "-H", 16, "--steps", 1]


def emulated(*arguments, **settings):
    env = {f"PUMICE_CUDA_{name.upper()}": str(value) for name, value in settings.items()}
    return run(BUILD / "pumice", *arguments, env=os.environ | env | {"LD_LIBRARY_PATH": EMULATOR})


@pytest.mark.parametrize(
    ("kernel", "finding"),
    [
        ("sound", ""),
        ("reads_a_constant_early", ""),
        ("reads_an_input_early", "a kernel that may still run"),
        ("writes_early", "writes global memory before await_inputs"),
        ("never_awaits", "no thread calls await_inputs"),
        ("passes_the_end", "outside any buffer"),
        ("passes_shared_memory", "at 256 of its 256 bytes"),
        ("is_misaligned", "is misaligned"),
        ("lacks_a_barrier", "with no barrier between"),
        ("lacks_a_wait", "a trap"),
        ("diverges", "is met from line"),
        ("deadlocks", "no thread can go on"),
    ],
)
def test_the_emulator_finds_planted_faults(kernel, finding):
    result = run(BUILD / "launch_faulty", kernel)
    assert finding in result.stderr and (result.returncode != 0) == bool(finding)


@pytest.mark.parametrize(("card", "tier"), [(90, "hopper"), (86, "ampere"), (120, "ampere")])
def test_a_card_is_listed_and_chosen(card, tier):
    line = emulated("devices", card=card).stdout.splitlines()[1]
    assert line.startswith("cuda0") and tier in line and line.endswith("(default)")


@pytest.mark.parametrize(("card", "cause"), [(75, "Ampere"), (0, "no CUDA-capable device")])
def test_its_absence_is_explained(card, cause):
    result = emulated("image", *FOX, "--backend", "cuda0", card=card)
    assert result.returncode == 1 and "no device 'cuda0'" in result.stderr
    assert cause in result.stderr


def test_the_real_module_links_to_the_driver_and_loads(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(EMULATOR / "libcuda.so.1")
    result = run(BUILD / "pumice", "devices", env=os.environ | {"LD_LIBRARY_PATH": tmp_path})
    assert "\ncuda0 " in result.stdout


@pytest.mark.slow
def test_a_picture_is_the_same_under_a_cap_and_after_a_fault(tmp_path):
    def draw_emulated(*flags, **settings):
        path = tmp_path / "fox.png"
        result = emulated("image", *FOX, "--backend", "cuda", "-v", "-o", path, *flags, **settings)
        assert result.returncode == 0, result.stderr
        return read_picture(path), result.stdout + result.stderr

    usual, _ = draw_emulated()
    assert reference.psnr(usual, draw(*FOX, device=F32_CPU)) > 40
    capped, log = draw_emulated("--max-vram", 0.01, memory=512)
    assert "streaming" in log and np.array_equal(capped, usual)
    recovered, log = draw_emulated(fail="600:700")
    assert "restarting it" in log and np.array_equal(recovered, usual)
