"""A picture's networks and a language model on one engine."""

import json

import pytest

from oracles.language_models import SMALL
from programs import BUILD, run
from shim import environment, needs_shim, tiny_files


@pytest.fixture
def events(language_file, tmp_path_factory, tmp_path):
    files = tiny_files(tmp_path_factory.getbasetemp()).flags()[1::2]
    hybrid = language_file(SMALL["qwen35moe"]).path

    def events(mode, backend, cap=0):
        report = tmp_path / "report.json"
        env = None if backend == "cpu" else environment(devices="rx6950xt", report=report)
        result = run(BUILD / "share_engine", mode, backend, cap / 2**30, *files, hybrid, env=env)
        assert result.returncode == 0, result.stderr
        if env:
            counts = json.loads(report.read_text())
            assert counts["leaks"] == 0
            assert not cap or counts["peak"][0][0] <= cap
        return [json.loads(line) for line in result.stdout.splitlines()]

    return events


def results(events):
    return [(event["what"], event["evaluated"], event["hash"]) for event in events]


def holdings(events, what):
    return [event["holds"] for event in events if event["what"] == what]


def test_an_engine_keeps_models_and_prompts_and_changes_no_result(events):
    shared = events("shared", "cpu")
    assert results(shared) == results(events("alone", "cpu"))
    assert [event["evaluated"] for event in shared if event["what"] == "token"] == [21] + [1] * 11
    first, _, repeated = holdings(shared, "picture")
    roles = ["language model", "VAE", "diffusion model", "text encoder"]
    assert list(first) == [f"{role} on cpu" for role in roles]
    assert list(repeated) == list(first)[:-1]
    assert holdings(shared, "unloaded") == holdings(shared, "closed") == [{}]


@needs_shim
@pytest.mark.slow
def test_on_vulkan_models_give_way_and_a_chat_keeps_its_cache(events):
    roomy = events("shared", "vulkan")
    whole = holdings(roomy, "picture")[0]
    cap = whole["language model on vulkan0"] + 2**21
    tight = events("shared", "vulkan", cap)
    assert results(tight) == results(roomy)
    assert all(sum(held.values()) < sum(whole.values()) for held in holdings(tight, "picture"))
