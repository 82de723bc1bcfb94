"""Adapters in every naming, against weights that were merged in f32."""

from dataclasses import replace

import numpy as np
import pytest

from dumps import distance, dump
from oracles import reference, stable_diffusion
from oracles.adapters import COMFY, KINDS, KOHYA, PEFT, STYLES, Style, merged, seeded_adapter
from oracles.clip import SMALL_CLIP_G, SMALL_CLIP_L
from oracles.containers import write_safetensors
from oracles.files import write_network
from oracles.flux1 import SMALL_DEV
from oracles.flux3 import SMALL_FLUX3
from oracles.krea2 import SMALL_KREA2
from oracles.naming import renamed
from oracles.networks import SMALL, SMALL_ENCODER
from oracles.qwen3_vl import SMALL_QWEN3_VL
from oracles.qwen_image import QwenImage
from oracles.reference import Request
from oracles.storage import store
from oracles.t5 import SMALL_T5
from programs import BUILD, CPU, draw, read_picture, run, succeed

SDXL, SD1 = stable_diffusion.SMALL["sdxl"], stable_diffusion.SMALL["sd1"]
LAYERS = r"(layers|blocks?)\.\d\."
KOHYA_DIFFUSERS = Style("diffusers", "lora_unet_", "_")
UNET_STYLES = [KOHYA, KOHYA_DIFFUSERS, replace(PEFT, prefix="unet.")]


def encoder_styles(kohya, peft, comfy):
    return [
        Style("native", kohya, "_"),
        replace(PEFT, naming="native", prefix=peft),
        Style("native", f"text_encoders.{comfy}.transformer."),
    ]


