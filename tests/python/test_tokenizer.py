"""Token ids against Hugging Face's, from each source, and the choice between the sources."""

import base64
import copy
import hashlib
import json
import random
import runpy
import subprocess
import unicodedata
from pathlib import Path

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

from programs import BUILD

DATA = Path(__file__).parents[2] / "src/tokens/data"
MAKER = runpy.run_path(str(DATA / "make_qwen3_merges.py"))
QWEN3_ROWS = 151936
ADDED = """<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|>
<|box_start|> <|box_end|> <|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|>
<|image_pad|> <|video_pad|> <tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|>
<|fim_pad|> <|repo_name|> <|file_sep|> <tool_response> </tool_response> <think> </think>""".split()

PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
OTHER_BYTES = [byte for byte in range(256) if byte not in PRINTABLE]
SPELLING = {byte: 256 + i for i, byte in enumerate(OTHER_BYTES)}

TEXTS = [
    "",
    "<|im_start|>user\na lovely cat<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
    "一只可爱的猫，坐在写着“造相”的招牌下。日本語のテキスト、한국어 문장",
    "crème brûlée à São Paulo, Việt Nam, Ångström, 한글",
    unicodedata.normalize("NFD", "crème brûlée à São Paulo, Việt Nam, Ångström, 한글"),
    "a\u0301\u0323\u0302 \u212b \u2126 \uf900 \u0958 \u0344 \u0f73 \uac00\u11a7 <think>\u0338",
    "👩‍👩‍👧‍👦 🏳️‍🌈 👍🏽 🇯🇵 ❤️ 1️⃣",
    "E = mc², ∫₀^∞ e^{-x²} dx = √π/2, \\frac{α}{β} ≤ 3.14159, H₂O, 𝕏 ½ Ⅷ ٣",
    "one\r\ntwo\r\n\r\n  three\t\tfour \n \n five\u00a0six\u3000\u2028\u0085seven   ",
    "I'm sure THEY'LL say it's John'S, we'Ve 'd ſ'ſ",
    "مرحبا بالعالم, नमस्ते दुनिया, สวัสดี, Привет",
    "\u182c\u1820\u1837\u180e\u1820 \u180e\u180e, \u180e's  \u180e1",
    "<|im_start <|im_end|>> <<think>think> \x00\x01\x7f\ufeff\ufffd",
]
LONG_TEXTS = [unit * 4096 for unit in ("a", "ab", " ", " \n", "!", "猫", "\u0301\u0323")]
# Characters that all Unicode versions since 9 treat alike.
BLOCKS = [(0, 0x80), (0x80, 0x250), (0x300, 0x370), (0x1100, 0x1200), (0x1E00, 0x2070)]
BLOCKS += [(0x3000, 0x3100), (0x4E00, 0x5000), (0xAC00, 0xAC40), (0x1F600, 0x1F650)]


def random_texts(count):
    rng = random.Random(1)
    words = [*ADDED[:3], "</think>", " ", "  ", "\n", "\r\n", "'s", "'LL", " the", "ing", "12"]

    def part():
        if rng.random() < 0.4:
            return rng.choice(words)
        block = rng.choice(BLOCKS)
        return "".join(chr(rng.randrange(*block)) for _ in range(rng.randint(1, 5)))

    return ["".join(part() for _ in range(rng.randint(1, 20))) for _ in range(count)]


def spelled(token):
    return token.decode("latin-1").translate(SPELLING)


@pytest.fixture(scope="module")
def built_in():
    """The bytes of each token, and the pairs of ids that the merges join."""
    data = (DATA / "qwen3_merges.bin").read_bytes()
    pairs = [divmod(int.from_bytes(data[i : i + 5]), 1 << 20) for i in range(0, len(data), 5)]
    tokens = [bytes([byte]) for byte in PRINTABLE + OTHER_BYTES]
    for left, right in pairs:
        tokens.append(tokens[left] + tokens[right])
    return tokens, pairs


