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

Shape = tuple[int, ...]

# Safetensors' types that GGUF does not know.
ELEMENT_BYTES = {"F8_E4M3": 1, "F8_E5M2": 1, "U8": 1}


@dataclass(frozen=True)
class Tensor:
    type: str  # as its container spells it
    shape: Shape
    data: bytes | memoryview = b""  # repeated to fill the tensor; none leaves a hole in the file

    @property
    def size(self) -> int:
        if self.type in ELEMENT_BYTES:
            return math.prod(self.shape) * ELEMENT_BYTES[self.type]
        values, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[self.type]]
        return math.prod(self.shape) // values * size


Tensors = dict[str, Tensor]


def append_data(path: Path, tensors: Tensors, alignment: int, threads: int | None = None) -> None:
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

    with ThreadPoolExecutor(threads or os.cpu_count()) as pool:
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


def metadata_kind(key: str, value: Any) -> gguf.GGUFValueType:
    kinds = gguf.GGUFValueType
    unusual = {"split.no": kinds.UINT16, "split.count": kinds.UINT16}
    unusual["split.tensors.count"] = kinds.INT32
    return unusual.get(key, kinds.UINT32 if type(value) is int else kinds.get_type(value))


def write_gguf(
    path: Path, tensors: Tensors, metadata: dict[str, Any], threads: int | None = None
) -> Path:
    writer = gguf.GGUFWriter(path, "")
    writer.kv_data[0].clear()  # it insists on an architecture, which many published files lack
    for key, value in metadata.items():
        writer.add_key_value(key, value, metadata_kind(key, value))
    for name, tensor in tensors.items():
        kind = gguf.GGMLQuantizationType[tensor.type]
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), tensor.size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    append_data(path, tensors, gguf.GGUF_DEFAULT_ALIGNMENT, threads)
    return path


def write_split_gguf(
    stem: Path, tensors: Tensors, metadata: dict[str, Any], count: int
) -> list[Path]:
    """Up to `count` shards of about equal size, written side by side."""
    total, done = sum(tensor.size for tensor in tensors.values()), 0
    shards: dict[int, Tensors] = {}
    for name, tensor in tensors.items():
        shards.setdefault(done * count // total, {})[name] = tensor
        done += tensor.size

    def write(number: int, part: Tensors) -> Path:
        own, ending = metadata if number == 0 else {}, ".gguf"
        if len(shards) > 1:
            own = own | {"split.no": number, "split.count": len(shards)}
            own["split.tensors.count"] = len(tensors)
            ending = f"-{number + 1:05}-of-{len(shards):05}.gguf"
        temporary = stem.with_name(f"{stem.name}.{number}.part")
        try:
            write_gguf(temporary, part, own, threads=1)
            return temporary.replace(stem.with_name(stem.name + ending))
        finally:
            temporary.unlink(missing_ok=True)

    with ThreadPoolExecutor(len(shards)) as pool:
        return list(pool.map(write, range(len(shards)), shards.values()))
