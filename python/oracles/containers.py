"""Safetensors and GGUF files, written fast enough for true sizes."""

import json
import math
import os
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from .networks import Shape

# Safetensors' types that GGUF does not know.
ELEMENT_BYTES = {"F8_E4M3": 1, "F8_E5M2": 1, "U8": 1}


@dataclass(frozen=True)
class Tensor:
    type: str  # as its container spells it
    shape: Shape
    data: bytes = b""  # repeated to fill the tensor; none leaves a hole in the file

    @property
    def size(self) -> int:
        if self.type in ELEMENT_BYTES:
            return math.prod(self.shape) * ELEMENT_BYTES[self.type]
        values, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[self.type]]
        return math.prod(self.shape) // values * size


Tensors = dict[str, Tensor]


def append_data(path: Path, tensors: Tensors, alignment: int) -> None:
    placed = []
    end = path.stat().st_size
    for tensor in tensors.values():
        end += -end % alignment
        placed.append((end, tensor))
        end += tensor.size
    os.truncate(path, end + -end % alignment)

    def fill(place: tuple[int, Tensor]) -> None:
        offset, tensor = place
        with path.open("r+b") as file:
            file.seek(offset)
            for done in range(0, tensor.size, len(tensor.data)):
                file.write(memoryview(tensor.data)[: tensor.size - done])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, [place for place in placed if place[1].data]))


def write_safetensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> Path:
    header: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, tensor in tensors.items():
        offsets = [end, end := end + tensor.size]
        header[name] = {"dtype": tensor.type, "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    append_data(path, tensors, 1)
    return path


def write_shards(folder: Path, stem: str, tensors: Tensors, count: int) -> Path:
    """Returns the index."""
    folder.mkdir(parents=True, exist_ok=True)
    weight_map: dict[str, str] = {}
    for shard, names in enumerate(np.array_split(sorted(tensors), count), start=1):
        file = f"{stem}-{shard:05}-of-{count:05}.safetensors"
        write_safetensors(folder / file, {str(n): tensors[n] for n in names}, {"format": "pt"})
        weight_map |= {str(name): file for name in names}
    total = sum(tensor.size for tensor in tensors.values())
    index = folder / f"{stem}.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {"total_size": total}, "weight_map": weight_map}))
    return index


def write_gguf(path: Path, tensors: Tensors, metadata: dict[str, Any]) -> Path:
    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0].clear()  # it insists on an architecture, which many published files lack
    for key, value in metadata.items():
        is_count = isinstance(value, int)
        kind = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType[tensor.type]
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), tensor.size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    append_data(path, tensors, gguf.GGUF_DEFAULT_ALIGNMENT)
    return path