# Each network, the modules that are adapted, and the styles in which that is published.
NETWORKS = {
    "z-image": (SMALL["z-image-turbo"].diffusion, "", [KOHYA, replace(PEFT, prefix="")]),
    "klein": (SMALL["klein-4b"].diffusion, "", STYLES.values()),
    "flux1": (SMALL_DEV, "", [KOHYA, PEFT, STYLES["one"]]),
    "flux3": (SMALL_FLUX3, "", [KOHYA, PEFT]),
    "krea2": (SMALL_KREA2, "", [COMFY, KOHYA, STYLES["lycoris"]]),
    "qwen-image": (QwenImage(128, layers=1, text_width=128), "", [KOHYA, replace(PEFT, prefix="")]),
    "sdxl": (SDXL.unet, "", UNET_STYLES),
    "sd1": (SD1.unet, "attentions", [KOHYA_DIFFUSERS]),
    "clip-l": (SMALL_CLIP_L, LAYERS, encoder_styles("lora_te_", "text_encoder.", "clip_l")),
    "clip-g": (SMALL_CLIP_G, "proj|fc", encoder_styles("lora_te2_", "text_encoder_2.", "clip_g")),
    "t5": (SMALL_T5, LAYERS, encoder_styles("lora_te3_", "text_encoder_2.", "t5xxl")),
    "qwen3": (SMALL_ENCODER, "", encoder_styles("lora_te_", "text_encoder.", "qwen3_4b")),
    "qwen3-vl": (SMALL_QWEN3_VL, LAYERS, encoder_styles("lora_te1_", "", "qwen3vl_8b")),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_every_naming_reaches_the_same_weights(tmp_path, name):
    network, modules, styles = NETWORKS[name]
    file = write_network(tmp_path / "model", network)
    adapters = [seeded_adapter(network, "lora", style, modules=modules) for style in styles]
    tensors = store(
        renamed(network, "native", merged(file, (adapters[0], 1)).weights), "F32"
    ).tensors
    before, wanted = dump(file.path), dump(write_safetensors(tmp_path / "merged", tensors))
    changed = {key for key in before if not np.array_equal(before[key][1], wanted[key][1])}
    assert len(changed) >= len(adapters[0].changes) > 10
    for style, adapter in zip(styles, adapters, strict=True):
        for key, (_, values) in dump(file.path, adapter.write(tmp_path / "lora")).items():
            change, wanted_change = values - before[key][1], wanted[key][1] - before[key][1]
            is_right = (
                distance(change, wanted_change) < 0.01 if key in changed else not change.any()
            )
            assert is_right, (style, key)


def flags_with(folder, request, tags):
    return [*replace(request, prompt=request.prompt + tags).flags(), "--lora-model-dir", folder]


def skip_lower_tiers(device):
    if device.is_slow or device.is_f32 or device.tier == "avx2":
        pytest.skip("an adapter is read alike for every tier")


def assert_differs(wanted, plain):
    assert reference.psnr(plain, wanted) < 32, "the adapter must show"


@pytest.mark.parametrize("kind", KINDS)
def test_picture(device, small_files, check, tmp_path, kind):
    skip_lower_tiers(device)
    files = small_files("klein-4b" if kind in ("loha", "diff") else "z-image-turbo")
    outer = seeded_adapter(files.diffusion.network, kind, KOHYA)
    inner = seeded_adapter(files.encoder.network, kind, Style("native", "lora_te_", "_"))
    outer.write(tmp_path / "a.safetensors", [inner])
    picture = draw(*files.flags(), *flags_with(tmp_path, Request(), "<lora:a:0.8>"), device=device)
    changed = replace(
        files,
        diffusion=merged(files.diffusion, (outer, 0.8)),
        encoder=merged(files.encoder, (inner, 0.8)),
    )
    wanted = reference.draw(changed, Request())
    check(picture, wanted)
    assert_differs(wanted, reference.draw(files, Request()))


@pytest.mark.parametrize(("precision", "floor"), [("exact", 44), ("auto", 39)])
@pytest.mark.slow("vulkan")
def test_two_adapters_on_4_bit_weights(device, small_files, check, tmp_path, precision, floor):
    """Each changes a weight by a twentieth of its size, which is far less than a step."""
    if (device.tier, precision) != ("plain", "exact"):
        skip_lower_tiers(device)
    request = Request(width=128, height=96) if precision == "auto" else Request()
    files = small_files("z-image-turbo", "Q4_0", wide=True)
    network = files.diffusion.network
    first, second = (
        seeded_adapter(network, "lora", KOHYA),
        seeded_adapter(network, "lora", PEFT, "2"),
    )
    first.write(tmp_path / "a.safetensors")
    second.write(tmp_path / "b.safetensors")
    flags = flags_with(tmp_path, request, "<lora:a:0.2><lora:b:-0.2>")
    picture = draw(*files.flags(), *flags, device=device.at(precision))
    changed = replace(files, diffusion=merged(files.diffusion, (first, 0.2), (second, -0.2)))
    wanted = reference.draw(changed, request)
    check(picture, wanted, floor)
    assert reference.psnr(reference.draw(files, request), wanted) < 36


def test_sdxl_with_convolutions_and_both_encoders(device, check, tmp_path):
    skip_lower_tiers(device)
    files = stable_diffusion.write_checkpoint(tmp_path / "sdxl", SDXL)
    adapters = {
        "unet": seeded_adapter(SDXL.unet, "lora", KOHYA),
        "text_encoder": seeded_adapter(
            SDXL.clip_l, "lora", Style("native", "lora_te1_", "_"), "", LAYERS
        ),
        "text_encoder_2": seeded_adapter(
            SDXL.clip_g, "lora", Style("native", "lora_te2_", "_"), "", LAYERS
        ),
    }
    unet, *encoders = adapters.values()
    unet.write(tmp_path / "a.safetensors", encoders)
    request = Request(width=64, height=64, cfg=2)
    flags = [*flags_with(tmp_path, request, "<lora:a:0.7>"), "--sampling-method", "euler"]
    picture = draw("-m", files.path, *flags, "--scheduler", "uniform", device=device)
    parts = {name: merged(files.parts[name], (adapter, 0.7)) for name, adapter in adapters.items()}
    wanted = stable_diffusion.draw(replace(files, parts=files.parts | parts), request)
    check(picture, wanted)
    assert_differs(wanted, stable_diffusion.draw(files, request))


def test_every_naming_draws_the_same_picture(small_files, tmp_path, model):
    files = small_files(model)
    pictures = []
    for name, style in STYLES.items():
        seeded_adapter(files.diffusion.network, style=style).write(tmp_path / f"{name}.safetensors")
        flags = flags_with(tmp_path, Request(width=32, steps=1), f"<lora:{name}:1>")
        pictures.append(draw(*files.flags(), *flags, device=CPU))
    assert all(np.array_equal(picture, pictures[0]) for picture in pictures)


def test_what_does_not_fit_is_told(small_files, tmp_path):
    files = small_files("z-image-turbo")
    own = seeded_adapter(files.diffusion.network, modules=r"^layers\.0.*to_out")
    foreign = seeded_adapter(SMALL["klein-4b"].diffusion, modules="linear_in")
    narrow = seeded_adapter(replace(files.diffusion.network, width=128), modules="w2")
    own.write(tmp_path / "some.safetensors", [foreign])
    foreign.write(tmp_path / "none.safetensors")
    narrow.write(tmp_path / "narrow.safetensors")

    def attempt(name):
        flags = flags_with(tmp_path, Request(width=32, steps=1), f"<lora:{name}:1>")
        output = tmp_path / f"{name}.png"
        result = run(BUILD / "pumice", *files.flags(), *flags, *CPU.flags(), "-o", output)
        assert output.exists() == (result.returncode == 0)
        return result.returncode, result.stdout + result.stderr

    code, said = attempt("some")
    assert code == 0 and "3 of its 9 tensors fit" in said
    code, said = attempt("none")
    assert code == 1 and "none.safetensors: none of its 6 tensors fits" in said
    code, said = attempt("narrow")
    assert code == 1 and "feed_forward.w2.lora_up.weight" in said
    code, said = attempt("absent")
    assert code == 0 and f"{tmp_path}/absent" in said and ".safetensors, " in said
    assert b"<lora:absent" not in (tmp_path / "absent.png").read_bytes()
    assert b"<lora:some" in (tmp_path / "some.png").read_bytes()


def test_one_open_model_draws_as_fresh_processes_do(device, small_files, tmp_path):
    skip_lower_tiers(device)
    files = small_files("z-image-turbo", "Q4_0")
    encoder = seeded_adapter(files.encoder.network, "lora", Style("native", "lora_te_", "_"))
    first = seeded_adapter(files.diffusion.network).write(tmp_path / "a", [encoder])
    second = seeded_adapter(files.diffusion.network, "dora", PEFT, "2").write(tmp_path / "b")
    turns = [(first, 1), (second, 1), ("-", 0), (first, 0.5), (first, 1)]

    def draw_in_turn(chosen):
        paths = [tmp_path / f"{i}.png" for i in range(len(chosen))]
        words = [word for path, turn in zip(paths, chosen, strict=True) for word in (path, *turn)]
        succeed(BUILD / "draw_in_turn", device.backend, *files.flags()[1::2], "a cat", *words)
        return [read_picture(path).tobytes() for path in paths]

    fresh = {turn: draw_in_turn([turn])[0] for turn in set(turns)}
    assert draw_in_turn(turns) == [fresh[turn] for turn in turns]
    assert len(set(fresh.values())) == len(fresh)
