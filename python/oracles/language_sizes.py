"""Language models by their sizes, and the headers of their GGUF files. It needs no PyTorch."""

from dataclasses import dataclass
from typing import Any

from .containers import Shape

CONVOLUTION_TAPS = 4


@dataclass(frozen=True)
class LanguageModel:
    architecture: str  # as GGUF names it
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int  # of one expert, if there are any
    vocabulary: int
    context: int
    rope_base: float
    epsilon: float = 1e-6
    is_tied: bool = False
    experts: int = 0
    chosen: int = 0
    window: int = 0
    rope_scaling: str = ""  # "linear", "yarn" or "llama3"
    rope_factor: float = 1.0
    original_context: int = 0
    # Hybrids only. They turn a quarter of a head, and have a shared expert beside any others.
    value_heads: int = 0
    key_heads: int = 16
    delta_head_size: int = 128
    attention_interval: int = 4

    @property
    def is_hybrid(self) -> bool:
        return self.value_heads > 0

    @property
    def turned_channels(self) -> int:
        return self.head_size // 4 if self.is_hybrid else self.head_size

    @property
    def rope_sections(self) -> list[int]:
        """How Qwen3.5 deals the pairs of channels out to its three axes."""
        return [len(range(axis, self.turned_channels // 2, 3)) for axis in range(3)]

    @property
    def second_norm(self) -> str:
        is_recent = self.is_hybrid or self.architecture == "gpt-oss"
        return "post_attention_norm" if is_recent else "ffn_norm"

    def is_recurrent(self, layer: int) -> bool:
        return self.is_hybrid and (layer + 1) % self.attention_interval != 0


# fmt: off
PUBLISHED = {
    "qwen3-4b": LanguageModel(
        "qwen3", 36, 2560, 32, 8, 128, 9728, 151936, 40960, 1e6, is_tied=True),
    "qwen3moe-30b": LanguageModel(
        "qwen3moe", 48, 2048, 32, 4, 128, 768, 151936, 262144, 1e7, experts=128, chosen=8),
    "gpt-oss-20b": LanguageModel(
        "gpt-oss", 24, 2880, 64, 8, 64, 2880, 201088, 131072, 150000.0, 1e-5, experts=32, chosen=4,
        window=128, rope_scaling="yarn", rope_factor=32.0, original_context=4096),
    "qwen35moe-35b": LanguageModel(
        "qwen35moe", 40, 2048, 16, 2, 256, 512, 248320, 262144, 1e7, experts=256, chosen=8,
        value_heads=32),
    "qwen3next-80b": LanguageModel(
        "qwen3next", 48, 2048, 16, 2, 256, 512, 151936, 262144, 1e7, experts=512, chosen=10,
        value_heads=32),
    "qwen35moe-122b": LanguageModel(
        "qwen35moe", 48, 3072, 32, 2, 256, 1024, 248320, 262144, 1e7, experts=256, chosen=8,
        value_heads=64),
}
# fmt: on


def gguf_metadata(m: LanguageModel, draft_layers: int = 0) -> dict[str, Any]:
    """Of a file without a vocabulary."""
    own: dict[str, Any] = {
        "block_count": m.layers + draft_layers,
        "context_length": m.context,
        "embedding_length": m.width,
        "feed_forward_length": m.mlp_width,
        "vocab_size": m.vocabulary,
        "attention.head_count": m.heads,
        "attention.head_count_kv": m.kv_heads,
        "attention.key_length": m.head_size,
        "attention.value_length": m.head_size,
        "attention.layer_norm_rms_epsilon": m.epsilon,
        "rope.freq_base": m.rope_base,
    }
    if draft_layers:
        own["nextn_predict_layers"] = draft_layers
    if m.window:
        own["attention.sliding_window"] = m.window
    if m.rope_scaling in ("linear", "yarn"):
        own |= {"rope.scaling.type": m.rope_scaling, "rope.scaling.factor": m.rope_factor}
    if m.rope_scaling == "yarn":
        own["rope.scaling.original_context_length"] = m.original_context
    if m.experts:
        own |= {"expert_count": m.experts, "expert_used_count": m.chosen}
        own["expert_feed_forward_length"] = m.mlp_width
    if m.experts and m.is_hybrid:
        own["expert_shared_feed_forward_length"] = m.mlp_width
    if m.is_hybrid:
        own |= {
            "ssm.conv_kernel": CONVOLUTION_TAPS,
            "ssm.state_size": m.delta_head_size,
            "ssm.group_count": m.key_heads,
            "ssm.time_step_rank": m.value_heads,
            "ssm.inner_size": m.value_heads * m.delta_head_size,
            "full_attention_interval": m.attention_interval,
            "rope.dimension_count": m.turned_channels,
        }
    if m.architecture.startswith("qwen35"):
        own["rope.dimension_sections"] = [*m.rope_sections, 0]
    general = {"general.architecture": m.architecture, "tokenizer.ggml.model": "none"}
    return general | {f"{m.architecture}.{key}": value for key, value in own.items()}


def attention_shapes(m: LanguageModel) -> dict[str, Shape]:
    queries, keys = m.heads * m.head_size, m.kv_heads * m.head_size
    shapes: dict[str, Shape] = {
        "attn_q.weight": (queries * (2 if m.is_hybrid else 1), m.width),
        "attn_k.weight": (keys, m.width),
        "attn_v.weight": (keys, m.width),
        "attn_output.weight": (m.width, queries),
    }
    if m.architecture == "gpt-oss":
        return shapes | biases_of(shapes) | {"attn_sinks.weight": (m.heads,)}
    if m.architecture == "llama":
        return shapes
    return shapes | {"attn_q_norm.weight": (m.head_size,), "attn_k_norm.weight": (m.head_size,)}


def delta_net_shapes(m: LanguageModel) -> dict[str, Shape]:
    values = m.value_heads * m.delta_head_size
    channels = 2 * m.key_heads * m.delta_head_size + values
    shapes: dict[str, Shape] = {
        "attn_qkv.weight": (channels, m.width),
        "attn_gate.weight": (values, m.width),
        "ssm_conv1d.weight": (channels, CONVOLUTION_TAPS),
        "ssm_dt.bias": (m.value_heads,),
        "ssm_a": (m.value_heads,),
        "ssm_norm.weight": (m.delta_head_size,),
        "ssm_out.weight": (m.width, values),
    }
    if m.architecture == "qwen3next":
        return shapes | {"ssm_ba.weight": (2 * m.value_heads, m.width)}
    return shapes | {f"ssm_{part}.weight": (m.value_heads, m.width) for part in ("beta", "alpha")}


def biases_of(shapes: dict[str, Shape]) -> dict[str, Shape]:
    return {name.replace(".weight", ".bias"): shape[:-1] for name, shape in shapes.items()}


def feed_forward_shapes(m: LanguageModel) -> dict[str, Shape]:
    def three(ending: str, *stack: int) -> dict[str, Shape]:
        return {
            f"ffn_gate{ending}.weight": (*stack, m.mlp_width, m.width),
            f"ffn_up{ending}.weight": (*stack, m.mlp_width, m.width),
            f"ffn_down{ending}.weight": (*stack, m.width, m.mlp_width),
        }

    if not m.experts:
        return three("")
    shapes = three("_exps", m.experts) | {"ffn_gate_inp.weight": (m.experts, m.width)}
    if m.is_hybrid:
        return shapes | three("_shexp") | {"ffn_gate_inp_shexp.weight": (m.width,)}
    return shapes | biases_of(shapes) if m.architecture == "gpt-oss" else shapes


def gguf_shapes(m: LanguageModel) -> dict[str, Shape]:
    """Outermost dimension first."""
    shapes: dict[str, Shape] = {"token_embd.weight": (m.vocabulary, m.width)}
    if m.rope_scaling == "llama3":
        shapes["rope_freqs.weight"] = (m.head_size // 2,)
    norms = ["attn_norm.weight", f"{m.second_norm}.weight"]
    for layer in range(m.layers):
        mixer = delta_net_shapes(m) if m.is_recurrent(layer) else attention_shapes(m)
        block = mixer | feed_forward_shapes(m) | {name: (m.width,) for name in norms}
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in block.items()}
    shapes["output_norm.weight"] = (m.width,)
    return shapes if m.is_tied else shapes | {"output.weight": (m.vocabulary, m.width)}


def stays_f32(name: str, shape: Shape) -> bool:
    """What no published file quantises."""
    return len(shape) == 1 or any(part in name for part in (".bias", "ffn_gate_inp", "conv1d"))
