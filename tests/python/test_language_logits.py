"""The logits of each architecture, against transformers and against llama.cpp."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from language_runs import (
    ModelFile,
    attempt,
    evaluate,
    run_language,
    score,
    stepwise,
    tolerance,
    worst_error,
)
from oracles import language_peer as peer
from oracles.containers import write_gguf
from oracles.language_gguf import Layout, converted
from oracles.language_models import SMALL, loaded, row_errors, seeded_weights, text, widened
from oracles.language_sizes import gguf_metadata
from programs import BUILD, CPU, F32_CPU, pumice, run

SAMPLE = Path(__file__).parents[2] / "sample"
QUANTISED_TOLERANCE = 0.08
# A model's other matrices, and its experts.
TYPES = [
    ("llama", "F16", ""),
    ("llama", "Q4_0", ""),
    ("qwen3", "BF16", ""),
    ("qwen3", "IQ3_S", ""),
    ("qwen3moe", "Q6_K", "Q4_K"),
    ("qwen3moe", "Q3_K", "Q2_K"),
    ("gpt-oss", "Q8_0", "MXFP4"),
    ("qwen3next", "NVFP4", "NVFP4"),
    ("qwen35", "IQ4_XS", ""),
    ("qwen35moe", "Q5_K", "IQ2_S"),
]


@pytest.mark.validated
@pytest.mark.parametrize("case", peer.CASES)
def test_logits(device, language_file, measured, case):
    # lavapipe takes over half a minute to compile the `matrix` tier of any one model.
    device.skip_if_software_unless((device.tier, case) == ("plain", "qwen35moe"))
    file = language_file(*peer.CASES[case])
    tokens = text(file.model, peer.LENGTH)
    rows, _ = run_language(device, file, score(tokens[:-3]), *stepwise(tokens, len(tokens) - 2))
    error = worst_error(rows, file.wanted(tokens))
    peer_error = worst_error(rows[peer.POSITIONS], peer.stored_logits(case))
    measured(f"{error:.1e} {peer_error:.1e}")
    assert error < tolerance(device)
    # llama.cpp rounds the ends of gpt-oss's YaRN ramp, which its makers do not.
    assert peer_error < tolerance(device) + (3e-3 if case == "gpt-oss" else 0)


@pytest.mark.parametrize(("name", "file_type", "expert_type"), TYPES)
def test_weight_types(device, language_file, measured, name, file_type, expert_type):
    device.skip_if_software_unless(False, on_dot=expert_type == "MXFP4")
    file = language_file(widened(SMALL[name]), Layout(file_type, expert_type))
    tokens = text(file.model, 43)
    rows, _ = run_language(device, file, score(tokens[:-3]), *stepwise(tokens, len(tokens) - 2))
    error = worst_error(rows, file.wanted(tokens))
    measured(f"{error:.1e}")
    is_rounded = not device.is_f32 and "F16" not in file_type
    assert error < (QUANTISED_TOLERANCE if is_rounded else tolerance(device))


@pytest.mark.parametrize("name", SMALL)
def test_mistakes_would_show(language_file, measured, name):
    """Each of these moves some row of the reference by far more than is tolerated."""
    file = language_file(SMALL[name])
    model, tokens = file.model, text(file.model, peer.LENGTH)
    wanted = file.wanted(tokens)

    def with_model(**changes):
        module = loaded(replace(model, **changes), seeded_weights(model))
        return replace(file, module=module).wanted(tokens)

    wrong_token, swapped = list(tokens), list(tokens)
    wrong_token[20] = (tokens[20] + 1) % model.vocabulary
    swapped[19:21] = tokens[20], tokens[19]
    mistakes = {
        "a wrong earlier token": file.wanted(wrong_token),
        "two earlier tokens in each other's place": file.wanted(swapped),
        "a lost token": np.insert(file.wanted(tokens[:20] + tokens[21:]), 20, 0, axis=0),
        "another base": with_model(rope_base=model.rope_base / 10),
    }
    if model.rope_scaling:
        mistakes["no scaling"] = with_model(rope_factor=1.0)
    if model.window:
        mistakes["a longer window"] = with_model(window=model.window + 1)
    if model.experts:
        mistakes["one expert less"] = with_model(chosen=model.chosen - 1)
    errors = {what: row_errors(rows, wanted)[21:].max() for what, rows in mistakes.items()}
    measured(f"{min(errors.values()):.2f}")
    assert min(errors.values()) > 20 * tolerance(F32_CPU), errors


@pytest.mark.parametrize("name", ["llama", "qwen3", "qwen3-yarn"])
def test_a_hugging_face_folder(language_file, tmp_path, name):
    file = language_file(SMALL[name])
    file.module.save_pretrained(tmp_path, max_shard_size="500KB")
    folder, tokens = ModelFile(file.model, tmp_path, file.module), text(file.model, peer.LENGTH)
    rows, _ = run_language(F32_CPU, folder, score(tokens))
    assert worst_error(rows, file.wanted(tokens)) < tolerance(F32_CPU)

    # As transformers 4 wrote it.
    config = json.loads((tmp_path / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = rope if file.model.rope_scaling else None
    (tmp_path / "config.json").write_text(json.dumps(config))
    np.testing.assert_array_equal(run_language(F32_CPU, folder, score(tokens))[0], rows)


def refusal(path, *actions, **options):
    result, _ = attempt(CPU, path, *actions, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr.splitlines()[-1]


def test_a_prompt_past_the_context(language_file):
    file = language_file(SMALL["qwen3"])
    tokens = text(file.model, 41)
    run_language(CPU, file, evaluate(tokens[:40]), context=40)
    for actions in ([evaluate(tokens)], [score(tokens)], stepwise(tokens, 40)):
        message = refusal(file.path, *actions, context=40)
        assert "context" in message and "40" in message


def test_an_id_past_the_vocabulary(language_file):
    file = language_file(SMALL["qwen3"])
    for actions in ([evaluate([1, 211])], [score([211, 1])], stepwise([1, 211], 1)):
        assert "211" in refusal(file.path, *actions)


def write_changed(path, name, metadata=None, without=""):
    tensors, _ = converted(SMALL[name], seeded_weights(SMALL[name]), Layout())
    tensors.pop(without, None)
    return write_gguf(path, tensors, gguf_metadata(SMALL[name]) | (metadata or {}))


def test_an_unknown_architecture(tmp_path):
    path = write_changed(tmp_path / "a.gguf", "qwen3", {"general.architecture": "gemma3"})
    message = refusal(path, score([1]))
    assert "a.gguf" in message and "gemma3" in message and "qwen35moe" in message


@pytest.mark.parametrize(
    ("name", "tensor", "words"),
    [
        ("qwen3", "blk.1.attn_k_norm.weight", "layers.1.self_attn.k_norm"),
        ("gpt-oss", "blk.0.attn_sinks.weight", "layers.0.self_attn.sinks"),
        ("qwen3next", "blk.2.ffn_gate_inp_shexp.weight", "layers.2.mlp.shared_expert_gate"),
        ("qwen35moe", "blk.1.ffn_up_exps.weight", "layers.1.mlp.experts"),
    ],
)
def test_a_missing_tensor(tmp_path, name, tensor, words):
    assert words in refusal(write_changed(tmp_path / "a.gguf", name, without=tensor), score([1]))


@pytest.mark.parametrize(
    ("name", "title"), [("llama", "Llama"), ("gpt-oss", "gpt-oss"), ("qwen35", "Qwen3.5")]
)
def test_it_is_named_and_never_taken_for_a_text_encoder(language_file, tmp_path, name, title):
    path, model = language_file(SMALL[name]).path, SMALL[name]
    line = f"language model: {title}, width {model.width}, {model.layers} layers"
    assert pumice("inspect", path).splitlines()[0] == line
    flags = ["--diffusion-model", SAMPLE / "diffusion.gguf", "--vae", SAMPLE / "vae.safetensors"]
    result = run(
        BUILD / "pumice", "image", *flags, "--llm", path, "-p", "a", "-o", tmp_path / "a.png"
    )
    assert result.returncode == 1 and f"holds the language model {title};" in result.stderr
