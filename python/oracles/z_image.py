"""Z-Image's transformer."""

import re
from dataclasses import dataclass
from typing import Any, ClassVar

from diffusers import ZImageTransformer2DModel
from diffusers.models.transformers.transformer_z_image import FeedForward, TimestepEmbedder

from .network import HEAD_SIZE, Network, Rules, Weights

Z_IMAGE: Rules = [
    (r"^all_(\w+)\.2-1", r"\1"),
    (r"\.to_[qkv]\.", ".qkv."),
    (r"\.to_out\.0", ".out"),
    (r"\.norm_([qk])", r".\1_norm"),
]


@dataclass(frozen=True)
class ZImage(Network):
    width: int = 3840
    layers: int = 30
    refiners: int = 2
    text_width: int = 2560
    mlp_width: int = 10240
    time_width: int = 1024

    kind = "z-image"
    namings: ClassVar = {"native": Z_IMAGE, "diffusers": []}
    # Its norms undo these after each branch.
    gains = ((r"attention_norm1|ffn_norm1", 32), (r"to_v", 8192), (r"feed_forward\.w[13]", 12))
    witnesses = (r"feed_forward\.w2", r"to_out\.0", r"attention_norm2", r"ffn_norm2")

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

    def plant(self, weights: Weights) -> None:
        """A few of Z-Image's neurons stand out from the rest."""
        for name, values in weights.items():
            if re.search(r"feed_forward\.w[13]", name):
                values[7::50] *= 2
