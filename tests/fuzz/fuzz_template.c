// An input is a chat template.
#include "fuzz.h"
#include "tokens/template.h"
#include "tokens/unicode.h"

static const char *const seeds[] = {
    "{% for m in messages[::-1] if m.role != 'x' %}\n{{- loop.index ~ m.content | trim }}"
    "{% if loop.last %}{% break %}{% elif m.a is defined %}{{ m | tojson(indent=2) }}{% endif %}"
    "{% else %}{# c -#} {% endfor %}",
    "{% macro f(a, b=1.5e3) %}{{ f(a - 1) if a > 0 else b // 2 ** 3 % 5 }}{% endmacro %}{{ f(2) }}",
    "{% set n = namespace(a=[1, (2,)], b={'k': none}) %}{% set n.a, c = n.a + [3], 'x' * 2 %}{{ n "
    "}}",
    "{{ messages | selectattr('role', 'in', ['user']) | map(attribute='content') | sort | join }}",
    "{{ s.split('l', 1)[0].rsplit() }}{{ s.replace('', '\\u732b').title().lstrip(' -')[1:-1:2] }}",
    "{% set t | indent(2) %}{{ '{} {a}'.format(1, a=s) }}{{ '%s' % s }}{% endset %}{{ t | int }}",
    "{% raw %}{{{% endraw %}{{ strftime_now('%Y') }}{{ range(3) | unique | max }}{{ dict(a=1) | "
    "dictsort }}",
};

void add_seeds(void) {
    add_text_seeds(seeds, COUNT(seeds));
}

void try_input(const uint8_t *bytes, size_t size) {
    static const char variables[] =
        "{\"s\": \" H\\u00e9llo \\u732b\\n\", \"messages\": [{\"role\": \"user\", \"content\": "
        "\"a\"},"
        "{\"role\": \"tool\", \"content\": \"\", \"a\": [1, 0.5, true, null, {}]}]}";
    error err = {0};
    json *foreign = json_parse(variables, strlen(variables), &err);
    text_template *parsed = template_parse((text_span){(const char *)bytes, size}, &err);
    rendering result = template_render(parsed, (template_input){NULL, foreign, 1, 1 << 16}, &err);
    REQUIRE(failed(&err) == !result.text);
    if (result.text) {
        check_utf8((text_span){result.text, result.length}, &err);
        REQUIRE(!failed(&err));
    }
    rendering_free(&result);
    template_free(parsed);
    json_free(foreign);
}
