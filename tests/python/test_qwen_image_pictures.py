"""Pictures and edits of Qwen Image 2.1 against its authors' pipeline."""

import json
import shlex
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image

from oracles import qwen3_vl, qwen_image
from oracles.containers import write_gguf, write_safetensors
from oracles.files import FamilyFiles, hollow, write_network
from oracles.qwen_image import QwenImage
from oracles.reference import Request, is_well_exposed, psnr
from oracles.wan_autoencoder import SMALL_QWEN_IMAGE, QwenImageAutoencoder
from programs import BUILD, CPU, F32_CPU, pumice, run

FLOOR, FLOOR_IN_8_BITS, FLOOR_IN_F32 = 44, 39, 70  # dB
NETWORK = QwenImage(256, layers=2, text_width=qwen3_vl.SMALL_QWEN3_VL.width, mlp_ratio=2)
DRAWING = Request(width=96, height=64, steps=3)
# The authors' pipeline takes no reference of a smaller area.
SIDE = 256
EDITING = Request("a red fox in the snow", width=SIDE, height=SIDE)

# As users write it for stable-diffusion.cpp.
COMMAND = shlex.split(
    "--diffusion-model qwen_image_2.1-Q4_0.gguf --llm Qwen3-VL-8B-Instruct-Q4_0.gguf "
    "--llm_vision mmproj-Qwen3-VL-8B-Instruct-f16.gguf --vae qwen_image_2.1_vae_bf16.safetensors "
    '--params-backend te=disk -p "删除黑板上的公式" --ref-image in.png --cfg-scale 1 --steps 20 '
    "-W 1024 -H 1024"
)
DIFFUSION, ENCODER, TOWER, VAE = COMMAND[1:8:2]


@pytest.fixture(scope="module")
def files_of(tmp_path_factory):
    @cache
    def write(file_type):
        folder = tmp_path_factory.mktemp("family")
        encoder = qwen3_vl.SMALL_QWEN3_VL
        return FamilyFiles(
            write_network(folder / "qwen_image_2.1", NETWORK, file_type),
            qwen3_vl.write_encoder(folder / "qwen3vl", encoder, file_type),
            write_network(folder / "vae", SMALL_QWEN_IMAGE),
        )

    return write


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(measured):
    def compare(picture, wanted, floor=FLOOR):
        assert is_well_exposed(wanted) and wanted.shape[2] == 4
        score = psnr(picture, wanted)
        measured(f"{score:.1f} dB")
        assert score >= floor

    return compare


def draw(*flags, device=CPU):
    pumice("image", *flags, *device.flags(), "-o", "out.png")
    with Image.open("out.png") as image:
        return np.asarray(image)


def reference_picture(name):
    """Neither has the size that the model is shown."""
    if name == "opaque":
        return qwen3_vl.sample_picture(301, 299)
    picture = qwen3_vl.sample_picture(200, 360, seed=1)
    picture.putalpha(qwen3_vl.sample_picture(200, 360, seed=2).getchannel("R"))
    return picture


def reference_flags(names):
    for name in names:
        reference_picture(name).save(f"{name}.png")
    return [word for name in names for word in ("-r", f"{name}.png")]


@cache  # each device is held to the same picture
def expected(files, request, references=(), is_turbo=False):
    pictures = [reference_picture(name) for name in references]
    return qwen_image.draw(files, request, pictures, SIDE, is_turbo)


def skip_unless_fast(device):
    if device.is_slow or device.tier == "avx2":
        pytest.skip("its networks are tested alone on the lower tiers")


@pytest.mark.parametrize(("file_type", "floor"), [("BF16", FLOOR), ("Q4_0", FLOOR_IN_8_BITS)])
def test_picture(device, files_of, check, file_type, floor):
    skip_unless_fast(device)
    files = files_of(file_type)
    picture = draw(*files.flags(), *DRAWING.flags(), device=device)
    check(picture, expected(files, DRAWING), FLOOR_IN_F32 if device.is_f32 else floor)


def test_guidance_from_an_empty_prompt(files_of, check):
    request = replace(DRAWING, cfg=2)
    picture = draw(*files_of("BF16").flags(), *request.flags(), device=F32_CPU)
    check(picture, expected(files_of("BF16"), request), FLOOR_IN_F32)


