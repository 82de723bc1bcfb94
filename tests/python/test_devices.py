"""Pictures on lavapipe with the limits of real devices, on two devices, and on SwiftShader."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from oracles.containers import write_gguf, write_safetensors
from oracles.files import hollow, write_family
from oracles.networks import PUBLISHED
from programs import BUILD, read_picture, run, succeed
from shim import REQUEST, TINY, assert_right, draw_rightly, environment, needs_shim, tiny_files

pytestmark = needs_shim

MIB = 1 << 20
VULKAN = ["--backend", "vulkan"]
# The best tier, and the heaps that are the device's own.
PROFILES = {
    "rx470": ("plain", [0, 2]),
    "rx6950xt": ("dot", [0, 2]),
    "radeon890m": ("matrix", [0, 1]),
    "adreno830": ("plain", [0, 1]),
}
LARGER = replace(REQUEST, width=96, height=96, steps=1)
SWIFTSHADER = Path(__file__).parents[2] / ".tools/swiftshader/vk_swiftshader_icd.json"


@pytest.fixture(autouse=True)
def synchronization_checks(monkeypatch):
    monkeypatch.setenv("VK_KHRONOS_VALIDATION_VALIDATE_SYNC", "true")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tiny_files(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def deep_files(tmp_path_factory):
    """6 MiB of diffusion model, in layers that need no further shader."""
    family = replace(TINY, diffusion=replace(TINY.diffusion, layers=16))
    return write_family(tmp_path_factory.mktemp("deep"), "z-image-turbo", family)


def assert_squeezed(outcome):
    assert "diffusion model: streaming" in outcome.log, outcome.log
    assert re.search(r"VAE: working in \d+ pieces", outcome.log), outcome.log


@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.slow("radeon890m", "rx470")
def test_a_real_device(files, name):
    outcome = draw_rightly(files, *VULKAN, devices=name, validated=True)
    assert f"(imitated)), {PROFILES[name][0]} kernels" in outcome.log
    assert outcome.warnings == []


@pytest.mark.parametrize("name", PROFILES)
@pytest.mark.slow("adreno830", "rx6950xt")
def test_a_real_device_with_little_memory(deep_files, name):
    # The others hold staging buffers in the host's heap, or in a second one.
    sizes = {"heap": "4M" if name == "adreno830" else "2M", "allocation": "1088K"}
    flags = [*VULKAN, "--tier", "dot"]  # matrices of other sizes would compile for a minute
    outcome = draw_rightly(
        deep_files, *flags, request=LARGER, devices=name, validated=True, **sizes
    )
    assert_squeezed(outcome)
    assert outcome.warnings == []


@pytest.mark.parametrize(("name", "cap"), [("rx6950xt", 1.75 * MIB), ("adreno830", 5.75 * MIB)])
def test_the_cap_is_never_passed(deep_files, name, cap):
    flags = [*VULKAN, "--max-vram", cap / (1 << 30)]
    outcome = draw_rightly(deep_files, *flags, request=LARGER, devices=name)
    assert_squeezed(outcome)
    (peaks,) = outcome.report["peak"]
    assert cap / 2 < sum(peaks[heap] for heap in PROFILES[name][1]) <= cap


@pytest.mark.parametrize("second", ["vulkan1", "cpu"])
def test_a_model_split_over_two_devices(deep_files, second):
    flags = ["--backend", f"vulkan0,diffusion=vulkan0&{second}", "--tier", "plain", "-v"]
    outcome = draw_rightly(deep_files, *flags, devices="lavapipe,lavapipe", validated=True)
    for name in ("vulkan0", second):
        assert re.search(rf"diffusion model on {name}: [1-9]\d* MiB of weights", outcome.log)


@pytest.mark.skipif(not SWIFTSHADER.exists(), reason="only Debian's SwiftShader is set up")
def test_swiftshader_runs_the_plain_tier(files, tmp_path):
    env = environment() | {"VK_DRIVER_FILES": str(SWIFTSHADER)}  # and no shim
    flags = [*files.flags(), *REQUEST.flags(), *VULKAN, "--tier", "plain"]
    result = run(BUILD / "pumice", "image", *flags, "-o", tmp_path / "picture.png", env=env)
    log = result.stdout + result.stderr
    assert result.returncode == 0 and re.search(r"SwiftShader.*, plain kernels", log), log
    assert "[WARN" not in log
    assert_right(read_picture(tmp_path / "picture.png"), files)


@pytest.fixture(scope="module")
def true_size_flags(tmp_path_factory):
    """Z-Image in Q4_0, in files that have no data."""
    folder, family = tmp_path_factory.mktemp("hollow"), PUBLISHED["z-image-turbo"]
    encoder = hollow(family.encoder, "Q4_0", "llama.cpp")
    paths = {
        "--diffusion-model": write_gguf(
            folder / "z-image-turbo.gguf", hollow(family.diffusion, "Q4_0", "native"), {}
        ),
        "--llm": write_gguf(folder / "qwen3.gguf", encoder, family.encoder.gguf_metadata()),
        "--vae": write_safetensors(folder / "ae.safetensors", hollow(family.vae, "F32", "native")),
    }
    return [word for pair in paths.items() for word in pair]


@pytest.mark.parametrize(
    ("name", "side", "gibibytes"),
    [("adreno830", 1536, 1.5), ("adreno830", 4096, 10), ("rx470", 2048, 3), ("rx6950xt", 4096, 8)],
)
def test_a_large_picture_has_a_plan(true_size_flags, name, side, gibibytes):
    flags = [*VULKAN, "-p", "a cat", "-W", side, "-H", side, "--max-vram", gibibytes]
    words = ["image", *true_size_flags, *flags, "--dry-run", "--json"]
    stages = json.loads(succeed(BUILD / "pumice", *words, env=environment(devices=name)))["stages"]
    assert max(stage["peak"] for stage in stages) <= gibibytes * (1 << 30)
    assert stages[-1]["pieces"] > 1
