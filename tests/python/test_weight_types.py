"""Every weight type decodes to exactly what the gguf package or PyTorch makes of its bytes."""

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch

from programs import BUILD, run

# A weight is only read as part of a network: the pad token makes the file a Z-Image.
MARKER, MATRIX = "x_pad_token", "x_embedder.weight"
BLOCK_TYPES = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4".split()
BLOCK_TYPES += "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S NVFP4".split()
NUMBER_TYPES = {
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I8": torch.int8,
}


def dump(path):
    return run(BUILD / "dump_weights", path, path.with_suffix(".f32"))


def assert_decodes_to(path, type_name, expected):
    result = dump(path)
    assert result.returncode == 0, result.stderr
    rows, cols = expected.shape
    assert result.stdout.splitlines()[0] == f"0 {MATRIX} {type_name} {rows} {cols}"
    values = np.fromfile(path.with_suffix(".f32"), np.float32, rows * cols).reshape(rows, cols)
    np.testing.assert_array_equal(values, expected)
    assert np.isfinite(expected).mean() > 0.9


def write_random_blocks(path, kind, rows):
    """Random bytes reach every code and scale, subnormal and infinite ones too."""
    block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = np.random.default_rng(int(kind)).integers(0, 256, (rows, 3 * block_bytes), np.uint8)
    if kind.name == "NVFP4":
        blocks.reshape(-1, block_bytes)[:, :4] &= 0x7F  # its scales have no sign
    writer = gguf.GGUFWriter(path, "lumina2")
    writer.add_tensor(MATRIX, blocks, raw_dtype=kind)
    writer.add_tensor(MARKER, np.zeros(4, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return blocks


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_blocks_equal_the_gguf_package(tmp_path, name):
    kind = gguf.GGMLQuantizationType[name]
    blocks = write_random_blocks(tmp_path / "a.gguf", kind, rows=701)
    with np.errstate(invalid="ignore", over="ignore"):
        expected = gguf.dequantize(blocks, kind)
    assert_decodes_to(tmp_path / "a.gguf", name, expected)


@pytest.mark.parametrize("name", NUMBER_TYPES)
def test_every_code_equals_pytorch(tmp_path, name):
    # Every pair of bytes, so every code of the 8-bit and 16-bit types.
    codes = torch.arange(-32768, 32768).to(torch.int16).view(NUMBER_TYPES[name]).reshape(64, -1)
    tensors, expected = {MATRIX: codes, MARKER: torch.zeros(4)}, codes.float()
    if codes.element_size() == 1:
        tensors[f"{MATRIX}_scale"] = torch.linspace(0.3, 7.6, 64)[:, None]
        expected *= tensors[f"{MATRIX}_scale"]
    safetensors.torch.save_file(tensors, tmp_path / "a.safetensors")
    assert_decodes_to(tmp_path / "a.safetensors", name, expected.numpy())


@pytest.mark.parametrize(
    "name",
    [
        kind.name
        for kind, (block_values, _) in gguf.GGML_QUANT_SIZES.items()
        if block_values > 1 and kind.name not in BLOCK_TYPES
    ],
)
def test_other_blocks_are_refused_by_name(tmp_path, name):
    write_random_blocks(tmp_path / "a.gguf", gguf.GGMLQuantizationType[name], rows=2)
    result = dump(tmp_path / "a.gguf")
    assert result.returncode == 1
    assert f"{MATRIX} has the type {name}," in result.stderr
