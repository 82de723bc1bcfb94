"""Krea 2's pictures by stable-diffusion.cpp. To draw them anew:

PYTHONPATH=python python -m oracles.krea2_peer PATH/TO/sd-cli
"""

import math
import shlex
from pathlib import Path

from PIL import Image

from .containers import Tensor, write_gguf, write_safetensors
from .files import stored
from .krea2 import Krea2
from .naming import entries
from .network import Network, distribution, normal, shapes
from .pictures import scene
from .qwen3_vl import Qwen3VL
from .recording import Cases, Recording
from .storage import encode
from .wan_autoencoder import WanAutoencoder

# It fixes the encoder's heads and vocabulary, the text blocks' heads and the whole autoencoder.
ENCODER = Qwen3VL(160, mlp_width=64)
DIFFUSION = Krea2(256, layers=2, kv_heads=1, text_width=ENCODER.width)

# Its references are of the picture's size, since it resizes without a filter. The encoder has no
# vision tower, to which it shows pictures otherwise than transformers does.
COMMON = "-p 'a lovely cat' -W 48 -H 32 --steps 3 --cfg-scale 1"
CASES = {
    "authors": "--scheduler simple",
    "cfg-shift": "--scheduler discrete --flow-shift 0.6 --cfg-scale 2.5 -n 'blurry, 模糊'",
    "edit": "--scheduler simple -r {0}",
    "edit-two": "--scheduler simple -r {0} -r {1}",
    "edit-preset": "--scheduler simple -r {0} -r {1} --ref-image-args preset=krea2_edit",
}


def repeating(network: Network, naming: str, type_name: str) -> dict[str, Tensor]:
    """Seeded weights that repeat after a prime number of values, and so take no time to make."""
    tensors = {}
    for name, entry in entries(network, naming).items():
        part = entry.parts[0]
        count = min(math.prod(entry.shape), 20011)
        values = normal(name, (count,), *distribution(network, part, shapes(network)[part]))
        tensors[name] = Tensor(type_name, entry.shape, encode(values, type_name)[0].data)
    return tensors


def write_cases(folder: Path) -> Cases:
    """Only a GGUF keeps the main blocks last, and it takes their head size from the last."""
    diffusion = stored(DIFFUSION, "F32").tensors
    text = repeating(ENCODER, "llama.cpp", "F16")
    text = {name: tensor for name, tensor in text.items() if not name.startswith(("v.", "mm."))}
    vae = repeating(WanAutoencoder(), "native", "F16")
    files = {
        "--diffusion-model": write_gguf(folder / "krea2_turbo.gguf", diffusion, {}),
        "--llm": write_gguf(folder / "qwen3vl.gguf", text, ENCODER.gguf_metadata()),
        "--vae": write_safetensors(folder / "wan_2.1_vae.safetensors", vae),
    }
    references = [folder / f"reference{seed}.png" for seed in range(2)]
    for seed, path in enumerate(references):
        Image.fromarray(scene(48, 32, seed)).save(path)
    return {
        case: [
            *(str(word) for pair in files.items() for word in pair),
            *(word.format(*references) for word in shlex.split(f"{COMMON} {flags}")),
        ]
        for case, flags in CASES.items()
    }


RECORDING = Recording("krea2", write_cases)

if __name__ == "__main__":
    RECORDING.main()
