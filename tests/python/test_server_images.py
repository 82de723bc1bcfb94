"""The routes for pictures, through real clients, against the command line's pixels."""

import base64
import io
import json
from functools import cache

import numpy as np
import openai
import pytest
import webuiapi
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from sd_parsers import ParserManager

from oracles.adapters import KOHYA, seeded_adapter
from oracles.networks import SMALL
from programs import draw_batch, pumice
from server_support import finish_job, pixels, serving, until

SAMPLE = ("-m", "sample", "-W", 64, "-H", 64, "--steps", 2)
NATIVE = {"prompt": "a fox", "seed": 5}
ENDLESS = {"prompt": "a fox", "width": 256, "height": 256, "steps": 1000, "n": 16}
ENDLESS_JOB = {"width": 256, "height": 256, "sample_params": {"sample_steps": 1000}}


@pytest.fixture(scope="module")
def server():
    with serving(*SAMPLE, "--max-queue", 3) as running:
        yield running


@pytest.fixture(scope="module")
def klein(small_files, tmp_path_factory):
    """The flags of a model that edits from references, and has a LoRA."""
    loras = tmp_path_factory.mktemp("outside") / "loras"
    (loras / "styles").mkdir(parents=True)
    adapter = seeded_adapter(SMALL["klein-4b"].diffusion, "lora", KOHYA)
    adapter.write(loras / "styles" / "ink.safetensors")
    adapter.write(loras.parent / "secret.safetensors")
    return (*small_files("klein-4b").flags(), "--steps", 2, "--lora-model-dir", loras)


@pytest.fixture(scope="module")
def editor(klein):
    with serving(*klein) as running:
        yield running


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    random = np.random.default_rng(1)
    for name in ("a.png", "b.png"):
        Image.fromarray(random.integers(0, 256, (64, 96, 3), np.uint8)).save(folder / name)
    left = np.zeros((64, 96), np.uint8)
    left[:, :40] = 255
    Image.fromarray(left).save(folder / "left.png")
    Image.fromarray(255 - left).save(folder / "right.png")
    Image.fromarray(np.dstack([left | 255] * 3 + [255 - left])).save(folder / "clear-left.png")
    return folder


def sdk(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)


def a1111(server):
    return webuiapi.WebUIApi(port=server.port)


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


@cache
def command_line(*flags):
    return draw_batch("-p", "a fox", "-s", 5, *flags)


def assert_same(pictures, *flags):
    assert np.array_equal([pixels(picture) for picture in pictures], command_line(*flags))


def job_pictures(server, body):
    return [image["b64_json"] for image in finish_job(server, body)["result"]["images"]]


def test_the_sdk_draws_the_command_lines_pixels(server):
    client = sdk(server)
    assert [model.id for model in client.models.list()] == ["sample"]
    assert client.models.retrieve("sample").id == "sample"
    answer = client.images.generate(
        model="dall-e-3", prompt="a fox", n=2, size="96x64", quality="hd", extra_body={"seed": 5}
    )
    assert_same([entry.b64_json for entry in answer.data], *SAMPLE, "-W", 96, "-b", 2)
    assert (answer.size, [entry.seed for entry in answer.data]) == ("96x64", [5, 6])


def test_a_fresh_seed_is_reported_and_a_reader_finds_it(server, tmp_path):
    prompt = "un café, 狐 <b>"
    first, second = (sdk(server).images.generate(prompt=prompt).data[0] for _ in range(2))
    assert first.seed != second.seed
    (tmp_path / "a.png").write_bytes(base64.b64decode(first.b64_json))
    read = ParserManager().parse(tmp_path / "a.png")
    (sampler,) = read.samplers
    assert read.full_prompt == prompt
    assert (int(sampler.parameters["seed"]), int(sampler.parameters["steps"])) == (first.seed, 2)
    pumice("image", "--from", tmp_path / "a.png", "--backend", "cpu", "-o", tmp_path / "b.png")
    assert (tmp_path / "b.png").read_bytes() == (tmp_path / "a.png").read_bytes()


