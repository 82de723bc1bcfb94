"""The soak program and the benchmark of the server, briefly and on small models."""

import re
import sys
from dataclasses import replace

import pytest

from programs import F32_CPU, succeed
from puppet import DENSE
from server_support import BENCH


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    import make_language_file

    stem, model = tmp_path_factory.mktemp("random") / "talker", replace(DENSE, vocabulary=2000)
    (talker,) = make_language_file.write(stem, model, "q8_0", talks=True)
    return ["--", "-m", "sample", "-m", talker, "--steps", 2, "-t", 1, *F32_CPU.flags()]


def test_64_clients_get_right_answers(flags, measured):
    # Memory is still settling after so short a time, above all under ASan.
    brief = ["--seconds", 4, "--size", 32, "--growth", 400]
    report = succeed(sys.executable, BENCH / "serve_soak.py", *brief, *flags, "--max-queue", 32)
    outcomes = report.splitlines()[0]
    measured(outcomes)
    for name in ("chats", "pictures", "hang-ups", "bad requests"):
        assert re.search(rf"\d {name}(,|$)", outcomes)


def test_the_benchmark_gives_both_figures(flags):
    brief = ["--tokens", 8, "--size", 64, "--repeats", 1]
    report = succeed(sys.executable, BENCH / "serve_speed.py", *brief, *flags)
    assert re.search(r"16 chats: [\d.]+ tokens/s, [\d.]+ times", report)
    assert re.search(r"the server adds [\d.]+ ms, [\d.]+%", report)
