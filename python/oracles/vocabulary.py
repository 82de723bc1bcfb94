"""A tokenizer built like Qwen3's, with a vocabulary of a few hundred."""

from functools import cache
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
WORDS = "user assistant Ġlovely Ġcat Ġfox Ġat Ġnight Ġred Ġin Ġthe Ġsnow blurry ĊĊ".split()
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
ADDED = [*SPECIAL, "<think>", "</think>"]
CHAT_TEMPLATE = (
    "{{ '<|im_start|>user\\n' + messages[0].content + '<|im_end|>\\n<|im_start|>assistant\\n' }}"
    "{% if not enable_thinking %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"
)


def merges() -> list[tuple[str, str]]:
    return list(dict.fromkeys((word[:i], word[i]) for word in WORDS for i in range(1, len(word))))


@cache
def tokens() -> list[str]:
    return [*sorted(pre_tokenizers.ByteLevel.alphabet()), *(a + b for a, b in merges()), *ADDED]


def token_id(token: str) -> int:
    return tokens().index(token)


@cache
def tokenizer() -> Any:
    ids = {token: i for i, token in enumerate(tokens()) if token not in ADDED}
    core = Tokenizer(models.BPE(ids, merges()))
    core.normalizer = normalizers.NFC()
    core.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PATTERN), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    core.decoder = decoders.ByteLevel()
    core.add_tokens([AddedToken(t, special=t in SPECIAL, normalized=False) for t in ADDED])
    return PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<|endoftext|>", chat_template=CHAT_TEMPLATE
    )


def tokenizer_json() -> str:
    """Without the padding and truncation that a pipeline's call leaves behind."""
    return tokenizer.__wrapped__().backend_tokenizer.to_str()
