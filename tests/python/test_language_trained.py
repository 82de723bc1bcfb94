"""A trained model, SmolLM2, answers as it does in transformers."""

import numpy as np
import pytest
import torch
import transformers

from language_runs import ModelFile, run_language, stepwise, worst_error
from oracles.language_gguf import Layout, write_model
from oracles.language_sizes import LanguageModel
from programs import CPU
from trained_models import smollm2

MODEL = LanguageModel("llama", 30, 576, 9, 3, 64, 1536, 49152, 8192, 1e5, 1e-5, is_tied=True)
# No token of its answer is a near tie, which rounding could decide.
QUESTION = "List the months of the year in order."
ANSWER_TOKENS = 24


@pytest.fixture(scope="module")
def folder():
    path = smollm2()
    module = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)
    return ModelFile(MODEL, path, module.requires_grad_(False))


@pytest.fixture(scope="module")
def gguf(folder, tmp_path_factory):
    weights = {name: values.numpy() for name, values in folder.module.named_parameters()}
    stem = tmp_path_factory.mktemp("trained") / "model"
    path, _ = write_model(stem, MODEL, weights, Layout("BF16"))
    yield ModelFile(MODEL, path, folder.module)
    path.unlink()


@pytest.fixture(scope="module")
def conversation(folder):
    """The prompt, the greedy answer, and the logits from which each of its tokens was chosen."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder.path)
    chat = [{"role": "user", "content": QUESTION}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    output = folder.module.generate(
        **inputs,
        max_new_tokens=ANSWER_TOKENS,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    prompt = inputs["input_ids"][0].tolist()
    answer = output.sequences[0, len(prompt) :].tolist()
    assert "2. February" in tokenizer.decode(answer)
    return prompt, answer, torch.cat(output.logits).numpy()


@pytest.mark.parametrize("source", ["folder", "gguf"])
def test_the_greedy_answer(request, device, measured, source):
    if device.is_slow or (device.backend == "cpu" and source == "gguf" and device != CPU):
        pytest.skip("135 million weights take long, so only the fast devices run them")
    prompt, answer, wanted = request.getfixturevalue("conversation")
    actions = stepwise(prompt + answer[:-1], len(prompt))
    rows, _ = run_language(device, request.getfixturevalue(source), *actions, context=512)
    error = worst_error(rows, wanted)
    measured(f"{error:.1e}")
    assert error < (5e-3 if device.is_f32 else 0.1)
    # If each token is the likeliest after those before it, greedy decoding gives them all.
    assert np.argmax(rows, axis=1).tolist() == answer
