"""The server's start, its models, its guards, its limits and its stop."""

import base64
import contextlib
import io
import json
import os
import random
import signal
import socket
import struct
import zlib
from pathlib import Path

import numpy as np
import openai
import pytest
import webuiapi
from PIL import Image

from programs import BUILD, draw, run
from puppet import write_puppet
from server_support import finish_job, pixels, serving, until

ROOT = Path(__file__).parents[2]
SAMPLE = ("-m", "sample", "-W", 32, "-H", 32, "--steps", 1)
GENERATE, EDIT = "/v1/images/generations", "/v1/images/edits"
TXT2IMG, IMG2IMG, JOB = "/sdapi/v1/txt2img", "/sdapi/v1/img2img", "/sdcpp/v1/img_gen"
FORM = {"Content-Type": "multipart/form-data; boundary=part"}


@pytest.fixture(scope="module")
def server():
    allowed = ("--allow-origin", "http://localhost:3000/", "--allow-host", "pumice.test")
    with serving(*SAMPLE, *allowed) as running:
        yield running


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    return write_puppet(tmp_path_factory.mktemp("talker") / "talker.gguf", ["One", " two"])


def png(width=8, height=8):
    """Its header alone has this size."""
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "PNG")
    data = file.getvalue()
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def in_base64(data):
    return base64.b64encode(data).decode()


def form(*parts):
    lines = [
        b'--part\r\nContent-Disposition: form-data; name="%s"%s\r\n\r\n%s\r\n'
        % (name.encode(), b'; filename="../a.png"' * (name in ("image", "mask")), content)
        for name, content in parts
    ]
    return b"".join(lines) + b"--part--\r\n"


def refusal_at_start(*flags):
    result = run(BUILD / "pumice", "serve", "--backend", "cpu", "--port", 0, *flags, timeout=60)
    assert result.returncode == 1 and "listening" not in result.stdout
    return result.stderr


def test_it_listens_on_the_loopback_only(server):
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    listening = [row[1] for row in rows if row[3] == "0A" and row[1].endswith(f"{server.port:04X}")]
    assert listening == [f"0100007F:{server.port:04X}"]
    assert server.get("/health") == {"status": "ok"}


def test_a_bad_start_names_its_cause(server, tmp_path, talker):
    assert "--top-p" in refusal_at_start("-m", talker, "--top-p", 95)
    assert "99999" in refusal_at_start("-m", talker, "-l", "99999+1")
    assert "the schema" in refusal_at_start("-m", talker, "-j", "{")
    assert "already in use" in refusal_at_start(*SAMPLE, "--port", server.port)
    assert "holds no model" in refusal_at_start(tmp_path)
    assert "cannot read the folder" in refusal_at_start("--models-dir", tmp_path / "absent")
    assert "absent.gguf" in refusal_at_start("-m", tmp_path / "absent.gguf")
    assert "gives no key" in refusal_at_start(*SAMPLE, "--api-key", "")
    (tmp_path / "keys").write_text("# none yet\n")
    assert "gives no key" in refusal_at_start(*SAMPLE, "--api-key-file", tmp_path / "keys")
    assert "--batch-size" in refusal_at_start(*SAMPLE, "-b", 512)
    assert "4096 pixels" in refusal_at_start(*SAMPLE, "-H", 4097)
    assert "after -m" in refusal_at_start(ROOT / "sample/diffusion.gguf")
    assert "bogus" in refusal_at_start(*SAMPLE, "--sampling-method", "bogus")
    assert "need a picture model" in refusal_at_start("--vae", ROOT / "sample/vae.safetensors")
    assert "not built yet" in refusal_at_start(*SAMPLE, "--ssl-key-file", "key.pem")


