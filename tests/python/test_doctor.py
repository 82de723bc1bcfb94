"""`pumice doctor`, and the trials of kernels, on the CPU and on a driver with faults."""

import os
import platform
import re
from pathlib import Path

import pytest

from programs import BUILD, pumice, run


def checks(report):
    return dict(re.findall(r"^  (\w[\w ]*?) +(ok|FAILED)\b", report, flags=re.MULTILINE))


def test_the_report_of_the_cpu():
    report = pumice("doctor", "--backend", "cpu")
    assert pumice("--version").split()[1] in report and platform.release() in report
    found = checks(report)
    assert {"allocation", "copy from the device", "product_c", "rows_c"} <= found.keys()
    assert set(found.values()) == {"ok"} and "not checked" not in report


def test_a_driver_that_cannot_start_is_noted_and_no_home_is_named(tmp_path):
    env = os.environ | {"VK_DRIVER_FILES": str(tmp_path / "absent.json"), "HOME": str(tmp_path)}
    result = run(BUILD / "pumice", "doctor", "--tier", "c", env=env)
    assert result.returncode == 0 and str(tmp_path) not in result.stdout
    assert re.findall(r"^\w+$", result.stdout, flags=re.MULTILINE) == ["machine", "cpu"]
    assert re.search("note +no Vulkan", result.stdout) or not (BUILD / "shim.json").exists()


@pytest.mark.parametrize("flags", ["--backend cuda0", "--tier best", "--mask-features all"])
def test_a_mistake_is_no_finding(flags):
    result = run(BUILD / "pumice", "doctor", *flags.split())
    assert result.returncode == 1 and "FAILED" not in result.stdout
    assert flags.split()[1] in result.stderr


def test_a_faulty_driver_fails_those_checks_alone(tmp_path):
    if not (BUILD / "shim.json").exists() or "PUMICE_SHIM_DRIVER" not in os.environ:
        pytest.skip("it needs the shim, and scripts/on-lavapipe.sh")
    env = os.environ | {
        "VK_DRIVER_FILES": str(BUILD / "shim.json"),
        "VK_INSTANCE_LAYERS": "",
        "XDG_CACHE_HOME": str(tmp_path),
        "PUMICE_SHIM_BREAK": "softmax",
        # The large shaders take a software driver long to compile.
        "PUMICE_SHIM_REFUSE": "product_plain,product_half,attention_plain",
    }
    result = run(BUILD / "pumice", "doctor", "--backend", "vulkan", "--tier", "plain", env=env)
    failed = {name for name, outcome in checks(result.stdout).items() if outcome == "FAILED"}
    assert result.returncode == 1 and f"{len(failed)} of " in result.stderr
    assert {"softmax", "product_plain", "attention_plain"} <= failed
    assert all(re.match("softmax|product_|convolution_|attention_", name) for name in failed)
    assert checks(result.stdout)["transpose"] == "ok"
    assert str(Path.home()) not in result.stdout or Path.home() == Path("/")
