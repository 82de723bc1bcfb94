"""The server's routes for language models, through the real clients."""

import json
import math
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Literal

import anthropic
import gguf
import numpy as np
import openai
import pydantic
import pytest

from programs import BUILD, F32_CPU
from puppet import DENSE, HYBRID, TEMPLATE, write_puppet
from server_support import serving, until
from trained_models import smollm2

CHAT = "/v1/chat/completions"
HI = [{"role": "user", "content": "Hi"}]
THINK = ["<think>", "Hmm.", "</think>"]
SCRIPTS = {
    "thinker": [*THINK, "One", " two", " three."],
    "caller": [
        *THINK,
        "Well.",
        "<tool_call>",
        '{"name": "add", "arguments": {"a": 1}}',
        "</tool_call>",
    ],
    "former": [*THINK, '{"a": 1', "0}"],
}
ADD = {
    "type": "object",
    "properties": {"a": {"type": "integer"}},
    "required": ["a"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": ADD}}]
SPY = (
    "{# tools, <tool_call>, arguments, reasoning_content, <think> #}"
    "{{ {'messages': messages, 'tools': tools, 'effort': reasoning_effort or none,"
    " 'thinks': enable_thinking is not false} | tojson }}<|reply|>"
)


class Sum(pydantic.BaseModel):
    a: int = pydantic.Field(ge=5, le=50)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("puppets")
    template = "{# <think> #}" + TEMPLATE
    for name, words in SCRIPTS.items():
        write_puppet(folder / f"{name}.gguf", words, template=template)
    write_puppet(folder / "endless.gguf", ["la", "di"], loops=True)
    write_puppet(folder / "spy.gguf", ["Yes."], template=SPY)
    write_puppet(folder / "mute.gguf")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder, "--temp", 0, "-t", 1, "-c", 400_000, "-np", 4, "-rea", "on") as server:
        yield server


def client_of(server):
    """It checks each answer against OpenAI's types."""
    return openai.OpenAI(
        base_url=server.url + "/v1", api_key="-", max_retries=0, _strict_response_validation=True
    )


@pytest.fixture(scope="module")
def client(server):
    with client_of(server) as client:
        yield client


@pytest.fixture(scope="module")
def claude(server):
    with anthropic.Anthropic(
        base_url=server.url, api_key="-", max_retries=0, _strict_response_validation=True
    ) as client:
        yield client


def events(server, path, body):
    lines = server.ask("POST", path, body | {"stream": True}).body.decode().split("\n\n")
    return [line.removeprefix("data: ") for line in lines[:-1]]


def test_a_chat_whole_and_streamed(client, server):
    answer = client.chat.completions.create(model="thinker", messages=HI)
    [choice] = answer.choices
    assert (choice.message.content, choice.message.reasoning_content) == ("One two three.", "Hmm.")
    assert choice.finish_reason == "stop" and answer.timings["predicted_n"] == 7
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (9, 16)
    assert answer.usage.completion_tokens_details.reasoning_tokens == 3

    *chunks, last = client.chat.completions.create(
        model="thinker", messages=HI, stream=True, stream_options={"include_usage": True}
    )
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(delta.content or "" for delta in deltas) == "One two three."
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == "Hmm."
    assert deltas[0].role == "assistant" and chunks[-1].choices[0].finish_reason == "stop"
    assert not last.choices and last.usage.prompt_tokens_details.cached_tokens == 9
    assert events(server, CHAT, {"model": "thinker", "messages": HI})[-1] == "[DONE]"


@pytest.mark.parametrize(
    ("fields", "content", "reason"),
    [
        ({"max_tokens": 5}, "One two", "length"),
        ({"max_completion_tokens": 0}, "", "length"),
        ({"stop": "thr"}, "One two ", "stop"),
        ({"logit_bias": {"6": -100, "7": 1}}, "One two", "stop"),
        ({"messages": [*HI, {"role": "assistant", "content": "So: One"}]}, " two three.", "stop"),
    ],
)
def test_where_a_reply_starts_and_ends(client, fields, content, reason):
    answer = client.chat.completions.create(**{"model": "thinker", "messages": HI} | fields, n=2)
    found = [(c.index, c.message.content, c.finish_reason) for c in answer.choices]
    assert found == [(0, content, reason), (1, content, reason)]


def test_log_probabilities_are_the_models_own(client):
    vocabulary, logit = len(SCRIPTS["thinker"]) + 2 + 257, 4 * math.sqrt(DENSE.width)
    asked = {"model": "thinker", "messages": HI, "logprobs": True, "top_logprobs": 2}
    scores = client.chat.completions.create(**asked, logit_bias={"7": 100, "1": 200}, max_tokens=0)
    assert scores.choices[0].logprobs.content == []
    with client.chat.completions.stream(**asked, presence_penalty=1) as stream:
        scores = stream.get_final_completion().choices[0].logprobs.content
    assert [bytes(score.bytes).decode() for score in scores] == ["One", " two", " three."]
    assert scores[0].logprob == pytest.approx(-vocabulary * math.exp(-logit), abs=1e-4)
    assert scores[0].top_logprobs[1].logprob == pytest.approx(-logit, rel=1e-2)


def test_tool_calls(client):
    asked = {"model": "caller", "messages": HI, "tools": TOOLS}
    whole = client.chat.completions.create(**asked).choices[0]
    with client.chat.completions.stream(**asked) as stream:
        streamed = stream.get_final_completion().choices[0]
    for choice in whole, streamed:
        [call] = choice.message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == ("add", {"a": 1})
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", "Well.")
    assert whole.message.tool_calls[0].id != streamed.message.tool_calls[0].id
    result = {"role": "tool", "tool_call_id": whole.message.tool_calls[0].id, "content": "1"}
    asked["messages"] = [*HI, whole.message, result]
    assert (
        not client.chat.completions.create(**asked, tool_choice="none")
        .choices[0]
        .message.tool_calls
    )


@pytest.mark.parametrize("wish", ["required", {"type": "function", "function": {"name": "Sum"}}])
def test_a_model_that_would_talk_is_made_to_call(client, wish):
    answer = client.chat.completions.parse(
        model="thinker",
        messages=HI,
        tools=[openai.pydantic_function_tool(Sum)],
        tool_choice=wish,
        parallel_tool_calls=False,
    )
    message = answer.choices[0].message
    [call] = message.tool_calls
    assert isinstance(call.function.parsed_arguments, Sum)
    assert (message.content, message.reasoning_content) == (None, "Hmm.")


def test_a_schema_holds_after_reasoning(client, claude):
    asked = {"model": "former", "messages": HI}
    message = client.chat.completions.parse(**asked, response_format=Sum).choices[0].message
    assert (message.parsed, message.reasoning_content) == (Sum(a=10), "Hmm.")
    assert client.responses.parse(model="former", input="Hi", text_format=Sum).output_parsed.a == 10
    assert claude.messages.parse(**asked, max_tokens=9, output_format=Sum).parsed_output.a == 10
    answer = client.chat.completions.create(
        model="thinker",
        messages=HI,
        response_format={"type": "json_object"},
        extra_body={"logit_bias": [["}", 1]]},
    )
    assert json.loads(answer.choices[0].message.content) == {}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(client, server):
    answer = client.completions.create(model="thinker", prompt=["One", " two"], echo=True)
    assert [choice.text for choice in answer.choices] == ["One two three.", " two three."]
    scores = client.completions.create(model="thinker", prompt=[4], logprobs=1).choices[0].logprobs
    assert scores.tokens == [" two", " three."] and list(scores.top_logprobs[0]) == [" two"]
    *parts, _ = events(server, "/v1/completions", {"model": "thinker", "prompt": "One"})
    assert "".join(json.loads(part)["choices"][0]["text"] for part in parts) == " two three."


def test_llama_servers_own_routes(server):
    def post(path, **body):
        return server.post(path, {"model": "thinker"} | body)

    done = post("/completion", prompt=["é", 4], stop=["ree"], n_probs=2, return_tokens=True)
    assert (done["content"], done["tokens"], done["prompt"]) == (" two th", [5, 6], "éOne")
    assert (done["stop_type"], done["stopping_word"], done["tokens_evaluated"]) == (
        "word",
        "ree",
        3,
    )
    assert len(done["completion_probabilities"][1]["top_logprobs"]) == 2
    for is_cached in True, False:
        again = post("/completion", prompt="éOne", n_predict=1, cache_prompt=is_cached)
        assert (again["timings"]["cache_n"], again["stop_type"]) == (3 * is_cached, "limit")
    parts = map(json.loads, events(server, "/completion", {"model": "thinker", "prompt": "One"}))
    *parts, last = parts
    assert "".join(part["content"] for part in parts) == " two three."
    assert (last["content"], last["stop"], last["stop_type"]) == ("", True, "eos")

    tokens = post("/tokenize", content="<|reply|>One é")["tokens"]
    assert (
        tokens[:2] == [0, 4] and post("/detokenize", tokens=tokens)["content"] == "<|reply|>One é"
    )
    assert 0 not in post("/tokenize", content="<|reply|>", parse_special=False)["tokens"]
    pieces = post("/tokenize", content="Oneé", with_pieces=True)["tokens"]
    assert [token["piece"] for token in pieces] == ["One", [0xC3], [0xA9]]
    assert post("/apply-template", messages=HI) == {"prompt": "user:Hi;<|reply|>"}
    props = server.get("/props?model=thinker")
    assert props["chat_template"].endswith(TEMPLATE) and props["total_slots"] == 4
    assert props["default_generation_settings"]["n_ctx"] == 400_000


def test_anthropics_messages(claude):
    asked = {"model": "caller", "messages": HI, "tools": [{"name": "add", "input_schema": ADD}]}
    with claude.messages.stream(**asked, max_tokens=99) as stream:
        streamed = stream.get_final_message()
    for message in streamed, claude.messages.create(**asked, max_tokens=99):
        thinking, text, call = message.content
        assert (thinking.thinking, text.text, call.input) == ("Hmm.", "Well.", {"a": 1})
        assert (message.stop_reason, message.usage.output_tokens) == ("tool_use", 8)
        assert message.usage.input_tokens + message.usage.cache_read_input_tokens == 9
    assert claude.messages.count_tokens(**asked).input_tokens == 9
    cut = claude.messages.create(model="thinker", messages=HI, max_tokens=9, stop_sequences=["two"])
    assert (cut.stop_reason, cut.stop_sequence) == ("stop_sequence", "two")
    with pytest.raises(anthropic.BadRequestError, match=r"messages\[0\].content\[0\].type"):
        claude.messages.count_tokens(
            model="spy", messages=[HI[0] | {"content": [{"type": "image"}]}]
        )


def test_openais_responses(client):
    tools = [{"type": "function", "name": "add", "parameters": ADD, "strict": False}]
    with client.responses.stream(model="caller", input="Hi", tools=tools) as stream:
        numbers = [event.sequence_number for event in stream]
        streamed = stream.get_final_response()
    assert numbers == list(range(len(numbers)))
    for response in streamed, client.responses.create(model="caller", input="Hi", tools=tools):
        reasoning, _, call = response.output
        assert (reasoning.content[0].text, response.output_text) == ("Hmm.", "Well.")
        assert (call.name, json.loads(call.arguments), response.status) == (
            "add",
            {"a": 1},
            "completed",
        )
    cut = client.responses.create(model="thinker", input="Hi", max_output_tokens=4)
    assert (cut.output_text, cut.incomplete_details.reason) == ("One", "max_output_tokens")


def test_each_dialect_gives_the_template_the_same_chat(server, client, claude):
    call = {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
    said = {"role": "assistant", "content": "Well.", "reasoning_content": "Hmm."}
    result = {"role": "tool", "content": "1", "tool_call_id": "c"}
    messages = [{"role": "system", "content": "A\nB"}, *HI, said | {"tool_calls": [call]}, result]
    chat = {"model": "spy", "messages": messages, "tools": TOOLS, "reasoning_effort": "none"}
    seen = json.loads(server.post("/apply-template", chat)["prompt"].removesuffix("<|reply|>"))
    assert not seen["thinks"] and seen["messages"][2]["reasoning_content"] == "Hmm."
    length = client.chat.completions.create(**chat).usage.prompt_tokens

    blocks = [{"type": "thinking", "thinking": "Hmm.", "signature": ""}]
    blocks += [{"type": "text", "text": "Well."}]
    blocks += [{"type": "tool_use", "id": "c", "name": "add", "input": {"a": 1}}]
    results = [{"type": "tool_result", "tool_use_id": "c", "content": "1"}]
    message = claude.messages.create(
        model="spy",
        max_tokens=9,
        system=[{"type": "text", "text": text} for text in "AB"],
        messages=[*HI, {"role": "assistant", "content": blocks}, HI[0] | {"content": results}],
        tools=[{"name": "add", "input_schema": ADD}],
        thinking={"type": "disabled"},
    )
    items = [{"role": "developer", "content": "B"}, *HI]
    items += [{"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hmm."}]}]
    items += [{"role": "assistant", "content": [{"type": "output_text", "text": "Well."}]}]
    items += [{"type": "function_call", "call_id": "c"} | call["function"]]
    items += [{"type": "function_call_output", "call_id": "c", "output": "1"}]
    response = client.responses.create(
        model="spy",
        instructions="A",
        input=items,
        tools=[{"type": "function", "name": "add", "parameters": ADD, "strict": False}],
        reasoning={"effort": "none"},
    )
    assert message.usage.input_tokens + message.usage.cache_read_input_tokens == length
    assert response.usage.input_tokens == length


