"""A bad file or request ends with exit 1, one line that names the cause, and no picture."""

import re
from dataclasses import replace

import numpy as np
import pytest

from oracles import vocabulary
from oracles.containers import Tensor, write_gguf, write_safetensors, write_shards
from oracles.files import hollow, stored, write_network
from oracles.naming import entries
from oracles.network import seeded_weights
from oracles.networks import PUBLISHED, SMALL, SMALL_ENCODER
from oracles.reference import Request
from oracles.storage import encode, json_tensor, store
from programs import BUILD, CPU, run

ROLES = ["diffusion", "encoder", "vae"]
Z_IMAGE = SMALL["z-image-turbo"]
LAYER = "layers.0.attention.qkv"


@pytest.fixture
def files(small_files):
    return small_files("z-image-turbo")


@pytest.fixture
def folder(tmp_path_factory):
    """Its name is not the test's, which a message that quotes a path would seem to explain."""
    path = tmp_path_factory.mktemp("case")
    (path / "tokenizer.json").write_text(vocabulary.tokenizer_json(), encoding="utf-8")
    return path


@pytest.fixture
def refusal(folder):
    def message(*flags, device=CPU, has_sampled=False):
        common = [*Request(width=32).flags(), *device.flags(), "-o", folder / "out.png"]
        result = run(BUILD / "pumice", "image", *common, *flags, timeout=60)
        assert result.returncode == 1, result
        assert len(result.stderr.splitlines()) == 1, result.stderr
        assert bool(re.search(r"it/s|s/it", result.stdout)) == has_sampled, result.stdout
        assert not list(folder.glob("*out.png*"))
        return result.stderr

    return message


def assert_names(message, *causes):
    for cause in causes:
        assert re.search(cause, message), message


@pytest.mark.parametrize("kept", [4, 100, 0.5, -1])
@pytest.mark.parametrize("file_type", ["BF16", "Q4_0"])
@pytest.mark.parametrize("role", ROLES)
def test_half_downloaded(small_files, refusal, folder, role, file_type, kept):
    files = small_files("z-image-turbo", file_type)
    whole = getattr(files, role).path
    content = whole.read_bytes()
    cut = content[: len(content) // 2 if kept == 0.5 else kept]
    (folder / whole.name).write_bytes(cut)
    message = refusal(*files.flags(**{role: folder / whole.name}))
    assert_names(message, whole.name, "incomplete", rf"\b{len(cut)}\b")
    if kept in (0.5, -1):
        assert_names(message, rf"\b{len(content)}\b", r"tensor \S+")


NOT_MODELS = {
    "page": (
        b"<!doctype html>\n<html><head><title>ae.safetensors</title>" + b" " * 999,
        "web page",
    ),
    "page-after-blanks": (b"\xef\xbb\xbf\r\n<HTML><BODY>Sign in</BODY></HTML>", "web page"),
    "pointer": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"a" * 64 + b"\nsize 335\n",
        "Git LFS",
    ),
    "reply": (b'{"error":"Invalid username or password."}', "Invalid username"),
    "text": (b"Entry not found", "Entry not found"),
    "empty": (b"", "empty"),
    "preallocated": (bytes(4096), "zeros"),
    "pickle": (b"PK\3\4" + bytes(60), "pickle"),
}


@pytest.mark.parametrize("kind", NOT_MODELS)
@pytest.mark.parametrize("role", ROLES)
def test_not_a_model(files, refusal, folder, role, kind):
    content, cause = NOT_MODELS[kind]
    path = folder / "saved.safetensors"
    path.write_bytes(content)
    assert_names(refusal(*files.flags(**{role: path})), path.name, cause)


@pytest.mark.parametrize("role", ROLES)
def test_no_such_file(files, refusal, folder, role):
    assert_names(refusal(*files.flags(**{role: folder / "absent.gguf"})), "absent.gguf", "No such")
    (folder / "void").mkdir()
    assert_names(refusal(*files.flags(**{role: folder / "void"})), "void", "no safetensors")


@pytest.mark.parametrize("flag", ["--llm", "--vae"])
def test_a_file_left_out(files, refusal, flag):
    flags = files.flags()
    del flags[flags.index(flag) : flags.index(flag) + 2]
    assert_names(refusal(*flags), flag)


def test_shape_and_offsets_disagree(files, refusal, folder):
    path = folder / "damaged.safetensors"
    path.write_bytes(files.diffusion.path.read_bytes().replace(b"[768,256]", b"[769,256]", 1))
    message = refusal(*files.flags(diffusion=path))
    assert_names(message, path.name, "attention.qkv", str(768 * 512), str(769 * 512))


@pytest.mark.parametrize("cause", ["missing", "incomplete"])
def test_one_bad_shard(files, refusal, folder, cause):
    index = write_shards(folder, "model", stored(Z_IMAGE.encoder).tensors, 3)
    shard = folder / "model-00002-of-00003.safetensors"
    shard.unlink() if cause == "missing" else shard.write_bytes(shard.read_bytes()[:-9])
    assert_names(refusal(*files.flags(encoder=index)), shard.name, cause)


