"""Times `pumice bench` and llama-bench on the same random files, against pumice's targets.

llama-bench is the program that LLAMA_BENCH names, or else the one on the path. LLAMA_BENCH_CPU may
name a native build for the cases on the CPU. The status is 1 if a run fails, not if a target does.
"""

import argparse
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from chart import write_text
from contenders import GGML_DISABLES, RunFailed
from make_language_file import usual_type, write_published

BUILD = Path(__file__).parents[1] / os.environ.get("PUMICE_BUILD", "build")
LARGEST_FALL = 0.03

PROMPT = "-p 512 -n 0 -ub 2048"
BOTH = "-p 512 -n 128 -ub 2048"
MICRO_BATCHES = "-p 8192 -n 0 -b 8192 -ub 256,512,1024,2048,4096,8192"
CONTEXTS = (4096, 32768, 131072)


@dataclass(frozen=True)
class Case:
    model: str
    name: str
    flags: str  # that both programs take
    prompt_target: float = 0  # pumice's speed over the peer's; 0 for none
    generation_target: float = 0
    type: str = ""
    tier: str = ""  # Vulkan's
    is_on_cpu: bool = False
    is_series: bool = False  # in which no speed may fall below an earlier one
    contexts: tuple[int, ...] = ()  # a run for each, of pumice alone: llama-bench has no -c

    @property
    def label(self) -> str:
        return f"{self.model}/{self.name}"

    @property
    def file(self) -> tuple[str, str]:
        return self.model, self.type or usual_type(self.model)


def headline_cases(model: str) -> list[Case]:
    return [
        Case(model, "main", "-p 512,2048 -n 128 -ub 2048", 1.5, 1.25),
        Case(model, "khr", PROMPT, 1.5, tier="matrix"),
        Case(model, "dot", PROMPT, 1.5, tier="dot"),
        Case(model, "depth", "-p 0 -n 128 -d 32768 -ub 2048", generation_target=1.25),
        Case(model, "micro-batch", MICRO_BATCHES, is_series=True),
        Case(model, "context", PROMPT, is_series=True, contexts=CONTEXTS),
    ]


def cpu_case(model: str) -> Case:
    return Case(model, "cpu", "-p 512 -n 32", 1.3, 1.0, is_on_cpu=True)


CASES = [
    *headline_cases("qwen3moe-30b"),
    cpu_case("qwen3moe-30b"),
    Case("qwen3moe-30b", "q2_k", PROMPT, 1.5, type="q2_k"),
    Case("qwen3moe-30b", "iq2_s", PROMPT, 1.5, type="iq2_s"),
    *headline_cases("gpt-oss-20b"),
    *headline_cases("qwen35moe-35b"),
    Case("qwen3next-80b", "runs", BOTH),
    Case("qwen35moe-122b", "runs", BOTH),
    cpu_case("qwen3-4b"),
]


def on_cuda(case: Case) -> Case:
    return replace(case, prompt_target=2.0) if case.name == "main" else case


@dataclass(frozen=True)
class Speed:
    mean: float  # tokens a second
    deviation: float

    def __str__(self) -> str:
        return f"{self.mean:.{0 if self.mean >= 100 else 1}f} ± {self.deviation / self.mean:.0%}"


Speeds = dict[str, Speed]  # by test, as in "pp512"