def test_the_program_acts_on_its_name(tmp_path, talker):
    for name in ("sd-cli", "sd-server", "llama-bench", "llama-server"):
        (tmp_path / name).symlink_to(BUILD / "pumice")
    quick = ("-m", "sample", "-W", 32, "-H", 32, "--steps", 1, "--backend", "cpu")
    assert run(tmp_path / "sd-cli", *quick, "-o", tmp_path / "a.png").returncode == 0
    table = run(tmp_path / "llama-bench", "-m", talker, *"-p 4 -n 0 -r 1 -dev none".split())
    assert "pp4" in table.stdout

    wrapper = ("-l", "127.0.0.1", "--vae-tiling", "--diffusion-fa", "-b", 2, "-s", 42, "-n", "fog")
    with serving(*SAMPLE, *wrapper, command=[tmp_path / "sd-server"]) as server:
        assert server.ask("GET", "/").status == 200
        first, _ = server.post(TXT2IMG)["images"]
        assert np.array_equal(pixels(first), pixels((tmp_path / "a.png").read_bytes()))
    pasted = "-dev none -b 2048 -n 5 -c 64 -ngl 99 -fa on --jinja -np 2 --no-mmap --metrics".split()
    pasted += ["--defrag-thold", 0.1, "--top-p", 1, "-l", "1+1", "-j", "{}"]
    for command in ([tmp_path / "llama-server"], [BUILD / "pumice", "serve"]):
        with serving("-m", talker, "-a", "my/model", *pasted, command=command) as server:
            assert server.get("/v1/models/my/model")["kind"] == "language"
            assert "no picture model" in server.ask("POST", TXT2IMG).message


def test_a_folder_of_models(tmp_path, small_files, talker):
    """Each diffusion model must pass over an encoder or a VAE that does not fit it."""
    klein = small_files("klein-4b")
    links = {
        "unet/fox.gguf": ROOT / "sample/diffusion.gguf",
        "unet/klein-4b.safetensors": klein.diffusion.path,
        "text/a/encoder.safetensors": ROOT / "sample/encoder.safetensors",
        "text/a/tokenizer.json": ROOT / "sample/tokenizer.json",
        "text/b/qwen3.safetensors": klein.encoder.path,
        "text/b/tokenizer.json": klein.encoder.path.parent / "tokenizer.json",
        "vae/a.safetensors": klein.vae.path,
        "vae/b.safetensors": ROOT / "sample/vae.safetensors",
        "chat/talker.gguf": talker,
        "chat/again/talker.gguf": talker,
        "chat/circle": tmp_path / "chat/circle",
    }
    for name, target in links.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(target)
    (tmp_path / "half.gguf").write_bytes(talker.read_bytes()[:100])
    flags = ("-W", 32, "-H", 32, "--steps", 1, "-s", 3, "--cfg-scale", 1)
    with serving(tmp_path, *flags) as server:
        models = server.get("/pumice/v1/status")["models"]
        assert [model["id"] for model in models] == ["talker", "talker-2", "fox", "klein-4b"]
        assert not any(model["open"] for model in models) and "half.gguf" in server.log
        fox, other = draw("-m", "sample", *flags), draw(*klein.flags(), *flags)
        assert np.array_equal(pixels(server.post(TXT2IMG)["images"][0]), fox)
        api = webuiapi.WebUIApi(port=server.port)
        api.util_set_model("klein-4b")
        assert np.array_equal(pixels(server.post(TXT2IMG)["images"][0]), other)
        named = {"override_settings": {"sd_model_checkpoint": "fox"}}
        assert np.array_equal(pixels(server.post(TXT2IMG, named)["images"][0]), fox)
        for name, status in {"talker": 400, str(klein.diffusion.path): 404, "../fox": 404}.items():
            answer = server.ask("POST", GENERATE, {"prompt": "", "model": name})
            assert (answer.status, answer.json["error"]["param"]) == (status, "model")


def test_a_folder_as_downloads_leave_it(tmp_path, talker):
    (tmp_path / "repository").mkdir()
    for name in ("repository/a-Q4_0.gguf", "repository/a-Q8_0.gguf", "caf\udce9.gguf", '狐 ".gguf'):
        (tmp_path / name).symlink_to(talker)
    for folder in (tmp_path, tmp_path / "repository"):
        (folder / "config.json").write_text("{}")
        (folder / "up").symlink_to(tmp_path)
    with serving(tmp_path, "-t", 1) as server:
        names = [model["id"] for model in server.get("/v1/models")["data"]]
        assert names == ["caf?", "a-Q4_0", "a-Q8_0", '狐 "']
        for asked, name in [*zip(names, names, strict=True), ("a-Q8_0.gguf", "a-Q8_0")]:
            body = {"model": asked, "prompt": "a", "max_tokens": 1}
            assert server.post("/v1/completions", body)["model"] == name


def test_a_name_that_begins_with_another_is_its_own_model(tmp_path, talker):
    for name in ("a", "a-chat"):
        (tmp_path / name).symlink_to(talker)
    with serving("-m", tmp_path / "a", "-m", tmp_path / "a-chat", "-t", 1) as server:
        server.post("/v1/completions", {"model": "a-chat", "prompt": "a", "max_tokens": 2})
        loaded = until(lambda: server.get("/pumice/v1/status")["loaded"], "the census")
        assert [entry["model"] for entry in loaded] == ["a-chat"]