def one_of_each_kind(network):
    """Of the needed tensors whose names differ only in an index, the first."""
    kinds = {}
    for name, entry in entries(network, "native").items():
        if not re.match(r"encoder\.|model\.norm|bn\.num", name):
            kind = re.sub(r"(s|up|block|refiner)\.\d+", r"\1", name)
            kinds.setdefault(kind, (name, entry.parts))
    return kinds.values()


def spellings(names):
    """A pattern for any of the names. Of two tensors that must agree, either may be blamed."""
    stems = [re.sub(r"^model\.|^all_|\.2-1|(\.linear)?\.(weight|bias)$", "", n) for n in names]
    return "|".join(re.escape(stem).replace("q_norm", "[qk]_norm") for stem in stems)


def resized(axis):
    def damage(tensor):
        shape = list(tensor.shape)
        shape[min(axis, len(shape) - 1)] += 96
        return Tensor(tensor.type, tuple(shape))

    return damage


DAMAGES = {"missing": lambda tensor: None, "more-rows": resized(0), "more-columns": resized(1)}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("role", ROLES)
@pytest.mark.slow("more-rows")
def test_any_tensor_missing_or_misshapen(small_files, refusal, folder, model, role, damage):
    network = getattr(SMALL[model], role)
    for name, parts in one_of_each_kind(network):
        if damage == "more-rows" and "embed_tokens" in name:
            continue  # a larger vocabulary is no fault
        tensors = hollow(network, "BF16", "native")
        tensors[name] = DAMAGES[damage](tensors[name])
        path = write_safetensors(
            folder / "bad.safetensors", {n: t for n, t in tensors.items() if t}
        )
        message = refusal(*small_files(model).flags(**{role: path}))
        # A tensor from which a size is read makes the file one of another size.
        assert_names(message, path.name, f"{spellings([name, *parts])}|wrong (VAE|text)")


def test_wrong_vae(small_files, refusal, model):
    other, wanted = {
        "z-image-turbo": ("klein-4b", "FLUX.1"),
        "klein-4b": ("z-image-turbo", "FLUX.2"),
    }[model]
    message = refusal(*small_files(model).flags(vae=small_files(other).vae.path))
    assert_names(message, "wrong VAE", "ae.safetensors", f"get the {wanted}")


def test_vae_of_stable_diffusion(files, refusal, folder):
    vae = write_network(folder / "sdxl_vae", replace(Z_IMAGE.vae, latent_channels=4))
    assert_names(refusal(*files.flags(vae=vae.path)), "wrong VAE", r"\b4\b", r"\b16\b")


@pytest.mark.parametrize(
    ("name", "other", "advice"),
    [
        ("z-image-turbo", "klein-9b", "Qwen3-4B"),
        ("klein-4b", "klein-9b", "Qwen3-4B"),
        ("klein-9b", "klein-4b", "Qwen3-8B"),
    ],
)
def test_encoder_of_the_wrong_width(files, refusal, folder, name, other, advice):
    family = replace(PUBLISHED[name], encoder=PUBLISHED[other].encoder)
    (folder / "tokenizer.json").unlink()  # which is for the small encoder
    paths = {
        role: write_safetensors(folder / role, hollow(getattr(family, role), "BF16", "native"))
        for role in ROLES
    }
    assert_names(refusal(*files.flags(**paths)), "wrong text encoder", "2560", "4096", advice)


OTHER_MODELS = {
    "T5": ("encoder", ["shared", "encoder.block.0.layer.0.SelfAttention.q"]),
    "CLIP": ("encoder", ["text_model.encoder.layers.0.self_attn.q_proj"]),
    "Chroma": ("diffusion", ["img_in", "txt_in", "distilled_guidance_layer.in_proj"]),
    "LoRA": ("diffusion", [f"diffusion_model.{LAYER}.lora_A", f"diffusion_model.{LAYER}.lora_B"]),
    "no network": ("vae", ["classifier"]),
}


@pytest.mark.parametrize("cause", OTHER_MODELS)
def test_a_model_of_another_kind(files, refusal, folder, cause):
    role, modules = OTHER_MODELS[cause]
    tensors = {f"{module}.weight": Tensor("F16", (64, 64)) for module in modules}
    path = write_safetensors(folder / "other.safetensors", tensors)
    assert_names(refusal(*files.flags(**{role: path})), path.name, cause)


def test_one_role_given_twice(files, refusal):
    assert_names(refusal(*files.flags(encoder=files.vae.path)), "ae.safetensors", "--vae")


def test_tokenizer_larger_than_the_encoder(files, refusal, folder):
    (folder / "tokenizer.json").unlink()  # so the built-in vocabulary is used
    encoder = write_network(folder / "qwen3", SMALL_ENCODER)
    assert_names(refusal(*files.flags(encoder=encoder.path)), "token", "384")


