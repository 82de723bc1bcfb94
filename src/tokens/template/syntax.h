// A template as words, and as a tree.
#pragma once

#include "tokens/template/value.h"

typedef enum {
    LEXEME_END,
    LEXEME_TEXT, // outside the tags
    LEXEME_OPEN_PRINT,
    LEXEME_OPEN_BLOCK,
    LEXEME_CLOSE,
    LEXEME_NAME,
    LEXEME_SIGN,
    LEXEME_CONSTANT,
} lexeme_kind;

typedef struct {
    lexeme_kind kind;
    int line;
    text_span text;
    value constant;
} lexeme;

// Returns an array to free() that ends with LEXEME_END. Lines must end in "\n" alone.
lexeme *read_lexemes(text_span source, arena *pool, error *err);

// A node's parts are in the order given here. One in brackets may be NULL, and one in the plural
// is a chain.
typedef enum {
    NODE_CONSTANT,
    NODE_NAME,
    NODE_LIST,      // items
    NODE_TUPLE,     // items
    NODE_DICT,      // keys, values
    NODE_ATTRIBUTE, // owner
    NODE_ITEM,      // owner, key
    NODE_SLICE,     // owner, [start], [end], [step]
    NODE_CALL,      // function, arguments
    NODE_FILTER,    // subject, arguments
    NODE_TEST,      // subject, arguments
    NODE_KEYWORD,   // value: a named argument, or a macro's parameter and its [default]
    NODE_NOT,       // operand
    NODE_BINARY,    // left, right
    NODE_COMPARE,   // first, operands: each with the operation that leads to it
    NODE_OPERAND,   // value
    NODE_AND,       // left, right
    NODE_OR,        // left, right
    NODE_CHOICE,    // condition, value, [other value]
    NODE_CAPTURE,   // statements, whose output is its value

    NODE_PRINT,  // value
    NODE_IF,     // branches
    NODE_BRANCH, // [condition], statements
    NODE_FOR,    // target, items, [condition], statements, statements for no items
    NODE_SET,    // target, value
    NODE_MACRO,  // parameters, statements
    NODE_BREAK,
    NODE_CONTINUE,
} node_kind;

typedef struct node {
    node_kind kind;
    operation op;
    int line;
    value constant; // or the name, as a string
    struct node *part[5], *next;
} node;

static inline text_span name_of(const node *n) {
    return n->constant.text.span;
}

struct text_template {
    arena pool;
    const node *statements;
};

// After a failure the parser sees only the end, and hands out `spare` for every node.
typedef struct {
    const lexeme *next;
    arena *pool;
    error *err;
    int depth, loop_depth;
    node spare;
} parser;

typedef struct {
    node *first, *last;
} chain;

void chain_add(chain *c, node *n);
node *new_node(parser *p, node_kind kind, node *first, node *second);

// `word` is a name or a sign.
bool sees(const parser *p, const char *word);
bool sees_kind(const parser *p, lexeme_kind kind);
bool takes(parser *p, const char *word);
void expect_word(parser *p, const char *word);
void unexpected(parser *p, const char *wanted);
node *take_name(parser *p, node_kind kind);

// Counts a level of nesting, which the caller takes off `depth` again.
void descend(parser *p);

node *parse_expression(parser *p);
node *parse_condition(parser *p); // an expression without "if"
// One item, or a tuple without brackets.
node *parse_tuple(parser *p, node *(*parse_item)(parser *));
// Applies "name(arguments) | name ..." to `subject`.
node *parse_filters(parser *p, node *subject);
