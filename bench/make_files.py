"""Writes a model's files at true size with random weights, to time programs that load them.

Prints the flags that name the files, which pumice and stable-diffusion.cpp both take.
"""

import argparse
import re
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

from cases import MODELS, Case, file_flags
from oracles import clip, flux1, qwen3_vl, stable_diffusion, t5
from oracles.containers import Tensor, Tensors, write_gguf, write_safetensors
from oracles.files import hollow, prefixed
from oracles.flux2 import Flux2
from oracles.flux3 import Flux3
from oracles.krea2 import Krea2
from oracles.naming import entries
from oracles.network import Network, distribution, normal
from oracles.networks import PUBLISHED
from oracles.qwen_image import QwenImage
from oracles.storage import FLOATS, encode
from oracles.wan_autoencoder import QwenImageAutoencoder, WanAutoencoder
from oracles.z_image import ZImage

# A prime count of blocks, so that the rows of a matrix differ.
POOL_SHAPE = (4099, 256)
TYPES = ["bf16", "f16", "q8_0", "q4_0", "q4_k", "q6_k", "mxfp4"]


@cache
def pool(type_name: str, mean: float, deviation: float) -> bytes | memoryview:
    return encode(normal("pool", POOL_SHAPE, mean, deviation), type_name)[0].data


def random_tensors(network: Network, file_type: str, naming: str) -> Tensors:
    tensors = hollow(network, file_type, naming)
    for name, entry in entries(network, naming).items():
        data = pool(tensors[name].type, *distribution(network, entry.parts[0], entry.shape))
        tensors[name] = replace(tensors[name], data=data)
    return tensors


def write_tensors(stem: Path, tensors: Tensors, file_type: str, metadata: dict[str, Any]) -> Path:
    if file_type in FLOATS:
        return write_safetensors(stem.with_suffix(".safetensors"), tensors)
    return write_gguf(stem.with_suffix(".gguf"), tensors, metadata)


def write(stem: Path, network: Network, file_type: str, naming: str = "native") -> Path:
    tensors = random_tensors(
        network, file_type, naming if file_type in FLOATS else network.gguf_naming
    )
    if file_type not in FLOATS:  # llama.cpp keeps a vision tower in another file
        tensors = {name: t for name, t in tensors.items() if not name.startswith(("v.", "mm."))}
    return write_tensors(stem, tensors, file_type, network.gguf_metadata())


def shortened(network: Network, layers: int) -> Network:
    if not layers:
        return network
    if isinstance(network, ZImage | Krea2 | QwenImage):
        return replace(network, layers=layers)
    if isinstance(network, Flux3):
        return replace(network, single_blocks=layers)
    assert isinstance(network, Flux2 | flux1.Flux1)
    share = network.double_blocks / (network.double_blocks + network.single_blocks)
    double = max(round(layers * share), 1)
    return replace(network, double_blocks=double, single_blocks=max(layers - double, 1))


def network_named(name: str) -> Network:
    networks: dict[str, Network] = {
        **{model: family.diffusion for model, family in PUBLISHED.items()},
        "flux1-schnell": flux1.SCHNELL,
        "flux3": Flux3(),
        "krea2-turbo": Krea2(),
        "qwen-image": QwenImage(),
        "qwen3-4b": PUBLISHED["z-image-turbo"].encoder,
        "qwen3-8b": PUBLISHED["klein-9b"].encoder,
        "qwen3-vl-4b": qwen3_vl.QWEN3_VL_4B,
        "qwen3-vl-8b": qwen3_vl.QWEN3_VL_8B,
        "clip_l": clip.CLIP_L,
        "t5xxl": t5.T5_XXL,
        "ae": PUBLISHED["z-image-turbo"].vae,
        "flux2-vae": PUBLISHED["klein-4b"].vae,
        "wan-vae": WanAutoencoder(),
        "qwen-image-vae": QwenImageAutoencoder(),
    }
    return networks[name]


def usual_naming(network: Network) -> str:
    return "diffusers" if network == PUBLISHED["klein-4b"].vae else "native"


def write_named(stem: Path, name: str, file_type: str, layers: int) -> Path:
    """A U-Net is always whole, and in one checkpoint with the rest of its model."""
    if file_type not in [*TYPES, "f32"]:
        raise ValueError(f"there is no type '{file_type}'; there are {', '.join(TYPES)}")
    file_type = file_type.upper()
    if name in stable_diffusion.PUBLISHED:
        tensors: Tensors = {}
        for part in stable_diffusion.PUBLISHED[name].parts().values():
            tensors |= prefixed(part.prefix, random_tensors(part.network, file_type, part.naming))
        return write_tensors(stem, tensors, file_type, {})
    network = shortened(network_named(name), layers)
    return write(stem, network, file_type, usual_naming(network))


def write_lora(path: Path, name: str, rank: int) -> Path:
    """On each matrix of the blocks' attention and MLPs, under diffusers' names."""
    tensors = {}
    for key, entry in entries(network_named(name), "diffusers").items():
        if (
            len(entry.shape) == 2
            and re.search(r"\.\d+\.", key)
            and not re.search("modul|norm|embed", key)
        ):
            module = f"transformer.{key.removesuffix('.weight')}"
            data = pool("BF16", 0.0, 0.01)
            tensors[f"{module}.lora_A.weight"] = Tensor("BF16", (rank, entry.shape[1]), data)
            tensors[f"{module}.lora_B.weight"] = Tensor("BF16", (entry.shape[0], rank), data)
    return write_safetensors(path, tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--type", choices=TYPES, default="bf16", help="of the large weights")
    parser.add_argument("--encoder-type", choices=TYPES, default="", help="if not the same")
    parser.add_argument("--layers", type=int, help="of the diffusion model; all by default")
    options = parser.parse_args()
    if options.layers is not None and options.layers < 1:
        parser.error("--layers must be at least 1")
    options.folder.mkdir(parents=True, exist_ok=True)
    case = Case(options.model, options.type, options.encoder_type, layers=options.layers or 0)
    print(*file_flags(case, options.folder))


if __name__ == "__main__":
    main()
