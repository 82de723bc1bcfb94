"""Writes a model's three files at true size with random weights, to time programs that load them.

Prints the flags that name the files, which pumice and stable-diffusion.cpp both take.
"""

import argparse
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

from oracles.containers import Tensors, write_gguf, write_safetensors
from oracles.files import hollow
from oracles.flux2 import Flux2
from oracles.naming import entries
from oracles.network import Network, distribution, normal
from oracles.networks import PUBLISHED
from oracles.storage import FLOATS, encode
from oracles.z_image import ZImage

# A prime count of blocks, so that the rows of a matrix differ.
POOL_SHAPE = (4099, 256)
TYPES = ["bf16", "f16", "q8_0", "q4_0", "q4_k", "q6_k"]


@cache
def pool(type_name: str, mean: float, deviation: float) -> bytes | memoryview:
    return encode(normal("pool", POOL_SHAPE, mean, deviation), type_name)[0].data


def random_tensors(network: Network, file_type: str, naming: str) -> Tensors:
    tensors = hollow(network, file_type, naming)
    for name, entry in entries(network, naming).items():
        data = pool(tensors[name].type, *distribution(network, entry.parts[0], entry.shape))
        tensors[name] = replace(tensors[name], data=data)
    return tensors


def write(stem: Path, network: Network, file_type: str, naming: str = "native") -> Path:
    if file_type in FLOATS:
        tensors = random_tensors(network, file_type, naming)
        return write_safetensors(stem.with_suffix(".safetensors"), tensors)
    tensors = random_tensors(network, file_type, "llama.cpp" if network.kind == "qwen3" else naming)
    return write_gguf(stem.with_suffix(".gguf"), tensors, network.gguf_metadata())


def shortened(network: ZImage | Flux2, layers: int) -> ZImage | Flux2:
    if isinstance(network, ZImage):
        return replace(network, layers=layers)
    share = network.double_blocks / (network.double_blocks + network.single_blocks)
    double = max(round(layers * share), 1)
    return replace(network, double_blocks=double, single_blocks=max(layers - double, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=PUBLISHED)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--type", choices=TYPES, default="bf16", help="of the large weights")
    parser.add_argument("--encoder-type", choices=TYPES, help="if not the same")
    parser.add_argument("--layers", type=int, help="of the diffusion model; all by default")
    options = parser.parse_args()
    if options.layers is not None and options.layers < 1:
        parser.error("--layers must be at least 1")

    family, folder = PUBLISHED[options.model], options.folder
    folder.mkdir(parents=True, exist_ok=True)
    diffusion = shortened(family.diffusion, options.layers) if options.layers else family.diffusion
    encoder_type = options.encoder_type or options.type
    encoder_name = f"qwen3-{family.encoder.width}-{encoder_type}"
    vae_name, vae_naming = ("ae", "native")
    if isinstance(diffusion, Flux2):
        vae_name, vae_naming = ("flux2-vae", "diffusers")
    print(
        "--diffusion-model",
        write(folder / f"{options.model}-{options.type}", diffusion, options.type.upper()),
        "--llm",
        write(folder / encoder_name, family.encoder, encoder_type.upper()),
        "--vae",
        write(folder / vae_name, family.vae, "F32", vae_naming),
    )


if __name__ == "__main__":
    main()
