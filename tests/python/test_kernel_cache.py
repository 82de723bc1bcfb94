"""The file of compiled kernels saves time and changes nothing else."""

import numpy as np
import pytest

from oracles.reference import Request
from programs import draw


@pytest.fixture
def draw_cached(device, small_files, monkeypatch):
    if device.backend != "vulkan":
        pytest.skip("only Vulkan compiles its kernels at run time")
    device.skip_if_software_unless(device.tier == "plain")
    flags = [*small_files("z-image-turbo").flags(), *Request(steps=1).flags()]

    def draw_in(cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
        return draw(*flags, device=device)

    return draw_in


def test_the_state_of_the_cache_never_changes_the_picture(draw_cached, tmp_path):
    first = draw_cached(tmp_path)
    (file,) = tmp_path.glob("pumice/kernels/*.bin")
    whole = file.read_bytes()
    assert np.array_equal(draw_cached(tmp_path), first)

    damages = {
        "truncated": whole[: len(whole) // 2],
        "garbled": whole[:16] + bytes(byte ^ 0x55 for byte in whole[16:]),
    }
    for damage, content in damages.items():
        file.write_bytes(content)
        assert np.array_equal(draw_cached(tmp_path), first), damage
        assert file.read_bytes() != content, f"the {damage} file was not replaced"

    # Not even root can make a folder below a file.
    assert np.array_equal(draw_cached(file), first)
    assert {path.suffix for path in file.parent.iterdir()} <= {".bin", ".txt"}
