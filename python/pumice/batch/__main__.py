"""The command line of a batch."""

import argparse
import codecs
import importlib.util
import logging
import os
import sys
from pathlib import Path
from typing import Any

import pumice

from . import __doc__ as description
from .cluster import connect, find_seats
from .folder import Job, make_job
from .prompts import SETTINGS, TableError, read_table

log = logging.getLogger(__package__)

# The program's flags, and the options of ImageModel that they set.
FILE_FLAGS = {
    "--diffusion-model": "diffusion_model",
    "--llm": "text_encoder",
    "--vae": "vae",
    "--clip_l": "clip_l",
    "--clip_g": "clip_g",
    "--t5xxl": "t5",
    "--tokenizer": "tokenizer",
}
OTHER_SPELLINGS = {
    "negative_prompt": ["-n"],
    "width": ["-W"],
    "height": ["-H"],
    "seed": ["-s"],
    "sampler": ["--sampling-method"],
}


def model_path(text: str) -> str:
    return text if text == "sample" else os.path.abspath(text)


def lora(text: str) -> tuple[str, float]:
    path, _, strength = text.rpartition(":")
    return (os.path.abspath(path), float(strength)) if path else (os.path.abspath(text), 1)


def encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError(name) from None


def setting(name: str) -> Any:
    def convert(text: str) -> Any:
        try:
            return SETTINGS[name](text)
        except ValueError as problem:
            raise argparse.ArgumentTypeError(f"{text!r} {problem}") from None

    return convert


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m pumice.batch", description=description, allow_abbrev=False
    )
    add = parser.add_argument
    add("table", type=Path, metavar="prompts.csv")
    add("-o", "--output", type=Path, help="the folder (default: the table's name, without .csv)")
    add("--encoding", type=encoding, help="the table's, if it is not UTF-8 or UTF-16")
    add("--address", default=os.environ.get("RAY_ADDRESS"), help="of a cluster (default: local)")
    add("--backend", action="append", help="an engine's device on each node; may be repeated")
    add("--check", action="store_true", help="list the pictures that are to be drawn, and stop")

    add = parser.add_argument_group("the model, at the same paths on every node").add_argument
    add("-m", "--model", dest="checkpoint", type=model_path, help="a file, a folder, or 'sample'")
    for flag, name in FILE_FLAGS.items():
        add(flag, dest=name, type=os.path.abspath, metavar="FILE")
    add("--lora", type=lora, action="append", metavar="FILE[:WEIGHT]", help="may be repeated")
    add("--type", help="to store the large weights in, as q8_0")
    add("--precision", choices=["auto", "exact", "fast"])
    add("--max-vram", metavar="GIB")
    add("-t", "--threads", type=int, help="of each engine on a CPU")

    add = parser.add_argument_group("for the rows that leave a setting empty").add_argument
    for name in SETTINGS:
        flags = [*OTHER_SPELLINGS.get(name, []), "--" + name.replace("_", "-")]
        add(*flags, dest=name, type=setting(name))
    add("--literal-prompt", action="store_true", default=None, help="brackets are not weights")

    arguments = parser.parse_args()
    if not (arguments.checkpoint or arguments.diffusion_model):
        parser.error("name a model with --model or --diffusion-model; '--model sample' is built in")
    return arguments


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def draw(jobs: list[Job], model: dict[str, Any], arguments: argparse.Namespace) -> int:
    """Returns how many it has saved."""
    address = None if arguments.address == "local" else arguments.address
    connect(address)
    from .workers import Pool  # which imports Ray

    seats = find_seats(arguments.backend, is_local=not address)[: len(jobs)]
    log.info("waiting for %s", ", ".join(map(str, seats)))
    saved = 0
    for job, outcome in Pool(seats, model, jobs).results():
        if isinstance(outcome, str):
            log.error("%s: row %d: %s", arguments.table, job.row.number, outcome)
        else:
            job.save(outcome)
            saved += 1
            log.info("saved %s (%d/%d)", job.path, saved, len(jobs))
    return saved


def run(arguments: argparse.Namespace) -> bool:
    table = read_table(arguments.table, arguments.encoding)
    if table.ignored_columns:
        log.warning("these columns are not read: %s", ", ".join(table.ignored_columns))
    folder = arguments.output or Path(arguments.table.stem)
    model = given(arguments, "checkpoint", *FILE_FLAGS.values(), "type", "precision")
    defaults = given(arguments, *SETTINGS, "literal_prompt")
    if arguments.lora:
        defaults["loras"] = dict(arguments.lora)
    jobs = [make_job(row, folder, model, defaults) for row in table.rows]
    jobs = [job for job in jobs if not job.is_done()]
    log.info("%d of %d pictures are to be drawn, in %s", len(jobs), len(table.rows), folder)
    if arguments.check:
        for job in jobs:
            log.info("%s: %r %s", job.row.file, job.row.prompt, dict(sorted(job.options.items())))
    if arguments.check or not jobs:
        return True
    if not importlib.util.find_spec("ray"):
        raise pumice.Error("a batch needs Ray: pip install ray")
    folder.mkdir(parents=True, exist_ok=True)
    missing = len(jobs) - draw(jobs, model | given(arguments, "max_vram", "threads"), arguments)
    if missing:
        log.error("%d of %d pictures are missing", missing, len(table.rows))
    return not missing


def main() -> int:
    arguments = parse_arguments()
    logging.basicConfig(format="[%(levelname)s] %(message)s")
    log.setLevel(logging.INFO)
    try:
        return 0 if run(arguments) else 1
    except TableError as problems:
        for problem in str(problems).splitlines():
            log.error("%s: %s", arguments.table, problem)
    except (pumice.Error, OSError) as problem:
        log.error("%s", problem)
    except KeyboardInterrupt:
        log.warning("stopped; the same command goes on from here")
        return 130
    return 1


if __name__ == "__main__":
    sys.exit(main())
