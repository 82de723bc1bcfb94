"""FLUX.3 Image Klein against diffusers."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from diffusers.modular_pipelines.flux3.image_processor import Flux3ImageProcessor
from PIL import Image

from network_checks import (
    EXACT,
    assert_all_would_fail,
    assert_close,
    counts,
    latent_options,
    repeated,
    saved_scenes,
    skip_lower_tiers,
    unread_weights,
)
from oracles import flux3, qwen3_vl, reference
from oracles.containers import Tensor, write_gguf, write_safetensors, write_shards
from oracles.files import DIFFUSION_PREFIX, hollow, prefixed, write_network
from oracles.flux3 import SMALL_FLUX3, Flux3
from oracles.kl_autoencoder import Autoencoder
from oracles.network import normal
from oracles.reference import Request
from programs import draw, pumice, run_network

WIDE = replace(SMALL_FLUX3, width=256, single_blocks=1)  # holds the largest blocks
BASE = replace(SMALL_FLUX3, is_distilled=False)
GIVEN = {
    "latent": normal("latent", (128, 3, 5)),
    "text": normal("text", (19, SMALL_FLUX3.text_width)),
    "sigma": 0.71,
    "next_sigma": 0.6,
}
REFERENCES = [normal("first", (128, 2, 3)), normal("second", (128, 4, 1))]


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    return cache(lambda *how: write_network(tmp_path_factory.mktemp("flux3") / "weights", *how))


@cache  # each device is held to the same values
def expected(file, count):
    return flux3.velocity(file, **GIVEN, references=REFERENCES[:count])


def compare(device, measured, file, count, is_quantised=False):
    latent, text, sigma, next_sigma = GIVEN.values()
    arguments = [latent, *latent.shape[1:], text, len(text), sigma, "next", next_sigma]
    arguments += latent_options(REFERENCES[:count])
    values = run_network(device, file.path, "diffusion", *arguments)
    assert_close(device, measured, values, expected(file, count), is_quantised)


@pytest.mark.parametrize(
    ("file_type", "naming"),
    [
        ("BF16", "native"),
        ("BF16", "diffusers"),
        ("fp8r", "native"),
        ("comfy-quant", "comfyui"),
        ("Q4_K", "native"),
    ],
)
def test_layouts(device, measured, file_of, file_type, naming):
    skip_lower_tiers(device)
    compare(device, measured, file_of(WIDE, file_type, naming), 1, file_type != "BF16")


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("network", [SMALL_FLUX3, BASE], ids=["distilled", "base"])
def test_references_and_activations_far_above_f16(device, measured, file_of, network, count):
    device.skip_if_software_unless((network, count, device.tier) == (BASE, 2, "plain"))
    compare(device, measured, file_of(network, "F16", "native", True), count)


def test_a_mistake_would_fail(file_of):
    file, given = file_of(SMALL_FLUX3, "F16", "native", True), GIVEN | {"references": REFERENCES}
    changes = {
        "prompt": {"text": normal("other", GIVEN["text"].shape)},
        "text's position": {"text": GIVEN["text"][::-1].copy()},
        "scale": {"latent": GIVEN["latent"] * 0.5},
        "time": {"sigma": 0.72},
        "next time": {"next_sigma": 0.61},
        "references": {"references": [-x for x in REFERENCES]},
    }
    wrong = {name: flux3.velocity(file, **given | change) for name, change in changes.items()}
    # Without positions, rolling the picture would only roll the result.
    rolled = flux3.velocity(file, **given | {"latent": np.roll(GIVEN["latent"], 2, axis=2)})
    wrong["position"] = np.roll(rolled, -2, axis=2)
    assert_all_would_fail(wrong, expected(file, 2))
    # References are only one position apart, so their order shows in f32 alone.
    swapped = flux3.velocity(file, **GIVEN, references=REFERENCES[::-1])
    assert reference.relative_error(swapped, expected(file, 2)) > 30 * EXACT


# Whole pictures


@pytest.fixture(scope="module")
def files_of(tmp_path_factory):
    return cache(lambda *how: flux3.write_files(tmp_path_factory.mktemp("family"), *how))


@cache
def wanted_picture(files, request, sizes=()):
    return flux3.draw(files, request, saved_scenes(files.vae.path.parent, sizes)[0])


DISTILLED, BASE_Q4 = (SMALL_FLUX3, "BF16"), (BASE, "Q4_0")
PICTURES = {
    "distilled": (DISTILLED, Request(steps=3), ()),
    "base": (BASE_Q4, Request(negative="blurry", cfg=2.5), ()),
    "edit": (DISTILLED, Request(steps=3), ((75, 41),)),
    "edit-ten": (BASE_Q4, Request(cfg=2), tuple((17 + 3 * k, 39 - 2 * k) for k in range(10))),
}


@pytest.mark.parametrize("case", PICTURES)
def test_picture(device, check, files_of, case):
    skip_lower_tiers(device)
    how, request, sizes = PICTURES[case]
    files = files_of(*how)
    references = repeated("-r", saved_scenes(files.vae.path.parent, sizes)[1])
    picture = draw(*files.flags(), *request.flags(), *references, device=device)
    check(picture, wanted_picture(files, request, sizes), 44 if how == DISTILLED else 39)


def test_another_prompt_or_reference_would_fail(files_of):
    files, request = files_of(*DISTILLED), Request(steps=3)
    wanted = wanted_picture(files, request, ())
    assert reference.psnr(wanted_picture(files, replace(request, prompt="a red fox")), wanted) < 35
    assert reference.psnr(wanted_picture(files, request, PICTURES["edit"][2]), wanted) < 35


# True size


@pytest.mark.parametrize(
    ("network", "published"),
    [(Flux3(), (359, 5_548_681_984)), (Flux3(is_distilled=False), (357, 5_538_458_368))],
    ids=["distilled", "base"],
)
def test_true_size(tmp_path, network, published):
    native = hollow(network, "BF16", "native")
    assert counts(native) == published
    leftovers = {"repa_projectors.image.0.weight": Tensor("BF16", (8, 8))}
    fused = prefixed(DIFFUSION_PREFIX, hollow(network, "Q4_K", "comfyui"))
    paths = [
        write_safetensors(tmp_path / "model.safetensors", native | leftovers),
        write_gguf(tmp_path / "fused.gguf", fused, {}),
        write_shards(tmp_path / "folder", "model", hollow(network, "BF16", "diffusers"), 3).parent,
    ]
    for path in paths:
        assert unread_weights(path, "FLUX.3 Image Klein, width 3072, 28") == []


@pytest.mark.parametrize(
    ("sizes", "mode"),
    [([(2301, 1903)], "fill"), ([(4500, 50)], "fill"), ([(1500, 901), (333, 250)], "crop")],
)
def test_large_references_are_planned_at_the_authors_sizes(tmp_path, sizes, mode):
    files = {
        "--diffusion-model": ("model", Flux3()),
        "--llm": ("qwen3vl_4b_bf16", qwen3_vl.QWEN3_VL_4B),
        "--vae": ("ae", Autoencoder(32)),
    }
    flags, wanted = [], []
    for flag, (name, network) in files.items():
        tensors = hollow(network, "BF16", "native")
        flags += [flag, write_safetensors(tmp_path / f"{name}.safetensors", tensors)]
    for i, size in enumerate(sizes):
        picture = Image.new("RGB", size)
        picture.save(tmp_path / f"{i}.png", compress_level=1)
        flags += ["-r", tmp_path / f"{i}.png"]
        height, width = Flux3ImageProcessor().preprocess(picture, mode)[0].shape[-2:]
        wanted.append(f"{width}x{height}")
    log = pumice("image", *flags, "-p", "x", "--backend", "cpu", "--dry-run")
    assert re.findall(r"becomes (\d+x\d+)", log) == wanted
