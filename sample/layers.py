"""What the text encoder and the transformer share."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class RMSNorm(nn.Module):
    def __init__(self, width: int, eps: float, initial: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((width,), initial))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        # PyTorch's fused kernel needs the weight in the input's type.
        return functional.rms_norm(x, x.shape[-1:], self.weight.to(x.dtype), self.eps)


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    """Takes [batch, token, head, channel] and merges the heads."""
    q, k, v = (part.transpose(1, 2) for part in (q, k, v))
    mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)


def rope_angles(positions: Tensor, channels: int, theta: float) -> Tensor:
    """Returns [position, channels / 2]."""
    return torch.outer(positions.float(), theta ** (-torch.arange(0, channels, 2) / channels))
