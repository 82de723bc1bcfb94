"""`pumice pull`, and the downloads that `pumice image` offers, against a local server."""

import os
import pty
import signal
import socket
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from local_hub import LocalHub, address
from oracles.containers import Tensor, write_split_gguf
from oracles.language_sizes import gguf_metadata, gguf_shapes
from programs import BUILD
from puppet import HYBRID, write_puppet

MODEL, ENCODER, VAE = KLEIN = [
    "flux-2-klein-4b.safetensors",
    "qwen_3_4b.safetensors",
    "flux2-vae.safetensors",
]
SAMPLE = Path(__file__).parents[2] / "sample"
SMALL_PICTURE = ["-p", "a fox", "-W", "32", "-H", "32", "--steps", "1", "--backend", "cpu"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hub = LocalHub(tmp_path / "模型 folder" / "models")
    yield hub
    hub.close()


def start(hub, *arguments, terminal=None, **environment):
    return subprocess.Popen(
        [BUILD / "pumice", *arguments],
        env=hub.environment(**environment),
        stdin=terminal or subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=terminal or subprocess.PIPE,
        encoding="utf-8",
    )


def succeed(hub, *arguments, **environment):
    process = start(hub, *arguments, **environment)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")
    return output


def refusal(hub, *arguments, **environment):
    process = start(hub, *arguments, **environment)
    _, errors = process.communicate(timeout=60)
    assert process.returncode == 1
    (message,) = errors.splitlines()
    return message


def kept(hub):
    return {path.name: path.read_bytes() for path in hub.models.rglob("[!.]*.*")}


def assert_complete(hub):
    assert kept(hub) == {name: hub.content(name) for name in KLEIN}


def leave_part(hub, content):
    hub.models.mkdir(parents=True)
    (hub.models / f"{MODEL}.part").write_bytes(content)


def start_stalled_pull(hub):
    hub.cuts = [600_000]
    hub.may_hang_up.clear()
    process, part = start(hub, "pull", "klein-4b"), hub.models / f"{MODEL}.part"
    deadline = time.monotonic() + 20
    while not (part.exists() and part.stat().st_size == 600_000):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return process


def serve_sample_as_z_image(hub):
    hub.files = {
        "z_image_turbo_bf16.safetensors": (SAMPLE / "diffusion.gguf").read_bytes(),
        ENCODER: (SAMPLE / "encoder.safetensors").read_bytes(),
        "ae.safetensors": (SAMPLE / "vae.safetensors").read_bytes(),
    }
    return ["--model", "z-image-turbo", "--tokenizer", SAMPLE / "tokenizer.json", *SMALL_PICTURE]


def test_a_set_arrives_under_its_published_names_once(hub):
    assert "MB/s" in succeed(hub, "pull", "klein-4b")
    assert_complete(hub)
    hub.requests.clear()
    succeed(hub, "pull", "Klein-4B")
    assert hub.requests == []


def test_every_listed_set_can_be_pulled_and_shared_files_come_once(hub):
    rows = succeed(hub, "pull").partition("\n\n")[0].splitlines()[1:]
    names = [row.split()[0] for row in rows]
    pictures = ["sample", "klein-4b", "klein-base-4b", "klein-9b", "z-image-turbo", "z-image"]
    assert names[:6] == pictures and {"smollm2-135m", "qwen3-4b", "gpt-oss-20b"} < set(names)
    assert {"flux1-schnell", "flux3", "krea2-turbo", "qwen-image-2.1", "sdxl", "sd-1.5"} < set(
        names
    )
    assert hub.requests == []
    for name in names:
        succeed(hub, "pull", name)
    fetched = [request.name for request in hub.requests if request.method == "GET"]
    assert sorted(set(fetched)) == sorted(kept(hub))
    assert len(hub.downloads()) == sum(
        path.suffix != ".json" for path in hub.models.rglob("[!.]*.*")
    )
    assert succeed(hub, "pull").count("nothing") == len(names)


def test_a_split_language_model_is_pulled_and_opened_by_its_name(hub, tmp_path):
    model = replace(HYBRID, vocabulary=64)
    tensors = {name: Tensor("F32", shape) for name, shape in gguf_shapes(model).items()}
    parts = write_split_gguf(
        tmp_path / "Qwen3.5-122B-A10B-Q4_K_M", tensors, gguf_metadata(model), 3
    )
    hub.files = {part.name: part.read_bytes() for part in parts}
    assert "pumice chat" in succeed(hub, "pull", "qwen3.5-122b-a10b")
    assert kept(hub) == hub.files
    flags = ["-p", "2", "-n", "0", "-dev", "none", "--log-level", "warn"]
    assert "pp2" in succeed(hub, "bench", "-m", "Qwen3.5-122B-A10B", *flags)


def test_chat_downloads_only_if_told_to_and_keeps_its_output_clean(hub, tmp_path):
    hub.files = {"Qwen3-4B-Q4_K_M.gguf": write_puppet(tmp_path / "m", ["Hello."]).read_bytes()}
    flags = ["chat", "-m", "qwen3-4b", "-p", "Hi", "-dev", "none"]
    assert "--yes" in refusal(hub, *flags) and "pull" in refusal(hub, *flags, "--yes", "--offline")
    assert hub.requests == []
    assert start(hub, *flags, "--yes").communicate(timeout=60)[0] == "Hello.\n"


def test_a_folders_small_files_are_checked_by_their_ids_in_git(hub):
    succeed(hub, "pull", "smollm2-135m")
    config = hub.models / "SmolLM2-135M-Instruct" / "config.json"
    assert config.read_bytes() == hub.content(config.name)
    config.unlink()
    hub.damage = lambda content: content[::-1]
    assert "wrong SHA-1" in refusal(hub, "pull", "smollm2-135m") and not config.exists()


def test_an_unknown_name_lists_the_sets(hub):
    assert "z-image-turbo" in refusal(hub, "pull", "zimage")


@pytest.mark.parametrize(
    ("variable", "below"), [("XDG_CACHE_HOME", "pumice/models"), ("HOME", ".cache/pumice/models")]
)
def test_the_folder_follows_the_environment(hub, tmp_path, variable, below):
    succeed(hub, "pull", "klein-4b", **{"PUMICE_MODELS": "", "XDG_CACHE_HOME": None, variable: "."})
    hub.models = tmp_path / below
    assert_complete(hub)


@pytest.mark.parametrize("honours_range", [True, False])
def test_a_part_is_resumed(hub, honours_range):
    hub.honours_range = honours_range
    leave_part(hub, hub.content(MODEL)[:1000])
    succeed(hub, "pull", "klein-4b")
    assert [request.range for request in hub.downloads()] == ["bytes=1000-", None, None]
    assert_complete(hub)


def test_a_whole_part_is_only_checked(hub):
    leave_part(hub, hub.content(MODEL))
    succeed(hub, "pull", "klein-4b")
    assert [request.name for request in hub.downloads()] == [ENCODER, VAE]
    assert_complete(hub)


@pytest.mark.parametrize("size", [1000, 1_200_000, 2_000_000])
def test_a_part_of_another_file_is_replaced(hub, size):
    leave_part(hub, bytes(size))
    succeed(hub, "pull", "klein-4b")
    assert_complete(hub)


def test_a_broken_connection_is_taken_up_again(hub):
    hub.cuts = [1000, 2000]
    succeed(hub, "pull", "klein-4b")
    assert [request.range for request in hub.downloads()[:3]] == [
        None,
        "bytes=1000-",
        "bytes=3000-",
    ]
    assert_complete(hub)


@pytest.mark.parametrize(("honours_range", "cuts"), [(True, [1000, 0]), (False, [1000, 1000])])
def test_a_download_that_gets_no_further_stops_and_keeps_its_part(hub, honours_range, cuts):
    hub.honours_range, hub.cuts = honours_range, list(cuts)
    assert "resumes" in refusal(hub, "pull", "klein-4b")
    assert kept(hub) == {f"{MODEL}.part": hub.content(MODEL)[:1000]}


def test_an_interrupted_pull_is_resumed(hub):
    process = start_stalled_pull(hub)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=20)
    assert list(kept(hub)) == [f"{MODEL}.part"]
    succeed(hub, "pull", "klein-4b")
    assert hub.downloads()[1].range == "bytes=600000-"
    assert_complete(hub)


