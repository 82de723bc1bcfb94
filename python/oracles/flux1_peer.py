"""FLUX.1 pictures that stable-diffusion.cpp drew from seeded files. To draw them anew:

PYTHONPATH=python python -m oracles.flux1_peer PATH/TO/sd-cli
"""

import math
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from .clip import CLIP_L
from .containers import Tensors, write_safetensors
from .files import stored, write_network
from .flux1 import SMALL_DEV, SMALL_SCHNELL
from .kl_autoencoder import Autoencoder
from .naming import entries
from .network import Network, distribution, normal
from .peer import WIDTHS
from .pictures import scene
from .recording import Cases, Recording
from .storage import encode
from .t5 import SMALL_T5

PERIOD = 10007  # a prime, so that no two rows of a matrix are alike
T5 = replace(SMALL_T5, width=CLIP_L.width)  # it takes CLIP only at true size, and T5 is no narrower

# Its default schedule is not the authors'; `--flow-shift 0` is schnell's.
COMMON = (
    "--clip_l clip_l.safetensors --t5xxl t5xxl.safetensors --vae ae.safetensors "
    "-p 'a lovely cat' -W 48 -H 32 --steps 4 --cfg-scale 1 --scheduler simple --flow-shift 0"
)
# It gives dev 256 tokens of text, which pumice does for a merge with schnell.
SCHNELL, MERGE = "flux1-schnell.safetensors", "flux1-dev-schnell.safetensors"
CASES = {
    "schnell": f"--diffusion-model {SCHNELL}",
    "weights": f"--diffusion-model {SCHNELL} --flow-shift 1.15 "
    f"-p 'At night, ({', '.join(['a red fox and 3 owls in the snow'] * 9)}:4)'",
    "guidance-cfg": f"--diffusion-model {MERGE} --guidance 2 --cfg-scale 2 -n blurry",
    "reference": f"--diffusion-model {MERGE} --disable-auto-resize-ref-image -r tall.png",
    "planes": f"--diffusion-model {MERGE} --disable-auto-resize-ref-image -r wide.png -r tall.png "
    "--ref-image-args preset=flux2",
}


def repeating(network: Network, file_type: str) -> Tensors:
    """Seeded values that repeat, which makes a large network quickly."""
    tensors = {}
    for name, entry in entries(network, "native").items():
        period = min(PERIOD, math.prod(entry.shape))
        values = normal(name, (period,), *distribution(network, entry.parts[0], entry.shape))
        tensors[name] = replace(encode(values, file_type)[0], shape=entry.shape)
    return tensors


def write_vae(path: Path) -> None:
    """It insists on an encoder of the true size, and samples from it: this has no variance."""
    tensors = stored(Autoencoder(16, WIDTHS), "F32").tensors
    tensors |= {n: t for n, t in repeating(Autoencoder(), "F16").items() if "encoder." in n}
    bias = np.repeat(np.array([0, -30], np.float32), 16)
    tensors["encoder.conv_out.bias"], _ = encode(bias, "F32")
    write_safetensors(path, tensors)


def write_cases(folder: Path) -> Cases:
    for name, network in {SCHNELL: SMALL_SCHNELL, MERGE: SMALL_DEV}.items():
        stem = folder / name.removesuffix(".safetensors")
        write_network(
            stem, replace(network, text_width=T5.width, summary_width=CLIP_L.width), "F32"
        )
    write_safetensors(folder / "t5xxl.safetensors", repeating(T5, "F32"))
    write_safetensors(folder / "clip_l.safetensors", repeating(CLIP_L, "F16"))
    write_vae(folder / "ae.safetensors")
    Image.fromarray(scene(48, 32)).save(folder / "wide.png")
    Image.fromarray(scene(32, 64, seed=1)).save(folder / "tall.png")
    return {
        case: [
            str(folder / word) if word.endswith((".safetensors", ".png")) else word
            for word in shlex.split(f"{COMMON} {flags}")
        ]
        for case, flags in CASES.items()
    }


RECORDING = Recording("flux1", write_cases)

if __name__ == "__main__":
    RECORDING.main()
