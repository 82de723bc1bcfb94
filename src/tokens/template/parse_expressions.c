// Expressions by recursive descent, with Jinja's precedences.
#include "tokens/template/syntax.h"

enum { MAX_NESTING = 100 };

void chain_add(chain *c, node *n) {
    *(c->last ? &c->last->next : &c->first) = n;
    c->last = n;
}

node *new_node(parser *p, node_kind kind, node *first, node *second) {
    node *n = ARENA_NEW(p->pool, node, 1, p->err);
    n = n ? n : &p->spare;
    *n = (node){.kind = kind, .line = p->next->line, .part = {first, second}};
    return n;
}

bool sees_kind(const parser *p, lexeme_kind kind) {
    return kind == (failed(p->err) ? LEXEME_END : p->next->kind);
}

bool sees(const parser *p, const char *word) {
    return (sees_kind(p, LEXEME_NAME) || sees_kind(p, LEXEME_SIGN)) &&
           span_equals(p->next->text, word);
}

static bool is_followed_by(const parser *p, const char *word) {
    return sees_kind(p, LEXEME_NAME) && p->next[1].kind != LEXEME_CONSTANT &&
           span_equals(p->next[1].text, word);
}

bool takes(parser *p, const char *word) {
    bool is_there = sees(p, word);
    p->next += is_there;
    return is_there;
}

void unexpected(parser *p, const char *wanted) {
    if (p->next->kind == LEXEME_END || p->next->kind == LEXEME_CLOSE)
        fail(p->err, "expected %s before the end of the %s", wanted,
             p->next->kind == LEXEME_END ? "template" : "tag");
    fail(p->err, "expected %s, not '%.*s'", wanted, QUOTED(p->next->text));
}

void expect_word(parser *p, const char *word) {
    if (!takes(p, word))
        unexpected(p, arena_format(p->pool, p->err, "'%s'", word));
}

node *take_name(parser *p, node_kind kind) {
    node *n = new_node(p, kind, NULL, NULL);
    if (sees_kind(p, LEXEME_NAME))
        n->constant = span_value(p->next++->text);
    else
        unexpected(p, "a name");
    return n;
}

void descend(parser *p) {
    if (++p->depth > MAX_NESTING)
        fail(p->err, "it nests too deeply");
}

static node *constant_node(parser *p, value constant) {
    node *n = new_node(p, NODE_CONSTANT, NULL, NULL);
    n->constant = constant;
    return n;
}

static node *binary_node(parser *p, operation op, node *left, node *right) {
    node *n = new_node(p, NODE_BINARY, left, right);
    n->op = op;
    return n;
}

// Passes the comma before an item, or the bracket after the last.
static bool has_more(parser *p, const chain *items, const char *closer) {
    if (items->first && !sees(p, closer))
        expect_word(p, ",");
    return !takes(p, closer) && !failed(p->err);
}

static node *parse_arguments(parser *p) {
    chain given = {0};
    expect_word(p, "(");
    while (has_more(p, &given, ")")) {
        node *keyword = is_followed_by(p, "=") ? take_name(p, NODE_KEYWORD) : NULL;
        if (keyword) {
            expect_word(p, "=");
            keyword->part[0] = parse_expression(p);
        }
        chain_add(&given, keyword ? keyword : parse_expression(p));
    }
    return given.first;
}

static node *parse_list(parser *p) {
    chain items = {0};
    while (has_more(p, &items, "]"))
        chain_add(&items, parse_expression(p));
    return new_node(p, NODE_LIST, items.first, NULL);
}

static node *parse_dict(parser *p) {
    chain keys = {0}, values = {0};
    while (has_more(p, &keys, "}")) {
        chain_add(&keys, parse_expression(p));
        expect_word(p, ":");
        chain_add(&values, parse_expression(p));
    }
    return new_node(p, NODE_DICT, keys.first, values.first);
}

