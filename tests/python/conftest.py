"""Fixtures for the tests of models.

PUMICE_TEST_DEVICES lists BACKEND[:TIER[:MASK[:PRECISION]]] entries. PUMICE_TEST_ALL_CASES=1 gives a
software GPU every case, not a sample.
"""

import ctypes
import gc
import os
import signal
from functools import cache
from pathlib import Path

import pytest

from programs import BUILD, DEVICES

os.environ["PUMICE_NATIVE"] = str(BUILD / "python" / "native")

# The models are small, and the cores are shared with other workers and a software GPU.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# A job in the background starts with these ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)

# glibc would hand each large array's memory back, and fault it in again for the next.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 256 << 20)
ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 32 << 20)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing PyTorch makes a million lasting objects, which the collector need not visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the tests that are marked slow too")


def pytest_runtest_setup(item):
    slow = item.get_closest_marker("slow")
    if slow and not item.config.getoption("--slow"):
        if not slow.args or any(word in item.name for word in slow.args):
            pytest.skip("slow; `make test-all` runs it")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "slow(*words): its cases with one of these words, or all, need --slow"
    )
    config.addinivalue_line("markers", "validated: keeps the Vulkan layers that are switched on")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps the programs out of the user's cache, except for Mesa, which compiles slowly."""
    users = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MESA_SHADER_CACHE_DIR", os.environ.get("MESA_SHADER_CACHE_DIR", str(users)))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=DEVICES, ids=str)
def device(request, monkeypatch):
    if reason := request.param.absence():
        pytest.skip(reason)
    is_asked_for = request.config.getoption("--slow") or "PUMICE_TEST_DEVICES" in os.environ
    if request.param.tier in ("c", "avx2", "dot") and not is_asked_for:
        pytest.skip("check_kernels covers this tier; `make test-all` runs models on it")
    # Vulkan's validation layer triples the cost of a run.
    if not request.node.get_closest_marker("validated"):
        monkeypatch.delenv("VK_INSTANCE_LAYERS", raising=False)
    return request.param


@pytest.fixture(params=["z-image-turbo", "klein-4b"])
def model(request):
    return request.param


@pytest.fixture(scope="session")
def small_files(tmp_path_factory):
    """Writes a model's small family once for each type. Tests must not change the files."""
    from oracles.files import write_family  # slow, and many tests do without torch
    from oracles.networks import SMALL, WIDE

    @cache
    def write(model, file_type="BF16", planted=False, wide=False):
        folder = tmp_path_factory.mktemp("family")
        return write_family(folder, model, (WIDE if wide else SMALL)[model], file_type, planted)

    return write


@pytest.fixture(scope="session")
def language_file(tmp_path_factory):
    """Writes a small language model once for each layout. Tests must not change the files."""
    from language_runs import ModelFile
    from oracles.language_gguf import Layout, write_model
    from oracles.language_models import loaded, seeded_weights

    @cache
    def write(model, layout=None):
        stem = tmp_path_factory.mktemp("language") / "model"
        path, held = write_model(stem, model, seeded_weights(model), layout or Layout())
        return ModelFile(model, path, loaded(model, held))

    return write


@pytest.fixture
def measured(request):
    """Notes a figure, which is printed after the last test."""
    return lambda figure: request.node.user_properties.append(("measured", figure))


@pytest.fixture
def check(measured):
    """Holds a picture to the one that is wanted, to so many dB."""
    from oracles import reference

    def compare(picture, wanted, floor=44):
        assert reference.is_well_exposed(wanted)
        score = reference.psnr(picture, wanted)
        measured(f"{score:.1f} dB")
        assert score >= floor

    return compare


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.getreports("passed") + terminalreporter.getreports("failed")
    lines = [
        f"{figure:>10}  {report.nodeid.rpartition('/')[2]}"
        for report in sorted(reports, key=lambda report: report.nodeid)
        for key, figure in getattr(report, "user_properties", [])
        if key == "measured"
    ]
    if lines:
        terminalreporter.section("measured")
        terminalreporter.write_line("\n".join(lines))
