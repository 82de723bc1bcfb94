"""Pictures that stable-diffusion.cpp drew with SD 1.5 and SDXL. To draw them anew:

PYTHONPATH=python python -m oracles.stable_diffusion_peer PATH/TO/sd-cli
"""

import math
import re
import shlex
from dataclasses import replace
from pathlib import Path

from . import clip, unet
from .containers import Tensor, Tensors, write_safetensors
from .files import hollow, prefixed, stored
from .naming import entries
from .network import distribution, normal
from .recording import Cases, Recording
from .stable_diffusion import PUBLISHED, Part, Vae, hollow_checkpoint

# It fixes the whole size of the CLIPs and of the VAE's encoder, and the others' proportions.
MODELS = {
    "sd1": replace(PUBLISHED["sd1"], unet=replace(unet.SD1, widths=(64, 128, 256, 256))),
    "sdxl": replace(PUBLISHED["sdxl"], unet=replace(unet.SDXL, widths=(32, 64, 128))),
}
DECODER = Vae(widths=(32, 64, 128, 128))

# Each tensor repeats this many seeded values. CLIP-G's projection is then symmetric, as it must be:
# the peer does not transpose it.
PERIOD = clip.CLIP_G.width - 1

LONG = "a (red:1.4) fox in the [snow] at night BREAK a lovely cat"
COMMON = "-p 'a lovely cat' -W 128 -H 64 --steps 3 --cfg-scale 1"
CASES = {
    "sd1.lcm": "--sampling-method lcm --rng cpu",
    "sd1.long": f"--sampling-method dpm++2m --scheduler karras --clip-skip 2 -p '{LONG}'",
    "sd1.cfg_pp": "--sampling-method euler_cfg_pp --scheduler ays --cfg-scale 1.5",
    "sdxl.usual": "--sampling-method euler_a --scheduler discrete --cfg-scale 3 -n blurry",
}


def is_left_empty(part: Part, name: str) -> bool:
    """A layer of zeros changes nothing, so the CLIPs have values only in their last two."""
    layer = re.search(r"layers\.(\d+)", name)
    if not isinstance(part.network, clip.Clip) or not layer:
        return False
    return int(layer[1]) < part.network.layers - 2


def periodic(part: Part) -> Tensors:
    tensors = {}
    for name, entry in entries(part.network, part.naming).items():
        if not is_left_empty(part, entry.parts[0]):
            spread = distribution(part.network, entry.parts[0], entry.shape)
            values = normal(name, (min(PERIOD, math.prod(entry.shape)),), *spread)
            tensors[name] = Tensor("F16", entry.shape, values.astype("<f2").tobytes() * 64)
    return tensors


def write_model(path: Path, name: str) -> None:
    tensors = hollow_checkpoint(MODELS[name])
    for part in MODELS[name].parts().values():
        if isinstance(part.network, Vae):
            tensors = {n: t for n, t in tensors.items() if not n.startswith(part.prefix)}
            encoder = hollow(part.network, "F16", "native")
            filled = stored(DECODER, "F16").tensors
            filled |= {n: t for n, t in encoder.items() if n.startswith("encoder.")}
        else:
            filled = periodic(part)
        tensors |= prefixed(part.prefix, filled)
    write_safetensors(path, tensors)


def write_cases(folder: Path) -> Cases:
    folder /= "sparse"  # out of the manifest's digests, which would read gigabytes of holes
    folder.mkdir()
    for name in MODELS:
        write_model(folder / f"{name}.safetensors", name)
    return {
        case: [
            "-m",
            f"{folder}/{case.split('.')[0]}.safetensors",
            *shlex.split(f"{COMMON} {flags}"),
        ]
        for case, flags in CASES.items()
    }


RECORDING = Recording("peer_stable_diffusion", write_cases)

if __name__ == "__main__":
    RECORDING.main()
