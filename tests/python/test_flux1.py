"""FLUX.1 against diffusers and stable-diffusion.cpp, and its files at true size."""

import itertools
import math
import shlex
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image

from network_checks import EXACT, INT8, MISTAKE, ROUNDED
from oracles import flux1, flux1_peer, reference
from oracles.clip import CLIP_L
from oracles.containers import Tensor, write_gguf, write_safetensors, write_shards
from oracles.files import DIFFUSION_PREFIX, hollow, prefixed, stored, write_network
from oracles.flux1 import DEV, SCHNELL, SMALL_DEV, SMALL_SCHNELL, Step
from oracles.kl_autoencoder import Autoencoder
from oracles.network import normal
from oracles.pictures import scene
from oracles.reference import Request
from oracles.t5 import SMALL_T5, T5_XXL
from programs import BUILD, CPU, F32_CPU, draw, pumice, read_picture, run, run_network, succeed

FLOOR_IN_8_BITS, F32_FLOOR = 39, 55  # dB

DEEPER = replace(SMALL_DEV, double_blocks=2, single_blocks=2)
STEP = Step(normal("latent", (16, 6, 10)), normal("text", (19, 64)), normal("summary", (64,)))
# The second goes below the first, and the third beside both.
EDIT = replace(
    STEP,
    references=tuple(normal(f"{shape}", shape) for shape in [(16, 4, 8), (16, 6, 2), (16, 2, 2)]),
    origins=((1, 0, 0), (1, 2, 0), (1, 0, 4)),
)


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    @cache
    def write(network, file_type="BF16", naming="", planted=False):
        stem = tmp_path_factory.mktemp("flux1") / "weights"
        return write_network(stem, network, file_type, naming, planted)

    return write


@pytest.fixture(scope="module")
def files_of(tmp_path_factory):
    @cache
    def write(name, file_type, planted):
        return flux1.write_small_files(tmp_path_factory.mktemp("flux1"), name, file_type, planted)

    return lambda name, file_type="BF16", planted=False: write(name, file_type, planted)


def skip_lower_tiers(device):
    if device.is_slow or device.tier == "avx2":
        pytest.skip("a lower tier runs a sample of the cases")


# Each device is held to the same values.
velocity, drawn = cache(flux1.velocity), cache(flux1.draw)


# The transformer


@pytest.fixture
def check_step(measured):
    def compare(device, file, step=STEP, bound=ROUNDED, options=()):
        arguments = [step.latent, *step.latent.shape[1:], step.text, len(step.text), step.sigma]
        arguments += ["summary", step.summary, "guidance", step.guidance, *options]
        for latent in step.references:
            arguments += ["reference", latent, "shape", list(latent.shape[1:])]
        values = run_network(device, file.path, "diffusion", *arguments)
        error = reference.relative_error(values.reshape(step.latent.shape), velocity(file, step))
        measured(f"{error:.1e}")
        assert error < (EXACT if device.is_f32 else bound)

    return compare


@pytest.mark.parametrize("planted", [False, True], ids=["ordinary", "planted"])
def test_transformer(device, check_step, file_of, planted):
    device.skip_if_software_unless(planted and device.tier == "plain")
    check_step(device, file_of(DEEPER, "F16", "", planted), EDIT)


@pytest.mark.parametrize(
    ("file_type", "naming"),
    [
        ("BF16", "diffusers"),
        ("F8_E4M3", "resaved"),
        ("kijai", "native"),
        ("fp8r", "native"),
        ("Q4_0", "native"),
        ("Q6_K", "native"),
    ],
)
def test_layouts(device, check_step, file_of, file_type, naming):
    skip_lower_tiers(device)
    check_step(device, file_of(SMALL_SCHNELL, file_type, naming), bound=INT8)


def test_references_may_each_have_a_plane(check_step, file_of):
    step = replace(EDIT, origins=((1, 0, 0), (2, 0, 0), (3, 0, 0)))
    check_step(F32_CPU, file_of(SMALL_DEV), step, options=["preset", "flux2"])


