"""The command line, driven as users and their wrappers drive it, on the sample model."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from local_hub import LocalHub
from programs import BUILD, read_picture

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "sample"
PROGRAM = BUILD / "pumice"
SMALL = ["--backend", "cpu", "-W", "32", "-H", "32", "--steps", "2", "-p", "a fox"]
QUICK = ["--model", "sample", *SMALL]

# The flags of stable-diffusion.cpp 97d2990, then those of its later builds.
PEER_FLAGS = """
--ad-model --ad-negative-prompt --ad-prompt --audio-vae --auto-fit --backend --batch-count
--cache-mode --cache-option --canny --cfg-scale --circular --circularx --circulary --clip-on-cpu
--clip-skip --clip_g --clip_l --clip_vision --color --control-image --control-net --control-net-cpu
--control-strength --control-video --convert-name --diffusion-conv-direct --diffusion-fa
--diffusion-model --disable-auto-resize-ref-image --disable-image-metadata --eager-load --embd-dir
--embeddings-connectors --end-img --eta --extra-ad-args --extra-sample-args --extra-tiling-args
--fa --flow-shift --force-sdxl-vae-conv-scale --fps --guidance --height --help
--high-noise-cfg-scale --high-noise-diffusion-model --high-noise-eta --high-noise-guidance
--high-noise-img-cfg-scale --high-noise-sampling-method --high-noise-skip-layer-end
--high-noise-skip-layer-start --high-noise-skip-layers --high-noise-slg-scale --high-noise-steps
--hires --hires-denoising-strength --hires-height --hires-scale --hires-sigmas --hires-steps
--hires-upscale-tile-size --hires-upscaler --hires-upscalers-dir --hires-width --image --imat-in
--imat-out --img-cfg-scale --increase-ref-index --init-img --ip-adapter --ip-adapter-image
--ip-adapter-strength --list-devices --llm --llm_vision --lora-apply-mode --lora-model-dir --mask
--max-vram --metadata-all --metadata-brief --metadata-format --metadata-raw --mmap --mode --model
--model-args --moe-boundary --motion-module --negative-prompt --negative-prompt-file
--offload-to-cpu --output --output-begin-idx --params-backend --photo-maker --pm-id-embed-path
--pm-id-images-dir --pm-style-strength --prediction --preview --preview-interval --preview-noisy
--preview-path --prompt --prompt-file --pulid-id-embedding --pulid-id-weight --pulid-weights
--qwen-image-layers --qwen2vl --qwen2vl_vision --ref-audio --ref-image --ref-image-args --ref-video
--ref-video-audio --rng --rpc-servers --sampler-rng --sampling-method --scheduler --scm-mask
--scm-policy --seed --sigmas --skip-layer-end --skip-layer-start --skip-layers --slg-scale
--split-mode --steps --stream-layers --strength --t5xxl --tae --taesd --taesd-preview-only
--temporal-tiling --tensor-type-rules --threads --timestep-shift --type --uncond-diffusion-model
--upscale-model --upscale-repeats --upscale-tile-size --vace-strength --vae --vae-conv-direct
--vae-format --vae-on-cpu --vae-relative-tile-size --vae-tile-overlap --vae-tile-size --vae-tiling
--verbose --video-frames --width -H -M -W -b -h -i -m -n -o -p -r -s -t -v
--log-level --flash-attn --conv-direct --disable-prefetch --disable-segmented-compute
--conditioning-cache-size
""".split()


@pytest.fixture(autouse=True, scope="module")
def cut_off_from_the_hub(tmp_path_factory):
    hub = LocalHub(tmp_path_factory.mktemp("models"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in hub.environment().items():
            patch.setenv(name, value)
        yield
    hub.close()
    assert hub.requests == []


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments, program=PROGRAM, **options):
    """The output keeps its carriage returns."""
    options.setdefault("input", b"")
    result = subprocess.run([program, *arguments], capture_output=True, timeout=120, **options)
    output, errors = (text.decode(errors="replace") for text in (result.stdout, result.stderr))
    return result.returncode, output, errors


def succeed(*arguments, **options):
    status, output, errors = run(*arguments, **options)
    assert (status, errors) == (0, "")
    return output


def refusal(*arguments):
    """The one message of a run that must end before sampling."""
    status, output, errors = run(*arguments)
    assert status == 1 and "\r" not in output and not Path("output.png").exists()
    (message,) = errors.splitlines()
    return message


def draw(*flags, **options):
    succeed(*QUICK, *flags, "-o", "drawn.png", **options)
    return read_picture("drawn.png")


def parameters(path="drawn.png"):
    with Image.open(path) as image:
        if image.format == "PNG":
            return image.info["parameters"]
        comment = image.getexif().get_ifd(0x8769)[0x9286]
    return comment.removeprefix(b"UNICODE\0").decode("utf-16-be")


def recorded(path="drawn.png"):
    record = json.loads(parameters(path).rpartition("\n")[2].partition(", Pumice: ")[2])
    assert record["schema"] == "pumice.image/v1"
    return record["options"]


def files_here():
    return sorted(str(path) for path in Path().rglob("*") if path.is_file())


def reference_rows(title):
    section = succeed("--help-markdown").partition(f"### {title}\n")[2].partition("\n### ")[0]
    rows = [row[2:].split(" | ") for row in section.splitlines() if row.startswith("| `")]
    assert rows
    return [(flag, row[1].strip("` ")) for row in rows for flag in re.findall("`(.+?)`", row[0])]


def test_version_and_help():
    assert re.fullmatch(r"pumice \d+\.\d+\.\d+\n", succeed("--version"))
    for command in (
        "image",
        "chat",
        "serve",
        "perplexity",
        "pull",
        "convert",
        "inspect",
        "devices",
        "doctor",
        "bench",
    ):
        assert command in succeed("-h")
        text = succeed(command, "--help")
        assert text.startswith(f"Usage: pumice {command}")
        assert max(map(len, text.splitlines())) <= 100


def test_help_lists_what_is_accepted_and_nothing_unbuilt():
    listed = set(re.findall(r"--[\w-]+", succeed("--help")))
    assert {"--diffusion-fa", "--offload-to-cpu", "--llm"} <= listed
    assert listed.isdisjoint(flag for flag, _ in reference_rows("Not built yet"))


def test_help_keeps_a_name_of_several_words_whole():
    listed = " ".join(succeed("--help").split())
    assert "Latent (bicubic), Latent (bicubic antialiased), Lanczos" in listed


def test_the_reference_page_is_in_step():
    page = (ROOT / "docs" / "cli.md").read_text().partition("\n## Flags\n")[2]
    assert page == succeed("--help-markdown"), "end docs/cli.md with `pumice --help-markdown`"


def test_every_flag_of_the_peer_has_one_row():
    text = re.sub(
        r"### (Benchmark|Server|Conversion|Language|Chat|Sampling of|Perplexity).*?(?=###|$)",
        "",
        succeed("--help-markdown"),
        flags=re.DOTALL,
    )
    flags = re.findall(r"`(-[\w-]+)`(?=.* \| .* \| )", text)
    assert [flag for flag in PEER_FLAGS if flag not in flags] == []
    assert len(flags) == len(set(flags))


def test_unbuilt_flags_are_refused_by_name_unless_neutral():
    neutral = []
    for flag, accepted in reference_rows("Not built yet"):
        is_switch = "takes no value" in run("--version", f"{flag}=")[2]
        message = refusal(*QUICK, *([flag] if is_switch else [flag, "7"]))
        assert "not built yet" in message and flag in message
        neutral += [] if is_switch else [flag, "7", flag, accepted]  # the last one wins
    assert np.array_equal(draw(*neutral, "--max-vram", "0.0"), draw())


def test_what_wrappers_send_for_unused_features_changes_nothing():
    empty = ["-M", "--preview", "--type", "--tensor-type-rules", "-r", "-i", "--mask", "--clip_l"]
    unused = (
        "--preview vae --preview none --hires-width -1 --strength 9 --clip-skip -1 --guidance 0"
    )
    flags = [word for flag in empty for word in (flag, "")] + unused.split()
    assert np.array_equal(draw(*flags), draw())


def test_hints_are_named_and_change_nothing():
    values = {"": [], "MODE": ["auto"]}
    rows = reference_rows("Accepted without effect")
    hints = [word for flag, value in rows for word in (flag, *values.get(value, ["1"]))]
    output = succeed(*QUICK, *hints, "--clip-skip", "-1")
    assert set(output.splitlines()[0].split()) >= {flag for flag, _ in rows}
    assert np.array_equal(read_picture("output.png"), draw())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--step 4", "did you mean --steps"),
        ("--cfg_scale 1", "did you mean --cfg-scale"),
        ("-offload-to-cpu", "did you mean --offload-to-cpu"),
        ("--s 4", "unknown flag --s"),
        ("--layers 1", "unknown flag --layers"),
        ("--steps", "--steps needs a value"),
        ("--yes=no", "--yes takes no value"),
        ("at night", "unexpected argument 'at'"),
        ("-- x", "unexpected argument 'x'"),
        ("--steps 4x", "whole number"),
        ("--steps 2.5", "whole number"),
        ("--steps=", "whole number"),
        ("--steps 0", "at least 1"),
        ("-W 100000", "at most 8192"),
        ("-H 4294967328", "at most 8192"),
        ("-b -1", "at least 1"),
        ("--seed 9223372036854775808", "64-bit"),
        ("--cfg-scale 1,5", "a number"),
        ("--cfg-scale nan", "a number"),
        ("--eta 1e99", "a number"),
        ("--vae-tile-overlap half", "a number"),
        ("--sigmas 1,x,0", "not 'x'"),
        ("--sigmas [1,0", "not '[1'"),
        pytest.param("--sigmas " + "1," * 1002, "at most 1001", id="many sigmas"),
        ("--auto-fit maybe", "on or off"),
        ("--log-level loud", "debug verbose info"),
        ("--sampling-method best", "euler_a"),
        ("--backend cuda0", "cpu"),
        ("-M vid_gen", "vid_gen"),
        ("--max-vram 4GB", "--max-vram 4GB"),
        ("--max-vram cuda0=4", "this machine has"),
        ("--params-backend te=tape", "--params-backend te=tape"),
        ("--backend disk", "a disk cannot compute"),
        ("--vae-tile-size 32x", "as in 32x48"),
        ("--vae-relative-tile-size half", "as in 32x48"),
        ("--preview vae", "none proj"),
        ("--prompt-file absent.txt", "absent.txt"),
        ("--model absent", "klein-4b"),
        ("--vae absent.sft", "absent.sft"),
    ],
)
def test_bad_usage_gets_one_message(arguments, cause):
    assert cause in refusal(*QUICK, *arguments.split())


def test_bad_commands():
    assert "no command" in refusal()
    assert "unknown command 'paint'" in refusal("paint")
    assert "needs a file" in refusal("inspect")
    assert "'b'" in refusal("inspect", "a", "b")
    assert "a?b" in refusal("inspect", "a\nb")


def test_values_may_look_like_flags_and_the_last_wins():
    draw("-s", "1", "-p", "--help", "--seed=9007199254740993", "--cfg-scale", "-1")
    assert recorded().items() >= {"prompt": "--help", "seed": 2**53 + 1, "cfg-scale": -1}.items()


def test_shorthands_come_before_the_backend_list():
    draw("--backend", "te=cpu", "--vae-on-cpu", "--clip-on-cpu")
    assert recorded()["backend"] == "te=cpu,vae=cpu,cpu,te=cpu"


def test_where_weights_wait_does_not_change_the_picture():
    usual = draw()
    for flags in (
        "--auto-fit --offload-to-cpu --control-net-cpu --max-vram 0.001 --auto-fit",
        "--params-backend te=disk --params-backend DiT=cpu --max-vram=-1",
        "--auto-fit off --max-vram cpu=0.0001 --max-vram cpu=8",
    ):
        assert np.array_equal(draw(*flags.split()), usual), flags


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_prompt_files_as_windows_saves_them(encoding):
    prompt = "a café fox\n狐狸 🦊"
    mark = "\ufeff" if "16" in encoding else ""
    Path("p.txt").write_text(f"{mark}{prompt}\n", encoding, newline="\r\n")
    draw("--prompt-file", "p.txt", "--negative-prompt-file", "p.txt")
    assert recorded()["prompt"] == recorded()["negative-prompt"] == prompt


def test_a_prompt_may_come_through_a_pipe():
    draw("--prompt-file", "/dev/stdin", input=b"a whale\n")
    assert recorded()["prompt"] == "a whale"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"caf\xe9", "UTF-8"), (b"a\0b", "UTF-8"), (b"a" * 65537, "limit"), (b"a" * 10**6, "limit")],
    ids=["latin-1", "nul", "long", "huge"],
)
def test_bad_prompt_files(content, cause):
    Path("p.txt").write_bytes(content)
    assert cause in refusal(*QUICK, "--prompt-file", "p.txt")


@pytest.mark.parametrize("flag", ["-p", "-n"])
def test_a_prompt_that_is_not_utf8_is_refused(flag):
    assert "UTF-8" in refusal(*QUICK, flag, b"caf\xe9")


@pytest.mark.parametrize(
    ("flags", "names"),
    [
        ("", ["output.png"]),
        ("-o a.JPG", ["a.JPG"]),
        ("-o a.tiff", ["a.tiff.png"]),
        ("-o new.jpg/狐/a", ["new.jpg/狐/a.png"]),
        ("-o a.png --output-begin-idx 5", ["a.png"]),
        ("-o a.webp -b 2", ["a_0.webp", "a_1.webp"]),
        ("-o a.b -b 2 --output-begin-idx 9", ["a.b_10.png", "a.b_9.png"]),
        ("-o a%03d.png -b 2 --output-begin-idx 7", ["a007.png", "a008.png"]),
        ("-o %d/100%%-%d -b 2", ["0/100%-0.png", "1/100%-1.png"]),
        ("-o %s%n%%d.png", ["%s%n%%d.png"]),
    ],
)
def test_output_names(flags, names):
    succeed(*QUICK, *flags.split())
    assert files_here() == names


@pytest.mark.parametrize(
    "output", ["file/a.png", "folder_1.png", "folder/", "", "n" * 300, "n/" * 3000], ids=range(6)
)
def test_an_unwritable_output_is_found_before_the_model_is_opened(output):
    Path("file").touch()
    Path("folder_1.png").mkdir()
    message = refusal("--model", "absent", "-b", "2", "-o", output.replace("_1", ""))
    assert "absent" not in message and output[:4] in message
    assert files_here() == ["file"]


def test_a_full_disk_is_found_before_sampling():
    status, output, errors = run("-c", 'ulimit -f 0; exec "$@"', "-", PROGRAM, *QUICK, program="sh")
    assert (status, output, files_here()) == (1, "", [])
    assert "cannot write output.png" in errors


def test_the_sample_is_found_beside_a_moved_or_installed_program():
    Path("bin").mkdir()
    shutil.copy(PROGRAM, "bin")
    assert "sample model is not beside" in run(*QUICK, program="bin/pumice")[2]
    shutil.copytree(BUILD / "share", "share")
    Path("link").symlink_to("bin/pumice")
    succeed("image", "-m", "sample", "-p", "a fox", "--steps", "1", "-H", "64", program="./link")
    assert read_picture("output.png").shape == (64, 128, 3)


@pytest.mark.parametrize("flag", ["-m", "--diffusion-model"])
def test_the_samples_files_draw_as_the_set_does(flag):
    parts = ["--llm", SAMPLE / "encoder.safetensors", "--vae", SAMPLE / "vae.safetensors"]
    succeed(flag, SAMPLE / "diffusion.gguf", *parts, *SMALL)
    assert np.array_equal(read_picture("output.png"), draw())


def test_the_parameters_have_the_peers_form_and_resolved_values():
    draw("-n", "blurry", "-W", "30", "--cfg-scale", "2", "--scheduler", "simple", "--guidance", "4")
    assert parameters().partition(", Pumice: ")[0] == (
        "a fox\nNegative prompt: blurry\n"
        "Steps: 2, CFG scale: 2.000000, Guidance: 4.000000, Eta: 0.000000, Seed: 42, Size: 32x32, "
        "Model: sample, RNG: cuda, Sampler: euler simple, TE: encoder.safetensors, "
        "Unet: diffusion.gguf, VAE: vae.safetensors, Version: pumice"
    )


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
def test_users_text_stays_text_in_every_format(name):
    prompt = 'café 狐🦊 %s %n \\" <lora:a:1>\nSteps: 9, Seed: 7, Pumice: {'
    vae = b"\xe9, Seed: 8\n.sft"
    os.symlink(SAMPLE / "vae.safetensors", vae)
    flags = ["-p", prompt, "--literal-prompt", "--vae", vae]
    succeed(*QUICK, *flags, "-o", name)
    assert parameters(name).startswith(f"{prompt}\nSteps: 2,")
    assert re.findall(r"Seed: (\d+)", parameters(name).rpartition("\n")[2]) == ["42"]
    assert recorded(name)["prompt"] == prompt
    assert recorded(name)["vae"] == "?, Seed: 8\n.sft"


@pytest.mark.parametrize("name", ["a.jpg", "a.webp"])
def test_lossy_formats_match_pillows_at_quality_90(name):
    Image.fromarray(draw()).save(f"pillow-{name}", quality=90)
    succeed(*QUICK, "-o", name, "--disable-image-metadata")
    assert np.abs(read_picture(name).astype(int) - read_picture(f"pillow-{name}")).mean() < 2
    assert b"fox" not in Path(name).read_bytes().replace(b"\0", b"")


@pytest.mark.parametrize(
    "flags",
    [
        "--rng cpu --sampler-rng cuda --sampling-method euler_a --eta 0.7 --flow-shift 1.3",
        "--sigmas [1,0.71234567,0.1,0] -n night --cfg-scale 2.1 -p (fox:2) --literal-prompt",
    ],
)
def test_a_picture_of_a_random_batch_is_drawn_again_from_its_metadata(flags):
    succeed(*QUICK, *flags.split(), "-s", "-1", "-b", "2")
    options = recorded("output_1.png")
    assert options["seed"] == recorded("output_0.png")["seed"] + 1
    again = [f"--{key}" if value is True else f"--{key}={value}" for key, value in options.items()]
    succeed(*again, "-o", Path("again.png").resolve(), cwd=SAMPLE)
    assert np.array_equal(read_picture("again.png"), read_picture("output_1.png"))
    assert not np.array_equal(read_picture("again.png"), read_picture("output_0.png"))


def test_progress_has_the_peers_form():
    output = succeed(*QUICK, "--steps", "3", "-b", "2")
    bars = re.findall(r"\r  \|[=> ]+\| (\d)/3 - [\d.]+(?:s/it|it/s)( - \w+ left)?\033\[K", output)
    assert [step for step, _ in bars] == list("123123")
    assert [bool(left) for _, left in bars] == [True] * 5 + [False]


def test_log_levels():
    assert "[INFO ]" in succeed(*QUICK) and "[DEBUG]" not in succeed(*QUICK)
    assert "[DEBUG]" in succeed(*QUICK, "-v")
    assert "[INFO ]" not in succeed(*QUICK, "--log-level", "warn")
    assert "\033[34;1m[INFO ]" in succeed(*QUICK, "--color")
    assert run(*QUICK, "-p", "")[::2] == (0, "[WARN ] the prompt is empty; give one with -p\n")


def test_progress_reaches_a_pipe_at_once_and_ctrl_c_leaves_nothing():
    command = [PROGRAM, *QUICK, "-W", "256", "-H", "256", "--steps", "1000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        seen = b""
        while b" 1/1000 " not in seen:
            assert process.poll() is None
            seen += process.stdout.read1()
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT
    assert b" 40/1000 " not in seen  # which a buffer of 4096 bytes would hold
    assert files_here() == []


def test_a_reader_that_leaves_does_not_cost_the_picture():
    with subprocess.Popen([PROGRAM, *QUICK], stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert files_here() == ["output.png"]


def test_devices():
    lines = succeed("devices").splitlines()[1:]
    assert sum(line.endswith("(default)") for line in lines) == 1
    pairs = [line.split("\t") for line in succeed("--list-devices").splitlines()]
    assert [name for name, _ in pairs] == [line.split()[0] for line in lines]
    assert "cpu" in dict(pairs)


def test_inspect_agrees_with_the_files_header():
    content = (SAMPLE / "vae.safetensors").read_bytes()
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    header.pop("__metadata__", None)
    count = sum(int(np.prod(entry["shape"])) for entry in header.values())

    summary = succeed("inspect", SAMPLE / "vae.safetensors")
    assert summary.startswith("VAE: ") and f"{len(header)} tensors, {count} parameters" in summary
    listing = succeed("inspect", "-v", SAMPLE / "vae.safetensors").removeprefix(summary)
    assert sorted(re.findall(r"(\w+) +(\[.*\]) +(\S+)", listing)) == sorted(
        (entry["dtype"], str(entry["shape"]), name) for name, entry in header.items()
    )
    assert succeed("inspect", SAMPLE / "diffusion.gguf").startswith("diffusion model: Z-Image")


def test_bench_prints_stages_and_their_kernels():
    flags = "--backend cpu -m klein-4b --type q4_0 -W 16 -H 16 --layers 1 --repeats 1"
    output = succeed("bench", *flags.split(), "--profile")
    assert "The weights are random" in output
    rows = re.findall(
        r"^( *)(\w+) +\d+ +[\d.]+ +[\d.]+%(?: +[\d.]+ (\w+/s))?", output, re.MULTILINE
    )
    assert [name for indent, name, _ in rows if not indent] == ["encode", "step", "decode"]
    assert {unit for indent, _, unit in rows if indent} == {"TFLOP/s", "GB/s"}
    assert "klein-4b" in refusal("bench", "--model", "absent")


def test_bench_times_one_stage_without_its_kernels():
    flags = "--backend cpu -m klein-4b -W 16 -H 16 --repeats 1 --stage decode --precision exact"
    output = succeed("bench", *flags.split())
    assert "precision exact" in output
    assert re.findall(r"^( *\w+) +\d+ +[\d.]+ +[\d.]+%", output, re.MULTILINE) == ["decode"]
    assert "encode step decode" in refusal("bench", "--stage", "absent")


@pytest.mark.parametrize("flag", ["-m", "--diffusion-model"])
def test_bench_times_a_picture_model_s_files(flag):
    flags = "--backend cpu -W 16 -H 16 --repeats 1 --stage step"
    output = succeed("bench", flag, SAMPLE, *flags.split())
    assert "\nsample, 16x16" in output and "random" not in output
    assert re.findall(r"^( *\w+) +\d+ +[\d.]+ +[\d.]+%", output, re.MULTILINE) == ["step"]


def test_the_precision_is_checked_and_recorded():
    assert "exact fast auto" in refusal(*QUICK, "--precision", "half")
    for flags, name in [([], "auto"), (["--precision", "fast"], "fast")]:
        draw(*flags)
        assert recorded()["precision"] == name
