"""Times pumice and the peers that are installed on the same random files, and prints one table.

stable-diffusion.cpp is the program that SD_CLI names, or else `sd-cli` on the path.
"""

import argparse
import json
import math
import os
import re
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass, fields, replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from cases import MODELS, Case, file_flags
from chart import write_text
from contenders import Contender, Diffusers, Pumice, RunFailed, StableDiffusionCpp

BUILD = Path(__file__).parents[1] / os.environ.get("PUMICE_BUILD", "build")
ERROR_STEPS = 2

GPU_DEFAULTS = {"type": ["bf16", "q8_0"], "size": 1024, "layers": 0, "steps": 0, "error_size": 128}
CPU_DEFAULTS = {"type": ["q8_0"], "size": 256, "layers": 2, "steps": 3, "error_size": 64}


@dataclass(frozen=True)
class Result:
    step_ms: float | None = None
    decode_ms: float | None = None
    process_s: float | None = None
    psnr_db: float | None = None
    failure: str = ""


def psnr(path: Path, wanted: Path) -> float:
    """Identical pictures count as differing by one level in one value, to stay finite."""
    ours, theirs = (np.asarray(Image.open(p).convert("RGB"), np.float64) for p in (path, wanted))
    return 10 * math.log10(255**2 * ours.size / max(((ours - theirs) ** 2).sum(), 1))


class Bench:
    def __init__(self, options: argparse.Namespace, pumice: Contender, scratch: Path) -> None:
        self.options, self.pumice, self.scratch = options, pumice, scratch
        self.results: dict[tuple[str, Case], Result] = {}
        self.references: dict[Case, Path] = {}

    def reference(self, case: Case, files: list[str]) -> Path:
        if case not in self.references:
            path = self.scratch / f"f32-{len(self.references)}.png"
            self.pumice.run(case, files, path)
            self.references[case] = path
        return self.references[case]

    def error(self, contender: Contender, case: Case, files: list[str]) -> float:
        small = replace(case, size=self.options.error_size, steps=ERROR_STEPS)
        picture = self.scratch / "small.png"
        picture.unlink(missing_ok=True)
        contender.run(small, files, picture)
        return psnr(picture, self.reference(small.in_f32(), files))

    def times(self, contender: Contender, case: Case, files: list[str]) -> Result:
        picture = self.scratch / "timed.png"
        # Diffusers' process would time the loader of run_diffusers.py, which no user has.
        if self.options.once or isinstance(contender, Diffusers):
            run = contender.run(case, files, picture, count=2)
            return Result(run.step_ms, run.decode_ms)
        # This fills the caches of files and shaders, and its second decode is a warm one.
        warm = contender.run(replace(case, steps=1), files, picture, count=2)
        run = contender.run(case, files, picture)
        return Result(run.step_ms, warm.decode_ms, run.process_s)

    def measure(self, contender: Contender, case: Case) -> Result:
        if contender is not self.pumice:
            case = replace(case, precision="auto")
        key = contender.name, case
        if key not in self.results:
            files, result = file_flags(case, self.options.folder), Result()
            try:
                result = self.times(contender, case, files)
                if self.options.error_size:
                    result = replace(result, psnr_db=self.error(contender, case, files))
            except RunFailed as failure:
                print(f"{contender.name} failed: {failure}", file=sys.stderr)
                result = replace(result, failure=str(failure))
            self.results[key] = result
        return self.results[key]


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(options: argparse.Namespace) -> None:
    print("Random weights of the true shapes. Beside a peer's time is its ratio to pumice's.")
    headings = ["Case", "Program", "Step, ms", "Decode, ms", "Process, s"]
    if side := options.error_size:
        print(
            f"PSNR is against pumice's f32 path on the CPU, at {side}x{side}, {ERROR_STEPS} steps."
        )
        headings.append("PSNR, dB")
    print()
    print_row(headings)
    print_row(["---", "---"] + ["--:"] * (len(headings) - 2))


def cells_of(result: Result, ours: Result | None, has_error: bool) -> list[str]:
    columns = {"step_ms": 0, "decode_ms": 0, "process_s": 1} | ({"psnr_db": 1} if has_error else {})
    cells = []
    for name, digits in columns.items():
        value, base = getattr(result, name), getattr(ours, name, None)
        if value is None:
            cells.append("failed" if result.failure else "")
        elif base and name != "psnr_db":
            cells.append(f"{value:.{digits}f} ({value / base:.2f}x)")
        else:
            cells.append(f"{value:.{digits}f}")
    return cells


def device_kinds(pumice: Path) -> list[tuple[str, str]]:
    """Names and kinds, with the default device first."""
    lines = subprocess.check_output([pumice, "devices"], text=True).splitlines()
    lines.sort(key=lambda line: not line.endswith("(default)"))
    return re.findall(r"^(\w+) +((?:\w+ )?[CG]PU) ", "\n".join(lines), re.MULTILINE)


def fill_defaults(options: argparse.Namespace) -> None:
    devices = [d for d in device_kinds(options.pumice) if d[0].startswith(options.device)]
    if not devices:
        raise ValueError(f"there is no device '{options.device}'; see `pumice devices`")
    options.device, kind = devices[0]
    for name, value in (GPU_DEFAULTS if kind == "discrete GPU" else CPU_DEFAULTS).items():
        if getattr(options, name) is None:
            setattr(options, name, value)


