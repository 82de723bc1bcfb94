"""Stable Diffusion 1.5 and XL: their files, and what diffusers draws from them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import diffusers
import numpy as np
import torch

from . import clip, unet
from .containers import Tensor, Tensors, write_gguf, write_safetensors
from .files import DIFFUSION_PREFIX, NetworkFile, hollow, prefixed, stored
from .kl_autoencoder import AUTOENCODER, Autoencoder
from .naming import restored
from .network import Network, loaded
from .reference import Request, running
from .storage import QUANTISED

SD1_LATENT_SCALE = 0.18215
TRAINING = {"beta_start": 0.00085, "beta_end": 0.012, "beta_schedule": "scaled_linear"}


@dataclass(frozen=True)
class Vae(Autoencoder):
    latent_channels: int = 4

    # Its two 1x1 filters lie beside the halves.
    namings: ClassVar = {
        "native": [rule for rule in AUTOENCODER if "quant_conv" not in rule[0]],
        "diffusers": [],
    }
    # With so few inputs, the first filter would not fit f16 once outliers are planted.
    distributions = ((r"^decoder\.conv_in\.weight", 0.0, 0.9),)


@dataclass(frozen=True)
class Part:
    network: Network
    prefix: str  # in a single checkpoint
    naming: str = "native"


@dataclass(frozen=True)
class StableDiffusion:
    unet: unet.UNet
    clip_l: clip.Clip
    clip_g: clip.Clip | None
    vae: Vae

    def parts(self) -> dict[str, Part]:
        """Under their names in diffusers' pipeline and its folder."""
        parts = {
            "unet": Part(self.unet, DIFFUSION_PREFIX),
            "vae": Part(self.vae, "first_stage_model."),
            "text_encoder": Part(self.clip_l, "cond_stage_model.transformer."),
        }
        if self.clip_g:
            parts["text_encoder"] = Part(self.clip_l, "conditioner.embedders.0.transformer.")
            parts["text_encoder_2"] = Part(
                self.clip_g, "conditioner.embedders.1.model.", "open_clip"
            )
        return parts


PUBLISHED = {
    "sdxl": StableDiffusion(unet.SDXL, clip.CLIP_L, clip.CLIP_G, Vae()),
    "sd1": StableDiffusion(unet.SD1, clip.CLIP_L, None, Vae()),
}
SMALL_VAE = Vae(widths=(32, 32, 64, 64), blocks=1)
SMALL = {
    "sdxl": StableDiffusion(
        unet.UNet((32, 64, 128), (0, 1, 2), text_width=192, summary_width=128),
        clip.SMALL_CLIP_L,
        clip.SMALL_CLIP_G,
        SMALL_VAE,
    ),
    "sd1": StableDiffusion(
        unet.UNet((64, 64, 128, 128), (1, 1, 1, 0), text_width=64, summary_width=0),
        clip.SMALL_CLIP_L,
        None,
        SMALL_VAE,
    ),
}


def leftovers(model: StableDiffusion) -> Tensors:
    """What published checkpoints hold beside the weights."""
    positions = model.parts()["text_encoder"].prefix + "text_model.embeddings.position_ids"
    if model.clip_g:
        scale = model.parts()["text_encoder_2"].prefix + "logit_scale"
        return {positions: Tensor("F16", (1, 77)), scale: Tensor("F16", ())}
    schedule = dict.fromkeys(["betas", "alphas_cumprod"], Tensor("F32", (1000,)))
    return {positions: Tensor("I64", (1, 77)), "model_ema.decay": Tensor("F32", ())} | schedule


def hollow_checkpoint(model: StableDiffusion, file_type: str = "F16") -> Tensors:
    tensors = leftovers(model)
    for part in model.parts().values():
        tensors |= prefixed(part.prefix, hollow(part.network, file_type, part.naming))
    return tensors


@dataclass(frozen=True, eq=False)
class Checkpoint:
    path: Path
    parts: dict[str, NetworkFile]

    @property
    def is_sdxl(self) -> bool:
        return "text_encoder_2" in self.parts


