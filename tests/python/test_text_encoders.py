"""CLIP and T5 against transformers: tokens, networks, and their names at true size."""

import hashlib
import json
import math
import random
import re
import runpy
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from oracles import clip, reference, t5
from oracles.clip import CLIP_G, CLIP_L, SMALL_CLIP_G, SMALL_CLIP_L
from oracles.containers import write_gguf, write_safetensors
from oracles.files import hollow, prefixed, write_network
from oracles.t5 import SMALL_T5, T5_XXL
from programs import BUILD, F32_CPU, run, run_network, succeed
from test_tokenizer import BLOCKS, LONG_TEXTS, TEXTS
from trained_models import download

# Of the relative error: see test_networks.py.
EXACT, ROUNDED, MISTAKE = 3e-4, 0.03, 0.1
TRAINED = "google/flan-t5-small"
# Of lines 2 to 48,895 of OpenAI's bpe_simple_vocab_16e6.txt.
CLIP_LINES_SHA256 = "f61f2adf497e6f5357c347aeb4646fabe82f341e946de5bdec5d2858e41bef4a"
PROMPT = "A red fox, asleep in the snow at 5 o'clock; crème brûlée"
LONG_PROMPT = " ".join(f"fox number {i} sleeps" for i in range(36))


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    @cache
    def write(network, file_type="F16", naming="", planted=False):
        stem = tmp_path_factory.mktemp("encoder") / "weights"
        return write_network(stem, network, file_type, naming, planted)

    return write


@pytest.fixture(scope="module")
def trained():
    return download(TRAINED)


# Tokens

ODD_TEXTS = [
    "ΟΔΥΣΣΕΥΣ İstanbul STRASSE ẞ ǅ Ⱥ ＦＵＬＬ　ｗｉｄｔｈ ｶﾞ ﬁ ㍿ ™ … ▁a▁ ▁",
    "  a </s>b<pad> <extra_id_7> <unk>c <|endoftext|>d <|startoftext|> <extra_id_100>  ",
    "wow!!! (a) {b} ~c^ `d` <e> \\f it's 'S 1234567 3.14 a_b",
]


def random_texts(count):
    rng = random.Random(2)
    words = [" ", "  ", "\n", "\r\n", "'s", "'LL", "</s>", "<|endoftext|>", *PROMPT.split()]
    blocks = [*BLOCKS, (0x20, 0x7F), (0x370, 0x500), (0x2100, 0x2190), (0xFF00, 0xFFF0)]

    def part():
        if rng.random() < 0.5:
            return rng.choice(words)
        block = rng.choice(blocks)
        return "".join(chr(rng.randrange(*block)) for _ in range(rng.randint(1, 5)))

    return ["".join(part() for _ in range(rng.randint(1, 20))) for _ in range(count)]


def assert_same_ids(folder, network, tokenizer):
    encoder = write_safetensors(folder / "encoder.safetensors", hollow(network, "F16", "native"))
    texts = [*TEXTS, *ODD_TEXTS, *LONG_TEXTS, Path(__file__).read_text(), *random_texts(2000)]
    (folder / "texts.json").write_text(json.dumps(texts))
    lines = succeed(
        BUILD / "print_tokens", "--encoder", encoder, folder / "texts.json"
    ).splitlines()
    for text, line in zip(texts, lines, strict=True):
        wanted = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        assert [int(word) for word in line.split()] == wanted, ascii(text[:200])


def test_clip_ids_equal_hugging_faces(tmp_path):
    assert_same_ids(tmp_path, CLIP_L, clip.tokenizer())


def test_t5_ids_equal_hugging_faces(trained, tmp_path):
    assert_same_ids(tmp_path, T5_XXL, transformers.AutoTokenizer.from_pretrained(trained))


def test_clip_data_is_the_makers_vocabulary():
    _, merges = clip.vocabulary()
    lines = "\n".join(" ".join(pair) for pair in merges)
    assert hashlib.sha256(lines.encode()).hexdigest() == CLIP_LINES_SHA256
    maker = runpy.run_path(str(clip.DATA / "make_clip_merges.py"))
    assert maker["pack_merges"](merges) == (clip.DATA / "clip_merges.bin").read_bytes()


def test_t5_data_is_the_makers_vocabulary(trained):
    maker = runpy.run_path(str(clip.DATA / "make_t5_pieces.py"))
    for name, data in maker["pack"](trained / "tokenizer.json").items():
        assert data == (clip.DATA / name).read_bytes()


# Networks


@pytest.fixture
def check(measured):
    def compare(device, values, wanted):
        error = reference.relative_error(values.reshape(wanted.shape), wanted)
        measured(f"{error:.1e}")
        assert error < (EXACT if device.is_f32 else ROUNDED)

    return compare


@cache
def clip_rows(file, prompt, skip=2, has_final_norm=False, pads_with_zero=False):
    """The states, and under them G's summary."""
    with reference.running(file) as module:
        ids = clip.chunks(prompt, pads_with_zero)
        states, pooled = clip.encode(module, ids, skip, has_final_norm)
    return np.vstack([states, pooled]) if file.network.is_g else states


