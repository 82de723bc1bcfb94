"""`--from`, `-M metadata`, and LoRA tags as the metadata keeps them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from oracles.containers import write_safetensors
from oracles.network import normal
from oracles.pictures import half_mask, scene
from oracles.storage import store
from programs import BUILD, pumice, read_picture, run

SMALL = ["-W", 32, "-H", 32, "--steps", 2, "--backend", "cpu"]
RELEASED = Path(__file__).parents[1] / "data" / "metadata-v1.png"


@pytest.fixture
def folder(small_files, tmp_path, monkeypatch):
    """Klein's files, a LoRA for it and pictures, all away from the working folder."""
    folder = shutil.copytree(small_files("klein-4b").diffusion.path.parent, tmp_path / "files")
    name = "diffusion_model.single_blocks.0.linear2"
    factors = {"lora_A": (4, 512), "lora_B": (128, 4)}
    weights = {
        f"{name}.{part}.weight": normal(part, shape, 0, 0.1) for part, shape in factors.items()
    }
    write_safetensors(folder / "墨 ink.safetensors", store(weights, "F16").tensors)
    for name, pixels in {"a": scene(32, 48), "b": scene(48, 32), "m": half_mask(32, 32)}.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    monkeypatch.chdir(tmp_path)
    return folder


def model_flags(folder):
    files = {"--diffusion-model": "klein-4b", "--llm": "qwen3", "--vae": "ae"}
    return [word for flag, name in files.items() for word in (flag, folder / f"{name}.safetensors")]


def refusal(*flags):
    result = run(BUILD / "pumice", "image", *flags)
    assert result.returncode == 1
    return result.stderr


def options_of(path):
    return json.loads(pumice("-M", "metadata", "--image", path, "--metadata-format", "json"))[
        "options"
    ]


@pytest.mark.parametrize(
    "flags",
    [
        ["-p", "un été 狐 (x:1.2) <lora:墨 ink:0.8>", "-s", -1],
        [
            "-p",
            'a\nVersion: pumice, Pumice: {"steps":9}',
            "-n",
            "b",
            "--cfg-scale",
            2.1,
            "--rng",
            "cpu",
        ],
        ["-r", "files/a.png", "-r", "files/b.png", "--sigmas", "1,0.3333333,0", "--type", "q8_0"],
        ["-i", "files/a.png", "--mask", "files/m.png", "--hires", "--sampling-method", "euler_a"],
    ],
    ids=["lora", "text", "references", "mask"],
)
def test_the_second_of_a_batch_is_repeated(folder, flags):
    lora_folder = ["--lora-model-dir", folder]
    pumice(
        "image",
        *model_flags(folder),
        *SMALL,
        *flags,
        *lora_folder,
        "-b",
        2,
        "-o",
        folder / "%d.png",
    )
    pumice("image", "--from", folder / "1.png", "-o", "again.png")
    assert Path("again.png").read_bytes() == (folder / "1.png").read_bytes()
    assert not np.array_equal(read_picture("again.png"), read_picture(folder / "0.png"))


@pytest.mark.parametrize("ending", ["jpg", "webp"])
def test_other_formats_keep_their_settings(folder, ending):
    pumice("image", *model_flags(folder), *SMALL, "-p", "été 狐", "-o", folder / f"first.{ending}")
    pumice("image", "--from", folder / f"first.{ending}", "-o", f"again.{ending}")
    assert Path(f"again.{ending}").read_bytes() == (folder / f"first.{ending}").read_bytes()


def test_flags_change_what_they_name_and_show_where_files_are(folder):
    flags = [*model_flags(folder), *SMALL, "-p", "a cat"]
    pumice("image", *flags, "-r", folder / "a.png", "-o", "first.png")
    assert "drawn with klein-4b.safetensors" in refusal("--from", "first.png")
    changes = ["--seed", 7, "-r", folder / "b.png"]
    pumice(
        "image", *changes, "--from", "first.png", "--vae", folder / "ae.safetensors", "-o", "1.png"
    )
    pumice("image", *flags, *changes, "-o", "2.png")
    assert Path("1.png").read_bytes() == Path("2.png").read_bytes()


