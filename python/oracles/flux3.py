"""FLUX.3 Image Klein's transformer and its authors' pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers import Flux3Transformer2DModel
from diffusers.guiders import ClassifierFreeGuidance
from diffusers.modular_pipelines.flux3 import Flux3AutoBlocks, Flux3DistilledAutoBlocks
from diffusers.modular_pipelines.flux3.before_denoise import (
    Flux3TextRoPEInputsStep,
    _prepare_image_ids,
)
from diffusers.modular_pipelines.flux3.encoders import Flux3TextEncoderStep
from PIL import Image

from . import qwen3_vl
from .files import FamilyFiles, NetworkFile, write_network
from .kl_autoencoder import Autoencoder
from .network import HEAD_SIZE, HUGE, Network, Rules, Weights
from .reference import Request, running

BFL: Rules = [
    (r"^x_embedders", "emb_in"),
    (r"^context_embedder", "txt_in"),
    (r"^target_timestep_embedder", "ref_time_in"),
    (r"^timestep_embedder", "time_in"),
    (r"linear_1", "in_layer"),
    (r"linear_2", "out_layer"),
    (r"(modulations\.\w+)\.linear", r"\1.lin"),
    (r"^norm_out\.linear", "final_layer.image.adaLN_modulation.1"),
    (r"^proj_out", "final_layer.image.linear"),
    (r"^mode_blocks", "content_mode_blocks"),
    (r"^single_transformer_blocks", "single_blocks"),
    (r"attn\.to_out\.0", "attn_out"),
    (r"attn\.to_([qkv])", r"\1_proj"),
    (r"attn\.norm_q\.weight", "norm.query_norm.scale"),
    (r"attn\.norm_k\.weight", "norm.key_norm.scale"),
    (r"ff\.linear_", "mlp_"),
]


@dataclass(frozen=True)
class Flux3(Network):
    width: int = 3072
    mode_blocks: int = 5
    single_blocks: int = 28
    text_width: int = 8 * 2560
    is_distilled: bool = True

    kind = "flux3"
    namings: ClassVar = {
        "native": BFL,
        "comfyui": [*BFL, (r"[qkv]_proj", "qkv"), (r"_norm\.scale", "_norm.weight")],
        "diffusers": [],
    }
    distributions = ((r"to_out", 0.0, 1.5), (r"timestep_embedder", 0.0, 1.3))
    # Every branch grows alike, and with them the residual streams, up to the last norm.
    gains = ((r"x_embedders|context_embedder|to_v\.", HUGE),)
    witnesses = (r"ff\.linear_out", r"to_out\.0", r"\d\.norm")

    def module(self) -> Any:
        return Flux3Transformer2DModel(
            num_layers=self.mode_blocks,
            num_single_layers=self.single_blocks,
            num_attention_heads=self.width // HEAD_SIZE,
            joint_attention_dim=self.text_width,
            flow_map=self.is_distilled,
        )

    def plant(self, weights: Weights) -> None:
        for name, values in weights.items():
            if "linear_in" in name:
                values[: 3 * self.width] *= 256
                values[3 * self.width :] *= HUGE / 256

    def swaps_halves(self, name: str) -> bool:
        return "adaLN_modulation" in name


SMALL_FLUX3 = Flux3(128, 1, single_blocks=2, text_width=8 * qwen3_vl.SMALL_QWEN3_VL.width)
SMALL_VAE = Autoencoder(32, widths=(32, 64, 96, 128), blocks=1)


def write_files(folder: Path, network: Flux3, file_type: str = "BF16") -> FamilyFiles:
    return FamilyFiles(
        write_network(folder / "model", network, file_type),
        qwen3_vl.write_encoder(folder / "qwen3vl", qwen3_vl.SMALL_QWEN3_VL, file_type),
        write_network(folder / "ae", SMALL_VAE),
    )


def tokens_of(latents: Sequence[np.ndarray], first: int) -> tuple[torch.Tensor, torch.Tensor]:
    """With their positions. The picture that is drawn has the number 0."""
    tokens = [torch.tensor(latent).flatten(1).T for latent in latents]
    places = [
        _prepare_image_ids(*latent.shape[1:], image_rope_scale=0.5, l_coord=-number)
        for number, latent in enumerate(latents, first)
    ]
    return torch.cat(tokens)[None], torch.cat(places)


def velocity(
    file: NetworkFile,
    latent: np.ndarray,
    text: np.ndarray,
    sigma: float,
    next_sigma: float,
    references: Sequence[np.ndarray] = (),
) -> np.ndarray:
    rows = torch.tensor(text)[None]
    tokens, places = tokens_of([latent], 0)
    referred = tokens_of(references, 1) if references else (None, None)
    with running(file) as model:
        predicted = model(
            tokens,
            rows,
            torch.tensor([sigma]),
            places,
            Flux3TextRoPEInputsStep._prepare_text_ids(rows),
            *referred,
            target_timestep=torch.tensor([next_sigma]) if model.config.flow_map else None,
        )[0]
    return predicted[0].T.reshape(latent.shape).numpy()


def condition(encoder: NetworkFile, prompt: str) -> np.ndarray:
    with running(encoder) as model:
        embed = Flux3TextEncoderStep._get_qwen3_vl_prompt_embeds
        return embed(model, qwen3_vl.processor(), prompt)[0].numpy()


def draw(files: FamilyFiles, request: Request, pictures: Sequence[Image.Image] = ()) -> np.ndarray:
    """[height, width, 3] bytes, without the pipeline's rewriting of the prompt."""
    with running(files.diffusion) as model, running(files.encoder) as encoder:
        with running(files.vae) as vae:
            blocks = Flux3DistilledAutoBlocks() if model.config.flow_map else Flux3AutoBlocks()
            blocks.sub_blocks.pop("prompt_upsampler")
            built = blocks.init_pipeline()
            built.update_components(transformer=model, text_encoder=encoder, vae=vae)
            built.update_components(tokenizer=qwen3_vl.processor())
            inputs: dict[str, Any] = {"image": list(pictures)} if pictures else {}
            if not model.config.flow_map:
                built.update_components(guider=ClassifierFreeGuidance(request.cfg))
                inputs["negative_prompt"] = request.negative
            built.set_progress_bar_config(disable=True)
            images = built(
                prompt=request.prompt,
                width=request.width,
                height=request.height,
                num_inference_steps=request.steps,
                generator=torch.Generator().manual_seed(request.seed),
                output="images",
                **inputs,
            )
    return np.asarray(images[0])