def test_turbo_has_its_own_levels(files_of, check):
    files = files_of("BF16")
    copy = shutil.copy(files.diffusion.path, "qwen_image_2.1_turbo_bf16.safetensors")
    flags = ["-p", DRAWING.prompt, "-W", DRAWING.width, "-H", DRAWING.height, "--rng", "cpu"]
    check(draw(*files.flags(diffusion=copy), *flags), expected(files, DRAWING, is_turbo=True))


def test_edit_from_two_references(device, files_of, check):
    skip_unless_fast(device)
    files, names = files_of("BF16"), ("opaque", "translucent")
    picture = draw(*files.flags(), *reference_flags(names), *EDITING.flags(), device=device)
    check(picture, expected(files, EDITING, names), FLOOR_IN_F32 if device.is_f32 else FLOOR)


def test_a_mistake_would_fail(files_of):
    files, names = files_of("BF16"), ("opaque", "translucent")
    mistakes = [{"prompt": "a red fox in the snow"}, {"cfg": 2}]
    scores = [
        psnr(expected(files, replace(DRAWING, **m)), expected(files, DRAWING)) for m in mistakes
    ]
    scores.append(psnr(expected(files, EDITING, names[::-1]), expected(files, EDITING, names)))
    assert max(scores) < FLOOR_IN_8_BITS, scores


@pytest.mark.parametrize(
    ("flags", "size"), [([], "64x128"), (["--disable-auto-resize-ref-image"], "192x352")]
)
def test_a_reference_takes_the_area_of_the_picture(files_of, flags, size):
    """The first is too small for the vision tower, which is shown a larger copy."""
    flags = [*flags, *reference_flags(["translucent"]), "-W", 96, "-H", 96, "--steps", 1]
    log = pumice("image", *files_of("BF16").flags(), "-p", "cat", *flags, *CPU.flags())
    assert f"200x360 becomes {size}" in log


def test_the_command_line_on_small_files(files_of, check):
    files = files_of("Q4_0")
    paths = [files.diffusion.path, files.encoder.path, files.encoder.mmproj, files.vae.path]
    for path, name in zip(paths, [DIFFUSION, ENCODER, TOWER, VAE], strict=True):
        shutil.copy(path, name)
    shutil.copy(files.encoder.path.with_name("tokenizer.json"), ".")
    reference_picture("opaque").save("in.png")
    request = replace(EDITING, prompt="删除黑板上的公式")
    check(draw(*COMMAND, *request.flags()), expected(files, request, ("opaque",)), FLOOR_IN_8_BITS)


def test_references_need_the_vision_tower(files_of):
    flags = [*files_of("Q4_0").flags(), *reference_flags(["opaque"]), *EDITING.flags()]
    result = run(BUILD / "pumice", "image", *flags, *CPU.flags())
    assert result.returncode == 1 and "--llm_vision" in result.stderr


def test_the_command_line_at_true_size(tmp_path):
    write_gguf(tmp_path / DIFFUSION, hollow(QwenImage(), "Q4_0", "native"), {})
    written = qwen3_vl.write_hollow_ggufs(tmp_path / "encoder", qwen3_vl.QWEN3_VL_8B, "Q4_0")
    for path, name in zip(written, [ENCODER, TOWER], strict=True):
        path.rename(name)
    write_safetensors(tmp_path / VAE, hollow(QwenImageAutoencoder(), "BF16", "native"))
    Image.new("RGB", (1024, 1024)).save("in.png")

    def plan(*flags):
        stages = json.loads(pumice(*COMMAND, *CPU.flags(), "--dry-run", "--json", *flags))["stages"]
        return {stage["stage"]: stage for stage in stages}

    whole, tiled = plan(), plan("--vae-tiling")
    assert list(whole) == ["encode", "input", "sample", "decode"]
    assert whole["encode"]["from_disk"] > 0
    for half in ("input", "decode"):
        assert tiled[half]["work"] < whole[half]["work"] / 2
        assert tiled[half]["extra_arithmetic"] < 0.25
