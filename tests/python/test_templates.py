"""The template interpreter against Jinja2."""

import random
import struct

import pytest

from chat_support import jinja, try_chat

VARIABLES = {
    "n": 7,
    "x": -2.5,
    "s": " Héllo, wörld 猫\n",
    "q": 'it\'s "a" \\ \t\x01\x7f\u00a0\u200b😀',
    "words": ["b", "A", "c", "a"],
    "numbers": [3, -1, 2],
    "nothing": None,
    "d": {"z": 1, "items": {"type": "string"}, "a": [1.0, None, True, {}, []], "é": "<&>"},
    "people": [{"name": "b", "age": 3}, {"name": "A", "age": 5, "pet": {"kind": "cat"}}],
}


def differences(templates, variables=VARIABLES):
    """And how many of the templates Jinja2 renders."""
    answers = try_chat([{"template": t, "variables": variables} for t in templates])
    wanted = [jinja(template, variables) for template in templates]
    wrong = [
        (template, want, answer)
        for template, want, answer in zip(templates, wanted, answers, strict=True)
        if want != (None if "error" in answer else answer["text"])
    ]
    return wrong[:8], sum(want is not None for want in wanted)


EXPRESSIONS = r"""
d, q, [q, "'", s], (1,), (), nothing, [absent]
d | tojson ~ q | tojson ~ q | tojson(ensure_ascii=true) ~ {1: 2, none: 3} | tojson
d | tojson(indent=2) ~ d | tojson(separators=(',', ':'), sort_keys=true) ~ d | tojson(indent=0)
d['items'], d.items() | list, d.keys() | list, d.values() | list, d.get('y', 2), d.get('y'), d.a.0
d.items is defined, d.absent is defined, s.title is defined, n.a is defined, nothing.a is defined
'a' "b" ~ '\x41\u732b\101\q\\\n\'' ~ 1_000 ~ 1e3 ~ 1.5E-7 ~ {'a': {'b': 1}}
-n | abs, 2 ** 3 ** 2, -2 ** 2, 1 + 2 * 3 ~ '' | length | string | length if false else 0, 7 // -2
1 < n <= 7 != 8, not n in [7], n not in [7], 0 or '' or [], 1 and 'a', 'a' if false
s.split(), s.split(None, 1), s.split('l'), s.split('l', 1), s.rsplit('l', 1), s.rsplit(None, 1)
s.strip(), s.lstrip(' H'), s.rstrip('猫\n'), s.replace('l', 'L', 2), 'ab'.replace('', '-')
s.startswith((' H', 'x')), s.endswith('x'), s.find('w'), s.count('l'), '-'.join(words)
s.title(), s.upper(), s | lower, s | capitalize, "o'b-c (d" | title, 'a\r\nb\n\nc'.splitlines()
'{} {{{}}}'.format(n, s), '{1}{a}'.format(1, 2, a=3), '%s%%%d' % (s, n), '%s' | format(d)
'a\n\nb\n' | indent, 'a\n\nb' | indent('>', true, true), s | replace('o', 0), s | trim | length
'12' | int, ' 1.9 ' | int, 'x' | int(4), x | int, '1e2' | float, nothing | float, n | float
absent | default(1), '' | default(1), '' | d(1, true), nothing | default(1), absent | length
words | sort, words | sort(true, true), people | sort(attribute='name'), words | unique | list
words | min, words | max, numbers | sum, people | sum('age'), words | first, s | last, [] | first
d | dictsort, d | items | list, absent | items | list, words | reverse | list, s | reverse
people | map(attribute='pet.kind', default='-') | list if false else words | map('upper') | join
people | map(attribute='pet', default=0) | list, people | join(', ', 'name'), s | list
people | selectattr('pet') | list, people | rejectattr('age', '>', 3) | list
numbers | select('odd') | list, words | reject('in', 'ab') | list, 1 if [] | select else 0
n is divisibleby 7, n is even, nothing is sameas none, true is number, 1 is true, d is sequence
range(3) | list, range(5, 0, -2) | list, dict(a=1), dict([('a', 1)]), namespace(d).z
words.index('c'), words.count('a'), words + numbers, words * 2, 2 * 'ab', (1, 2) < (1, 3)
strftime_now('%d %b %Y, %H:%M')
""".strip().splitlines()