def changed(case: Case, changes: str) -> Case:
    for change in changes.split():
        name, _, text = change.replace("encoder-type", "encoder_type").partition("=")
        if name not in asdict(case):
            raise ValueError(f"--case has no '{name}'; it has {', '.join(asdict(case))}")
        case = replace(case, **{name: type(getattr(case, name))(text)})
    return case


def cases_of(options: argparse.Namespace) -> list[Case]:
    common = {field.name: getattr(options, field.name) for field in fields(Case)}
    typed = [Case(**common | {"type": name}) for name in options.type]
    cases = list(dict.fromkeys(changed(c, text) for text in options.case or [""] for c in typed))
    for case in cases:
        if case.model not in MODELS:
            raise ValueError(f"there is no model '{case.model}'; there are {', '.join(MODELS)}")
        if case.step_count < 2:
            raise ValueError("timing takes at least 2 steps, since the first is left out")
        if case.layers < 0:
            raise ValueError("the number of layers cannot be negative")
        if case.size < 16 or case.size % 16 or options.error_size % 16:
            raise ValueError("sizes must be multiples of 16")
    return cases


def find_peers(options: argparse.Namespace) -> list[Contender]:
    peers: list[Contender] = []
    named = os.environ.get("SD_CLI")
    program = None if options.no_sd_cpp else shutil.which(named or "sd-cli")
    if program:
        peers.append(StableDiffusionCpp("stable-diffusion.cpp", [program], options.timeout))
    elif named and not options.no_sd_cpp:
        raise ValueError(f"SD_CLI names {named}, which is not a program")
    elif not options.no_sd_cpp:
        print("No sd-cli is on the path or named by SD_CLI.", file=sys.stderr)
    if options.diffusers and find_spec("torch") and find_spec("diffusers"):
        name = "diffusers, compiled" if options.compile else "diffusers"
        peers.append(
            Diffusers(name, Diffusers.SCRIPT + ["--compile"] * options.compile, options.timeout)
        )
    elif options.diffusers:
        print("PyTorch or diffusers is not installed.", file=sys.stderr)
    return peers


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument_group(
        "the case; defaults are a discrete GPU's, then others'"
    ).add_argument
    add("--model", choices=MODELS, default="z-image-turbo")
    add("--type", nargs="+", help="of the large weights, a case each (bf16 q8_0; q8_0)")
    add("--encoder-type", default="", help="if not the same")
    add("--size", type=int, help="of the square picture (1024; 256)")
    add("--layers", type=int, help="of the diffusion model; 0 is all (0; 2)")
    add("--steps", type=int, help="0 is the model's (0; 3)")
    add("--device", default="", help="as `pumice devices` names it (the best)")
    add("--tier", default="", help="the highest to use; a Vulkan tier binds sd-cli too")
    add("--mask", default="", help="features to leave unused, as in bf16")
    add("--threads", type=int, default=0)
    add("--precision", choices=["auto", "exact", "fast"], default="auto")
    add("--case", action="append", help="changes to these, as in 'type=q4_0 tier=dot'; repeats")
    add = parser.add_argument_group("the run").add_argument
    add("--error-size", type=int, help="of the pictures compared; 0 for no error column (128; 64)")
    add("--once", action="store_true", help="one run of two pictures, and no whole-process time")
    add("--no-sd-cpp", action="store_true", help="leave stable-diffusion.cpp out")
    add("--diffusers", action="store_true", help="run diffusers too, on the bf16 cases")
    add("--compile", action="store_true", help="give diffusers' transformer to torch.compile")
    add("--timeout", type=float, default=1800, help="seconds for one run (1800)")
    add("--folder", type=Path, default=BUILD / "bench", help="keeps the files (build/bench)")
    add("--pumice", type=Path, default=BUILD / "pumice", help="the program (build/pumice)")
    add("--json", type=Path, help="also write the rows here, as chart.py reads them")
    return parser


def compare(options: argparse.Namespace, scratch: Path) -> bool:
    """Returns whether every run succeeded."""
    fill_defaults(options)
    cases, peers = cases_of(options), find_peers(options)
    pumice = Pumice("pumice", [str(options.pumice)], options.timeout)
    bench = Bench(options, pumice, scratch)
    rows: list[dict[str, object]] = []
    options.folder.mkdir(parents=True, exist_ok=True)
    print_heading(options)
    for case in cases:
        results: dict[str, Result] = {}
        rows.append({"label": case.label(), "case": asdict(case)})
        for contender in [pumice, *(peer for peer in peers if peer.takes(case))]:
            result = bench.measure(contender, case)
            cells = cells_of(result, results.get("pumice"), bool(options.error_size))
            print_row(["" if results else case.label(), contender.name, *cells])
            results[contender.name] = result
            rows[-1] |= {
                "pumice_ms": results["pumice"].step_ms,
                "peer_ms": results.get("stable-diffusion.cpp", Result()).step_ms,
                "programs": {name: asdict(r) for name, r in results.items()},
            }
            if options.json:
                write_text(options.json, json.dumps(rows, indent=2) + "\n")
    return not any(result.failure for result in bench.results.values())


def main() -> None:
    options = make_parser().parse_args()
    options.pumice = options.pumice.absolute()
    try:
        with TemporaryDirectory() as scratch:
            sys.exit(0 if compare(options, Path(scratch)) else 1)
    except (ValueError, OSError) as problem:
        sys.exit(f"compare.py: {problem}")


if __name__ == "__main__":
    main()