def test_a_second_pull_waits_for_the_first(hub):
    first = start_stalled_pull(hub)
    second = start(hub, "pull", "klein-4b")
    assert "waiting" in second.stdout.readline()
    hub.may_hang_up.set()
    for process in (first, second):
        process.communicate(timeout=20)
        assert process.returncode == 0
    assert [request.name for request in hub.downloads()] == [MODEL, *KLEIN]
    assert_complete(hub)


def test_damaged_bytes_are_not_kept(hub):
    hub.damage = lambda content: content[::-1]
    assert "SHA-256" in refusal(hub, "pull", "klein-4b")
    assert kept(hub) == {}


def test_more_bytes_than_announced_are_refused(hub):
    hub.damage = lambda content: content + b"more"
    assert "announced" in refusal(hub, "pull", "klein-4b")
    assert MODEL not in kept(hub)


def test_too_little_space_is_found_first(hub):
    hub.size = 10**18
    assert "GB free" in refusal(hub, "pull", "klein-4b")
    assert hub.downloads() == []


def test_an_unwritable_folder_is_named(hub):
    Path("file").touch()
    assert "file/models" in refusal(hub, "pull", "klein-4b", PUMICE_MODELS="file/models")


@pytest.mark.parametrize("is_renamed", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, is_renamed):
    hub.is_renamed = is_renamed
    output = succeed(hub, "pull", "klein-4b", "-v", HF_TOKEN="hf_test\r\n")
    tokens = {(request.host, request.token) for request in hub.requests}
    assert tokens == {("hub", "Bearer hf_test"), ("storage", None)}
    assert "hf_test" not in output
    assert_complete(hub)