def write_checkpoint(
    stem: Path,
    model: StableDiffusion,
    file_type: str = "F16",
    planted: Sequence[str] = (),
    marks: Sequence[str] = (),
) -> Checkpoint:
    """`planted` names the parts with outliers. A quantised type makes a GGUF."""
    is_gguf = file_type in QUANTISED
    path = Path(f"{stem}.gguf" if is_gguf else f"{stem}.safetensors")
    tensors = {} if is_gguf else leftovers(model) | dict.fromkeys(marks, Tensor("F32", (0,)))
    parts = {}
    for name, part in model.parts().items():
        own_type = file_type if name == "unet" or not is_gguf else "F16"
        content = stored(part.network, own_type, part.naming, name in planted)
        tensors |= prefixed(part.prefix, content.tensors)
        weights = restored(part.network, part.naming, content.values)
        parts[name] = NetworkFile(part.network, path, weights, name in planted)
    if is_gguf:
        return Checkpoint(write_gguf(path, tensors, {}), parts)
    return Checkpoint(write_safetensors(path, tensors), parts)


def write_folder(folder: Path, model: StableDiffusion) -> Path:
    """As diffusers saves a pipeline, with the values of an F16 checkpoint."""
    for name, part in model.parts().items():
        (folder / name).mkdir(parents=True)
        stem = "model" if "text" in name else "diffusion_pytorch_model"
        tensors = stored(part.network, "F16", "diffusers").tensors
        write_safetensors(folder / name / f"{stem}.fp16.safetensors", tensors)
    (folder / "model_index.json").write_text("{}", encoding="utf-8")
    return folder


def scheduler(kind: str = "EulerDiscrete", **settings: Any) -> Any:
    """The first is the one in the published folder of SDXL."""
    usual = {"timestep_spacing": "leading", "steps_offset": 1}
    return getattr(diffusers, f"{kind}Scheduler")(**TRAINING, **(usual | settings))


def predict(
    file: NetworkFile,
    latent: np.ndarray,
    text: np.ndarray,
    summary: np.ndarray | None,
    timestep: int,
    sizes: Sequence[int] = (),
) -> np.ndarray:
    """From a latent at that timestep's level, which is scaled for the model."""
    height, width = (8 * side for side in latent.shape[1:])
    added = None
    if summary is not None:
        sizes = sizes or (height, width, 0, 0, height, width)
        added = {"text_embeds": torch.tensor(summary)[None], "time_ids": torch.tensor([sizes])}
    x = torch.tensor(latent)[None] * scheduler().alphas_cumprod[timestep].sqrt()
    with running(file) as model:
        return model(x, timestep, torch.tensor(text)[None], added_cond_kwargs=added)[0][0].numpy()


def sigma_at(timestep: int) -> float:
    return float((1 / scheduler().alphas_cumprod[timestep] - 1).sqrt())


@cache
def plain_module(file: NetworkFile) -> Any:
    return loaded(file.network, file.weights)


@contextmanager
def pipeline(files: Checkpoint, solver: Any, task: str = "") -> Iterator[Any]:
    with ExitStack() as stack:
        parts = {
            name: stack.enter_context(running(file)) if file.planted else plain_module(file)
            for name, file in files.parts.items()
        }
        parts |= {"tokenizer": clip.tokenizer(), "scheduler": solver}
        if files.is_sdxl:
            parts |= {"tokenizer_2": clip.tokenizer(pads_with_zero=True), "add_watermarker": False}
        else:
            parts["vae"].register_to_config(scaling_factor=SD1_LATENT_SCALE)
            parts |= {"safety_checker": None, "feature_extractor": None}
            parts["requires_safety_checker"] = False
        name = f"StableDiffusion{'XL' if files.is_sdxl else ''}{task}Pipeline"
        built = getattr(diffusers, name)(**parts)
        built.set_progress_bar_config(disable=True)
        yield built


def draw(files: Checkpoint, request: Request, solver: Any = None, **others: Any) -> np.ndarray:
    """It starts from noise of the variance 1 + sigma^2 with any scheduler, as Stability's code
    does; diffusers does so only with the timesteps that it calls leading."""
    solver = solver or scheduler()
    generator = torch.Generator().manual_seed(request.seed)
    noise = torch.randn(1, 4, request.height // 8, request.width // 8, generator=generator)
    solver.set_timesteps(request.steps)
    if solver.init_noise_sigma != 1:
        noise *= (1 + solver.sigmas[0] ** 2).sqrt() / solver.init_noise_sigma
    conditions = {"prompt": request.prompt, "negative_prompt": request.negative or None} | others
    with pipeline(files, solver) as built:
        result = built(
            width=request.width,
            height=request.height,
            num_inference_steps=request.steps,
            guidance_scale=request.cfg,
            generator=generator,
            latents=noise,
            **conditions,
        )
    return np.asarray(result.images[0])