@pytest.mark.parametrize("planted", [False, True], ids=["ordinary", "planted"])
def test_a_mistake_in_the_transformer_would_fail(file_of, planted):
    file = file_of(DEEPER, "F16", "", planted)
    mistakes = {
        "prompt": {"text": normal("other", STEP.text.shape)},
        "summary": {"summary": normal("other", STEP.summary.shape)},
        "time": {"sigma": STEP.sigma + 0.01},
        "guidance": {"guidance": STEP.guidance / 1000},
        "scale": {"latent": STEP.latent * 0.3611},
        "plane": {"origins": ((0, 0, 0), (0, 2, 0), (0, 0, 4))},
        "position": {"origins": ((1, 0, 0),) * 3},
    }
    errors = {
        name: reference.relative_error(
            velocity(file, replace(EDIT, **change)), velocity(file, EDIT)
        )
        for name, change in mistakes.items()
    }
    assert min(errors.values()) > MISTAKE, errors


# Pictures


@pytest.mark.parametrize(("name", "rows"), [("flux1-schnell", 256), ("flux1-dev", 512)])
def test_conditioning(files_of, measured, name, rows):
    """CLIP takes the first 75 tokens, and BREAK is a word like any other."""
    files, prompt = files_of(name), "A red fox BREAK in the snow at night, " * 12
    with flux1.pipeline(files, is_schnell=False, edits=False) as built:
        text, summary, _ = built.encode_prompt(prompt, max_sequence_length=rows)
    wanted = np.vstack([text[0], summary])
    others = [
        word for file in (files.clip_l, files.t5xxl, files.vae) for word in ("with", file.path)
    ]
    values = run_network(F32_CPU, files.diffusion.path, "condition", prompt, *others)
    error = reference.relative_error(values.reshape(wanted.shape), wanted)
    measured(f"{error:.1e}")
    assert error < EXACT


@pytest.mark.parametrize(
    ("name", "file_type", "planted"),
    [("flux1-schnell", "BF16", False), ("flux1-dev", "F16", True), ("flux1-schnell", "Q4_0", True)],
)
def test_picture(device, files_of, check, name, file_type, planted):
    skip_lower_tiers(device)
    files = files_of(name, file_type, planted)
    picture = draw(*files.flags(), *Request().flags(), device=device)
    check(picture, drawn(files, Request()), FLOOR_IN_8_BITS if file_type == "Q4_0" else 44)


def test_a_mistake_in_a_picture_would_fail(files_of):
    files = files_of("flux1-schnell")
    wrong = [
        drawn(files, Request("a red fox in the snow"), prompt_2=Request.prompt),  # CLIP's
        drawn(files, Request(), prompt_2="a red fox in the snow at night, " * 8),  # T5's
        drawn(files, Request(steps=3)),
    ]
    scores = [reference.psnr(picture, drawn(files, Request())) for picture in wrong]
    assert max(scores) < FLOOR_IN_8_BITS, scores


@pytest.mark.parametrize(
    ("model", "name", "steps", "guidance"),
    [
        ("flux1-schnell", "mine", 4, 3.5),
        ("flux1-dev", "mine", 28, 3.5),
        ("flux1-dev", "FLUX.1-Kontext", 28, 2.5),
    ],
)
def test_published_defaults(files_of, tmp_path, model, name, steps, guidance):
    files, output = files_of(model), tmp_path / "out.png"
    copy = shutil.copy(files.diffusion.path, tmp_path / f"{name}.safetensors")
    flags = ["-p", "a cat", "-W", 16, "-H", 16, "-o", output, *CPU.flags()]
    pumice("image", *files.flags(diffusion=copy), *flags)
    with Image.open(output) as image:
        assert (
            f"Steps: {steps}, CFG scale: 1.000000, Guidance: {guidance}" in image.text["parameters"]
        )


def test_guidance_and_a_negative_prompt(files_of, check):
    files = files_of("flux1-dev")
    request = Request(negative="blurry", width=96, height=64, cfg=2.5)
    picture = draw(*files.flags(), *request.flags(), "--guidance", 2, device=F32_CPU)
    check(picture, drawn(files, request, guidance=2), F32_FLOOR)


@cache
def edited(files):
    request, image = Request(), Image.fromarray(scene(70, 50))
    area = request.width * request.height
    return flux1.draw(files, request, image=image, max_area=area, _auto_resize=False)


