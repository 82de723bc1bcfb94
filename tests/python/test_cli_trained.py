"""The commands and the public API on a trained model, SmolLM2."""

import json
import re
import subprocess

import pytest

from programs import BUILD, F32_CPU, run
from trained_models import smollm2

TEXT = """\
Pumice is a light, pale rock that forms when a volcano throws out lava that is rich in gas. As
the pressure falls, the gas comes out of the melt and blows it up into a foam, which cools so
quickly that the bubbles are frozen in place. The stone that is left holds so much air that it
often floats. After a large eruption at sea, rafts of it may drift for months, and carry small
plants and animals to distant shores. People have long ground it into a powder for polishing,
mixed it into concrete to make walls and domes lighter, and rubbed it on their heels. Gardeners
add it to soil, where it holds water and lets the roots breathe. It is found on every
continent, and is mined in open pits.
"""
# llama-perplexity 1.0.0 with -c 64, on that model as an F16 GGUF file; by add_bos_token.
PEER_PERPLEXITY = {False: (30.8474, 11.40720), True: (27.0745, 9.51096)}


@pytest.fixture(scope="module")
def folder():
    return smollm2()


def test_a_follow_up_is_understood_and_evaluates_only_new_tokens(folder):
    result = subprocess.run(
        [BUILD / "pumice", "chat", "-m", folder, "-dev", "none", "--temp", "0", "-n", "16"],
        input="What is the capital of France?\nAnd of Italy?\n",
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    first, second = result.stdout.splitlines()
    assert "Paris" in first and "Rome" in second
    counts = re.findall(r"Prompt: (\d+) tokens, (\d+) cached.* (\d+) tokens", result.stderr)
    (prompt, _, generated), (_, cached, _) = [map(int, found) for found in counts]
    assert cached == prompt + generated - 1  # the token that ends a reply is not evaluated


def test_conversations_in_one_batch_keep_apart_and_survive_a_cancelled_prompt(folder):
    capitals = {"France": "Paris", "the United Kingdom": "London", "Japan": "Tokyo"}
    questions = [f"What is the capital of {country}?" for country in capitals]
    chats = [json.dumps([{"role": "user", "content": question}]) for question in questions]
    result = run(BUILD / "run_replies", folder, 12, *chats)
    assert result.stderr == "cancelled\n" * len(chats)
    for answer, capital in zip(result.stdout.splitlines(), capitals.values(), strict=True):
        assert capital in answer


def perplexity(model, text, *flags):
    return run(BUILD / "pumice", "perplexity", "-m", model, "-f", text, *F32_CPU.flags(), *flags)


@pytest.mark.parametrize("adds_begin", [False, True])
def test_perplexity_is_the_peers(folder, tmp_path, measured, adds_begin):
    for path in folder.iterdir():
        if path.name != "tokenizer_config.json":
            (tmp_path / path.name).symlink_to(path)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (tmp_path / "tokenizer_config.json").write_text(
        json.dumps(config | {"add_bos_token": adds_begin})
    )
    (tmp_path / "text").write_text(TEXT)
    output = perplexity(tmp_path, tmp_path / "text", "-c", 64).stdout
    found = re.fullmatch(
        r"\[1\][\d.]+,\[2\]([\d.]+),\nFinal estimate: PPL = \1 \+/- (.+)\n", output
    )
    ours, peers = (float(found[1]), float(found[2])), PEER_PERPLEXITY[adds_begin]
    measured(f"{ours[0] / peers[0] - 1:+.2%}")
    assert ours == pytest.approx(peers, rel=0.001)


def test_perplexity_needs_two_contexts_of_text(folder, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    result = perplexity(folder, tmp_path / "text")
    assert result.returncode == 1 and "a context of 512 needs at least 1024" in result.stderr
