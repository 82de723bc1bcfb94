"""What stable-diffusion.cpp drew over pictures and from references. To draw it anew:

PYTHONPATH=python python -m oracles.peer_editing PATH/TO/sd-cli
"""

import shlex
from pathlib import Path

import numpy as np
from PIL import Image

from . import peer
from .containers import write_safetensors
from .files import write_network
from .kl_autoencoder import Autoencoder
from .naming import renamed
from .network import seeded_weights
from .pictures import half_mask, scene
from .recording import Cases, Recording
from .storage import store

COMMON = "-p 'a lovely cat' --steps 4 --cfg-scale 1 --scheduler simple"
CASES = {
    "z-image-turbo.over": "-i {}/first.png --strength 0.5",
    "z-image-turbo.mask": "-i {}/first.png --strength 1 --mask {}/mask.png",
    "z-image-turbo.hires": "-W 32 -H 16 --hires --hires-steps 2 --hires-denoising-strength 0.6",
    "klein-4b.over": "-i {}/first.png --strength 0.6",
    "klein-4b.reference": "-r {}/first.png",
    "klein-4b.references": "-r {}/first.png -r {}/second.png --disable-auto-resize-ref-image",
    "klein-4b.image-cfg": "-r {}/first.png --cfg-scale 2 --img-cfg-scale 1.5 --steps 2",
}


def write_vae(path: Path, channels: int, naming: str) -> Path:
    """Its encoder has the true size, as the peer insists, and no variance for it to sample."""
    narrow, true = Autoencoder(channels, peer.WIDTHS), Autoencoder(channels)
    weights, encoder = dict(seeded_weights(narrow)), dict(seeded_weights(true))
    if "bn.running_mean" in weights:
        weights |= peer.reading_typical_channels(weights)
    else:
        bias = encoder["encoder.conv_out.bias"] = encoder["encoder.conv_out.bias"].copy()
        bias[channels:] = -40
    tensors = store(renamed(narrow, naming, weights), "F32").tensors
    halves = store(renamed(true, naming, encoder), "F16").tensors
    tensors |= {name: tensor for name, tensor in halves.items() if name.startswith("encoder.")}
    return write_safetensors(path, tensors)


def write_klein(path: Path) -> Path:
    """Blind, like its decoder, to the channels whose statistics the peer takes to be others."""
    network = peer.DIFFUSION["klein-4b"]
    weights = dict(seeded_weights(network))
    is_read = np.isin(np.arange(128) // 4, peer.TYPICAL_CHANNELS)
    weights["x_embedder.weight"] = weights["x_embedder.weight"] * np.float32(3) * is_read
    return write_safetensors(path, store(renamed(network, "native", weights), "F32").tensors)


def write_cases(folder: Path) -> Cases:
    Image.fromarray(scene(48, 32)).save(folder / "first.png")
    Image.fromarray(scene(16, 32, seed=1)).save(folder / "second.png")
    Image.fromarray(half_mask(48, 32)).save(folder / "mask.png")
    encoder = write_network(folder / "qwen3", peer.ENCODER, "F32").path
    z_image = write_network(folder / "z-image-turbo", peer.DIFFUSION["z-image-turbo"], "F32").path
    files = {
        "z-image-turbo": (z_image, write_vae(folder / "ae.safetensors", 16, "native")),
        "klein-4b": (
            write_klein(folder / "klein-4b.safetensors"),
            write_vae(folder / "flux2-vae.safetensors", 32, "diffusers"),
        ),
    }
    cases = {}
    for case, flags in CASES.items():
        model, vae = files[case.partition(".")[0]]
        words = [word.format(folder) for word in shlex.split(f"{COMMON} {flags}")]
        cases[case] = [
            "--diffusion-model",
            str(model),
            "--llm",
            str(encoder),
            "--vae",
            str(vae),
            *words,
        ]
    return cases


RECORDING = Recording("peer-editing", write_cases)

if __name__ == "__main__":
    RECORDING.main()
