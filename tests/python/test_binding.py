"""The Python binding, beside the program."""

import json
import os
import signal
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import pumice
from programs import draw, run, succeed
from programs import pumice as program
from pumice._native import ffi
from puppet import START, write_puppet

ROOT = Path(__file__).parents[2]
QUICK = {"width": 64, "height": 64, "steps": 2}
THINKER = ["<think>", "Hmm.", "</think>", "Ünë", " 二", " three."]


@pytest.fixture(scope="module")
def sample():
    with pumice.ImageModel.sample(backend="cpu") as model:
        yield model


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    return write_puppet(tmp_path_factory.mktemp("binding") / "thinker.gguf", THINKER)


def language_model(path, **options):
    return pumice.LanguageModel(path, backend="cpu", threads=1, **options)


def noise(width, height, channels=3):
    values = np.random.default_rng(width).integers(0, 256, (height, width, channels), np.uint8)
    return Image.fromarray(values)


def test_every_struct_is_laid_out_as_the_compiler_has_it(tmp_path):
    checks = []
    for name in ffi.list_types()[0]:
        for field, _ in fields_of(name):
            checks.append(f"offsetof({name}, {field}) == {ffi.offsetof(name, field)}")
            checks.append(f"sizeof({name}) == {ffi.sizeof(name)}")
    assert len(checks) > 300
    lines = ["#include <pumice.h>", *(f'_Static_assert({check}, "");' for check in checks)]
    (tmp_path / "layouts.c").write_text("\n".join(lines))
    succeed("cc", "-fsyntax-only", "-I", ROOT / "include", tmp_path / "layouts.c")


def fields_of(name):
    return [] if name.endswith("_function") else getattr(ffi.typeof(name), "fields", None) or []


@pytest.mark.parametrize(
    ("options", "structs", "own"),
    [
        (pumice.ImageOptions, ["model_options", "device_options"], set()),
        (pumice.DrawOptions, ["image_request"], {"cancel"}),
        (pumice.Hires, ["hires"], set()),
        (pumice.LanguageOptions, ["language_options", "device_options"], set()),
        (pumice.ReplyOptions, ["reply_request", "sampling"], {"cancel"}),
    ],
)
def test_options_are_fields_of_the_header(options, structs, own):
    fields = {field for name in structs for field, _ in fields_of(f"pumice_{name}")}
    assert options.__annotations__.keys() - fields == own


def test_the_version_and_devices_are_the_programs():
    assert pumice.__version__ in program("--version")
    listing = program("devices")
    assert all(device.description in listing for device in pumice.devices())
    assert sum(device.is_default for device in pumice.devices()) == 1


def test_the_defaults_give_the_programs_pixels(sample):
    image = sample.draw("a fox at night")
    assert (image.mode, image.info["seed"]) == ("RGB", 42)
    assert np.array_equal(image, draw("--model", "sample", "-p", "a fox at night"))


def test_settings_give_the_programs_pixels(sample):
    images = sample.draw_batch(
        "a föx 🦊",
        2,
        negative_prompt="snow",
        cfg_scale=2,
        seed=2**40,
        sampler="euler_a",
        sigmas=[1, 0.6, 0],
        width=64,
        height=32,
        hires={"scale": 1.5, "steps": 1},
    )
    flags = ["-n", "snow", "--cfg-scale", 2, "-s", 2**40 + 1, "--sampling-method", "euler_a"]
    flags += ["--sigmas", "1,0.6,0", "-W", 64, "-H", 32]
    flags += ["--hires", "--hires-scale", 1.5, "--hires-steps", 1]
    assert [image.info["seed"] for image in images] == [2**40, 2**40 + 1]
    assert np.array_equal(images[1], draw("--model", "sample", "-p", "a föx 🦊", *flags))


def test_edits_give_the_programs_pixels(small_files, tmp_path):
    files = small_files("klein-4b")
    reference, start, mask = noise(64, 48), noise(96, 64), noise(16, 16).convert("1")
    for name, image in {"reference": reference, "start": start, "mask": mask}.items():
        image.save(tmp_path / f"{name}.png")
    flags = [*files.flags(), "-p", "winter", "--steps", 2]
    paths = {"text_encoder": files.encoder.path, "vae": files.vae.path}
    with pumice.ImageModel(diffusion_model=files.diffusion.path, **paths, backend="cpu") as model:
        edited = model.draw("winter", steps=2, references=[reference])
        painted = model.draw("winter", steps=2, start=tmp_path / "start.png", mask=mask, width=48)
    assert (edited.size, painted.size) == ((64, 48), (48, 32))
    assert np.array_equal(edited, draw(*flags, "-r", tmp_path / "reference.png"))
    flags += ["-i", tmp_path / "start.png", "--mask", tmp_path / "mask.png", "-W", 48]
    assert np.array_equal(painted, draw(*flags))


