"""Draws under caps on an NVIDIA card, and sets each plan's peak beside the driver's figure.

    python bench/fit.py --folder /dev/shm/models --pumice build/pumice

The card must be otherwise idle, since the figure is nvidia-smi's for the whole of it.
"""

import argparse
import hashlib
import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from cases import PROMPT, Case, file_flags
from contenders import RunFailed, read_run

MIB = 1 << 20


@dataclass(frozen=True)
class Trial:
    type: str
    size: int
    steps: int
    flags: str

    @property
    def label(self) -> str:
        return f"{self.type} {self.size} {self.flags}".strip()


TRIALS = [
    Trial("bf16", 1024, 8, ""),
    Trial("bf16", 1024, 8, "--max-vram 4"),
    Trial("bf16", 1024, 8, "--max-vram 4 --params-backend disk"),
    Trial("q4_0", 2048, 3, ""),
    Trial("q4_0", 2048, 3, "--max-vram 3"),
    Trial("q4_0", 4096, 1, "--max-vram 8"),
]


def run_watched(command: list[str], log: Path) -> tuple[str, float, int]:
    """Returns the output, the seconds, and the most MiB by which the card's memory rose."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "-lms", "5"]
    readings = log.with_suffix(".memory")
    with readings.open("w") as sink, subprocess.Popen(query, stdout=sink) as watcher:
        try:
            time.sleep(0.5)
            start = time.monotonic()
            done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
            seconds = time.monotonic() - start
        finally:
            watcher.terminate()
    log.write_text(done.stdout + done.stderr)
    if done.returncode:
        raise RunFailed(done.stderr.strip().rsplit("\n", 1)[-1])
    used = [int(line) for line in readings.read_text().split()]
    return done.stdout + done.stderr, seconds, max(used) - used[0]


def measure(trial: Trial, pumice: str, folder: Path, device: str) -> str:
    case = Case("z-image-turbo", trial.type, "bf16", trial.size, 0, 0, device, "", "", 0, "auto")
    stem = folder / f"fit {trial.label}".replace(" ", "_")
    picture = stem.with_suffix(".png")
    command = [pumice, "image", *file_flags(case, folder), "-p", PROMPT, "-o", str(picture)]
    command += ["-W", str(trial.size), "-H", str(trial.size), "--steps", str(trial.steps)]
    command += ["--backend", device, "--disable-image-metadata", *trial.flags.split()]
    plan = json.loads(subprocess.check_output([*command, "--dry-run", "--json"], text=True))
    planned = max(stage["peak"] for stage in plan["stages"]) / MIB
    output, seconds, measured = run_watched([*command, "-v"], stem.with_suffix(".log"))
    run = read_run(output, trial.steps, seconds)
    cells = [
        trial.label,
        f"{run.step_ms:.0f}" if run.step_ms else "",
        f"{run.decode_ms:.0f}",
        f"{seconds:.1f}",
        f"{planned:.0f}",
        f"{measured}",
        f"{planned / measured - 1:+.1%}",
        hashlib.sha256(picture.read_bytes()).hexdigest()[:8],
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="for random model files")
    parser.add_argument("--pumice", default="build/pumice")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--only", default="", help="a part of the labels to run")
    chosen = parser.parse_args()
    chosen.folder.mkdir(parents=True, exist_ok=True)
    print("| Z-Image | step ms | decode ms | process s | planned MiB | measured | off by | file |")
    print("|---|---|---|---|---|---|---|---|")
    for trial in TRIALS:
        if chosen.only in trial.label:
            try:
                print(measure(trial, chosen.pumice, chosen.folder, chosen.device), flush=True)
            except (RunFailed, subprocess.SubprocessError) as failure:
                print(f"| {trial.label} | failed: {failure} |", flush=True)


if __name__ == "__main__":
    main()
