"""The tokenizers of language models against Hugging Face's, from folders and from GGUF files."""

import json

import gguf
import pytest
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from chat_support import run_try_chat, try_chat
from test_tokenizer import TEXTS, random_texts
from trained_models import smollm2

CONTROLS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|end|>"]
SAMPLES = [*TEXTS, "camelCase HTTPServer's 1234567 a//\n/b ǅx", " <s>a</s> b", *random_texts(300)]

TAIL = r"'s|'t|'re|'ve|'m|'ll|'d"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
RULES = {
    "qwen2": rf"(?i:{TAIL})|{LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}",
    "qwen35": rf"(?i:{TAIL})|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}",
    "llama-bpe": rf"(?i:{TAIL})|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}",
    "gpt-4o": rf"{LEAD}{UPPER}*{LOWER}+(?i:{TAIL})?|{LEAD}{UPPER}+{LOWER}*(?i:{TAIL})?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}",
    "gpt-2": None,
}


def put_begin_first(core):
    begin = [("<s>", core.token_to_id("<s>"))]
    core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=begin)


def byte_level(name):
    """Trained without splitting, so that a wrong split changes the ids."""
    core = Tokenizer(models.BPE(ignore_merges=name in ("llama-bpe", "gpt-4o")))
    bytes_alone = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.pre_tokenizer = bytes_alone
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator(SAMPLES[:15] * 9 + SAMPLES, trainer)
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if RULES[name]:
        split = pre_tokenizers.Split(Regex(RULES[name]), "isolated")
        core.pre_tokenizer = pre_tokenizers.Sequence([split, bytes_alone])
    if name.startswith("qwen"):
        core.normalizer = normalizers.NFC()
    core.add_special_tokens(CONTROLS)
    core.add_tokens([AddedToken("<think>", normalized=False)])
    if name == "llama-bpe":
        put_begin_first(core)
    return core


def sentence_piece():
    """With a merge for every way to cut a word, in the words' order, as transformers has it."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    texts = [text.replace("\0", "") for text in TEXTS[:2] + TEXTS[3:6] + TEXTS[8:]]
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=["\0"], show_progress=False)
    trained.train_from_iterator(texts, trainer)
    learned = sorted(trained.get_vocab(), key=trained.token_to_id)
    words = ["<unk>", *CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256))]
    learned = [word for word in learned if word not in words]
    cuts = [(word[:i], word[i:]) for word in learned for i in range(1, len(word))]
    merges = [cut for cut in cuts if set(cut) <= set(learned)]
    ids = {word: i for i, word in enumerate(words + learned)}
    core = Tokenizer(models.BPE(ids, merges, byte_fallback=True))
    core.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    core.add_special_tokens(CONTROLS)
    put_begin_first(core)
    return core


def write_folder(folder, core, **configs):
    core.save(str(folder / "tokenizer.json"))
    configs = {"tokenizer_config": {"bos_token": "<s>", "eos_token": {"content": "</s>"}}} | configs
    for name, content in configs.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def write_gguf(path, core, pre=None, template=None):
    words = sorted(core.get_vocab(), key=core.token_to_id)
    kinds = gguf.TokenType
    types = [kinds.BYTE if word.startswith("<0x") and not pre else kinds.NORMAL for word in words]
    for i, token in core.get_added_tokens_decoder().items():
        types[i] = kinds.CONTROL if token.special else kinds.USER_DEFINED
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2" if pre else "llama")
    writer.add_token_list(words)
    writer.add_token_types([int(kind) for kind in types])
    if pre:
        writer.add_tokenizer_pre(pre)
        writer.add_token_merges([" ".join(m) for m in json.loads(core.to_str())["model"]["merges"]])
    else:
        writer.add_token_scores([-float(i) for i in range(len(words))])
    if "<s>" in words:
        writer.add_bos_token_id(words.index("<s>"))
        writer.add_eos_token_id(words.index("</s>"))
    if template:
        writer.add_chat_template(template)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


def assert_same_ids(model, core):
    for literal in (False, True):
        core.encode_special_tokens = literal
        answers = try_chat([{"text": t, "begin": True, "literal": literal} for t in SAMPLES], model)
        for text, answer in zip(SAMPLES, answers, strict=True):
            assert answer["ids"] == core.encode(text).ids, ascii(text)


@pytest.mark.parametrize("name", RULES)
def test_byte_level_ids_equal_hugging_faces_and_decode(name, tmp_path):
    core = byte_level(name)
    texts = [core.normalizer.normalize_str(t) if core.normalizer else t for t in SAMPLES[3:]]
    for model in (write_folder(tmp_path, core), write_gguf(tmp_path / "m.gguf", core, name)):
        assert_same_ids(model, core)
        assert [a["decoded"] for a in try_chat([{"text": t} for t in texts], model)] == texts


def test_smollm2s_ids_equal_hugging_faces(tmp_path):
    folder = smollm2(has_weights=False)
    core = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for model in (folder, write_gguf(tmp_path / "m.gguf", core, "smollm")):
        assert_same_ids(model, core)


def test_sentence_piece_ids_equal_hugging_faces_and_decode(tmp_path):
    core = sentence_piece()
    for model in (write_folder(tmp_path, core), write_gguf(tmp_path / "m.gguf", core)):
        assert_same_ids(model, core)
        answers = try_chat([{"text": t, "literal": True} for t in TEXTS[1:]], model)
        assert [answer["decoded"] for answer in answers] == [" " + t for t in TEXTS[1:]]
    core.normalizer = None
    for scheme in ("first", "always", "never"):
        core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        assert_same_ids(write_folder(tmp_path, core), core)


def test_the_tokens_that_begin_and_end_a_text(tmp_path):
    core = byte_level("llama-bpe")

    def named(key, **configs):
        request = {"text": "".join(CONTROLS) + "<think><|return|>", "begin": True}
        answer = try_chat([request], write_folder(tmp_path, core, **configs))[0]
        return [core.id_to_token(i) for i in answer[key]]

    assert named("ids")[:2] == ["<s>", "</s>"]
    assert named("ends") == ["</s>", "<|im_end|>", "<|end|>"]
    core.add_special_tokens(["<|return|>"])
    ends = named("ends", generation_config={"eos_token_id": [core.token_to_id("<think>")]})
    assert ends == ["</s>", "<|im_end|>", "<think>", "<|return|>"]


def test_a_missing_or_unknown_tokenizer_is_named(tmp_path):
    assert "no tokenizer.json" in run_try_chat([], tmp_path).stderr
    result = run_try_chat([], write_gguf(tmp_path / "m.gguf", byte_level("gpt-2"), "falcon"))
    assert result.returncode == 1 and 'm.gguf: the pre-tokenizer "falcon"' in result.stderr
