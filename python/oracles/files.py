"""A network, or a family of three, in the files that people have."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf

from . import vocabulary
from .containers import Tensor, Tensors, write_gguf, write_safetensors
from .naming import entries, renamed, restored
from .network import Network, Weights, seeded_weights
from .networks import Family
from .outliers import planted_weights
from .qwen3 import Qwen3
from .storage import QUANTISED, Stored, store, type_of

DIFFUSION_PREFIX = "model.diffusion_model."


def stored(
    network: Network, file_type: str = "BF16", naming: str = "native", planted: bool = False
) -> Stored:
    weights = planted_weights(network) if planted else seeded_weights(network)
    return store(renamed(network, naming, weights), file_type)


def hollow(network: Network, file_type: str, naming: str) -> Tensors:
    """Names, types and shapes without data."""
    return {
        name: Tensor(type_of(name, entry.shape, file_type), entry.shape)
        for name, entry in entries(network, naming).items()
    }


def prefixed(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor for name, tensor in tensors.items()}


def gguf_vocabulary(network: Qwen3) -> dict[str, Any]:
    tokens = vocabulary.tokens()
    filler = [f"[PAD{i}]" for i in range(len(tokens), network.vocabulary)]
    kinds = (
        dict.fromkeys(vocabulary.ADDED, gguf.TokenType.USER_DEFINED)
        | dict.fromkeys(vocabulary.SPECIAL, gguf.TokenType.CONTROL)
        | dict.fromkeys(filler, gguf.TokenType.UNUSED)
    )
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": tokens + filler,
        "tokenizer.ggml.token_type": [
            int(kinds.get(token, gguf.TokenType.NORMAL)) for token in tokens + filler
        ],
        "tokenizer.ggml.merges": [" ".join(pair) for pair in vocabulary.merges()],
    }


@dataclass(frozen=True, eq=False)
class NetworkFile:
    network: Network
    path: Path
    weights: Weights  # as the file holds them, under the reference's names
    planted: bool


def write_network(
    stem: Path, network: Network, file_type: str = "BF16", naming: str = "", planted: bool = False
) -> NetworkFile:
    """Quantised types go into GGUF and the others into safetensors, under their usual names."""
    is_gguf = file_type in QUANTISED
    naming = naming or (network.gguf_naming if is_gguf else "native")
    content = stored(network, file_type, naming, planted)
    if is_gguf:
        path = write_gguf(Path(f"{stem}.gguf"), content.tensors, network.gguf_metadata())
    else:
        path = write_safetensors(Path(f"{stem}.safetensors"), content.tensors, content.metadata)
    return NetworkFile(network, path, restored(network, naming, content.values), planted)


@dataclass(frozen=True)
class FamilyFiles:
    diffusion: NetworkFile
    encoder: NetworkFile
    vae: NetworkFile

    def flags(self, **others: Path) -> list[str]:
        """For `pumice image` and sd-cli, with `others` in place of the files of those names."""
        flags = {"diffusion": "--diffusion-model", "encoder": "--llm", "vae": "--vae"}
        paths = {role: getattr(self, role).path for role in flags} | others
        return [word for role, path in paths.items() for word in (flags[role], str(path))]


def write_family(
    folder: Path, name: str, family: Family, file_type: str = "BF16", planted: bool = False
) -> FamilyFiles:
    """The diffusion model is called `name`, which decides the default steps and CFG."""
    folder.mkdir(parents=True, exist_ok=True)
    if family.encoder.vocabulary < Qwen3.vocabulary:
        (folder / "tokenizer.json").write_text(vocabulary.tokenizer_json(), encoding="utf-8")
    vae_type = file_type if file_type in ("F32", "F16") else "BF16"
    return FamilyFiles(
        write_network(folder / name, family.diffusion, file_type, planted=planted),
        write_network(folder / "qwen3", family.encoder, file_type, planted=planted),
        write_network(folder / "ae", family.vae, vae_type, planted=planted),
    )
