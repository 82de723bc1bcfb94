"""Krea 2 against diffusers and stable-diffusion.cpp."""

import itertools
import json
import shlex
from functools import cache

import numpy as np
import pytest

from network_checks import (
    ROUNDED,
    assert_all_would_fail,
    assert_close,
    counts,
    latent_options,
    repeated,
    saved_scenes,
    skip_lower_tiers,
    unread_weights,
)
from oracles import krea2, krea2_peer, qwen3_vl, reference
from oracles.containers import Tensor, write_gguf, write_safetensors, write_shards
from oracles.files import DIFFUSION_PREFIX, hollow, prefixed, write_network
from oracles.krea2 import PRESETS, SMALL_KREA2, TAP_COUNT, Krea2
from oracles.network import normal
from oracles.reference import Request
from oracles.wan_autoencoder import WanAutoencoder
from programs import F32_CPU, draw, pumice, read_picture, run_network

LATENT, SIGMA = normal("latent", (16, 6, 10)), 0.71
REFERENCES = [normal("first", (16, 4, 6)), normal("second", (16, 8, 2))]
PUBLISHED_LINE = (
    "--diffusion-model krea2_turbo-mxfp4_moe.gguf --llm Qwen3-VL-4B-Instruct-Q4_0.gguf "
    "--vae wan_2.1_vae.safetensors --backend diffusion={0},te={0},vae={0} --fa --vae-conv-direct "
    "-t 4 -p 'a red fox' --cfg-scale 1 --steps 8 -W 1024 -H 1024"
)


def text_of(rows, label="text"):
    return normal(label, (rows, TAP_COUNT * SMALL_KREA2.text_width))


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    @cache
    def write(file_type="BF16", naming="", planted=False):
        stem = tmp_path_factory.mktemp("krea2") / "weights"
        return write_network(stem, SMALL_KREA2, file_type, naming, planted)

    return write


@cache  # each device is held to the same values
def expected(file, rows, count, preset):
    return krea2.velocity(file, LATENT, text_of(rows), SIGMA, REFERENCES[:count], preset)


def compare(device, measured, file, rows=19, count=0, preset=PRESETS[0], is_quantised=False):
    arguments = [LATENT, *LATENT.shape[1:], text_of(rows), rows, SIGMA, "preset", preset]
    arguments += latent_options(REFERENCES[:count])
    values = run_network(device, file.path, "diffusion", *arguments)
    assert_close(device, measured, values, expected(file, rows, count, preset), is_quantised)


@pytest.mark.parametrize(
    ("file_type", "naming"),
    [
        ("BF16", "native"),
        ("BF16", "diffusers"),
        ("comfy-quant", "native"),
        ("MXFP4", "native"),
    ],
)
def test_layouts(device, measured, file_of, file_type, naming):
    skip_lower_tiers(device)
    compare(device, measured, file_of(file_type, naming), is_quantised=file_type != "BF16")


@pytest.mark.parametrize(("count", "preset"), [(0, 0), (2, 0), (2, 1)])
@pytest.mark.slow("vulkan")
def test_references_and_activations_far_above_f16(device, measured, file_of, count, preset):
    device.skip_if_software_unless((count, preset, device.tier) == (2, 0, "plain"))
    compare(device, measured, file_of("F16", planted=True), count=count, preset=PRESETS[preset])


@pytest.mark.parametrize("rows", [1, 257])
def test_prompt_lengths(measured, file_of, rows):
    compare(F32_CPU, measured, file_of(), rows)


def test_a_mistake_would_fail(file_of):
    given = {"latent": LATENT, "text": text_of(19), "sigma": SIGMA, "references": REFERENCES}
    changes = {
        "prompt": {"text": text_of(19, "other")},
        "taps": {"text": np.roll(text_of(19), SMALL_KREA2.text_width, axis=1)},
        "scale": {"latent": LATENT * 0.5},
        "time": {"sigma": SIGMA + 0.01},
        "references": {"references": [-x for x in REFERENCES]},
        "references' time": {"preset": PRESETS[1]},
    }
    file = file_of("F16", planted=True)
    wrong = {name: krea2.velocity(file, **given | change) for name, change in changes.items()}
    # Without positions, rolling the picture by a token would only roll the result.
    rolled = krea2.velocity(file, **given | {"latent": np.roll(LATENT, 2, axis=2)})
    wrong["position"] = np.roll(rolled, -2, axis=2)
    wanted = expected(file, 19, 2, PRESETS[0])
    assert_all_would_fail(wrong, wanted)
    # References are only one position apart, so their order shows less.
    swapped = krea2.velocity(file, **given | {"references": REFERENCES[::-1]})
    assert reference.relative_error(swapped, wanted) > ROUNDED


# Whole pictures


@pytest.fixture(scope="module")
def files_of(tmp_path_factory):
    return cache(lambda *how: krea2.write_files(tmp_path_factory.mktemp("family"), *how))


