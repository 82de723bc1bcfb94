"""FLUX.2 Klein's transformer."""

from dataclasses import dataclass
from typing import Any, ClassVar

from diffusers import Flux2Transformer2DModel

from .network import HEAD_SIZE, HUGE, Network, Rules, Weights

FLUX2: Rules = [
    (r"^x_embedder", "img_in"),
    (r"^context_embedder", "txt_in"),
    (r"^time_guidance.*linear_1", "time_in.in_layer"),
    (r"^time_guidance.*linear_2", "time_in.out_layer"),
    (r"(modulation\w*)\.linear", r"\1.lin"),
    (r"^norm_out\.linear", "final_layer.adaLN_modulation.1"),
    (r"^proj_out", "final_layer.linear"),
    (r"^single_transformer_blocks(\.\d+)\.attn", r"single_blocks\1"),
    (r"to_qkv_mlp_proj", "linear1"),
    (r"to_out\.weight", "linear2.weight"),
    (r"^transformer_blocks", "double_blocks"),
    (r"\.attn\.add_[qkv]_proj", ".txt_attn.qkv"),
    (r"\.attn\.to_add_out", ".txt_attn.proj"),
    (r"\.attn\.norm_added", ".txt_attn.norm"),
    (r"\.attn\.to_[qkv]", ".img_attn.qkv"),
    (r"\.attn\.to_out\.0", ".img_attn.proj"),
    (r"\.attn\.", ".img_attn."),
    (r"norm_q\.weight", "norm.query_norm.scale"),
    (r"norm_k\.weight", "norm.key_norm.scale"),
    (r"\.ff_context\.", ".txt_mlp."),
    (r"\.ff\.", ".img_mlp."),
    (r"linear_in", "0"),
    (r"linear_out", "2"),
]


@dataclass(frozen=True)
class Flux2(Network):
    width: int = 3072
    double_blocks: int = 5
    single_blocks: int = 20
    text_width: int = 7680

    kind = "flux2"
    namings: ClassVar = {
        "native": FLUX2,
        "resaved": [*FLUX2, (r"_norm\.scale", "_norm.weight")],
        "diffusers": [],
    }
    # Every branch grows alike, and with them the residual stream, up to the last norm.
    gains = ((r"(x|context)_embedder|to_v\.|add_v_proj", HUGE),)
    witnesses = (
        r"ff\.linear_out",
        r"ff_context\.linear_out",
        r"to_out\.0",
        r"to_add_out",
        r"to_out",
    )

    def module(self) -> Any:
        return Flux2Transformer2DModel(
            num_layers=self.double_blocks,
            num_single_layers=self.single_blocks,
            num_attention_heads=self.width // HEAD_SIZE,
            joint_attention_dim=self.text_width,
            guidance_embeds=False,
        )

    def plant(self, weights: Weights) -> None:
        width = self.width
        for name, values in weights.items():
            if "to_qkv_mlp_proj" in name:
                values[2 * width : 3 * width] *= HUGE
            if "to_qkv_mlp_proj" in name or "linear_in" in name:
                values[-6 * width : -3 * width] *= 256
                values[-3 * width :] *= HUGE / 256

    def swaps_halves(self, name: str) -> bool:
        """The last modulation is (shift, scale) in its authors' files."""
        return name.startswith("final_layer.adaLN_modulation")
