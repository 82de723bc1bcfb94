"""The encoder of T5 1.1, and its tokenizer."""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from transformers import T5Config, T5EncoderModel, T5Tokenizer

from .clip import DATA
from .network import Network, Rules

LLAMA_CPP: Rules = [
    (r"^shared", "token_embd"),
    (r"^encoder\.final_layer_norm", "enc.output_norm"),
    (r"^encoder\.block", "enc.blk"),
    (r"layer\.0\.SelfAttention\.relative_attention_bias", "attn_rel_b"),
    (r"layer\.0\.SelfAttention\.", "attn_"),
    (r"layer\.0\.layer_norm", "attn_norm"),
    (r"layer\.1\.layer_norm", "ffn_norm"),
    (r"layer\.1\.DenseReluDense\.wi_0", "ffn_gate"),
    (r"layer\.1\.DenseReluDense\.wi_1", "ffn_up"),
    (r"layer\.1\.DenseReluDense\.wo", "ffn_down"),
]


@dataclass(frozen=True)
class T5(Network):
    """XXL by default."""

    width: int = 4096
    layers: int = 24
    mlp_width: int = 10240
    heads: int = 64

    kind = "t5"
    namings: ClassVar = {
        "native": [],
        "diffusers": [],
        "unshared": [(r"^shared", "encoder.embed_tokens")],
        "llama.cpp": LLAMA_CPP,
    }
    gguf_naming = "llama.cpp"
    distributions = (
        (r"shared", 0.3, 8.0),
        (r"relative_attention_bias", 0.0, 3.0),
        # Scores are not divided by the root of a head's size.
        (r"\.[qk]\.weight", 0.0, 0.45),
    )
    # As in the trained model, the feed-forward's hidden values and the residual stream pass f16.
    gains = ((r"wi_[01]", 512), (r"\.o\.weight", 2**15))
    witnesses = (r"wo", r"final_layer_norm")

    def module(self) -> Any:
        config = T5Config(
            d_model=self.width,
            num_layers=self.layers,
            d_ff=self.mlp_width,
            num_heads=self.heads,
            feed_forward_proj="gated-gelu",
        )
        return T5EncoderModel(config)

    def is_stored(self, name: str) -> bool:
        return name != "encoder.embed_tokens.weight"  # is tied to "shared"

    def gguf_metadata(self) -> dict[str, Any]:
        return {
            "general.architecture": "t5encoder",
            "t5encoder.block_count": self.layers,
            "t5encoder.embedding_length": self.width,
            "t5encoder.feed_forward_length": self.mlp_width,
            "t5encoder.attention.head_count": self.heads,
            "tokenizer.ggml.model": "t5",
        }


T5_XXL = T5()
SMALL_T5 = T5(64, layers=2, mlp_width=96, heads=2)


@cache
def tokenizer() -> Any:
    """From the pieces that pumice ships."""
    data, pieces, place = (DATA / "t5_pieces.bin").read_bytes(), [], 0
    while place < len(data):
        score, length = struct.unpack_from("<fB", data, place)
        place += 5 + length
        pieces.append((data[place - length : place].decode(), score))
    sentinels = [(f"<extra_id_{i}>", 0.0) for i in reversed(range(100))]
    return T5Tokenizer(
        [*pieces, *sentinels],
        _spm_precompiled_charsmap=(DATA / "t5_characters.bin").read_bytes(),
        model_max_length=512,
    )
