"""Draws from the saved files in PyTorch, with Z-Image Turbo's defaults."""

import itertools
from pathlib import Path

import torch
from torch import Tensor

from sample import files
from sample.data import Pixels
from sample.prompts import encode
from sample.vae import LATENT_CHANNELS, LATENT_SIDE

STEPS = 8
SHIFT = 3.0


def shifted(times: Tensor, shift: float) -> Tensor:
    return shift * times / (1 + (shift - 1) * times)


def schedule(device: torch.device) -> Tensor:
    """The noise levels, from 1 down to 0."""
    return shifted(torch.linspace(1, 0, STEPS + 1, device=device), SHIFT)


def to_pixels(pictures: Tensor) -> Pixels:
    levels = (127.5 * (pictures + 1)).clamp(0, 255).round()
    return levels.byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()


@torch.no_grad()
def draw(folder: Path, prompts: list[str], rng: torch.Generator) -> Pixels:
    device = rng.device
    ids = encode(files.load_tokenizer(folder), prompts).to(device)
    caption = files.load_encoder(folder).to(device)(ids)
    transformer = files.load_transformer(folder).to(device)
    shape = (len(prompts), LATENT_CHANNELS, LATENT_SIDE, LATENT_SIDE)
    latent = torch.randn(shape, generator=rng, device=device)
    for sigma, following in itertools.pairwise(schedule(device)):
        velocity = transformer(latent, sigma.expand(len(prompts)), caption, ids >= 0)
        latent = latent + (following - sigma) * velocity
    return to_pixels(files.load_decoder(folder).to(device)(latent))
