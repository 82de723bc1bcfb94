"""Replies that are held to a schema, against the jsonschema package."""

import json
import random
import re
from decimal import Decimal

import pytest
from jsonschema import Draft202012Validator

from programs import BUILD, run

RAW, THINK, JSON_CALLS, TAG_CALLS, BARE_CALLS, HARMONY = range(6)
NAMES = ["a", "b", "ab", 'q"\\', "é/~", "type", ""]
VALUES = [None, True, False, 0, 1, -2.5, 1.0, 1e30, "", "a", "é\n", [], [1], {"a": None}]
BOUNDS = [0, 1, -1, 7, 10, 99, 100, -250, 0.1, 0.25, -0.003, 19.99, 1e-9, 2**53, -(2**63), 1e300]
ATOMS = ["a", "é", '"', r"\\", r"\.", r"\d", r"\w", r"\s", r"\W", r"\S", r"\D", ".", "[a-c-]"]
ATOMS += [r"[^\w\s]", r"[^\Wa]", r"[\t\x01-\x05]", r"[\u07f0-\u0810]", "[😀-🙏]", "{"]


@pytest.fixture
def hold(tmp_path):
    def ask(requests):
        (tmp_path / "requests.json").write_text(json.dumps(requests))
        result = run(BUILD / "try_schema", tmp_path / "requests.json")
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.split("\n")[:-1]]

    return ask


def is_valid(schema, value, formats=None):
    return Draft202012Validator(schema, format_checker=formats).is_valid(value)


def some(rng, **keywords):
    return {key: value for key, value in keywords.items() if rng.random() < 0.45}


def random_pattern(rng, depth=0):
    def part():
        atom = rng.choice(ATOMS)
        if depth < 2 and rng.random() < 0.25:
            atom = f"(?:{random_pattern(rng, depth + 1)}|{random_pattern(rng, depth + 1)})"
        return atom + rng.choice(["", "", "?", "{2}", "{0,2}", "{1,3}?"] + ["*", "+"] * (depth > 1))

    return "".join(part() for _ in range(rng.randrange(1, 4)))


def random_number(rng):
    low, high = sorted(rng.choices(BOUNDS, k=2))
    lows, highs = ["minimum", "exclusiveMinimum"], ["maximum", "exclusiveMaximum"]
    bounds = some(rng, **{rng.choice(lows): low, rng.choice(highs): high})
    return {"type": rng.choice(["integer", "number"])} | bounds


def random_schema(rng, depth=0):
    def inner():
        return random_schema(rng, depth + 1)

    def members():
        properties = {name: inner() for name in rng.sample(NAMES, rng.randrange(4))}
        required = rng.sample([*properties, "z"], rng.randrange(len(properties) + 1))
        return some(rng, additionalProperties=inner()) | {
            "properties": properties,
            "required": required,
        }

    def counts(word):
        return some(rng, **{"min" + word: rng.randrange(3), "max" + word: rng.randrange(1, 6)})

    def tagged(tag):
        return {"type": "object", "properties": {"t": {"const": tag}, "v": inner()}} | {
            "required": ["t"]
        }

    leaves = [
        lambda: rng.choice([True, False, {}, {"type": ["null", "boolean"]}]),
        lambda: random_number(rng),
        lambda: {"type": "string"} | counts("Length"),
        lambda: {"pattern": f"^{random_pattern(rng)}" + rng.choice(["$", ""])} | counts("Length"),
        lambda: {"type": "string", "format": rng.choice(["date", "uuid", "ipv4", "ipv6", "email"])},
        lambda: {"enum": rng.sample(VALUES, 4)} | some(rng, type=["integer", "string"], minimum=1),
    ]
    branches = [
        lambda: {"type": "object"} | members(),
        lambda: {
            "type": "object",
            "additionalProperties": inner(),
            "propertyNames": counts("Length"),
        },
        lambda: (
            {"type": "array"} | some(rng, items=inner(), prefixItems=[inner()]) | counts("Items")
        ),
        lambda: {"anyOf": [inner(), inner()]} | some(rng, type=["object", "integer", "string"]),
        lambda: {"oneOf": rng.choice([[tagged(1), tagged("b")], [inner(), inner()]])},
        lambda: {"allOf": rng.choice([[members(), members()], [inner(), inner()]])},
        lambda: {"type": "array", "items": {"$ref": "#"}, "maxItems": 2},
    ]
    return rng.choice(leaves if depth > 2 else leaves + branches if depth else branches)()