def test_built_in_data_is_the_makers_vocabulary(built_in):
    tokens, _ = built_in
    listing = b"".join(b"%s %d\n" % (base64.b64encode(t), i) for i, t in enumerate(tokens))
    assert hashlib.sha256(listing).hexdigest() == MAKER["MEMBER_SHA256"]
    remade = MAKER["pack_merges"]({token: i for i, token in enumerate(tokens)})
    assert remade == (DATA / "qwen3_merges.bin").read_bytes()


@pytest.fixture(scope="module")
def qwen3(built_in):
    from transformers import Qwen2Tokenizer  # slow to import

    words = [spelled(token) for token in built_in[0]]
    merges = [(words[left], words[right]) for left, right in built_in[1]]
    core = Qwen2Tokenizer({word: i for i, word in enumerate(words)}, merges).backend_tokenizer
    core.add_tokens([AddedToken(token, normalized=False) for token in ADDED])
    assert core.token_to_id("</think>") == 151668
    return core


@pytest.fixture(scope="module")
def small(qwen3):
    """A tokenizer.json with Qwen3's rules and a vocabulary of its own."""
    core = Tokenizer(models.BPE())
    core.normalizer, core.pre_tokenizer = qwen3.normalizer, qwen3.pre_tokenizer
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator(TEXTS, trainer)
    core.add_special_tokens(ADDED[:3])
    return json.loads(core.to_str())


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
    return path


def zeros(rows):
    return np.zeros((rows, 2), np.float16)


