"""Small seeded language models in transformers, in which a mistake shows and rounding does not."""

import math
import re
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers

from .blocks import generator
from .containers import Shape
from .language_sizes import LanguageModel
from .network import Weights, normal

LLAMA3_BANDS = (1.0, 4.0)  # in turns over the original context

BASE = LanguageModel("qwen3", 2, 96, 4, 2, 64, 160, vocabulary=211, context=512, rope_base=1e4)
HYBRID = replace(BASE, layers=3, attention_interval=2, key_heads=2, value_heads=4)
# fmt: off
SMALL = {
    "llama": replace(
        BASE, architecture="llama", heads=6, head_size=32, epsilon=1e-5,
        rope_scaling="llama3", rope_factor=8.0, original_context=64),
    "qwen3": replace(BASE, is_tied=True),
    "qwen3-yarn": replace(BASE, rope_scaling="yarn", rope_factor=4.0, original_context=128),
    "qwen3moe": replace(
        BASE, architecture="qwen3moe", heads=8, kv_heads=1, head_size=32, mlp_width=64, experts=8,
        chosen=3, rope_scaling="linear", rope_factor=2.0),
    "gpt-oss": replace(
        BASE, architecture="gpt-oss", mlp_width=96, experts=6, chosen=2, window=12, epsilon=1e-5,
        context=131072, rope_base=150000.0, rope_scaling="yarn", rope_factor=32.0,
        original_context=4096),
    # A small head's output can be near zero, where a norm with a smaller epsilon swells rounding.
    "qwen3next": replace(
        HYBRID, architecture="qwen3next", mlp_width=32, experts=8, chosen=2, delta_head_size=32,
        epsilon=1e-4),
    "qwen35": replace(
        HYBRID, architecture="qwen35", heads=2, kv_heads=1, head_size=128, value_heads=6,
        delta_head_size=64, is_tied=True),
    "qwen35moe": replace(
        HYBRID, architecture="qwen35moe", layers=4, attention_interval=4, heads=2, kv_heads=1,
        head_size=256, mlp_width=64, experts=7, chosen=3),
}
# fmt: on

MODEL_TYPES = {
    "llama": "llama",
    "qwen3": "qwen3",
    "qwen3moe": "qwen3_moe",
    "gpt-oss": "gpt_oss",
    "qwen3next": "qwen3_next",
    "qwen35": "qwen3_5_text",
    "qwen35moe": "qwen3_5_moe_text",
}