// Strings that follow each other are one.
static node *parse_constant(parser *p) {
    const lexeme *first = p->next++;
    size_t length = first->constant.text.span.length;
    for (; first->constant.kind == STRING && sees_kind(p, LEXEME_CONSTANT) &&
           p->next->constant.kind == STRING;
         p->next++)
        length += p->next->constant.text.span.length;
    char *bytes = p->next > first + 1 ? arena_allocate(p->pool, length, 1, p->err) : NULL;
    if (!bytes)
        return constant_node(p, first->constant);
    for (size_t done = 0; first < p->next; first++) {
        text_span part = first->constant.text.span;
        memcpy(bytes + done, part.bytes, part.length);
        done += part.length;
    }
    return constant_node(p, span_value((text_span){bytes, length}));
}

static node *parse_primary(parser *p) {
    if (takes(p, "true") || takes(p, "True"))
        return constant_node(p, flag_value(true));
    if (takes(p, "false") || takes(p, "False"))
        return constant_node(p, flag_value(false));
    if (takes(p, "none") || takes(p, "None"))
        return constant_node(p, NONE_VALUE);
    if (sees_kind(p, LEXEME_NAME))
        return take_name(p, NODE_NAME);
    if (sees_kind(p, LEXEME_CONSTANT))
        return parse_constant(p);
    if (takes(p, "["))
        return parse_list(p);
    if (takes(p, "{"))
        return parse_dict(p);
    if (!takes(p, "("))
        unexpected(p, "an expression");
    if (failed(p->err))
        return &p->spare;
    node *inner =
        sees(p, ")") ? new_node(p, NODE_TUPLE, NULL, NULL) : parse_tuple(p, parse_expression);
    expect_word(p, ")");
    return inner;
}

static node *parse_subscript(parser *p, node *owner) {
    node *n = new_node(p, NODE_ITEM, owner, sees(p, ":") ? NULL : parse_expression(p));
    for (int i = 2; i <= 3 && takes(p, ":"); i++) {
        n->kind = NODE_SLICE;
        n->part[i] = sees(p, ":") || sees(p, "]") ? NULL : parse_expression(p);
    }
    expect_word(p, "]");
    return n;
}

static node *parse_attribute(parser *p, node *owner) {
    if (sees_kind(p, LEXEME_CONSTANT) && p->next->constant.kind == WHOLE)
        return new_node(p, NODE_ITEM, owner, parse_constant(p));
    node *n = take_name(p, NODE_ATTRIBUTE);
    n->part[0] = owner;
    return n;
}

static node *parse_postfixes(parser *p, node *n) {
    for (;;) {
        if (takes(p, "."))
            n = parse_attribute(p, n);
        else if (takes(p, "["))
            n = parse_subscript(p, n);
        else if (sees(p, "("))
            n = new_node(p, NODE_CALL, n, parse_arguments(p));
        else
            return n;
    }
}

node *parse_filters(parser *p, node *subject) {
    do {
        node *filter = take_name(p, NODE_FILTER);
        filter->part[0] = subject;
        filter->part[1] = sees(p, "(") ? parse_arguments(p) : NULL;
        subject = filter;
    } while (takes(p, "|"));
    return subject;
}

static node *parse_test(parser *p, node *subject) {
    bool is_negated = takes(p, "not");
    node *test = take_name(p, NODE_TEST);
    test->part[0] = subject;
    bool sees_word =
        sees_kind(p, LEXEME_NAME) && !sees(p, "else") && !sees(p, "or") && !sees(p, "and");
    if (sees(p, "("))
        test->part[1] = parse_arguments(p);
    else if (sees_word || sees_kind(p, LEXEME_CONSTANT) || sees(p, "[") || sees(p, "{"))
        test->part[1] = parse_postfixes(p, parse_primary(p));
    return is_negated ? new_node(p, NODE_NOT, test, NULL) : test;
}

