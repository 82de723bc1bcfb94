// A template's statements.
#include <stdlib.h>

#include "tokens/template/syntax.h"
#include "tokens/unicode.h"

#define MAX_SOURCE_BYTES MIB

static node *parse_statements(parser *p);

static void close_tag(parser *p) {
    if (sees_kind(p, LEXEME_CLOSE))
        p->next++;
    else
        unexpected(p, "the end of the tag");
}

// Closes the tag in hand, and stops at the name of the tag that ends the block.
static node *parse_block(parser *p) {
    takes(p, ":");
    close_tag(p);
    descend(p);
    node *statements = parse_statements(p);
    p->depth--;
    return statements;
}

// A block that a loop around it cannot be left from.
static node *parse_closed_block(parser *p, const char *end) {
    int loop_depth = p->loop_depth;
    p->loop_depth = 0;
    node *statements = parse_block(p);
    p->loop_depth = loop_depth;
    expect_word(p, end);
    return statements;
}

static node *parse_if(parser *p) {
    chain branches = {0};
    do {
        node *condition = parse_tuple(p, parse_condition);
        chain_add(&branches, new_node(p, NODE_BRANCH, condition, parse_block(p)));
    } while (takes(p, "elif"));
    if (takes(p, "else"))
        chain_add(&branches, new_node(p, NODE_BRANCH, NULL, parse_block(p)));
    expect_word(p, "endif");
    return new_node(p, NODE_IF, branches.first, NULL);
}

static node *parse_target(parser *p) {
    if (takes(p, "(")) {
        descend(p);
        node *inner = parse_tuple(p, parse_target);
        p->depth--;
        expect_word(p, ")");
        return inner;
    }
    node *name = take_name(p, NODE_NAME);
    if (!takes(p, "."))
        return name;
    node *field = take_name(p, NODE_ATTRIBUTE);
    field->part[0] = name;
    return field;
}

static node *parse_for(parser *p) {
    node *n = new_node(p, NODE_FOR, parse_tuple(p, parse_target), NULL);
    expect_word(p, "in");
    n->part[1] = parse_tuple(p, parse_condition);
    n->part[2] = takes(p, "if") ? parse_expression(p) : NULL;
    p->loop_depth++;
    n->part[3] = parse_block(p);
    p->loop_depth--;
    n->part[4] = takes(p, "else") ? parse_block(p) : NULL;
    expect_word(p, "endfor");
    return n;
}

static node *parse_capture(parser *p, bool is_filtered, const char *end) {
    node *capture = new_node(p, NODE_CAPTURE, NULL, NULL);
    node *result = is_filtered ? parse_filters(p, capture) : capture;
    capture->part[0] = parse_closed_block(p, end);
    return result;
}

static node *parse_set(parser *p) {
    node *n = new_node(p, NODE_SET, parse_tuple(p, parse_target), NULL);
    n->part[1] = takes(p, "=") ? parse_tuple(p, parse_expression)
                               : parse_capture(p, takes(p, "|"), "endset");
    return n;
}

static node *parse_macro(parser *p) {
    node *n = take_name(p, NODE_MACRO);
    chain parameters = {0};
    expect_word(p, "(");
    while (!takes(p, ")") && !failed(p->err)) {
        if (parameters.first)
            expect_word(p, ",");
        chain_add(&parameters, take_name(p, NODE_KEYWORD));
        parameters.last->part[0] = takes(p, "=") ? parse_expression(p) : NULL;
    }
    n->part[0] = parameters.first;
    n->part[1] = parse_closed_block(p, "endmacro");
    return n;
}

static node *parse_filter_block(parser *p) {
    return new_node(p, NODE_PRINT, parse_capture(p, true, "endfilter"), NULL);
}

// It marks the assistant's words for training, and changes no text.
static node *parse_generation(parser *p) {
    return new_node(p, NODE_PRINT, parse_capture(p, false, "endgeneration"), NULL);
}

static node *parse_jump(parser *p) {
    if (!p->loop_depth)
        fail(p->err, "'%.*s' stands outside a loop", QUOTED(p->next[-1].text));
    return new_node(p, span_equals(p->next[-1].text, "break") ? NODE_BREAK : NODE_CONTINUE, NULL,
                    NULL);
}

static const struct {
    const char *name;
    node *(*parse)(parser *p);
} tags[] = {
    {"if", parse_if},
    {"for", parse_for},
    {"set", parse_set},
    {"macro", parse_macro},
    {"filter", parse_filter_block},
    {"generation", parse_generation},
    {"break", parse_jump},
    {"continue", parse_jump},
};

// NULL for a tag that ends a block.
static node *parse_tag(parser *p) {
    for (size_t i = 0; i < COUNT(tags); i++)
        if (takes(p, tags[i].name))
            return tags[i].parse(p);
    if (!sees_kind(p, LEXEME_NAME))
        unexpected(p, "the name of a tag");
    if (!sees(p, "elif") && !sees(p, "else") && !span_starts_with(p->next->text, span_of("end")))
        fail(p->err, "the tag '%.*s' is not supported", QUOTED(p->next->text));
    return NULL;
}

static node *parse_statements(parser *p) {
    chain statements = {0};
    while (!sees_kind(p, LEXEME_END)) {
        const lexeme *opener = p->next++;
        if (opener->kind == LEXEME_TEXT) {
            node *text = new_node(p, NODE_CONSTANT, NULL, NULL);
            text->constant = opener->constant;
            chain_add(&statements, new_node(p, NODE_PRINT, text, NULL));
            continue;
        }
        node *n = opener->kind == LEXEME_OPEN_BLOCK
                      ? parse_tag(p)
                      : new_node(p, NODE_PRINT, parse_tuple(p, parse_expression), NULL);
        if (!n)
            break;
        n->line = opener->line;
        close_tag(p);
        chain_add(&statements, n);
    }
    return statements.first;
}

// Without a byte order mark or the last line's end, and with "\n" for every other.
static text_span with_plain_lines(text_span source, arena *pool, error *err) {
    if (span_starts_with(source, span_of("\uFEFF")))
        source = span_from(source, strlen("\uFEFF"));
    char *bytes = arena_allocate(pool, source.length + 1, 1, err);
    size_t length = 0;
    for (size_t i = 0; bytes && i < source.length; i++) {
        bytes[length++] = (char)(source.bytes[i] == '\r' ? '\n' : source.bytes[i]);
        i += span_starts_with(span_from(source, i), span_of("\r\n"));
    }
    if (length && bytes[length - 1] == '\n')
        bytes[--length] = '\0';
    return (text_span){bytes, length};
}

text_template *template_parse(text_span source, error *err) {
    if (source.length > MAX_SOURCE_BYTES)
        fail(err, "it is longer than %.0f MiB", in_mib(MAX_SOURCE_BYTES));
    check_utf8(source, err);
    text_template *t = NEW(text_template, 1, err);
    if (!t)
        return NULL;
    lexeme *lexemes = read_lexemes(with_plain_lines(source, &t->pool, err), &t->pool, err);
    if (lexemes) {
        parser p = {.next = lexemes, .pool = &t->pool, .err = err};
        t->statements = parse_statements(&p);
        if (!sees_kind(&p, LEXEME_END))
            fail(err, "'%.*s' belongs to no open block", QUOTED(p.next->text));
        error_prefix(err, "line %d", p.next->line);
    }
    free(lexemes);
    if (!failed(err))
        return t;
    template_free(t);
    return NULL;
}

void template_free(text_template *t) {
    if (t)
        arena_free(&t->pool);
    free(t);
}
