"""Writes a language model at true size, with random weights, and prints its path.

pumice and llama-bench both open it. It needs only NumPy and gguf.
"""

import argparse
import math
import os
import re
import sys
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

from oracles.blocks import F16_SCALES, random_blocks
from oracles.containers import Shape, Tensor, Tensors, write_split_gguf
from oracles.language_sizes import PUBLISHED, LanguageModel, gguf_metadata, gguf_shapes, stays_f32

TYPES = [name.lower() for name in [*F16_SCALES, "MXFP4"]]
# By the values in a block. Prime counts, so that the rows of a matrix differ.
POOL_BLOCKS = {1: 262139, 32: 65521, 256: 16381}
CALIBRATION_BLOCKS = 2048
BYTES_A_SHARD = 10**9

# A pattern, a mean and a deviation.
VECTORS = [
    (r"norm", 1.0, 0.05),
    (r"ssm_a$", -0.5, 0.1),
    (r"ssm_dt", -2.0, 1.0),
    (r"sinks", 0.0, 1.0),
    (r"\.bias", 0.0, 0.02),
]
# What a layer adds is small beside the embedding. Otherwise the part of it that is the same for all
# tokens would pile up, and in late layers every token would choose the same experts.
GAINS = [(r"attn_output|ssm_out", 0.15), (r"ffn_down", 0.3)]


def distribution(name: str, shape: Shape) -> tuple[float, float]:
    if name == "token_embd.weight":
        return 0.0, 1.0
    for pattern, mean, deviation in VECTORS:
        if re.search(pattern, name):
            return mean, deviation
    gain = next((gain for pattern, gain in GAINS if re.search(pattern, name)), 1.0)
    return 0.0, gain / math.sqrt(shape[-1])


@cache
def pool(type_name: str, mean: float, deviation: float) -> np.ndarray:
    """A row for each block, twice over, so that a whole turn may start at any of them."""
    count = POOL_BLOCKS[gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]][0]]
    if type_name == "F32":
        values = np.random.default_rng(0).standard_normal((count, 1), np.float32)
        blocks = (values * np.float32(deviation) + np.float32(mean)).view(np.uint8)
    else:
        label = str(deviation)  # or an embedding would equal rows of the matrices that it meets
        blocks = random_blocks(
            type_name, np.full(count, deviation), label, CALIBRATION_BLOCKS, has_centred_groups=True
        )
    return np.concatenate([blocks, blocks])


def type_of(name: str, shape: Shape, file_type: str) -> str:
    if stays_f32(name, shape):
        return "F32"
    block_values = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[file_type]][0]
    is_for_experts_only = file_type == "MXFP4" and "_exps" not in name
    return "Q8_0" if is_for_experts_only or shape[-1] % block_values else file_type


def random_tensors(model: LanguageModel, file_type: str) -> Tensors:
    tensors = {}
    for name, shape in gguf_shapes(model).items():
        type_name = type_of(name, shape, file_type)
        blocks = pool(type_name, *distribution(name, shape))
        count = len(blocks) // 2
        start = zlib.crc32(name.encode()) % count
        tensors[name] = Tensor(type_name, shape, blocks[start : start + count].reshape(-1).data)
    return tensors


def usual_type(model_name: str) -> str:
    return "mxfp4" if PUBLISHED[model_name].architecture == "gpt-oss" else "q4_k"


def made_up_vocabulary(size: int) -> dict[str, Any]:
    """Prompts are read as bytes, and replies are numbered words."""
    kinds = gguf.TokenType
    tokens = [("</s>", kinds.CONTROL), ("▁", kinds.NORMAL)]
    tokens += [(f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)]
    tokens += [(f"▁w{i}", kinds.NORMAL) for i in range(len(tokens), size)]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [text for text, _ in tokens],
        "tokenizer.ggml.token_type": [int(kind) for _, kind in tokens],
        "tokenizer.ggml.scores": [0.0] * size,
        "tokenizer.ggml.add_bos_token": False,
        "tokenizer.ggml.eos_token_id": 0,
        "tokenizer.chat_template": "{% for m in messages %}{{ m.content }}{% endfor %}",
    }


def write(
    stem: Path, model: LanguageModel, file_type: str, shards: int = 0, talks: bool = False
) -> list[Path]:
    """One file takes its writes one at a time, so by default each core gets a shard of its own."""
    tensors = random_tensors(model, file_type.upper())
    size = sum(tensor.size for tensor in tensors.values())
    shards = shards or min(len(os.sched_getaffinity(0)), math.ceil(size / BYTES_A_SHARD))
    stem.parent.mkdir(parents=True, exist_ok=True)
    vocabulary = made_up_vocabulary(model.vocabulary) if talks else {}
    return write_split_gguf(stem, tensors, gguf_metadata(model) | vocabulary, shards)


def write_published(
    folder: Path,
    name: str,
    file_type: str = "",
    layers: int = 0,
    shards: int = 0,
    talks: bool = False,
) -> list[Path]:
    model, file_type = PUBLISHED[name], file_type or usual_type(name)
    stem = f"{name}-{file_type}" + (f"-{layers}-layers" if layers else "")
    model = replace(model, layers=layers or model.layers)
    return write(folder / stem, model, file_type, shards, talks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=PUBLISHED)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--type", choices=TYPES, help="of every matrix (q4_k; mxfp4 for gpt-oss)")
    parser.add_argument("--layers", type=int, default=0, help="all by default")
    parser.add_argument("--shards", type=int, default=0, help="one for each core by default")
    parser.add_argument("--vocabulary", action="store_true", help="a made-up one, for a server")
    options = parser.parse_args()
    if options.layers < 0 or options.shards < 0:
        parser.error("--layers and --shards cannot be negative")
    paths = write_published(
        options.folder,
        options.model,
        options.type,
        options.layers,
        options.shards,
        options.vocabulary,
    )
    print(paths[0])


if __name__ == "__main__":
    main()