@pytest.mark.slow
def test_a_folder_with_checkpoints_pipelines_and_several_encoders(tmp_path):
    from oracles import flux1, stable_diffusion

    sd = stable_diffusion.SMALL
    whole = stable_diffusion.write_checkpoint(tmp_path / "whole", sd["sd1"]).path
    wanted = {
        "flux1-dev": flux1.write_small_files(tmp_path, "flux1-dev").flags(),
        "pipeline": ["-m", stable_diffusion.write_folder(tmp_path / "pipeline", sd["sdxl"])],
        "whole": ["-m", whole],
    }
    flags = ("-W", 64, "-H", 64, "--steps", 1, "-s", 3)
    named = [word for files in wanted.values() for word in files]
    for source in ([tmp_path], named):
        with serving(*source, *flags) as server:
            assert sorted(model["id"] for model in server.get("/v1/models")["data"]) == list(wanted)
            for name, files in wanted.items():
                (drawn,) = server.post(TXT2IMG, {"model": name, "clip_skip": 1})["images"]
                assert np.array_equal(pixels(drawn), draw(*files, *flags))


def test_without_flags_it_serves_the_sets_that_were_pulled(tmp_path, small_files):
    klein = small_files("klein-4b")
    for name, target in {
        "flux-2-klein-4b.safetensors": klein.diffusion.path,
        "qwen_3_4b.safetensors": klein.encoder.path,
        "flux2-vae.safetensors": klein.vae.path,
        "tokenizer.json": klein.encoder.path.parent / "tokenizer.json",
    }.items():
        (tmp_path / name).symlink_to(target)
    with serving(env=os.environ | {"PUMICE_MODELS": str(tmp_path)}) as server:
        assert [model["id"] for model in server.get("/v1/models")["data"]] == ["klein-4b", "sample"]
        (image,) = finish_job(server, {"width": 32, "height": 32})["result"]["images"]
        assert image["options"]["model"] == "klein-4b"


def test_keys(tmp_path):
    (tmp_path / "keys").write_bytes("\ufeff# old\r\nthird \r\n\r\nfourth, in words\r\n".encode())
    given = "first, second,,a phrase"
    with serving(*SAMPLE, "--api-key", given, "--api-key-file", tmp_path / "keys") as s:
        for key in ("first", "second", "a phrase", "third", "fourth, in words"):
            assert s.ask("GET", "/metrics", None, {"X-Api-Key": key}).status == 200
        for key in ("", "firs", "firstfirst", given, "FIRST", "a", "fourth", "#", "old", "# old"):
            assert s.ask("GET", "/metrics", None, {"Authorization": f"Bearer {key}"}).status == 401
        statuses = {
            path: s.ask("GET", path).status for path in ("/", "/health", "/v1/models", "/a")
        }
        assert statuses == {"/": 200, "/health": 200, "/v1/models": 401, "/a": 401}
        assert openai.OpenAI(base_url=f"{s.url}/v1", api_key="first").models.list().data
        with pytest.raises(openai.AuthenticationError):
            client = openai.OpenAI(base_url=f"{s.url}/v1", api_key="wrong", max_retries=0)
            client.images.edit(prompt="a", image=("a.png", bytes(4 << 20)))
        api = webuiapi.WebUIApi(port=s.port, username="anyone", password="second")
        assert api.util_get_current_model() == "sample"
        assert "first" not in s.log


def test_foreign_hosts_are_refused(server):
    def status(host):
        return server.ask("GET", "/health", None, {"Host": host}).status

    own = ("localhost", "LOCALHOST:9", "127.0.0.1:1", "[::1]:80", "pumice.test:8080")
    assert [status(host) for host in own] == [200] * len(own)
    foreign = (
        "other.test",
        "localhost.other.test",
        "127.0.0.1.other.test",
        "localhost:1@other.test",
    )
    assert {status(host) for host in (*foreign, "192.0.2.1", "[::1]x", "a" * 999)} == {403}


def test_foreign_origins_are_refused(server):
    def answer(origin, method="POST"):
        asked = {"Origin": origin, "Access-Control-Request-Headers": "authorization"}
        return server.ask(method, "/sdapi/v1/interrupt", None, asked)

    assert answer(server.url).status == 200
    for origin in ("http://other.test", "null", "http://127.0.0.1:1", "http://localhost:30001"):
        for refused in (answer(origin), answer(origin, "OPTIONS")):
            assert refused.status == 403 and "Access-Control-Allow-Origin" not in refused.headers
    listed = "http://localhost:3000"
    assert answer(listed).headers["Access-Control-Allow-Origin"] == listed
    preflight = answer(listed, "OPTIONS")
    assert preflight.status == 204
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization"