def run(command: list[str], environment: dict[str, str], timeout: float) -> list[dict]:
    try:
        result = subprocess.run(
            command,
            env=os.environ | environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise RunFailed(f"stopped after {timeout:g} s: {shlex.join(command)}") from None
    if result.returncode:
        log = result.stderr.decode(errors="replace")[-1000:]
        raise RunFailed(f"status {result.returncode}: {shlex.join(command)}\n{log}")
    try:
        return json.loads(result.stdout)
    except ValueError:
        raise RunFailed(f"its output is not JSON: {shlex.join(command)}") from None


def speeds_of(records: list[dict], ending: str = "") -> Speeds:
    speeds = {}
    has_series = len({record["n_ubatch"] for record in records}) > 1
    for record in records:
        name = f"pp{record['n_prompt']}" if record["n_prompt"] else f"tg{record['n_gen']}"
        name += f" @ d{record['n_depth']}" if record["n_depth"] else ""
        name += f", -ub {record['n_ubatch']}" if has_series else ""
        speeds[name + ending] = Speed(record["avg_ts"], record["stddev_ts"])
    return speeds


def shared_flags(case: Case, path: Path, options: argparse.Namespace) -> list[str]:
    threads = ["-t", str(options.threads)] if options.threads else []
    flags = ["-m", str(path), *case.flags.split(), "-fa", "1", "-r", str(options.repeats)]
    return [*flags, *threads, "-o", "json"]


def time_pumice(case: Case, path: Path, options: argparse.Namespace) -> Speeds:
    command = [str(options.pumice), "bench", *shared_flags(case, path, options)]
    command += ["--backend", "cpu" if case.is_on_cpu else options.device]
    command += ["--tier", case.tier] if case.tier else []
    if not case.contexts:
        return speeds_of(run(command, {}, options.timeout))
    speeds: Speeds = {}
    for size in case.contexts:
        speeds |= speeds_of(run([*command, "-c", str(size)], {}, options.timeout), f", -c {size}")
    return speeds


def time_peer(case: Case, path: Path, options: argparse.Namespace) -> Speeds:
    program = options.cpu_peer if case.is_on_cpu else options.peer
    if not program or case.contexts:
        return {}
    # Without "-dev none" a GPU would still take the large products.
    place = ["-ngl", "0", "-dev", "none"] if case.is_on_cpu else []
    disabled = {f"GGML_VK_DISABLE_{name}": "1" for name in GGML_DISABLES.get(case.tier, [])}
    command = [program, *shared_flags(case, path, options), *place]
    return speeds_of(run(command, disabled, options.timeout))


@dataclass(frozen=True)
class Row:
    case: str
    test: str
    pumice: Speed | None
    peer: Speed | None
    ratio: float | None = None
    target: str = ""
    is_met: bool | None = None

    def __str__(self) -> str:
        ratio = f"{self.ratio:.2f}" if self.ratio else ""
        verdict = {True: "met", False: "MISSED", None: ""}[self.is_met]
        cells = [self.case, self.test, self.pumice, self.peer, ratio, self.target, verdict]
        return f"| {' | '.join(str(cell or '') for cell in cells)} |"


def rows_of(case: Case, ours: Speeds, theirs: Speeds) -> Iterator[Row]:
    best = 0.0
    for test in ours | theirs:
        speed, peer = ours.get(test), theirs.get(test)
        row = Row(case.label, test, speed, peer, speed.mean / peer.mean if speed and peer else None)
        least = case.prompt_target if test.startswith("pp") else case.generation_target
        if least:
            row = replace(row, target=f"{least}x", is_met=row.ratio >= least if row.ratio else None)
        elif case.is_series and speed and best:
            target = f"within {LARGEST_FALL:.0%} of {best:.0f}"
            row = replace(row, target=target, is_met=speed.mean >= best * (1 - LARGEST_FALL))
        best = max(best, speed.mean if speed else 0)
        yield row


def compare(cases: list[Case], options: argparse.Namespace) -> bool:
    """Returns whether every run succeeded. Only one file exists at a time, unless they are kept."""
    rows: list[Row] = []
    failures: list[str] = []
    print("Random weights of the true shapes; tokens a second.\n")
    print("| Case | Test | pumice | llama.cpp | Ratio | Target | |\n|---|---|--:|--:|--:|---|---|")
    for (model, file_type), group in itertools.groupby(cases, lambda case: case.file):
        paths = write_published(options.folder, model, file_type, options.layers)
        try:
            for case in group:
                speeds: list[Speeds] = [{}, {}]
                for i, measure in enumerate([time_pumice, time_peer]):
                    try:
                        speeds[i] = measure(case, paths[0], options)
                    except RunFailed as failure:
                        failures.append(f"{case.label}: {failure}")
                        print(failures[-1], file=sys.stderr)
                for row in rows_of(case, *speeds):
                    print(row, flush=True)
                    rows.append(row)
                if options.out:
                    report = {"rows": [asdict(row) for row in rows], "failures": failures}
                    write_text(options.out, json.dumps(report, indent=2) + "\n")
        finally:
            for path in [] if options.keep else paths:
                path.unlink()
    return not failures


def find_peer(variable: str, otherwise: str | None) -> str | None:
    named = os.environ.get(variable)
    if named and not shutil.which(named):
        raise ValueError(f"{variable} names {named}, which is not a program")
    return named or otherwise


def chosen_cases(patterns: list[str]) -> list[Case]:
    def fits(case: Case, pattern: str) -> bool:
        return any(fnmatchcase(text, pattern) for text in (case.label, case.model, case.name))

    for pattern in patterns:
        if not any(fits(case, pattern) for case in CASES):
            raise ValueError(f"no case fits '{pattern}'; --list shows them")
    return [case for case in CASES if any(fits(case, pattern) for pattern in patterns)]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--only", nargs="+", default=["*"], help="cases, as in main, gpt-oss-20b or 'qwen3*/dot'")
    add("--list", action="store_true", help="print the cases and their flags")
    add("--layers", type=int, default=0, help="shortens every model")
    add("--repeats", type=int, default=5)
    add("--threads", type=int, default=0)
    add("--device", default="vulkan", help="pumice's GPU (vulkan); cuda leaves out Vulkan's tiers")
    add("--no-peer", action="store_true", help="leave llama-bench out")
    add("--timeout", type=float, default=1800, help="seconds for one run (1800)")
    add("--folder", type=Path, default=BUILD / "bench", help="for the files (build/bench)")
    add("--keep", action="store_true", help="leave the files there")
    add("--pumice", type=Path, default=BUILD / "pumice", help="the program (build/pumice)")
    add("--out", type=Path, help="also write the rows here, as JSON")
    return parser


def main() -> None:
    options = make_parser().parse_args()
    options.pumice = options.pumice.absolute()
    try:
        cases = chosen_cases(options.only)
        if options.device.lower().startswith("cuda"):
            cases = [on_cuda(case) for case in cases if not case.tier]
        if options.list:
            print("\n".join(f"{case.label:28} {case.flags}" for case in cases))
            return
        options.peer = options.cpu_peer = None
        if not options.no_peer:
            options.peer = find_peer("LLAMA_BENCH", shutil.which("llama-bench"))
            options.cpu_peer = find_peer("LLAMA_BENCH_CPU", options.peer)
            if not options.cpu_peer:
                print("No llama-bench is on the path or named by LLAMA_BENCH.", file=sys.stderr)
        sys.exit(0 if compare(cases, options) else 1)
    except (ValueError, OSError) as problem:
        sys.exit(f"compare_language.py: {problem}")


if __name__ == "__main__":
    main()
