"""The U-Nets of Stable Diffusion 1.5 and XL."""

from dataclasses import dataclass
from typing import Any

from diffusers import UNet2DConditionModel

from .network import HUGE, Network, Rules

SIZE_WIDTH = 256


def single_checkpoint_rules(depths: tuple[int, ...]) -> Rules:
    """Its layers are counted straight through, three to a level."""
    rules = []
    for level, depth in enumerate(depths):
        up = len(depths) - 1 - level
        for layer in range(3):
            for place, part in enumerate(["resnets", "attentions"]):
                down_block, up_block = 3 * level + layer + 1, 3 * up + layer
                rules += [
                    (f"^down_blocks.{level}.{part}.{layer}", f"input_blocks.{down_block}.{place}"),
                    (f"^up_blocks.{up}.{part}.{layer}", f"output_blocks.{up_block}.{place}"),
                ]
        rules += [
            (f"^down_blocks.{level}.downsamplers.0.conv", f"input_blocks.{3 * level + 3}.0.op"),
            (f"^up_blocks.{up}.upsamplers.0", f"output_blocks.{3 * up + 2}.{2 if depth else 1}"),
        ]
    return [
        (r"(resnets\.\d)\.norm1", r"\1.in_layers.0"),
        (r"(resnets\.\d)\.norm2", r"\1.out_layers.0"),
        ("conv1", "in_layers.2"),
        ("conv2", "out_layers.3"),
        ("time_emb_proj", "emb_layers.1"),
        ("conv_shortcut", "skip_connection"),
        ("^time_embedding.linear_1", "time_embed.0"),
        ("^time_embedding.linear_2", "time_embed.2"),
        ("^time_embedding", "time_embed"),
        ("^add_embedding.linear_1", "label_emb.0.0"),
        ("^add_embedding.linear_2", "label_emb.0.2"),
        ("^conv_in", "input_blocks.0.0"),
        ("^conv_norm_out", "out.0"),
        ("^conv_out", "out.2"),
        ("^mid_block.resnets.0", "middle_block.0"),
        ("^mid_block.attentions.0", "middle_block.1"),
        ("^mid_block.resnets.1", "middle_block.2"),
        *rules,
    ]


@dataclass(frozen=True)
class UNet(Network):
    """SDXL's. Without a summary it is of SD 1.5's kind, which has eight heads at every level."""

    widths: tuple[int, ...] = (320, 640, 1280)
    depths: tuple[int, ...] = (0, 2, 10)  # of each level's transformers
    text_width: int = 2048
    summary_width: int = 1280
    channels: int = 4
    guidance_width: int = 0  # of a latent consistency model
    has_whole_middle: bool = True  # SSD-1B's is one residual block

    kind = "unet"
    distributions = (
        # Scores then have a deviation of about 2, so that a query picks a few keys.
        (r"to_[qk]\.", 0.0, 1.4),
        (r"conv2\.weight|proj_out\.weight|ff\.net\.2\.weight|attn1\.to_out\.0\.weight", 0.0, 0.5),
        (r"^conv_in\.weight", 0.0, 0.9),
        (r"embedding\.linear_\d\.weight", 0.0, 1.6),
    )
    # Every branch grows alike, and with them both residual streams, up to the last norm.
    gains = (
        (r"^conv_in|conv2|proj_in|to_v|ff\.net\.2", HUGE),
        (r"(conv_shortcut|samplers\.0\.conv|to_out\.0|proj_out)\.bias", HUGE),
    )
    witnesses = (
        *(r"resnets\.\d\.norm1", "conv_shortcut", r"downsamplers\.0\.conv", r"upsamplers\.0\.conv"),
        *("norm3", r"to_out\.0", "proj_out", "conv_norm_out"),
    )

    @property
    def namings(self) -> dict[str, Rules]:  # type: ignore[override]
        return {"native": single_checkpoint_rules(self.depths), "diffusers": []}

    def module(self) -> Any:
        kinds = ["CrossAttn" if depth else "" for depth in self.depths]
        settings: dict[str, Any] = {"attention_head_dim": 8}  # which is in truth their number
        if self.summary_width:
            settings = {
                "attention_head_dim": tuple(max(width // 64, 1) for width in self.widths),
                "use_linear_projection": True,
                "addition_embed_type": "text_time",
                "addition_time_embed_dim": SIZE_WIDTH,
                "projection_class_embeddings_input_dim": self.summary_width + 6 * SIZE_WIDTH,
            }
        return UNet2DConditionModel(
            sample_size=64,
            in_channels=self.channels,
            block_out_channels=self.widths,
            down_block_types=tuple(f"{kind}DownBlock2D" for kind in kinds),
            mid_block_type="UNetMidBlock2DCrossAttn" if self.has_whole_middle else "UNetMidBlock2D",
            up_block_types=tuple(f"{kind}UpBlock2D" for kind in reversed(kinds)),
            transformer_layers_per_block=tuple(max(depth, 1) for depth in self.depths),
            cross_attention_dim=self.text_width,
            time_cond_proj_dim=self.guidance_width or None,
            **settings,
        )


SDXL = UNet()
SD1 = UNet((320, 640, 1280, 1280), (1, 1, 1, 0), text_width=768, summary_width=0)