def test_the_page_is_the_folders_files_and_no_others(server):
    for path in filter(Path.is_file, (ROOT / "app/web").rglob("*")):
        answer = server.ask("GET", f"/{path.relative_to(ROOT / 'app/web')}")
        assert answer.body == path.read_bytes()
        policy = answer.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy and "http" not in policy
    for path in ("/../README.md", "/%2e%2e/README.md", "/sample/README.md", "//index.html"):
        assert server.ask("GET", path).status == 404
    assert (server.ask("HEAD", "/").status, server.ask("OPTIONS", GENERATE).status) == (200, 204)
    wrong = server.ask("GET", GENERATE)
    assert (wrong.status, wrong.headers["Allow"]) == (405, "POST, OPTIONS")


def test_the_page_can_be_left_out_or_replaced(tmp_path):
    with serving(*SAMPLE, "--no-webui") as server:
        assert server.get("/") == {"name": "pumice"}
        assert server.ask("GET", "/index.html").status == 404
    (tmp_path / "own.html").write_text("<p>Mine")
    with serving(*SAMPLE, "--serve-html-path", tmp_path / "own.html") as server:
        assert server.ask("GET", "/").body == b"<p>Mine"


PICTURE = in_base64(png())
BAD_FIELDS = [
    (GENERATE, {"prompt": None}, "prompt"),
    (GENERATE, {"prompt": 7}, "prompt"),
    (GENERATE, {"prompt": "a" * 65537}, "prompt"),
    (GENERATE, {"n": 17}, "n"),
    (GENERATE, {"size": "4097x64"}, "size"),
    (GENERATE, {"size": "64"}, "size"),
    (GENERATE, {"seed": 1.5}, "seed"),
    (GENERATE, {"output_format": "gif"}, "output_format"),
    (GENERATE, {"user": json.loads("[" * 64 + "]" * 64)}, "user"),
    (GENERATE, {"user": [0] * 600000}, "user"),
    (EDIT, {}, "image"),
    (EDIT, {"images": [{"image_url": "https://pictures.test/a.png"}]}, "images[0].image_url"),
    (TXT2IMG, {"width": 4097}, "width"),
    (TXT2IMG, {"height": -1}, "height"),
    (TXT2IMG, {"steps": 1001}, "steps"),
    (TXT2IMG, {"batch_size": 4, "n_iter": 5}, "batch_size"),
    (TXT2IMG, {"cfg_scale": "high"}, "cfg_scale"),
    (TXT2IMG, {"sampler_name": "UniPC"}, "sampler_name"),
    (TXT2IMG, {"tiling": True}, "tiling"),
    (TXT2IMG, {"refiner_checkpoint": "other"}, "refiner_checkpoint"),
    (TXT2IMG, {"enable_hr": True, "hr_sampler_name": "", "hr_prompt": "b"}, "hr_prompt"),
    (TXT2IMG, {"restore_faces": True}, "restore_faces"),
    (TXT2IMG, {"alwayson_scripts": {"cn": {"args": [{"image": ""}]}}}, "alwayson_scripts.cn"),
    (TXT2IMG, {"extra_images": [PICTURE]}, "extra_images[0]"),
    (IMG2IMG, {}, "init_images"),
    (IMG2IMG, {"init_images": [PICTURE], "mask": "no base64!"}, "mask"),
    (IMG2IMG, {"init_images": [PICTURE], "mask": PICTURE[:40]}, "mask"),
    (IMG2IMG, {"init_images": [in_base64(png(9000, 9000))]}, "init_images[0]"),
    (JOB, {"sample_params": 3}, "sample_params"),
    (
        JOB,
        {"sample_params": {"guidance": {"slg": {"scale": 2}}}},
        "sample_params.guidance.slg.scale",
    ),
    (JOB, {"hires": {"enabled": True, "scale": 200}}, "hires.target_width"),
    (JOB, {"control_image": PICTURE}, "control_image"),
    (JOB, {"mask_image": PICTURE}, "mask_image"),
    (JOB, {"ref_images": [PICTURE] * 11}, "ref_images"),
    (JOB, {"lora": [{"path": "a:1><lora:b"}]}, "lora[0].path"),
]