def test_a_refusal_names_its_field(server):
    unheld = {"type": "json_schema", "json_schema": {"schema": {"items": {"not": {}}}}}
    cases = {
        "messages": {"messages": []},
        "messages[0].role": {"messages": [{"role": "king"}]},
        "messages[0].content[0].type": {"messages": [HI[0] | {"content": [{"type": "image_url"}]}]},
        "top_p": {"top_p": 2},
        "n": {"n": 65},
        "stop": {"stop": ["a"] * 65},
        "logit_bias": {"logit_bias": {"999999": 1}},
        "top_logprobs": {"logprobs": True, "top_logprobs": 21},
        "mirostat": {"mirostat": 2},
        "grammar": {"grammar": "root ::= 'a'"},
        "tools": {"tools": [{"type": "function"}]},
        "tool_choice": {"tools": TOOLS, "tool_choice": {"function": {"name": "absent"}}},
        "chat_template_kwargs": {"chat_template_kwargs": 1},
        "response_format.json_schema.schema": {"response_format": unheld},
    }
    for name, fields in cases.items():
        answer = server.ask("POST", CHAT, {"model": "thinker", "messages": HI} | fields)
        assert (answer.status, answer.json["error"]["param"]) == (400, name)
        assert answer.message.startswith(name)
    assert '"not" at #/items' in answer.message
    for length, words in (400_000, "exceed_context_size_error"), (9 << 20, "longer than the limit"):
        answer = server.ask("POST", "/completion", {"model": "thinker", "prompt": "a" * length})
        assert answer.status == 400 and words in answer.body.decode()
    assert server.ask("POST", CHAT, {"model": "mute", "messages": HI}).status == 400


