"""Runs try_chat, and renders templates with Jinja2 as transformers sets it up."""

import json
import subprocess
import tempfile
from datetime import datetime
from pathlib import Path

import jinja2
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from programs import BUILD

NOW = 1_750_000_000


def run_try_chat(requests, model=None):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "requests.json"
        path.write_text(json.dumps([{"now": NOW} | request for request in requests]))
        command = [BUILD / "try_chat", path, *([model] if model else [])]
        return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)


def try_chat(requests, model=None):
    result = run_try_chat(requests, model)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.split("\n")[:-1]]


class Generation(Extension):
    tags = frozenset({"generation"})

    def parse(self, parser):
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body).set_lineno(line)


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols], optimized=False
)
JINJA.filters["tojson"] = tojson
JINJA.globals["raise_exception"] = raise_exception
JINJA.globals["strftime_now"] = datetime.fromtimestamp(NOW).strftime


def jinja(template, variables):
    """The text, or None after an error."""
    try:
        return JINJA.from_string(template).render(variables)
    except (
        jinja2.TemplateError,
        ArithmeticError,
        AttributeError,
        LookupError,
        SyntaxError,
        TypeError,
        ValueError,
    ):
        return None
