"""Draws with diffusers in bf16 from the benchmark's files, and reports as the other programs do."""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
from diffusers import FlowMatchEulerDiscreteScheduler, Flux2KleinPipeline, ZImagePipeline
from safetensors.torch import load_file

import make_files  # puts the oracles on the path
from cases import SEED
from oracles.naming import entries
from oracles.network import Network, shapes
from oracles.z_image import ZImage

PRECISION = torch.bfloat16

# cases.PROMPT in each family's chat template, so that no tokenizer need be downloaded.
Z_IMAGE_IDS = [151644, 872, 198, 64, 16690, 8251, 151645, 198, 151644, 77091, 198]
KLEIN_IDS = [*Z_IMAGE_IDS, 151667, 271, 151668, 271]
KLEIN_ROWS, PAD_ID = 512, 151643


def load(network: Network, path: Path, naming: str, device: str) -> Any:
    stored = load_file(path, device)
    weights = {}
    for name, entry in entries(network, naming).items():
        values = stored.pop(name).to(PRECISION)
        if entry.swaps_halves:
            values = values.roll(len(values) // 2, 0)
        for part, piece in zip(entry.parts, values.reshape(len(entry.parts), -1), strict=True):
            weights[part] = piece.reshape(shapes(network)[part])
    with torch.device("meta"):
        module = network.module()
    module.load_state_dict(weights, strict=False, assign=True)
    return module.eval()


def encode(encoder: Any, is_z_image: bool, device: str) -> Any:
    model = encoder.model
    model.rotary_emb = type(model.rotary_emb)(model.config).to(device)  # which no file holds
    ids = Z_IMAGE_IDS if is_z_image else KLEIN_IDS + [PAD_ID] * (KLEIN_ROWS - len(KLEIN_IDS))
    row = torch.tensor([ids], device=device)
    states = model(row, (row != PAD_ID).long(), output_hidden_states=True).hidden_states
    if is_z_image:
        return [states[-2][0]]
    return torch.cat([states[len(model.layers) * quarter // 4] for quarter in (1, 2, 3)], dim=2)


class Stopwatch:
    def __init__(self, device: str) -> None:
        self.device, self.last = device, time.perf_counter()

    def lap(self) -> float:
        torch.get_device_module(self.device).synchronize()
        before, self.last = self.last, time.perf_counter()
        return self.last - before


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--diffusion-model", "--llm", "--vae", "-o"):
        parser.add_argument(flag, type=Path, required=True)
    for flag in ("-W", "-H", "--steps", "-b", "--layers"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--model", choices=make_files.PUBLISHED, required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("-t", type=int, default=torch.get_num_threads())
    return parser.parse_args()


@torch.inference_mode()
def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.t)
    family, device = make_files.PUBLISHED[options.model], options.device
    diffusion = make_files.shortened(family.diffusion, options.layers)
    is_z_image = isinstance(diffusion, ZImage)
    text = encode(load(family.encoder, options.llm, "native", device), is_z_image, device)
    parts = {
        "transformer": load(diffusion, options.diffusion_model, "native", device),
        "vae": load(family.vae, options.vae, make_files.usual_naming(family.vae), device),
        "text_encoder": None,
        "tokenizer": None,
    }
    if is_z_image:
        pipeline = ZImagePipeline(FlowMatchEulerDiscreteScheduler(shift=3.0), **parts)
    else:
        scheduler = FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
        pipeline = Flux2KleinPipeline(scheduler, **parts)
    pipeline.set_progress_bar_config(disable=True)
    if options.compile:
        pipeline.transformer.compile()
    watch = Stopwatch(device)

    def after_step(_pipeline: Any, index: int, _time: Any, tensors: Any) -> Any:
        print(f"| {index + 1}/{options.steps} - {watch.lap():.5f}s/it")
        return tensors

    def decode(*arguments: Any, plain: Any = pipeline.vae.decode, **named: Any) -> Any:
        watch.lap()
        pixels = plain(*arguments, **named)
        print(f"latent 1 decoded, taking {watch.lap():.5f}s")
        return pixels

    pipeline.vae.decode = decode
    # Drawn here, since the pipelines would draw it in bf16, from another stream of numbers.
    shape = (1, 16, options.H // 8, options.W // 8)
    if not is_z_image:
        shape = (1, 128, options.H // 16, options.W // 16)
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(SEED))
    for _ in range(options.b):
        result = pipeline(
            prompt_embeds=text,
            latents=noise,
            width=options.W,
            height=options.H,
            num_inference_steps=options.steps,
            guidance_scale=0 if is_z_image else 1,
            callback_on_step_end=after_step,
        )
    result.images[0].save(options.o)


if __name__ == "__main__":
    main()