def write_safetensors(path, rows):
    """Just enough of a Qwen3 to be recognised."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = {f"layers.0.self_attn.{side}_norm": zeros(1)[0] for side in "qk"}
    tensors["embed_tokens"] = zeros(rows)
    save_file({f"model.{name}.weight": value for name, value in tensors.items()}, path)
    return path


def gguf_metadata(content, rows):
    words = sorted(content["model"]["vocab"], key=content["model"]["vocab"].get)
    added = content["added_tokens"]
    padding = [f"[PAD{i}]" for i in range(len(words) + len(added), rows)]
    kinds = gguf.TokenType
    types = [kinds.CONTROL if token["special"] else kinds.USER_DEFINED for token in added]
    types = [kinds.NORMAL] * len(words) + types + [kinds.UNUSED] * len(padding)
    return {
        "model": "gpt2",
        "pre": "qwen2",
        "tokens": words + [token["content"] for token in added] + padding,
        "token_type": [int(kind) for kind in types],
        "merges": [" ".join(pair) for pair in content["model"]["merges"]],
    }


def write_gguf(path, rows, metadata):
    writer = gguf.GGUFWriter(path, "qwen3")
    for key, value in metadata.items():
        if value is not None:
            add = writer.add_array if isinstance(value, list) else writer.add_string
            add(f"tokenizer.ggml.{key}", value)
    writer.add_tensor("token_embd.weight", zeros(rows))
    for side in "qk":
        writer.add_tensor(f"blk.0.attn_{side}_norm.weight", zeros(1)[0])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture
def tokenize(tmp_path):
    """Returns the ids of each text, or None after an error, and the log."""

    def call(texts=("a lovely cat",), **paths):
        flags = [word for name, path in paths.items() for word in (f"--{name}", path)]
        command = [BUILD / "print_tokens", *flags, write_json(tmp_path / "texts.json", texts)]
        # Messages quote damaged files.
        result = subprocess.run(command, capture_output=True, errors="replace", timeout=60)
        if result.returncode:
            assert result.stderr.splitlines()[-1].startswith("error: "), result.stderr
            return None, result.stderr
        return [list(map(int, line.split())) for line in result.stdout.splitlines()], result.stderr

    return call


def assert_same_ids(got, oracle, texts):
    assert got is not None
    for text, ids in zip(texts, got, strict=True):
        assert ids == oracle.encode(text, add_special_tokens=False).ids, ascii(text[:200])


@pytest.mark.parametrize("source", ["built-in", "tokenizer.json", "encoder.gguf"])
def test_ids_equal_hugging_faces(source, qwen3, tokenize, tmp_path):
    encoder = write_safetensors(tmp_path / "encoder.safetensors", QWEN3_ROWS)
    if source == "tokenizer.json":
        qwen3.save(str(tmp_path / source))
    elif source == "encoder.gguf":
        metadata = gguf_metadata(json.loads(qwen3.to_str()), QWEN3_ROWS)
        encoder = write_gguf(tmp_path / source, QWEN3_ROWS, metadata)
    texts = [*TEXTS, *LONG_TEXTS, "[PAD151700]", *random_texts(2000)]
    ids, log = tokenize(texts, encoder=encoder)
    assert source in log.splitlines()[0] and "passing over" not in log
    assert_same_ids(ids, qwen3, texts)


def changed(content, path, value):
    """A copy with `value` at a path such as "model.vocab.a"."""
    content = target = copy.deepcopy(content)
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        target = target[key]
    target[last] = value
    return content


def description(component):
    return json.loads(component.__getstate__())


def variants(small):
    byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False)
    splits = [pre_tokenizers.Split(Regex(p), "isolated") for p in (r"\p{N}{1,3}", "[一-龥]+")]
    merges, size = small["model"]["merges"], len(small["model"]["vocab"])
    extra = [("e\u0301", True), ("<|im_", False), ("the", True), ("ing ", False)]
    added = small["added_tokens"] + [
        small["added_tokens"][0]
        | {"id": size + 3 + i, "content": text, "normalized": is_normalized, "special": False}
        for i, (text, is_normalized) in enumerate(extra)
    ]
    yield changed(small, "model.merges", [" ".join(pair) for pair in merges])
    yield changed(small, "model.merges", merges[::-1] + merges[:20])
    yield changed(changed(small, "model.merges", merges[:20]), "model.ignore_merges", True)
    yield changed(small, "normalizer", None)
    yield changed(small, "normalizer", description(normalizers.Sequence([normalizers.NFC()])))
    yield changed(small, "pre_tokenizer", description(byte_level))
    yield changed(
        small, "pre_tokenizer", description(pre_tokenizers.Sequence([*splits, byte_level]))
    )
    yield changed(small, "added_tokens", added)


def test_options_of_a_tokenizer_json_are_followed(small, tokenize, tmp_path):
    texts = [*TEXTS, *random_texts(300)]
    for content in variants(small):
        path = write_json(tmp_path / "variant.json", content)
        assert_same_ids(tokenize(texts, tokenizer=path)[0], Tokenizer.from_file(str(path)), texts)


SPLIT = "pre_tokenizer.pretokenizers.0"


@pytest.mark.parametrize(
    "path, value, message",
    [
        ("model.type", "Unigram", "Unigram"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("model.byte_fallback", True, "byte_fallback"),
        ("model.dropout", 0.1, "dropout"),
        ("model.vocab.a", -1, 'the token "a" has no id'),
        ("model.merges.0", ["a", "absent"], 'the merge "a absent"'),
        ("model.merges.0", "ab", "not two tokens"),
        ("model", None, "model.vocab or model.merges is missing"),
        ("normalizer.type", "NFKC", "NFKC"),
        ("pre_tokenizer", {"type": "Metaspace"}, "Metaspace"),
        ("pre_tokenizer", None, "no ByteLevel"),
        ("pre_tokenizer.pretokenizers.1.add_prefix_space", True, "add_prefix_space"),
        (f"{SPLIT}.behavior", "Removed", "Removed"),
        (f"{SPLIT}.invert", True, "invert"),
        (f"{SPLIT}.pattern.Regex", "(", "pattern is invalid"),
        (f"{SPLIT}.pattern.Regex", "a*", "empty text"),
        (f"{SPLIT}.pattern.Regex", r"(a|aa)+\d", "split pattern failed"),
        ("added_tokens.0.lstrip", True, "lstrip"),
    ],
)
def test_what_is_not_supported_is_named(path, value, message, small, tokenize, tmp_path):
    file = write_json(tmp_path / "t.json", changed(small, path, value))
    ids, log = tokenize(["a" * 60], tokenizer=file)
    assert ids is None and message in log


@pytest.mark.parametrize(
    "key, value, message",
    [
        ("model", "t5", '"t5"'),
        ("pre", "tekken", '"tekken"'),
        ("pre", None, "tokenizer.ggml.pre is missing"),
        ("merges", None, "tokenizer.ggml.merges is missing"),
        ("token_type", [1], "1 token types"),
    ],
)
def test_unusable_gguf_metadata_is_named(key, value, message, small, tokenize, tmp_path):
    encoder = write_gguf(tmp_path / "e.gguf", 512, gguf_metadata(small, 512) | {key: value})
    ids, log = tokenize(encoder=encoder)
    assert ids is None and message in log and "e.gguf" in log
    assert tokenize(encoder=encoder, tokenizer=write_json(tmp_path / "t.json", small))[0]


def test_damaged_gguf_metadata_is_refused_or_gives_ids_in_range(small, tokenize, tmp_path):
    path = write_gguf(tmp_path / "e.gguf", 512, gguf_metadata(small, 512))
    sound, rng, outcomes = path.read_bytes(), random.Random(2), set()
    for _ in range(60):
        damaged = bytearray(sound)
        damaged[rng.randrange(len(sound) - zeros(512).nbytes)] = rng.choice([0, 3, 32, 65, 255])
        path.write_bytes(damaged)
        ids, _ = tokenize(TEXTS, encoder=path)
        assert all(0 <= token < 512 for line in ids or [] for token in line)
        outcomes.add(ids is None)
    assert outcomes == {False, True}


def foreign_files(small):
    t5 = Tokenizer(models.Unigram([("<unk>", 0.0), ("▁a", -1.0)], 0))
    yield json.loads(t5.to_str()), "Unigram"
    yield changed(small, "model.end_of_word_suffix", "</w>"), "end_of_word_suffix"  # CLIP
    yield changed(small, "added_tokens", []), "lacks the token <|im_start|>"  # Mistral
    yield small, "<|im_start|> is token"  # SmolLM
    qwen2 = [{"id": 151643 + i, "content": text} for i, text in enumerate(ADDED[:22])]
    yield changed(small, "added_tokens", qwen2), "lacks the token <think>"
    yield "version https://git-lfs.github.com/spec/v1", "invalid JSON"


def test_a_foreign_file_is_passed_over_unless_it_is_named(small, tokenize, tmp_path):
    encoder = write_safetensors(tmp_path / "qwen_3_4b.safetensors", QWEN3_ROWS)
    for content, reason in foreign_files(small):
        path = write_json(tmp_path / "tokenizer.json", content)
        ids, log = tokenize(encoder=encoder)
        assert ids == [[64, 16690, 8251]] and "passing over" in log and reason in log
        ids, log = tokenize(encoder=encoder, tokenizer=path)
        assert ids is None and reason in log and str(path) in log


def test_sources_are_tried_in_order(small, tokenize, tmp_path):
    encoder = write_safetensors(tmp_path / "text_encoder/model.safetensors", 512)
    ids, log = tokenize(encoder=encoder)
    assert ids is None and "a vocabulary of its own (512 tokens" in log

    write_json(tmp_path / "tokenizer/tokenizer.json", small)
    for path in (encoder, encoder.parent):
        assert "../tokenizer/tokenizer.json" in tokenize(encoder=path)[1]
    beside = write_json(encoder.with_name("tokenizer.json"), small)
    assert f"tokenizer: {beside}" in tokenize(encoder=encoder)[1]

    bare = write_gguf(encoder.with_name("bare.gguf"), 512, {})
    assert f"tokenizer: {beside}" in tokenize(encoder=bare)[1]
    full = write_gguf(encoder.with_name("full.gguf"), 512, gguf_metadata(small, 512))
    assert f"the one in {full}" in tokenize(encoder=full)[1]
    assert f"{tmp_path}/tokenizer/tokenizer.json" in tokenize(encoder=full, tokenizer=tmp_path)[1]


def test_a_named_tokenizer_must_exist_and_fit(small, tokenize, tmp_path):
    assert "holds no tokenizer.json" in tokenize(tokenizer=tmp_path)[1]
    assert "cannot open" in tokenize(tokenizer=tmp_path / "absent.json")[1]
    encoder = write_safetensors(tmp_path / "e.safetensors", 300)
    ids, log = tokenize(encoder=encoder, tokenizer=write_json(tmp_path / "t.json", small))
    assert ids is None and "knows only 300" in log
