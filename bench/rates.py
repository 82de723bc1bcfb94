"""Each transformer's arithmetic rate beside Z-Image's, and what two LoRAs add to its step.

The files are random, of the true size, and each is deleted after its turn.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import make_files
from cases import MODELS, Case, file_flags
from compare import BUILD, print_row

BASE, LORA_RANK = "z-image-turbo", 32
CASES = [
    *(f"{model}:bf16" for model in (BASE, "flux1-schnell", "flux3", "krea2-turbo", "qwen-image")),
    *(f"{BASE}:q8_0", "flux1-schnell:q6_k", "flux3:q8_0", "krea2-turbo:mxfp4", "qwen-image:q4_0"),
]


def time_step(options: argparse.Namespace, flags: list[str]) -> tuple[float, float]:
    """Milliseconds, and TFLOP/s."""
    command = [options.pumice, "bench", "--stage", "step", "--profile", *flags, *options.flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=options.timeout)
    found = re.search(r"^step +1 +([\d.]+) +[\d.]+% +([\d.]+) TFLOP/s", result.stdout, re.MULTILINE)
    if not found:
        raise ValueError(f"pumice bench failed: {result.stderr}")
    if options.profiles:
        with options.profiles.open("a", encoding="utf-8") as stream:
            stream.write(result.stdout)
    return float(found[1]), float(found[2])


def lora_tags(folder: Path, model: str) -> str:
    paths = [folder.absolute() / f"{model}-lora-{i}.safetensors" for i in range(2)]
    return "".join(f"<lora:{make_files.write_lora(path, model, LORA_RANK)}:1>" for path in paths)


def compare(options: argparse.Namespace) -> None:
    named = [text.partition(":") for text in options.cases]
    cases = [Case(model, kind or "bf16", "q4_0", layers=options.layers) for model, _, kind in named]
    if unknown := [case.model for case in cases if case.model not in MODELS]:
        raise ValueError(f"there is no model '{unknown[0]}'; there are {', '.join(MODELS)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    print_row(["Model", "Step, ms", "TFLOP/s", "Of Z-Image's", "With two LoRAs, ms"])
    print_row(["---"] + ["--:"] * 4)
    base_rates = {}
    for case in cases:
        flags = file_flags(case, options.folder)
        time, rate = time_step(options, flags)
        is_narrow = case.type.upper() not in make_files.FLOATS
        if case.model == BASE:
            base_rates[is_narrow] = rate
        share = f"{rate / base_rates[is_narrow]:.0%}" if is_narrow in base_rates else ""
        adapted = ""
        if case.model in options.loras:
            slower, _ = time_step(
                options, [*flags, "--prompt", lora_tags(options.folder, case.model)]
            )
            adapted = f"{slower:.1f} ({slower / time - 1:+.1%})"
        print_row([f"{case.model}, {case.type}", f"{time:.1f}", f"{rate:.0f}", share, adapted])
        Path(flags[1]).unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--cases", nargs="+", default=CASES, help="MODEL:TYPE; Z-Image's come first")
    add("--loras", nargs="*", default=[BASE], help="the models to time with LoRAs too")
    add("--layers", type=int, default=0, help="shortens every model")
    add("--flags", type=str.split, default=[], help="for pumice, as in --flags='--tier matrix'")
    add("--profiles", type=Path, help="a file for each kernel's time")
    add("--timeout", type=float, default=1800, help="seconds for one run (1800)")
    add("--folder", type=Path, default=BUILD / "bench", help="for the files (build/bench)")
    add("--pumice", type=Path, default=BUILD / "pumice", help="the program (build/pumice)")
    try:
        compare(parser.parse_args())
    except (ValueError, OSError, subprocess.TimeoutExpired) as problem:
        sys.exit(f"rates.py: {problem}")


if __name__ == "__main__":
    main()
