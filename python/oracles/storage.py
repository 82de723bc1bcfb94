"""Values in the types of published files, and the values that those then hold."""

import json
import re
from dataclasses import dataclass, field

import gguf
import numpy as np
import torch

from .blocks import generator, random_blocks
from .containers import Shape, Tensor, Tensors
from .network import Weights

FLOATS = {
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "I64": torch.int64,
}
ROUNDED_BLOCKS = ["Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "MXFP4"]

# The gguf package only decodes these.
RANDOM_BLOCKS = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
QUANTISED = [*ROUNDED_BLOCKS, *RANDOM_BLOCKS]


def blocks_like(values: np.ndarray, type_name: str) -> np.ndarray:
    """Random blocks, each as large as its `values`.

    A quantiser's groups are nearly centred. Random means would give a matrix a few large singular
    values, which magnify every rounding error.
    """
    targets = values.reshape(-1, gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type_name]][0])
    return random_blocks(
        type_name, targets.std(axis=1), str(targets[0, :4]), has_centred_groups=True
    )


def encode(values: np.ndarray, type_name: str) -> tuple[Tensor, np.ndarray]:
    if type_name in FLOATS:
        rounded = torch.tensor(values).to(FLOATS[type_name])
        data = rounded.reshape(-1).view(torch.uint8).numpy().tobytes()
        return Tensor(type_name, values.shape, data), rounded.float().numpy()
    kind = gguf.GGMLQuantizationType[type_name]
    is_rounded = type_name in ROUNDED_BLOCKS
    blocks = gguf.quantize(values, kind) if is_rounded else blocks_like(values, type_name)
    held = gguf.dequantize(blocks, kind).reshape(values.shape)
    return Tensor(type_name, values.shape, blocks.tobytes()), held


def is_matrix(name: str, shape: Shape) -> bool:
    return len(shape) == 2 and name.endswith(".weight")


def type_of(name: str, shape: Shape, file_type: str) -> str:
    """Mixes types as converters do: what cannot be cut into blocks stays a float."""
    if name.endswith("num_batches_tracked"):
        return "I64"
    if file_type in FLOATS:
        return file_type
    if not is_matrix(name, shape):
        return "F32"
    length, _ = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[file_type]]
    return file_type if shape[1] % length == 0 else "BF16"


@dataclass(frozen=True)
class ScaledFp8:
    scale_name: str
    scale_shape: Shape  # -1 stands for the rows
    layers: str = r"(blocks|layers|refiner)\.\d"  # a pattern for those that are FP8
    rest: str = "BF16"
    codes: str = "F8_E4M3"
    codes_as_bytes: bool = False
    weight_name: str = "weight"
    input_scale_name: str = ""
    mark: str = ""  # how the file announces its format


SCALED_FP8 = {
    "kijai": ScaledFp8("scale_weight", (1,), layers="", rest="F32", mark="marker"),
    "kijai-e5m2": ScaledFp8(
        "scale_weight", (1,), codes="F8_E5M2", input_scale_name="scale_input", mark="marker"
    ),
    "bfl": ScaledFp8("weight_scale", (), input_scale_name="input_scale", mark="metadata"),
    "comfy-bytes": ScaledFp8("weight_scale", (), codes_as_bytes=True, mark="metadata"),
    "comfy-quant": ScaledFp8("weight_scale", (), mark="comfy_quant"),
    "comfy-quant-bytes": ScaledFp8("weight_scale", (), codes_as_bytes=True, mark="comfy_quant"),
    "torchao": ScaledFp8("_weight_scale", (-1, 1), weight_name="_weight_qdata"),
    "fp8r": ScaledFp8("weight_scale", (-1,), mark="fp8r"),
}


@dataclass
class Stored:
    tensors: Tensors = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    values: Weights = field(default_factory=dict)  # that the tensors hold, scales applied


def json_tensor(content: object) -> Tensor:
    text = json.dumps(content).encode()
    return Tensor("U8", (len(text),), text)


def store_scaled_layer(stored: Stored, layer: str, values: np.ndarray, form: ScaledFp8) -> None:
    # Scales differ by up to four times, so that taking a neighbour's shows.
    rows = len(values) if -1 in form.scale_shape else 1
    least = np.abs(values).max() / torch.finfo(FLOATS[form.codes]).max
    scale = (least * generator(layer).uniform(1, 4, (rows, 1))).astype(np.float32)
    tensor, codes = encode(values / scale, form.codes)
    if form.codes_as_bytes:
        tensor = Tensor("U8", tensor.shape, tensor.data)
    stored.values[f"{layer}.weight"] = codes * scale
    stored.tensors[f"{layer}.{form.weight_name}"] = tensor
    stored.tensors[f"{layer}.{form.scale_name}"], _ = encode(scale.reshape(form.scale_shape), "F32")
    if form.input_scale_name:
        unused = np.full(form.scale_shape, 0.037, np.float32)
        stored.tensors[f"{layer}.{form.input_scale_name}"], _ = encode(unused, "F32")
    if form.mark == "comfy_quant":
        stored.tensors[f"{layer}.comfy_quant"] = json_tensor({"format": "float8_e4m3fn"})


def store_scaled(weights: Weights, form: ScaledFp8) -> Stored:
    layers = [
        name.removesuffix(".weight")
        for name, values in weights.items()
        if is_matrix(name, values.shape) and "embed_tokens" not in name
        if re.search(form.layers, name)
    ]
    others = {n: v for n, v in weights.items() if n.removesuffix(".weight") not in layers}
    stored = store(others, form.rest)
    for layer in layers:
        store_scaled_layer(stored, layer, weights[f"{layer}.weight"], form)
    if form.mark == "marker":
        stored.tensors["scaled_fp8"] = Tensor(form.codes, (2,), bytes(2))
    elif form.mark == "metadata":
        formats = {layer: {"format": "float8_e4m3fn"} for layer in layers}
        content = {"format_version": "1.0", "layers": formats}
        stored.metadata["_quantization_metadata"] = json.dumps(content)
    elif form.mark == "fp8r":
        stored.metadata["quantization"] = "fp8r"
    return stored


def store(weights: Weights, file_type: str) -> Stored:
    """`file_type` is one of FLOATS, QUANTISED or SCALED_FP8."""
    if file_type in SCALED_FP8:
        return store_scaled(weights, SCALED_FP8[file_type])
    stored = Stored()
    for name, values in weights.items():
        type_name = type_of(name, values.shape, file_type)
        stored.tensors[name], stored.values[name] = encode(values, type_name)
    return stored
