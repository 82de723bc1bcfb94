"""FLUX.1: its transformer, its files, and its authors' pipeline."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers import (
    FlowMatchEulerDiscreteScheduler,
    FluxKontextPipeline,
    FluxPipeline,
    FluxTransformer2DModel,
)

from . import clip, t5
from .files import NetworkFile, write_network
from .kl_autoencoder import Autoencoder
from .network import HEAD_SIZE, HUGE, Network, Rules
from .reference import Request, running

BFL: Rules = [
    (r"^x_embedder", "img_in"),
    (r"^context_embedder", "txt_in"),
    (r"^time_text_embed\.timestep_embedder", "time_in"),
    (r"^time_text_embed\.guidance_embedder", "guidance_in"),
    (r"^time_text_embed\.text_embedder", "vector_in"),
    (r"linear_1", "in_layer"),
    (r"linear_2", "out_layer"),
    (r"^norm_out\.linear", "final_layer.adaLN_modulation.1"),
    (r"^proj_out", "final_layer.linear"),
    (r"^single_transformer_blocks(\.\d+)(\.attn)?", r"single_blocks\1"),
    (r"(\d)\.(to_[qkv]|proj_mlp)", r"\1.linear1"),
    (r"proj_out", "linear2"),
    (r"\.norm\.linear", ".modulation.lin"),
    (r"^transformer_blocks", "double_blocks"),
    (r"norm1\.linear", "img_mod.lin"),
    (r"norm1_context\.linear", "txt_mod.lin"),
    (r"\.attn\.add_[qkv]_proj", ".txt_attn.qkv"),
    (r"\.attn\.to_add_out", ".txt_attn.proj"),
    (r"\.attn\.norm_added", ".txt_attn.norm"),
    (r"\.attn\.to_[qkv]", ".img_attn.qkv"),
    (r"\.attn\.to_out\.0", ".img_attn.proj"),
    (r"\.attn\.", ".img_attn."),
    (r"norm_q\.weight", "norm.query_norm.scale"),
    (r"norm_k\.weight", "norm.key_norm.scale"),
    (r"\.ff_context\.net", ".txt_mlp"),
    (r"\.ff\.net", ".img_mlp"),
    (r"\.0\.proj\.", ".0."),
]


@dataclass(frozen=True)
class Flux1(Network):
    """schnell by default."""

    width: int = 3072
    double_blocks: int = 19
    single_blocks: int = 38
    text_width: int = 4096
    summary_width: int = 768
    has_guidance: bool = False
    token_width: int = 64  # of the input

    kind = "flux1"
    namings: ClassVar = {
        "native": BFL,
        "resaved": [*BFL, (r"_norm\.scale", "_norm.weight")],
        "diffusers": [],
    }
    distributions = (
        (r"norm_(added_)?[qk]", 1.7, 0.2),
        (r"norm(1|1_context)?\.linear\.weight", 0.0, 0.8),
        (r"(text|guidance)_embedder.*weight", 0.0, 1.3),
    )
    # Every branch grows alike, and with them the residual stream, up to the last norm.
    gains = ((r"(x|context)_embedder|to_v\.|add_v_proj|net\.0\.proj|proj_mlp", HUGE),)
    witnesses = (r"ff\.net\.2", r"ff_context\.net\.2", r"to_out\.0", r"to_add_out", r"\.proj_out")

    def module(self) -> Any:
        return FluxTransformer2DModel(
            in_channels=self.token_width,
            out_channels=64,
            num_layers=self.double_blocks,
            num_single_layers=self.single_blocks,
            num_attention_heads=self.width // HEAD_SIZE,
            joint_attention_dim=self.text_width,
            pooled_projection_dim=self.summary_width,
            guidance_embeds=self.has_guidance,
        )

    def swaps_halves(self, name: str) -> bool:
        """The last modulation is (shift, scale) in its authors' files."""
        return name.startswith("final_layer.adaLN_modulation")


SCHNELL = Flux1()
DEV = Flux1(has_guidance=True)

# Wide enough for the largest blocks and for 8-bit products.
SMALL_SCHNELL = Flux1(256, 1, 1, t5.SMALL_T5.width, clip.SMALL_CLIP_L.width)
SMALL_DEV = replace(SMALL_SCHNELL, has_guidance=True)
SMALL_VAE = Autoencoder(16, widths=(32, 64, 96, 128), blocks=1)


