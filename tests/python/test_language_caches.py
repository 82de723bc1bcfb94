"""However tokens reach a model, and wherever its layers are, the logits are transformers'."""

import numpy as np
import pytest

from language_runs import (
    advance,
    evaluate,
    remember,
    run_language,
    score,
    stepwise,
    tolerance,
    worst_error,
)
from oracles.language_models import SMALL, text

PAGE = 256
# Between them: RoPE on pairs, a window, sinks, experts, and a delta net with each order of heads.
MODELS = ["llama", "gpt-oss", "qwen3next", "qwen35moe"]


@pytest.fixture(params=MODELS)
def file(request, language_file):
    return language_file(SMALL[request.param])


@pytest.fixture
def check(device, measured):
    def check(rows, wanted, allowance=0.0):
        error = worst_error(rows, wanted)
        measured(f"{error:.1e}")
        assert error < tolerance(device) + allowance

    return check


@pytest.mark.parametrize("size", [1, 3, 8, 9, 64, 512])
def test_every_micro_batch(device, file, check, size):
    device.skip_if_software_unless(False)
    tokens = text(file.model, 77)
    check(run_language(device, file, score(tokens), micro_batch=size)[0], file.wanted(tokens))


@pytest.mark.parametrize("size", [100, 512])
def test_across_a_page(device, file, check, size):
    device.skip_if_software_unless(False)
    tokens = text(file.model, PAGE + 45)
    wanted = file.wanted(tokens)
    actions = [score(tokens, sequence=1), *stepwise(tokens[: PAGE + 2], PAGE - 2)]
    rows, _ = run_language(device, file, *actions, micro_batch=size)
    check(rows, np.concatenate([wanted, wanted[PAGE - 3 : PAGE + 2]]))


def test_a_conversation_evaluates_only_what_is_new(device, file, check):
    device.skip_if_software_unless(False)
    system, question, answer, follow_up, other_answer, edit = (
        text(file.model, length, f"part {length}") for length in (20, 11, 7, 13, 6, 12)
    )
    prompt = system + question
    turns = [
        system,
        prompt,
        prompt + answer,
        prompt + answer + follow_up,
        prompt + other_answer,
        prompt,  # to regenerate from its logits
        system + edit + answer,
        system[:9] + edit,  # from before anything that was remembered
    ]
    actions = [evaluate(turns[0]), remember(), evaluate(turns[1]), remember()]
    rows, counts = run_language(device, file, *actions, *map(evaluate, turns[2:]))
    check(rows, file.wanted_after(*turns))
    assert counts[:5] == [20, 11, 7, 13, 6]
    assert counts[5] <= 1
    assert counts[6:] == [12 + 7, 9 + 12 if file.model.is_hybrid else 12]


def test_going_back_over_a_page_and_over_generated_tokens(device, file, check):
    device.skip_if_software_unless(False)
    tokens, other = text(file.model, PAGE + 4), text(file.model, 9, "other")
    kept = tokens[: PAGE - 3]
    actions = [evaluate(kept), remember(), *stepwise(tokens, PAGE - 1), evaluate(kept + other)]
    rows, counts = run_language(device, file, *actions)
    check(rows[-2:], file.wanted_after(tokens, kept + other))
    assert counts == [len(kept), 2, len(other)]


@pytest.mark.parametrize("count", [3, 11])
def test_several_sequences_in_one_batch(device, file, check, count):
    device.skip_if_software_unless(False)
    lengths = [PAGE - 1, 1, *range(12, 10 + count)]
    texts = {5 * i: text(file.model, n + 3, f"text {i}") for i, n in enumerate(lengths)}
    wanted = {s: iter(file.wanted(tokens)[-4:]) for s, tokens in texts.items()}
    to_come = {s: iter(tokens[-3:]) for s, tokens in texts.items()}
    batches = [list(texts), list(texts)[:0:-1], list(texts)]  # one sits out, and the order changes
    actions = [evaluate(tokens[:-3], s) for s, tokens in texts.items()]
    actions += [advance({s: next(to_come[s]) for s in batch}) for batch in batches]
    rows, _ = run_language(device, file, *actions)
    check(rows, np.stack([next(wanted[s]) for batch in [texts, *batches] for s in batch]))


def test_a_q8_0_cache(device, file, check):
    device.skip_if_software_unless(False)
    tokens = text(file.model, PAGE + 9)
    actions = [score(tokens[:-3]), *stepwise(tokens, len(tokens) - 2)]
    rows, _ = run_language(device, file, *actions, cache="q8_0")
    check(rows, file.wanted(tokens), allowance=3e-2)
    assert not np.array_equal(rows, run_language(device, file, *actions, cache="f16")[0])


@pytest.mark.parametrize(
    "placement",
    [
        {"device_layers": 0},
        {"device_layers": 2},
        {"host_expert_layers": 1},
        {"device_layers": 3, "host_expert_layers": 3},
    ],
    ids=lambda placement: "-".join(f"{key}={value}" for key, value in placement.items()),
)
def test_layers_and_experts_on_the_host(device, file, measured, placement):
    if device.backend == "cpu" and not device.is_f32:
        pytest.skip("on the CPU all placements are one")
    is_in_sample = (device.tier, file.model.architecture) == ("plain", "qwen35moe")
    device.skip_if_software_unless(is_in_sample and len(placement) == 2)
    tokens = text(file.model, 77)
    actions = [score(tokens[:-3]), *stepwise(tokens, len(tokens) - 2)]
    error = worst_error(run_language(device, file, *actions, **placement)[0], file.wanted(tokens))
    measured(f"{error:.1e}")
    assert error < tolerance(device)


def test_the_same_bytes_run_after_run(device, language_file):
    device.skip_if_software_unless(False)
    file = language_file(SMALL["qwen35moe"])
    tokens = text(file.model, 77)
    first, second = (run_language(device, file, *stepwise(tokens, 74))[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
