"""`pumice chat` through pipes and a terminal, on models whose replies are scripted."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

from programs import BUILD, run
from puppet import DENSE, HYBRID, START, TEMPLATE, write_puppet

SAMPLE = Path(__file__).parents[2] / "sample"
TIMINGS = re.compile(r"Prompt: (\d+) tokens, (\d+) cached, .* Generation: (\d+) tokens")
THINKER = ["<think>", "Hmm.", "</think>", "One", " two", " three."]
CALLER = ["<tool_call>", '{"name": "add", "arguments": {"a": 0.1}}', "</tool_call>"]
# Fails with what it was given.
SPY = "{{ raise_exception(%s | tojson) if messages | length == %d else '<|reply|>' }}"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PUMICE_MODELS", str(tmp_path))


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    return write_puppet(tmp_path_factory.mktemp("chat") / "thinker.gguf", THINKER)


def command(model, *flags):
    return [BUILD / "pumice", "chat", "-m", model, "-dev", "none", "-t", "1", *map(str, flags)]


def chat(model, *flags, typed="", status=0):
    typed = typed if isinstance(typed, bytes) else typed.encode()
    result = subprocess.run(command(model, *flags), input=typed, capture_output=True, timeout=60)
    assert result.returncode == status, result.stderr
    return result.stdout.decode(), result.stderr.decode()


def seen_by_template(model, *flags, typed="", what="messages", length=1):
    _, log = chat(model, "--chat-template", SPY % (what, length), *flags, typed=typed, status=1)
    return json.loads(re.search(r"\[ERROR\].*?([\[{].*[\]}])", log)[1])


def counts(log):
    return [tuple(map(int, found)) for found in TIMINGS.findall(log)]


def test_the_answer_alone_goes_to_standard_output(thinker):
    answer, log = chat(thinker, "-p", "Hi", "-st", typed="unread\n")
    assert answer == "One two three.\n"
    assert "\nHmm.\n" in log and "\033" not in log and len(counts(log)) == 1
    assert "\033[2mHmm.\033[0m" in chat(thinker, "-p", "Hi", "--color", "on")[1]
    assert counts(chat(thinker, "-p", "Hi", "--no-show-timings")[1]) == []


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        ("-n 5", "One two\n"),
        ("-n 0", ""),
        ("-r absent -r thr", "One two \n"),
        ("-l 6-inf -l 7+1", "One two\n"),
        ("-c 13", "One\n"),
    ],
)
def test_a_reply_ends_where_it_is_told_to(thinker, flags, answer):
    output, log = chat(thinker, "-p", "Hi", "--temp", 0, *flags.split())
    assert output == answer and ("context is full" in log) == ("-c" in flags)


def test_an_answer_is_held_to_a_schema(thinker):
    assert chat(thinker, "-p", "Hi", "-j", '{"enum": ["One two"]}')[0].strip() == '"One two"'
    Path("schema.json").write_text('{"not": {}}', encoding="utf-8-sig")
    assert '"not" at # cannot be' in chat(thinker, "-p", "Hi", "-jf", "schema.json", status=1)[1]


def test_raw_text_is_continued(thinker):
    assert chat(thinker, "-no-cnv", typed="Count: One\n")[0] == "Count: One two three.\n"
    assert chat(thinker, "-no-cnv", "--no-display-prompt", "-p", "One")[0] == " two three.\n"
    assert chat(thinker, "-no-cnv", "-cnv", "-p", "One")[0] == "One two three.\n"


def test_sampling_follows_the_seed_the_flags_and_the_file():
    model = write_puppet("hot.gguf", ["a", "b"], metadata={"general.sampling.temp": 100.0})
    flags = ["-p", "Hi", "-n", 12, "--ignore-eos", "--top-p", 1, "--min-p", 0]
    first, again, other = (chat(model, *flags, "-s", seed)[0] for seed in (1, 1, 2))
    assert first == again != other
    assert chat(model, *flags, "-s", 1, typed="/regen\n")[0] == first + other
    assert chat(model, "-p", "Hi", "--temp", 0)[0] == "ab\n"
    assert chat(model, "-p", "Hi", "--top-k", 1)[0] == "ab\n"


def test_control_characters_are_shown_as_signs():
    words = ["<think>", "\033]0;a\a", "</think>", "é\tb\033[2J", "\x9b1m\r\x7f\b", "\nc"]
    answer, log = chat(write_puppet("loud.gguf", words), "-p", "Hi")
    assert answer == "é\tb␛[2J�1m␡␈\nc\n" and "␛]0;a␇" in log


@pytest.mark.parametrize("model", [DENSE, HYBRID], ids=lambda model: model.architecture)
def test_later_turns_evaluate_only_what_is_new(model):
    path = write_puppet("model.gguf", ["Yes."], model)
    answers, log = chat(path, typed="Hello\n\nMore\n/regen\n/clear\nHello\n/exit\nUnread\n")
    assert answers == "Yes.\n" * 4
    first, second, again, anew = counts(log)
    assert first[1] == 0 and second[1] >= first[0] - 1 and second[0] > first[0]
    assert again[0] == second[0] and again[1] >= second[0] - 1 and anew[0] == first[0]


def test_the_history_that_the_template_sees(thinker):
    typed = "\ufeffone\\\r\ntwo\r\n/regen\r\n/usr/bin"
    assert seen_by_template(thinker, "-sys", r"Be\nbrief", typed=typed, length=4) == [
        {"role": "system", "content": r"Be\nbrief"},
        {"role": "user", "content": "one\ntwo"},
        {"role": "assistant", "content": "One two three.", "thinking": "Hmm."},
        {"role": "user", "content": "/usr/bin"},
    ]


@pytest.mark.parametrize(
    ("flags", "typed", "content"),
    [
        (["-p", r"a\tb\\n\x41\q"], "", "a\tb\\nA\\q"),
        (["-p", r"a\tb", "--no-escape"], "", r"a\tb"),
        (["-f", "prompt.txt"], "", "é\n\\n"),
        (["-st"], "/exit\r\nb\\\n", "/exit\nb\\"),
        (["-mli"], "a\n\nb\\\nc\n", "a\n\nb"),
    ],
)
def test_the_sources_of_a_message(thinker, flags, typed, content):
    Path("prompt.txt").write_text("é\r\n\\n\r\n", encoding="utf-16")
    assert seen_by_template(thinker, *flags, typed=typed)[0]["content"] == content


def test_the_templates_arguments(thinker):
    flags = ["--chat-template-kwargs", '{"a": 1}', "-rea", "off", "--reasoning-effort", "low"]
    what = "[a, enable_thinking, reasoning_effort]"
    assert seen_by_template(thinker, "-p", "Hi", *flags, what=what) == [1, False, "low"]


def test_a_tool_call_is_printed_and_the_next_line_is_its_result():
    Path("tools.json").write_text('[{"type": "function", "function": {"name": "add"}}]')
    flags = ["-p", "Add", "--tools", "tools.json"]
    output, _ = chat(write_puppet("caller.gguf", CALLER), *flags)
    assert json.loads(output) == {"name": "add", "arguments": {"a": 0.1}}

    spy = TEMPLATE.partition("{%")[0] + SPY % ("messages[1:]", 3)
    Path("spy.jinja").write_text(spy)
    _, log = chat(
        "caller.gguf", *flags, "--chat-template-file", "spy.jinja", typed="42\n", status=1
    )
    asked, result = json.loads(re.search(r"\[\{.*\}\]", log)[0])
    (call,) = asked["tool_calls"]
    assert call["function"] == json.loads(output)
    assert result.items() >= {"role": "tool", "content": "42", "tool_call_id": call["id"]}.items()


def rows_under(title):
    page = run(BUILD / "pumice", "--help-markdown").stdout
    section = page.partition(f"### {title}\n")[2].partition("\n### ")[0]
    rows = [row[2:].split(" | ") for row in section.splitlines() if row.startswith("| `")]
    assert rows
    return [(flag, row[1]) for row in rows for flag in re.findall("`(.+?)`", row[0])]


def test_flags_without_effect_are_named(thinker):
    rows = rows_under("Language flags without effect")
    values = {"": [], "[MODE]": ["off"]}
    words = [word for flag, value in rows for word in (flag, *values.get(value, ["1"]))]
    answer, log = chat(thinker, *words, "-fa", "-ngl", "all", "-cmoe", "-p", "Hi")
    assert answer == "One two three.\n"
    assert set(log.splitlines()[0].split()) >= {flag for flag, _ in rows}


def test_unbuilt_flags_are_refused_by_name_unless_neutral(thinker):
    neutral = []
    for flag, accepted in rows_under("Language flags that are not built yet"):
        log = chat(thinker, f"{flag}=7", status=1)[1]
        log = chat(thinker, flag, status=1)[1] if "takes no value" in log else log
        assert "not built yet" in log and flag in log
        neutral += [word for value in re.findall("`(.+?)`", accepted) for word in (flag, value)]
    assert chat(thinker, *neutral, "-p", "Hi")[0] == "One two three.\n"


@pytest.mark.parametrize(
    ("flags", "typed", "cause"),
    [
        ("-c 8", "A long message\n", "no room in a context of 8"),
        ("--chat-template {%if%}", "", "the chat template: line 1"),
        ("--chat-template chatml", "", "templates by name"),
        ("--chat-template-kwargs [1]", "", "takes a JSON object"),
        ("--tools /dev/null -p Hi", "", "the tools"),
        ("-f absent.txt", "", "cannot read absent.txt"),
        ("-p Hi -f absent.txt", "", "give one"),
        ("-no-cnv -sys Hi", "", "no system message"),
        ("-st", "", "the prompt is empty"),
        ("", b"caf\xe9\n", "not text in UTF-8"),
        ("", b"a\0b\n", "not text in UTF-8"),
        ("", "/read notes.txt\n", "not built yet"),
        ("-l 5", "", "as in 15043+1"),
        ("-l 9999+1 -p Hi", "", "9999"),
        ("-ngl many", "", "whole number"),
        ("-ctk q4_0", "", "f16 q8_0"),
        ("--top_k 3", "", "did you mean --top-k"),
        ("hello", "", "after -p"),
        ("-m klein-4b", "", "pumice image"),
        ("-m qwen3-4b", "", "pumice pull qwen3-4b"),
        ("-m absent", "", "qwen3-4b"),
    ],
)
def test_bad_usage_gets_one_message(thinker, flags, typed, cause):
    output, log = chat(thinker, "--log-level", "warn", *flags.split(), typed=typed, status=1)
    (message,) = log.splitlines()
    assert output == "" and cause in message


def test_bad_models_get_one_message():
    def message(model):
        return chat(model, "-p", "Hi", status=1)[1].splitlines()[-1]

    unknown = {"general.architecture": "mamba"}
    assert "architecture mamba" in message(write_puppet("a.gguf", ["a"], metadata=unknown))
    assert "holds no vocabulary" in message(write_puppet("b.gguf"))
    assert "the chat template" in message(write_puppet("c.gguf", ["a"], template="{% for %}"))
    assert "use 'pumice image'" in message(SAMPLE / "diffusion.gguf")


def test_a_language_model_is_sent_from_image_to_chat(thinker):
    for model in (thinker, write_puppet("hybrid.gguf", model=HYBRID), "qwen3-4b"):
        result = run(BUILD / "pumice", "-m", model, "-p", "a cat", "--backend", "cpu")
        assert result.returncode == 1 and "pumice chat -m" in result.stderr


class Terminal:
    def __init__(self, words):
        self.end, far_end = pty.openpty()
        self.process = subprocess.Popen(words, stdin=far_end, stdout=far_end, stderr=far_end)
        os.close(far_end)
        self.unread = b""

    def type(self, text):
        os.write(self.end, text.encode())

    def read_through(self, text):
        deadline = time.monotonic() + 30
        while text.encode() not in self.unread:
            assert select.select([self.end], [], [], max(deadline - time.monotonic(), 0))[0]
            self.unread += os.read(self.end, 65536)
        before, found, self.unread = self.unread.partition(text.encode())
        return (before + found).decode()


@pytest.fixture
def terminal():
    opened = []

    def open_terminal(*words):
        opened.append(Terminal(command(*words)))
        return opened[-1]

    yield open_terminal
    for screen in opened:
        screen.process.kill()
        screen.process.wait()
        os.close(screen.end)


def test_on_a_terminal_reasoning_is_dim_and_a_failed_turn_is_taken_back(thinker, terminal):
    screen = terminal(thinker, "-c", 40)
    screen.read_through("\n> ")
    screen.type("long " * 20 + "\n")
    assert "no room in a context of 40" in screen.read_through("\n> ")
    screen.type("Hi\n")
    shown = screen.read_through("\n> ")
    assert "\033[2mHmm.\033[0m\r\nOne two three.\r\n" in shown
    assert counts(shown)[0][0] == len("user:Hi;") + 1
    screen.type("\x04")
    assert screen.process.wait(30) == 0


def test_an_interrupt_ends_a_reply_and_outside_one_the_program(terminal):
    screen = terminal(write_puppet("endless.gguf", ["tick ", "tock "], loops=True), "-p", "Go")
    for _ in range(2):
        screen.read_through("tock ")
        screen.process.send_signal(signal.SIGINT)
        assert counts(screen.read_through("\n> "))
        screen.type("/regen\n")
    screen.read_through("tock ")
    screen.process.send_signal(signal.SIGINT)
    screen.read_through("\n> ")
    screen.process.send_signal(signal.SIGINT)
    assert screen.process.wait(30) == -signal.SIGINT


def test_a_reader_that_leaves_ends_an_endless_reply():
    model = write_puppet("endless.gguf", ["tick ", "tock "], loops=True)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command(model, "-no-cnv", "-p", START), **pipes) as process:
        assert b"tick tock" in process.stdout.read(40)
        process.stdout.close()
        assert process.wait(30) == -signal.SIGPIPE