def test_a_refusal_names_the_field(server):
    for path, change, name in BAD_FIELDS:
        answer = server.ask("POST", path, {"prompt": "a"} | change)
        assert answer.status == 400, (name, answer.body[:200])
        blamed = answer.json.get("field") or answer.json["error"]["param"]
        assert blamed == name and name in answer.message
    assert server.metric("pumice_queue_requests") == 0


def test_bad_bodies(server):
    for body, headers, cause in [
        (b"{", {}, "not JSON"),
        (b"[]", {}, "must be a JSON object"),
        (b'{"prompt": "\xe9"}', {}, "not JSON"),
        (b'{"prompt": "\\u0000"}', {}, "\\u0000"),
        (b"[" * 100000, {}, "nested deeper"),
        (form(("prompt", b"a"), ("image", png()))[:-12], FORM, "not a whole multipart form"),
        (form(("prompt", b"\xe9")), FORM, "prompt is not text"),
        (form(*[(f"a{i}", b"a") for i in range(65)]), FORM, "more than 64 parts"),
        (form(("prompt", b"a"), ("image", b"")), FORM, "image cannot be read"),
        (b"a", {"Content-Type": "multipart/form-data"}, "boundary"),
    ]:
        answer = server.ask("POST", EDIT, body, headers)
        assert answer.status == 400 and cause in answer.message
    long = server.ask("POST", GENERATE, {"prompt": "a fox " * 9000})
    assert long.status == 400 and "tokens" in long.message
    assert server.ask("POST", TXT2IMG, form(), FORM).status == 415
    assert server.ask("POST", TXT2IMG, b'\xef\xbb\xbf{"width": 32.0, "steps": "1"}').status == 200


def test_a_body_that_is_too_large(server):
    announced = server.ask("POST", EDIT, None, {"Content-Length": str(1 << 40)})
    chunked = server.ask("POST", EDIT, iter([b" " * (1 << 20)] * 65))
    whole = server.ask("POST", EDIT, b" " * (65 << 20))
    for answer in (announced, chunked, whole):
        assert answer.status == 413 and "64 MiB" in answer.message


def test_damaged_requests_get_an_answer(server):
    source = random.Random(1)
    nested = {"hires": {"enabled": False}, "lora": [], "options": {"sigmas": [1, 0]}}
    samples = [
        (JOB, json.dumps(nested | {"init_image": PICTURE, "prompt": 'a "\\ b'}).encode(), {}),
        (EDIT, form(("prompt", b"a"), ("image", png()), ("n", b"1"), ("mask", png())), FORM),
    ]
    causes = set()
    for _ in range(300):
        path, body, headers = source.choice(samples)
        damaged = bytearray(body)
        for _ in range(source.randint(1, 3)):
            at = source.randrange(len(damaged))
            damaged[at : at + source.randint(0, 4)] = source.choice([b'"', b"\\", b"[", b"\0", b""])
        answer = server.ask("POST", path, bytes(damaged), headers)
        causes.add(answer.message[:12] if answer.status == 400 else answer.status)
    assert len(causes) >= 4 and {cause for cause in causes if isinstance(cause, int)} <= {200, 202}


def test_silence_closes_a_connection_but_waiting_does_not():
    with serving(*SAMPLE, "--timeout", 1) as server:
        endless = {"width": 256, "height": 256, "sample_params": {"sample_steps": 1000}}
        url = server.post(JOB, endless | {"batch_count": 16})["poll_url"]
        waiting = [
            server.send("POST", GENERATE, {"prompt": "a", "stream": streams})
            for streams in (False, True)
        ]
        until(lambda: server.metric("pumice_queue_requests") == 3, "the queue to fill")
        with socket.create_connection(("127.0.0.1", server.port), 30) as silent:
            silent.sendall(b"POST /sdapi/v1/txt2img HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
            assert silent.recv(1) == b""
        server.post(f"{url}/cancel")
        for client in waiting:
            with contextlib.closing(client):
                assert b"b64_json" in client.getresponse().read()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly(number):
    with serving(*SAMPLE) as server:
        endless = {"width": 256, "height": 256, "steps": 1000, "batch_size": 16}
        clients = [server.send("POST", TXT2IMG, endless) for _ in range(2)]
        server.post(JOB)
        until(lambda: server.metric("pumice_queue_requests") == 3, "the queue to fill")
        until(lambda: server.get("/sdapi/v1/progress")["progress"] > 0, "a step")
        server.process.send_signal(number)
        for client in clients:
            with contextlib.closing(client):
                assert client.getresponse().status == 503
        assert server.process.wait(30) == 0
