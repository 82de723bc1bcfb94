"""Qwen Image 2.1: its transformer, and its authors' pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers import (
    FlowMatchEulerDiscreteScheduler,
    QwenImage21Pipeline,
    QwenImage21Transformer2DModel,
)
from diffusers.models.transformers.transformer_qwenimage21 import QwenImage21SwiGLUFeedForward
from PIL import Image

from . import qwen3_vl
from .files import FamilyFiles, NetworkFile
from .network import HEAD_SIZE, HUGE, Network
from .reference import Request, running

TOKENS_PER_ROW = 4  # of a picture, for each of its rows in the encoder's text

# The published scheduler_config.json, and Turbo's sample_sigmas.
SCHEDULER = {
    "use_dynamic_shifting": True,
    "base_image_seq_len": 256,
    "base_shift": 0.5,
    "max_image_seq_len": 8192,
    "max_shift": 0.9,
    "shift_terminal": 0.02,
}
TURBO_SIGMAS = [1.0, 0.978453, 0.95418, 0.926626, 0.89508, 0.845148, 0.704534, 0.414568]


@dataclass(frozen=True)
class QwenImage(Network):
    width: int = 4096
    layers: int = 32
    text_width: int = 4096
    mlp_ratio: int = 3

    kind = "qwen-image"
    namings: ClassVar = {"native": [(r"mlp\.(gate_layer|proj)", "mlp.gate_up")], "diffusers": []}
    distributions = ((r"text_norm", 0.0, 0.3), (r"txt_in", 0.0, 1.3))
    # Every branch grows alike, and with them the residual stream, up to the last norm.
    gains = ((r"img_in|out_layer|to_v\.|mlp\.proj", HUGE),)
    witnesses = (r"to_out\.0", r"img_mlp\.out", r"img_norm2", r"norm_out")

    def module(self) -> Any:
        model = QwenImage21Transformer2DModel(
            num_layers=self.layers,
            num_attention_heads=self.width // HEAD_SIZE,
            context_in_dim=self.text_width,
            mlp_ratio=self.mlp_ratio,
        )
        for block in model.transformer_blocks:
            put_gate_first(block.img_mlp)
        return model


def put_gate_first(mlp: QwenImage21SwiGLUFeedForward) -> None:
    """Files are fused in the order in which a module lists its weights."""
    mlp._modules["proj"] = mlp._modules.pop("proj")


def velocity(
    file: NetworkFile,
    latent: np.ndarray,
    text: np.ndarray,
    sigma: float,
    references: Sequence[tuple[np.ndarray, int]] = (),
) -> np.ndarray:
    """Noise minus image, in the latent's [channels, height, width]. A reference is its latent and
    the row of the text that follows it."""
    pictures = [*references, (latent, len(text))]
    places = [row for values, row in pictures for _ in range(values[0].size // TOKENS_PER_ROW)]
    is_picture = np.insert(np.zeros(len(text), bool), places, True)
    text = np.insert(text, [row for row in places if row < len(text)], 0, axis=0)
    tokens = np.concatenate([values.reshape(len(values), -1).T for values, _ in pictures])
    with running(file) as model:
        predicted = model(
            hidden_states=torch.tensor(tokens)[None],
            encoder_hidden_states=torch.tensor(text)[None],
            timestep=torch.tensor([sigma]),
            img_shapes=[[(1, *values.shape[1:]) for values, _ in pictures]],
            img_mask=torch.tensor(is_picture)[None],
        ).sample
    return np.asarray(predicted[0, -latent[0].size :].T.reshape(latent.shape))


def draw(
    files: FamilyFiles,
    request: Request,
    references: Sequence[Image.Image] = (),
    reference_side: int = 1024,
    is_turbo: bool = False,
) -> np.ndarray:
    """[height, width, 4] bytes. A reference takes the area of a square of `reference_side`."""
    with running(files.diffusion) as model, running(files.encoder) as encoder:
        with running(files.vae) as vae:
            built = QwenImage21Pipeline(
                FlowMatchEulerDiscreteScheduler(**({} if is_turbo else SCHEDULER)),
                vae,
                encoder,
                qwen3_vl.processor(),
                model,
                sample_sigmas=TURBO_SIGMAS if is_turbo else None,
            )
            built.set_progress_bar_config(disable=True)
            image = built(
                prompt=request.prompt,
                negative_prompt=request.negative if request.cfg != 1 else None,
                true_cfg_scale=request.cfg,
                image=list(references) or None,
                output_resolution=reference_side,
                width=request.width,
                height=request.height,
                num_inference_steps=request.steps,
                generator=torch.Generator().manual_seed(request.seed),
            ).images[0]
    return np.asarray(image)
