"""Qwen Image 2.1: its transformer, and its authors' pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers import QwenImage21Transformer2DModel
from diffusers.models.transformers.transformer_qwenimage21 import QwenImage21SwiGLUFeedForward

from .files import NetworkFile
from .network import HEAD_SIZE, HUGE, Network
from .reference import running

TOKENS_PER_ROW = 4  # of a picture, for each of its rows in the encoder's text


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
    the first of its rows in the text."""
    pictures = [*references, (latent, len(text))]
    is_picture = torch.zeros(len(text) + latent[0].size // TOKENS_PER_ROW, dtype=torch.bool)
    for values, row in pictures:
        is_picture[row : row + values[0].size // TOKENS_PER_ROW] = True
    tokens = np.concatenate([values.reshape(len(values), -1).T for values, _ in pictures])
    with running(file) as model:
        predicted = model(
            hidden_states=torch.tensor(tokens)[None],
            encoder_hidden_states=torch.tensor(text)[None],
            timestep=torch.tensor([sigma]),
            img_shapes=[[(1, *values.shape[1:]) for values, _ in pictures]],
            img_mask=is_picture[None],
        ).sample
    return np.asarray(predicted[0, -latent[0].size :].T.reshape(latent.shape))
