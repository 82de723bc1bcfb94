"""Qwen3 as a text encoder."""

from dataclasses import dataclass
from typing import Any, ClassVar

from transformers import Qwen3Config, Qwen3ForCausalLM

from .network import HEAD_SIZE, Network, Rules, Weights
from .vocabulary import token_id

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


@dataclass(frozen=True)
class Qwen3(Network):
    width: int = 2560
    layers: int = 36
    mlp_width: int = 9728
    heads: int = 32
    kv_heads: int = 8
    head_size: int = HEAD_SIZE
    vocabulary: int = 151936
    has_output_head: bool = False

    kind = "qwen3"
    namings: ClassVar = {
        "native": [],
        "diffusers": [],
        "headless": [(r"^model\.", "")],
        "llama.cpp": LLAMA_CPP,
    }
    gguf_naming = "llama.cpp"
    witnesses = (r"down_proj", r"input_layernorm")

    def module(self) -> Any:
        config = Qwen3Config(
            hidden_size=self.width,
            num_hidden_layers=self.layers,
            intermediate_size=self.mlp_width,
            num_attention_heads=self.heads,
            num_key_value_heads=self.kv_heads,
            head_dim=self.head_size,
            vocab_size=self.vocabulary,
            tie_word_embeddings=not self.has_output_head,
            rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        )
        return Qwen3ForCausalLM(config)

    def is_stored(self, name: str) -> bool:
        return self.has_output_head or name != "lm_head.weight"

    def plant(self, weights: Weights) -> None:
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

    def gguf_metadata(self) -> dict[str, Any]:
        """As llama.cpp's converter writes it."""
        return {
            "general.architecture": "qwen3",
            "qwen3.block_count": self.layers,
            "qwen3.embedding_length": self.width,
            "qwen3.feed_forward_length": self.mlp_width,
            "qwen3.attention.head_count": self.heads,
            "qwen3.attention.head_count_kv": self.kv_heads,
            "qwen3.attention.key_length": self.head_size,
            "qwen3.attention.value_length": self.head_size,
            "qwen3.attention.layer_norm_rms_epsilon": 1e-6,
            "qwen3.rope.freq_base": 1e6,
        }