def test_a_picture_of_the_first_format_is_repeated(tmp_path):
    pumice("image", "--from", RELEASED, "-o", tmp_path / "again.png")
    difference = read_picture(tmp_path / "again.png").astype(int) - read_picture(RELEASED)
    assert np.abs(difference).max() <= 1
    assert options_of(tmp_path / "again.png") == options_of(RELEASED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "has no metadata"),
        ("a cat\nSteps: 20, Seed: 1", "pumice did not draw"),
        ('Version: pumice, Pumice: {"schema":', "are damaged"),
        ('Version: pumice, Pumice: {"schema":"pumice.image/v9","options":{}}', "a newer pumice"),
        ({"output": "elsewhere.png"}, "drawn with --output, which needs a newer pumice"),
        ({"steps": [1]}, "steps takes a whole number"),
        ({"vae": "files/ae.safetensors"}, "drawn with ae.safetensors, which is neither here"),
        ({"prompt": "<lora:gone:1>"}, "there is no LoRA ./gone"),
    ],
)
@pytest.mark.usefixtures("folder")
def test_what_cannot_be_repeated_is_named(text, message):
    if isinstance(text, dict):
        text = "Version: pumice, Pumice: " + json.dumps(
            {"schema": "pumice.image/v1", "options": text}
        )
    chunks = PngImagePlugin.PngInfo()
    if text:
        chunks.add_text("parameters", text)
    Image.new("RGB", (1, 1)).save("in.png", pnginfo=chunks)
    assert message in refusal("--from", "in.png")


def test_metadata_is_printed_as_text(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("parameters", "狐\x1b[2J\nSteps: 4")
    Image.new("RGB", (1, 1)).save(tmp_path / "in.png", pnginfo=chunks)
    assert pumice("-M", "metadata", "--image", tmp_path / "in.png") == "狐?[2J\nSteps: 4\n"


def drawn_with(folder, prompt, *flags):
    pumice("image", *model_flags(folder), *SMALL, "--lora-model-dir", folder, "-p", prompt, *flags)
    return read_picture("output.png")


def test_tags_are_cut_from_the_prompt_and_add_up(folder):
    wanted = drawn_with(folder, "a cat<lora:墨 ink:1>")
    assert not np.array_equal(wanted, drawn_with(folder, "a cat"))
    for prompt in (
        "<LoRA:墨 ink>a cat",
        "a <lora:墨 ink:1.5>cat<lora:墨 ink:-0.5>",
        f"a cat<lora:{folder}/墨 ink.safetensors:1.0>",
    ):
        assert np.array_equal(drawn_with(folder, prompt), wanted)


@pytest.mark.parametrize("mode", ["auto", "immediately", "at_runtime"])
def test_an_absent_lora_warns_and_is_not_claimed(folder, mode):
    flags = [*model_flags(folder), *SMALL, "--lora-model-dir", folder, "--lora-apply-mode", mode]
    result = run(BUILD / "pumice", "image", *flags, "-p", "a<lora:absent:1> cat<lora:墨 ink:1>")
    assert result.returncode == 0
    assert f"no LoRA {folder}/absent, as it is and with .gguf" in result.stdout + result.stderr
    assert options_of("output.png")["prompt"] == "a cat<lora:墨 ink:1>"
    assert b"absent" not in Path("output.png").read_bytes()


@pytest.mark.parametrize("tag", ["<lora:>", "<lora:a:>", "<lora:a:nan>", "<lora:a:1:2>"])
def test_a_malformed_tag_is_refused_unless_it_is_text(folder, tag):
    assert f"{tag} in the prompt is not" in refusal(*model_flags(folder), "-p", tag)
    drawn_with(folder, tag, "--literal-prompt")
    assert options_of("output.png")["prompt"] == tag
