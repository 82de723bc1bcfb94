"""References, drawing over a picture, masks, the second pass and previews."""

import json
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from diffusers import Flux2KleinKVPipeline, ZImageImg2ImgPipeline, ZImageInpaintPipeline
from diffusers.models.autoencoders.vae import DiagonalGaussianDistribution
from PIL import Image

from oracles import peer_editing, reference
from oracles.files import write_network
from oracles.networks import SMALL
from oracles.pictures import half_mask, scene
from oracles.reference import Request
from programs import BUILD, F32_CPU, draw, draw_batch, pumice, read_picture, run, run_network

F32_FLOOR = 70  # dB
FIRST, SECOND = scene(80, 70), scene(64, 96, seed=1)  # the first is cut to whole tokens


@pytest.fixture
def saved(tmp_path):
    def save(pixels, name="in.png"):
        Image.fromarray(pixels).save(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def no_variance(monkeypatch):
    """pumice takes the mean of an encoded picture."""
    monkeypatch.setattr(DiagonalGaussianDistribution, "sample", lambda self, generator: self.mean)


@cache
def edited(files, request, count, kind=None, order=1):
    images = [Image.fromarray(pixels) for pixels in (FIRST, SECOND)[:count][::order]]
    with reference.pipeline(files, kind=kind) as built:
        return reference.sample(built, request, image=images, **reference.prompted(built, request))


def reference_flags(saved, count):
    paths = [saved(pixels, f"{i}.png") for i, pixels in enumerate((FIRST, SECOND)[:count])]
    return [word for path in paths for word in ("-r", path)]


@pytest.mark.parametrize("planted", [False, True], ids=["ordinary", "planted"])
def test_vae_encoder(device, measured, tmp_path, model, planted):
    device.skip_if_software_unless(planted and model == "klein-4b" and device.tier == "matrix")
    file = write_network(tmp_path / "ae", SMALL[model].vae, "F16", planted=planted)
    colours = scene(48, 32).astype(np.float32) / 127.5 - 1
    wanted = reference.encode_picture(file, colours)
    latent = run_network(device, file.path, "vae-encoder", colours, *wanted.shape[1:])
    error = reference.relative_error(latent[None], wanted.reshape(1, -1))
    measured(f"{error:.1e}")
    assert error < (1e-4 if device.is_f32 else 0.03)


@pytest.mark.parametrize(("count", "cfg"), [(1, 1), (2, 1), (1, 2.5)])
@pytest.mark.slow("vulkan")
def test_references(device, small_files, check, saved, count, cfg):
    device.skip_if_software_unless(count == 2 and device.tier == "matrix")
    files, request = small_files("klein-4b"), Request(cfg=cfg)
    picture = draw(*files.flags(), *request.flags(), *reference_flags(saved, count), device=device)
    check(picture, edited(files, request, count), F32_FLOOR if device.is_f32 else 44)


def test_references_that_are_cached(device, small_files, check, saved, tmp_path):
    device.skip_if_software_unless(False)
    files, request = small_files("klein-4b"), Request()
    copy = shutil.copy(files.diffusion.path, tmp_path / "flux-2-klein-9b-kv.safetensors")
    flags = [*files.flags(diffusion=copy), *request.flags(), *reference_flags(saved, 2)]
    check(draw(*flags, device=device), edited(files, request, 2, Flux2KleinKVPipeline))


def test_a_mistaken_edit_would_fail(small_files):
    files, request = small_files("klein-4b"), Request()
    mistakes = [
        reference.draw(files, request),
        edited(files, request, 1),
        edited(files, request, 2, order=-1),
        edited(files, request, 2, Flux2KleinKVPipeline),
    ]
    scores = [reference.psnr(mistake, edited(files, request, 2)) for mistake in mistakes]
    assert max(scores) < F32_FLOOR - 15, scores


def test_a_reference_gives_its_size_and_is_no_start(small_files, saved):
    flags = [*small_files("klein-4b").flags(), "--steps", 1, "-r", saved(scene(64, 48))]
    picture = draw(*flags)
    assert picture.shape == (48, 64, 3)
    assert np.array_equal(picture, draw(*flags, "--strength", 0.1))
    assert draw(*flags, "-W", 128).shape == (96, 128, 3)


@pytest.mark.parametrize(
    ("size", "flags", "drawn", "shown"),
    [
        ((1024, 768), [], (1024, 768), None),
        ((2000, 1500), [], (2000, 1504), "1168x880"),
        ((2000, 1500), ["--disable-auto-resize-ref-image"], (2000, 1504), "2000x1488"),
        ((4000, 3000), [], (2368, 1776), "1168x880"),
    ],
)
def test_any_resize_is_logged(small_files, saved, size, flags, drawn, shown):
    path = saved(np.zeros((size[1], size[0], 3), np.uint8))
    files = small_files("klein-4b").flags()
    result = run(BUILD / "pumice", "image", *files, "-r", path, *flags, "--dry-run", "--json")
    plan = json.loads(result.stdout)
    assert (plan["width"], plan["height"]) == drawn
    assert [stage["stage"] for stage in plan["stages"]] == ["encode", "input", "sample", "decode"]
    assert (f"becomes {shown} " in result.stderr) if shown else "becomes" not in result.stderr


# stable-diffusion.cpp runs one step more than the whole steps in the strength, diffusers does not.
@pytest.mark.usefixtures("no_variance")
@pytest.mark.parametrize("is_masked", [False, True], ids=["whole", "masked"])
def test_drawing_over_a_picture(device, small_files, check, saved, is_masked):
    device.skip_if_software_unless(False)
    files, request = small_files("z-image-turbo"), Request(steps=4)
    start, mask = scene(48, 32), half_mask(48, 32)
    flags = [*files.flags(), *request.flags(), "-i", saved(start), "--strength", 0.6]
    inputs = {"image": Image.fromarray(start), "strength": 0.75}
    if is_masked:
        flags += ["--mask", saved(mask, "mask.png")]
        inputs["mask_image"] = Image.fromarray(mask)
    kind = ZImageInpaintPipeline if is_masked else ZImageImg2ImgPipeline
    with reference.pipeline(files, kind=kind) as built:
        wanted = reference.sample(built, request, **inputs, **reference.prompted(built, request))
    picture, first = draw(*flags, device=device), 16 * is_masked
    check(picture[:, first:], wanted[:, first:])
    assert np.array_equal(picture[:, :first], start[:, :first])


def masks_as_people_have_them(is_white):
    grey, opaque = np.uint8(255) * is_white, np.full(is_white.shape, 255, np.uint8)
    return {
        "grey": grey,
        "faded": np.where(is_white, 240, 12).astype(np.uint8),
        "colour": np.dstack([grey, grey, grey, opaque]),
        "larger": grey.repeat(2, axis=0).repeat(2, axis=1),
        "rubbed out": np.dstack([scene(*is_white.shape[::-1]), ~grey]),
        "white on nothing": np.dstack([opaque, opaque, opaque, grey]),
    }


def test_what_a_mask_keeps_is_kept_exactly(small_files, saved, model):
    start, is_white = scene(48, 32), np.hypot(*np.mgrid[-13:19, -21:27]) < 9.5
    flags = [*small_files(model).flags(), "--steps", 2, "-i", saved(start), "--strength", 1]
    masks = masks_as_people_have_them(is_white)
    first, *others = (draw(*flags, "--mask", saved(mask, "mask.png")) for mask in masks.values())
    assert np.array_equal(first[~is_white], start[~is_white])
    assert (first[is_white] != start[is_white]).any(axis=1).all()
    assert all(np.array_equal(other, first) for other in others)


@pytest.mark.parametrize("size", [(100, 41), (17, 20), (48, 200)])
def test_a_start_is_cut_and_resized_as_pillow_does(small_files, saved, size):
    start = Image.fromarray(scene(*size))
    width, height = min(size[0], size[1] * 48 // 32), min(size[1], size[0] * 32 // 48)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    wanted = start.crop((left, top, left + width, top + height)).resize((48, 32), Image.LANCZOS)
    mask = saved(np.zeros((1, 1), np.uint8), "mask.png")
    flags = [*small_files("z-image-turbo").flags(), *Request(steps=1).flags(), "--mask", mask]
    assert np.array_equal(draw(*flags, "-i", saved(np.asarray(start))), wanted)


@pytest.mark.usefixtures("no_variance")
def test_a_second_pass_on_the_latent(device, small_files, check):
    device.skip_if_software_unless(False)
    files, request = small_files("z-image-turbo"), Request(width=32, height=16)
    hires = ["--hires", "--hires-scale", 1.5, "--hires-height", 32, "--hires-steps", 2]
    flags = [*files.flags(), *request.flags(), *hires, "--hires-denoising-strength", 0.5]
    with reference.pipeline(files) as built:
        small = built(
            request.prompt,
            16,
            32,
            request.steps,
            guidance_scale=0,
            generator=torch.Generator().manual_seed(request.seed),
            output_type="latent",
        ).images
    large = torch.nn.functional.interpolate(small, scale_factor=2, mode="bilinear")
    with reference.pipeline(files, kind=ZImageImg2ImgPipeline) as built:
        built.image_processor.preprocess = lambda latent: latent
        second = replace(request, width=64, height=32, steps=4)
        wanted = reference.sample(built, second, prompt=request.prompt, image=large, strength=0.75)
    check(draw(*flags, device=device), wanted)


def test_a_second_pass_on_pixels_is_a_drawing_over_the_first(small_files, saved, model):
    files, request = small_files(model).flags(), Request(width=32, height=16)
    hires = ["--hires", "--hires-upscaler", "lanczos", "--hires-denoising-strength", 0.5]
    both = draw_batch(*files, *request.flags(), *hires, "-b", 2)
    request = replace(request, seed=request.seed + 1)
    large = replace(request, width=64, height=32, steps=4)
    first = saved(draw(*files, *request.flags()))
    assert np.array_equal(both[1], draw(*files, *large.flags(), "-i", first, "--strength", 0.5))


def test_a_preview_resembles_the_picture(measured, tmp_path):
    flags = ["-m", "sample", "-p", "a fox at night", "--backend", "cpu"]
    picture = draw(*flags, "--preview", "proj", "--preview-path", tmp_path / "preview.png")
    assert np.array_equal(picture, draw(*flags))
    preview, small = read_picture(tmp_path / "preview.png"), Image.fromarray(picture).reduce(8)
    likeness = np.corrcoef(preview.ravel(), np.asarray(small).ravel())[0, 1]
    measured(f"{likeness:.2f}")
    assert likeness > 0.85


def test_previews_come_at_their_interval(small_files, tmp_path, model):
    path = tmp_path / "preview.png"
    flags = [*small_files(model).flags(), *Request().flags(), "--preview", "proj"]
    draw(*flags, "--preview-path", path, "--preview-interval", 3)
    assert not path.exists()
    draw(*flags, "--preview-path", path, "--preview-interval", 2)
    assert read_picture(path).shape == (4, 6, 3)


@pytest.mark.parametrize(
    ("model", "flags", "message"),
    [
        ("z-image-turbo", "-r IN", "Z-Image does not edit from references"),
        ("klein-4b", "--prediction v", 'may be flux_flow or sd3_flow, not "v"'),
        ("klein-4b", "--mask IN", "a mask needs a picture to draw over"),
        ("klein-4b", "-i IN --strength 1.5", "the strength is 1.5, and must be from 0 to 1"),
        ("klein-4b", "-r IN " * 11, "at most 10 times"),
        ("klein-4b", "-r THIN", "reference 1, of 64x9: it would have a side of under 16"),
        ("klein-4b", "-r IN --ref-image-args preset=other", 'no preset "other"'),
        ("klein-4b", "-r IN --ref-image-args vae_input_max_pixels=9", "takes only preset=NAME"),
        ("klein-4b", "--hires --hires-scale 100", "the second pass: the width is 51200"),
        ("klein-4b", "--hires --hires-upscaler Model", "needs an upscaling network"),
    ],
)
def test_refusals(small_files, saved, tmp_path, model, flags, message):
    paths = {"IN": saved(scene(32, 32)), "THIN": saved(scene(64, 9), "thin.png")}
    words = [paths.get(word, word) for word in flags.split()]
    output = tmp_path / "out.png"
    result = run(BUILD / "pumice", "image", *small_files(model).flags(), *words, "-o", output)
    assert (result.returncode, output.exists()) == (1, False)
    assert message in result.stderr


def test_a_vae_without_an_encoder_says_so(saved):
    result = run(BUILD / "pumice", "image", "--model", "sample", "-i", saved(scene(32, 32)))
    assert result.returncode == 1 and "has no encoder" in result.stderr


def test_an_encoding_in_pieces_equals_the_whole(small_files, saved):
    flags = [*small_files("z-image-turbo").flags(), "--steps", 2, "-i", saved(scene(80, 144))]
    pieces = ["--vae-tiling", "--vae-tile-size", 5]
    assert "input   cpu" in pumice("image", *flags, *pieces, "--backend", "cpu", "--dry-run")
    assert reference.psnr(draw(*flags, *pieces, device=F32_CPU), draw(*flags, device=F32_CPU)) > 60


@pytest.fixture(scope="module")
def peer_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peer")
    return peer_editing.RECORDING.check(folder, peer_editing.write_cases(folder))


@pytest.mark.parametrize("case", peer_editing.CASES)
def test_against_the_peer(device, request, check, case):
    if device.is_slow or device.tier == "avx2":
        pytest.skip("the peer insists on an encoder of the true size")
    picture = draw(*request.getfixturevalue("peer_cases")[case], device=device)
    (wanted,) = map(read_picture, peer_editing.RECORDING.pictures(case))
    first = 16 if "mask" in case else 0  # the peer keeps nothing exactly
    check(picture[:, first:], wanted[:, first:])
