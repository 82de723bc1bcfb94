"""Logits that llama.cpp computed from seeded files. To compute them anew:

PYTHONPATH=python python -m oracles.language_peer PROGRAM VERSION

`PROGRAM FILE OUT ID...` calls llama.cpp's library on the CPU, and writes to OUT the f32 logits
that follow each token. None of llama.cpp's own programs does that without a vocabulary.
"""

import argparse
import hashlib
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from .language_gguf import Layout, write_model
from .language_models import SMALL, seeded_weights, text

FOLDER = Path(__file__).parents[2] / "tests" / "data" / "language"
MANIFEST = FOLDER / "manifest.json"

LENGTH = 77
POSITIONS = [0, 5, 30, 76]

# In F32, because it rounds activations to the type of the weights.
CASES = {
    "llama": (SMALL["llama"], Layout()),
    "qwen3": (SMALL["qwen3"], Layout()),
    "qwen3-yarn": (SMALL["qwen3-yarn"], Layout()),
    "qwen3moe": (SMALL["qwen3moe"], Layout(shards=3)),
    "gpt-oss": (SMALL["gpt-oss"], Layout()),
    "qwen3next": (SMALL["qwen3next"], Layout()),
    "qwen3next-early": (
        SMALL["qwen3next"],
        Layout(has_early_delta_net=True, has_fused_experts=True),
    ),
    "qwen35": (SMALL["qwen35"], Layout()),
    "qwen35-merged": (SMALL["qwen35"], Layout(has_merged_delta_net=True)),
    "qwen35moe": (SMALL["qwen35moe"], Layout(has_draft_layer=True, has_fused_experts=True)),
}


def write_case(folder: Path, case: str) -> Path:
    model, layout = CASES[case]
    return write_model(folder / "model", model, seeded_weights(model), layout)[0]


def digest(folder: Path) -> str:
    shards = sorted(folder.glob("*.gguf"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in shards)).hexdigest()


def stored_logits(case: str) -> np.ndarray:
    """A row for each of POSITIONS."""
    return np.load(FOLDER / f"{case}.npy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("version", help="of llama.cpp, for the record")
    options = parser.parse_args()
    FOLDER.mkdir(exist_ok=True)
    digests = {}
    for case, (model, _) in CASES.items():
        with tempfile.TemporaryDirectory() as name:
            folder, ids = Path(name), map(str, text(model, LENGTH))
            path = write_case(folder, case)
            subprocess.run([options.program.resolve(), path, folder / "out", *ids], check=True)
            rows = np.fromfile(folder / "out", "<f4").reshape(LENGTH, model.vocabulary)
            np.save(FOLDER / f"{case}.npy", rows[POSITIONS])
            digests[case] = digest(folder)
    manifest = {"version": options.version, "positions": POSITIONS, "sha256": digests}
    MANIFEST.write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
