"""A signal ends the program in any phase, and leaves no partial file."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from programs import BUILD, read_picture

SAMPLE = Path(__file__).parents[2] / "sample"
DRAW = [BUILD / "pumice", "--model", "sample", "-p", "a fox"]
ENDLESS = [*DRAW, "--backend", "cpu", "-W", "32", "-H", "32", "--steps", "1000", "-b", "1000"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def start():
    started = []

    def start_process(command, until=b"", **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(process := subprocess.Popen(command, **pipes, **options))
        seen = b""
        while until not in seen:
            assert (more := process.stdout.read1()), process.stderr.read()
            seen += more
        return process

    yield start_process
    for process in started:
        process.kill()
        process.communicate()


def end(process, number=signal.SIGINT):
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    assert process.wait(20) == -number


def temporaries():
    return list(Path().rglob(".pumice-*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
@pytest.mark.parametrize("phase", [b"diffusion model: ", b" 1/1000 "], ids=["opening", "sampling"])
def test_a_signal_kills_and_leaves_nothing(start, phase, number):
    end(start(ENDLESS, until=phase), number)
    assert os.listdir() == []


def test_a_gpu_is_not_waited_for(start, device):
    if device.backend == "cpu":
        pytest.skip("the other tests use the CPU")
    device.skip_if_software_unless(device.tier == "plain")
    end(start([*DRAW, *device.flags(), "--steps", "1000"], until=b" kernels\n"))
    assert temporaries() == [] and not Path("output.png").exists()


def test_a_picture_that_is_being_saved_goes_and_earlier_ones_stay(start):
    flags = ["--backend", "cpu", "-W", "64", "-H", "64", "--steps", "1", "-b", "24", "-o", "a.webp"]
    process = start([*DRAW, *flags])
    # Stopped, so that the temporary file surely exists when the signal comes.
    while not (Path("a_0.webp").exists() and (caught := temporaries())):
        process.send_signal(signal.SIGCONT)
        assert process.poll() is None, "no picture was caught half written"
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    end(process)
    assert caught and temporaries() == []
    assert all(read_picture(name).shape == (64, 64, 3) for name in os.listdir())


def test_a_signal_that_nohup_ignores_stays_ignored(start):
    process = start(["nohup", *ENDLESS], until=b" 1/1000 ", stdin=subprocess.DEVNULL)
    process.send_signal(signal.SIGHUP)
    end(process, signal.SIGTERM)


def test_a_model_that_is_cut_short_in_use_gets_a_message(start):
    copy = shutil.copy(SAMPLE / "diffusion.gguf", "diffusion.gguf")
    process = start([*ENDLESS, "--diffusion-model", copy], until=b" 1/1000 ")
    os.truncate(copy, 0)
    errors = process.communicate(timeout=60)[1].decode()
    assert process.returncode == 1
    assert errors.count("[ERROR]") == 1 and "cut short" in errors