@pytest.mark.parametrize("name", ["jpeg", "webp"])
def test_other_formats_follow_the_quality(server, name):
    def drawn(quality):
        (entry,) = (
            sdk(server)
            .images.generate(
                prompt="a fox",
                output_format=name,
                output_compression=quality,
                response_format="url",
                extra_body={"seed": 5},
            )
            .data
        )
        assert entry.url == f"data:image/{name};base64,{entry.b64_json}"
        assert Image.open(io.BytesIO(base64.b64decode(entry.b64_json))).format == name.upper()
        return np.abs(pixels(entry.b64_json).astype(int) - command_line(*SAMPLE)[0]).mean()

    assert drawn(100) < min(drawn(0), 8)


def test_a_stream_shows_previews_and_then_the_picture(server):
    extra = {"seed": 5, "steps": 60}
    *previews, last = sdk(server).images.generate(
        prompt="a fox", stream=True, partial_images=2, extra_body=extra
    )
    assert [event.partial_image_index for event in previews] in ([0], [0, 1])
    assert {event.type for event in previews} == {"image_generation.partial_image"}
    assert pixels(previews[0].b64_json).shape == (8, 8, 3)
    assert last.type == "image_generation.completed"
    assert_same([last.b64_json], *SAMPLE, "--steps", 60)


def test_edits_are_references_and_nothing_more(editor, klein, inputs):
    a, b = inputs / "a.png", inputs / "b.png"
    edit = sdk(editor).images.edit
    one = edit(prompt="a fox", image=a, extra_body={"seed": 5})
    assert_same([one.data[0].b64_json], *klein, "-r", a)
    assert one.size == "96x64"
    two = edit(prompt="a fox", image=[a, b], extra_body={"seed": 5})
    assert_same([two.data[0].b64_json], *klein, "-r", a, "-r", b)
    urls = [{"image_url": f"data:image/png;base64,{encoded(path)}"} for path in (a, b)]
    as_json = editor.post("/v1/images/edits", NATIVE | {"images": urls})
    assert as_json["data"][0]["b64_json"] == two.data[0].b64_json
    references = NATIVE | {"ref_images": [encoded(a), encoded(b)]}
    assert job_pictures(editor, references) == [two.data[0].b64_json]


@pytest.mark.parametrize("mask", ["left.png", "clear-left.png"])
def test_a_mask_is_grey_or_transparent(editor, klein, inputs, mask):
    start = inputs / "a.png"
    answer = sdk(editor).images.edit(
        prompt="a fox", image=start, mask=inputs / mask, extra_body={"seed": 5}
    )
    flags = ("-i", start, "--mask", inputs / "left.png", "--strength", 1)
    assert_same([answer.data[0].b64_json], *klein, *flags)


def test_a_model_without_references_draws_over_the_picture(small_files, inputs):
    flags, start = (*small_files("z-image-turbo").flags(), "--steps", 2), inputs / "a.png"
    with serving(*flags) as server:
        answer = sdk(server).images.edit(prompt="a fox", image=start, extra_body={"seed": 5})
        assert_same([answer.data[0].b64_json], *flags, "-i", start)
        with pytest.raises(openai.BadRequestError, match=r"image\[\] is a reference"):
            sdk(server).images.edit(prompt="a fox", image=[start] * 2)


def test_a_full_a1111_body_equals_the_minimal_one(server):
    full = a1111(server).txt2img(
        **NATIVE, width=64, height=64, steps=2, cfg_scale=1, sampler_name="Euler", n_iter=2
    )
    assert_same(full.images, *SAMPLE, "-b", 2)
    assert full.info["all_seeds"] == [5, 6] and full.parameters["prompt"] == "a fox"
    assert full.info["infotexts"] == [image.info["parameters"] for image in full.images]
    assert_same(server.post("/sdapi/v1/txt2img", NATIVE | {"clip_skip": 1})["images"], *SAMPLE)