def test_whatever_is_written_is_valid(hold, measured):
    rng = random.Random(1)
    schemas = [random_schema(rng) for _ in range(300)]
    results = hold([{"schema": s, "seeds": [3 * i, 3 * i + 1]} for i, s in enumerate(schemas)])
    checked = 0
    for schema, result in zip(schemas, results, strict=True):
        if "error" in result:
            assert re.search(
                'no value satisfies|"oneOf"|another one too|Names|beside', result["error"]
            )
        for reply in filter(None, result["replies"]):
            assert is_valid(schema, json.loads(reply["answer"])), (schema, reply)
            checked += 1
    measured(f"{checked} values")
    assert checked > 400


def test_a_number_is_allowed_just_if_it_is_in_range(hold):
    rng = random.Random(2)
    near = [
        Decimal(str(b)) + Decimal(d) for b in BOUNDS[:12] for d in ("0", "1", "-1", ".001", "-.01")
    ]
    texts = [f"{number.normalize():f}" for number in near] + ["123456789012"]
    schemas = [random_number(rng) for _ in range(200)]
    for schema, result in zip(
        schemas, hold([{"schema": s, "texts": texts} for s in schemas]), strict=True
    ):
        allowed = result.get("allowed", [False] * len(texts))
        assert allowed == [is_valid(schema, json.loads(text)) for text in texts], schema


def test_a_string_is_allowed_just_if_it_matches(hold):
    rng = random.Random(3)
    texts = ["".join(rng.choices('ab1 ."\\\t-{', k=rng.randrange(4))) for _ in range(150)]
    patterns = [rng.choice(["^", ""]) + random_pattern(rng) + "$" for _ in range(100)]
    schemas = [{"type": "string", "pattern": p, "maxLength": rng.choice([2, 9])} for p in patterns]
    quoted = [json.dumps(text) for text in texts]
    for schema, result in zip(
        schemas, hold([{"schema": s, "texts": quoted} for s in schemas]), strict=True
    ):
        allowed = result.get("allowed", [False] * len(texts))
        assert allowed == [is_valid(schema, text) for text in texts], schema


def test_any_json_is_allowed_as_people_lay_it_out_and_nothing_else(hold):
    value = {"a": [1, -2.5e-3, {"": None}, []], "é😀\n": {"b": [True, "\\/"]}, "c": {}}
    good = [json.dumps(value, indent=2), json.dumps(value, ensure_ascii=False), "7"]
    good.append(json.dumps(value, separators=(",", ":")))
    bad = ["", "[1,]", "{,}", "01", "1.", '"\n"', r'"\ud800"', r'"\x"', "[1] ", "nul", "[[]", "NaN"]
    [result] = hold([{"schema": {}, "texts": good + bad}])
    assert result["allowed"] == [True] * len(good) + [False] * len(bad)


