"""Whatever the Vulkan driver refuses, a run ends with the right picture or says why it did not."""

import json
import os
import re

import pytest

from programs import BUILD, read_picture, run
from shim import assert_right, attempt, draw_rightly, environment, needs_shim, tiny_files

pytestmark = needs_shim

CALLS = ["allocation", "pipeline", "submit"]
PASSING = [f"{call}:N" for call in CALLS]
PASSING += ["allocation:N:lost-later", "pipeline:N:unknown", "submit:N:lost", "submit:N:lost-later"]
LASTING = [f"{call}:N+" for call in CALLS] + ["submit:N+:lost"]
PLAIN = ["--backend", "vulkan", "--tier", "plain"]
STAGE = r"opening vulkan0|text encoder|diffusion model|VAE"
# Every so many calls fail in turn: all in `make test-all`, and fewer under the slow sanitizers.
STRIDE = int(os.environ.get("PUMICE_TEST_STRIDE", 1 if os.environ.get("PUMICE_TEST_ALL") else 3))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tiny_files(tmp_path_factory.getbasetemp())


def run_sweep(files, folder, faults, stride, env):
    """Every run of every fault, by fault. One process does them, to compile the shaders once."""
    paths = [files.diffusion.path, files.encoder.path, files.vae.path]
    result = run(BUILD / "sweep", *paths, folder, stride, *faults, env=env, timeout=1200)
    assert result.returncode == 0, result.stderr[-4000:]
    runs = {fault: [] for fault in faults}
    for line in map(json.loads, result.stdout.splitlines()):
        assert line["leaks"] == 0, line
        if line["faults"]:
            runs[re.sub(r"\d+", "N", line["fault"])].append(line)
    assert all(runs.values())
    return runs


@pytest.fixture(scope="module")
def sweep(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    env = environment() | {"PUMICE_TEST_CACHE": str(folder / "cache")}
    return run_sweep(files, folder, PASSING + LASTING, STRIDE, env)


def assert_explained(message):
    assert re.search(STAGE, message) and "MiB wanted" in message and "MiB free" in message, message


def failures(runs, files):
    """Checks every run, and returns the messages of those that drew nothing."""
    for line in runs:
        if line["error"]:
            assert_explained(line["error"])
            assert not os.path.exists(line["picture"])
        else:
            assert_right(read_picture(line["picture"]), files)
    return [line["error"] for line in runs if line["error"]]


def assert_recovered(runs, files):
    """Only a device that cannot be opened is not tried again."""
    assert [message for message in failures(runs, files) if "opening vulkan0" not in message] == []


def tally(runs):
    return f"{sum(not line['error'] for line in runs)} of {len(runs)}"


@pytest.mark.parametrize("fault", PASSING)
def test_sweep_recovers_from_any_one_fault(sweep, files, measured, fault):
    measured(tally(sweep[fault]))
    assert_recovered(sweep[fault], files)


@pytest.mark.parametrize("fault", LASTING)
def test_sweep_explains_a_lasting_fault(sweep, files, measured, fault):
    measured(tally(sweep[fault]))
    failures(sweep[fault], files)


def test_faults_while_streaming_and_trying_kernels(files, tmp_path):
    """Without a cache each run tries its kernels first, in many more calls, so this is a sample."""
    env = environment(devices="rx6950xt", heap="1M")
    for runs in run_sweep(files, tmp_path, ["allocation:N", "submit:N:lost"], 13, env).values():
        assert_recovered(runs, files)


def test_a_vulkan_fault_without_cure_is_exit_1(files):
    outcome = attempt(files, *PLAIN, fail="allocation:1+")
    assert outcome.status == 1
    assert_explained(outcome.log.splitlines()[-1])


def test_a_lost_vulkan_device_is_rebuilt_by_the_rules(files):
    outcome = draw_rightly(files, *PLAIN, fail="allocation:7:lost", validated=True)
    assert outcome.report["faults"] == 1
    assert len(outcome.warnings) == 1, outcome.log


@pytest.mark.parametrize("how", ["refuse", "break"])
def test_a_bad_vulkan_kernel_gives_way_to_the_next_row(files, monkeypatch, tmp_path, how):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # which would remember that it was sound
    outcome = draw_rightly(files, *PLAIN, **{how: "product_half"})
    assert outcome.report["faults"] > 0
    (warning,) = outcome.warnings
    assert "product_half" in warning
