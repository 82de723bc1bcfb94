"""The families of Z-Image and FLUX.2 Klein, at their true sizes and at small ones."""

from dataclasses import dataclass, replace

from .flux2 import Flux2
from .kl_autoencoder import Autoencoder
from .qwen3 import Qwen3
from .z_image import ZImage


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