def test_a_reply_that_fails_says_so_and_spares_the_others(client, server):
    with client.chat.completions.create(model="endless", messages=HI, stream=True) as going:
        body = {"prompt": "a", "json_schema": {"const": "xy"}, "logit_bias": [["y", False]]}
        answer = server.ask("POST", "/v1/completions", body | {"model": "endless"})
        assert answer.status == 500 and "keeps to the schema" in answer.message
        written = server.metric("pumice_chat_generated_tokens_total")
        until(lambda: server.metric("pumice_chat_generated_tokens_total") > written, "more tokens")
        assert next(going).choices
    until(lambda: not server.metric("pumice_chat_replies"), "the reply to stop")


def test_a_long_prompt_stalls_nobody_and_hanging_up_stops_any_reply(server, client):
    cancelled = server.metric("pumice_chat_cancelled_total")
    endless = {"model": "endless", "messages": HI}
    long = endless | {"messages": [HI[0] | {"content": "a" * 390_000}]}
    connections = [
        server.send("POST", CHAT, body) for body in (long, endless, endless | {"stream": True})
    ]
    until(lambda: server.metric("pumice_chat_replies") == 3, "three replies")
    assert (
        client.chat.completions.create(**endless, max_tokens=3).choices[0].message.content
        == "ladila"
    )
    connections.append(server.send("POST", CHAT, endless | {"n": 3}))
    until(lambda: server.metric("pumice_chat_waiting_replies") == 2, "two to wait for a slot")
    for connection in reversed(connections):
        connection.close()
    until(lambda: server.metric("pumice_chat_cancelled_total") == cancelled + 6, "all to stop", 10)
    assert server.metric("pumice_chat_replies") == server.metric("pumice_queue_requests") == 0


