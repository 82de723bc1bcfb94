"""The reference networks: their sizes, their modules and seeded weights for them."""

import math
import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from diffusers import (
    AutoencoderKL,
    AutoencoderKLFlux2,
    Flux2Transformer2DModel,
    ZImageTransformer2DModel,
)
from diffusers.models.transformers.transformer_z_image import FeedForward, TimestepEmbedder
from transformers import Qwen3Config, Qwen3ForCausalLM

from .blocks import generator
from .containers import Shape

Kind = Literal["z-image", "flux2", "qwen3", "kl"]
Weights = dict[str, np.ndarray]  # f32, under the names of diffusers and transformers

HEAD_SIZE = 128
F16_SMALLEST_NORMAL = 2.0**-14


@dataclass(frozen=True)
class ZImage:
    width: int = 3840
    layers: int = 30
    refiners: int = 2
    text_width: int = 2560
    mlp_width: int = 10240
    time_width: int = 1024
    kind: Kind = "z-image"

    def module(self) -> Any:
        heads = self.width // HEAD_SIZE
        model = ZImageTransformer2DModel(
            dim=self.width,
            n_layers=self.layers,
            n_refiner_layers=self.refiners,
            n_heads=heads,
            n_kv_heads=heads,
            cap_feat_dim=self.text_width,
        )
        # diffusers has no setting for these two widths, and its own suit only the true size.
        if self.width != ZImage.width:
            model.t_embedder = TimestepEmbedder(min(self.width, 256), mid_size=self.time_width)
            for block in [*model.noise_refiner, *model.context_refiner, *model.layers]:
                block.feed_forward = FeedForward(self.width, self.mlp_width)
        return model


@dataclass(frozen=True)
class Flux2:
    width: int = 3072
    double_blocks: int = 5
    single_blocks: int = 20
    text_width: int = 7680
    kind: Kind = "flux2"

    def module(self) -> Any:
        return Flux2Transformer2DModel(
            num_layers=self.double_blocks,
            num_single_layers=self.single_blocks,
            num_attention_heads=self.width // HEAD_SIZE,
            joint_attention_dim=self.text_width,
            guidance_embeds=False,
        )


@dataclass(frozen=True)
class Qwen3:
    width: int = 2560
    layers: int = 36
    mlp_width: int = 9728
    heads: int = 32
    kv_heads: int = 8
    head_size: int = HEAD_SIZE
    vocabulary: int = 151936
    has_output_head: bool = False
    kind: Kind = "qwen3"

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


@dataclass(frozen=True)
class Autoencoder:
    latent_channels: int = 16  # FLUX.1's; FLUX.2's has 32
    widths: tuple[int, ...] = (128, 256, 512, 512)
    blocks: int = 2  # in each level of the encoder; the decoder has one more
    kind: Kind = "kl"

    def module(self) -> Any:
        sizes = {
            "latent_channels": self.latent_channels,
            "block_out_channels": self.widths,
            "layers_per_block": self.blocks,
            "down_block_types": ("DownEncoderBlock2D",) * len(self.widths),
            "up_block_types": ("UpDecoderBlock2D",) * len(self.widths),
        }
        if self.latent_channels == 32:
            return AutoencoderKLFlux2(**sizes)
        return AutoencoderKL(
            **sizes,
            scaling_factor=0.3611,
            shift_factor=0.1159,
            use_quant_conv=False,
            use_post_quant_conv=False,
        )


Network = ZImage | Flux2 | Qwen3 | Autoencoder


@dataclass(frozen=True)
class Family:
    """Three networks that draw pictures together."""

    diffusion: ZImage | Flux2
    encoder: Qwen3
    vae: Autoencoder


PUBLISHED = {
    "z-image-turbo": Family(ZImage(), Qwen3(), Autoencoder()),
    "klein-4b": Family(Flux2(), Qwen3(), Autoencoder(32)),
    "klein-9b": Family(
        Flux2(width=4096, double_blocks=8, single_blocks=24, text_width=12288),
        Qwen3(width=4096, mlp_width=12288, has_output_head=True),
        Autoencoder(32),
    ),
}

