"""Pictures that stable-diffusion.cpp drew from seeded files. To draw them anew:

PYTHONPATH=python python -m oracles.peer PATH/TO/sd-cli
"""

import math
import shlex
from pathlib import Path

import numpy as np

from .containers import write_safetensors
from .files import FamilyFiles, NetworkFile, hollow, write_network
from .flux2 import Flux2
from .kl_autoencoder import Autoencoder
from .naming import renamed
from .network import Weights, seeded_weights
from .qwen3 import Qwen3
from .recording import Cases, Recording
from .storage import store
from .z_image import ZImage

# The narrowest that it accepts: it fixes the encoder's heads, vocabulary and taps, the ratios of
# the MLPs and the autoencoders' proportions.
ENCODER = Qwen3(width=32, mlp_width=64)
WIDTHS = (32, 64, 128, 128)
DIFFUSION: dict[str, ZImage | Flux2] = {
    "z-image-turbo": ZImage(256, 2, refiners=1, text_width=32, mlp_width=768, time_width=256),
    "klein-4b": Flux2(256, double_blocks=1, single_blocks=2, text_width=96),
}

# It ignores the latent statistics in a FLUX.2 autoencoder's file and assumes the published ones.
# Those of these channels are all close to one mean and one deviation.
TYPICAL_CHANNELS = [2, 5, 6, 12]
TYPICAL_MEAN, TYPICAL_DEVIATION = 0.0, 1.74

COMMON = "-p 'a lovely cat' -W 48 -H 32 --steps 4 --cfg-scale 1"
CASES = {
    "authors": "--rng cpu --scheduler {authors}",
    "euler-discrete": "--sampling-method euler --scheduler discrete --seed 1061061743296960",
    "euler_a-karras": "--sampling-method euler_a --scheduler karras",
    "heun-smoothstep": "--sampling-method heun --scheduler smoothstep --rng cpu",
    "dpm2m-sgm_uniform": "--sampling-method dpm++2m --scheduler sgm_uniform",
    "res_multistep-beta": "--sampling-method res_multistep --scheduler beta --steps 5",
    "lcm-simple": "--sampling-method lcm --scheduler simple --rng cpu --seed 1061061743296960",
    "eta-flux2": "--sampling-method euler_a --scheduler flux2 --eta 0.5 --sampler-rng cpu",
    "eta-sigmas": "--sampling-method res_multistep --eta 0.7 --sigmas 0.95,0.8,0.45,0.2,0",
    "shift-weights": "--scheduler simple --flow-shift 1.7 -p 'a (lovely:1.6) [cat] ((at) night)'",
    "cfg-batch": "--scheduler simple --steps 2 --cfg-scale 3 -n 'blurry, 模糊' -b 2 -W 32 -H 48",
}
AUTHORS_SCHEDULER = {"z-image-turbo": "simple", "klein-4b": "flux2"}


def case_flags(model: str, case: str) -> list[str]:
    return shlex.split(f"{COMMON} {CASES[case].format(authors=AUTHORS_SCHEDULER[model])}")


def reading_typical_channels(weights: Weights) -> Weights:
    """The tensors that make a FLUX.2 decoder blind to every other latent channel."""
    mixer = weights["post_quant_conv.weight"]
    gains = np.zeros_like(mixer)
    gains[:, TYPICAL_CHANNELS] = math.sqrt(mixer.shape[1] / len(TYPICAL_CHANNELS))
    return {
        "post_quant_conv.weight": mixer * gains,
        "bn.running_mean": np.full_like(weights["bn.running_mean"], TYPICAL_MEAN),
        "bn.running_var": np.full_like(weights["bn.running_var"], TYPICAL_DEVIATION**2),
    }


def write_vae(path: Path, latent_channels: int, naming: str) -> NetworkFile:
    network = Autoencoder(latent_channels, WIDTHS)
    weights = dict(seeded_weights(network))
    if "bn.running_mean" in weights:
        weights |= reading_typical_channels(weights)
    tensors = store(renamed(network, naming, weights), "F32").tensors
    # It insists on an encoder of the true size, which drawing never runs.
    for name, tensor in hollow(Autoencoder(latent_channels), "F16", naming).items():
        if name.startswith("encoder."):
            tensors[name] = tensor
    return NetworkFile(network, write_safetensors(path, tensors), weights, planted=False)


def write_files(folder: Path) -> dict[str, FamilyFiles]:
    """In F32, because it rounds activations to the type of the weights."""
    encoder = write_network(folder / "qwen3", ENCODER, "F32")
    vaes = {
        "z-image-turbo": write_vae(folder / "ae.safetensors", 16, "native"),
        "klein-4b": write_vae(folder / "flux2-vae.safetensors", 32, "diffusers"),
    }
    return {
        model: FamilyFiles(write_network(folder / model, network, "F32"), encoder, vaes[model])
        for model, network in DIFFUSION.items()
    }


def cases_of(files: dict[str, FamilyFiles]) -> Cases:
    return {
        f"{model}.{case}": [*files[model].flags(), *case_flags(model, case)]
        for model in files
        for case in CASES
    }


RECORDING = Recording("peer", lambda folder: cases_of(write_files(folder)))

if __name__ == "__main__":
    RECORDING.main()