def test_a_mirror_may_serve_files_itself(hub):
    hub.is_mirror = True
    succeed(hub, "pull", "klein-4b", HF_ENDPOINT=address(hub.front) + "/")
    assert_complete(hub)


def test_a_server_that_gives_no_checksum_is_refused(hub):
    hub.is_mirror, hub.etag = True, '"a-login-page"'
    assert "no size and SHA-256" in refusal(hub, "pull", "klein-4b")


@pytest.mark.parametrize(
    ("status", "advice"), [(401, "HF_TOKEN"), (403, "licence"), (404, "not there"), (503, "later")]
)
def test_the_hubs_refusals_are_explained(hub, status, advice):
    hub.status = status
    message = refusal(hub, "pull", "klein-4b")
    assert str(status) in message and advice in message and MODEL in message
    assert kept(hub) == {}


def test_being_offline_is_explained(hub):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert "cannot reach" in refusal(hub, "pull", "klein-4b", HF_ENDPOINT=endpoint)


def test_without_a_terminal_image_names_the_size_and_the_command(hub):
    message = refusal(hub, "image", "-p", "a cat")
    assert "16.1 GB" in message and "pumice pull klein-4b" in message
    assert hub.requests == []


@pytest.mark.parametrize(("answer", "status"), [(b"y\n", 0), (b"\n", 0), (b"n\n", 1), (b"\4", 1)])
def test_on_a_terminal_image_asks(hub, answer, status):
    ours, theirs = pty.openpty()
    process = start(hub, *serve_sample_as_z_image(hub), terminal=theirs)
    shown = b""
    while b"[Y/n]" not in shown:
        shown += os.read(ours, 1024)
    assert b"20.7 GB" in shown and hub.requests == []
    os.write(ours, answer)
    process.communicate(timeout=60)
    os.close(ours)
    os.close(theirs)
    assert process.returncode == status
    assert Path("output.png").exists() == bool(hub.requests) == (status == 0)


def test_a_file_that_a_flag_names_is_not_downloaded(hub):
    succeed(hub, *serve_sample_as_z_image(hub), "--yes", "--llm", SAMPLE / "encoder.safetensors")
    assert sorted(kept(hub)) == ["ae.safetensors", "z_image_turbo_bf16.safetensors"]
    assert Path("output.png").exists()