STATEMENTS = [
    "{% for w in words %}{{ loop.index }}{{ loop.revindex0 }}{{ loop.previtem }}"
    "{{ loop.nextitem }}{{ loop.cycle('x', 'y') }}{{ loop.first }}{{ loop.last }}{% endfor %}",
    "{% for k, v in d.items() if k != 'z' %}{{ k }}{{ loop.length }}{% else %}-{% endfor %}",
    "{% for (a, b), c in [((1, 2), 3)] %}{{ a + b + c }}{% endfor %}{% set a, b = 'xy' %}{{ b }}",
    "{% for i in absent %}x{% else %}none{% endfor %}{% for c in s %}[{{ c }}]{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i == 3 %}{% break %}{% endif %}"
    "{{ i }}{% endfor %}{% for i in [1] %}{% break %}{% else %}else{% endfor %}",
    "{% set t = 1 %}{% for i in numbers %}{{ t }}{% set t = t + i %}{{ t }}{% endfor %}{{ t }}",
    "{% set ns = namespace(t=0) %}{% for i in numbers %}{% set ns.t = ns.t + i %}{% endfor %}"
    "{{ ns.t }}{% if true %}{% set u = 2 %}{% endif %}{{ u }}",
    "{% for a in words %}{% for b in numbers %}{{ loop.index }}{% endfor %}{{ loop.index }}"
    "{% endfor %}",
    "{% macro f(k, by=k + 1) %}{{ k }}{{ by }}{{ late }}{{ f(k - 1) if k }}{% endmacro %}"
    "{% set late = '.' %}{{ f(2, by=9) | length }}{{ f(1) }}",
    "{% macro f(a) %}{{ a is defined }}{{ i }}{% set n = 0 %}{% endmacro %}"
    "{% for i in [1] %}{{ f() }}{% endfor %}{{ n }}",
    "{% set t | upper | trim %} a{{ n }} {% endset %}{{ t }}{% filter lower %}AB{% endfilter %}",
    "a\r\n{% generation %}\r\nb\r{% endgeneration %}\r\nc\r\n",
    " {% raw %}\n{{ n }} {% if %}\n  {% endraw %}\n {%- raw -%} a {%- endraw %}",
    "{{ '}}' }}{{ '%}' }}{# {{ #}{ {",
]


def test_each_feature_gives_jinjas_text():
    templates = ["{{ " + expression + " }}" for expression in EXPRESSIONS] + STATEMENTS
    assert differences(templates) == ([], len(templates))


def test_floats_are_written_as_python_writes_them():
    rng = random.Random(1)
    reals = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(300)]
    reals = [real for real in reals if real - real == 0]
    reals += [digits * 10.0**power for power in range(-7, 19) for digits in (1, -1.25, 0.1 + 0.2)]
    assert differences(["{{ v }}{{ v | tojson }}"], {"v": [*reals, 0.0, -0.0]}) == ([], 1)


def test_white_space_around_tags_is_trimmed_as_in_jinja():
    rng = random.Random(2)

    def piece():
        text = "".join(rng.choices(["a", " ", "\t", "\n", "\n", "\u00a0"], k=rng.randrange(4)))
        left, right = rng.choices(["", "", "-", "+"], k=2)
        tags = [f"{{%{left} set a = 1 {right}%}}", f"{{#{left} c {right}#}}"]
        return text + rng.choice([*tags, f"{{{{{left} n {right.strip('+')}}}}}", ""])

    templates = ["".join(piece() for _ in range(4)) for _ in range(400)]
    assert differences(templates) == ([], len(templates))