def run_clip(device, file, prompt, skip=2, has_final_norm=False, pads_with_zero=False):
    reading = [skip, has_final_norm, pads_with_zero, file.network.is_g]
    mode = "clip-g" if file.network.is_g else "clip-l"
    return run_network(device, file.path, mode, prompt, [int(value) for value in reading])


@cache
def t5_rows(file, prompt, rows):
    ids = t5.tokenizer()(prompt, padding="max_length", max_length=rows, return_tensors="pt")
    with reference.running(file) as module:
        return module(ids.input_ids)[0][0].numpy()


@pytest.mark.parametrize("planted", [False, True], ids=["ordinary", "planted"])
@pytest.mark.parametrize("network", [SMALL_CLIP_L, SMALL_CLIP_G], ids=["L", "G"])
def test_clip(device, check, file_of, network, planted):
    device.skip_if_software_unless(planted and network.is_g and device.tier == "plain")
    case = (file_of(network, planted=planted), f"{PROMPT} BREAK a cat", 2, True, network.is_g)
    check(device, run_clip(device, *case), clip_rows(*case))


@pytest.mark.parametrize(
    ("file_type", "naming"),
    [
        ("BF16", "bare"),
        ("F16", "open_clip"),
        ("F8_E4M3", "open_clip"),
        ("bfl", "native"),
        ("Q8_0", "native"),
        ("Q4_0", "converted"),
    ],
)
def test_clip_layouts(check, file_of, file_type, naming):
    file = file_of(SMALL_CLIP_G, file_type, naming)
    check(F32_CPU, run_clip(F32_CPU, file, PROMPT), clip_rows(file, PROMPT))


@pytest.mark.parametrize(
    ("prompt", "skip", "chunk_count"),
    [
        ("", 1, 1),
        ("cat " * 75, 3, 1),
        ("cat " * 76, 1, 2),
        ("cat " * 75 + "BREAK dog", 2, 2),
        (f"BREAK a BREAK BREAK {LONG_PROMPT} BREAK ", 2, 4),
        ("a <|endoftext|> b", 1, 1),
    ],
    ids=["empty", "full", "overfull", "full-break", "breaks", "own-end"],
)
def test_clip_chunks(check, file_of, prompt, skip, chunk_count):
    file = file_of(SMALL_CLIP_G)
    wanted = clip_rows(file, prompt, skip)
    assert len(wanted) == chunk_count * clip.CHUNK_ROWS + 1
    check(F32_CPU, run_clip(F32_CPU, file, prompt, skip), wanted)


def test_clip_weighs_each_chunk_on_its_own(check, file_of):
    file = file_of(SMALL_CLIP_L)
    wanted = clip_rows(file, "a cat BREAK a dog").copy()
    second = wanted[clip.CHUNK_ROWS :]
    mean = second.mean()
    second[2] *= 3
    second *= mean / second.mean()
    check(F32_CPU, run_clip(F32_CPU, file, "a cat BREAK a (dog:3)"), wanted)


def test_a_clip_mistake_would_fail(file_of):
    file = file_of(SMALL_CLIP_G)
    wanted = clip_rows(file, PROMPT)
    transposed = file.weights | {"text_projection.weight": file.weights["text_projection.weight"].T}
    wrong = {
        "prompt": clip_rows(file, PROMPT.replace("red", "blue")),
        "position": clip_rows(file, f"a {PROMPT}"),
        "layer": clip_rows(file, PROMPT, skip=1),
        "norm": clip_rows(file, PROMPT, has_final_norm=True),
        "pad": clip_rows(file, PROMPT, pads_with_zero=True),
        "projection": clip_rows(replace(file, weights=transposed), PROMPT),
    }
    errors = {name: reference.relative_error(rows, wanted) for name, rows in wrong.items()}
    assert min(errors.values()) > MISTAKE, errors

    with reference.running(file) as module:
        for layer in module.text_model.encoder.layers:
            layer.mlp.activation_fn = transformers.activations.QuickGELUActivation()
        states, _ = clip.encode(module, clip.chunks(PROMPT), 2, False)
    assert reference.relative_error(states, wanted[:-1]) > ROUNDED


@pytest.mark.parametrize("planted", [False, True], ids=["ordinary", "planted"])
def test_t5(device, check, file_of, planted):
    device.skip_if_software_unless(False)  # it runs the trained one
    file = file_of(SMALL_T5, planted=planted)
    check(device, run_network(device, file.path, "t5", PROMPT, 150), t5_rows(file, PROMPT, 150))


@pytest.mark.parametrize(
    ("file_type", "naming"),
    [("BF16", "unshared"), ("F8_E4M3", ""), ("kijai-e5m2", ""), ("Q8_0", ""), ("Q5_0", "native")],
)
def test_t5_layouts(check, file_of, file_type, naming):
    file = file_of(SMALL_T5, file_type, naming)
    check(F32_CPU, run_network(F32_CPU, file.path, "t5", PROMPT, 32), t5_rows(file, PROMPT, 32))


