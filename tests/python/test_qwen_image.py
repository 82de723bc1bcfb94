"""Qwen Image 2.1 against diffusers: its transformer, whole pictures and edits."""

import math
from functools import cache

import numpy as np
import pytest

from network_checks import EXACT, INT8, MISTAKE, ROUNDED
from oracles import qwen_image
from oracles.containers import write_gguf, write_safetensors, write_shards
from oracles.files import DIFFUSION_PREFIX, hollow, prefixed, stored, write_network
from oracles.network import HUGE, normal
from oracles.qwen_image import QwenImage
from oracles.reference import relative_error
from programs import BUILD, CPU, pumice, run_network, succeed

NETWORK = QwenImage(256, layers=3, text_width=256, mlp_ratio=2)


def inputs(references=2):
    """Sizes that fill no tile, with sides both odd and even."""
    text = normal("text", (31, 256))
    text[0, 10] = HUGE * 8  # as the encoder's first token leaves it
    shown = [(normal("first", (64, 2, 6)), 3), (normal("second", (64, 4, 3)), 17)]
    latent = normal("latent", (64, 3, 4))
    return {"latent": latent, "text": text, "sigma": 0.71, "references": shown[:references]}


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    @cache
    def write(file_type="BF16", naming="native", planted=False):
        stem = tmp_path_factory.mktemp("network") / "weights"
        return write_network(stem, NETWORK, file_type, naming, planted)

    return write


@cache  # each device is held to the same values
def expected(file, references):
    return qwen_image.velocity(file, **inputs(references))


def computed(device, path, references):
    given = inputs(references)
    latent, text = given["latent"], given["text"]
    arguments = [latent, *latent.shape[1:], text, len(text), given["sigma"]]
    for values, row in given["references"]:
        arguments += ["reference", values, "shape", [*values.shape[1:], row]]
    return run_network(device, path, "diffusion", *arguments).reshape(latent.shape)


@pytest.mark.parametrize(
    ("file_type", "naming", "planted", "references", "bound"),
    [
        ("BF16", "native", False, 0, ROUNDED),
        ("BF16", "diffusers", True, 1, ROUNDED),
        ("F16", "native", True, 2, ROUNDED),
        ("Q4_0", "native", True, 2, INT8),
        ("Q4_K", "diffusers", False, 1, INT8),
        ("comfy-quant", "native", False, 0, INT8),
        ("torchao", "diffusers", False, 2, INT8),
    ],
)
def test_transformer(device, measured, file_of, file_type, naming, planted, references, bound):
    device.skip_if_software_unless(file_type == "F16" and device.tier == "plain")
    file = file_of(file_type, naming, planted)
    error = relative_error(computed(device, file.path, references), expected(file, references))
    measured(f"{error:.1e}")
    if not device.has_8_bit_products or device.precision == "exact":
        bound = ROUNDED
    assert error < (EXACT if device.is_f32 else bound)


@pytest.mark.parametrize("planted", [False, True], ids=["ordinary", "planted"])
def test_a_mistake_in_the_transformer_would_fail(file_of, planted):
    file, given = file_of("F16", planted=planted), inputs()
    (first, first_row), (second, second_row) = given["references"]
    mistakes = {
        "scale": {"latent": given["latent"] / 2},
        "prompt": {"text": normal("other", given["text"].shape)},
        "text position": {"text": given["text"][::-1].copy()},
        "time": {"sigma": given["sigma"] + 0.01},
        "reference order": {"references": [(second, first_row), (first, second_row)]},
        "reference place": {"references": [(first, first_row + 4), (second, second_row)]},
        "reference position": {"references": [(first[:, ::-1], first_row), (second, second_row)]},
    }
    errors = {
        mistake: relative_error(qwen_image.velocity(file, **given | change), expected(file, 2))
        for mistake, change in mistakes.items()
    }
    assert min(errors.values()) > MISTAKE, errors


def layouts(folder, tensors_in):
    """`tensors_in` gives the tensors under a naming."""
    fused, apart = tensors_in("native"), tensors_in("diffusers")
    return [
        write_safetensors(folder / "comfyui.safetensors", fused),
        write_shards(folder / "transformer", "diffusion_pytorch_model", apart, 2).parent,
        write_gguf(folder / "bare.gguf", fused, {}),
        write_gguf(folder / "prefixed.gguf", prefixed(DIFFUSION_PREFIX, apart), {}),
    ]


def test_every_layout_gives_the_same_values(tmp_path):
    paths = layouts(tmp_path, lambda naming: stored(NETWORK, "BF16", naming).tensors)
    first, *others = (computed(CPU, path, 1) for path in paths)
    assert all(np.array_equal(first, values) for values in others)


def test_true_size(tmp_path):
    for naming, count in {"native": 265, "diffusers": 297}.items():
        tensors = hollow(QwenImage(), "BF16", naming)
        assert len(tensors) == count
        assert sum(math.prod(tensor.shape) for tensor in tensors.values()) == 7_115_124_736
    for path in layouts(tmp_path, lambda naming: hollow(QwenImage(), "BF16", naming)):
        assert "Qwen Image 2.1, width 4096, 32" in pumice("inspect", path)
        assert succeed(BUILD / "run_network", "cpu", "-", "-", path, "-", "check") == ""
