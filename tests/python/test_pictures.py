"""Whole pictures from `pumice image` against the authors' pipelines in diffusers."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from oracles import reference
from oracles.files import write_family
from oracles.networks import SMALL
from oracles.reference import Request
from programs import CPU, draw, draw_batch

FLOOR, FLOOR_IN_8_BITS = 44, 39  # dB
# A CPU takes 8-bit products from 48 rows on, of text and of picture alike, and with AMX from 320.
MANY_ROWS = Request("a red fox in the snow at night, " * 3, width=128, height=96)
ROWS_FOR_AMX = Request(MANY_ROWS.prompt * 10, width=128, height=96)


@pytest.mark.parametrize("planted", [False, True], ids=["ordinary", "planted"])
@pytest.mark.parametrize("file_type", [pytest.param("BF16", marks=pytest.mark.validated), "F16"])
def test_picture(device, small_files, check, model, file_type, planted):
    is_in_sample = planted if file_type == "F16" else not planted and model == "z-image-turbo"
    device.skip_if_software_unless(is_in_sample)
    files, request = small_files(model, file_type, planted), Request()
    picture = draw(*files.flags(), *request.flags(), device=device)
    check(picture, reference.draw(files, request))


@pytest.mark.parametrize(
    ("file_type", "precision", "planted"),
    [
        ("Q4_0", "auto", False),
        ("Q4_0", "auto", True),
        ("Q8_0", "auto", False),
        ("Q8_0", "auto", True),
        ("F8_E4M3", "auto", False),  # without scales it cannot hold the planted weights
        ("bfl", "auto", True),
        ("BF16", "fast", False),
        ("F16", "fast", True),
    ],
)
@pytest.mark.slow("klein")
def test_picture_in_8_bits(device, small_files, check, model, file_type, precision, planted):
    is_hardest = planted and file_type == "Q4_0"
    if device.is_f32 or not (device.has_8_bit_products or is_hardest):
        pytest.skip("it has no 8-bit products")
    is_costly = (model, device.tier) == ("klein-4b", "matrix")
    device.skip_if_software_unless(is_hardest and not is_costly, on_dot=is_hardest)
    request = ROWS_FOR_AMX if (device.tier or device.best_tier) == "amx" else MANY_ROWS
    request = Request() if device.is_software_gpu else request
    files = small_files(model, file_type, planted, wide=True)
    flags = [*files.flags(), *request.flags()]
    picture = draw(*flags, device=device.at(precision))
    check(picture, reference.draw(files, request), FLOOR_IN_8_BITS)
    if device.has_8_bit_products:
        if device.without_int16() != device:
            picture = draw(*flags, device=device.without_int16().at(precision))
        assert not np.array_equal(picture, draw(*flags, device=device.at("exact")))


def test_auto_keeps_16_bit_files_out_of_8_bits(device, small_files, check, model):
    if device.is_slow:
        pytest.skip("too large for a slow device")
    files = small_files(model, "F16", planted=True, wide=True)
    flags = [*files.flags(), *MANY_ROWS.flags()]
    check(draw(*flags, device=device.at("auto")), reference.draw(files, MANY_ROWS))
    auto, exact = (draw(*flags, device=device.without_int16().at(p)) for p in ("auto", "exact"))
    assert np.array_equal(auto, exact)


@pytest.mark.slow("vulkan")
def test_negative_prompt_and_batch(device, small_files, check, model):
    device.skip_if_software_unless(model == "z-image-turbo")
    files = small_files(model)
    negative = "blurry, and long enough to be padded unlike the other prompt"
    request = Request(negative=negative, cfg=3, width=16, height=48, seed=7)
    pictures = draw_batch(*files.flags(), *request.flags(), "-b", 2, device=device)
    assert len(pictures) == 2
    for i, picture in enumerate(pictures):
        check(picture, reference.draw(files, replace(request, seed=request.seed + i)))


@pytest.mark.parametrize(("file_type", "planted"), [("BF16", False), ("F16", True), ("Q4_0", True)])
@pytest.mark.slow("klein")
def test_picture_of_many_tiles(device, small_files, check, model, file_type, planted):
    if device.is_slow:
        pytest.skip("too large for a slow device")
    in_8_bits = file_type == "Q4_0"
    files = small_files(model, file_type, planted, wide=in_8_bits)
    request = Request("a red fox in the snow at night, " * 16, width=304, height=240, steps=4)
    picture = draw(*files.flags(), *request.flags(), device=device)
    check(picture, reference.draw(files, request), FLOOR_IN_8_BITS if in_8_bits else FLOOR)


def test_the_same_request_gives_the_same_bytes(device, small_files):
    device.skip_if_software_unless(device.tier == "plain")
    flags = [*small_files("z-image-turbo").flags(), *Request(width=32, steps=1).flags()]
    assert np.array_equal(draw(*flags, device=device), draw(*flags, device=device))


@pytest.mark.parametrize(
    ("model", "name", "steps", "cfg", "shift"),
    [
        ("z-image-turbo", "z_image_turbo_bf16", 8, 1, 3),
        ("z-image-turbo", "z_image_bf16", 50, 5, 6),
        ("klein-4b", "flux-2-klein-4b", 4, 1, None),
        ("klein-4b", "flux-2-klein-base-4b", 50, 4, None),
    ],
)
def test_the_file_name_picks_the_published_defaults(
    small_files, check, tmp_path, model, name, steps, cfg, shift
):
    files = small_files(model)
    copy = shutil.copy(files.diffusion.path, tmp_path / f"{name}.safetensors")
    flags = ["-p", "a lovely cat", "-W", 32, "-H", 32, "--rng", "cpu"]
    picture = draw(*files.flags(diffusion=copy), *flags, device=CPU)
    check(picture, reference.draw(files, Request(width=32, steps=steps, cfg=cfg), shift))


def test_an_encoder_of_true_depth_is_tapped_as_published(check, tmp_path, model):
    family = SMALL[model]
    files = write_family(
        tmp_path, model, replace(family, encoder=replace(family.encoder, layers=36))
    )
    with reference.pipeline(files) as built:
        wanted = reference.sample(built, Request(), prompt=Request.prompt)
    check(draw(*files.flags(), *Request().flags()), wanted)


@pytest.mark.parametrize("planted", [False, True], ids=["ordinary", "planted"])
@pytest.mark.parametrize("wide", [False, True], ids=["small", "wide"])
@pytest.mark.slow("wide")
def test_a_mistake_would_fail(small_files, model, planted, wide):
    files = small_files(model, "BF16", planted, wide)
    wanted = reference.draw(files, Request())
    mistakes = [{"prompt": "a red fox in the snow"}, {"seed": 43}, {"steps": 3}, {"cfg": 3}]
    scores = [reference.psnr(reference.draw(files, Request(**m)), wanted) for m in mistakes]
    assert max(scores) < FLOOR_IN_8_BITS, scores