def test_kontext(device, files_of, check, tmp_path):
    skip_lower_tiers(device)
    files = files_of("flux1-dev", "F16", True)
    Image.fromarray(scene(70, 50)).save(tmp_path / "in.png")
    editing = ["-r", tmp_path / "in.png", "--disable-auto-resize-ref-image"]
    check(draw(*files.flags(), *Request().flags(), *editing, device=device), edited(files))
    assert reference.psnr(drawn(files, Request()), edited(files)) < FLOOR_IN_8_BITS


@pytest.mark.parametrize(
    ("size", "wanted"), [((40, 30), "1184x880"), ((10, 90), "672x1568"), ((33, 32), "1024x1024")]
)
def test_kontext_takes_the_nearest_trained_size(files_of, tmp_path, size, wanted):
    Image.fromarray(scene(*size)).save(tmp_path / "in.png")
    flags = [*files_of("flux1-dev").flags(), *Request().flags(), *CPU.flags()]
    result = run(BUILD / "pumice", "image", *flags, "-r", tmp_path / "in.png", "--dry-run")
    assert result.returncode == 0 and f"becomes {wanted}" in result.stdout + result.stderr


def small_tensors(files, naming="native"):
    types = {"diffusion": "BF16", "clip_l": "F16", "t5xxl": "F16", "vae": "F32"}
    return [stored(getattr(files, role).network, types[role], naming).tensors for role in types]


def all_in_one(model, clip_l, t5xxl, vae):
    """As ComfyUI saves a checkpoint."""
    t5xxl = t5xxl | {"encoder.embed_tokens.weight": t5xxl["shared.weight"]}
    return (
        prefixed(DIFFUSION_PREFIX, model)
        | prefixed("text_encoders.clip_l.transformer.", clip_l)
        | {"text_encoders.clip_l.logit_scale": Tensor("F32", ())}
        | prefixed("text_encoders.t5xxl.transformer.", t5xxl)
        | prefixed("vae.", vae)
    )


def test_one_file_or_a_pipeline_folder_holds_all(files_of, tmp_path):
    files = files_of("flux1-schnell")
    wanted = draw(*files.flags(), *Request().flags())
    checkpoint = write_safetensors(tmp_path / "all.safetensors", all_in_one(*small_tensors(files)))
    folder = tmp_path / "pipeline"
    parts = ["transformer", "text_encoder", "text_encoder_2", "vae"]
    for part, tensors in zip(parts, small_tensors(files, "diffusers"), strict=True):
        write_shards(
            folder / part, "model" if "text" in part else "diffusion_pytorch_model", tensors, 2
        )
    # The authors' repository has these beside the folders.
    for file in (files.diffusion, files.vae):
        shutil.copy(file.path, folder)
    for path in (checkpoint, folder):
        assert np.array_equal(draw("-m", path, *Request().flags()), wanted)


# The peer


@pytest.fixture(scope="module")
def peer_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peer")
    yield flux1_peer.RECORDING.check(folder, flux1_peer.write_cases(folder))
    shutil.rmtree(folder)


def peer_picture(case):
    (path,) = flux1_peer.RECORDING.pictures(case)
    return read_picture(path)


@pytest.mark.parametrize("case", flux1_peer.CASES)
def test_peer(device, peer_cases, check, case):
    skip_lower_tiers(device)
    if device.backend == "cpu" and not device.is_f32 and case != "schnell":
        pytest.skip("f32 holds it to more")
    check(
        draw(*peer_cases[case], device=device),
        peer_picture(case),
        F32_FLOOR if device.is_f32 else 44,
    )


def test_the_older_flag_gives_each_reference_its_plane_too(peer_cases):
    *flags, flag, preset = peer_cases["planes"]
    assert (flag, preset) == ("--ref-image-args", "preset=flux2")
    picture = draw(*flags, "--increase-ref-index", device=F32_CPU)
    assert reference.psnr(picture, peer_picture("planes")) > F32_FLOOR


def test_the_peer_would_notice_weights_left_out(peer_cases):
    flags = [word.replace(":4)", ":1)") for word in peer_cases["weights"]]
    assert reference.psnr(draw(*flags, device=F32_CPU), peer_picture("weights")) < F32_FLOOR - 5


def test_no_peer_case_passes_for_another():
    for a, b in itertools.combinations(map(peer_picture, flux1_peer.CASES), 2):
        assert reference.psnr(a, b) < FLOOR_IN_8_BITS


# True size