def test_two_models_that_are_both_held_write_at_once(server, client):
    client.chat.completions.create(model="thinker", messages=HI)
    with client.chat.completions.create(model="endless", messages=HI, stream=True):
        assert client.chat.completions.create(model="thinker", messages=HI, timeout=30).choices
    until(lambda: not server.metric("pumice_chat_replies"), "the reply to stop")


def test_a_model_that_is_not_held_waits_its_turn_and_stopping_ends_all(folder):
    with serving("-m", folder / "endless.gguf", "-m", folder / "thinker.gguf", "-t", 1) as server:
        asked = {"messages": HI, "temperature": 0}
        first = server.send("POST", CHAT, asked | {"model": "endless"})
        until(lambda: server.metric("pumice_chat_replies"), "the first reply")
        with closing(server.send("POST", CHAT, asked | {"model": "thinker"})) as second:
            until(lambda: server.metric("pumice_chat_waiting_replies"), "the second to wait")
            first.close()
            assert b"One two three." in second.getresponse().read()
        with client_of(server) as client, pytest.raises(openai.APIError, match="is stopping"):
            stream = client.chat.completions.create(**asked, model="endless", stream=True)
            server.process.terminate()
            list(stream)
        server.process.wait(60)


def test_a_chat_goes_on_during_a_picture(folder):
    with serving("-m", "sample", "-m", folder / "thinker.gguf", "-t", 1) as server:
        asked = {
            "width": 64,
            "height": 64,
            "batch_count": 16,
            "sample_params": {"sample_steps": 1000},
        }
        path = server.post("/sdcpp/v1/img_gen", asked)["poll_url"]
        until(lambda: (server.get(path).get("progress") or {}).get("step"), "the picture to start")
        answer = server.post(CHAT, {"messages": HI})
        assert answer["choices"][0]["message"]["content"] == "One two three."
        assert server.get(path)["status"] == "generating"
        server.post(path + "/cancel")


