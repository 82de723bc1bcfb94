"""Each network alone against diffusers or transformers, on every device."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from network_checks import EXACT, INT8, MISTAKE, ROUNDED
from oracles import reference
from oracles.files import write_network
from oracles.flux2 import Flux2
from oracles.network import HUGE, normal
from oracles.networks import SMALL, SMALL_ENCODER
from oracles.qwen3 import Qwen3
from oracles.storage import QUANTISED, SCALED_FP8
from oracles.vocabulary import token_id
from programs import run_network

# Widths of 256 hold the largest blocks.
NETWORKS = {
    "qwen3": Qwen3(256, 4, mlp_width=256, heads=4, kv_heads=1, vocabulary=384),
    "z-image": replace(SMALL["z-image-turbo"].diffusion, text_width=256),
    "klein": Flux2(256, double_blocks=2, single_blocks=2, text_width=256),
    "flux1-vae": SMALL["z-image-turbo"].vae,
    "flux2-vae": SMALL["klein-4b"].vae,
}
TRANSFORMERS = ["qwen3", "z-image", "klein"]

IDS = [token_id("<|im_start|>"), *range(3, 290, 8), *[token_id("<|endoftext|>")] * 17]


def inputs(name):
    """Sizes that fill no tile, and that Z-Image must pad."""
    return {
        "qwen3": {"ids": IDS, "valid": len(IDS) - 17, "taps": [1, 2, 3]},
        "z-image": diffusion_inputs((16, 6, 10), 19),
        "klein": diffusion_inputs((128, 3, 5), 19),
        "flux1-vae": {"latent": normal("latent", (16, 3, 5))},
        "flux2-vae": {"latent": normal("latent", (128, 1, 2))},
    }[name]


def diffusion_inputs(shape, rows):
    return {"latent": normal("latent", shape), "text": normal("text", (rows, 256)), "sigma": 0.71}


def expected(file, given):
    return expected_once(file, pickle.dumps(given))


@cache  # each device is held to the same values
def expected_once(file, pickled):
    function = {"qwen3": reference.encode, "kl": reference.decode}
    return function.get(file.network.kind, reference.velocity)(file, **pickle.loads(pickled))


def computed(device, file, given):
    if "ids" in given:
        arguments = ["encoder", given["ids"], given["valid"], given["taps"]]
    elif "text" in given:
        arguments = ["diffusion", given["latent"], *given["latent"].shape[1:]]
        arguments += [given["text"], len(given["text"]), given["sigma"]]
    else:
        arguments = ["vae", given["latent"], *given["latent"].shape[1:]]
    return run_network(device, file.path, *arguments)


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    @cache
    def write(network, file_type="BF16", naming="", planted=False):
        stem = tmp_path_factory.mktemp("network") / "weights"
        return write_network(stem, network, file_type, naming, planted)

    return write


@pytest.fixture
def check(device, measured):
    def compare(file, given, bound=ROUNDED):
        wanted = expected(file, given)
        values = computed(device, file, given).reshape(wanted.shape)
        error = reference.relative_error(values, wanted)
        measured(f"{error:.1e}")
        if not device.has_8_bit_products or device.precision == "exact":
            bound = ROUNDED
        assert error < (EXACT if device.is_f32 else bound)

    return compare


@pytest.mark.parametrize("file_type", ["BF16", "F16", "F32"])
@pytest.mark.parametrize("name", NETWORKS)
def test_floats(device, check, file_of, name, file_type):
    device.skip_if_software_unless((name, file_type, device.tier) == ("z-image", "F32", "plain"))
    check(file_of(NETWORKS[name], file_type), inputs(name))


@pytest.mark.parametrize("file_type", ["BF16", "F16"])
@pytest.mark.parametrize("name", NETWORKS)
def test_activations_far_above_f16(device, check, file_of, name, file_type):
    device.skip_if_software_unless(file_type == "F16")
    given = inputs(name)
    if name == "klein":
        given["text"][0, 10] = HUGE * 8  # as the encoder's first token leaves it
    check(file_of(NETWORKS[name], file_type, planted=True), given)


@pytest.mark.parametrize("file_type", QUANTISED)
@pytest.mark.parametrize("name", TRANSFORMERS)
@pytest.mark.slow("IQ4", "Q2_K", "Q3_K", "Q5_K")
def test_quantised(device, check, file_of, name, file_type):
    is_in_sample = (name, file_type) in {("qwen3", "Q4_K"), ("klein", "Q8_0")}
    device.skip_if_software_unless(is_in_sample, on_dot=is_in_sample)
    check(file_of(NETWORKS[name], file_type), inputs(name), INT8)


@pytest.mark.parametrize("form", ["F8_E4M3", "F8_E5M2", *SCALED_FP8])
@pytest.mark.parametrize("name", TRANSFORMERS)
def test_fp8(device, check, file_of, name, form):
    is_in_sample = (name, form) in {("z-image", "kijai"), ("klein", "fp8r")}
    device.skip_if_software_unless(is_in_sample, on_dot=(name, form) == ("z-image", "kijai"))
    naming = "diffusers" if form == "torchao" else "native"
    check(file_of(NETWORKS[name], form, naming), inputs(name), INT8)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "head_size"), [(2, 2, 16), (6, 2, 48), (4, 2, 64), (2, 1, 112)]
)
def test_encoder_heads_come_from_the_tensors(device, check, file_of, heads, kv_heads, head_size):
    device.skip_if_software_unless(head_size == 48)
    network = replace(SMALL_ENCODER, heads=heads, kv_heads=kv_heads, head_size=head_size)
    check(file_of(network), inputs("qwen3"))


@pytest.mark.parametrize(("count", "valid"), [(1, 1), (150, 150), (512, 13), (300, 270)])
def test_encoder_lengths(device, check, file_of, count, valid):
    device.skip_if_software_unless(count == 300 and device.tier == "plain")
    ids = [i * 7 % SMALL_ENCODER.vocabulary for i in range(count)]
    check(file_of(SMALL_ENCODER), {"ids": ids, "valid": valid, "taps": [3]})


@pytest.mark.parametrize(
    ("name", "shape", "rows", "sigma"),
    [
        ("z-image", (16, 8, 16), 32, 1.0),  # needs no pad token
        ("z-image", (16, 2, 2), 33, 0.003),
        ("klein", (128, 1, 16), 48, 1.0),
    ],
)
def test_diffusion_edges(device, check, file_of, name, shape, rows, sigma):
    device.skip_if_software_unless(rows == 33 and device.tier == "plain")
    check(file_of(NETWORKS[name]), diffusion_inputs(shape, rows) | {"sigma": sigma})


def mistakes(name, given):
    """Inputs that stand for an engine's errors."""
    if name == "qwen3":
        return {
            "prompt": {"ids": [*IDS[:5], 4, *IDS[6:]]},
            "position": {"stride": 2},
            "tap": {"taps": [0, 1, 2]},
            "mask": {"valid": len(IDS)},
        }
    wrong = {"scale": {"latent": given["latent"] * 0.3611}}
    if "text" in given:
        wrong["prompt"] = {"text": normal("other", given["text"].shape)}
        wrong["position"] = {"text": given["text"][::-1].copy()}
        wrong["time"] = {"sigma": given["sigma"] + 0.01}
    return wrong


@pytest.mark.parametrize("planted", [False, True], ids=["ordinary", "planted"])
@pytest.mark.parametrize("name", NETWORKS)
def test_a_mistake_would_fail(file_of, name, planted):
    file, given = file_of(NETWORKS[name], planted=planted), inputs(name)
    wanted = expected(file, given)
    errors = {
        mistake: reference.relative_error(expected(file, given | change), wanted)
        for mistake, change in mistakes(name, given).items()
    }
    if "text" in given:
        # Without positions, rolling the picture by a token would only roll the result.
        latent = np.roll(given["latent"], 2, axis=2)
        rolled = np.roll(expected(file, given | {"latent": latent}), -2, axis=2)
        errors["picture position"] = reference.relative_error(rolled, wanted)
    assert min(errors.values()) > MISTAKE, errors