def test_a1111s_names_and_second_pass(server):
    body = dict(NATIVE, width=64, height=64, steps=3, cfg_scale=2, negative_prompt="fog")
    drawn = a1111(server).txt2img(
        **body, sampler_name="DPM++ 2M Karras", enable_hr=True, hr_scale=1.5, hr_second_pass_steps=2
    )
    flags = "--steps 3 --cfg-scale 2 -n fog --sampling-method dpm++2m --scheduler karras --hires"
    assert_same(drawn.images, *SAMPLE, *flags.split(), "--hires-scale", 1.5, "--hires-steps", 2)
    names = {"Euler a": "euler_a", "k_dpm_2": "dpm2", "DDIM": "ddim_trailing", "default": "euler"}
    for given, meant in (names | {"DPM++ 2M SDE": "dpm++2m_sde", "k_dpmpp_2m": "dpm++2m"}).items():
        answer = server.post("/sdapi/v1/txt2img", {"sampler_name": given, "steps": 1})
        assert json.loads(answer["info"])["sampler_name"] == meant


def test_img2img_takes_a_mask_in_each_form(editor, klein, inputs):
    start, left = inputs / "a.png", inputs / "left.png"
    flags = (*klein, "--cfg-scale", 1, "-i", start, "--mask", left, "--strength", 0.5)
    body = dict(NATIVE, width=96, height=64, steps=2, cfg_scale=1, denoising_strength=0.5)
    drawn = a1111(editor).img2img(
        **body,
        sampler_name="Euler",
        images=[Image.open(start)],
        mask_image=Image.open(inputs / "right.png"),
        inpainting_mask_invert=1,
    )
    assert_same(drawn.images, *flags)
    wrapped = base64.encodebytes(start.read_bytes()).decode()
    unpadded = base64.urlsafe_b64encode(left.read_bytes()).decode().rstrip("=")
    listed = body | {"init_images": [wrapped], "mask": [unpadded]}
    assert_same(editor.post("/sdapi/v1/img2img", listed)["images"], *flags)


def test_a1111s_lists(server, editor):
    api = a1111(server)
    assert api.util_get_model_names() == [api.util_get_current_model()] == ["sample"]
    assert [entry["name"] for entry in api.get_samplers()][:2] == ["default", "euler"]
    assert "karras" in api.util_get_scheduler_names()
    assert [entry["name"] for entry in api.get_upscalers()] == ["Lanczos", "Nearest"]
    assert len(api.get_latent_upscale_modes()) == 6
    assert api.get_sd_vae() == api.get_loras() == []
    (lora,) = a1111(editor).get_loras()
    assert (lora["name"], lora["path"]) == ("styles/ink", "styles/ink.safetensors")
    image = api.txt2img(**NATIVE, width=64, height=64, steps=1).image
    assert api.png_info(image).json["options"]["seed"] == 5


def test_loras_by_tag_by_field_and_inside_the_prompt(editor, klein):
    small = NATIVE | {"width": 64, "height": 64}
    flags = (*klein, "-W", 64, "-H", 64)
    tagged = "a fox<lora:styles/ink:0.5>"
    listed = {"lora": [{"path": "styles/ink.safetensors", "multiplier": 0.5}]}
    inside = f"a fox<sd_cpp_extra_args>{json.dumps(listed)}</sd_cpp_extra_args>"
    for change in ({"prompt": tagged}, listed, {"prompt": inside}):
        assert_same(
            editor.post("/sdapi/v1/txt2img", small | change)["images"], *flags, "-p", tagged
        )
    assert_same(job_pictures(editor, small), *flags)
    assert not np.array_equal(command_line(*flags), command_line(*flags, "-p", tagged))


