"""The converter and the small models are sound, by what llama.cpp made of their files."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from oracles import language_peer as peer
from oracles.language_gguf import Layout, converted
from oracles.language_models import SMALL, loaded, logits, row_errors, seeded_weights, shapes, text
from oracles.language_sizes import PUBLISHED, gguf_shapes

MANIFEST = json.loads(peer.MANIFEST.read_text(encoding="utf-8"))
# Billions, as llama-bench prints them for the published files.
PARAMETERS = {
    "qwen3-4b": 4.02,
    "qwen3moe-30b": 30.53,
    "gpt-oss-20b": 20.91,
    "qwen35moe-35b": 34.66,
    "qwen3next-80b": 79.67,
    "qwen35moe-122b": 122.11,
}


def peer_error(case, **rope_changes):
    model, _ = peer.CASES[case]
    module = loaded(model, seeded_weights(model), **rope_changes)
    wanted = logits(module, text(model, peer.LENGTH))[peer.POSITIONS]
    return row_errors(peer.stored_logits(case), wanted).max()


@pytest.mark.parametrize("case", peer.CASES)
def test_the_peer_agrees_with_transformers(tmp_path, measured, case):
    peer.write_case(tmp_path, case)
    assert peer.digest(tmp_path) == MANIFEST["sha256"][case], "run oracles.language_peer anew"
    error = peer_error(case, **({"truncate": True} if case == "gpt-oss" else {}))
    measured(f"{error:.1e}")
    assert error < 3e-3  # its cache is F16


def test_the_peer_rounds_the_ramp_of_gpt_oss(measured):
    error = peer_error("gpt-oss")
    measured(f"{error:.1e}")
    assert error > 5 * peer_error("gpt-oss", truncate=True)


@pytest.mark.parametrize("name", SMALL)
def test_the_headers_for_benchmarks_are_the_converters(name):
    tensors, _ = converted(SMALL[name], seeded_weights(SMALL[name]), Layout())
    assert {name: tensor.shape for name, tensor in tensors.items()} == gguf_shapes(SMALL[name])


@pytest.mark.parametrize("name", PUBLISHED)
def test_parameter_counts_are_the_published_ones(name):
    def count(shapes):
        return sum(map(math.prod, shapes.values()))

    assert round(count(gguf_shapes(PUBLISHED[name])) / 1e9, 2) == PARAMETERS[name]
    four_layers = replace(PUBLISHED[name], layers=4)
    assert count(gguf_shapes(four_layers)) == count(shapes(four_layers))


@pytest.mark.parametrize("name", [name for name, model in SMALL.items() if model.experts])
def test_routing_is_decisive_and_varied(name):
    model = SMALL[name]
    module = loaded(model, seeded_weights(model))
    output = module(torch.tensor([text(model, 300)]), output_router_logits=True, use_cache=False)
    assert len(output.router_logits) == model.layers
    for scores in output.router_logits:
        best, experts = scores.topk(model.chosen + 1)
        assert (best[:, -2] - best[:, -1]).min() > 0.1
        assert len(np.unique(experts[:, 0])) == model.experts
