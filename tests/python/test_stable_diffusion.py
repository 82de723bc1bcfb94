"""SD 1.5 and SDXL against diffusers and stable-diffusion.cpp."""

import json
import math
import re
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from diffusers import DPMSolverMultistepScheduler
from diffusers.schedulers import AysSchedules
from PIL import Image

from network_checks import INT8, MISTAKE, ROUNDED
from oracles import clip, reference, stable_diffusion, stable_diffusion_peer, unet
from oracles.containers import Tensor, write_gguf, write_safetensors, write_shards
from oracles.files import DIFFUSION_PREFIX, hollow, prefixed, write_network
from oracles.network import normal
from oracles.pictures import scene
from oracles.reference import Request
from oracles.stable_diffusion import PUBLISHED, SMALL, hollow_checkpoint, scheduler
from programs import BUILD, F32_CPU, draw, pumice, read_picture, run, run_network, succeed

EXACT = 1e-4  # of the relative error; tighter than the other networks'
FLOOR, FLOOR_IN_8_BITS, F32_FLOOR = 44, 39, 65  # dB
PEER_FLOOR = 52  # it rounds to f16, approximates GELU and starts from a little less noise

pytestmark = pytest.mark.filterwarnings("ignore:__array:DeprecationWarning")  # from diffusers

REQUEST = Request(width=128, height=64, steps=3)
# What diffusers does with the published folder of SDXL.
EULER = ["--sampling-method", "euler", "--scheduler", "uniform"]

UNETS = {name: model.unet for name, model in SMALL.items()}
# Deep enough for 8-bit products and for the largest blocks.
WIDE_UNET = unet.UNet((32, 256), (0, 1), text_width=256, summary_width=256)


@pytest.fixture(params=SMALL)
def family(request):
    return request.param


def skip_on_a_lower_tier_unless(device, is_in_sample):
    if device.tier in ("c", "avx2") and not is_in_sample:
        pytest.skip("a CPU's lower tiers run a sample of the cases")


# The U-Net alone


@pytest.fixture(scope="module")
def unet_file(tmp_path_factory):
    @cache
    def write(network, file_type="F16", naming="", planted=False):
        stem = tmp_path_factory.mktemp("unet") / "weights"
        return write_network(stem, network, file_type, naming, planted)

    return write


def inputs(network):
    return {
        "latent": normal("latent", (4, 8, 24), deviation=3),
        "text": normal("text", (clip.CHUNK_ROWS, network.text_width)),
        "summary": normal("summary", (network.summary_width,)) if network.summary_width else None,
        "timestep": 640,
    }


@cache  # each device is held to the same values
def expected(file):
    return stable_diffusion.predict(file, **inputs(file.network))


@pytest.fixture
def check_unet(device, measured):
    def compare(file, bound=ROUNDED):
        latent, text, summary, timestep = inputs(file.network).values()
        arguments = [
            latent,
            *latent.shape[1:],
            text,
            len(text),
            stable_diffusion.sigma_at(timestep),
        ]
        arguments += [] if summary is None else ["summary", summary]
        values = run_network(device, file.path, "diffusion", *arguments).reshape(latent.shape)
        error = reference.relative_error(values, expected(file))
        measured(f"{error:.1e}")
        assert error < (EXACT if device.is_f32 else bound)

    return compare


@pytest.mark.parametrize(
    ("file_type", "naming", "planted"),
    [("F16", "native", True), ("BF16", "diffusers", False)],
)
def test_unet(device, check_unet, unet_file, family, file_type, naming, planted):
    device.skip_if_software_unless(False)
    skip_on_a_lower_tier_unless(device, planted)
    check_unet(unet_file(UNETS[family], file_type, naming, planted))


@pytest.mark.parametrize("file_type", ["Q4_K", "F8_E4M3", "kijai"])
def test_unet_in_8_bits(device, check_unet, unet_file, file_type):
    device.skip_if_software_unless(False)
    skip_on_a_lower_tier_unless(device, False)
    check_unet(unet_file(WIDE_UNET if file_type == "Q4_K" else UNETS["sdxl"], file_type), INT8)


@pytest.mark.parametrize(
    "network",
    [
        unet.UNet((32, 320), (0, 1), text_width=64, summary_width=0),
        replace(UNETS["sdxl"], has_whole_middle=False),
    ],
    ids=["heads-of-40", "distilled"],
)
def test_other_proportions(device, check_unet, unet_file, network):
    device.skip_if_software_unless(False)
    skip_on_a_lower_tier_unless(device, False)
    check_unet(unet_file(network))