def test_no_name_leaves_the_lora_folder(editor, klein, server):
    secret = klein[-1].parent / "secret.safetensors"
    assert secret.exists()
    for name in (str(secret), "../secret", "styles/../../secret", "..\\secret", ".. /secret"):
        for body in ({"prompt": f"<lora:{name}:1>"}, {"lora": [{"path": name}]}):
            answer = editor.ask("POST", "/sdcpp/v1/img_gen", body)
            assert answer.status == 400 and "inside the LoRA folder" in answer.message
            assert answer.json["field"] in ("prompt", "lora[0].path")
    absent = {"prompt": "<lora:absent:1>"}
    assert "no LoRA absent" in editor.ask("POST", "/sdapi/v1/txt2img", absent).message
    assert "--lora-model-dir" in server.ask("POST", "/sdapi/v1/txt2img", absent).message
    files = {"options": {"lora-model-dir": str(secret.parent), "init-img": str(secret)}}
    answer = editor.ask("POST", "/sdcpp/v1/img_gen", files | {"prompt": "<lora:secret:1>"})
    assert "no LoRA secret" in answer.message


def test_a_job_takes_its_defaults_and_its_record_back(server):
    able = server.get("/sdcpp/v1/capabilities")
    assert able["defaults"] == able["defaults_by_mode"]["img_gen"]
    assert able["defaults"]["sample_params"]["sample_steps"] == 2
    assert able["features"]["cancel_generating"] and not able["features"]["ref_images"]
    assert_same(job_pictures(server, able["defaults"] | NATIVE), *SAMPLE)

    sampling = {"custom_sigmas": [1, 0.7, 0.2, 0], "sample_method": "euler_a", "eta": 0.5}
    body = NATIVE | {"sample_params": sampling, "rng": "cpu", "embed_image_metadata": False}
    (image,) = finish_job(server, body)["result"]["images"]
    flags = "--sigmas 1,0.7,0.2,0 --sampling-method euler_a --eta 0.5 --rng cpu".split()
    assert_same([image["b64_json"]], *SAMPLE, *flags)
    assert b"parameters" not in base64.b64decode(image["b64_json"])
    assert_same(job_pictures(server, {"options": image["options"]}), *SAMPLE, *flags)


def test_progress_preview_queue_and_cancel(server):
    running, second, third = (
        server.post("/sdcpp/v1/img_gen", ENDLESS_JOB | {"preview": True})["poll_url"]
        for _ in range(3)
    )
    until(lambda: (server.get(running)["progress"] or {}).get("step", 0) > 2, "three steps")
    progress = server.get(running)["progress"]
    assert (progress["stage"], progress["steps"]) == ("sampling", 1000)
    assert 0 < progress["fraction"] < 1 and progress["seconds_left"] > 0
    assert pixels(progress["preview"]).shape == (32, 32, 3)
    seen = a1111(server).get_progress()
    assert seen["state"]["job_count"] == 3 and seen["progress"] > 0 and seen["current_image"]
    assert [server.get(url)["queue_position"] for url in (running, second, third)] == [0, 1, 2]

    with pytest.raises(openai.RateLimitError) as full:
        sdk(server).images.generate(prompt="a fox")
    assert full.value.response.headers["Retry-After"] == "1"
    assert server.post(f"{second}/cancel")["status"] == "cancelled"
    assert server.get(third)["queue_position"] == 1
    server.post(f"{third}/cancel")
    server.post(f"{running}/cancel")
    until(lambda: server.get(running)["status"] == "cancelled", "the cancel")
    assert server.get(running)["error"]["code"] == "cancelled"
    assert_same(job_pictures(server, NATIVE), *SAMPLE)


@pytest.mark.parametrize("streams", [False, True])
def test_a_hang_up_stops_the_job_and_those_that_wait(server, streams):
    before = server.metric("pumice_jobs_cancelled_total")
    clients = [
        server.send("POST", "/v1/images/generations", ENDLESS | {"stream": streams})
        for _ in range(2)
    ]
    until(lambda: server.get("/sdapi/v1/progress")["state"]["job_count"] == 2, "two jobs")
    until(lambda: server.get("/sdapi/v1/progress")["progress"] > 0, "a step")
    for client in clients:
        client.close()
    until(lambda: server.metric("pumice_jobs_cancelled_total") == before + 2, "the cancels", 10)
    assert_same(job_pictures(server, NATIVE), *SAMPLE)
    assert server.metric("pumice_queue_requests") == server.metric("pumice_input_bytes") == 0