@pytest.mark.parametrize("prompt", ["", LONG_PROMPT], ids=["empty", "long"])
def test_t5_keeps_the_whole_prompt(check, file_of, prompt):
    file = file_of(SMALL_T5)
    check(F32_CPU, run_network(F32_CPU, file.path, "t5", prompt, 1), t5_rows(file, prompt, 1))


def test_a_t5_mistake_would_fail(file_of):
    file = file_of(SMALL_T5)
    wanted = t5_rows(file, PROMPT, 32)

    def changed(pattern, change):
        weights = {n: change(v) if re.search(pattern, n) else v for n, v in file.weights.items()}
        return t5_rows(replace(file, weights=weights), PROMPT, 32)

    wrong = {
        "prompt": t5_rows(file, PROMPT.replace("red", "blue"), 32),
        "direction": changed("relative_attention", lambda table: np.roll(table, 16, axis=0)),
        "bucket": changed("relative_attention", lambda table: np.roll(table, 1, axis=0)),
        "scale": changed(r"\.q\.", lambda matrix: matrix / 8),
    }
    errors = {name: reference.relative_error(rows, wanted) for name, rows in wrong.items()}
    assert min(errors.values()) > MISTAKE, errors


@cache
def trained_t5_rows(folder, prompt, rows):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(prompt, padding="max_length", max_length=rows, return_tensors="pt").input_ids
    module = transformers.T5EncoderModel.from_pretrained(folder, dtype=torch.float32)
    return module.requires_grad_(False)(ids)[0][0].numpy()


@pytest.mark.slow("vulkan")
def test_trained_t5(device, check, trained):
    """A long run of padding magnifies 16-bit rounding, in transformers too, so only f32 has one."""
    device.skip_if_software_unless(device.tier == "plain")
    prompt, rows = (PROMPT, 32) if device.is_slow else (LONG_PROMPT, 256 if device.is_f32 else 1)
    values = run_network(device, trained, "t5", prompt, rows)
    check(device, values, trained_t5_rows(trained, prompt, rows))


# Names

# The network, its published tensors and parameters, and how `inspect` calls it.
TRUE_SIZES = {
    "clip-l": (CLIP_L, 196, 123_060_480, "CLIP-L"),
    "clip-g": (CLIP_G, 517, 694_659_840, "CLIP-G"),
    "t5-xxl": (T5_XXL, 219, 4_762_310_656, "T5"),
}


@pytest.mark.parametrize(
    ("name", "file_type", "naming", "prefix"),
    [
        ("clip-l", "F16", "native", ""),
        ("clip-l", "F16", "native", "conditioner.embedders.0.transformer."),
        ("clip-l", "F32", "bare", "cond_stage_model.transformer."),
        ("clip-l", "Q8_0", "native", ""),
        ("clip-g", "F16", "native", "text_encoders.clip_g.transformer."),
        ("clip-g", "F16", "open_clip", "conditioner.embedders.1.model."),
        ("t5-xxl", "F16", "native", ""),
        ("t5-xxl", "F8_E4M3", "native", "text_encoders.t5xxl.transformer."),
        ("t5-xxl", "Q4_K", "llama.cpp", ""),
    ],
)
def test_true_size(tmp_path, name, file_type, naming, prefix):
    network, tensor_count, parameters, title = TRUE_SIZES[name]
    tensors = prefixed(prefix, hollow(network, file_type, naming))
    assert len(hollow(network, "F16", "native")) == tensor_count
    assert sum(math.prod(tensor.shape) for tensor in tensors.values()) == parameters
    if file_type.startswith("Q"):
        path = write_gguf(tmp_path / "weights.gguf", tensors, network.gguf_metadata())
    else:
        path = write_safetensors(tmp_path / "weights.safetensors", tensors)
    result = run(BUILD / "pumice", "inspect", path)
    assert f"{title} encoder" in result.stdout and not result.stderr
    assert "unused" not in succeed(BUILD / "run_network", "cpu", "-", "-", path, "-", "check")


def test_clip_l_may_have_a_projection(tmp_path):
    tensors = hollow(replace(CLIP_L, is_g=True), "F16", "native")
    report = succeed(BUILD / "pumice", "inspect", write_safetensors(tmp_path / "l.sft", tensors))
    assert "CLIP-L encoder" in report and "CLIP-G" not in report


def test_other_towers_are_neither_l_nor_g(tmp_path):
    tensors = hollow(replace(CLIP_G, width=1024), "F16", "open_clip")
    path = write_safetensors(tmp_path / "h.sft", tensors)
    assert (
        "a CLIP other than L or G" in run(BUILD / "pumice", "image", "-m", path, "-p", "a").stderr
    )


def test_umt5_is_refused(tmp_path):
    tensors = hollow(T5_XXL, "F16", "llama.cpp")
    tensors["enc.blk.1.attn_rel_b.weight"] = tensors["enc.blk.0.attn_rel_b.weight"]
    path = write_gguf(tmp_path / "umt5.gguf", tensors, T5_XXL.gguf_metadata())
    assert "UMT5" in run(BUILD / "run_network", "cpu", "-", "-", path, "-", "check").stderr
