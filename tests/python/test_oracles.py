"""The oracles' files against the readers and converters of other libraries."""

import gguf
import numpy as np
import pytest
import torch
from diffusers.loaders import single_file_utils as converters
from safetensors.torch import load_file

from oracles.files import write_network
from oracles.naming import entries
from oracles.network import normal
from oracles.networks import SMALL, SMALL_ENCODER
from oracles.storage import QUANTISED, encode

Z_IMAGE, KLEIN = SMALL["z-image-turbo"], SMALL["klein-4b"]


def convert_vae(tensors):
    levels = {"down_block_types": range(4), "up_block_types": range(4)}
    return converters.convert_ldm_vae_checkpoint(tensors, levels)


@pytest.mark.parametrize(
    ("network", "convert"),
    [
        (Z_IMAGE.diffusion, converters.convert_z_image_transformer_checkpoint_to_diffusers),
        (KLEIN.diffusion, converters.convert_flux2_transformer_checkpoint_to_diffusers),
        (Z_IMAGE.vae, convert_vae),
    ],
    ids=["z-image", "klein", "vae"],
)
def test_diffusers_converts_native_files_back(tmp_path, network, convert):
    file = write_network(tmp_path / "native", network)
    converted = convert(load_file(file.path))
    assert converted.keys() == file.weights.keys()
    for name, values in file.weights.items():
        assert torch.equal(converted[name].float(), torch.tensor(values)), name


def test_llama_cpp_names_and_values(tmp_path):
    file = write_network(tmp_path / "qwen3", SMALL_ENCODER, "Q4_0")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, SMALL_ENCODER.layers)
    found = {tensor.name: tensor for tensor in gguf.GGUFReader(file.path).tensors}
    assert found.keys() == entries(SMALL_ENCODER, "llama.cpp").keys()
    for name, values in file.weights.items():
        tensor = found[names.get_name(name, try_suffixes=[".weight"])]
        assert np.array_equal(gguf.dequantize(tensor.data, tensor.tensor_type), values), name


@pytest.mark.parametrize("file_type", QUANTISED)
def test_blocks_hold_values_of_the_size_asked_for(file_type):
    _, held = encode(normal("values", (64, 256), deviation=0.06), file_type)
    assert held.std() == pytest.approx(0.06, rel=0.1)
    assert abs(held.mean()) < 0.02
