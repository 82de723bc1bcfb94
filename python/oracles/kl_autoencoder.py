"""The KL autoencoders."""

from dataclasses import dataclass
from typing import Any, ClassVar

from diffusers import AutoencoderKL, AutoencoderKLFlux2

from .containers import Shape
from .network import HUGE, Network, Rules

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


@dataclass(frozen=True)
class Autoencoder(Network):
    latent_channels: int = 16  # FLUX.1's; FLUX.2's has 32, and SDXL's 4
    widths: tuple[int, ...] = (128, 256, 512, 512)
    blocks: int = 2  # in each level of the encoder; the decoder has one more

    kind = "kl"
    namings: ClassVar = {"native": AUTOENCODER, "diffusers": []}
    # Every branch grows alike, and with them the residual stream, up to the last norm.
    gains = (
        (r"^(de|en)coder\.(conv_in|.*conv2|.*to_out)", HUGE),
        (r"^encoder\.conv_in", 0.5),  # it has few inputs, so its weights are large
        (r"^(de|en)coder\..*(conv_shortcut|samplers).*bias", HUGE),
    )
    witnesses = (r"norm1", r"conv_shortcut", r"samplers\.0\.conv", r"conv_norm_out")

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
        if self.latent_channels == 4:
            return AutoencoderKL(**sizes, scaling_factor=0.13025, shift_factor=0.0)
        return AutoencoderKL(
            **sizes,
            scaling_factor=0.3611,
            shift_factor=0.1159,
            use_quant_conv=False,
            use_post_quant_conv=False,
        )

    def stored_shape(self, name: str, shape: Shape) -> Shape:
        return (*shape, 1, 1) if ".attn_1." in name and len(shape) == 2 else shape
