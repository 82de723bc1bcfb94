"""How each program is run, and how its times are read from what it prints."""

import os
import re
import shlex
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from cases import MODELS, PROMPT, SEED, Case

# What ggml must leave unused to take the path of a Vulkan tier or of a masked feature.
GGML_DISABLES = {
    "matrix": ["COOPMAT2"],
    "dot": ["COOPMAT2", "COOPMAT"],
    "plain": ["COOPMAT2", "COOPMAT", "INTEGER_DOT_PRODUCT"],
    "bf16": ["BFLOAT16"],
}


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Run:
    step_ms: float | None  # the median without each picture's first
    decode_ms: float  # of the last picture
    process_s: float


def read_run(output: str, steps: int, seconds: float) -> Run:
    bars = re.findall(rf"\| (\d+)/{steps} - ([\d.]+)(s/it|it/s)", output)
    step_times = [
        1e3 * (float(value) if unit == "s/it" else 1 / float(value))
        for done, value, unit in bars
        if int(done) > 1
    ]
    decodes = re.findall(r"latent \d+ decoded, taking ([\d.]+) ?s", output)
    if not decodes or (steps > 1 and not step_times):
        raise RunFailed("its output has no step or decode times")
    return Run(
        statistics.median(step_times) if step_times else None, 1e3 * float(decodes[-1]), seconds
    )


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[str]
    timeout: float

    def own_flags(self, case: Case) -> list[str]:
        raise NotImplementedError

    def environment(self, case: Case) -> dict[str, str]:
        return {}

    def takes(self, case: Case) -> bool:
        return True

    def run(self, case: Case, files: list[str], picture: Path, count: int = 1) -> Run:
        values = {
            "-W": case.size,
            "-H": case.size,
            "--steps": case.step_count,
            "-b": count,
            "-o": picture,
        } | ({"-t": case.threads} if case.threads else {})
        command = [*self.command, *files, *flat(values), *self.own_flags(case)]
        start = time.perf_counter()
        try:
            result = subprocess.run(
                command,
                env=os.environ | self.environment(case),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired:
            raise RunFailed(f"stopped after {self.timeout:g} s: {shlex.join(command)}") from None
        seconds = time.perf_counter() - start
        output = result.stdout.decode(errors="replace")
        if result.returncode:
            raise RunFailed(f"status {result.returncode}: {shlex.join(command)}\n{output[-1000:]}")
        return read_run(output, case.step_count, seconds)


def flat(values: dict[str, object]) -> list[str]:
    return [str(word) for pair in values.items() if pair[1] != "" for word in pair]


def shared_flags(case: Case) -> list[str]:
    return flat(
        {
            "-p": PROMPT,
            "--seed": SEED,
            "--rng": "cpu",
            "--cfg-scale": 1,
            "--sampling-method": "euler",
            "--scheduler": MODELS[case.model].scheduler,
            "--backend": case.device,
        }
    )


class Pumice(Contender):
    def own_flags(self, case: Case) -> list[str]:
        own = flat(
            {"--tier": case.tier, "--mask-features": case.mask, "--precision": case.precision}
        )
        return [*shared_flags(case), *own, "-v"]


class StableDiffusionCpp(Contender):
    def own_flags(self, case: Case) -> list[str]:
        return [*shared_flags(case), "--fa", "--vae-conv-direct"]

    def environment(self, case: Case) -> dict[str, str]:
        limits = [case.tier, *case.mask.split(",")]
        return {f"GGML_VK_DISABLE_{n}": "1" for x in limits for n in GGML_DISABLES.get(x, [])}


class Diffusers(Contender):
    SCRIPT = [sys.executable, str(Path(__file__).with_name("run_diffusers.py"))]

    def own_flags(self, case: Case) -> list[str]:
        device = "cpu" if case.device == "cpu" else "cuda"
        return flat({"--model": case.model, "--layers": case.layers, "--device": device})

    def takes(self, case: Case) -> bool:
        is_known = case.model.startswith(("z-image", "klein"))
        return is_known and {case.type, case.encoder_type or case.type} == {"bf16"}
