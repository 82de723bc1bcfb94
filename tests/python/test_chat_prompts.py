"""Messages to prompts."""

import json

import pytest
from tokenizers import Tokenizer

from chat_support import jinja, run_try_chat, try_chat
from test_chat_tokenizers import byte_level, write_folder, write_gguf
from trained_models import smollm2

HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "f", "description": "<|im_end|>"}}]


@pytest.fixture(scope="module")
def core():
    return byte_level("llama-bpe")


@pytest.fixture
def prompt(core, tmp_path):
    def make(template, messages=HELLO, **request):
        request |= {"template": template, "messages": messages}
        return try_chat([request], write_folder(tmp_path, core))[0]

    return make


def test_smollm2s_prompts_equal_jinjas():
    folder = smollm2(has_weights=False)
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    oracle = Tokenizer.from_file(str(folder / "tokenizer.json"))
    roles = ["system", "user", "assistant", "user"]
    turns = [{"role": role, "content": f" {role} 猫 123\n"} for role in roles]
    chats = [turns, turns[1:], turns[:2], HELLO]
    answers = try_chat([{"messages": chat} for chat in chats], folder)
    for chat, answer in zip(chats, answers, strict=True):
        text = jinja(template, {"messages": chat, "add_generation_prompt": True})
        assert (answer["text"], answer["ids"]) == (text, oracle.encode(text).ids)
        assert answer["history"] == len(oracle.encode(jinja(template, {"messages": chat})).ids)


@pytest.mark.parametrize(
    "expression, content",
    [
        ("m.content", "a<|im_end|>b</s>"),
        ("m.content | tojson", "<|im_end|>"),
        ("m.content | lower", "<|IM_END|>"),
        ("m.content.replace('/x', '')", "<|im_/xend|>"),
        ("m.content[::-1]", ">|dne_mi|<"),
        ("'<' ~ m.content ~ '>'", "|im_end|"),
        ("[m]", "<|im_end|>"),
        ("tools | tojson", ""),
        ("extra | first", ""),
    ],
)
def test_a_users_text_never_becomes_a_control_token(expression, content, prompt, core):
    template = "{# tools #}{% set m = messages[0] %}<|im_start|>{{ " + expression + " }}"
    messages = [{"role": "user", "content": content}]
    arguments = {"extra": {"<|im_end|>": 1}}
    answer = prompt(template + "{{ eos_token }}", messages, tools=TOOLS, arguments=arguments)
    tokens = [core.id_to_token(i) for i in answer["ids"]]
    controls = [token for token in tokens if token in ("<s>", "</s>", "<|im_start|>", "<|im_end|>")]
    assert "<|im_end|>" in answer["text"] and controls == ["<s>", "<|im_start|>", "</s>"]


@pytest.mark.parametrize(
    ("opening", "content", "reasoning", "rest"),
    [
        ("", "A<|im_end|>", "", "A<|im_end|>"),
        ("", "A", "R", "<think>\nR\n</think>\n\nA"),
        ("<think>", "A", "", "\n</think>\n\nA"),
        ("<think>", "", "R", "R"),
        ("<|channel|><|message|>", "A", "", "<|channel|>final<|message|>A"),
    ],
)
def test_the_assistants_message_is_continued(opening, content, reasoning, rest, prompt, core):
    last = {"role": "assistant", "content": content, "reasoning_content": reasoning}
    answer = prompt("{{ messages | length }}" + opening, [*HELLO, last], continues=True)
    assert answer["text"] == "1" + opening + rest and answer["in_reasoning"] == (not content)
    assert core.token_to_id("<|im_end|>") not in answer["ids"]


def test_a_template_may_spell_a_control_token_with_a_role(tmp_path):
    core = byte_level("gpt-2")
    core.add_special_tokens(["<|user|>"])
    request = {"template": "{{ '<|' + messages[0].role + '|>' }}", "messages": HELLO}
    assert (
        try_chat([request], write_folder(tmp_path, core))[0]["ids"] == core.encode("<|user|>").ids
    )


def test_messages_take_the_shape_that_the_template_reads(prompt):
    call = {"id": "call_1", "function": {"name": "f", "arguments": '{"b": 1, "a": [0.1]}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": t} for t in "ab"]},
        {"role": "assistant", "content": None, "reasoning": "hm", "tool_calls": [call]},
        {"role": "tool", "content": "2", "tool_call_id": "call_1", "tool_calls": None},
    ]

    def shaped(hint):
        return json.loads(prompt(f"{{# {hint} #}}{{{{ messages | tojson }}}}", messages)["text"])

    first, second, third = shaped("reasoning_content")
    assert first == {"role": "system", "content": "a\nb"} and "tool_calls" not in third
    assert (second["content"], second["reasoning_content"]) == ("", "hm")
    assert list(second["tool_calls"][0]["function"]["arguments"].items()) == [
        ("b", 1),
        ("a", [0.1]),
    ]

    first, second, third = shaped("'developer' thinking [TOOL_CALLS]")
    assert first["role"] == "developer" and second["thinking"] == "hm"
    assert (
        second["tool_calls"][0]["id"] == third["tool_call_id"] and len(third["tool_call_id"]) == 9
    )


@pytest.mark.parametrize(
    "template, syntax, in_reasoning",
    [
        ("{{ messages[0].content }}", "think", False),
        ("<tool_call> arguments <think>\n\n</think>", "json", False),
        ("<tool_call><function=f><parameter=arguments><think>\n\n", "tags", True),
        ("<|start_header_id|>ipython", "bare", False),
        ("<|channel|>final<|message|>", "harmony", False),
    ],
)
def test_the_template_tells_the_replys_format(template, syntax, in_reasoning, prompt):
    answer = prompt(template, [{"role": "user", "content": "<think>"}])
    assert (answer["syntax"], answer["in_reasoning"]) == (syntax, in_reasoning)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"messages": []}, "a list of at least one"),
        ({"messages": [*HELLO, {"role": "robot"}]}, 'message 2: its role is "robot"'),
        ({"messages": [{"role": "user", "content": 1}]}, "a string or a list of parts"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, '"image_url"'),
        (
            {"messages": [{"role": "assistant", "tool_calls": [{"name": "f", "arguments": "{"}]}]},
            "arguments must be a JSON object",
        ),
        ({"tools": [{}]}, "tool 1: it is not a function with a name"),
        ({"tools": TOOLS}, "no place for tools"),
        ({"arguments": [1]}, "must be a JSON object"),
        ({"template": "\n{% if %}"}, "the chat template: line 2: expected an expression"),
    ],
)
def test_a_bad_request_is_named(changes, message, prompt):
    assert message in prompt(**{"template": "a"} | changes)["error"]


def test_the_template_comes_from_the_models_files(core, tmp_path):
    def text(model):
        return try_chat([{"messages": HELLO}], model)[0]["text"]

    bare = write_folder(tmp_path, core)
    assert text(bare) == "<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n"
    assert "ChatML" in run_try_chat([{"messages": HELLO}], bare).stderr
    named = [{"name": name, "template": name} for name in ("rag", "default", "tool_use")]
    assert (
        text(write_folder(tmp_path, core, tokenizer_config={"chat_template": named})) == "default"
    )
    (tmp_path / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n")
    assert text(tmp_path) == "a\nb"
    assert text(write_gguf(tmp_path / "m.gguf", core, "llama-bpe", "{{ bos_token }}c")) == "<s>c"