@dataclass(frozen=True)
class Flux1Files:
    diffusion: NetworkFile
    clip_l: NetworkFile
    t5xxl: NetworkFile
    vae: NetworkFile

    def flags(self, **others: Path) -> list[str]:
        """For `pumice image` and sd-cli, with `others` in place of the files of those names."""
        paths = {role: file.path for role, file in vars(self).items()} | others
        flags = {"diffusion": "--diffusion-model"}
        return [
            w for role, path in paths.items() for w in (flags.get(role, f"--{role}"), str(path))
        ]


def write_small_files(
    folder: Path, name: str, file_type: str = "BF16", planted: bool = False
) -> Flux1Files:
    """`name` is the transformer's, which has the guidance input unless that says "schnell"."""
    network = SMALL_SCHNELL if "schnell" in name else SMALL_DEV
    return Flux1Files(
        write_network(folder / name, network, file_type, planted=planted),
        write_network(folder / "clip_l", clip.SMALL_CLIP_L, "F16", planted=planted),
        write_network(folder / "t5xxl_fp16", t5.SMALL_T5, "F16", planted=planted),
        write_network(folder / "ae", SMALL_VAE, "F32", planted=planted),
    )


def packed(latent: np.ndarray, origin: tuple[int, int, int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Its tokens, and their positions."""
    _, height, width = latent.shape
    tokens = FluxPipeline._pack_latents(torch.tensor(latent)[None], 1, *latent.shape)
    ids = FluxPipeline._prepare_latent_image_ids(1, height // 2, width // 2, "cpu", torch.float32)
    return tokens, ids + torch.tensor(origin)


@dataclass(frozen=True, eq=False)
class Step:
    """The transformer's inputs."""

    latent: np.ndarray
    text: np.ndarray
    summary: np.ndarray
    sigma: float = 0.71
    guidance: float = 3.5
    references: tuple[np.ndarray, ...] = ()
    origins: tuple[tuple[int, int, int], ...] = ()  # of each reference's first token


def velocity(file: NetworkFile, step: Step) -> np.ndarray:
    parts = [packed(step.latent, (0, 0, 0)), *map(packed, step.references, step.origins)]
    _, height, width = step.latent.shape
    with running(file) as model:
        tokens = model(
            hidden_states=torch.cat([part[0] for part in parts], dim=1),
            encoder_hidden_states=torch.tensor(step.text)[None],
            pooled_projections=torch.tensor(step.summary)[None],
            timestep=torch.tensor([step.sigma]),
            guidance=torch.tensor([step.guidance]) if model.config.guidance_embeds else None,
            img_ids=torch.cat([part[1] for part in parts]),
            txt_ids=torch.zeros(len(step.text), 3),
        )[0][:, : height * width // 4]
    return FluxPipeline._unpack_latents(tokens, 8 * height, 8 * width, 8)[0].numpy()


@contextmanager
def pipeline(files: Flux1Files, is_schnell: bool, edits: bool) -> Iterator[Any]:
    scheduler = FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=not is_schnell)
    with ExitStack() as stack:
        model, clip_l, t5xxl, vae = (stack.enter_context(running(f)) for f in vars(files).values())
        built = (FluxKontextPipeline if edits else FluxPipeline)(
            scheduler, vae, clip_l, clip.tokenizer(), t5xxl, t5.tokenizer(), model
        )
        built.set_progress_bar_config(disable=True)
        yield built


def draw(files: Flux1Files, request: Request, guidance: float = 3.5, **more: Any) -> np.ndarray:
    """[height, width, 3] bytes. Kontext's pipeline draws it if `more` has an `image`."""
    is_schnell = "schnell" in files.diffusion.path.name
    with pipeline(files, is_schnell, "image" in more) as built:
        image = built(
            prompt=request.prompt,
            negative_prompt=request.negative if request.cfg != 1 else None,
            true_cfg_scale=request.cfg,
            guidance_scale=guidance,
            width=request.width,
            height=request.height,
            num_inference_steps=request.steps,
            max_sequence_length=256 if is_schnell else 512,
            generator=torch.Generator().manual_seed(request.seed),
            **more,
        ).images[0]
    return np.asarray(image)
