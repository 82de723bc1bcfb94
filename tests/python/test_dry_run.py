"""`--dry-run`, and the flags of memory as its plan shows them."""

import json
import os
import re

import pytest

from programs import BUILD, pumice, run

SAMPLE = ["--model", "sample", "-W", "512", "-H", "512", "--dry-run"]


@pytest.fixture(autouse=True)
def in_a_folder_that_stays_empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("PUMICE_MODELS", raising=False)
    monkeypatch.setenv("HF_ENDPOINT", "file:///absent")  # a mistake must not start a download
    yield
    assert os.listdir() == []


def plan(flags="", device_flags=("--backend", "cpu")):
    whole = json.loads(pumice(*SAMPLE, *device_flags, "--json", "-v", *flags.split()))
    assert (whole["schema"], whole["width"]) == ("pumice.plan/v1", 512)
    return {stage["stage"]: stage for stage in whole["stages"]}


def test_each_stage_has_its_device_and_fits(device):
    device.skip_if_software_unless(device.tier == "plain")
    stages = plan("-o new/folder/a.png --vae-on-cpu", device.flags())
    assert list(stages) == ["encode", "sample", "decode"]
    assert stages["sample"]["device"].startswith(device.backend)
    assert stages["decode"]["device"] == "cpu"
    for stage in stages.values():
        assert 0 < stage["driver"] + stage["work"] + stage["resident"] == stage["peak"]
        assert stage["peak"] <= stage["room"]


def test_the_table_says_what_the_json_does():
    rows = [line.split() for line in pumice(*SAMPLE, "--backend", "cpu").splitlines()[-3:]]
    for row, stage in zip(rows, plan().values(), strict=True):
        assert row[:2] == [stage["stage"], "cpu"] and row[5] == f"{stage['work'] / 2**20:.1f}"


def test_an_explicit_place_beats_the_shorthand():
    stages = plan("--params-backend dit=disk --offload-to-cpu")
    assert stages["sample"]["from_disk"] > 0 == stages["encode"]["from_disk"]


def test_tile_sizes_are_read_as_the_peer_reads_them():
    def decoding(flags):
        stage = plan(flags)["decode"]
        return stage["pieces"], stage["work"]

    whole, usual = decoding(""), decoding("--vae-tiling")
    smaller = decoding("--vae-tiling --vae-tile-size 8")
    assert whole[0] == 1 < usual[0] < smaller[0] and whole[1] > usual[1]
    for flags, expected in {
        "--vae-tile-size 4x16": smaller,
        "--vae-tile-size 0x2": usual,
        "--vae-tile-size 256x256": whole,
        "--vae-relative-tile-size 15": smaller,
        "--vae-relative-tile-size 0.125 --vae-tile-size 64": smaller,
    }.items():
        assert decoding(f"--vae-tiling {flags}") == expected, flags
    assert decoding("--vae-tile-size 16") == whole


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--max-vram cpu=0.001 --json", r"\d MiB wanted.*\d MiB free"),
        ("-W 4096 -H 4096 --max-vram cpu=0.5 --auto-fit off", r"\d MiB wanted.*\d MiB free"),
        ("--model klein-4b --yes", "pumice pull klein-4b"),
    ],
)
def test_no_plan_is_one_error(flags, cause):
    result = run(BUILD / "pumice", *SAMPLE, "--backend", "cpu", *flags.split())
    assert result.returncode == 1 and "peak" not in result.stdout
    assert re.search(rf"^\[ERROR\] .*{cause}", result.stderr, flags=re.MULTILINE), result.stderr


def test_json_needs_a_dry_run():
    assert "--dry-run" in run(BUILD / "pumice", "--model", "sample", "--json").stderr