def test_the_least_unet(device, check_unet, unet_file):
    """It has every kind of layer, in as few shapes as can be, for a software GPU to compile."""
    device.skip_if_software_unless(device.tier == "plain")
    network = unet.UNet((64, 64), (0, 1), text_width=64, summary_width=64)
    check_unet(unet_file(network, planted=True))


def test_a_mistake_in_the_unet_would_fail(unet_file, family):
    file = unet_file(UNETS[family], "F16", "native", True)
    given = inputs(file.network)
    mistakes = {
        "prompt": {"text": normal("other", given["text"].shape)},
        "time": {"timestep": given["timestep"] + 10},
        "scale": {"latent": given["latent"] * 1.5},
    }
    if family == "sdxl":
        mistakes["summary"] = {"summary": normal("other", given["summary"].shape, deviation=2)}
        mistakes["sides"] = {"sizes": (192, 64, 0, 0, 192, 64)}
    errors = {
        name: reference.relative_error(
            stable_diffusion.predict(file, **given | change), expected(file)
        )
        for name, change in mistakes.items()
    }
    assert min(errors.values()) > MISTAKE, errors


# Pictures


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    @cache
    def write(model, *settings):
        stem = tmp_path_factory.mktemp("checkpoint") / "model"
        return stable_diffusion.write_checkpoint(stem, model, *settings)

    def find(family, file_type="F16", planted=(), marks=(), **changes):
        model = replace(SMALL[family], unet=replace(SMALL[family].unet, **changes))
        return write(model, file_type, planted, marks)

    return find


drawn_by_euler = cache(stable_diffusion.draw)


def draw_exactly(files, request, *flags):
    return draw("-m", files.path, *request.flags(), *flags, device=F32_CPU)


@pytest.mark.parametrize(
    ("file_type", "planted", "floor"),
    [("F16", ("unet", "vae"), FLOOR), ("Q4_0", (), FLOOR_IN_8_BITS)],
    ids=["planted", "Q4_0"],
)
def test_picture(device, checkpoint, check, family, file_type, planted, floor):
    """An empty negative prompt is zeros for SDXL, and an encoded empty text for SD 1.5."""
    device.skip_if_software_unless(False)
    skip_on_a_lower_tier_unless(device, False)
    files = checkpoint(family, file_type, planted)
    request = replace(REQUEST, steps=2, cfg=3, negative="" if planted else "blurry")
    picture = draw("-m", files.path, *request.flags(), *EULER, device=device)
    check(picture, drawn_by_euler(files, request), F32_FLOOR if device.is_f32 else floor)


def test_a_mistake_in_a_picture_would_fail(checkpoint, family):
    files, request = checkpoint(family, "Q4_0"), replace(REQUEST, steps=2, cfg=3, negative="blurry")
    mistakes = [{"prompt": "a red fox"}, {"negative": ""}]
    wanted = drawn_by_euler(files, request)
    scores = [
        reference.psnr(drawn_by_euler(files, replace(request, **m)), wanted) for m in mistakes
    ]
    assert max(scores) < FLOOR_IN_8_BITS, scores


def test_clip_skip(checkpoint, check, family):
    """diffusers counts from the model's own layer."""
    files = checkpoint(family)
    picture = draw_exactly(files, REQUEST, *EULER, "--clip-skip", 3 if family == "sdxl" else 2)
    conditions = {"clip_skip": 1}
    if family == "sd1":  # whose pipeline cannot skip with this version of transformers
        with reference.running(files.parts["text_encoder"]) as tower:
            rows, _ = clip.encode(tower, clip.chunks(REQUEST.prompt), skip=2, has_final_norm=True)
        conditions = {"prompt": None, "prompt_embeds": torch.tensor(rows)[None]}
    check(picture, stable_diffusion.draw(files, REQUEST, **conditions), F32_FLOOR)


