"""`pumice convert`, and --type at load. test_peer_files.py compares them with the peer's."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np
import pytest

from dumps import distance, dump
from oracles import peer_files, qwen3_vl, stable_diffusion
from oracles.clip import SMALL_CLIP_L
from oracles.containers import Tensor, write_safetensors
from oracles.files import write_network
from oracles.flux1 import SMALL_DEV
from oracles.flux3 import SMALL_FLUX3
from oracles.krea2 import SMALL_KREA2
from oracles.network import seeded_weights
from oracles.qwen3 import Qwen3
from oracles.qwen_image import QwenImage
from oracles.reference import Request
from oracles.t5 import SMALL_T5
from oracles.wan_autoencoder import SMALL_WAN
from programs import BUILD, draw, pumice, run

CONVERT = [str(BUILD / "pumice"), "convert"]
PEER = json.loads(peer_files.CONVERTER.read_text(encoding="utf-8"))
REQUEST = [*Request(width=32).flags(), "--sigmas", "1,0.6,0"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("model", "file_type", "flags"),
    [
        ("z-image-turbo", "kijai", ["--type", "q8_0"]),
        ("klein-4b", "Q8_0", ["--type", "Q4_k", "--tensor-type-rules", r"^vae\.=f16,qkv=q5_1"]),
    ],
)
def test_loading_draws_what_converting_first_does(small_files, model, file_type, flags):
    files = small_files(model, file_type, wide=True)
    pumice("-M", "convert", *files.flags(), *flags)
    vocabulary = ["--tokenizer", files.encoder.path.with_name("tokenizer.json")]
    converted = draw("-m", "output.gguf", *vocabulary, *REQUEST)
    assert np.array_equal(draw(*files.flags(), *flags, *REQUEST), converted)
    assert not np.array_equal(draw(*files.flags(), *REQUEST), converted)


def assert_same_weights(path, sources):
    found, wanted = dump(path), {key: v for source in sources for key, v in dump(source).items()}
    assert found.keys() == wanted.keys()
    for key, (_, values) in wanted.items():
        assert np.allclose(found[key][1], values, rtol=2.0**-11, atol=2.0**-25), key


def test_a_checkpoint_and_a_folder_of_sdxl(tmp_path):
    model = stable_diffusion.SMALL["sdxl"]
    single = stable_diffusion.write_checkpoint(tmp_path / "sdxl", model, marks=["v_pred"]).path
    for source in (stable_diffusion.write_folder(tmp_path / "folder", model), single):
        pumice("convert", "-m", source)
        assert_same_weights("output.gguf", [single])
    assert "v_pred" in [tensor.name for tensor in gguf.GGUFReader("output.gguf").tensors]


def test_the_other_families_in_one_file(tmp_path):
    """From each of the published layouts of FP8."""

    def written(name, network, file_type="BF16", naming=""):
        return write_network(tmp_path / name, network, file_type, naming).path

    encoder = qwen3_vl.write_encoder(tmp_path / "vl", qwen3_vl.SMALL_QWEN3_VL, "Q8_0")
    whole_encoder = qwen3_vl.write_encoder(tmp_path / "vl", qwen3_vl.SMALL_QWEN3_VL, "comfy-quant")
    families = [
        {
            "--diffusion-model": written("flux1", SMALL_DEV, "kijai"),
            "--clip_l": written("clip", SMALL_CLIP_L),
            "--t5xxl": written("t5", SMALL_T5, "Q8_0"),
        },
        {
            "--diffusion-model": written(
                "qwen", QwenImage(128, layers=1, text_width=128), "torchao", "diffusers"
            ),
            "--llm": encoder.path,
            "--llm_vision": encoder.mmproj,
        },
        {
            "--diffusion-model": written("krea", SMALL_KREA2, "comfy-bytes"),
            "--llm": whole_encoder.path,
            "--vae": written("wan", SMALL_WAN),
        },
        {"--diffusion-model": written("flux3", SMALL_FLUX3, "fp8r")},
    ]
    for files in families:
        pumice("convert", *(word for pair in files.items() for word in pair))
        assert_same_weights("output.gguf", files.values())
        assert max(len(tensor.shape) for tensor in gguf.GGUFReader("output.gguf").tensors) <= 4


def large_file(count):
    """Zeros that take no room, in tensors of 64 MiB."""
    tensors = {f"{i}.weight": Tensor("F32", (4096, 4096)) for i in range(count)}
    return write_safetensors(Path("large.safetensors"), tensors)


def test_it_holds_little_in_memory():
    if "sanitize" in str(BUILD):
        pytest.skip("the sanitizer's own memory would be counted")
    process = subprocess.Popen([*CONVERT, "-m", large_file(4), "--type", "q8_0"])
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
        peak = max(peak, int(status.split()[0]) if status else 0)
        time.sleep(0.01)
    assert process.returncode == 0 and 0 < peak < 100 * 1024


def test_an_interrupt_leaves_the_old_file():
    Path("output.gguf").write_text("old")
    process = subprocess.Popen([*CONVERT, "-m", large_file(64), "--type", "q2_K"])
    while len(os.listdir()) < 3 and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.wait(10) != 0
    assert sorted(os.listdir()) == ["large.safetensors", "output.gguf"]
    assert Path("output.gguf").read_text() == "old"


def test_a_dry_run_plans_the_new_types_and_quantises_nothing(small_files):
    flags = [*small_files("z-image-turbo").flags(), *REQUEST, "--backend", "cpu", "-v"]

    def said(*more):
        result = run(BUILD / "pumice", *flags, *more)
        assert result.returncode == 0, result.stderr
        return result.stdout, result.stderr

    planned = said("--dry-run", "--type", "q4_0")
    assert planned[0] != said("--dry-run")[0] and "anew" not in "".join(planned)
    assert "anew" in "".join(said("--type", "q4_0"))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "no file"),
        (["-m", "large.safetensors", "--type", "q7"], "Q4_K"),
        (["-m", "large.safetensors", "-o", "./large.safetensors"], ".gguf"),
        (["-m", "link.gguf", "-o", "link.gguf"], "one of the files"),
        (["-m", "large.safetensors", "--vae", "link.gguf"], "by itself"),
    ],
)
def test_refusals(flags, words):
    os.symlink(large_file(1), "link.gguf")
    result = run(*CONVERT, *flags)
    assert result.returncode == 1 and words in result.stderr
    assert sorted(os.listdir()) == ["large.safetensors", "link.gguf"]


def test_a_file_that_an_earlier_release_wrote_opens():
    """It is never written anew. Each of its matrices has another type."""
    network = Qwen3(256, 2, mlp_width=32, heads=1, kv_heads=1, head_size=16, vocabulary=4)
    found = dump(Path(__file__).parents[1] / "data" / "converted" / "qwen3.gguf")
    wanted = seeded_weights(network)
    assert len(found) == len(wanted)
    assert {kind for kind, _ in found.values()} == {"F32", *map(str.upper, peer_files.TYPES)}
    for (_, name), (kind, values) in found.items():
        limit = {kind.upper(): errors["bell.weight"] for kind, errors in PEER["errors"].items()}
        assert distance(values, wanted[f"model.{name}"].ravel()) <= 1.2 * limit.get(kind, 0), name
