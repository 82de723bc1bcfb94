"""Models in one server, on a card that does not hold them together."""

import json
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np
import pytest

from puppet import DENSE, write_puppet
from server_support import pixels, serving, until
from shim import REQUEST, attempt, environment, needs_shim, tiny_files

pytestmark = [needs_shim, pytest.mark.slow]

CHAT = "/v1/chat/completions"
SONG = [{"role": "user", "content": "Please sing me a song."}]
CAP = 9 << 20
CARD = ("--backend", "vulkan", "--tier", "plain", "--max-vram", CAP / 2**30)


@contextmanager
def serving_a_large_talker(folder, *flags):
    """The talker never ends a reply, and nearly fills the card."""
    wide = replace(DENSE, mlp_width=4096)
    large = write_puppet(folder / "large.gguf", ["la", "di"], wide, loops=True)
    env = environment(devices="rx6950xt", report=folder / "report.json")
    chat = ("-m", large, "-c", 4096, "-ub", 16, "--temp", 0)
    with serving(*chat, *flags, *CARD, env=env) as server:
        yield server
    report = json.loads((folder / "report.json").read_text())
    assert report["leaks"] == 0
    assert CAP / 2 < report["peak"][0][0] <= CAP


def held_by(server, model):
    loaded = server.get("/pumice/v1/status")["loaded"]
    return sum(e["bytes"] for e in loaded if (e["model"], e["device"]) == (model, "vulkan0"))


def test_on_vulkan_a_chat_keeps_its_cache_and_a_picture_its_pixels(tmp_path_factory, tmp_path):
    files = tiny_files(tmp_path_factory.getbasetemp())
    wanted = attempt(files, *CARD, devices="rx6950xt").picture
    with serving_a_large_talker(tmp_path, *files.flags(), *REQUEST.flags()) as server:

        def draw():
            assert np.array_equal(pixels(server.post("/sdapi/v1/txt2img")["images"][0]), wanted)

        first = server.post(CHAT, {"messages": SONG, "max_tokens": 2})
        alone = held_by(server, "large")
        draw()
        assert alone + held_by(server, "z-image-turbo") > CAP

        messages = [*SONG, first["choices"][0]["message"], {"role": "user", "content": "More"}]
        second = server.post(CHAT, {"messages": messages, "max_tokens": 2})
        assert second["choices"][0]["message"]["content"] == "ladi"
        cached = second["usage"]["prompt_tokens_details"]["cached_tokens"]
        assert cached == first["usage"]["prompt_tokens"] - 1  # all but the call for a reply

        with closing(server.send("POST", CHAT, {"messages": messages})):
            until(lambda: server.metric("pumice_chat_replies"), "the reply to begin")
            draw()
            assert server.metric("pumice_chat_replies") == 1


def test_on_vulkan_a_model_that_has_partly_given_way_waits_its_turn(tmp_path):
    """Or the two would load each other out for every token."""
    small = write_puppet(tmp_path / "small.gguf", ["do", "re"], loops=True)
    with serving_a_large_talker(tmp_path, "-m", small) as server:

        def await_batches(count):
            end = server.metric("pumice_chat_batches_total") + count
            until(lambda: server.metric("pumice_chat_batches_total") >= end, "more tokens")

        short = {"model": "large", "messages": SONG, "max_tokens": 2}
        server.post(CHAT, short)
        alone = held_by(server, "large")
        with closing(server.send("POST", CHAT, {"model": "small", "messages": SONG})):
            await_batches(2)
            assert 0 < held_by(server, "large") < alone
            waiting = server.send("POST", CHAT, short)
            until(lambda: server.metric("pumice_chat_waiting_replies"), "it to wait")
            await_batches(5)
            assert server.metric("pumice_chat_waiting_replies") == 1
        with closing(waiting):
            assert json.load(waiting.getresponse())["choices"][0]["message"]["content"] == "ladi"
