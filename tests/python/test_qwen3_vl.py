"""Qwen3-VL against transformers: its text side as FLUX.3 reads it, and pictures as Krea 2 does."""

import re
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from network_checks import (
    assert_all_would_fail,
    assert_close,
    counts,
    repeated,
    saved_scenes,
    skip_lower_tiers,
    unread_weights,
)
from oracles import flux3, krea2, qwen3_vl, reference
from oracles.containers import Tensor, write_gguf, write_safetensors
from oracles.files import hollow, stored, write_network
from oracles.network import loaded
from oracles.outliers import must_overflow_f16
from oracles.pictures import scene
from oracles.qwen3 import Qwen3
from oracles.qwen3_vl import QWEN3_VL_4B, QWEN3_VL_8B, SMALL_QWEN3_VL, write_encoder
from oracles.wan_autoencoder import SMALL_WAN
from programs import BUILD, CPU, run, run_network

PROMPT = "a lovely cat"
# Narrow pictures, to which this preset gives the fewest tokens.
WIDE, TALL, PRESET = (300, 40), (25, 250), "krea2_edit"
DEEPER = replace(SMALL_QWEN3_VL, tower=replace(SMALL_QWEN3_VL.tower, blocks=27))
PLAIN = Qwen3(**{k: v for k, v in vars(SMALL_QWEN3_VL).items() if k != "tower"})
PLANTED, QUANTISED = ("F16", "diffusers", True), ("Q4_0", "", False, DEEPER)
ENCODERS = [PLANTED, QUANTISED, ("comfy-quant", "comfyui"), ()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("qwen3-vl")


@pytest.fixture(scope="module")
def krea(folder):
    vae = write_network(folder / "wan", SMALL_WAN)
    return SimpleNamespace(diffusion=write_network(folder / "krea2", krea2.SMALL_KREA2), vae=vae)


@pytest.fixture(scope="module")
def flux(folder):
    vae = write_network(folder / "ae", flux3.SMALL_VAE)
    return SimpleNamespace(diffusion=write_network(folder / "flux3", flux3.SMALL_FLUX3), vae=vae)


@pytest.fixture(scope="module")
def encoder_of(tmp_path_factory):
    @cache
    def write(file_type="BF16", naming="", planted=False, network=SMALL_QWEN3_VL):
        stem = tmp_path_factory.mktemp("encoder") / "weights"
        return write_encoder(stem, network, file_type, naming, planted)

    return write


def computed(device, model, encoder, prompt, *options):
    tower = encoder.mmproj if "reference" in options else None
    files = filter(None, [encoder.path, model.vae.path, tower])
    arguments = ["condition", prompt, *repeated("with", files), *options]
    arguments += ["preset", PRESET] if "reference" in options else []
    return run_network(device, model.diffusion.path, *arguments)


text_states = cache(flux3.condition)


@cache
def picture_states(encoder, folder, sizes):
    return krea2.condition(encoder, PROMPT, saved_scenes(folder, sizes)[0], PRESET)


@pytest.mark.parametrize("how", ENCODERS, ids=["planted", "gguf", "fp8", "bf16"])
def test_text(device, measured, flux, encoder_of, how):
    skip_lower_tiers(device)
    encoder = encoder_of(*how)
    values = computed(device, flux, encoder, PROMPT)
    assert_close(device, measured, values, text_states(encoder, PROMPT))


@pytest.mark.parametrize(("letters", "rows"), [(72, 80), (73, 160)])
def test_padding(measured, flux, encoder_of, letters, rows):
    wanted = text_states(encoder_of(), "x" * letters)
    assert len(wanted) == rows
    assert_close(CPU, measured, computed(CPU, flux, encoder_of(), "x" * letters), wanted)


@pytest.mark.parametrize("planted", [True, False], ids=["planted", "mmproj"])
@pytest.mark.slow("vulkan")
def test_pictures(device, measured, krea, encoder_of, folder, planted):
    how, sizes = (PLANTED, (WIDE,)) if planted else (QUANTISED, (TALL, WIDE))
    device.skip_if_software_unless(planted and device.tier == "plain")
    if not planted:
        skip_lower_tiers(device)
    encoder = encoder_of(*how)
    options = repeated("reference", saved_scenes(folder, sizes)[1])
    values = computed(device, krea, encoder, PROMPT, *options)
    assert_close(device, measured, values, picture_states(encoder, folder, sizes))


def test_the_planted_tower_passes_f16(encoder_of):
    model = loaded(SMALL_QWEN3_VL, encoder_of(*PLANTED).weights)
    with must_overflow_f16(SimpleNamespace(witnesses=[r"norm2", r"merger\.norm"]), model):
        qwen3_vl.states(model, qwen3_vl.PICTURE, [Image.fromarray(scene(64, 64))], [1])


def test_a_placeholder_in_the_prompt_takes_no_picture(krea, encoder_of, folder):
    options = ["reference", *saved_scenes(folder, (WIDE,))[1]]
    plain, odd = (
        computed(CPU, krea, encoder_of(), prompt, *options).reshape(-1, 12 * SMALL_QWEN3_VL.width)
        for prompt in ("x", "<|image_pad|>")
    )
    assert plain.shape == odd.shape
    assert reference.relative_error(odd[:-6], plain[:-6]) < 1e-6


def test_a_mistake_in_the_text_would_fail(encoder_of):
    encoder, taps = encoder_of(), range(4, 33, 4)
    ids = qwen3_vl.tokenizer().encode(
        f"<|im_start|>user\n{PROMPT}<|im_end|>\n<|im_start|>assistant\n"
    )
    padded = ids + [qwen3_vl.tokenizer().pad_token_id] * (80 - len(ids))
    wrong = {
        "prompt": text_states(encoder, "a red fox"),
        "padding's position": reference.encode(encoder, padded, len(ids), taps),
    }
    assert_all_would_fail(wrong, text_states(encoder, PROMPT))

    # The two bases part only over many tokens.
    ids = [i * 7 % 250 for i in range(200)]
    weights = {n.replace("language_model.", ""): v for n, v in encoder.weights.items()}
    weights = {name: values for name, values in weights.items() if "visual" not in name}
    wrong = reference.encode(replace(encoder, network=PLAIN, weights=weights), ids, 200, taps)
    assert_all_would_fail({"base": wrong}, reference.encode(encoder, ids, 200, taps))


def test_a_mistake_in_a_picture_would_fail(encoder_of):
    def states(picture, silenced="(?!)"):
        kept = {n: v * (not re.search(silenced, n)) for n, v in encoder_of().weights.items()}
        model = loaded(SMALL_QWEN3_VL, kept)
        return qwen3_vl.states(model, qwen3_vl.PICTURE, [Image.fromarray(picture)], [5]).numpy()

    picture = scene(256, 256)
    wrong = {
        "colours": states(np.ascontiguousarray(picture[..., ::-1])),
        "position": states(picture, "pos_embed"),
        "deep stack": states(picture, r"merger_list\.2"),
    }
    assert_all_would_fail(wrong, states(picture))


# Other files


def dry_run(model, encoder_path, *flags):
    files = ["--diffusion-model", model.diffusion.path, "--vae", model.vae.path]
    line = [*files, "--llm", encoder_path, "-p", PROMPT, "-W", 64, "-H", 64, *flags]
    return run(BUILD / "pumice", "image", *line, "--backend", "cpu", "--dry-run")


def test_plain_qwen3_is_told_apart(flux, folder, encoder_of):
    (folder / "tokenizer.json").write_bytes(
        encoder_of().path.with_name("tokenizer.json").read_bytes()
    )
    result = dry_run(flux, write_network(folder / "plain", PLAIN, "Q8_0").path)
    assert result.returncode == 1
    assert "plain.gguf is plain Qwen3, and this model needs Qwen3-VL" in result.stderr

    result = dry_run(flux, write_network(folder / "plain", PLAIN).path)
    assert result.returncode == 0
    assert "plain.safetensors seems to be plain Qwen3" in result.stderr

    for how in ENCODERS:
        encoder = encoder_of(*how)
        assert "plain" not in dry_run(flux, encoder.path).stderr


def test_qwen3_vl_is_told_apart(small_files, folder):
    files = small_files("z-image-turbo")
    network = replace(SMALL_QWEN3_VL, width=files.encoder.network.width, layers=4)
    for file_type in ("BF16", "Q8_0"):
        result = dry_run(files, write_encoder(folder / "narrow", network, file_type).path)
        assert result.returncode == 1
        assert "is Qwen3-VL, and this model needs plain Qwen3" in result.stderr

    text = {n: t for n, t in stored(network).tensors.items() if "visual" not in n}
    result = dry_run(files, write_safetensors(folder / "text.safetensors", text))
    assert result.returncode == 0
    assert "seems to be Qwen3-VL" in result.stderr


def test_a_missing_or_foreign_tower_is_named(krea, encoder_of, folder):
    encoder, flags = encoder_of(*QUANTISED), ["-r", *saved_scenes(folder, (WIDE,))[1]]
    result = dry_run(krea, encoder.path, *flags)
    assert result.returncode == 0
    assert "does not see the references" in result.stderr

    _, mmproj = qwen3_vl.write_hollow_ggufs(folder / "8b", QWEN3_VL_8B, "Q4_0")
    result = dry_run(krea, encoder.path, *flags, "--llm_vision", mmproj)
    assert result.returncode == 1
    assert "is for a text encoder of width 4096" in result.stderr


def test_a_folded_patch_filter_is_read(krea, encoder_of, folder):
    """As stable-diffusion.cpp's converter writes five dimensions."""
    tensors, name = stored(SMALL_QWEN3_VL).tensors, "model.visual.patch_embed.proj.weight"
    tensors[name] = Tensor("BF16", (3 * SMALL_QWEN3_VL.tower.width, 2, 16, 16), tensors[name].data)
    folded = replace(encoder_of(), path=write_gguf(folder / "folded.gguf", tensors, {}))
    options = ["reference", *saved_scenes(folder, (WIDE,))[1]]
    assert np.array_equal(*(computed(CPU, krea, e, "x", *options) for e in (folded, encoder_of())))


# True sizes


@pytest.mark.parametrize(
    ("network", "published"),
    [(QWEN3_VL_4B, (713, 4_437_815_808)), (QWEN3_VL_8B, (750, 8_767_123_696))],
)
def test_true_size(tmp_path, network, published):
    tensors = hollow(network, "BF16", "native")
    assert counts(tensors) == published
    whole = write_safetensors(tmp_path / "whole.safetensors", tensors)
    text, _ = qwen3_vl.write_hollow_ggufs(tmp_path / "text", network, "Q4_K")
    for path in (whole, text):
        assert unread_weights(path, f"Qwen3-VL, width {network.width}, 36 layers") == [
            "norm.weight"
        ]
