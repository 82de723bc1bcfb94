"""People's text reaches the model, and the picture's metadata, as they wrote it."""

import json

import numpy as np
import pytest
from PIL import Image

from oracles import reference
from oracles.reference import Request
from programs import F32_CPU, draw, pumice, read_picture

SAME = 50  # dB, in f32: a single other token costs more


@pytest.mark.parametrize(
    "prompt",
    [
        "un café à Noël, cafe\u0301",
        "一只可爱的猫",
        "∫ α² dβ ≤ π/2",
        "👩‍🚀 and 🦊",
        'two\r\nlines, "100%s" \\n',
    ],
    ids=["accents", "chinese", "formula", "emoji", "controls"],
)
def test_any_script(small_files, tmp_path, model, prompt):
    files, request, path = small_files(model), Request(prompt), tmp_path / "猫 é 🦊.png"
    pumice("image", *files.flags(), *request.flags(), *F32_CPU.flags(), "-o", path)
    assert reference.psnr(read_picture(path), reference.draw(files, request)) >= SAME
    with Image.open(path) as image:
        assert image.text["parameters"].startswith(f"{prompt}\nSteps: 2,")


@pytest.mark.parametrize("prompt", ["a (b (c))", "f(x) = [y:2]", "a lone ( cat"])
def test_brackets(small_files, model, prompt):
    files, request = small_files(model), Request(prompt)
    literal = draw(*files.flags(), *request.flags(), "--literal-prompt", device=F32_CPU)
    assert reference.psnr(literal, reference.draw(files, request)) >= SAME
    assert reference.is_well_exposed(draw(*files.flags(), *request.flags()))


def test_a_weight_of_one_changes_nothing(small_files, model):
    def picture(prompt):
        return draw(*small_files(model).flags(), *Request(prompt).flags())

    assert np.array_equal(picture("a (lovely:1.0) cat"), picture("a lovely cat"))


def test_a_picture_of_a_random_batch_is_redrawn_from_its_metadata(small_files, tmp_path, model):
    files = small_files(model).flags()
    request = Request("a (red:1.3) fox: 狐", "blurry", cfg=2.5, seed=-1).flags()
    more = ["-b", 2, "--sampling-method", "euler_a", "--backend", "cpu"]
    pumice("image", *files, *request, *more, "-o", tmp_path / "%d.png")
    with Image.open(tmp_path / "1.png") as image:
        options = json.loads(image.text["parameters"].rpartition("Pumice: ")[2])["options"]
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    assert np.array_equal(draw(*flags, *files), read_picture(tmp_path / "1.png"))
