"""The VAEs of Wan 2.1 and Qwen Image 2.1, for one frame."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers import AutoencoderKLQwenImage21, AutoencoderKLWan

from .containers import Shape
from .files import NetworkFile
from .network import HUGE, Network, Rules
from .reference import running

COMMON: Rules = [
    (r"conv1", "residual.2"),
    (r"conv2", "residual.6"),
    (r"norm1", "residual.0"),
    (r"norm2", "residual.3"),
    (r"conv_shortcut", "shortcut"),
    (r"conv_in", "conv1"),
    (r"norm_out", "head.0"),
    (r"conv_out", "head.2"),
    (r"^quant_conv", "conv1"),
    (r"^post_quant_conv", "conv2"),
    (r"mid_block\.resnets\.0", "middle.0"),
    (r"mid_block\.attentions\.0", "middle.1"),
    (r"mid_block\.resnets\.1", "middle.2"),
    (r"(up|down)_blocks", r"\1samples"),
]

WAN: Rules = [
    *COMMON,
    *(
        (rf"upsamples\.{level}\.{layer}", f"upsamples.{4 * level + i}")
        for level in range(4)
        for i, layer in enumerate(["resnets.0", "resnets.1", "resnets.2", "upsamplers.0"])
    ),
]

QWEN_IMAGE: Rules = [
    *COMMON,
    (r"(up|down)(samples\.\d)\.resnets", r"\1\2.\1samples"),
    (r"upsampler", "upsamples.3"),
    (r"downsampler", "downsamples.2"),
]

DISTRIBUTIONS = ((r"gamma", 1.0, 0.2), (r"bias", 0.0, 0.1), (r"to_qkv", 0.0, 1.4))


@dataclass(frozen=True)
class WanAutoencoder(Network):
    width: int = 96  # of the largest image

    kind = "wan"
    namings: ClassVar = {"native": WAN, "diffusers": []}
    # Of a kernel's three frames only the last sees the picture.
    distributions: ClassVar[Sequence[tuple[str, float, float]]] = (
        *DISTRIBUTIONS,
        (r"post_quant_conv", 0.0, 0.45),
        (r"decoder\.conv_out", 0.0, 0.55 * math.sqrt(3)),
        (r"conv(\d|_in|_out)", 0.0, math.sqrt(3)),
    )
    # Every branch grows alike, and with them the residual stream, up to the last norm.
    gains = (
        (r"conv_in|conv2|\.proj|(conv_shortcut|resample\.1)\.bias", HUGE / 2),
        (r"conv2|\.proj\.bias", 2),
    )
    witnesses = (r"norm1", r"conv_shortcut", r"resample\.1", r"norm_out")

    def module(self) -> Any:
        return AutoencoderKLWan(base_dim=self.width)


@dataclass(frozen=True)
class QwenImageAutoencoder(WanAutoencoder):
    decoder_width: int = 144

    namings: ClassVar = {"native": QWEN_IMAGE, "diffusers": []}
    distributions = (*DISTRIBUTIONS, (r"post_quant_conv", 0.0, 0.25))

    def module(self) -> Any:
        return AutoencoderKLQwenImage21(base_dim=self.width, decoder_base_dim=self.decoder_width)

    def stored_shape(self, name: str, shape: Shape) -> Shape:
        """Its authors' file keeps a dimension for time."""
        pattern = r"(residual\.\d|head\.2|samples.*(shortcut|time_conv)|(^|coder\.)conv\d)\.weight"
        return (*shape[:2], 1, *shape[2:]) if re.search(pattern, name) else shape


SMALL_WAN, SMALL_QWEN_IMAGE = WanAutoencoder(16), QwenImageAutoencoder(16, 16)


def statistics(vae: Any) -> tuple[torch.Tensor, torch.Tensor]:
    mean, deviation = torch.tensor([vae.config.latents_mean, vae.config.latents_std])
    return mean[:, None, None], deviation[:, None, None]


def decode(file: NetworkFile, latent: np.ndarray) -> np.ndarray:
    """[height, width, colours] before clamping, from the sampler's latent."""
    unclamped = []
    with running(file) as vae:
        mean, deviation = statistics(vae)
        vae.decoder.register_forward_hook(lambda _, __, output: unclamped.append(output))
        vae.decode((torch.tensor(latent) * deviation + mean)[None, :, None])
    return np.asarray(unclamped[0][0, :, 0].permute(1, 2, 0))


def encode(file: NetworkFile, colours: np.ndarray) -> np.ndarray:
    """The sampler's latent, from [height, width, colours] of -1 to 1."""
    with running(file) as vae:
        mean, deviation = statistics(vae)
        z = vae.encode(torch.tensor(colours).permute(2, 0, 1)[None, :, None]).latent_dist.mode()
    return np.asarray((z[0, :, 0] - mean) / deviation)
