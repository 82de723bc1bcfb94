"""Trains the sample model: first the VAE, then the text encoder and the transformer together."""

import argparse
import random
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sample import data, files, prompts, score, vae
from sample.draw import STEPS, draw, schedule, shifted, to_pixels
from sample.encoder import SharedEmbedding, TextEncoder
from sample.fit import Batch, fit
from sample.transformer import Transformer

SEED = 1
VAE_TIME_SHARE = 0.35
VAE_RATE = 2e-3
LATENT_NOISE = 0.15  # The decoder learns to forgive the transformer this much error.
TRANSFORMER_BATCH_FACTOR = 8
TRAINING_SHIFT = 6.0  # The caption matters only at high noise, so most training is there.
WORDINGS = 48

# The peak rate of the first row whose text is in a parameter's name. The encoder's layer is slow,
# so that each token stays mostly its word; the time's path is slow, since it moves every channel.
RATES = (
    ("encoder.embed_tokens", 6e-3),
    ("encoder.", 1.5e-4),
    ("t_embedder", 4e-4),
    ("adaLN_modulation", 4e-4),
    ("", 1.5e-3),
)


def train_vae(
    targets: data.Pixels, folder: Path, batch: int, deadline: float, rng: torch.Generator
) -> Tensor:
    """Saves the decoder and returns each target's latent."""
    device = rng.device
    pictures = torch.from_numpy(targets).to(device).permute(0, 3, 1, 2).contiguous() / 127.5 - 1
    encoder, decoder = vae.Encoder().to(device), vae.Decoder().to(device)
    shape = (batch, vae.LATENT_CHANNELS, vae.LATENT_SIDE, vae.LATENT_SIDE)

    def draw_batch() -> Batch:
        chosen = torch.randint(len(pictures), (batch,), generator=rng, device=device)
        return pictures[chosen], torch.randn(shape, generator=rng, device=device)

    def loss_of(picture: Tensor, noise: Tensor) -> Tensor:
        return functional.l1_loss(decoder(encoder(picture) + LATENT_NOISE * noise), picture)

    rates = dict.fromkeys([*encoder.parameters(), *decoder.parameters()], VAE_RATE)
    fit("vae", rates, draw_batch, loss_of, deadline)
    files.save_decoder(decoder, folder)

    with torch.no_grad():
        latents = torch.cat([encoder(part) for part in pictures.split(batch)])
        some = np.linspace(0, len(targets) - 1, batch, dtype=int).tolist()
        decibels = score.psnr(to_pixels(decoder(latents[some])), targets[some])
    print(f"vae: reconstructs at {decibels.mean():.1f} dB", flush=True)
    return latents


def train_transformer(
    scenes: list[data.Scene],
    latents: Tensor,
    folder: Path,
    batch: int,
    deadline: float,
    rng: torch.Generator,
) -> None:
    """Saves the tokenizer, the text encoder and the transformer."""
    device = rng.device
    tokenizer = prompts.train_tokenizer(scenes)
    wording_rng = random.Random(SEED)
    texts = [prompts.reword(scene, wording_rng) for scene in scenes for _ in range(WORDINGS)]
    captions = prompts.encode(tokenizer, texts).to(device)

    embedding = SharedEmbedding(prompts.word_of_each_token(tokenizer, scenes))
    encoder, transformer = TextEncoder(embedding).to(device), Transformer().to(device)
    default_sigmas = schedule(device)

    def draw_batch() -> Batch:
        chosen = torch.randint(len(captions), (batch,), generator=rng, device=device)
        latent = latents[chosen // WORDINGS]
        noise = torch.randn(latent.shape, generator=rng, device=device)
        # Half of the noise levels are the default schedule's, with its first counted twice.
        step = torch.randint(-1, STEPS, (batch // 2,), generator=rng, device=device).clamp(min=0)
        anywhere = torch.rand(batch - batch // 2, generator=rng, device=device)
        sigma = torch.cat([default_sigmas[step], shifted(anywhere, TRAINING_SHIFT)])
        return latent, noise, sigma, captions[chosen]

    def loss_of(latent: Tensor, noise: Tensor, sigma: Tensor, ids: Tensor) -> Tensor:
        noisy = torch.lerp(latent, noise, sigma[:, None, None, None])
        velocity = transformer(noisy, sigma, encoder(ids), ids >= 0)
        return functional.mse_loss(velocity, noise - latent)

    rates = {
        parameter: next(rate for text, rate in RATES if text in name)
        for name, parameter in (
            *encoder.named_parameters("encoder"),
            *transformer.named_parameters(),
        )
    }
    fit("transformer", rates, draw_batch, loss_of, deadline)
    files.save_tokenizer(tokenizer, folder)
    files.save_encoder(encoder, embedding, folder)
    files.save_transformer(transformer, folder)


def evaluate(
    scenes: list[data.Scene], targets: data.Pixels, folder: Path, limit: int, rng: torch.Generator
) -> None:
    """Scores the saved files, and writes the first trial's pictures to sheet.png."""
    held_out = [i for i, scene in enumerate(scenes) if scene.held_out][:limit]
    bare = [i for i, scene in enumerate(scenes) if not scene.setting][:limit]
    wording_rng = random.Random(SEED + 1)
    trials = (
        ("held out", held_out, [scenes[i].prompt for i in held_out]),
        (
            "held out, reworded",
            held_out,
            [prompts.reword(scenes[i], wording_rng) for i in held_out],
        ),
        ("name alone", bare, [scenes[i].subject for i in bare]),
    )
    for number, (name, wanted, texts) in enumerate(trials):
        pictures = draw(folder, texts, rng)
        if number == 0:
            score.contact_sheet(pictures).save(folder / "sheet.png")
        right = score.nearest(pictures, targets) == wanted
        decibels = score.psnr(pictures, targets[wanted])
        wrong = [text for text, is_right in zip(texts, right, strict=True) if not is_right]
        print(
            f"{name}: {right.sum()} of {len(texts)} nearest to their own target; "
            f"mean {decibels.mean():.1f} dB, worst {decibels.min():.1f} dB; wrong: {wrong[:12]}",
            flush=True,
        )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="folder for the model's files")
    parser.add_argument("--seconds", type=float, default=345, help="time until training ends")
    parser.add_argument("--device", default="cuda", help="PyTorch device")
    parser.add_argument("--batch", type=int, default=32, help="the VAE's batch size")
    parser.add_argument("--scored", type=int, default=256, help="most pictures in each trial")
    parser.add_argument("--font", type=Path, default=data.FONT, help="NotoColorEmoji.ttf")
    parser.add_argument("--names", type=Path, default=data.NAMES, help="CLDR's annotations/en.xml")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    start = time.monotonic()
    folder = options.output
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(SEED)
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would compile a kernel for each shape.
    # Batches have a generator of their own, since a failed capture can spoil the default one.
    rng = torch.Generator(options.device).manual_seed(SEED)

    scenes = data.list_scenes(options.names)
    targets = data.render(scenes, options.font)
    shown = [i for i, scene in enumerate(scenes) if not scene.held_out]
    print(f"{len(scenes)} pictures, {len(scenes) - len(shown)} held out", flush=True)

    deadline = start + VAE_TIME_SHARE * options.seconds
    latents = train_vae(targets, folder, options.batch, deadline, rng)
    batch, deadline = TRANSFORMER_BATCH_FACTOR * options.batch, start + options.seconds
    train_transformer([scenes[i] for i in shown], latents[shown], folder, batch, deadline, rng)
    evaluate(scenes, targets, folder, options.scored, rng)


if __name__ == "__main__":
    main()
