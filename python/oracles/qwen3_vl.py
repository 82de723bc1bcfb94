"""Qwen3-VL as a text encoder, with its vision tower, tokenizer and processor."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image
from transformers import Qwen3VLConfig, Qwen3VLForConditionalGeneration, Qwen3VLProcessor
from transformers.initialization import no_init_weights
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from . import vocabulary
from .containers import Tensor, Tensors, write_gguf
from .files import NetworkFile, hollow, stored, write_network
from .naming import restored
from .network import HUGE, Rules, Weights
from .qwen3 import LLAMA_CPP, Qwen3
from .storage import QUANTISED, encode

PICTURE = "<|vision_start|><|image_pad|><|vision_end|>"
CHAT_TEMPLATE = (
    "{% for m in messages %}"
    "{% set text = m.content if m.content is string else m.content[0].text %}"
    "{{ '<|im_start|>' + m.role + '\\n' + text + '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
TAPPED_BLOCKS = {24: (5, 11, 17), 27: (8, 16, 24)}
PATCH_FILTER = "v.patch_embd.weight"

MMPROJ: Rules = [
    (r"^model\.visual\.merger\.norm", "v.post_ln"),
    (r"^model\.visual\.merger\.linear_fc1", "mm.0"),
    (r"^model\.visual\.merger\.linear_fc2", "mm.2"),
    (r"^model\.visual\.patch_embed\.proj", "v.patch_embd"),
    (r"^model\.visual\.pos_embed", "v.position_embd"),
    (r"^model\.visual\.blocks", "v.blk"),
    (r"^model\.visual\.deepstack_merger_list", "v.deepstack"),
    (r"\.attn\.qkv", ".attn_qkv"),
    (r"\.attn\.proj", ".attn_out"),
    (r"mlp\.linear_fc1", "ffn_up"),
    (r"mlp\.linear_fc2", "ffn_down"),
    (r"linear_fc", "fc"),
    (r"\.norm(\d)", r".ln\1"),
]


@dataclass(frozen=True)
class Tower:
    width: int = 1024  # of 16 heads
    blocks: int = 24
    mlp_width: int = 4096
    positions: int = 48 * 48


@dataclass(frozen=True)
class Qwen3VL(Qwen3):
    tower: Tower = Tower()  # noqa: RUF009 (it is frozen)

    namings: ClassVar = {
        "native": [],
        "diffusers": [(r"^model\.", "")],
        "comfyui": [(r"language_model\.", "")],
        "llama.cpp": [*MMPROJ, (r"language_model\.", ""), *LLAMA_CPP],
    }
    distributions = (
        (r"visual.*attn\.qkv\.weight", 0.0, 1.4),
        (r"visual.*(attn\.proj|mlp\.linear_fc2)\.weight", 0.0, 0.2),
        (r"pos_embed", 0.0, 6.0),
        # So that 36 layers do not multiply each rounding error beyond use.
        (r"o_proj|down_proj", 0.0, 0.25),
    )
    # The tower's residual stream grows as a whole.
    gains = ((r"visual.*(patch_embed|attn\.proj|mlp\.linear_fc2)", HUGE),)

    def module(self) -> Any:
        text = {
            "hidden_size": self.width,
            "num_hidden_layers": self.layers,
            "intermediate_size": self.mlp_width,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "vocab_size": self.vocabulary,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 5e6,
                "mrope_section": [24, 20, 20],
            },
        }
        vision = {
            "hidden_size": self.tower.width,
            "depth": self.tower.blocks,
            "intermediate_size": self.tower.mlp_width,
            "num_position_embeddings": self.tower.positions,
            "deepstack_visual_indexes": TAPPED_BLOCKS[self.tower.blocks],
            "out_hidden_size": self.width,
        }
        config = Qwen3VLConfig(text_config=text, vision_config=vision)
        if self.vocabulary < Qwen3.vocabulary:
            config.image_token_id = tokenizer().convert_tokens_to_ids("<|image_pad|>")
        with no_init_weights():
            return Qwen3VLForConditionalGeneration(config)

    def plant(self, weights: Weights) -> None:
        super().plant({name.replace("language_model.", ""): v for name, v in weights.items()})
        # Pictures must leave alone the channel that sets that neuron off.
        for name in ("weight", "bias"):
            weights[f"model.visual.merger.linear_fc2.{name}"][3] = 0

    def gguf_metadata(self) -> dict[str, Any]:
        plain = super().gguf_metadata() | {"qwen3.rope.freq_base": 5e6}
        named = {key.replace("qwen3.", "qwen3vl."): value for key, value in plain.items()}
        return named | {"general.architecture": "qwen3vl"}


QWEN3_VL_4B = Qwen3VL()
QWEN3_VL_8B = Qwen3VL(4096, mlp_width=12288, has_output_head=True, tower=Tower(1152, 27, 4304))
SMALL_QWEN3_VL = Qwen3VL(
    128, mlp_width=64, heads=2, kv_heads=1, vocabulary=384, tower=Tower(128, 24, 96, positions=49)
)


# Files


def write_ggufs(stem: Path, network: Qwen3VL, tensors: Tensors) -> tuple[Path, Path]:
    """llama.cpp keeps the tower in an mmproj file, with a patch filter for each frame."""
    tapped = TAPPED_BLOCKS[network.tower.blocks]
    tower = {
        re.sub(r"(?<=deepstack\.)\d", lambda index: str(tapped[int(index[0])]), name): tensor
        for name, tensor in tensors.items()
        if re.match(r"v\.|mm\.", name)
    }
    whole = tower[PATCH_FILTER]
    frames = np.frombuffer(whole.data, np.uint8).reshape(whole.shape[0] * 3, 2, -1)
    for frame, name in enumerate([PATCH_FILTER, f"{PATCH_FILTER}.1"]):
        tower[name] = Tensor(whole.type, (whole.shape[0], 3, 16, 16), frames[:, frame].tobytes())
    text = {name: tensor for name, tensor in tensors.items() if not re.match(r"v\.|mm\.", name)}
    described = {"general.architecture": "clip", "clip.projector_type": "qwen3vl_merger"}
    return (
        write_gguf(Path(f"{stem}.gguf"), text, network.gguf_metadata()),
        write_gguf(stem.with_name(f"mmproj-{stem.name}.gguf"), tower, described),
    )


def write_hollow_ggufs(stem: Path, network: Qwen3VL, file_type: str) -> tuple[Path, Path]:
    """The language model and its mmproj, which is F16."""
    tower = {n: t for n, t in hollow(network, "F16", "llama.cpp").items() if re.match(r"v\.|mm", n)}
    return write_ggufs(stem, network, hollow(network, file_type, "llama.cpp") | tower)


@dataclass(frozen=True, eq=False)
class EncoderFile(NetworkFile):
    mmproj: Path | None = None  # else the tower is in the same file

    def vision_flags(self) -> list[str]:
        return ["--llm_vision", str(self.mmproj)] if self.mmproj else []


def write_encoder(
    stem: Path, network: Qwen3VL, file_type: str = "BF16", naming: str = "", planted: bool = False
) -> EncoderFile:
    """As `write_network`, with the tokenizer of a small vocabulary beside it."""
    if network.vocabulary < Qwen3.vocabulary:
        text = tokenizer.__wrapped__().backend_tokenizer.to_str()
        stem.with_name("tokenizer.json").write_text(text, encoding="utf-8")
    if file_type not in QUANTISED:
        return EncoderFile(**vars(write_network(stem, network, file_type, naming, planted)))
    content = stored(network, file_type, "llama.cpp", planted)
    filters = encode(content.values[PATCH_FILTER], "F16")
    content.tensors[PATCH_FILTER], content.values[PATCH_FILTER] = filters
    path, mmproj = write_ggufs(stem, network, content.tensors)
    weights = restored(network, "llama.cpp", content.values)
    return EncoderFile(network, path, weights, planted, mmproj)


# Prompts


@cache
def tokenizer() -> Any:
    """The small vocabulary, and the tokens that pictures need."""
    made = vocabulary.tokenizer.__wrapped__()
    made.add_tokens(re.findall(r"<.*?>", PICTURE), special_tokens=True)
    made.chat_template = CHAT_TEMPLATE
    return made


class PictureProcessor(Qwen3VLProcessor):
    """Does without videos, which need torchvision."""

    def __init__(self, image_processor: Any, tokenizer: Any, chat_template: str) -> None:
        super().__init__(image_processor, tokenizer, chat_template=chat_template)


@cache
def processor() -> Any:
    """With the settings of the published preprocessor_config.json."""
    pictures = Qwen2VLImageProcessorPil(
        size={"shortest_edge": 256 * 256, "longest_edge": 4096 * 4096},
        patch_size=16,
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    return PictureProcessor(pictures, tokenizer(), CHAT_TEMPLATE)


def states(
    model: Any, text: str, pictures: Sequence[Image.Image], taps: Sequence[int]
) -> torch.Tensor:
    """[tokens, taps, width] of a text that has PICTURE for each picture."""
    inputs = processor()(text=[text], images=list(pictures) or None, return_tensors="pt")
    found = model.model(**inputs, output_hidden_states=True).hidden_states
    assert max(taps) < len(found) - 1, "the last state comes normalised"
    return torch.stack([found[tap][0] for tap in taps], dim=1)


def sample_picture(width: int, height: int, seed: int = 0) -> Image.Image:
    """Has detail at every scale, as a photograph does."""
    random = np.random.default_rng(seed)
    layers = [
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize((width, height))
        for side in (3, 11, 47)
    ]
    mixed = 128 + 1.8 * (np.array(layers).mean(axis=0) - 128)
    return Image.fromarray(mixed.clip(0, 255).astype(np.uint8))
