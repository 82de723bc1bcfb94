"""A small Z-Image, under its native names, for one size of picture and caption."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sample import encoder
from sample.layers import RMSNorm, attend, rope_angles
from sample.prompts import CAPTION_TOKENS
from sample.vae import LATENT_CHANNELS, LATENT_SIDE

WIDTH = 256
HEAD_SIZE = 128
MLP_WIDTH = 768
LAYERS = 5
TIME_WIDTH = 256
TIME_MLP_WIDTH = 1024
GRID = LATENT_SIDE // 2
PATCH_VALUES = 2 * 2 * LATENT_CHANNELS
ROPE_SPANS = (32, 48, 48)
THETA = 256.0
EPS = 1e-5


def _rotations() -> Tensor:
    """RoPE as complex factors [token, 1, pair]: the caption, then the image."""
    text = [(1 + i, 0, 0) for i in range(CAPTION_TOKENS)]
    image = [(CAPTION_TOKENS + 1, y, x) for y in range(GRID) for x in range(GRID)]
    axes = zip(torch.tensor(text + image).T, ROPE_SPANS, strict=True)
    angles = torch.cat([rope_angles(axis, span, THETA) for axis, span in axes], dim=-1)
    return torch.polar(torch.ones_like(angles), angles)[:, None]


def _rotate(x: Tensor, rotations: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotations).flatten(-2).type_as(x)


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.q_norm = RMSNorm(HEAD_SIZE, EPS)
        self.k_norm = RMSNorm(HEAD_SIZE, EPS)

    def forward(self, x: Tensor, rotations: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, -1, HEAD_SIZE)).unbind(2)
        q, k = _rotate(self.q_norm(q), rotations), _rotate(self.k_norm(k), rotations)
        return self.out(attend(q, k, v))


class FeedForward(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.w1 = nn.Linear(WIDTH, MLP_WIDTH, bias=False)
        self.w2 = nn.Linear(MLP_WIDTH, WIDTH, bias=False)
        self.w3 = nn.Linear(WIDTH, MLP_WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.w2(functional.silu(self.w1(x)) * self.w3(x))


class Block(nn.Module):
    """The weights that both kinds of block have."""

    def __init__(self, branch_scale: float) -> None:
        super().__init__()
        self.attention = Attention()
        self.feed_forward = FeedForward()
        self.attention_norm1 = RMSNorm(WIDTH, EPS)
        self.attention_norm2 = RMSNorm(WIDTH, EPS, branch_scale)
        self.ffn_norm1 = RMSNorm(WIDTH, EPS)
        self.ffn_norm2 = RMSNorm(WIDTH, EPS, branch_scale)


class ContextBlock(Block):
    def __init__(self) -> None:
        super().__init__(branch_scale=0.3)  # With no gates, this keeps the words distinct at first.

    def forward(self, x: Tensor, rotations: Tensor) -> Tensor:
        x = x + self.attention_norm2(self.attention(self.attention_norm1(x), rotations))
        return x + self.ffn_norm2(self.feed_forward(self.ffn_norm1(x)))


class TimedBlock(Block):
    def __init__(self) -> None:
        super().__init__(branch_scale=1.0)
        modulation = nn.Linear(TIME_WIDTH, 4 * WIDTH)
        # Gates start a little open, so that the caption has a gradient from the first step.
        with torch.no_grad():
            modulation.bias.copy_(torch.tensor([0, 0.15, 0, 0.15]).repeat_interleave(WIDTH))
        self.adaLN_modulation = nn.Sequential(modulation)

    def forward(self, x: Tensor, rotations: Tensor, time: Tensor) -> Tensor:
        scale1, gate1, scale2, gate2 = self.adaLN_modulation(time).float()[:, None].chunk(4, dim=-1)
        h = self.attention(self.attention_norm1(x) * (1 + scale1), rotations)
        x = torch.addcmul(x, gate1.tanh(), self.attention_norm2(h))
        h = self.feed_forward(self.ffn_norm1(x) * (1 + scale2))
        return torch.addcmul(x, gate2.tanh(), self.ffn_norm2(h))


class TimeEmbedder(nn.Module):
    frequencies: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.mlp = nn.Sequential(
            nn.Linear(TIME_WIDTH, TIME_MLP_WIDTH), nn.SiLU(), nn.Linear(TIME_MLP_WIDTH, TIME_WIDTH)
        )
        frequencies = rope_angles(torch.ones(1), TIME_WIDTH, 10000.0)
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(self, sigma: Tensor) -> Tensor:
        angles = 1000 * (1 - sigma[:, None]) * self.frequencies
        return self.mlp(torch.cat([angles.cos(), angles.sin()], dim=-1))


class FinalLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.adaLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(TIME_WIDTH, WIDTH))
        self.linear = nn.Linear(WIDTH, PATCH_VALUES)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        scale = 1 + self.adaLN_modulation(time).float()[:, None]
        return self.linear(functional.layer_norm(x, (WIDTH,), eps=1e-6) * scale)


class Transformer(nn.Module):
    rotations: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.t_embedder = TimeEmbedder()
        self.x_embedder = nn.Linear(PATCH_VALUES, WIDTH)
        self.cap_embedder = nn.Sequential(
            RMSNorm(encoder.WIDTH, EPS), nn.Linear(encoder.WIDTH, WIDTH)
        )
        self.x_pad_token = nn.Parameter(torch.zeros(1, WIDTH))  # 64 patches need no padding.
        self.cap_pad_token = nn.Parameter(0.5 * torch.randn(1, WIDTH))
        self.context_refiner = nn.ModuleList([ContextBlock()])
        self.noise_refiner = nn.ModuleList([TimedBlock()])
        self.layers = nn.ModuleList(TimedBlock() for _ in range(LAYERS))
        self.final_layer = FinalLayer()
        self.register_buffer("rotations", _rotations(), persistent=False)

    def forward(self, latent: Tensor, sigma: Tensor, caption: Tensor, present: Tensor) -> Tensor:
        """Predicts noise minus picture. `present` is false where the caption is padding."""
        time = self.t_embedder(sigma)

        text = self.cap_embedder(caption).float()
        text = torch.where(present[..., None], text, self.cap_pad_token)
        for block in self.context_refiner:
            text = block(text, self.rotations[:CAPTION_TOKENS])

        patches = latent.reshape(-1, LATENT_CHANNELS, GRID, 2, GRID, 2).permute(0, 2, 4, 3, 5, 1)
        image = self.x_embedder(patches.reshape(-1, GRID * GRID, PATCH_VALUES)).float()
        for block in self.noise_refiner:
            image = block(image, self.rotations[CAPTION_TOKENS:], time)

        x = torch.cat([text, image], dim=1)
        for block in self.layers:
            x = block(x, self.rotations, time)

        patches = self.final_layer(x[:, CAPTION_TOKENS:], time).float()
        patches = patches.reshape(-1, GRID, GRID, 2, 2, LATENT_CHANNELS)
        return -patches.permute(0, 5, 1, 3, 2, 4).reshape(latent.shape)
