"""CLIP's text towers, and their tokenizer."""

import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

from .network import HUGE, Network, Rules

DATA = Path(__file__).parents[2] / "src" / "tokens" / "data"
BEGIN, END, VOCABULARY = 49406, 49407, 49408
CHUNK_ROWS, HEAD_SIZE = 77, 64

# Whether transformers puts "text_model." in front depends on its version and on the class.
BARE: Rules = [(r"^text_model\.", "")]
TRANSFORMERS: Rules = [*BARE, (r"^(?!text_projection)", "text_model.")]
OPEN_CLIP: Rules = [
    *BARE,
    (r"^embeddings\.position_embedding\.weight", "positional_embedding"),
    (r"^embeddings\.", ""),
    (r"^encoder\.layers", "transformer.resblocks"),
    (r"self_attn\.[qkv]_proj\.", "attn.in_proj_"),
    (r"self_attn", "attn"),
    (r"^final_layer_norm", "ln_final"),
    (r"layer_norm", "ln_"),
    (r"fc1", "c_fc"),
    (r"fc2", "c_proj"),
    (r"^text_projection\.weight", "text_projection"),
]
# As stable-diffusion.cpp renames OpenCLIP's tensors.
CONVERTED: Rules = [
    *TRANSFORMERS,
    (r"[qkv]_proj", "in_proj"),
    (r"^text_projection\.weight", "text_model.text_projection"),
]


@dataclass(frozen=True)
class Clip(Network):
    """L by default. Below L's width, pumice takes a tower with a projection for G."""

    width: int = 768
    layers: int = 12
    mlp_width: int = 3072
    is_g: bool = False

    kind = "clip"
    namings: ClassVar = {
        "native": TRANSFORMERS,
        "diffusers": TRANSFORMERS,
        "bare": BARE,
        "open_clip": OPEN_CLIP,
        "converted": CONVERTED,
    }
    distributions = (
        (r"embedding", 0.1, 8.0),
        (r"[qk]_proj\.weight", 0.0, 1.4),
        # Most of the neurons then lie where the two kinds of GELU differ.
        (r"fc1\.bias", -2.0, 0.3),
        (r"fc2\.weight", 0.0, 6.0),
    )
    # Every branch grows alike, and with them the residual stream, up to the last norm.
    gains = ((r"embedding", HUGE / 32), (r"v_proj", HUGE), (r"out_proj\.weight", 2))
    witnesses = (r"out_proj", r"layer_norm2")

    def module(self) -> Any:
        config = CLIPTextConfig(
            hidden_size=self.width,
            num_hidden_layers=self.layers,
            intermediate_size=self.mlp_width,
            num_attention_heads=self.width // HEAD_SIZE,
            hidden_act="gelu" if self.is_g else "quick_gelu",
            projection_dim=self.width,
        )
        return (CLIPTextModelWithProjection if self.is_g else CLIPTextModel)(config)

    def is_transposed(self, name: str) -> bool:
        return name.endswith("text_projection")


CLIP_L = Clip()
CLIP_G = Clip(1280, layers=32, mlp_width=5120, is_g=True)
SMALL_CLIP_L = Clip(64, layers=3, mlp_width=96)
SMALL_CLIP_G = Clip(128, layers=3, mlp_width=128, is_g=True)


@cache
def vocabulary() -> tuple[list[str], list[tuple[str, str]]]:
    """The tokens and merges that pumice ships, as OpenAI spells them."""
    letters = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
    tokens, merges = [*letters, *(letter + "</w>" for letter in letters)], []
    for left, right in struct.iter_unpack("<HH", (DATA / "clip_merges.bin").read_bytes()):
        merges.append((tokens[left], tokens[right]))
        tokens.append(tokens[left] + tokens[right])
    return [*tokens, "<|startoftext|>", "<|endoftext|>"], merges


@cache
def tokenizer(pads_with_zero: bool = False) -> Any:
    """The one that pads with zero is SDXL's second. Unlike OpenCLIP's, it reads "!" as padding."""
    tokens, merges = vocabulary()
    return CLIPTokenizer(
        {token: i for i, token in enumerate(tokens)},
        merges,
        pad_token=tokens[0 if pads_with_zero else END],
        model_max_length=CHUNK_ROWS,
    )


def chunks(prompt: str, pads_with_zero: bool = False) -> list[list[int]]:
    """Runs of 75 tokens, also cut at BREAK, each framed and padded."""
    sections = tokenizer()(prompt.split("BREAK"), add_special_tokens=False, verbose=False).input_ids
    size = CHUNK_ROWS - 2
    runs = [ids[first : first + size] for ids in sections for first in range(0, len(ids), size)]
    pad = 0 if pads_with_zero else END
    return [[BEGIN, *run, END] + [pad] * (size - len(run)) for run in runs or [[]]]


def encode(
    module: Any, ids: list[list[int]], skip: int, has_final_norm: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The states of all chunks, and the first one's pooled row, projected if the tower is G."""
    result = module(torch.tensor(ids), output_hidden_states=True)
    states = result.hidden_states[-skip]
    if has_final_norm:
        states = getattr(module, "text_model", module).final_layer_norm(states)
    pooled = result.text_embeds if "text_embeds" in result else result.pooler_output
    return states.flatten(0, 1).numpy(), pooled[0].numpy()
