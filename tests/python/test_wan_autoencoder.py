"""The VAEs of Wan 2.1 and Qwen Image 2.1 against diffusers."""

import json
import math
import re
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from diffusers import AutoencoderKLWan
from PIL import Image

from oracles import qwen3_vl, wan_autoencoder
from oracles.containers import write_gguf, write_safetensors, write_shards
from oracles.files import hollow, prefixed, stored, write_network
from oracles.krea2 import SMALL_KREA2
from oracles.network import normal
from oracles.qwen_image import QwenImage
from oracles.reference import is_well_exposed, psnr, relative_error
from oracles.wan_autoencoder import QwenImageAutoencoder, WanAutoencoder
from programs import BUILD, CPU, pumice, run, run_network, succeed

EXACT, ROUNDED, MISTAKE = 3e-4, 0.03, 0.1  # of the relative error, as in test_networks.py

SMALL = {"wan": wan_autoencoder.SMALL_WAN, "qwen": wan_autoencoder.SMALL_QWEN_IMAGE}
LATENTS = {"wan": (16, 3, 5), "qwen": (64, 2, 3)}
PICTURES = {"wan": (24, 40, 3), "qwen": (32, 48, 4)}
HALVES = {"vae": wan_autoencoder.decode, "vae-encoder": wan_autoencoder.encode}


@pytest.fixture(params=SMALL)
def name(request):
    return request.param


@pytest.fixture(params=HALVES)
def half(request):
    return request.param


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    @cache
    def write(name, file_type="BF16", planted=False):
        stem = tmp_path_factory.mktemp("vae") / "weights"
        return write_network(stem, SMALL[name], file_type, planted=planted)

    return write


def given(name, half):
    if half == "vae":
        return normal("latent", LATENTS[name])
    return np.tanh(normal("colours", PICTURES[name]))


@cache  # each device is held to the same values
def expected(file, name, half):
    return HALVES[half](file, given(name, half))


def computed(device, path, name, half):
    return run_network(device, path, half, given(name, half), *LATENTS[name][1:])


@pytest.mark.parametrize(("file_type", "planted"), [("BF16", False), ("F16", True)])
def test_against_diffusers(device, measured, file_of, name, half, file_type, planted):
    device.skip_if_software_unless(
        planted and (name, half, device.tier) == ("qwen", "vae", "plain")
    )
    file = file_of(name, file_type, planted)
    wanted = expected(file, name, half)
    error = relative_error(computed(device, file.path, name, half).reshape(wanted.shape), wanted)
    measured(f"{error:.1e}")
    assert error < (EXACT if device.is_f32 else ROUNDED)


def test_a_mistake_would_fail(file_of, name, half):
    file = file_of(name)
    mistakes = {"scale": given(name, half) / 2, "order": given(name, half)[..., ::-1].copy()}
    errors = [
        relative_error(HALVES[half](file, wrong), expected(file, name, half))
        for wrong in mistakes.values()
    ]
    assert min(errors) > MISTAKE, errors


def test_pieces_give_the_whole(tmp_path, measured, file_of, name):
    """The other networks are all zeros, so the picture only goes through the VAE's two halves."""
    encoder = replace(qwen3_vl.SMALL_QWEN3_VL, vocabulary=qwen3_vl.QWEN3_VL_4B.vocabulary)
    diffusion = {"wan": SMALL_KREA2, "qwen": QwenImage(128, 1, encoder.width)}[name]
    qwen3_vl.sample_picture(96, 224).save(tmp_path / "in.png")
    flags = ["--vae", file_of(name).path, "-i", tmp_path / "in.png", "--strength", 0.3, "-p", "cat"]
    for flag, network in {"--llm": encoder, "--diffusion-model": diffusion}.items():
        path = tmp_path / f"{network.kind}.safetensors"
        flags += [flag, write_safetensors(path, hollow(network, "BF16", "native"))]
    flags += ["--steps", 4, *CPU.flags(), "-o", tmp_path / "out.png"]

    def drawn(*more):
        pumice("image", *flags, *more)
        with Image.open(tmp_path / "out.png") as image:
            return np.asarray(image)

    tiling = ["--vae-tiling", "--vae-tile-size", 4]
    plan = json.loads(pumice("image", *flags, *tiling, "--dry-run", "--json"))
    assert [stage["pieces"] > 4 for stage in plan["stages"]] == [False, True, False, True]
    whole = drawn()
    score = psnr(drawn(*tiling), whole)
    measured(f"{score:.1f} dB")
    assert is_well_exposed(whole) and score >= 50


def folded(tensor):
    """As stable-diffusion.cpp writes a kernel, in four dimensions."""
    if len(tensor.shape) < 5:
        return tensor
    return replace(tensor, shape=(math.prod(tensor.shape[:2]), *tensor.shape[2:]))


def layouts(folder, tensors_in):
    """`tensors_in` gives the tensors under a naming."""
    native = tensors_in("native")
    return [
        write_safetensors(folder / "native.safetensors", native),
        write_safetensors(folder / "all-in-one.safetensors", prefixed("vae.", native)),
        write_shards(folder / "vae", "diffusion_pytorch_model", tensors_in("diffusers"), 2).parent,
        write_gguf(folder / "five.gguf", native, {}),
        write_gguf(folder / "four.gguf", {n: folded(t) for n, t in native.items()}, {}),
    ]


def test_every_layout_gives_the_same_values(tmp_path, name):
    paths = layouts(tmp_path, lambda naming: stored(SMALL[name], "BF16", naming).tensors)
    for half in HALVES:
        first, *others = (computed(CPU, path, name, half) for path in paths)
        assert all(np.array_equal(first, values) for values in others)


@pytest.mark.parametrize(
    ("network", "tensors", "title"),
    [(WanAutoencoder(), 194, "Wan 2.1"), (QwenImageAutoencoder(), 238, "Qwen Image 2.1")],
    ids=SMALL,
)
def test_true_size(tmp_path, network, tensors, title):
    assert len(hollow(network, "BF16", "native")) == tensors
    native, _, folder, *_ = layouts(tmp_path, lambda naming: hollow(network, "BF16", naming))
    assert f"{title} autoencoder" in pumice("inspect", native)
    for path in (native, folder):
        assert succeed(BUILD / "run_network", "cpu", "-", "-", path, "-", "check") == ""


@dataclass(frozen=True)
class Wan22(WanAutoencoder):
    def module(self):
        sizes = {"z_dim": 48, "in_channels": 12, "out_channels": 12, "patch_size": 2}
        return AutoencoderKLWan(base_dim=self.width, is_residual=True, **sizes)


def failure(tmp_path, tensors):
    path = write_safetensors(tmp_path / "vae.safetensors", tensors)
    result = run(BUILD / "run_network", "cpu", "-", "-", path, "-", "check")
    assert result.returncode == 1
    return result.stderr


def test_wan_2_2_is_refused_by_name(tmp_path):
    assert "Wan 2.2's VAE" in failure(tmp_path, hollow(Wan22(16), "BF16", "diffusers"))


@pytest.mark.parametrize("lost", [r"upsamples\.14\.", r"downsamples\.5\.", r"to_qkv\.bias"])
def test_a_missing_layer_is_named(tmp_path, lost):
    tensors = hollow(SMALL["wan"], "BF16", "native")
    kept = {name: tensor for name, tensor in tensors.items() if not re.search(lost, name)}
    assert "is missing" in failure(tmp_path, kept)
