"""A converter from transformers' weights to GGUF files in the published layouts."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .blocks import generator
from .containers import Tensors, write_split_gguf
from .language_models import LLAMA3_BANDS, is_centred_norm
from .language_sizes import LanguageModel, gguf_metadata, gguf_shapes, stays_f32
from .network import Weights, normal
from .storage import encode


@dataclass(frozen=True)
class Layout:
    type: str = "F32"
    expert_type: str = ""  # if not the same
    shards: int = 1
    has_draft_layer: bool = False
    has_fused_experts: bool = False  # ffn_gate_up_exps
    has_early_delta_net: bool = False  # ssm_in
    has_merged_delta_net: bool = False  # attn_qkv_gate and ssm_beta_alpha


NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.sinks": "attn_sinks.weight",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "mlp.gate": "ffn_gate_inp",
    "mlp.router": "ffn_gate_inp",
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "mlp.experts.gate_up_proj_bias": "ffn_gate_up_exps.bias",
    "mlp.experts.down_proj": "ffn_down_exps.weight",
    "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
    "mlp.shared_expert.gate_proj": "ffn_gate_shexp",
    "mlp.shared_expert.up_proj": "ffn_up_shexp",
    "mlp.shared_expert.down_proj": "ffn_down_shexp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    "linear_attn.in_proj_qkvz": "ssm_in",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_ba": "ssm_ba",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
}
MERGED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}


def gguf_name(m: LanguageModel, name: str) -> str:
    parts = re.fullmatch(r"(?:model\.)?(?:layers\.(\d+)\.)?(.*?)(\.weight|\.bias)?", name)
    assert parts
    layer, module, leaf = parts.groups("")
    names = NAMES | {"post_attention_layernorm": m.second_norm}
    return (f"blk.{layer}." if layer else "") + names[module] + leaf


def dealt(rows: np.ndarray, outer: int, inner: int) -> np.ndarray:
    """Of outer x inner equal runs of rows, run (i, j) moves to place (j, i)."""
    return rows.reshape(outer, inner, -1, *rows.shape[1:]).swapaxes(0, 1).reshape(rows.shape)


def with_cyclic_value_heads(m: LanguageModel, name: str, values: np.ndarray) -> np.ndarray:
    groups = m.key_heads, m.value_heads // m.key_heads
    if re.search(r"attn_qkv|ssm_conv1d", name):
        first = 2 * m.key_heads * m.delta_head_size
        return np.concatenate([values[:first], dealt(values[first:], *groups)])
    if re.search(r"attn_gate|ssm_beta|ssm_a|ssm_dt", name):
        return dealt(values, *groups)
    return dealt(values.T, *groups).T if "ssm_out" in name else values


def moved(m: LanguageModel, layout: Layout, name: str, values: np.ndarray) -> Weights:
    """Only moves numbers, so that it can be applied to their indices too."""
    if "ssm_conv1d" in name or "inp_shexp" in name:
        values = values.squeeze()
    if m.architecture == "llama" and re.search(r"attn_[qk]\.", name):
        heads = np.split(values, len(values) // m.head_size)
        values = np.concatenate([dealt(head, 2, m.head_size // 2) for head in heads])
    if m.architecture == "gpt-oss" and "exps.weight" in name:
        values = values.swapaxes(1, 2)
    if m.architecture.startswith("qwen35"):
        values = with_cyclic_value_heads(m, name, values)

    if "gate_up" in name and not layout.has_fused_experts:
        is_interleaved = m.architecture == "gpt-oss"
        gate, up = (values[:, ::2], values[:, 1::2]) if is_interleaved else np.split(values, 2, 1)
        return {name.replace("gate_up", "gate"): gate, name.replace("gate_up", "up"): up}
    if "ssm_in" in name and not layout.has_early_delta_net:
        size, run = m.delta_head_size, m.value_heads // m.key_heads
        by_head = values.reshape(m.key_heads, -1, m.width)
        parts = np.split(by_head, [size, 2 * size, (2 + run) * size], axis=1)
        *qkv, z = (part.reshape(-1, m.width) for part in parts)
        names = (name.replace("ssm_in", part) for part in ("attn_qkv", "attn_gate"))
        return dict(zip(names, (np.concatenate(qkv), z), strict=True))
    return {name: values}


def in_gguf_form(m: LanguageModel, name: str, values: np.ndarray) -> np.ndarray:
    if name.endswith("A_log"):
        return -np.exp(values.astype(np.float64)).astype(np.float32)
    return values + 1 if is_centred_norm(m, name) else values


def llama3_divisors(m: LanguageModel) -> np.ndarray:
    waves = 2 * math.pi * m.rope_base ** np.linspace(0, 1, m.head_size // 2, endpoint=False)
    shares = np.interp(m.original_context / waves, LLAMA3_BANDS, (1 / m.rope_factor, 1))
    return (1 / shares).astype(np.float32)


def draft_layer(m: LanguageModel) -> Weights:
    block = gguf_shapes(replace(m, layers=1, attention_interval=1))
    shapes = {n.removeprefix("blk.0."): s for n, s in block.items() if n.startswith("blk")}
    shapes |= {"nextn.enorm.weight": (m.width,), "nextn.hnorm.weight": (m.width,)}
    shapes["nextn.eh_proj.weight"] = (m.width, 2 * m.width)
    return {f"blk.{m.layers}.{name}": normal(name, shape) for name, shape in shapes.items()}


def merge_delta_inputs(m: LanguageModel, tensors: Tensors) -> None:
    for layer in filter(m.is_recurrent, range(m.layers)):
        for whole, parts in MERGED.items():
            first, second = (tensors.pop(f"blk.{layer}.{part}.weight") for part in parts)
            tensors[f"blk.{layer}.{whole}.weight"] = replace(
                first,
                shape=(first.shape[0] + second.shape[0], m.width),
                data=bytes(first.data) + bytes(second.data),
            )


def store(
    m: LanguageModel, layout: Layout, name: str, values: np.ndarray, tensors: Tensors
) -> np.ndarray:
    """Returns the values that the tensor then holds."""
    type_name = layout.expert_type if layout.expert_type and "_exps" in name else layout.type
    if stays_f32(name, values.shape):
        type_name = "F32"
    elif name == "token_embd.weight" and m.experts and type_name != "F32":
        type_name = "Q8_0"  # other types get random codes, which would lose the experts' ranks
    scales = np.ones((1,) * values.ndim, np.float32)
    if type_name == "NVFP4":
        count = len(values) if values.ndim == 3 else 1
        scales = generator(name).uniform(0.005, 0.02, (count, *scales.shape[1:])).astype(np.float32)
        tensors[name.replace(".weight", ".scale")], _ = encode(scales.ravel(), "F32")
    tensors[name], held = encode(np.ascontiguousarray(values / scales), type_name)
    return held * scales


def converted(m: LanguageModel, weights: Weights, layout: Layout) -> tuple[Tensors, Weights]:
    """The tensors, and `weights` as those hold them."""
    tensors: Tensors = {}
    held = {}
    for name, values in weights.items():
        parts = moved(m, layout, gguf_name(m, name), in_gguf_form(m, name, values))
        indices = np.arange(values.size, dtype=np.int32).reshape(values.shape)
        held[name] = values.copy()
        for part, places in moved(m, layout, gguf_name(m, name), indices).items():
            stored = store(m, layout, part, parts[part], tensors)
            if tensors[part].type != "F32":
                held[name].reshape(-1)[places] = stored
    extras = draft_layer(m) if layout.has_draft_layer else {}
    if m.rope_scaling == "llama3":
        extras["rope_freqs.weight"] = llama3_divisors(m)
    for name, values in extras.items():
        store(m, layout, name, values, tensors)
    if layout.has_merged_delta_net:
        merge_delta_inputs(m, tensors)
    return tensors, held


def write_model(
    stem: Path, m: LanguageModel, weights: Weights, layout: Layout
) -> tuple[Path, Weights]:
    """The first shard, and `weights` as the file holds them."""
    tensors, held = converted(m, weights, layout)
    metadata = gguf_metadata(m, draft_layers=int(layout.has_draft_layer))
    return write_split_gguf(stem, tensors, metadata, layout.shards)[0], held
