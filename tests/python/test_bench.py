"""bench/, on small files under the names of the true-size ones, and with a stand-in peer."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from oracles.networks import PUBLISHED, SMALL
from oracles.qwen3 import Qwen3
from programs import BUILD

BENCH = Path(__file__).parents[2] / "bench"
sys.path.insert(0, str(BENCH))

import cases  # noqa: E402
import chart  # noqa: E402
import compare  # noqa: E402
import contenders  # noqa: E402
import run_diffusers  # noqa: E402

CASE = cases.Case("z-image-turbo", "bf16", "", 32, 0, 3, "cpu", "", "", 1, "auto")
FLAGS = "--type bf16 --size 32 --layers 0 --steps 3 --device cpu --threads 1 --error-size 32"

# Draws with pumice, and reports times of its own in the form of stable-diffusion.cpp's.
PEER = rf"""#!/bin/sh
echo "$*" >>"$0.calls"
'{BUILD}/pumice' "$@" >/dev/null || exit
while [ "$1" != --steps ]; do shift; done
printf "\r  |====| 7/244 - 9.00it/s\r  |=> | 1/$2 - 50.00s/it\r  |==> | 2/$2 - 1.50s/it"
printf "\r  |===| 3/$2 - 2.00it/s\n[INFO ] latent 1 decoded, taking 9.00s\n"
printf '[INFO ] latent 2 decoded, taking 0.25s\n'
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, family in SMALL.items():
            encoder = replace(family.encoder, vocabulary=Qwen3.vocabulary)
            patch.setitem(PUBLISHED, name, replace(family, encoder=encoder))
        path = tmp_path_factory.mktemp("bench")
        cases.file_flags(CASE, path)
        yield path


def run_compare(folder, peer, *flags):
    command = [sys.executable, BENCH / "compare.py", "--folder", folder, *FLAGS.split(), *flags]
    environment = os.environ | {"SD_CLI": str(peer)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def table(output):
    return [line[2:-2].split(" | ") for line in output.splitlines() if line.startswith("|")]


def test_the_table_has_times_ratios_and_errors(folder, tmp_path):
    peer, rows = tmp_path / "sd-cli", tmp_path / "rows.json"
    peer.write_text(PEER)
    peer.chmod(0o755)
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    picked = ["--case", "precision=exact", "--case", "precision=fast"]
    result = run_compare(folder, peer, *picked, "--json", rows)
    assert (result.returncode, result.stderr) == (0, "")
    assert before == {path: path.stat().st_mtime_ns for path in folder.iterdir()}

    heading, _, ours, theirs, _, _ = table(result.stdout)
    exact, fast = json.loads(rows.read_text())
    assert "32x32" in result.stdout.partition("|")[0] and heading[-1] == "PSNR, dB"
    assert ours[:2] == [exact["label"], "pumice"] and float(ours[5]) > 40
    assert theirs[2] == f"1000 ({1000 / exact['pumice_ms']:.2f}x)" and theirs[3].startswith("250")
    assert exact["peer_ms"] == fast["peer_ms"] == 1000
    calls = Path(f"{peer}.calls").read_text().splitlines()
    assert len(calls) == 3 and all("--fa --vae-conv-direct" in call for call in calls)
    assert "exact" in chart.chart([exact, fast], "Steps", "peer")


def test_a_failing_peer_costs_only_its_own_row(folder):
    result = run_compare(folder, "false", "--once", "--error-size", "0")
    heading, _, ours, theirs = table(result.stdout)
    assert result.returncode == 1 and "stable-diffusion.cpp failed: status 1" in result.stderr
    assert heading[-1] == "Process, s" and ours[2].isdigit() and theirs[2] == "failed"


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--case", "colour=red"], "colour"),
        (["--case", "model=absent"], "absent"),
        (["--steps", "1"], "2 steps"),
        (["--size", "40"], "multiples of 16"),
        (["--device", "absent"], "absent"),
    ],
)
def test_bad_cases_are_refused_before_any_run(folder, flags, cause):
    result = run_compare(folder, "false", *flags)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and cause in message and not result.stdout


def test_a_forced_tier_binds_the_peer():
    peer = contenders.StableDiffusionCpp("peer", [], 1)
    assert peer.environment(CASE) == {}
    assert peer.environment(replace(CASE, tier="matrix", mask="bf16")) == {
        "GGML_VK_DISABLE_COOPMAT2": "1",
        "GGML_VK_DISABLE_BFLOAT16": "1",
    }


@pytest.mark.parametrize("model", SMALL)
def test_diffusers_draws_the_same_picture(model, folder, tmp_path, monkeypatch, capsys):
    case = replace(CASE, model=model, steps=2)
    files, ours, theirs = cases.file_flags(case, folder), tmp_path / "a.png", tmp_path / "b.png"
    contenders.Pumice("pumice", [str(BUILD / "pumice")], 120).run(case.in_f32(), files, ours)
    flags = [*files, *f"-W 32 -H 32 --steps 2 -b 1 -o {theirs}".split()]
    flags += contenders.Diffusers("diffusers", [], 1).own_flags(case)
    monkeypatch.setattr(sys, "argv", ["run_diffusers.py", *flags])
    monkeypatch.setattr(run_diffusers, "PRECISION", torch.float32)
    run_diffusers.main()
    assert contenders.read_run(capsys.readouterr().out, 2, 1).step_ms > 0
    assert compare.psnr(theirs, ours) > 50


def test_the_chart_keeps_labels_as_text_and_bars_in_proportion():
    label = "<b> & 'q8_0'"
    rows = [{"label": label, "pumice_ms": 100, "peer_ms": 400}]
    svg = ElementTree.fromstring(chart.chart(rows, "Steps", "peer"))
    assert label in [text.text for text in svg.findall("{*}text")]
    ours, theirs = (float(bar.get("width")) for bar in svg.findall("{*}rect")[-2:])
    assert theirs == 4 * ours
    with pytest.raises(ValueError, match="row 1 has no positive peer_ms"):
        chart.chart([rows[0] | {"peer_ms": None}], "Steps", "peer")
