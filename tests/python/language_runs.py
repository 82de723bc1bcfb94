"""Runs the tool run_language on small models, beside transformers."""

import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oracles.language_models import logits, row_errors
from oracles.language_sizes import LanguageModel
from programs import BUILD, run


@dataclass(frozen=True)
class ModelFile:
    model: LanguageModel
    path: Path
    module: Any  # transformers', on the values as stored

    def wanted(self, tokens):
        return logits(self.module, tokens)

    def wanted_after(self, *texts):
        return np.stack([self.wanted(tokens)[-1] for tokens in texts])


def listed(tokens):
    return ",".join(map(str, tokens))


def score(tokens, sequence=0):
    return f"score:{sequence}:{listed(tokens)}"


def evaluate(tokens, sequence=0):
    return f"evaluate:{sequence}:{listed(tokens)}"


def remember(sequence=0):
    return f"remember:{sequence}"


def advance(tokens_by_sequence):
    return "advance:" + listed(f"{s}={token}" for s, token in tokens_by_sequence.items())


def stepwise(tokens, first):
    """A prompt of `first` tokens, then the others one by one: rows from `first - 1` on."""
    return [evaluate(tokens[:first]), *(advance({0: token}) for token in tokens[first:])]


def attempt(device, path, *actions, **options):
    """The finished process, and what it wrote."""
    options = {"backend": device.backend, "tier": device.tier, "mask": device.mask} | options
    flags = [f"--{name.replace('_', '-')}" for name in options]
    pairs = [pair for pair in zip(flags, options.values(), strict=True) if pair[1] != ""]
    env = os.environ | ({"PUMICE_TEST_PRECISION": device.precision} if device.precision else {})
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        words = [word for pair in pairs for word in pair]
        result = run(BUILD / "run_language", *words, path, out, *actions, env=env)
        return result, np.fromfile(out, "<f4") if out.exists() else None


def run_language(device, file, *actions, **options):
    """The rows of logits, and how many tokens each `evaluate` took."""
    result, values = attempt(device, file.path, *actions, **options)
    assert result.returncode == 0, f"{options}\n{result.stdout}{result.stderr}"
    assert "warning" not in result.stderr  # as when the CPU stands in for a device
    counts = [int(count) for count in re.findall(r"evaluated (\d+)", result.stdout)]
    return values.reshape(-1, file.model.vocabulary), counts


def worst_error(rows, wanted):
    return float(row_errors(rows, wanted).max())


def tolerance(device):
    """For the worst row. Even in f32 the cache is F16."""
    return 3e-3 if device.is_f32 else 4e-2