// A sign binds more tightly than a filter.
static node *parse_signed(parser *p) {
    int sign = takes(p, "-") ? -1 : takes(p, "+");
    if (!sign)
        return parse_postfixes(p, parse_primary(p));
    descend(p);
    // Subtracting 0 refuses a string or a list, which the product would repeat.
    node *number = binary_node(p, SUBTRACT, parse_signed(p), constant_node(p, whole_value(0)));
    p->depth--;
    return binary_node(p, MULTIPLY, number, constant_node(p, whole_value(sign)));
}

static node *parse_filtered(parser *p) {
    for (node *n = parse_signed(p);;) {
        if (takes(p, "|"))
            n = parse_filters(p, n);
        else if (takes(p, "is"))
            n = parse_test(p, n);
        else
            return n;
    }
}

enum { COMPARING, ADDING, JOINING, MULTIPLYING, RAISING, LEVEL_COUNT };

static const struct {
    const char *sign;
    int level;
    operation op;
} operators[] = {
    {"==", COMPARING, EQUAL},
    {"!=", COMPARING, UNEQUAL},
    {"<", COMPARING, LESS},
    {"<=", COMPARING, AT_MOST},
    {">", COMPARING, GREATER},
    {">=", COMPARING, AT_LEAST},
    {"in", COMPARING, WITHIN},
    {"+", ADDING, ADD},
    {"-", ADDING, SUBTRACT},
    {"~", JOINING, JOIN},
    {"*", MULTIPLYING, MULTIPLY},
    {"/", MULTIPLYING, DIVIDE},
    {"//", MULTIPLYING, FLOOR_DIVIDE},
    {"%", MULTIPLYING, MODULO},
    {"**", RAISING, POWER},
};

static bool takes_operator(parser *p, int level, operation *op) {
    if (level == COMPARING && sees(p, "not") && is_followed_by(p, "in")) {
        p->next += 2;
        *op = NOT_WITHIN;
        return true;
    }
    for (size_t i = 0; i < COUNT(operators); i++) {
        *op = operators[i].op;
        if (operators[i].level == level && takes(p, operators[i].sign))
            return true;
    }
    return false;
}

static node *parse_binary(parser *p, int level) {
    if (level == LEVEL_COUNT)
        return parse_filtered(p);
    node *left = parse_binary(p, level + 1);
    for (operation op; takes_operator(p, level, &op);)
        left = binary_node(p, op, left, parse_binary(p, level + 1));
    return left;
}

static node *parse_comparison(parser *p) {
    node *first = parse_binary(p, ADDING);
    chain operands = {0};
    for (operation op; takes_operator(p, COMPARING, &op);) {
        chain_add(&operands, new_node(p, NODE_OPERAND, parse_binary(p, ADDING), NULL));
        operands.last->op = op;
    }
    return operands.first ? new_node(p, NODE_COMPARE, first, operands.first) : first;
}

static node *parse_not(parser *p) {
    descend(p);
    node *n = takes(p, "not") ? new_node(p, NODE_NOT, parse_not(p), NULL) : parse_comparison(p);
    p->depth--;
    return n;
}

static node *parse_and(parser *p) {
    node *left = parse_not(p);
    while (takes(p, "and"))
        left = new_node(p, NODE_AND, left, parse_not(p));
    return left;
}

node *parse_condition(parser *p) {
    node *left = parse_and(p);
    while (takes(p, "or"))
        left = new_node(p, NODE_OR, left, parse_and(p));
    return left;
}

node *parse_expression(parser *p) {
    node *n = parse_condition(p);
    while (takes(p, "if")) {
        n = new_node(p, NODE_CHOICE, parse_condition(p), n);
        descend(p);
        n->part[2] = takes(p, "else") ? parse_expression(p) : NULL;
        p->depth--;
    }
    return n;
}

node *parse_tuple(parser *p, node *(*parse_item)(parser *)) {
    node *first = parse_item(p);
    if (!sees(p, ","))
        return first;
    chain items = {first, first};
    while (takes(p, ",") && !sees(p, ")") && !sees(p, "in") && !sees_kind(p, LEXEME_CLOSE))
        chain_add(&items, parse_item(p));
    return new_node(p, NODE_TUPLE, items.first, NULL);
}