ONE = encode(np.ones((), np.float32), "F32")[0]
NAN = encode(np.full((), np.nan, np.float32), "F32")[0]
BAD_SCALES = {
    "unknown": ({"weight_gain": ONE}, "weight_gain"),
    "nvfp4": ({"weight_scale_2": ONE}, "weight_scale_2"),
    "awq": ({"pre_quant_scale": Tensor("F32", (256,))}, "pre_quant_scale"),
    "two": ({"scale_weight": ONE}, "two scales"),
    "per-block": ({"weight_scale": Tensor("F32", (6, 2))}, "weight_scale"),
    "nan": ({"weight_scale": NAN}, "weight_scale"),
    "named-format": ({"comfy_quant": json_tensor({"format": "mxfp8"})}, "mxfp8"),
}


@pytest.mark.parametrize("kind", BAD_SCALES)
def test_a_scale_that_cannot_be_applied(files, refusal, folder, kind):
    extra, cause = BAD_SCALES[kind]
    content = stored(Z_IMAGE.diffusion, "bfl")
    tensors = content.tensors | {f"{LAYER}.{name}": tensor for name, tensor in extra.items()}
    path = write_safetensors(folder / "fp8.safetensors", tensors, content.metadata)
    assert_names(refusal(*files.flags(diffusion=path)), path.name, LAYER, cause)


@pytest.mark.parametrize(
    ("form", "scale"),
    [("bfl", "weight_scale"), ("comfy-quant", "weight_scale"), ("kijai", "scale_weight")],
)
def test_a_scale_that_was_dropped(files, refusal, folder, form, scale):
    content = stored(Z_IMAGE.diffusion, form)
    del content.tensors[f"{LAYER}.{scale}"]
    path = write_safetensors(folder / "fp8.safetensors", content.tensors, content.metadata)
    assert_names(refusal(*files.flags(diffusion=path)), path.name, LAYER, "scale")


def test_a_type_that_is_not_implemented(files, refusal, folder):
    tensors = hollow(Z_IMAGE.diffusion, "TQ1_0", "native")
    path = write_gguf(folder / "small.gguf", tensors, Z_IMAGE.diffusion.gguf_metadata())
    assert_names(refusal(*files.flags(diffusion=path)), path.name, "TQ1_0")


@pytest.mark.parametrize(
    ("flag", "value", "cause"),
    [
        ("-W", 100000, "width|-W"),
        ("-H", 2**31, "height|-H"),
        ("-W", -16, "width|-W"),
        ("--steps", 10**6, "steps"),
        ("-b", 10**6, "batch|-b"),
    ],
)
def test_absurd_request(files, refusal, flag, value, cause):
    assert_names(refusal(*files.flags(), flag, value), cause)


def test_unwritable_output(files, refusal, folder):
    """These stop even the superuser, unlike a permission."""
    (folder / "file").touch()
    assert_names(refusal(*files.flags(), "-o", folder / "file" / "a.png"), "file", "directory")
    (folder / "folder.png").mkdir()
    assert_names(refusal(*files.flags(), "-o", folder / "folder.png"), "folder.png")


def with_changes(folder, network, change):
    weights = {name: values.copy() for name, values in seeded_weights(network).items()}
    change(weights)
    return write_safetensors(folder / "changed.safetensors", store(weights, "BF16").tensors)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("role", "name", "causes"),
    [
        ("encoder", "model.layers.0.mlp.up_proj.weight", ["text encoder", "step 1"]),
        ("diffusion", "layers.0.attention.to_k.weight", ["sampling", "step 1 of 2"]),
        ("diffusion", "noise_refiner.0.feed_forward.w3.weight", ["sampling", "step 1 of 2"]),
        ("vae", "decoder.up_blocks.1.resnets.0.conv1.weight", ["VAE", "step"]),
    ],
)
@pytest.mark.slow("vulkan-matrix")
def test_nan_names_its_stage(device, files, refusal, folder, role, name, causes, value):
    device.skip_if_software_unless(np.isnan(value) and "to_k" in name)
    path = with_changes(folder, getattr(Z_IMAGE, role), lambda w: w[name].put(5, value))
    flags = [*files.flags(**{role: path}), "-W", 16, "-H", 16]
    assert_names(refusal(*flags, device=device, has_sampled=role == "vae"), "NaN", *causes)


def test_nan_names_a_later_step(files, refusal, folder):
    def feed_back(weights):
        weights["all_x_embedder.2-1.weight"] *= 1e10
        weights["all_final_layer.2-1.linear.weight"] *= 1e30

    path = with_changes(folder, Z_IMAGE.diffusion, feed_back)
    message = refusal(*files.flags(diffusion=path), "--steps", 4, has_sampled=True)
    assert_names(message, "NaN", "sampling", "step 2 of 4")


@pytest.mark.parametrize(
    ("text", "cause"),
    [(b"caf\xe9", "UTF-8"), (b"1" * 9000, "tokens.*8192"), (b"cat " * 20000, "65536")],
    ids=["latin-1", "many-tokens", "many-bytes"],
)
def test_bad_prompt(files, refusal, folder, text, cause):
    (folder / "prompt.txt").write_bytes(text)
    assert_names(refusal(*files.flags(), "--prompt-file", folder / "prompt.txt"), cause)
