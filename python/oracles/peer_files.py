"""What stable-diffusion.cpp makes of LoRAs and of converted files. To record it anew:

PYTHONPATH=python python -m oracles.peer_files PATH/TO/sd-cli
"""

import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

from . import peer
from .adapters import COMFY, KOHYA, PEFT, Style, seeded_adapter
from .containers import write_safetensors
from .files import FamilyFiles
from .network import Weights, normal
from .recording import Cases, Recording
from .storage import store

PUMICE = Path(__file__).parents[2] / os.environ.get("PUMICE_BUILD", "build") / "pumice"

COMMON = shlex.split("-W 48 -H 32 --steps 3 --cfg-scale 1 --scheduler simple")
PROMPT = "a lovely cat"
BLOCKS = r"(blocks|layers|refiner)\.\d"

# Each case's adapters, as kind, style and strength.
ADAPTED: dict[str, list[tuple[str, Style, float]]] = {
    "kohya": [("lora", KOHYA, 1.0)],
    "peft": [("lora", PEFT, 0.7)],
    "lokr": [("lokr", COMFY, 1.0)],
    "loha-diff": [("loha", COMFY, 0.8), ("diff", COMFY, -0.6)],
}
# The peer leaves out part of these.
UNREAD = ["z-image-turbo.kohya", "klein-4b.peft"]
# The files that go into one, and its type.
CONVERTED = {
    "alone": (["diffusion"], "q8_0"),
    "together": (["diffusion", "encoder", "vae"], "f32"),
}
TYPES = "f16 bf16 q8_0 q6_K q5_K q5_1 q5_0 q4_K q4_1 q4_0 q3_K q2_K".split()
FLAGS = {"diffusion": "--diffusion-model", "encoder": "--llm", "vae": "--vae"}


def adapted_flags(files: FamilyFiles, case: str, folder: Path) -> list[str]:
    prompt = PROMPT
    for i, (kind, style, strength) in enumerate(ADAPTED[case]):
        name = f"{files.diffusion.path.stem}-{case}{i}"
        adapter = seeded_adapter(files.diffusion.network, kind, style, name, BLOCKS)
        adapter.write(folder / f"{name}.safetensors")
        prompt += f"<lora:{name}:{strength}>"
    return [*files.flags(), *COMMON, "--lora-model-dir", f"{folder}/.", "-p", prompt]


def converted_flags(files: FamilyFiles, case: str, folder: Path) -> list[str]:
    """The file lies outside the recorded ones, since a quantiser may round otherwise elsewhere."""
    roles, type_name = CONVERTED[case]
    path = folder / case / f"{files.diffusion.path.stem}.gguf"
    inputs = [word for role in roles for word in (FLAGS[role], getattr(files, role).path)]
    command = [PUMICE, "convert", *inputs, "--type", type_name, "-o", path]
    subprocess.run(command, check=True, capture_output=True)
    model = files.flags(diffusion=path) if len(roles) == 1 else ["-m", str(path)]
    return [*model, *COMMON, "-p", PROMPT]


def cases_of(families: dict[str, FamilyFiles], folder: Path) -> Cases:
    cases: dict[str, list[str]] = {}
    for model, files in families.items():
        read = [case for case in ADAPTED if f"{model}.{case}" not in UNREAD]
        cases |= {f"{model}.{case}": adapted_flags(files, case, folder) for case in read}
        cases |= {f"{model}.{case}": converted_flags(files, case, folder) for case in CONVERTED}
    return cases


RECORDING = Recording("peer_files", lambda folder: cases_of(peer.write_files(folder), folder))
CONVERTER = RECORDING.folder / "converter.json"


def specimens() -> Weights:
    """Weights with a normal distribution, and with the long tails of trained ones."""
    shape = (64, 1024)
    bell = normal("bell", shape, 0, 0.02)
    return {"bell.weight": bell, "tails.weight": bell * np.exp(normal("tails", shape, 0, 0.7))}


def read_gguf(path: Path) -> dict[str, tuple[str, np.ndarray]]:
    """Each tensor's type and values, by the gguf package."""
    return {
        t.name: (t.tensor_type.name, gguf.dequantize(t.data, t.tensor_type).ravel())
        for t in gguf.GGUFReader(path).tensors
    }


def converter_errors(command: list[str], folder: Path) -> dict[str, dict[str, float]]:
    """For each type and specimen, the relative root mean square."""
    source = write_safetensors(folder / "specimens.sft", store(specimens(), "F32").tensors)
    errors = {}
    for type_name in TYPES:
        path = folder / f"{type_name}.gguf"
        flags = ["-m", str(source), "--type", type_name, "-o", str(path)]
        subprocess.run([*command, *flags], check=True, capture_output=True)
        found = read_gguf(path)
        assert {kind for kind, _ in found.values()} == {type_name.upper()}
        errors[type_name] = {
            name: math.sqrt(((found[name][1] - v.ravel()) ** 2).sum() / (v**2).sum())
            for name, v in specimens().items()
        }
    return errors


def converted_types(command: list[str], files: FamilyFiles, folder: Path) -> list[str]:
    """The matrices and filters that a type and two rules reach, each with what it becomes."""
    path = folder / "rules.gguf"
    flags = ["--diffusion-model", str(files.diffusion.path), "--vae", str(files.vae.path)]
    flags += ["--type", "q4_K", "--tensor-type-rules", r"^vae\.decoder.mid=f16,qkv|_in\.=q8_0"]
    subprocess.run([*command, *flags, "-o", str(path)], check=True, capture_output=True)
    return sorted(
        f"{t.name} {t.tensor_type.name}"
        for t in gguf.GGUFReader(path).tensors
        if (t.shape > 1).sum() > 1 and t.tensor_type.name != "F32" and "vae.encoder" not in t.name
    )


def record_converter(sd_cli: str) -> None:
    command = [sd_cli, "-M", "convert"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        families = peer.write_files(folder)
        found = {
            "errors": converter_errors(command, folder),
            "types": {m: converted_types(command, f, folder) for m, f in families.items()},
        }
    CONVERTER.write_text(json.dumps(found, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    RECORDING.main()
    record_converter(sys.argv[1])
