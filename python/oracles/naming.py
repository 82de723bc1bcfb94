"""The names under which files are published, derived from those of diffusers and transformers."""

import re
from dataclasses import dataclass

import numpy as np

from .networks import Kind, Network, Shape, Weights, shapes

# Substitutions, applied in order. Tensors that end with one name are stacked, queries first.
Rules = list[tuple[str, str]]

Z_IMAGE: Rules = [
    (r"^all_(\w+)\.2-1", r"\1"),
    (r"\.to_[qkv]\.", ".qkv."),
    (r"\.to_out\.0", ".out"),
    (r"\.norm_([qk])", r".\1_norm"),
]

FLUX2: Rules = [
    (r"^x_embedder", "img_in"),
    (r"^context_embedder", "txt_in"),
    (r"^time_guidance.*linear_1", "time_in.in_layer"),
    (r"^time_guidance.*linear_2", "time_in.out_layer"),
    (r"(modulation\w*)\.linear", r"\1.lin"),
    (r"^norm_out\.linear", "final_layer.adaLN_modulation.1"),
    (r"^proj_out", "final_layer.linear"),
    (r"^single_transformer_blocks(\.\d+)\.attn", r"single_blocks\1"),
    (r"to_qkv_mlp_proj", "linear1"),
    (r"to_out\.weight", "linear2.weight"),
    (r"^transformer_blocks", "double_blocks"),
    (r"\.attn\.add_[qkv]_proj", ".txt_attn.qkv"),
    (r"\.attn\.to_add_out", ".txt_attn.proj"),
    (r"\.attn\.norm_added", ".txt_attn.norm"),
    (r"\.attn\.to_[qkv]", ".img_attn.qkv"),
    (r"\.attn\.to_out\.0", ".img_attn.proj"),
    (r"\.attn\.", ".img_attn."),
    (r"norm_q\.weight", "norm.query_norm.scale"),
    (r"norm_k\.weight", "norm.key_norm.scale"),
    (r"\.ff_context\.", ".txt_mlp."),
    (r"\.ff\.", ".img_mlp."),
    (r"linear_in", "0"),
    (r"linear_out", "2"),
]

AUTOENCODER: Rules = [
    *((rf"up_blocks\.{level}", f"up.{3 - level}") for level in range(4)),
    (r"down_blocks", "down"),
    (r"mid_block\.resnets\.0", "mid.block_1"),
    (r"mid_block\.resnets\.1", "mid.block_2"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"resnets", "block"),
    (r"samplers\.0", "sample"),
    (r"conv_shortcut", "nin_shortcut"),
    (r"conv_norm_out", "norm_out"),
    (r"group_norm", "norm"),
    (r"to_out\.0", "proj_out"),
    (r"to_([qkv])", r"\1"),
    (r"^quant_conv", "encoder.quant_conv"),
    (r"^post_quant_conv", "decoder.post_quant_conv"),
]

LLAMA_CPP: Rules = [
    (r"^model\.embed_tokens", "token_embd"),
    (r"^model\.norm", "output_norm"),
    (r"^lm_head", "output"),
    (r"^model\.layers", "blk"),
    (r"self_attn\.o_proj", "attn_output"),
    (r"self_attn\.([qkv])_proj", r"attn_\1"),
    (r"self_attn\.", "attn_"),
    (r"input_layernorm", "attn_norm"),
    (r"post_attention_layernorm", "ffn_norm"),
    (r"mlp\.(\w+)_proj", r"ffn_\1"),
]

# "native" is what the models' authors and ComfyUI publish.
NAMINGS: dict[tuple[Kind, str], Rules] = {
    ("z-image", "native"): Z_IMAGE,
    ("z-image", "diffusers"): [],
    ("flux2", "native"): FLUX2,
    ("flux2", "resaved"): [*FLUX2, (r"_norm\.scale", "_norm.weight")],
    ("flux2", "diffusers"): [],
    ("qwen3", "native"): [],
    ("qwen3", "diffusers"): [],
    ("qwen3", "headless"): [(r"^model\.", "")],
    ("qwen3", "llama.cpp"): LLAMA_CPP,
    ("kl", "native"): AUTOENCODER,
    ("kl", "diffusers"): [],
}


@dataclass(frozen=True)
class Entry:
    """One tensor of a file."""

    shape: Shape
    parts: list[str]  # the reference's tensors that it stacks
    swaps_halves: bool  # FLUX.2's last modulation is (shift, scale) in its authors' files


def entries(network: Network, naming: str) -> dict[str, Entry]:
    groups: dict[str, list[str]] = {}
    for part in shapes(network):
        name = part
        for pattern, replacement in NAMINGS[network.kind, naming]:
            name = re.sub(pattern, replacement, name)
        groups.setdefault(name, []).append(part)

    found = {}
    for name, parts in groups.items():
        shape = shapes(network)[parts[0]]
        if len(parts) > 1:
            parts.sort(key=lambda part: "qkv".index(re.findall(r"_([qkv])[._]", part)[0]))
            shape = (len(parts) * shape[0], *shape[1:])
        if ".attn_1." in name and len(shape) == 2:
            shape = (*shape, 1, 1)
        found[name] = Entry(shape, parts, parts == ["norm_out.linear.weight"] and name != parts[0])
    return found


def swapped(values: np.ndarray, entry: Entry) -> np.ndarray:
    return np.roll(values, len(values) // 2, axis=0) if entry.swaps_halves else values


def renamed(network: Network, naming: str, weights: Weights) -> Weights:
    return {
        name: swapped(np.stack([weights[p] for p in entry.parts]).reshape(entry.shape), entry)
        for name, entry in entries(network, naming).items()
    }


def restored(network: Network, naming: str, stored: Weights) -> Weights:
    """The inverse of `renamed`."""
    weights = {}
    for name, entry in entries(network, naming).items():
        pieces = swapped(stored[name], entry).reshape(len(entry.parts), -1)
        for part, piece in zip(entry.parts, pieces, strict=True):
            weights[part] = piece.reshape(shapes(network)[part])
    return weights
