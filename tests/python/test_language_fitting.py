"""A language model on a Vulkan device that is too small for it, or that fails."""

import json

import numpy as np
import pytest

from language_runs import advance, evaluate, remember, worst_error
from oracles.language_models import SMALL, text
from programs import BUILD, run
from shim import environment, needs_shim

pytestmark = needs_shim
TOLERANCE = 4e-2


@pytest.fixture
def file(language_file):
    return language_file(SMALL["qwen35moe"])


@pytest.fixture
def on_vulkan(file, tmp_path):
    def on_vulkan(flags, *actions, **shim):
        out = tmp_path / "out"
        words = ["--backend", "vulkan", "--tier", "plain", *flags.split(), file.path, out]
        env = environment(devices="rx6950xt,rx6950xt", **shim)
        result = run(BUILD / "run_language", *words, *actions, env=env)
        assert result.returncode == 0, result.stderr
        return np.fromfile(out, "<f4").reshape(-1, file.model.vocabulary), result.stderr

    return on_vulkan


def test_vulkan_spills_what_it_has_no_room_for(file, on_vulkan):
    tokens = text(file.model, 40)
    flags = f"--context 64 --micro-batch 16 --max-vram {file.path.stat().st_size / 2**30}"
    rows, log = on_vulkan(flags, evaluate(tokens[:-1]), advance({0: tokens[-1]}))
    assert "no room for the whole language model" in log and "on the CPU" in log
    assert worst_error(rows, file.wanted(tokens)[-2:]) < TOLERANCE


@pytest.mark.slow
def test_vulkan_shares_layers_between_two_devices(file, on_vulkan, tmp_path):
    tokens, report = text(file.model, 17), tmp_path / "report.json"
    actions = [evaluate(tokens[:-1]), advance({0: tokens[-1]})]
    rows, log = on_vulkan("--backend vulkan0&vulkan1 --micro-batch 16", *actions, report=report)
    assert not log
    assert worst_error(rows, file.wanted(tokens)[-2:]) < TOLERANCE
    first, second = (heaps[0] for heaps in json.loads(report.read_text())["peak"])
    assert 0.3 < first / second < 3


@pytest.mark.slow
def test_vulkan_borrows_the_hosts_experts_for_a_long_prompt(file, on_vulkan):
    tokens = text(file.model, 258)
    flags = "--micro-batch 256 --host-expert-layers 99"
    rows, log = on_vulkan(flags, evaluate(tokens[:256]), evaluate(tokens))
    assert not log
    assert worst_error(rows, file.wanted(tokens)[[255, 257]]) < TOLERANCE


def test_vulkan_makes_room_when_the_caches_outgrow_it(file, on_vulkan):
    tokens, count = text(file.model, 3), 60
    flags = "--context 64 --micro-batch 16 --max-vram 0.012"
    actions = [evaluate(tokens[:2], sequence) for sequence in range(count)]
    rows, log = on_vulkan(flags, *actions, advance({0: tokens[2]}))
    assert "placing the model anew" not in log  # idle caches wait on the host
    assert worst_error(rows, file.wanted(tokens)[[1] * count + [2]]) < TOLERANCE
    rows, log = on_vulkan(flags, *actions, advance(dict.fromkeys(range(count), tokens[2])))
    assert "placing the model anew" in log
    assert worst_error(rows, file.wanted(tokens)[[1] * count + [2] * count]) < TOLERANCE


@pytest.mark.slow
def test_vulkan_goes_on_after_a_fault_in_mid_reply(file, on_vulkan, tmp_path):
    tokens, report = text(file.model, 56), tmp_path / "report.json"
    actions = [evaluate(tokens[:16]), remember(), *(advance({0: token}) for token in tokens[16:])]
    on_vulkan("--micro-batch 16", *actions, report=report)
    # Each token is a submission at least, and how many more there are depends on measured times.
    late = json.loads(report.read_text())["calls"]["submit"] - 30
    for fault in ["lost", "memory"]:
        rows, log = on_vulkan("--micro-batch 16", *actions, fail=f"submit:{late}:{fault}")
        assert "language model again" in log
        assert worst_error(rows, file.wanted(tokens)[15:]) < TOLERANCE