def test_a_saved_picture_keeps_its_alpha_and_settings(sample, tmp_path):
    image = sample.draw("a föx", **QUICK)
    image.putalpha(noise(64, 64).convert("L"))
    pumice.save(image, tmp_path / "föx.png")
    with Image.open(tmp_path / "föx.png") as by_pillow:
        for again in (by_pillow, pumice.load(tmp_path / "föx.png")):
            assert np.array_equal(again, image)
            assert again.info["parameters"].startswith("a föx\nSteps: 2, CFG scale: 1, ")


def test_progress_and_previews(sample):
    seen, previews = [], []
    sample.draw("a fox", **QUICK, progress=seen.append, preview=lambda *got: previews.append(got))
    assert list(dict.fromkeys(now.stage for now in seen)) == ["encoding", "sampling", "decoding"]
    assert [now.done for now in seen if now.stage == "sampling"] == [0, 1, 2]
    assert [(image.size, step) for image, step in previews] == [((8, 8), 1), ((8, 8), 2)]


def test_a_stopped_drawing_leaves_the_model_whole(sample):
    wanted = sample.draw("a fox", **QUICK)
    cancel = threading.Event()
    with pytest.raises(pumice.Cancelled):
        sample.draw("a fox", **QUICK, cancel=cancel, preview=lambda *_: cancel.set())
    with pytest.raises(ZeroDivisionError):
        sample.draw("a fox", **QUICK, progress=lambda now: 1 / (1 - now.done))
    with pytest.raises(pumice.Error, match="a callback may not"):
        sample.draw("a fox", **QUICK, preview=lambda *_: sample.close())
    assert np.array_equal(sample.draw("a fox", **QUICK), wanted)


def test_ctrl_c_stops_a_drawing_that_has_no_callbacks(sample):
    timer = threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt) as caught:
        timer.start()
        sample.draw_batch("a fox", 1000, steps=1000)  # hours
    assert "run" in [entry.name for entry in caught.traceback]


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"sampler": "absent"}, pumice.Error, "absent"),
        ({"width": 100000}, pumice.Error, "8192"),
        ({"loras": {"absent.gguf": 1}}, pumice.Error, "absent.gguf"),
        ({"start": "absent.png"}, pumice.Error, "absent.png"),
        ({"stepz": 2}, TypeError, "no option 'stepz'"),
        ({"steps": "2"}, TypeError, "steps: "),
        ({"sampler": 2}, TypeError, "sampler must be text"),
        ({"references": "a.png"}, TypeError, "list of pictures"),
        ({"seed": 2**63}, OverflowError, "seed: "),
        ({"negative_prompt": "a\0b"}, ValueError, "negative_prompt has a NUL"),
    ],
)
def test_errors_name_their_cause(sample, options, kind, message):
    with pytest.raises(kind, match=message):
        sample.draw("a fox", **options)


