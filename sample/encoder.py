"""A small Qwen3, under transformers' names."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sample.layers import RMSNorm, attend, rope_angles
from sample.prompts import CAPTION_TOKENS

WIDTH = 128
HEAD_SIZE = 64
MLP_WIDTH = 256
LAYERS = 2
THETA = 1e6
EPS = 1e-6


class SharedEmbedding(nn.Module):
    """Gives "fox", " fox" and "Fox" one vector, so that each word is learnt once."""

    membership: Tensor

    def __init__(self, word_of_token: Tensor) -> None:
        super().__init__()
        self.register_buffer("membership", functional.one_hot(word_of_token).float())
        self.words = nn.Parameter(torch.randn(self.membership.shape[1], WIDTH))

    def forward(self, ids: Tensor) -> Tensor:
        return (self.membership[ids] @ self.words).float()

    def table(self) -> Tensor:
        return self.membership @ self.words


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q_proj = nn.Linear(WIDTH, WIDTH, bias=False)
        self.k_proj = nn.Linear(WIDTH, WIDTH, bias=False)
        self.v_proj = nn.Linear(WIDTH, WIDTH, bias=False)
        self.o_proj = nn.Linear(WIDTH, WIDTH, bias=False)
        self.q_norm = RMSNorm(HEAD_SIZE, EPS)
        self.k_norm = RMSNorm(HEAD_SIZE, EPS)

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        q, k, v = (
            project(x).unflatten(-1, (-1, HEAD_SIZE))
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = _rotate(self.q_norm(q), angles), _rotate(self.k_norm(k), angles)
        return self.o_proj(attend(q, k, v, causal=True))


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).type_as(x)


class MLP(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(WIDTH, MLP_WIDTH, bias=False)
        self.up_proj = nn.Linear(WIDTH, MLP_WIDTH, bias=False)
        self.down_proj = nn.Linear(MLP_WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(functional.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_layernorm = RMSNorm(WIDTH, EPS)
        self.self_attn = Attention()
        self.post_attention_layernorm = RMSNorm(WIDTH, EPS)
        self.mlp = MLP()

    def forward(self, x: Tensor, angles: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), angles)
        return x + self.mlp(self.post_attention_layernorm(x))


class TextEncoder(nn.Module):
    angles: Tensor

    def __init__(self, embed_tokens: nn.Module) -> None:
        super().__init__()
        self.embed_tokens = embed_tokens
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.norm = RMSNorm(WIDTH, EPS)
        angles = rope_angles(torch.arange(CAPTION_TOKENS), HEAD_SIZE, THETA)
        self.register_buffer("angles", angles[:, None], persistent=False)

    def forward(self, ids: Tensor) -> Tensor:
        """Z-Image reads the state before the last layer, so that and the norm are never used."""
        x = self.embed_tokens(ids.clamp(min=0))  # Attention is causal: padding changes nothing.
        for layer in list(self.layers)[:-1]:
            x = layer(x, self.angles)
        return x
