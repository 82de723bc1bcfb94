"""Shows how a GGUF file spreads random tokens over its experts, as llama.cpp's library routes them.

The calls are those of llama.cpp 1.0.0. It runs on a GPU if the library has one.
"""

import argparse
import ctypes
import re
import sys
from ctypes import c_bool, c_char_p, c_float, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Watcher = ctypes.CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)
WATCHED = re.compile(r"(ffn_moe_probs|l_out)-(\d+)")
USUAL_BATCHES = [2048, 512]


# Both are passed whole, and are longer here than in the library.
class ModelOptions(ctypes.Structure):
    _fields_ = [("all", c_void_p * 64)]


class ContextOptions(ctypes.Structure):
    _fields_ = [
        ("context", c_int32),
        ("batches", c_int32 * 2),
        ("limits", c_int32 * 4),
        ("threads", c_int32 * 2),
        ("kinds", c_int32 * 5),
        ("rope", c_float * 7),
        ("watcher", Watcher),
        ("rest", c_void_p * 64),
    ]


class Batch(ctypes.Structure):
    _fields_ = [
        ("count", c_int32),
        ("tokens", c_void_p),
        ("unused", c_void_p * 4),
        ("has_output", c_void_p),
    ]


def open_library(path: Path) -> Any:
    library = ctypes.CDLL(str(path.absolute()))
    for name, (result, *arguments) in {
        "llama_model_default_params": (ModelOptions,),
        "llama_context_default_params": (ContextOptions,),
        "llama_model_load_from_file": (c_void_p, c_char_p, ModelOptions),
        "llama_init_from_model": (c_void_p, c_void_p, ContextOptions),
        "llama_decode": (c_int32, c_void_p, Batch),
        "ggml_get_name": (c_char_p, c_void_p),
        "ggml_nbytes": (c_size_t, c_void_p),
        "ggml_backend_tensor_get": (None, c_void_p, c_void_p, c_size_t, c_size_t),
    }.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    library.llama_backend_init()
    return library


def watch(library: Any, path: Path, tokens: np.ndarray, threads: int) -> dict[str, np.ndarray]:
    """The watched tensors by name, with a row for each token."""
    seen = {}

    def look(tensor: int, is_question: bool, _: int) -> bool:
        name = library.ggml_get_name(tensor).decode()
        if is_question:
            return bool(WATCHED.fullmatch(name))
        values = np.empty(library.ggml_nbytes(tensor) // 4, np.float32)
        library.ggml_backend_tensor_get(tensor, values.ctypes.data, 0, values.nbytes)
        seen[name] = values.reshape(len(tokens), -1)
        return True

    options = library.llama_context_default_params()
    if list(options.batches) != USUAL_BATCHES or options.rope[2] != -1 or options.watcher:
        raise ValueError("this library lays out its options otherwise than llama.cpp 1.0.0")
    options.context = len(tokens)
    options.batches[:], options.threads[:] = [len(tokens)] * 2, [threads] * 2
    options.watcher = Watcher(look)
    model = library.llama_model_load_from_file(bytes(path), library.llama_model_default_params())
    context = model and library.llama_init_from_model(model, options)
    wanted = np.ones(len(tokens), np.int8)  # or the last layer would route only the last token
    batch = Batch(len(tokens), tokens.ctypes.data, has_output=wanted.ctypes.data)
    if not context or library.llama_decode(context, batch):
        raise ValueError(f"llama.cpp cannot run {path}")
    return seen


def spread(scores: np.ndarray, chosen: int) -> list[float]:
    """Experts used, the busiest one's load over the mean, and the share that neighbours share."""
    picks = np.zeros(scores.shape, bool)
    np.put_along_axis(picks, np.argsort(-scores)[:, :chosen], True, axis=1)
    loads = picks.sum(axis=0)
    shared = (picks[1:] & picks[:-1]).sum(axis=1).mean() / chosen
    return [int(np.count_nonzero(loads)), loads.max() / loads.mean(), shared]


def print_table(seen: dict[str, np.ndarray], chosen: int) -> None:
    count, experts = seen["ffn_moe_probs-0"].shape
    print(f"{count} random tokens, each to {chosen} of {experts} experts.\n")
    print("| Layer | Experts used | Busiest, over the mean | Shared with the next token | RMS |")
    print("|---|--:|--:|--:|--:|")
    row = "| {} | {} | {:.2f} | {:.1%} | {} |".format
    for layer in range(sum(name.startswith("ffn_moe") for name in seen)):
        rms = np.sqrt(np.square(seen[f"l_out-{layer}"]).mean())
        print(row(layer, *spread(seen[f"ffn_moe_probs-{layer}"], chosen), f"{rms:.2f}"))
    print(row("by chance", *spread(np.random.default_rng(0).random((count, experts)), chosen), ""))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libllama.so")
    parser.add_argument("file", type=Path)
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--threads", type=int, default=4)
    options = parser.parse_args()
    try:
        fields = {
            key.partition(".")[2]: field
            for key, field in gguf.GGUFReader(options.file).fields.items()
        }
        if not {"vocab_size", "expert_used_count"} <= fields.keys():
            raise ValueError(f"{options.file} gives no vocab_size or no expert_used_count")
        vocabulary = fields["vocab_size"].contents()
        tokens = np.random.default_rng(0).integers(0, vocabulary, options.tokens, np.int32)
        seen = watch(open_library(options.library), options.file, tokens, options.threads)
        print_table(seen, fields["expert_used_count"].contents())
    except (ValueError, OSError) as problem:
        sys.exit(f"routing.py: {problem}")


if __name__ == "__main__":
    main()