FORMATS = [
    ("date", "2024-02-29", "2100-02-29"),
    ("time", "23:59:59.5+02:00", "24:00:00Z"),
    ("date-time", "2026-12-31T08:00:00Z", "2026-11-31T08:00:00Z"),
    ("duration", "P1Y2M3DT4H", "PT"),
    ("hostname", "www.example.org", "-a.org"),
    ("uri", "https://example.org/a%20b?c=d#e", "https://example.org/a b"),
    ("email", "a.b+c@example.org", "a@b"),
    ("ipv4", "192.0.2.255", "192.0.2.256"),
    ("ipv6", "2001:db8::1", "1::2::3"),
    ("uuid", "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
    ("unheard-of", "anything", None),
]


def test_formats(hold):
    checker = Draft202012Validator.FORMAT_CHECKER
    requests = [
        {
            "schema": {"type": "string", "format": name},
            "texts": list(map(json.dumps, texts)),
            "seeds": list(range(8)),
        }
        for name, *texts in FORMATS
    ]
    for request, result in zip(requests, hold(requests), strict=True):
        assert result["allowed"] == [True, False]
        for reply in filter(None, result["replies"]):
            assert is_valid(request["schema"], json.loads(reply["answer"]), checker)


def test_what_cannot_be_held_is_named(hold):
    deep = {"anyOf": [{"$ref": "#/$defs/two"}] * 2}
    cases = {
        '"not" at #/properties/a/items': {"properties": {"a": {"items": {"not": {}}}}},
        '"uniqueItems" at #/anyOf/1 ': {"anyOf": [{}, {"uniqueItems": True}]},
        '"multipleOf"': {"type": "integer", "multipleOf": 3},
        '"patternProperties"': {"patternProperties": {"a": {}}},
        '"oneOf"': {"oneOf": [{"type": "integer"}, {"type": "number"}]},
        '"pattern" at # cannot be held: it has a lookahead': {"pattern": "(?=a)"},
        "it has \\1": {"pattern": r"(a)\1"},
        '"$ref"': {"$ref": "other.json"},
        '"type"': {"type": "text"},
        '"required"': {"required": "a"},
        "in a circle": {"$defs": {"two": deep}} | deep,
        "no value satisfies it": {"properties": {"a": {"$ref": "#"}}, "required": ["a"]},
        "more than 1048576 states": {"pattern": "(((){9999}){9999}){9999}"},
        "too large": {"allOf": [{"anyOf": [{"type": "null"}] * 40}] * 9},
        "more than 4096 subschemas": {"prefixItems": [{"title": "a"}] * 5000},
    }
    for words, result in zip(cases, hold([{"schema": s} for s in cases.values()]), strict=True):
        assert words in result["error"] and result["error"].startswith("the schema: ")


def test_damaged_schemas_are_refused_or_held(hold):
    rng = random.Random(4)

    def damaged(value):
        if rng.random() < 0.08:
            return rng.choice([*VALUES, "(", "[a", "a{3,1}", "\\", "#/a/b", -1])
        if isinstance(value, dict):
            return {key: damaged(item) for key, item in value.items()}
        return [damaged(item) for item in value] if isinstance(value, list) else value

    results = hold([{"schema": damaged(random_schema(rng)), "seeds": [i]} for i in range(300)])
    answers = [reply["answer"] for result in results for reply in result["replies"] if reply]
    assert len([json.loads(answer) for answer in answers]) > 100
    assert all(result.get("error", "the schema").startswith("the schema") for result in results)


PARAMETERS = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "unit": {"enum": ["cm", "in"]},
        "sizes": {"type": "array", "items": {"type": "integer", "minimum": 1}, "maxItems": 2},
    },
    "required": ["text", "sizes"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "cut", "parameters": PARAMETERS, "strict": True}},
    {"name": "rest"},
]


@pytest.mark.parametrize("syntax", [JSON_CALLS, TAG_CALLS, BARE_CALLS, HARMONY])
def test_calls_and_answers_come_out_of_each_format(hold, syntax):
    common = {"syntax": syntax, "tools": TOOLS, "may_reason": True, "seeds": list(range(16))}
    forced, named, either = hold(
        [
            common | {"must_call": True},
            common | {"must_call": True, "only_tool": "cut"},
            common | {"schema": PARAMETERS, "seeds": list(range(40))},
        ]
    )
    for result, names in (forced, {"cut", "rest"}), (named, {"cut"}):
        replies = list(filter(None, result["replies"]))
        assert all(reply["calls"] and not reply["answer"] for reply in replies)
        assert {name for reply in replies for name, _ in reply["calls"]} == names
    replies = [r for result in (forced, named, either) for r in result["replies"] if r]
    assert any(reply["reasoning"] for reply in replies) and any(r["answer"] for r in replies)
    for reply in replies:
        for name, arguments in reply["calls"]:
            assert is_valid(PARAMETERS if name == "cut" else {"const": {}}, json.loads(arguments))
        assert reply["calls"] or is_valid(PARAMETERS, json.loads(reply["answer"]))


def test_a_strict_tool_leaves_text_free_and_holds_a_call(hold):
    call = 'Well <b>\n<tool_call>\n{"name": "cut", "arguments": %s}\n</tool_call>'
    texts = ["Just <text>.", call % '{"text": "a", "sizes": [1]}', call % '{"text": "a"}']
    loose = [{"name": "f", "parameters": {"properties": {"a": {"uniqueItems": True}}}}]
    free, lenient, strict = hold(
        [
            {"syntax": JSON_CALLS, "tools": TOOLS, "texts": texts},
            {"syntax": JSON_CALLS, "tools": loose, "must_call": True},
            {"syntax": JSON_CALLS, "tools": [loose[0] | {"strict": True}]},
        ]
    )
    assert free["allowed"] == [True, True, False] and "error" not in lenient
    assert strict["error"].startswith('tool 1: its parameters: "uniqueItems"')