def test_threads_take_turns(sample):
    wanted = [sample.draw("a fox", **QUICK, seed=seed) for seed in range(3)]
    got = [None] * 3

    def work(seed):
        got[seed] = sample.draw("a fox", **QUICK, seed=seed)

    threads = [threading.Thread(target=work, args=[seed]) for seed in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert np.array_equal(got, wanted)


def test_a_reply_is_a_stream(thinker):
    reply = language_model(thinker).reply("Hi", temperature=0)
    assert reply.generated_tokens == 0
    pieces = list(reply)
    assert [piece.answer for piece in pieces if piece.answer] == THINKER[3:]
    assert (reply.reasoning, reply.answer, reply.end) == ("Hmm.", "Ünë 二 three.", "stopped")


def test_a_replys_options(thinker):
    model = language_model(thinker)
    short = model.reply("Hi", most_tokens=4).finish()
    assert (short.answer, short.end) == ("Ünë", "reached_limit")
    assert model.reply("Hi", stops=["absent", "thr"]).finish().answer == "Ünë 二 "
    assert model.complete(START, biases={6: 1000}, most_tokens=2).finish().answer == " three." * 2
    assert json.loads(model.reply("Hi", schema={"const": [1]}).finish().answer) == [1]
    cancel = threading.Event()
    with pytest.raises(pumice.Cancelled):
        for _ in model.reply("Hi", cancel=cancel):
            cancel.set()


def test_tool_calls(tmp_path):
    words = ["<tool_call>", '{"name": "add", "arguments": {"a": 0.1}}', "</tool_call>"]
    model = language_model(write_puppet(tmp_path / "caller.gguf", words))
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    reply = model.reply("Hi", tools=tools).finish()
    assert (reply.calls, reply.end) == ([pumice.ToolCall("add", {"a": 0.1})], "called_tools")
    with pytest.raises(pumice.Error, match="tool"):
        model.reply("Hi", tool_choice="required")


def test_a_conversation_keeps_its_cache_and_one_reply(thinker):
    chat = pumice.Conversation(language_model(thinker))
    first, second = chat.reply("Hello there"), chat.reply("Hello there, again")
    assert first.cached_tokens == 0 and second.cached_tokens > 10
    with pytest.raises(pumice.Error, match="gone on to another"):
        next(first)
    assert second.finish().answer == "Ünë 二 three."


def test_an_engine_keeps_models_and_closes_them(sample, thinker):
    with pumice.Engine() as engine:
        model = pumice.ImageModel.sample(engine=engine, backend="cpu")
        assert np.array_equal(model.draw("a fox", **QUICK), sample.draw("a fox", **QUICK))
        assert "diffusion model" in [holding.role for holding in engine.holdings()]
        engine.unload()
        assert engine.holdings() == []
        reply = language_model(thinker, engine=engine).reply("Hi")
    engine.close()
    for use in (lambda: model.draw("a fox"), lambda: next(reply), engine.holdings):
        with pytest.raises(pumice.Error, match="is closed"):
            use()


def test_what_is_dropped_in_a_callback_is_freed_after_the_call(thinker):
    engine = pumice.Engine()
    talker = [language_model(thinker, engine=engine).reply("Hi")]
    gone = weakref.ref(talker[0])
    model = pumice.ImageModel.sample(engine=engine, backend="cpu")
    assert ("language model", True) in [(held.role, held.is_ready) for held in engine.holdings()]
    model.draw("a fox", **QUICK, progress=lambda _: talker.clear())
    assert gone() is None
    assert "language model" not in [holding.role for holding in engine.holdings()]


def test_a_script_may_end_with_all_open(thinker):
    script = f"""if True:
        import pumice
        engine = pumice.Engine()
        engine.itself = reply = pumice.LanguageModel({str(thinker)!r}, engine=engine).reply("Hi")
        print(next(reply).reasoning)"""
    env = os.environ | {"PYTHONPATH": str(ROOT / "python"), "VK_DRIVER_FILES": "/dev/null"}
    result = run(sys.executable, "-c", script, env=env)
    assert (result.returncode, result.stdout, result.stderr) == (0, "Hmm.\n", "")


@pytest.mark.slow
def test_installed_from_a_git_url_it_draws(tmp_path):
    """It builds what is committed, without the GPUs' kernels, which take minutes."""
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation"]
    pip += ["--no-deps", "--target", tmp_path / "site", f"git+{ROOT.as_uri()}"]
    pip += ["-Ccmake.define.PUMICE_VULKAN=OFF", "-Ccmake.define.PUMICE_CUDA=OFF"]
    result = run(*pip, timeout=1800)
    assert result.returncode == 0, result.stdout + result.stderr
    assert (tmp_path / "site/pumice/py.typed").exists()
    env = {name: value for name, value in os.environ.items() if name != "PUMICE_NATIVE"}
    script = "import pumice, sys; pumice.ImageModel.sample().draw('a fox').save(sys.argv[1])"
    env["PYTHONPATH"] = str(tmp_path / "site")
    succeed(sys.executable, "-P", "-c", script, tmp_path / "fox.png", env=env)
    assert np.array_equal(pumice.load(tmp_path / "fox.png"), draw("-m", "sample", "-p", "a fox"))
