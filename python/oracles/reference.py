"""What diffusers and transformers compute in f32 from the values that a file holds."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from diffusers import FlowMatchEulerDiscreteScheduler, Flux2KleinPipeline, ZImagePipeline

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
def pipeline(files: FamilyFiles, shift: float = 3.0) -> Iterator[Any]:
    """The authors' pipeline. `shift` is Z-Image's."""
    with running(files.diffusion) as model, running(files.encoder) as encoder:
        with running(files.vae) as vae:
            parts = {"transformer": model, "text_encoder": encoder, "vae": vae}
            parts["tokenizer"] = vocabulary.tokenizer()
            if files.diffusion.network.kind == "z-image":
                built = ZImagePipeline(FlowMatchEulerDiscreteScheduler(shift=shift), **parts)
            else:
                scheduler = FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
                built = Flux2KleinPipeline(scheduler, **parts)
            built.set_progress_bar_config(disable=True)
            yield built


def sample(built: Any, request: Request, **conditions: Any) -> np.ndarray:
    image = built(
        width=request.width,
        height=request.height,
        num_inference_steps=request.steps,
        guidance_scale=request.cfg - isinstance(built, ZImagePipeline),  # which counts from 0
        generator=torch.Generator().manual_seed(request.seed),
        **conditions,
    ).images[0]
    return np.asarray(image)


@cache  # each device is held to the same picture
def draw(files: FamilyFiles, request: Request, shift: float = 3.0) -> np.ndarray:
    """[height, width, 3] bytes, for an encoder with the small vocabulary."""
    with pipeline(files, shift) as built:
        if isinstance(built, ZImagePipeline):
            return sample(built, request, prompt=request.prompt, negative_prompt=request.negative)
        taps = tuple(built.text_encoder.config.num_hidden_layers * k // 4 for k in (1, 2, 3))
        positive, negative = (
            built.encode_prompt(prompt, text_encoder_out_layers=taps)[0]
            for prompt in (request.prompt, request.negative)
        )
        return sample(built, request, prompt_embeds=positive, negative_prompt_embeds=negative)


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
