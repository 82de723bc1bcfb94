"""What diffusers and transformers compute in f32 from the values that a file holds."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from diffusers import (
    FlowMatchEulerDiscreteScheduler,
    Flux2KleinKVPipeline,
    Flux2KleinPipeline,
    ZImagePipeline,
    ZImageTransformer2DModel,
)

from . import vocabulary
from .files import FamilyFiles, NetworkFile
from .network import loaded
from .outliers import must_overflow_f16


@contextmanager
def running(file: NetworkFile) -> Iterator[Any]:
    module = loaded(file.network, file.weights)
    with ExitStack() as stack:
        if file.planted:
            stack.enter_context(must_overflow_f16(file.network, module))
        yield module


def encode(
    file: NetworkFile, ids: Sequence[int], valid: int, taps: Sequence[int], stride: int = 1
) -> np.ndarray:
    """[tokens, taps * width]. Keys from `valid` on are hidden; positions are `stride` apart."""
    places = torch.arange(len(ids))[None]
    with running(file) as model:
        states = model.model(
            input_ids=torch.tensor([ids]),
            attention_mask=(places < valid).long(),
            position_ids=places * stride,
            output_hidden_states=True,
        ).hidden_states
    assert max(taps) < len(states) - 1, "the last state comes normalised"
    return torch.cat([states[tap][0] for tap in taps], dim=1).numpy()


def velocity(file: NetworkFile, latent: np.ndarray, text: np.ndarray, sigma: float) -> np.ndarray:
    """Noise minus image, in the latent's [channels, height, width]."""
    x, rows = torch.tensor(latent), torch.tensor(text)
    with running(file) as model:
        if file.network.kind == "z-image":
            return -model([x[:, None]], torch.tensor([1 - sigma]), [rows])[0][0][:, 0].numpy()
        tokens = model(
            hidden_states=Flux2KleinPipeline._pack_latents(x[None]),
            encoder_hidden_states=rows[None],
            timestep=torch.tensor([sigma]),
            img_ids=Flux2KleinPipeline._prepare_latent_ids(x[None]),
            txt_ids=Flux2KleinPipeline._prepare_text_ids(rows[None]),
        )[0]
        return tokens[0].T.reshape(latent.shape).numpy()


def decode(file: NetworkFile, latent: np.ndarray) -> np.ndarray:
    """[height, width, 3] before clamping, from the sampler's latent."""
    z = torch.tensor(latent)[None]
    with running(file) as vae:
        if hasattr(vae, "bn"):
            deviation = (vae.bn.running_var + vae.config.batch_norm_eps).sqrt()
            z = z * deviation[:, None, None] + vae.bn.running_mean[:, None, None]
            z = Flux2KleinPipeline._unpatchify_latents(z)
        else:
            z = z / vae.config.scaling_factor + vae.config.shift_factor
        return vae.decode(z).sample[0].permute(1, 2, 0).numpy()


def encode_picture(file: NetworkFile, colours: np.ndarray) -> np.ndarray:
    """The sampler's latent, from [height, width, 3] values of -1 to 1."""
    with running(file) as vae:
        z = vae.encode(torch.tensor(colours).permute(2, 0, 1)[None]).latent_dist.mode()
        if not hasattr(vae, "bn"):
            return ((z - vae.config.shift_factor) * vae.config.scaling_factor)[0].numpy()
        deviation = (vae.bn.running_var + vae.config.batch_norm_eps).sqrt()
        z = Flux2KleinPipeline._patchify_latents(z)[0]
        return ((z - vae.bn.running_mean[:, None, None]) / deviation[:, None, None]).numpy()


@dataclass(frozen=True)
class Request:
    prompt: str = "a lovely cat"
    negative: str = ""
    width: int = 48
    height: int = 32
    steps: int = 2
    cfg: float = 1.0
    seed: int = 42

    def flags(self) -> list[str]:
        values = {
            "-p": self.prompt,
            "-n": self.negative,
            "-W": self.width,
            "-H": self.height,
            "--steps": self.steps,
            "--cfg-scale": self.cfg,
            "--seed": self.seed,
            "--rng": "cpu",
        }
        return [str(word) for pair in values.items() for word in pair]


@contextmanager
def pipeline(files: FamilyFiles, shift: float = 3.0, kind: Any = None) -> Iterator[Any]:
    """The authors' pipeline, or one of another `kind` for the same parts. `shift` is Z-Image's."""
    with running(files.diffusion) as model, running(files.encoder) as encoder:
        with running(files.vae) as vae:
            parts = {"transformer": model, "text_encoder": encoder, "vae": vae}
            parts["tokenizer"] = vocabulary.tokenizer()
            if files.diffusion.network.kind == "z-image":
                built = (kind or ZImagePipeline)(
                    FlowMatchEulerDiscreteScheduler(shift=shift), **parts
                )
            else:
                scheduler = FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
                built = (kind or Flux2KleinPipeline)(scheduler, **parts)
            built.set_progress_bar_config(disable=True)
            yield built


def sample(built: Any, request: Request, **conditions: Any) -> np.ndarray:
    if not isinstance(built, Flux2KleinKVPipeline):
        counts_from_0 = isinstance(built.transformer, ZImageTransformer2DModel)
        conditions["guidance_scale"] = request.cfg - counts_from_0
    image = built(
        width=request.width,
        height=request.height,
        num_inference_steps=request.steps,
        generator=torch.Generator().manual_seed(request.seed),
        **conditions,
    ).images[0]
    return np.asarray(image)


def prompted(built: Any, request: Request) -> dict[str, Any]:
    """The prompts for `sample`, for an encoder with the small vocabulary."""
    if isinstance(built.transformer, ZImageTransformer2DModel):
        return {"prompt": request.prompt, "negative_prompt": request.negative}
    taps = tuple(built.text_encoder.config.num_hidden_layers * k // 4 for k in (1, 2, 3))
    prompts = {"prompt_embeds": request.prompt}
    if request.cfg != 1:
        prompts["negative_prompt_embeds"] = request.negative
    return {
        name: built.encode_prompt(prompt, text_encoder_out_layers=taps)[0]
        for name, prompt in prompts.items()
    }


@cache  # each device is held to the same picture
def draw(files: FamilyFiles, request: Request, shift: float = 3.0) -> np.ndarray:
    """[height, width, 3] bytes."""
    with pipeline(files, shift) as built:
        return sample(built, request, **prompted(built, request))


def psnr(picture: np.ndarray, wanted: np.ndarray) -> float:
    assert picture.shape == wanted.shape
    error = np.mean((picture.astype(np.float64) - wanted) ** 2)
    return 10 * math.log10(255**2 / error) if error else math.inf


def is_well_exposed(picture: np.ndarray) -> bool:
    """PSNR flatters a flat or a saturated picture."""
    contrast = picture.std(axis=(0, 1)).mean()
    return bool(contrast > 30 and np.isin(picture, (0, 255)).mean() < 0.05)


def relative_error(values: np.ndarray, wanted: np.ndarray) -> float:
    """Root mean square over the outermost slices, each relative to its own size, so that huge
    rows do not hide the others."""
    assert values.shape == wanted.shape
    exact = wanted.reshape(len(wanted), -1).astype(np.float64)
    errors = ((values.reshape(exact.shape) - exact) ** 2).sum(axis=1) / (exact**2).sum(axis=1)
    return math.sqrt(errors.mean())
