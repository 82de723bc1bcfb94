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
    scheduler: str  # its authors', so that every program draws the same picture
    encoder: str
    vae: str
    vae_naming: str


MODELS = {
    "z-image-turbo": Model(8, "simple", "qwen3-4b", "ae", "native"),
    "klein-4b": Model(4, "flux2", "qwen3-4b", "flux2-vae", "diffusers"),
    "klein-9b": Model(4, "flux2", "qwen3-8b", "flux2-vae", "diffusers"),
}


@dataclass(frozen=True)
class Case:
    model: str
    type: str
    encoder_type: str  # the same if empty
    size: int
    layers: int  # all if 0
    steps: int  # the model's if 0
    device: str
    tier: str
    mask: str
    threads: int  # each program's default if 0
    precision: str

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


def write_file(case: Case, flag: str, stem: Path) -> None:
    # Imported only when a file is missing, since PyTorch takes seconds to load.
    import make_files

    family = make_files.PUBLISHED[case.model]
    diffusion = family.diffusion
    if case.layers:
        diffusion = make_files.shortened(diffusion, case.layers)
    network, file_type, naming = {
        "--diffusion-model": (diffusion, case.type, "native"),
        "--llm": (family.encoder, case.encoder_type or case.type, "native"),
        "--vae": (family.vae, "f32", MODELS[case.model].vae_naming),
    }[flag]
    if file_type not in [*make_files.TYPES, "f32"]:
        raise ValueError(f"there is no type '{file_type}'; there are {', '.join(make_files.TYPES)}")
    with TemporaryDirectory(dir=stem.parent) as scratch:
        path = make_files.write(Path(scratch, stem.name), network, file_type.upper(), naming)
        os.replace(path, stem.with_name(path.name))


def file_flags(case: Case, folder: Path) -> list[str]:
    """Writes those of the three files that are not in `folder` yet."""
    model = MODELS[case.model]
    depth = f"-depth{case.layers}" if case.layers else ""
    stems = {
        "--diffusion-model": f"{case.model}-{case.type}{depth}",
        "--llm": f"{model.encoder}-{case.encoder_type or case.type}",
        "--vae": model.vae,
    }
    flags = []
    for flag, stem in stems.items():
        if not any(folder.glob(f"{stem}.*")):
            write_file(case, flag, folder / stem)
        flags += [flag, str(next(folder.glob(f"{stem}.*")))]
    return flags