COMMAND = shlex.split(
    "--diffusion-model flux1-schnell-Q6_K.gguf --clip_l clip_l.safetensors "
    "--t5xxl t5xxl_fp16.safetensors --vae ae.safetensors -p 'a red apple' --steps 4 "
    "--cfg-scale 1.0 --sampling-method euler -W 512 -H 512 --seed 42 --vae-tiling "
    "--backend vulkan --max-vram 6"
)


@pytest.mark.parametrize(
    ("network", "tensor_count", "parameters", "file_type", "naming"),
    [
        (SCHNELL, 776, 11_891_178_560, "Q6_K", "native"),
        (DEV, 780, 11_901_408_320, "F8_E4M3", "native"),
        (DEV, 1160, 11_901_408_320, "BF16", "diffusers"),
    ],
    ids=["schnell", "dev", "dev-diffusers"],
)
def test_true_size(tmp_path, network, tensor_count, parameters, file_type, naming):
    tensors = hollow(network, file_type, naming)
    assert len(tensors) == tensor_count
    assert sum(math.prod(tensor.shape) for tensor in tensors.values()) == parameters
    if file_type == "Q6_K":
        path = write_gguf(tmp_path / "flux.gguf", tensors, {"general.architecture": "flux"})
    else:
        path = write_safetensors(tmp_path / "flux.safetensors", tensors)
    assert "FLUX.1, width 3072" in pumice("inspect", path)
    check = ["cpu", "-", "-", path, "-", "check", "summary-width", network.summary_width]
    assert "unused" not in succeed(BUILD / "run_network", *check)


def test_the_usual_command_fits_at_true_size(device, tmp_path, monkeypatch):
    skip_lower_tiers(device)
    monkeypatch.chdir(tmp_path)
    write_gguf(tmp_path / COMMAND[1], hollow(SCHNELL, "Q6_K", "native"), {})
    for name, network in zip(COMMAND[3:8:2], [CLIP_L, T5_XXL, Autoencoder()], strict=True):
        write_safetensors(tmp_path / name, hollow(network, "F16", "native"))
    assert "decode" in pumice(*COMMAND, *device.flags(), "--dry-run")


def test_the_usual_command_draws(device, files_of, check, monkeypatch):
    skip_lower_tiers(device)
    files = files_of("flux1-schnell-Q6_K", "Q6_K")
    monkeypatch.chdir(files.vae.path.parent)
    side = 96 if device.backend == "cpu" else 512
    picture = draw(*COMMAND, "--rng", "cpu", "-W", side, "-H", side, device=device)
    check(picture, drawn(files, Request("a red apple", "", side, side, steps=4)), FLOOR_IN_8_BITS)


# Refusals


def refusal(files, **others):
    flags = [*files.flags(**others), *Request().flags(), *CPU.flags(), "--dry-run"]
    result = run(BUILD / "pumice", "image", *flags)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize(
    ("token_width", "extra", "cause"),
    [
        (384, "", "FLUX.1 Fill"),
        (128, "", "Canny or Depth"),
        (64, "distilled_guidance_layer.in_proj.weight", "Chroma"),
        (64, "controlnet_blocks.0.weight", "ControlNet"),
    ],
)
def test_relatives_are_named(files_of, tmp_path, token_width, extra, cause):
    tensors = hollow(replace(SMALL_DEV, token_width=token_width), "BF16", "native")
    if extra:
        tensors[extra] = Tensor("BF16", (64, 64))
    path = write_safetensors(tmp_path / "other.safetensors", tensors)
    assert cause in refusal(files_of("flux1-dev"), diffusion=path)


def test_a_missing_bias_is_named(files_of, tmp_path):
    tensors = hollow(SMALL_DEV, "BF16", "native")
    del tensors["double_blocks.0.txt_attn.proj.bias"]
    path = write_safetensors(tmp_path / "part.safetensors", tensors)
    assert "to_add_out.bias" in refusal(files_of("flux1-dev"), diffusion=path)


def test_a_smaller_t5_is_named(files_of, tmp_path):
    tensors = hollow(replace(SMALL_T5, width=32), "F16", "native")
    message = refusal(files_of("flux1-dev"), t5xxl=write_safetensors(tmp_path / "t5", tensors))
    assert "wrong text encoder" in message and "T5-XXL" in message