def widened(m: LanguageModel) -> LanguageModel:
    """So that every row is a whole number of blocks of 256."""
    heads = max(256 // m.head_size, 2)
    value_heads = max(256 // m.delta_head_size, 4) if m.is_hybrid else 0
    return replace(m, width=256, mlp_width=256, heads=heads, value_heads=value_heads)


def text(m: LanguageModel, length: int, label: str = "text") -> list[int]:
    return generator(label).randint(0, m.vocabulary, length).tolist()


def rope_parameters(m: LanguageModel) -> dict[str, Any]:
    rope: dict[str, Any] = {"rope_type": m.rope_scaling or "default", "rope_theta": m.rope_base}
    if m.rope_scaling:
        rope["factor"] = m.rope_factor
    if m.original_context:
        rope["original_max_position_embeddings"] = m.original_context
    if m.rope_scaling == "llama3":
        rope["low_freq_factor"], rope["high_freq_factor"] = LLAMA3_BANDS
    if m.architecture == "gpt-oss":
        rope["truncate"] = False
    if m.is_hybrid:
        rope["partial_rotary_factor"] = m.turned_channels / m.head_size
    if m.architecture.startswith("qwen35"):
        rope |= {"mrope_section": m.rope_sections, "mrope_interleaved": True}
    return rope


def configuration(m: LanguageModel, **rope_changes: Any) -> Any:
    settings: dict[str, Any] = {
        "vocab_size": m.vocabulary,
        "hidden_size": m.width,
        "intermediate_size": m.mlp_width,
        "num_hidden_layers": m.layers,
        "num_attention_heads": m.heads,
        "num_key_value_heads": m.kv_heads,
        "head_dim": m.head_size,
        "max_position_embeddings": m.context,
        "rms_norm_eps": m.epsilon,
        "tie_word_embeddings": m.is_tied,
        "rope_parameters": rope_parameters(m) | rope_changes,
    }
    if m.architecture == "gpt-oss":
        settings |= {"num_local_experts": m.experts, "sliding_window": m.window}
    elif m.experts:
        settings |= {"num_experts": m.experts, "norm_topk_prob": True}
        settings |= dict.fromkeys(
            ["moe_intermediate_size", "shared_expert_intermediate_size"], m.mlp_width
        )
    if m.experts:
        settings |= {"num_experts_per_tok": m.chosen, "experts_implementation": "eager"}
    if m.is_hybrid:
        settings |= {
            "full_attention_interval": m.attention_interval,
            "linear_num_key_heads": m.key_heads,
            "linear_num_value_heads": m.value_heads,
            "linear_key_head_dim": m.delta_head_size,
            "linear_value_head_dim": m.delta_head_size,
        }
    model_type = MODEL_TYPES[m.architecture]
    return transformers.AutoConfig.for_model(model_type, attn_implementation="eager", **settings)


def module_of(m: LanguageModel, **rope_changes: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_config(configuration(m, **rope_changes))


def shapes(m: LanguageModel) -> dict[str, Shape]:
    with torch.device("meta"):
        return {name: tuple(values.shape) for name, values in module_of(m).named_parameters()}


def is_centred_norm(m: LanguageModel, name: str) -> bool:
    """Whether transformers multiplies by one more than the weight."""
    return m.is_hybrid and name.endswith("norm.weight") and "linear_attn" not in name


def distribution(m: LanguageModel, name: str, shape: Shape) -> tuple[float, float]:
    is_gpt_oss = m.architecture == "gpt-oss"
    usual = 1 / math.sqrt(shape[1] if is_gpt_oss and len(shape) == 3 else shape[-1])
    rows = [
        (r"embed_tokens", 0, 1),
        (r"q_norm", 2.5, 0.3),  # sharp attention
        (r"norm\.weight", 1, 0.2),
        (r"A_log", -1.5, 0.7),  # some heads forget in a few tokens, and others in dozens
        (r"dt_bias", -1, 0.7),
        (r"sinks", 3, 1.5),
        (r"bias", 0, 0.3),
        (r"q_proj", 0, usual * {"llama": 2.5, "gpt-oss": 1.3}.get(m.architecture, 1)),
        (r"gate_up_proj", 0, usual * (4 if is_gpt_oss else 1)),  # some go past the limit
        (r"down_proj", 0, usual / (8 if is_gpt_oss else 1)),
        (r"", 0, usual),
    ]
    mean, deviation = next(row[1:] for row in rows if re.search(row[0], name))
    return mean - is_centred_norm(m, name), deviation


def make_routing_decisive(m: LanguageModel, weights: Weights) -> None:
    """Rounding must never change which experts a token gets. So the first channels of an embedding
    rank them, no layer writes there, and each router reads little else, in an order of its own."""
    ranks = slice(m.experts)
    for name, values in weights.items():
        source = generator(f"{name} ranks")
        if "embed_tokens" in name:
            for row in values:
                row[ranks] = source.permutation(np.linspace(-1.5, 1.5, m.experts))
        elif "post_attention_layernorm" in name:
            values[ranks] = 1 - is_centred_norm(m, name)
        elif re.search(r"mlp\.(gate|router)\.weight", name):
            values *= 0.03
            values[:, ranks] = 2 * source.permutation(np.eye(m.experts))
        elif "router.bias" in name:
            values *= 0.2
        elif re.search(r"(o|out|down)_proj", name):
            is_by_rows = "bias" not in name and not (
                values.ndim == 3 and m.architecture == "gpt-oss"
            )
            values.swapaxes(-1, -2 if is_by_rows else -1)[..., ranks] = 0


@cache
def seeded_weights(m: LanguageModel) -> Weights:
    """Shared between callers, who must not change them."""
    weights = {n: normal(n, shape, *distribution(m, n, shape)) for n, shape in shapes(m).items()}
    if m.experts:
        make_routing_decisive(m, weights)
    return weights


def loaded(m: LanguageModel, weights: Weights, **rope_changes: Any) -> Any:
    module = module_of(m, **rope_changes).eval().requires_grad_(False)
    for name, values in module.named_parameters():
        values.copy_(torch.tensor(weights[name]))
    return module


def logits(module: Any, tokens: list[int]) -> np.ndarray:
    """A row for each token."""
    return module(torch.tensor([tokens]), use_cache=False).logits[0].numpy()


def row_errors(values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The root mean square of each row's error, over the deviation of its logits."""
    assert values.shape == wanted.shape
    return np.sqrt(np.square(values - wanted).mean(axis=-1)) / wanted.std(axis=-1)