def command_line_answer(path, flags, *questions):
    words = [BUILD / "pumice", "chat", "-m", path, "--no-show-timings", *map(str, flags)]
    typed = "".join(question + "\n" for question in questions)
    return subprocess.run(
        words, input=typed, capture_output=True, encoding="utf-8", check=True
    ).stdout


@pytest.mark.parametrize("model", [DENSE, HYBRID], ids=lambda model: model.architecture)
def test_answers_are_the_command_lines_in_a_batch_and_from_a_cache(tmp_path, model):
    words = [f"w{i}_" for i in range(40)]
    path = write_puppet(tmp_path / "noise.gguf", words, model)
    rng = np.random.default_rng(1)
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        noise = rng.normal(0, 0.15, tensor.data.shape)
        tensor.data[:] = -abs(noise) if "ssm_a" in tensor.name else noise + ("norm" in tensor.name)
    biases = [word for token in range(1, 41) for word in ("-l", f"{token}+20")]
    flags = [*F32_CPU.flags(), "-t", 2, "-n", 8, *biases]
    questions = [f"{i}:" + "long " * (i % 3 * 20) for i in range(6)]

    def converse(index):
        asked = {"messages": [HI[0] | {"content": questions[index]}], "seed": index}
        first = server.post(CHAT, asked)
        asked["messages"] += [first["choices"][0]["message"], *HI]
        second = server.post(CHAT, asked | {"seed": index + 1})
        assert second["timings"]["cache_n"] >= first["usage"]["prompt_tokens"] - 1
        return "".join(
            answer["choices"][0]["message"]["content"] + "\n" for answer in (first, second)
        )

    with serving("-m", path, *flags) as server, ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(converse, range(6)))
        tries = server.post(CHAT, {"messages": HI, "seed": 7, "n": 6})["choices"]
        written = server.metric("pumice_chat_generated_tokens_total")
        assert server.metric("pumice_chat_batches_total") < written * 7 / 8
    assert len(set(answers)) == 6
    for i, answer in enumerate(answers):
        assert answer == command_line_answer(path, [*flags, "-s", i], questions[i], "Hi")
    alone = command_line_answer(path, [*flags, "-s", 7], "Hi", *["/regen"] * 5)
    assert [choice["message"]["content"] for choice in tries] == alone.split()


class City(pydantic.BaseModel):
    name: str = pydantic.Field(max_length=12)
    continent: Literal["Asia", "Europe"]
    millions: float = pydantic.Field(gt=0, lt=50)


def test_a_trained_model(folder):
    questions = [f"What is the capital of {country}?" for country in ("France", "Japan", "Peru")]
    flags = ["--backend", "cpu", "--temp", 0]

    def ask(question):
        messages = [HI[0] | {"content": question}]
        answer = client.chat.completions.create(model="any", messages=messages, max_tokens=9)
        return answer.choices[0].message.content

    models = ["-m", smollm2(), "-m", folder / "endless.gguf", "--alias", "any"]
    with serving(*models, *flags) as server, client_of(server) as client:
        alone = ask(questions[0])
        with client.chat.completions.create(model="endless", messages=HI, stream=True):
            assert ask(questions[0]) == alone  # a model in a folder is known to be held too
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(ask, questions))
        messages = [HI[0] | {"content": "Describe Paris in JSON."}]
        city = client.chat.completions.parse(model="any", messages=messages, response_format=City)
    assert city.choices[0].message.parsed.name == "Paris" and "Paris" in alone
    typed = [line for question in questions for line in (question, "/clear")]
    wanted = command_line_answer(smollm2(), [*flags, "-n", 9], *typed).splitlines()
    assert together == wanted and alone == wanted[0]
