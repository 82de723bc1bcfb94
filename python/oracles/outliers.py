"""Weights that fit f16 and drive activations far past it, as trained models' do."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .networks import F16_SMALLEST_NORMAL, Flux2, Kind, Network, Qwen3, Weights, seeded_weights
from .vocabulary import token_id

F16_MAX = 65504.0
HUGE = 2.0**17

# Factors for whole tensors. Z-Image's norms undo them after each branch. In FLUX.2 and the
# autoencoders every branch grows alike, and with them the residual stream, up to the last norm.
GAINS: dict[Kind, list[tuple[str, float]]] = {
    "z-image": [
        (r"attention_norm1|ffn_norm1", 32),
        (r"to_v", 8192),
        (r"feed_forward\.w[13]", 12),
    ],
    "flux2": [(r"(x|context)_embedder|to_v\.|add_v_proj", HUGE)],
    "kl": [
        (r"^decoder\.(conv_in|.*conv2|.*to_out)", HUGE),
        (r"^decoder\..*(conv_shortcut|upsamplers).*bias", HUGE),
    ],
    "qwen3": [],
}

# Modules whose input must pass the limit.
WITNESSES: dict[Kind, list[str]] = {
    "z-image": [r"feed_forward\.w2", r"to_out\.0", r"attention_norm2", r"ffn_norm2"],
    "flux2": [r"ff\.linear_out", r"ff_context\.linear_out", r"to_out\.0", r"to_add_out", r"to_out"],
    "kl": [r"norm1", r"conv_shortcut", r"upsamplers\.0\.conv", r"conv_norm_out"],
    "qwen3": [r"down_proj", r"input_layernorm"],
}


def plant_loud_neurons(weights: Weights) -> None:
    """A few of Z-Image's neurons stand out from the rest."""
    for name, values in weights.items():
        if re.search(r"feed_forward\.w[13]", name):
            values[7::50] *= 2


def plant_fused_rows(network: Flux2, weights: Weights) -> None:
    width = network.width
    for name, values in weights.items():
        if "to_qkv_mlp_proj" in name:
            values[2 * width : 3 * width] *= HUGE
        if "to_qkv_mlp_proj" in name or "linear_in" in name:
            values[-6 * width : -3 * width] *= 256
            values[-3 * width :] *= HUGE / 256


def plant_massive_token(weights: Weights) -> None:
    """One neuron fires on <|im_start|> alone, and fills two channels of its residual stream."""
    marker, neuron, layer = 3, 5, "model.layers.0."
    embedding = weights["model.embed_tokens.weight"]
    embedding[:, marker] = 0
    embedding[token_id("<|im_start|>"), marker] = 8
    weights[layer + "self_attn.o_proj.weight"][marker] = 0
    for name in ("mlp.gate_proj.weight", "mlp.up_proj.weight"):
        weights[layer + name][neuron] = 0
        weights[layer + name][neuron, marker] = 200
    down = weights[layer + "mlp.down_proj.weight"]
    down[:, neuron] = 0
    down[[10, 41], neuron] = 1.0, -0.5


def planted_weights(network: Network) -> Weights:
    weights = {name: values.copy() for name, values in seeded_weights(network).items()}
    for name, values in weights.items():
        for pattern, gain in GAINS[network.kind]:
            if re.search(pattern, name):
                values *= gain
    if isinstance(network, Flux2):
        plant_fused_rows(network, weights)
    elif isinstance(network, Qwen3):
        plant_massive_token(weights)
    elif network.kind == "z-image":
        plant_loud_neurons(weights)
    for name, values in weights.items():
        sizes = np.abs(values[values != 0])
        assert np.all((sizes >= F16_SMALLEST_NORMAL) & (sizes <= F16_MAX)), name
    return weights


@contextmanager
def must_overflow_f16(kind: Kind, module: Any) -> Iterator[None]:
    """Asserts that the passes run inside take every witness to five times f16's limit."""
    peaks = dict.fromkeys(WITNESSES[kind], 0.0)

    def watcher(pattern: str) -> Any:
        def watch(_: Any, inputs: Any) -> None:
            peaks[pattern] = max(peaks[pattern], float(inputs[0].abs().max()))

        return watch

    hooks = [
        part.register_forward_pre_hook(watcher(pattern))
        for name, part in module.named_modules()
        for pattern in peaks
        if re.search(pattern + "$", name)
    ]
    yield
    for hook in hooks:
        hook.remove()
    assert min(peaks.values()) > 5 * F16_MAX, peaks
