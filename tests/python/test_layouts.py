"""The same values give the same bytes in every layout that people have."""

import shutil
from functools import cache

import numpy as np
import pytest
import torch

from oracles import reference, vocabulary
from oracles.containers import Tensor, write_gguf, write_safetensors, write_shards
from oracles.files import DIFFUSION_PREFIX, gguf_vocabulary, prefixed, stored
from oracles.networks import SMALL
from oracles.reference import Request
from programs import draw

# With explicit levels, no file's name has a say.
REQUEST = [*Request(width=32).flags(), "--sigmas", "1,0.6,0"]


@pytest.fixture(scope="module")
def check(small_files):
    @cache
    def usual(model, file_type):
        return draw(*small_files(model, file_type).flags(), *REQUEST)

    def compare(model, flags, file_type="BF16"):
        assert np.array_equal(draw(*flags, *REQUEST), usual(model, file_type))

    return compare


def tensors(network, naming="native", file_type="BF16"):
    return stored(network, file_type, naming).tensors


def single(naming="native", prefix="", name="weights.safetensors"):
    return lambda folder, net: write_safetensors(
        folder / name, prefixed(prefix, tensors(net, naming))
    )


def backwards(folder, network):
    return write_safetensors(
        folder / "weights.safetensors", dict(reversed(tensors(network).items()))
    )


def unaligned(folder, network):
    """The format does not require its header to be padded."""
    path = single()(folder, network)
    content = path.read_bytes()
    length = int.from_bytes(content[:8], "little")
    header = content[8 : 8 + length] + b" "
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[8 + length :])
    return path


def shards(pick):
    def write(folder, network):
        stem = "model" if network.kind == "qwen3" else "diffusion_pytorch_model"
        return pick(write_shards(folder, stem, tensors(network, "diffusers"), 3))

    return write


def in_gguf(naming="native", prefix="", architecture=None):
    def write(folder, network):
        metadata = {"general.architecture": architecture} if architecture else {}
        content = prefixed(prefix, tensors(network, naming))
        return write_gguf(folder / "weights.gguf", content, network.gguf_metadata() | metadata)

    return write


def without_ones(folder, network):
    """GGUF converters drop outer dimensions of 1, as of Z-Image's pad tokens."""
    content = {
        name: Tensor(t.type, t.shape[1:] if t.shape[:1] == (1,) else t.shape, t.data)
        for name, t in tensors(network).items()
    }
    return write_gguf(folder / "weights.gguf", content, {})


def with_extra(name):
    def write(folder, network):
        extra = {name: Tensor("BF16", (384, network.width) if "head" in name else (network.width,))}
        return write_safetensors(folder / "weights.safetensors", tensors(network) | extra)

    return write


SHARDS = {
    "index": shards(lambda index: index),
    "folder": shards(lambda index: index.parent),
    "second-shard": shards(lambda index: next(index.parent.glob("*-00002-of-*"))),
}
LAYOUTS = {
    "diffusion": {
        "prefixed": single(prefix=DIFFUSION_PREFIX),
        "diffusers": single("diffusers"),
        "backwards": backwards,
        "unaligned": unaligned,
        "sft": single(name="Modèle 模型 🦊.SFT"),
        "gguf": in_gguf(),
        "gguf-prefixed": in_gguf(prefix=DIFFUSION_PREFIX, architecture="pig"),
        "gguf-borrowed-architecture": in_gguf(architecture="lumina2"),
        "gguf-without-ones": without_ones,
        **SHARDS,
    },
    "encoder": {
        "headless": single("headless"),
        "prefixed": single(prefix="text_encoders.qwen3_4b.transformer."),
        "language-model": single("headless", prefix="model.language_model."),
        "output-head": with_extra("lm_head.weight"),
        "gguf": in_gguf("llama.cpp"),
        "gguf-with-original-names": in_gguf(),
        **SHARDS,
    },
    "vae": {
        "diffusers": single("diffusers"),
        "prefixed": single(prefix="vae."),
        "first-stage": single(prefix="first_stage_model."),
        "gguf": in_gguf(),
        "folder": lambda folder, net: (
            single("diffusers", name="diffusion_pytorch_model.safetensors")(folder, net).parent
        ),
    },
}


@pytest.mark.parametrize(
    ("role", "layout"), [(role, layout) for role in LAYOUTS for layout in LAYOUTS[role]]
)
def test_one_network(check, small_files, tmp_path, model, role, layout):
    (tmp_path / "tokenizer.json").write_text(vocabulary.tokenizer_json(), encoding="utf-8")
    path = LAYOUTS[role][layout](tmp_path, getattr(SMALL[model], role))
    check(model, small_files(model).flags(**{role: path}))


@pytest.mark.parametrize(
    ("model", "write"),
    [("z-image-turbo", with_extra("norm_final.weight")), ("klein-4b", single("resaved"))],
    ids=["stray-final-norm", "scale-spelt-weight"],
)
def test_as_comfyui_saves_it(check, small_files, tmp_path, model, write):
    check(model, small_files(model).flags(diffusion=write(tmp_path, SMALL[model].diffusion)))


@pytest.mark.parametrize("file_type", ["BF16", "Q4_0"])
def test_vocabulary_inside_a_gguf(check, small_files, tmp_path, model, file_type):
    network = SMALL[model].encoder
    metadata = network.gguf_metadata() | gguf_vocabulary(network)
    path = write_gguf(tmp_path / "qwen3.gguf", tensors(network, "llama.cpp", file_type), metadata)
    check(model, small_files(model, file_type).flags(encoder=path), file_type)


def test_vocabulary_named_by_a_flag(check, small_files, tmp_path, model):
    files = small_files(model)
    alone = shutil.copy(files.encoder.path, tmp_path)
    tokenizer = files.encoder.path.with_name("tokenizer.json")
    check(model, [*files.flags(encoder=alone), "--tokenizer", tokenizer])


def test_all_in_one(check, tmp_path, model):
    family = SMALL[model]
    content = (
        prefixed(DIFFUSION_PREFIX, tensors(family.diffusion))
        | prefixed("text_encoders.qwen3_4b.transformer.", tensors(family.encoder))
        | prefixed("vae.", tensors(family.vae))
    )
    (tmp_path / "tokenizer.json").write_text(vocabulary.tokenizer_json(), encoding="utf-8")
    check(model, ["-m", write_safetensors(tmp_path / "all.safetensors", content)])


def test_pipeline_folder_saved_by_diffusers(check, small_files, tmp_path, model):
    with reference.pipeline(small_files(model)) as built:
        built.to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="1MB")
    assert list(tmp_path.glob("transformer/*.index.json"))
    check(model, ["-m", tmp_path])
    parts = {"diffusion": "transformer", "encoder": "text_encoder", "vae": "vae"}
    check(model, small_files(model).flags(**{r: tmp_path / name for r, name in parts.items()}))


def test_roles_come_from_contents(check, small_files, model):
    files = small_files(model)
    diffusion, encoder, vae = files.diffusion.path, files.encoder.path, files.vae.path
    check(model, ["-m", diffusion, "--llm", encoder, "--vae", vae])
    check(model, files.flags(encoder=vae, vae=encoder))
    check(model, files.flags(diffusion=vae, encoder=diffusion, vae=encoder))