ATOMS = "n x s q words numbers nothing d absent 0 1 2 -3 0.5 true false '' 'a' 'l' [] (1,2)".split()
FORMS = [
    *(f"(@ {sign} @)" for sign in "+ - * / // ~ == != < >= in and or".split()),
    *(f"(@ | {name})" for name in "length string trim tojson first list int upper join".split()),
    *(f"(@ is {name})" for name in "defined none string mapping iterable sequence number".split()),
    *["(@ if @ else @)", "(not @)", "(-@)", "[@, @]", "{'k': @}", "(@)[@]", "(@).z", "(n % @)"],
    *["(@)[@:]", "(@)[:@]", "s[@:@:@]", "words[@::-1]", "@ + @ * @", "@ ~ @ == @", "not @ or @"],
    *["(@ | default(@))", "(@ | sort)", "s.split(@)", "s.strip(@)"],
]


def test_generated_expressions_give_jinjas_text_or_fail_as_it_does():
    rng = random.Random(3)

    def expression(depth):
        if depth == 0 or rng.random() < 0.2:
            # Jinja2 folds constants by laxer rules than it runs by.
            return f"(n and {rng.choice(ATOMS)})"
        first, *rest = rng.choice(FORMS).split("@")
        return first + "".join(expression(depth - 1) + part for part in rest)

    templates = ["{{ " + expression(rng.randint(1, 3)) + " }}" for _ in range(1500)]
    wrong, rendered = differences(templates)
    assert wrong == [] and len(templates) / 3 < rendered < len(templates)


@pytest.mark.parametrize(
    "template, message",
    [
        ("\n{% if n %}\na", "line 3: expected 'endif' before the end of the template"),
        ("{% if n %}\n{% endfor %}", "line 2: expected 'endif', not 'endfor'"),
        ("\n\n{% endif %}", "line 3: 'endif' belongs to no open block"),
        ("\n{{ n \n\n", "line 2: a tag is never closed"),
        ("\n{{ 'a }}", "line 2: a string is never closed"),
        ("\n{# a", "line 2: a comment is never closed"),
        ("{{ n + }}", "line 1: expected an expression before the end of the tag"),
        ("{{ n ? 1 }}", "line 1: the character '?' cannot stand in a tag"),
        ("{{ '\\ud800' }}", "line 1: a string has an invalid escape"),
        ("{% include 'a' %}", "line 1: the tag 'include' is not supported"),
        ("{% break %}", "line 1: 'break' stands outside a loop"),
        ("\n{{ n | wordwrap }}", "line 2: the filter 'wordwrap' is not supported"),
        ("\n{{ absent.a }}", "line 2: 'absent' is undefined"),
        ("{{ words.append(1) }}", "line 1: 'append' is undefined"),
        ("{{ s + n }}", "line 1: a string and an integer cannot be operands of +"),
        ("{{ 2 ** 64 }}", "line 1: an integer passes 64 bits"),
        ("\n{{ raise_exception('no ' ~ n) }}", "line 2: no 7"),
    ],
)
def test_a_fault_is_named_with_its_line(template, message):
    assert try_chat([{"template": template, "variables": VARIABLES}])[0]["error"] == message


def growing(start, step, then=""):
    return (
        f"{{% set a = namespace(v={start}) %}}{{% for i in range(1000) %}}"
        f"{{% set a.v = {step} %}}{{% endfor %}}{then}"
    )


@pytest.mark.parametrize(
    "template, message",
    [
        ("{{ " + "(" * 5000 + ")" * 5000 + " }}", "too deeply"),
        ("{{ " + "not " * 5000 + "1 }}", "too deeply"),
        ("{{ " + "-" * 5000 + "1 }}", "too deeply"),
        ("{{ 1" + " + 1" * 5000 + " }}", "too deeply"),
        ("{% if 1 %}" * 5000, "too deeply"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"),
        (growing("1", "[a.v]", "{{ a.v | tojson }}"), "too deeply"),
        (growing("1", "[a.v]", "{{ a.v == a.v }}"), "too deeply"),
        (growing("1", "a", "{{ a }}"), "too deeply"),
        (growing("'a'", "a.v ~ a.v"), "too much time or memory"),
        ("{{ '' * 10 ** 15 }}", "too much time or memory"),
        ("{{ range(10 ** 9) }}", "more than 100000"),
        ("a" * (1 << 20 | 1), "longer than 1 MiB"),
    ],
    ids=lambda text: text[:24],
)
def test_a_template_is_bounded(template, message):
    assert message in try_chat([{"template": template}])[0]["error"]
