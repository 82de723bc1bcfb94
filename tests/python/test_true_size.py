"""Names and shapes at true size, in files that are holes after their headers."""

import math
import re

import pytest

from oracles.containers import write_gguf, write_safetensors, write_shards
from oracles.files import DIFFUSION_PREFIX, hollow, prefixed
from oracles.networks import PUBLISHED
from programs import BUILD, pumice, succeed

Z_IMAGE, KLEIN_4B, KLEIN_9B = (PUBLISHED[n] for n in ("z-image-turbo", "klein-4b", "klein-9b"))
NOTHING = "(?!)"
ENCODER_ENDS = r"norm\.|lm_head\."

# The network; its published tensors and parameters; how `inspect` describes it; the weights that
# its graph does not need.
NETWORKS = {
    "z-image": (Z_IMAGE.diffusion, 453, 6_154_908_736, "Z-Image, width 3840", NOTHING),
    "klein-4b": (KLEIN_4B.diffusion, 149, 3_875_544_576, "Klein, width 3072", NOTHING),
    "klein-9b": (KLEIN_9B.diffusion, 201, 9_078_581_248, "Klein, width 4096", NOTHING),
    "qwen3-4b": (Z_IMAGE.encoder, 398, 4_022_468_096, "Qwen3, width 2560", ENCODER_ENDS),
    "qwen3-8b": (KLEIN_9B.encoder, 399, 8_190_735_360, "Qwen3, width 4096", ENCODER_ENDS),
    "flux1-vae": (Z_IMAGE.vae, 244, 83_819_683, "FLUX.1 autoencoder", NOTHING),
    "flux2-vae": (
        KLEIN_4B.vae,
        251,
        84_046_372,
        "FLUX.2 autoencoder",
        r"bn\.",
    ),
}


def native(folder, network):
    return write_safetensors(folder / "weights.safetensors", hollow(network, "BF16", "native"))


def comfyui(folder, network):
    prefix = {"kl": "vae.", "qwen3": "text_encoders.qwen3.transformer."}
    tensors = hollow(network, "F8_E4M3" if network.kind != "kl" else "F32", "native")
    tensors = prefixed(prefix.get(network.kind, DIFFUSION_PREFIX), tensors)
    return write_safetensors(folder / "weights.safetensors", tensors)


def diffusers_shards(folder, network):
    stem = "model" if network.kind == "qwen3" else "diffusion_pytorch_model"
    return write_shards(folder, stem, hollow(network, "BF16", "diffusers"), 3).parent


def quantised(folder, network):
    naming = "llama.cpp" if network.kind == "qwen3" else "native"
    tensors = hollow(network, "F16" if network.kind == "kl" else "Q4_K", naming)
    return write_gguf(folder / "weights.gguf", tensors, network.gguf_metadata())


@pytest.mark.parametrize("name", NETWORKS)
def test_counts_are_the_published_ones(name):
    network, tensor_count, parameters, *_ = NETWORKS[name]
    tensors = hollow(network, "BF16", "native")
    assert len(tensors) == tensor_count
    assert sum(math.prod(tensor.shape) for tensor in tensors.values()) == parameters


@pytest.mark.parametrize("write", [native, comfyui, diffusers_shards, quantised])
@pytest.mark.parametrize("name", NETWORKS)
def test_pumice_knows_it_and_reads_every_weight(tmp_path, name, write):
    network, _, parameters, description, unneeded = NETWORKS[name]
    path = write(tmp_path, network)
    report = pumice("inspect", path)
    assert description in report
    assert str(parameters) in report.replace(",", "")

    output = succeed(BUILD / "run_network", "cpu", "-", "-", path, "-", "check")
    unused = re.findall(r"^unused (\S+)$", output, re.MULTILINE)
    assert [weight for weight in unused if not re.match(unneeded, weight)] == []
    assert bool(unused) == (unneeded != NOTHING)
