"""Sets a device's logits beside the CPU's in f32, on random language models of the true width.

The tests' models are too small to reach the tiles and splits that large ones take. This needs a
build with the tests, for `run_language`.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np

from compare import BUILD, print_row
from make_language_file import PUBLISHED, write_published

MODELS = ["qwen3moe-30b", "gpt-oss-20b", "qwen35moe-35b"]
IN_F32 = "--backend cpu --mask bf16 --precision exact"
CHATS, CHAT_PROMPT, STEPS = 16, 40, 8


def workloads(vocabulary: int, prompt: int) -> list[tuple[str, int, list[str]]]:
    """The name of each, its rows of logits, and its actions for `run_language`."""
    generator = np.random.default_rng(0)

    def tokens(count: int) -> str:
        return ",".join(map(str, generator.integers(vocabulary, size=count)))

    def steps(chats: int) -> tuple[str, int, list[str]]:
        batches = (",".join(f"{i}={tokens(1)}" for i in range(chats)) for _ in range(STEPS))
        return f"{chats} at once", STEPS * chats, [f"advance:{batch}" for batch in batches]

    short_prompts = [f"evaluate:{i}:{tokens(CHAT_PROMPT)}" for i in range(1, CHATS)]
    return [
        (f"pp{prompt // 4}", prompt // 4, [f"score:0:{tokens(prompt // 4)}"]),
        (f"pp{prompt}", prompt, [f"score:0:{tokens(prompt)}"]),
        (f"pp{CHAT_PROMPT}", len(short_prompts), short_prompts),
        *map(steps, (1, 4, CHATS)),
    ]


def logits(path: Path, flags: str, actions: list[str], options: argparse.Namespace) -> np.ndarray:
    out = options.folder / f"{path.stem}.logits"
    sizes = ["--micro-batch", str(options.prompt), "--context", str(2 * options.prompt + 4096)]
    command = [str(BUILD / "run_language"), *flags.split(), *sizes, str(path), str(out), *actions]
    result = subprocess.run(command, capture_output=True, text=True, timeout=options.timeout)
    # A warning may mean that another kernel or device has stood in.
    if result.returncode or result.stderr:
        raise ValueError(f"run_language {flags}: status {result.returncode}: {result.stderr}")
    values = np.fromfile(out, "<f4")
    out.unlink()
    return values


def compare(options: argparse.Namespace) -> None:
    print("Random weights. A row's error over its norm, in percent: the median; the worst.\n")
    for index, name in enumerate(options.models):
        vocabulary = PUBLISHED[name].vocabulary
        titles, counts, lists = zip(*workloads(vocabulary, options.prompt), strict=True)
        actions = [action for own in lists for action in own]
        if not index:
            print_row(["Model", "Flags", *titles])
            print_row(["---", "---"] + ["--:"] * len(titles))
        paths = write_published(options.folder, name, options.type, options.layers)
        try:
            wanted = logits(paths[0], IN_F32, actions, options).reshape(-1, vocabulary)
            for flags in options.runs:
                rows = logits(paths[0], flags, actions, options).reshape(wanted.shape)
                errors = (
                    100 * np.linalg.norm(rows - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
                )
                parts = np.split(errors, np.cumsum(counts)[:-1])
                print_row([name, flags, *(f"{np.median(p):.2f}; {p.max():.2f}" for p in parts)])
        finally:
            for path in paths:
                path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("runs", nargs="+", help="flags of run_language, as in '--backend cuda --tier ampere'")
    add("--models", nargs="+", choices=PUBLISHED, default=MODELS)
    add("--type", default="", help="of every matrix (q4_k; mxfp4 for gpt-oss)")
    add("--layers", type=int, default=4, help="0 is all (4)")
    add("--prompt", type=int, default=2048, help="tokens of the longest (2048)")
    add("--timeout", type=float, default=1800, help="seconds for one run (1800)")
    add("--folder", type=Path, default=BUILD / "bench", help="for the files (build/bench)")
    try:
        compare(parser.parse_args())
    except (ValueError, OSError, subprocess.TimeoutExpired) as problem:
        sys.exit(f"logit_errors.py: {problem}")


if __name__ == "__main__":
    main()
