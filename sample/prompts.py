"""The wordings of a scene, and the tokenizer that reads them."""

import random
import re

import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from torch import Tensor

from sample.data import Scene

CAPTION_TOKENS = 32  # Z-Image pads captions to a multiple of this.
TEMPLATE = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
ADDED_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

COMMON_WORDS = ("user", "assistant", "a", "an", "the")
# These stay out of the vocabulary, so that the model learns to pass over words it does not know.
OPENINGS = ("a picture of", "a photo of", "an emoji of", "draw")
ADJECTIVES = ("cute", "lovely", "little", "big", "happy", "nice", "small")


def reword(scene: Scene, rng: random.Random) -> str:
    parts = (
        rng.choice(OPENINGS) if rng.random() < 0.1 else "",
        rng.choice((scene.article, scene.article, "a", "the", "", "")),
        rng.choice(ADJECTIVES) if rng.random() < 0.15 else "",
        scene.subject,
        scene.setting,
    )
    text = " ".join(part for part in parts if part) + ("." if rng.random() < 0.1 else "")
    return rng.choice((text, text, text.lower(), text.capitalize(), text.title()))


def _phrases(scenes: list[Scene]) -> list[str]:
    named = {phrase for scene in scenes for phrase in (scene.subject, scene.setting) if phrase}
    return sorted(named.union(COMMON_WORDS))


def train_tokenizer(scenes: list[Scene]) -> Tokenizer:
    """Qwen's byte-level BPE, with just the merges that make each known word one token."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(SPLIT_PATTERN), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    corpus = [
        space + spelling
        for phrase in _phrases(scenes)
        for spelling in (phrase, phrase.lower(), phrase.capitalize(), phrase.title())
        for space in ("", " ")
    ]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus, trainer)
    tokenizer.add_special_tokens(ADDED_TOKENS)
    return tokenizer


def word_of_each_token(tokenizer: Tokenizer, scenes: list[Scene]) -> Tensor:
    """Numbers the known words from 1, whatever their case and spacing. Other tokens get 0."""
    words = {word for phrase in _phrases(scenes) for word in re.split("[ -]", phrase.lower())}
    numbers = {word: 1 + i for i, word in enumerate([*sorted(words), *ADDED_TOKENS, "\n"])}
    texts = [
        tokenizer.decode([token], skip_special_tokens=False)
        for token in range(tokenizer.get_vocab_size())
    ]
    return torch.tensor([numbers.get(text.strip(" -").lower(), 0) for text in texts])


def encode(tokenizer: Tokenizer, prompts: list[str]) -> Tensor:
    """Returns [prompt, CAPTION_TOKENS] ids, with -1 after each prompt's end."""
    rows = [each.ids for each in tokenizer.encode_batch([TEMPLATE.format(p) for p in prompts])]
    for prompt, ids in zip(prompts, rows, strict=True):
        if len(ids) > CAPTION_TOKENS:
            raise ValueError(f"'{prompt}' takes {len(ids)} tokens; the limit is {CAPTION_TOKENS}")
    return torch.tensor([ids + [-1] * (CAPTION_TOKENS - len(ids)) for ids in rows])