@cache
def wanted_picture(files, request, sizes=(), preset=PRESETS[0]):
    pictures, _ = saved_scenes(files.vae.path.parent, sizes)
    return krea2.draw(files, request, pictures, preset, "turbo" in files.diffusion.path.name)


TURBO, RAW = ("krea2_turbo", "BF16"), ("Krea-2-Raw", "Q4_0")
PICTURES = {
    "turbo": (TURBO, Request(), (), PRESETS[0]),
    "raw": (RAW, Request(negative="blurry", cfg=2.5), (), PRESETS[0]),
    "edit": (TURBO, Request(), ((150, 110),), PRESETS[0]),
    "edit-two": (RAW, Request(), ((300, 30), (20, 170)), PRESETS[1]),
}


@pytest.mark.parametrize("case", PICTURES)
def test_picture(device, check, files_of, case):
    skip_lower_tiers(device)
    how, request, sizes, preset = PICTURES[case]
    files = files_of(*how)
    flags = [*files.flags(), *files.encoder.vision_flags(), *request.flags()]
    flags += repeated("-r", saved_scenes(files.vae.path.parent, sizes)[1])
    picture = draw(*flags, "--ref-image-args", f"preset={preset}", device=device)
    check(picture, wanted_picture(files, request, sizes, preset), 44 if how == TURBO else 39)


def test_another_prompt_or_reference_would_fail(files_of):
    files = files_of(*TURBO)
    wanted = wanted_picture(files, Request(), (), PRESETS[0])
    assert reference.psnr(wanted_picture(files, Request("a red fox")), wanted) < 35
    assert reference.psnr(wanted_picture(files, Request(), *PICTURES["edit"][2:]), wanted) < 35


@pytest.fixture(scope="module")
def peer_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peer")
    return krea2_peer.RECORDING.check(folder, krea2_peer.write_cases(folder))


def peer_picture(case):
    return read_picture(*krea2_peer.RECORDING.pictures(case))


@pytest.mark.parametrize("case", krea2_peer.CASES)
def test_peer(device, check, peer_cases, case):
    skip_lower_tiers(device)
    if device.is_f32:
        pytest.skip("the peer needs large files, and does not compute them in f32")
    check(draw(*peer_cases[case], device=device), peer_picture(case))


def test_no_case_of_the_peer_passes_for_another():
    for cases in itertools.combinations(krea2_peer.CASES, 2):
        assert reference.psnr(*map(peer_picture, cases)) < 39, cases


# True size


def test_true_size(tmp_path):
    native = hollow(Krea2(), "BF16", "native")
    assert counts(native) == (430, 12_820_073_036)
    leftovers = {f"last.{name}.weight": Tensor("F16", (6144, 6144)) for name in ("up", "down")}
    paths = [
        write_safetensors(tmp_path / "comfyui.safetensors", prefixed(DIFFUSION_PREFIX, native)),
        write_gguf(tmp_path / "q4.gguf", hollow(Krea2(), "Q4_K", "native") | leftovers, {}),
        write_shards(tmp_path / "folder", "model", hollow(Krea2(), "BF16", "diffusers"), 3).parent,
    ]
    for path in paths:
        assert unread_weights(path, "Krea 2, width 6144, 28", "text-width", 12 * 2560) == []


def test_the_published_line_is_planned(tmp_path, monkeypatch, device):
    skip_lower_tiers(device)
    monkeypatch.chdir(tmp_path)
    write_gguf(tmp_path / "krea2_turbo-mxfp4_moe.gguf", hollow(Krea2(), "MXFP4", "native"), {})
    stem = tmp_path / "Qwen3-VL-4B-Instruct-Q4_0"
    _, mmproj = qwen3_vl.write_hollow_ggufs(stem, qwen3_vl.QWEN3_VL_4B, "Q4_0")
    vae = hollow(WanAutoencoder(), "BF16", "native")
    write_safetensors(tmp_path / "wan_2.1_vae.safetensors", vae)

    line = [*shlex.split(PUBLISHED_LINE.format(device.backend)), "--dry-run", "--json"]
    editing = ["--llm_vision", mmproj, "-r", *saved_scenes(tmp_path, ((1024, 768),))[1]]
    drawn, edited = (json.loads(pumice(*line, *more))["stages"] for more in ([], editing))
    assert [stage["stage"] for stage in drawn] == ["encode", "sample", "decode"]
    assert edited[-2]["work"] > drawn[-2]["work"]


def test_the_published_line_draws(tmp_path, monkeypatch):
    """With its last words changed for a small picture."""
    monkeypatch.chdir(tmp_path)
    files = krea2.write_files(tmp_path, "krea2_turbo-mxfp4_moe", "MXFP4")
    line = PUBLISHED_LINE.format("cpu").replace("Qwen3-VL-4B-Instruct-Q4_0", "qwen3vl")
    pumice(*shlex.split(line), "-W", 48, "-H", 32, "--rng", "cpu")
    wanted = krea2.draw(files, Request("a red fox", steps=8))
    assert reference.psnr(read_picture(tmp_path / "output.png"), wanted) >= 39
