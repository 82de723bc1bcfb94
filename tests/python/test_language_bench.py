"""The benchmark files for language models, and the comparison's table with stand-in programs."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from language_runs import ModelFile, run_language, score
from oracles.language_models import text
from oracles.language_sizes import PUBLISHED
from programs import CPU

BENCH = Path(__file__).parents[2] / "bench"
sys.path.insert(0, str(BENCH))

import compare_language  # noqa: E402
import logit_errors  # noqa: E402
import make_language_file  # noqa: E402
import routing  # noqa: E402

# Answers as llama-bench does, with speeds that its own name and the test's settings give.
STAND_IN = """#!{python}
import itertools, json, os, sys
def values(flag, usual):
    return map(int, (sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else usual).split(","))
assert os.path.isfile(sys.argv[sys.argv.index("-m") + 1])
speed = 100 if "--tier" in sys.argv or "GGML_VK_DISABLE_COOPMAT" in os.environ else {speed}
tests = [(p, 0) for p in values("-p", "0") if p] + [(0, n) for n in values("-n", "0") if n]
print(json.dumps([
    dict(n_prompt=p, n_gen=n, n_depth=0, n_ubatch=ub, avg_ts=speed - 20 * (ub > 4096), stddev_ts=1)
    for ub, (p, n) in itertools.product(values("-ub", "512"), tests)]))
"""


def narrowed(name, layers=4):
    model = PUBLISHED[name]
    sizes = {"width": 256, "mlp_width": 256, "vocabulary": 500, "heads": model.kv_heads * 2}
    sizes |= {"experts": min(model.experts, 12), "value_heads": model.value_heads // 8}
    return replace(model, layers=layers, key_heads=2, **sizes)


@pytest.mark.parametrize(
    ("name", "file_type"),
    [(name, make_language_file.usual_type(name)) for name in PUBLISHED]
    + [("qwen3moe-30b", "q2_k"), ("qwen3moe-30b", "iq2_s")],
)
def test_its_files_give_sane_logits(tmp_path, name, file_type):
    model = replace(narrowed(name), is_tied=False)
    paths = make_language_file.write(tmp_path / "model", model, file_type, shards=3)
    assert sorted(tmp_path.iterdir()) == paths and len(paths) == 3
    tokens = text(model, 16)
    rows, _ = run_language(CPU, ModelFile(model, paths[0], None), score(tokens), context=64)
    assert np.all((rows.std(axis=1) > 0.7) & (rows.std(axis=1) < 1.4))
    # Rows that are alike would mean that what all tokens share has drowned what each has alone.
    assert abs(np.corrcoef(rows)[np.triu_indices(len(rows), 1)].mean()) < 0.1


def test_the_maker_needs_no_pytorch():
    code = "import sys, compare_language, routing; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=BENCH, check=True)


def test_the_spread_tells_collapsed_routing_from_even():
    assert routing.spread(np.tile(np.arange(8.0), (16, 1)), 2) == [2, 4, 1]
    assert routing.spread(np.tile(np.eye(8), (2, 1)), 1) == [8, 1, 0]


@pytest.fixture
def compare(tmp_path, monkeypatch):
    for name, speed in {"pumice": 140, "llama-bench": 100}.items():
        (tmp_path / name).write_text(STAND_IN.format(python=sys.executable, speed=speed))
        (tmp_path / name).chmod(0o755)
    monkeypatch.setitem(PUBLISHED, "qwen3moe-30b", narrowed("qwen3moe-30b", layers=1))
    monkeypatch.setenv("LLAMA_BENCH", str(tmp_path / "llama-bench"))

    def compare(*cases, device="vulkan"):
        places = {"--pumice": "pumice", "--folder": "files", "--out": "out.json"}
        flags = [f"{flag}={tmp_path / name}" for flag, name in places.items()]
        flags.append(f"--device={device}")
        only = [f"qwen3moe-30b/{case}" for case in cases]
        monkeypatch.setattr(sys, "argv", ["compare_language.py", *flags, "--only", *only])
        with pytest.raises(SystemExit) as ending:
            compare_language.main()
        assert not any((tmp_path / "files").iterdir())
        return ending.value.code, json.loads((tmp_path / "out.json").read_text())

    return compare


def test_each_row_is_judged_by_its_target(compare):
    status, report = compare("main", "dot", "micro-batch")
    verdicts = [(row["test"], row["ratio"], row["is_met"]) for row in report["rows"]]
    assert status == 0
    assert verdicts[:4] == [
        ("pp512", 1.4, False),
        ("pp2048", 1.4, False),
        ("tg128", 1.4, True),
        ("pp512", 1.0, False),
    ]
    assert [is_met for *_, is_met in verdicts[4:]] == [None, True, True, True, True, False]


def test_cuda_has_its_own_targets_and_no_tiers(compare):
    _, report = compare("main", "dot", device="cuda0")
    assert [row["target"] for row in report["rows"]] == ["2.0x", "2.0x", "1.25x"]


def test_a_failed_run_is_reported_and_meets_nothing(compare, tmp_path):
    (tmp_path / "llama-bench").write_text("#!/bin/sh\necho out of memory >&2\nexit 3\n")
    status, report = compare("khr")
    assert status == 1 and "out of memory" in report["failures"][0]
    assert [row["is_met"] for row in report["rows"]] == [None]


def test_logit_errors_tell_rounding_from_none(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(PUBLISHED, "qwen3moe-30b", narrowed("qwen3moe-30b"))
    flags = ["--models=qwen3moe-30b", "--layers=1", "--prompt=16", f"--folder={tmp_path}"]
    runs = [logit_errors.IN_F32, "--backend cpu --precision fast"]
    monkeypatch.setattr(sys, "argv", ["logit_errors.py", *flags, *runs])
    logit_errors.main()
    same, rounded = (
        [float(cell.partition(";")[0]) for cell in line.strip("|").split("|")[2:]]
        for line in capsys.readouterr().out.splitlines()[-2:]
    )
    assert same == [0] * 6 and all(0 < median < 2 for median in rounded)
    assert not any(tmp_path.iterdir())
