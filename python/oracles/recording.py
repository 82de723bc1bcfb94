"""Keeps the pictures that stable-diffusion.cpp draws from seeded files, in tests/data."""

import argparse
import hashlib
import json
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Cases = Mapping[str, Sequence[str]]  # each one's flags


def digests(folder: Path) -> dict[str, str]:
    return {
        path.name: hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted([*folder.glob("*.safetensors"), *folder.glob("*.gguf")])
    }


@dataclass(frozen=True)
class Recording:
    name: str  # of its folder
    write: Callable[[Path], Cases]  # puts the cases' files into a folder

    @property
    def folder(self) -> Path:
        return Path(__file__).parents[2] / "tests" / "data" / self.name

    def pictures(self, case: str) -> list[Path]:
        return sorted(self.folder.glob(f"{case}.*.png"))

    def manifest(self, folder: Path, cases: Cases) -> dict[str, dict[str, str]]:
        commands = {
            case: shlex.join(["sd-cli", *(word.removeprefix(f"{folder}/") for word in words)])
            for case, words in ((case, arguments(case, flags)) for case, flags in cases.items())
        }
        return {"sha256": digests(folder), "commands": commands}

    def check(self, folder: Path, cases: Cases) -> Cases:
        """That the files and flags are those that were recorded."""
        recorded = json.loads((self.folder / "manifest.json").read_text(encoding="utf-8"))
        del recorded["version"]
        assert self.manifest(folder, cases) == recorded, f"record {self.name} anew"
        return cases

    def main(self) -> None:
        parser = argparse.ArgumentParser(description=f"Draws the pictures of {self.name} anew.")
        parser.add_argument("sd_cli", type=Path)
        program = parser.parse_args().sd_cli.resolve()
        version = subprocess.check_output([program, "--version"], text=True).strip()
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            cases = self.write(folder)
            for case, flags in cases.items():
                subprocess.run([program, *arguments(case, flags)], cwd=folder, check=True)
            self.folder.mkdir(exist_ok=True)
            for picture in self.folder.glob("*.png"):
                picture.unlink()
            for picture in (path for case in cases for path in folder.glob(f"{case}.*.png")):
                (self.folder / picture.name).write_bytes(picture.read_bytes())
            text = json.dumps(
                {"version": version, **self.manifest(folder, cases)}, indent=2, ensure_ascii=False
            )
        (self.folder / "manifest.json").write_text(text + "\n", encoding="utf-8")


def arguments(case: str, flags: Sequence[str]) -> list[str]:
    return [*flags, "-t", "1", "--disable-image-metadata", "-o", f"{case}.%d.png"]
