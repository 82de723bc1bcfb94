"""The sample model: its files, its networks against the references, and what it draws."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import ZImageTransformer2DModel
from diffusers.models.autoencoders.vae import Decoder
from diffusers.models.transformers.transformer_z_image import FeedForward
from PIL import Image
from transformers import Qwen3Config, Qwen3Model

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from sample import data, encoder, files, prompts, score, transformer, vae  # noqa: E402

SAMPLE = ROOT / "sample"
PUMICE = ROOT / os.environ.get("PUMICE_BUILD", "build") / "pumice"
PSNR_FLOOR = 24  # the worst held-out pair has 24.9 dB
DRAWN_PAIRS = 12


@pytest.fixture(scope="module")
def scenes():
    return data.list_scenes()


@pytest.fixture(scope="module")
def targets(scenes):
    return data.render(scenes)


def renamed(tensors, rules):
    for pattern, replacement in rules:
        tensors = {re.sub(pattern, replacement, name): t for name, t in tensors.items()}
    return tensors


def assert_draws(prompt, wanted, scenes, targets, folder):
    output = folder / "picture.png"
    command = [PUMICE, "image", "--model", "sample", "--backend", "cpu", "-p", prompt, "-o", output]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    picture = np.asarray(Image.open(output).convert("RGB"))[None]
    assert picture.shape[1:] == targets.shape[1:]
    assert scenes[score.nearest(picture, targets)[0]] == wanted
    assert score.psnr(picture, targets[[scenes.index(wanted)]])[0] >= PSNR_FLOOR


@pytest.mark.parametrize("number", range(DRAWN_PAIRS))
def test_draws_pairs_left_out_of_training(number, scenes, targets, tmp_path):
    held_out = [scene for scene in scenes if scene.held_out]
    scene = held_out[number * len(held_out) // DRAWN_PAIRS]
    assert_draws(scene.prompt, scene, scenes, targets, tmp_path)


@pytest.mark.parametrize(
    ("prompt", "setting"), [("A fox at night.", "at night"), ("Fox", ""), ("a lovely fox", "")]
)
def test_wording_is_free(prompt, setting, scenes, targets, tmp_path):
    assert_draws(prompt, data.Scene("🦊", "fox", setting), scenes, targets, tmp_path)


def test_files_are_small():
    names = (files.DIFFUSION, files.ENCODER, files.TOKENIZER, files.VAE)
    assert sum((SAMPLE / name).stat().st_size for name in names) < 16_000_000


def test_tokenizer_encodes_any_text():
    tokenizer = files.load_tokenizer(SAMPLE)
    text = "Zürich 狐狸 🦊\tx²"
    assert tokenizer.decode(tokenizer.encode(text).ids) == text


@torch.no_grad()
def test_encoder_is_qwen3():
    ours = files.load_encoder(SAMPLE)
    tokenizer = files.load_tokenizer(SAMPLE)
    config = Qwen3Config(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=encoder.WIDTH,
        intermediate_size=encoder.MLP_WIDTH,
        num_hidden_layers=encoder.LAYERS,
        num_attention_heads=encoder.WIDTH // encoder.HEAD_SIZE,
        num_key_value_heads=encoder.WIDTH // encoder.HEAD_SIZE,
        head_dim=encoder.HEAD_SIZE,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    )
    reference = Qwen3Model(config)
    reference.load_state_dict(ours.state_dict())
    ids = prompts.encode(tokenizer, ["a fox at night"])
    wanted = reference(ids[ids >= 0][None], output_hidden_states=True).hidden_states[-2]
    torch.testing.assert_close(ours(ids)[ids >= 0], wanted[0], atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_transformer_is_z_image():
    ours = files.load_transformer(SAMPLE)
    heads = transformer.WIDTH // transformer.HEAD_SIZE
    reference = ZImageTransformer2DModel(
        dim=transformer.WIDTH,
        n_layers=transformer.LAYERS,
        n_refiner_layers=1,
        n_heads=heads,
        n_kv_heads=heads,
        cap_feat_dim=encoder.WIDTH,
    )
    # diffusers would make these 682 wide, which Q8_0's blocks of 32 do not divide.
    for block in (*reference.context_refiner, *reference.noise_refiner, *reference.layers):
        block.feed_forward = FeedForward(transformer.WIDTH, transformer.MLP_WIDTH)
    rules = (
        (r"^(x_embedder|final_layer)", r"all_\1.2-1"),
        (r"attention\.out", "attention.to_out.0"),
        (r"([qk])_norm", r"norm_\1"),
    )
    tensors = renamed(ours.state_dict(), rules)
    for name in [name for name in tensors if "qkv" in name]:
        for part, weight in zip("qkv", tensors.pop(name).chunk(3), strict=True):
            tensors[name.replace("qkv", f"to_{part}")] = weight
    reference.load_state_dict(tensors)

    ids = prompts.encode(files.load_tokenizer(SAMPLE), ["a fox at night"])
    caption = files.load_encoder(SAMPLE)(ids)
    latent = torch.randn(1, 16, 16, 16, generator=torch.Generator().manual_seed(0))
    sigma = torch.tensor([0.75])
    wanted = reference([latent[0, :, None]], 1 - sigma, [caption[ids >= 0]], return_dict=False)
    got = ours(latent, sigma, caption, ids >= 0)
    torch.testing.assert_close(got[0], -wanted[0][0][:, 0], atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_decoder_is_autoencoder_kl():
    ours = files.load_decoder(SAMPLE)
    reference = Decoder(
        in_channels=vae.LATENT_CHANNELS,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=vae.WIDTHS,
    )
    rules = (
        (r"^up\.(\d)", lambda match: f"up_blocks.{3 - int(match[1])}"),
        (r"\.block\.", ".resnets."),
        (r"^mid\.block_(\d)", lambda match: f"mid_block.resnets.{int(match[1]) - 1}"),
        (r"attn_1\.norm", "attn_1.group_norm"),
        (r"attn_1\.([qkv])\.", r"attn_1.to_\1."),
        (r"^mid\.attn_1", "mid_block.attentions.0"),
        ("proj_out", "to_out.0"),
        ("upsample", "upsamplers.0"),
        ("nin_shortcut", "conv_shortcut"),
        ("norm_out", "conv_norm_out"),
    )
    tensors = renamed(ours.state_dict(), rules)
    reference.load_state_dict(
        {name: t.squeeze() if "attentions" in name else t for name, t in tensors.items()}
    )
    latent = torch.randn(1, 16, 16, 16, generator=torch.Generator().manual_seed(0))
    wanted = reference(latent / 0.3611 + 0.1159)
    torch.testing.assert_close(ours(latent), wanted, atol=1e-3, rtol=1e-3)