def test_a_prompt_of_several_chunks(checkpoint, check):
    files, request = checkpoint("sdxl"), replace(REQUEST, prompt="a red fox, " * 20 + "BREAK a cat")
    states = []
    for name in ("text_encoder", "text_encoder_2"):
        with reference.running(files.parts[name]) as tower:
            ids = clip.chunks(request.prompt, pads_with_zero=name == "text_encoder_2")
            rows, pooled = clip.encode(tower, ids, skip=2, has_final_norm=False)
            states.append(torch.tensor(rows))
    embeddings = {
        "prompt_embeds": torch.cat(states, 1)[None],
        "pooled_prompt_embeds": torch.tensor(pooled)[None],
    }
    wanted = stable_diffusion.draw(files, request, prompt=None, **embeddings)
    check(draw_exactly(files, request, *EULER), wanted, F32_FLOOR)


def test_every_way_of_giving_the_files(checkpoint, tmp_path, family):
    files = checkpoint(family)
    folder = stable_diffusion.write_folder(tmp_path / "pipeline", SMALL[family])
    flags = {
        "unet": "--diffusion-model",
        "vae": "--vae",
        "text_encoder": "--clip_l",
        "text_encoder_2": "--clip_g",
    }
    apart = [word for name in files.parts for word in (flags[name], folder / name)]
    wanted = draw_exactly(files, REQUEST)
    for way in (["-m", folder], apart, ["-m", files.path, "--vae", folder / "vae"]):
        assert reference.psnr(draw(*way, *REQUEST.flags(), device=F32_CPU), wanted) > F32_FLOOR


def test_drawing_over_a_picture(checkpoint, check, tmp_path, family):
    files, start = checkpoint(family), scene(REQUEST.width, REQUEST.height)
    Image.fromarray(start).save(tmp_path / "start.png")
    flags = [*EULER, "-i", tmp_path / "start.png", "--strength", 0.5]
    picture = draw_exactly(files, replace(REQUEST, steps=4), *flags)
    with stable_diffusion.pipeline(files, scheduler(), "Img2Img") as built:
        colours = torch.tensor(start).permute(2, 0, 1)[None] / 127.5 - 1
        latent = built.vae.encode(colours).latent_dist.mode() * built.vae.config.scaling_factor
        generator = torch.Generator().manual_seed(REQUEST.seed)
        settings = {"num_inference_steps": 4, "strength": 0.75, "guidance_scale": 1}  # 3 steps too
        wanted = built(REQUEST.prompt, image=latent, generator=generator, **settings).images[0]
    check(picture, np.asarray(wanted), F32_FLOOR)


TRAILING = {"timestep_spacing": "trailing"}
V = {"prediction_type": "v_prediction"}


@pytest.mark.parametrize(
    ("marks", "flags", "settings"),
    [
        (("v_pred",), EULER, V),
        ((), [*EULER, "--prediction", "v"], V),
        (("v_pred", "ztsnr"), [], V | TRAILING | {"rescale_betas_zero_snr": True}),
    ],
    ids=["v", "flag", "ztsnr"],
)
def test_marks_of_training(checkpoint, check, marks, flags, settings):
    files, request = checkpoint("sdxl", marks=marks), replace(REQUEST, steps=4)
    wanted = stable_diffusion.draw(files, request, scheduler(**settings))
    check(draw_exactly(files, request, *flags), wanted, F32_FLOOR)


def test_a_conversion_keeps_the_marks(checkpoint, tmp_path):
    files = checkpoint("sdxl", marks=("v_pred", "ztsnr"))
    pumice("convert", "-m", files.path, "-o", tmp_path / "model.gguf", "--type", "f16")
    picture = draw("-m", tmp_path / "model.gguf", *REQUEST.flags(), device=F32_CPU)
    assert reference.psnr(picture, draw_exactly(files, REQUEST)) > F32_FLOOR


