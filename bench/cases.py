"""What is timed, and the random files for it."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

PROMPT = "a lovely cat"
SEED = 42


@dataclass(frozen=True)
class Model:
    steps: int
    scheduler: str  # its authors', or the nearest that every program has
    files: dict[str, str]  # the other networks' flags and names


KLEIN_VAE = {"--vae": "flux2-vae"}
MODELS = {
    "z-image-turbo": Model(8, "simple", {"--llm": "qwen3-4b", "--vae": "ae"}),
    "klein-4b": Model(4, "flux2", {"--llm": "qwen3-4b", **KLEIN_VAE}),
    "klein-9b": Model(4, "flux2", {"--llm": "qwen3-8b", **KLEIN_VAE}),
    "flux1-schnell": Model(4, "simple", {"--clip_l": "clip_l", "--t5xxl": "t5xxl", "--vae": "ae"}),
    "flux3": Model(16, "simple", {"--llm": "qwen3-vl-4b", **KLEIN_VAE}),
    "krea2-turbo": Model(8, "simple", {"--llm": "qwen3-vl-4b", "--vae": "wan-vae"}),
    "qwen-image": Model(40, "simple", {"--llm": "qwen3-vl-8b", "--vae": "qwen-image-vae"}),
    "sdxl": Model(20, "discrete", {}),
    "sd1": Model(20, "discrete", {}),
}


@dataclass(frozen=True)
class Case:
    model: str
    type: str
    encoder_type: str = ""  # the same if empty
    size: int = 1024
    layers: int = 0  # all if 0
    steps: int = 0  # the model's if 0
    device: str = ""
    tier: str = ""
    mask: str = ""
    threads: int = 0  # each program's default if 0
    precision: str = "auto"

    @property
    def step_count(self) -> int:
        return self.steps or MODELS[self.model].steps

    def label(self) -> str:
        parts = [
            f"{self.model} {self.type} {self.size}x{self.size}",
            self.layers and f"depth {self.layers}",
            f"{self.step_count} steps",
            self.encoder_type and f"encoder {self.encoder_type}",
            self.device,
            self.tier and f"tier {self.tier}",
            self.mask and f"no {self.mask}",
            self.threads and f"{self.threads} threads",
            self.precision != "auto" and self.precision,
        ]
        return ", ".join(str(part) for part in parts if part)

    def in_f32(self) -> "Case":
        return replace(self, device="cpu", tier="", mask="bf16", precision="exact")


def model_file(folder: Path, name: str, file_type: str, layers: int = 0) -> Path:
    """Writes it if it is not in `folder` yet."""
    stem = "-".join(filter(None, [name, file_type, f"depth{layers}" if layers else ""]))
    if not any(folder.glob(f"{stem}.*")):
        import make_files  # only when a file is missing, since PyTorch takes seconds to load

        with TemporaryDirectory(dir=folder) as scratch:
            path = make_files.write_named(Path(scratch, stem), name, file_type or "f32", layers)
            os.replace(path, folder / path.name)
    return next(folder.glob(f"{stem}.*"))


def file_flags(case: Case, folder: Path) -> list[str]:
    others = MODELS[case.model].files
    paths = {
        "--diffusion-model" if others else "-m": model_file(
            folder, case.model, case.type, case.layers
        )
    }
    for flag, name in others.items():
        paths[flag] = model_file(
            folder, name, "" if flag == "--vae" else case.encoder_type or case.type
        )
    return [str(word) for pair in paths.items() for word in pair]