# Small enough for a software GPU. Klein always has 512 rows of text, so it is the narrower one.
SMALL_ENCODER = Qwen3(64, 4, mlp_width=96, heads=4, kv_heads=2, head_size=32, vocabulary=384)
SMALL = {
    "z-image-turbo": Family(
        ZImage(256, layers=2, refiners=1, text_width=64, mlp_width=512, time_width=256),
        SMALL_ENCODER,
        Autoencoder(16, widths=(32, 64, 96, 128), blocks=1),
    ),
    "klein-4b": Family(
        Flux2(128, double_blocks=1, single_blocks=1, text_width=192),
        SMALL_ENCODER,
        Autoencoder(32, widths=(32, 64, 96, 128), blocks=1),
    ),
}

# Wide enough for 8-bit products, which need 256 inputs and outputs, in every block.
WIDE_ENCODER = Qwen3(256, 4, mlp_width=256, heads=4, kv_heads=2, vocabulary=384)
WIDE = {
    "z-image-turbo": Family(
        replace(SMALL["z-image-turbo"].diffusion, text_width=256),
        WIDE_ENCODER,
        SMALL["z-image-turbo"].vae,
    ),
    "klein-4b": Family(
        Flux2(256, double_blocks=1, single_blocks=1, text_width=768),
        WIDE_ENCODER,
        SMALL["klein-4b"].vae,
    ),
}


@cache
def shapes(network: Network) -> dict[str, Shape]:
    with torch.device("meta"):
        found = {name: tuple(t.shape) for name, t in network.module().state_dict().items()}
    if isinstance(network, Qwen3) and not network.has_output_head:
        del found["lm_head.weight"]
    return found


# The first pattern that matches gives a tensor's mean and deviation. A matrix's deviation is
# divided by the root of its inputs, so that it is a gain.
DISTRIBUTIONS = [
    (r"running_var", 3.0, 0.5),
    (r"running_mean", 0.0, 0.3),
    (r"num_batches_tracked", 0.0, 0.0),
    (r"pad_token", 0.0, 16.0),
    (r"\.bias$", 0.0, 0.1),
    # Scores then have a deviation of about 2, so that a query picks a few keys.
    (r"(norm_(added_)?[qk]|[qk]_norm)\.weight", 1.4, 0.2),
    (r"attentions\.0\.to_[qk]\.weight", 0.0, 1.4),
    (r"norm(_out|\d)?\.weight|cap_embedder\.0", 1.0, 0.2),
    # An offset, as in trained models: prompt weights divide by the mean of the states.
    (r"embed_tokens", 0.3, 8.0),
    (r"decoder\.conv_out", 0.0, 0.55),
    (r"down_proj", 0.0, 0.4),
    # Klein hears of the prompt mostly through attention to its padding.
    (r"\.attn\.to_out", 0.0, 2.5),
    (r"modulation|norm_out\.linear", 0.0, 0.8),
    (r"timestep_embedder", 0.0, 1.6),
    (r"", 0.0, 1.0),
]


def distribution(name: str, shape: Shape) -> tuple[float, float]:
    mean, deviation = next(row[1:] for row in DISTRIBUTIONS if re.search(row[0], name))
    return mean, deviation / math.sqrt(math.prod(shape[1:]))


def normal(label: str, shape: Shape, mean: float = 0.0, deviation: float = 1.0) -> np.ndarray:
    values = mean + deviation * np.clip(generator(label).standard_normal(shape), -3, 3)
    return np.where(np.abs(values) < F16_SMALLEST_NORMAL, 0, values).astype(np.float32)


@cache
def seeded_weights(network: Network) -> Weights:
    """Shared between callers, who must not change them."""
    return {n: normal(n, shape, *distribution(n, shape)) for n, shape in shapes(network).items()}


def loaded(network: Network, weights: Weights) -> Any:
    """The f32 module that holds `weights`."""
    assert {name: values.shape for name, values in weights.items()} == shapes(network)
    module = network.module()
    module.load_state_dict({name: torch.tensor(v) for name, v in weights.items()}, strict=False)
    return module.eval().requires_grad_(False)
