"""Small published models, from Hugging Face."""

from pathlib import Path

import pytest

SETTINGS = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"]


def download(name, has_weights=True):
    """Returns its folder. Files are asked for by name, since not every mirror lists them."""
    from huggingface_hub import hf_hub_download

    files = SETTINGS + ["model.safetensors"] * has_weights
    try:
        paths = [Path(hf_hub_download(name, file)) for file in files]
    except OSError as problem:
        pytest.skip(f"{name} cannot be downloaded: {problem}")
    return paths[0].parent


def smollm2(has_weights=True):
    return download("HuggingFaceTB/SmolLM2-135M-Instruct", has_weights)