# Samplers whose definitions stable-diffusion.cpp and diffusers share, with diffusers' scheduler.
@pytest.mark.parametrize(
    ("flags", "kind", "settings"),
    [
        ("euler_a --scheduler uniform", "EulerAncestralDiscrete", {}),
        ("dpm2 --scheduler uniform", "KDPM2Discrete", {}),
        (
            "euler --scheduler karras",
            "EulerDiscrete",
            {"use_karras_sigmas": True, "timestep_spacing": "linspace"},
        ),
        ("ddim_trailing", "DDIM", TRAILING | {"clip_sample": False}),
        ("tcd", "TCD", {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sampler(checkpoint, check, flags, kind, settings):
    files, request = checkpoint("sd1"), replace(REQUEST, width=64, steps=5 if kind == "TCD" else 4)
    wanted = stable_diffusion.draw(files, request, scheduler(kind, **settings))
    check(draw_exactly(files, request, "--sampling-method", *flags.split()), wanted, F32_FLOOR)


def test_aligned_steps(checkpoint, family):
    files, request = checkpoint(family), replace(REQUEST, width=64, steps=10)
    levels = AysSchedules[f"StableDiffusion{'XL' if family == 'sdxl' else ''}Sigmas"]
    wanted = draw_exactly(files, request, "--sigmas", ",".join(map(str, levels)))
    assert np.array_equal(draw_exactly(files, request, "--scheduler", "ays"), wanted)


def test_sdxl_is_sampled_as_its_authors_do(checkpoint, check):
    """diffusers rounds their timesteps, which for three steps are whole."""
    files, request = checkpoint("sdxl"), replace(REQUEST, cfg=6)
    solver = DPMSolverMultistepScheduler(**stable_diffusion.TRAINING)
    flags = ["-p", request.prompt, "-W", request.width, "-H", request.height, "--rng", "cpu"]
    picture = draw("-m", files.path, *flags, "--steps", 3, device=F32_CPU)
    check(picture, stable_diffusion.draw(files, request, solver), F32_FLOOR)


@pytest.mark.parametrize(
    ("family", "name", "steps", "kind", "settings"),
    [
        ("sdxl", "sd_xl_turbo_1.0_fp16", 4, "EulerAncestralDiscrete", TRAILING),
        ("sdxl", "sdxl_lightning_2step", 2, "EulerDiscrete", TRAILING),
        (
            "sdxl",
            "sdxl_lightning_1step_x0",
            1,
            "EulerDiscrete",
            TRAILING | {"prediction_type": "sample"},
        ),
        ("sd1", "DreamShaper_8LCM", 4, "LCM", {}),
    ],
)
def test_the_name_picks_the_defaults(
    checkpoint, check, tmp_path, family, name, steps, kind, settings
):
    files = checkpoint(family)
    copy = shutil.copy(files.path, tmp_path / f"{name}.safetensors")
    flags = ["-p", REQUEST.prompt, "-W", REQUEST.width, "-H", REQUEST.height, "--rng", "cpu"]
    wanted = stable_diffusion.draw(
        files, replace(REQUEST, steps=steps), scheduler(kind, **settings)
    )
    check(draw("-m", copy, *flags, device=F32_CPU), wanted, F32_FLOOR)


def test_a_consistency_model_that_guides_itself(checkpoint, check):
    files = checkpoint("sd1", guidance_width=64)
    flags = ["-p", REQUEST.prompt, "-W", REQUEST.width, "-H", REQUEST.height, "--rng", "cpu"]
    wanted = stable_diffusion.draw(files, replace(REQUEST, steps=4, cfg=8), scheduler("LCM"))
    check(draw("-m", files.path, *flags, device=F32_CPU), wanted, F32_FLOOR)


def test_sides_are_rounded_up_to_64(checkpoint):
    picture = draw_exactly(checkpoint("sd1"), Request(width=72, height=8, steps=1))
    assert picture.shape == (64, 128, 3)


# The peer


@pytest.fixture(scope="module")
def peer_cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peer")
    yield stable_diffusion_peer.RECORDING.check(folder, stable_diffusion_peer.write_cases(folder))
    shutil.rmtree(folder)


@pytest.mark.parametrize("case", stable_diffusion_peer.CASES)
def test_picture_of_the_peer(peer_cases, check, case):
    (path,) = stable_diffusion_peer.RECORDING.pictures(case)
    check(draw(*peer_cases[case], device=F32_CPU), read_picture(path), PEER_FLOOR)


@pytest.mark.parametrize("model", ["sd1", "sdxl"])
def test_picture_of_the_peer_on_a_gpu(device, peer_cases, check, model):
    """The peer insists on CLIPs of the true size, which stay on the CPU."""
    if device.backend == "cpu":
        pytest.skip("f32 holds it to more")
    device.skip_if_software_unless(False)
    case = next(name for name in stable_diffusion_peer.CASES if name.startswith(model))
    (path,) = stable_diffusion_peer.RECORDING.pictures(case)
    check(draw(*peer_cases[case], "--clip-on-cpu", device=device), read_picture(path))


def test_another_prompt_would_fail_against_the_peer(peer_cases):
    (path,) = stable_diffusion_peer.RECORDING.pictures("sd1.lcm")
    picture = draw(*peer_cases["sd1.lcm"], "-p", "a red fox", device=F32_CPU)
    assert reference.psnr(picture, read_picture(path)) < FLOOR


# True sizes

# The U-Net's published tensors and parameters.
COUNTS = {"sdxl": (1680, 2_567_463_684), "sd1": (686, 859_520_964)}


def single_checkpoint(folder, model):
    return write_safetensors(folder / "model.safetensors", hollow_checkpoint(model))


def diffusers_shards(folder, model):
    tensors = hollow(model.unet, "F32", "diffusers")
    return write_shards(folder, "diffusion_pytorch_model", tensors, 2).parent


def quantised(folder, model):
    return write_gguf(folder / "unet.gguf", hollow(model.unet, "Q4_K", "native"), {})


def test_counts_are_the_published_ones(family):
    tensors = hollow(PUBLISHED[family].unet, "F16", "native").values()
    assert (len(tensors), sum(math.prod(tensor.shape) for tensor in tensors)) == COUNTS[family]


@pytest.mark.parametrize("write", [single_checkpoint, diffusers_shards, quantised])
def test_every_weight_is_read(tmp_path, family, write):
    network = PUBLISHED[family].unet
    path = write(tmp_path, PUBLISHED[family])
    assert {"sdxl": "SDXL, width 320", "sd1": "SD 1.5, width 320"}[family] in pumice(
        "inspect", path
    )
    widths = ["text-width", network.text_width, "summary-width", network.summary_width]
    assert not succeed(BUILD / "run_network", "cpu", "-", "-", path, "-", "check", *widths)


def test_dry_run(tmp_path, family):
    path = single_checkpoint(tmp_path, PUBLISHED[family])
    flags = ["-p", "a lovely cat", "-W", 1024, "-H", 1024, "--backend", "cpu", "--dry-run"]
    result = run(BUILD / "pumice", "image", "-m", path, *flags)
    assert result.returncode == 0, result.stderr
    assert "unknown" not in result.stderr
    assert re.search(r"steps: 50\b", result.stdout + result.stderr)


# Refusals


def refusal(*flags):
    result = run(BUILD / "pumice", "image", *flags, "-p", "a cat", "--backend", "cpu", "--dry-run")
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize(
    ("changes", "extra", "message"),
    [
        ({"channels": 9}, None, "inpainting"),
        ({"channels": 8}, None, "InstructPix2Pix"),
        ({"text_width": 1024}, None, "Stable Diffusion 2"),
        ({"text_width": 1280}, None, "refiner"),
        ({}, "edm_vpred.sigma_max", "CosXL"),
        ({}, DIFFUSION_PREFIX + "input_hint_block.0.weight", "ControlNet"),
    ],
)
def test_relatives_are_refused_by_name(tmp_path, changes, extra, message):
    tensors = prefixed(DIFFUSION_PREFIX, hollow(replace(UNETS["sdxl"], **changes), "F16", "native"))
    tensors |= {extra: Tensor("F32", (1,))} if extra else {}
    assert message in refusal("-m", write_safetensors(tmp_path / "model.safetensors", tensors))


def test_a_folder_that_predicts_v_is_refused(tmp_path):
    folder = stable_diffusion.write_folder(tmp_path / "pipeline", SMALL["sd1"])
    (folder / "scheduler").mkdir()
    (folder / "scheduler" / "scheduler_config.json").write_text(json.dumps(V))
    assert "scheduler_config.json" in refusal("-m", folder)


@pytest.mark.parametrize(
    "lost",
    [
        "label_emb.0.0.weight",
        "input_blocks.3.0.op.weight",
        "input_blocks.4.1.proj_in.weight",
        "input_blocks.8.",
        "middle_block.2.",
        "output_blocks.1.1.transformer_blocks.1.attn2.to_k.weight",
        "output_blocks.8.",
    ],
)
def test_a_missing_tensor_is_an_error(tmp_path, lost):
    tensors = hollow_checkpoint(SMALL["sdxl"])
    kept = {n: t for n, t in tensors.items() if not n.startswith(DIFFUSION_PREFIX + lost)}
    assert len(kept) < len(tensors)
    assert "is missing" in refusal("-m", write_safetensors(tmp_path / "model.safetensors", kept))


def test_a_scheduler_for_flow_models_is_refused_before_any_work(checkpoint):
    assert "flow models" in refusal("-m", checkpoint("sd1").path, "--scheduler", "flux")