def test_an_interrupt_tells_the_client_that_waits(server):
    client = server.send("POST", "/sdapi/v1/txt2img", ENDLESS)
    until(lambda: server.get("/sdapi/v1/progress")["progress"] > 0, "a step")
    a1111(server).interrupt()
    response = client.getresponse()
    assert response.status == 400 and b"cancelled" in response.read()
    client.close()
    a1111(server).util_wait_for_ready(0.01)


def test_old_jobs_are_gone_and_others_unknown(server):
    endless = server.post("/sdcpp/v1/img_gen", ENDLESS_JOB)["poll_url"]
    urls = []
    for _ in range(257):
        urls.append(server.post("/sdcpp/v1/img_gen")["poll_url"])
        server.post(f"{urls[-1]}/cancel")
    statuses = [server.ask("GET", url).status for url in (urls[0], urls[1], urls[1] + "ff")]
    server.post(f"{endless}/cancel")
    assert statuses == [410, 200, 404]


def test_what_is_loaded_and_the_metrics(server):
    job_pictures(server, NATIVE)
    status = server.get("/pumice/v1/status")
    assert {(entry["model"], entry["role"]) for entry in status["loaded"]} == {
        ("sample", role) for role in ("diffusion model", "text encoder", "VAE")
    }
    held = sum(entry["bytes"] for entry in status["loaded"])
    assert [entry["held_bytes"] for entry in status["devices"] if entry["name"] == "cpu"] == [held]
    text = server.ask("GET", "/metrics").body.decode()
    families = {family.name: family for family in text_string_to_metric_families(text)}
    assert families["pumice_pictures"].type == "counter"
    assert held in [sample.value for sample in families["pumice_held_bytes"].samples]
    labels = [sample.labels for sample in families["pumice_http_requests"].samples]
    assert {"method": "GET", "route": "/sdcpp/v1/jobs/*", "code": "200"} in labels
    assert server.post("/pumice/v1/unload")["loaded"] == []
    assert_same(job_pictures(server, NATIVE), *SAMPLE)


def test_forms_as_clients_write_them(editor, klein, inputs):
    def form(boundary, image, opening=b"", ending=b"\r\n"):
        parts = [
            (b"name=prompt\r\nContent-Type: text/plain; charset=utf-8", b"a fox"),
            (b'name="seed"', b"5"),
            (b'name="user"', b"\r\n-"),
            (b'name="mask"; filename=""\r\nContent-Type: application/octet-stream', b""),
            (image, (inputs / "a.png").read_bytes()),
        ]
        start = b"--" + boundary + b"\r\ncontent-disposition: form-data; "
        body = b"".join(start + b"%s\r\n\r\n%s\r\n" % part for part in parts)
        return opening + body + b"--" + boundary + b"--" + ending

    for parameters, body in {
        'boundary="a; b"': form(b"a; b", b"name=image; filename=a.png; filename*=utf-8''a.png"),
        "boundary=b; charset=utf-8": form(b"b", rb'filename="\"; a\" name=.png"; name="image"'),
        "charset=utf-8;BOUNDARY=" + "b" * 70: form(
            b"b" * 70, 'name="image[]"; filename="狐\\"'.encode(), b"\r\n", b"\r\n\r\n"
        ),
    }.items():
        headers = {"Content-Type": f"multipart/form-data; {parameters}"}
        answer = editor.ask("POST", "/v1/images/edits", body, headers)
        assert answer.status == 200, (parameters, answer.body)
        assert_same([answer.json["data"][0]["b64_json"]], *klein, "-r", inputs / "a.png")
