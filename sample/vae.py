"""A narrow AutoencoderKL decoder, under FLUX.1's names, and an encoder to train it with."""

from torch import Tensor, nn
from torch.nn import functional

from sample.data import SIDE
from sample.layers import attend

LATENT_CHANNELS = 16
LATENT_SIDE = SIDE // 8
LATENT_SCALE = 0.3611
LATENT_SHIFT = 0.1159
WIDTHS = (32, 32, 64, 64)  # From the picture's side to the latent's.
BLOCKS_PER_LEVEL = 3
ENCODER_WIDTH = 128


def _norm(width: int) -> nn.GroupNorm:
    return nn.GroupNorm(32, width, eps=1e-6)


def _conv(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.norm1 = _norm(inputs)
        self.conv1 = _conv(inputs, outputs)
        self.norm2 = _norm(outputs)
        self.conv2 = _conv(outputs, outputs)
        self.nin_shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        h = self.conv1(functional.silu(self.norm1(x)))
        return self.nin_shortcut(x) + self.conv2(functional.silu(self.norm2(h)))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = _norm(width)
        self.q = nn.Conv2d(width, width, 1)
        self.k = nn.Conv2d(width, width, 1)
        self.v = nn.Conv2d(width, width, 1)
        self.proj_out = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        h = self.norm(x)
        q, k, v = (
            project(h).flatten(2).mT.contiguous()[:, :, None]
            for project in (self.q, self.k, self.v)
        )
        return x + self.proj_out(attend(q, k, v).mT.contiguous().view_as(x))


class Middle(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.block_1 = ResidualBlock(width, width)
        self.attn_1 = Attention(width)
        self.block_2 = ResidualBlock(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.block_2(self.attn_1(self.block_1(x)))


class Upsample(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = _conv(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(functional.interpolate(x, scale_factor=2.0, mode="nearest"))


class Level(nn.Module):
    def __init__(self, inputs: int, width: int, upsamples: bool) -> None:
        super().__init__()
        self.block = nn.Sequential(
            *(ResidualBlock(width if i else inputs, width) for i in range(BLOCKS_PER_LEVEL))
        )
        self.upsample = Upsample(width) if upsamples else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.upsample(self.block(x))


class Decoder(nn.Module):
    """Takes the sampler's latent. It trains with FLUX.1's scale and shift, so none is folded in."""

    def __init__(self) -> None:
        super().__init__()
        inputs = (*WIDTHS[1:], WIDTHS[-1])
        self.conv_in = _conv(LATENT_CHANNELS, WIDTHS[-1])
        self.mid = Middle(WIDTHS[-1])
        self.up = nn.ModuleList(Level(inputs[i], width, i > 0) for i, width in enumerate(WIDTHS))
        self.norm_out = _norm(WIDTHS[0])
        self.conv_out = _conv(WIDTHS[0], 3)

    def forward(self, latent: Tensor) -> Tensor:
        x = self.mid(self.conv_in(latent / LATENT_SCALE + LATENT_SHIFT))
        for level in reversed(list(self.up)):
            x = level(x)
        return self.conv_out(functional.silu(self.norm_out(x))).float()


class Encoder(nn.Module):
    """Gives latents of unit RMS. It is not shipped, so it works at the latent's size throughout."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.PixelUnshuffle(8),
            nn.Conv2d(3 * 8 * 8, ENCODER_WIDTH, 1),
            ResidualBlock(ENCODER_WIDTH, ENCODER_WIDTH),
            ResidualBlock(ENCODER_WIDTH, ENCODER_WIDTH),
            nn.Conv2d(ENCODER_WIDTH, LATENT_CHANNELS, 1),
        )

    def forward(self, picture: Tensor) -> Tensor:
        latent = self.layers(picture).float()
        return latent * (latent.square().mean(dim=(1, 2, 3), keepdim=True) + 1e-6).rsqrt()
