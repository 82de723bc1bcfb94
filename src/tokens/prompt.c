#include "tokens/prompt.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define BREAK "BREAK"
#define EMPHASIS 1.1
// Long before this, the heaviest words are all that the model sees.
#define MAX_WEIGHT 1e6

// Round and square brackets nest independently of each other.
enum { ROUND, SQUARE, BRACKET_KINDS };

// What one pair of brackets encloses. Group 0 is the text outside all brackets.
typedef struct {
    int parent;
    double factor;
} group;

typedef struct {
    int groups[BRACKET_KINDS]; // the innermost of each kind
    int section;               // how many times BREAK came before
} position;

typedef struct {
    char *text;          // without brackets, weights and escapes
    position *positions; // of each byte
    size_t length;
    group *groups;
    int group_count;
    position here;
    int chunk; // the tokens of a chunk; 0 where BREAK is a word like any other
} parser;

static double limited(double factor) {
    return fmax(-MAX_WEIGHT, fmin(factor, MAX_WEIGHT));
}

static void keep_text(parser *p, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        p->text[p->length] = text[i];
        p->positions[p->length++] = p->here;
    }
}

static void open_group(parser *p, int kind, double factor) {
    p->groups[p->group_count] = (group){p->here.groups[kind], factor};
    p->here.groups[kind] = p->group_count++;
}

static void close_group(parser *p, int kind) {
    p->here.groups[kind] = p->groups[p->here.groups[kind]].parent;
}

// Reads ":1.25)" and returns its length, or 0 if `text` starts otherwise. strtod would depend on
// the locale, and take "nan" and "1e9".
static size_t read_weight(const char *text, double *factor) {
    if (*text != ':')
        return 0;
    const char *c = text + 1 + (text[1] == '-' || text[1] == '+');
    double value = 0, place = 1;
    bool has_digit = false;
    for (; *c >= '0' && *c <= '9'; c++, has_digit = true)
        value = value * 10 + (*c - '0');
    if (*c == '.')
        for (c++; *c >= '0' && *c <= '9'; c++, has_digit = true) {
            place /= 10;
            value += place * (*c - '0');
        }
    if (!has_digit || *c != ')')
        return 0;
    *factor = limited(text[1] == '-' ? -value : value);
    return (size_t)(c + 1 - text);
}

static bool is_word_byte(char byte) {
    return byte == '_' || (byte >= '0' && byte <= '9') ||
           ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

static bool is_break(const char *prompt, const char *text) {
    return strncmp(text, BREAK, strlen(BREAK)) == 0 && !is_word_byte(text[strlen(BREAK)]) &&
           (text == prompt || !is_word_byte(text[-1]));
}

// Takes one bracket, weight, escape or plain byte, and returns its length.
static size_t parse_next(parser *p, const char *text) {
    int round = p->here.groups[ROUND], square = p->here.groups[SQUARE];
    size_t weight_length = round ? read_weight(text, &p->groups[round].factor) : 0;
    if (weight_length) {
        close_group(p, ROUND);
        return weight_length;
    }
    if (text[0] == '\\' && text[1] && strchr("()[]\\", text[1])) {
        keep_text(p, text + 1, 1);
        return 2;
    }
    if (*text == '(')
        open_group(p, ROUND, EMPHASIS);
    else if (*text == '[')
        open_group(p, SQUARE, 1 / EMPHASIS);
    else if (*text == ')' && round)
        close_group(p, ROUND);
    else if (*text == ']' && square)
        close_group(p, SQUARE);
    else
        keep_text(p, text, 1);
    return 1;
}

static void parse(parser *p, const char *prompt) {
    for (const char *text = prompt; *text;) {
        bool breaks = p->chunk && is_break(prompt, text);
        p->here.section += breaks;
        text += breaks ? strlen(BREAK) : parse_next(p, text);
    }
    p->here = (position){0};
    // Parents come first, so one pass multiplies out any depth of nesting.
    for (int i = 1; i < p->group_count; i++)
        p->groups[i].factor = limited(p->groups[i].factor * p->groups[p->groups[i].parent].factor);
}

static float weight_at(const parser *p, size_t byte) {
    const int *groups = p->positions[byte].groups;
    return (float)limited(p->groups[groups[ROUND]].factor * p->groups[groups[SQUARE]].factor);
}

// `total` counts the tokens, kept or not.
static void add_token(prompt_tokens *tokens, size_t *total, int32_t id, float factor) {
    if (++*total > PUMICE_MAX_PROMPT_TOKENS)
        return;
    tokens->ids[tokens->count] = id;
    tokens->weights[tokens->count++] = factor;
}

// Each run of one weight and section is tokenised as a whole. Returns the count of tokens.
static size_t tokenize_runs(const tokenizer *t, const parser *p, prompt_tokens *tokens,
                            error *err) {
    size_t total = 0;
    for (size_t start = 0, end = 0; start < p->length && !failed(err); start = end) {
        float run_weight = weight_at(p, start);
        int section = p->positions[start].section;
        while (end < p->length && weight_at(p, end) == run_weight &&
               p->positions[end].section == section)
            end++;
        size_t count;
        int32_t *ids = tokenizer_encode(t, p->text + start, end - start, &count, err);
        for (size_t i = 0; i < count; i++)
            add_token(tokens, &total, ids[i], run_weight);
        bool ends_chunk = p->chunk && end < p->length && p->positions[end].section != section;
        while (ends_chunk && total % (size_t)p->chunk)
            add_token(tokens, &total, NO_TOKEN, 1);
        free(ids);
        error_prefix(err, "reading the prompt");
    }
    return total;
}

typedef struct {
    const char *before, *after;
    bool is_literal;
    int chunk;
} prompt_form;

static prompt_tokens tokenize_as(const tokenizer *t, const char *prompt, prompt_form form,
                                 error *err) {
    size_t length = strlen(prompt), capacity = strlen(form.before) + length + strlen(form.after);
    if (length > PUMICE_MAX_PROMPT_BYTES)
        fail(err, "the prompt has %zu bytes; the limit is %d", length, PUMICE_MAX_PROMPT_BYTES);
    parser p = {.text = NEW(char, capacity, err),
                .positions = NEW(position, capacity, err),
                .groups = NEW(group, length + 1, err),
                .chunk = form.chunk};
    prompt_tokens tokens = {.ids = NEW(int32_t, PUMICE_MAX_PROMPT_TOKENS, err),
                            .weights = NEW(float, PUMICE_MAX_PROMPT_TOKENS, err)};
    if (!failed(err)) {
        p.groups[p.group_count++].factor = 1;
        keep_text(&p, form.before, strlen(form.before));
        if (form.is_literal)
            keep_text(&p, prompt, length);
        else
            parse(&p, prompt);
        keep_text(&p, form.after, strlen(form.after));

        size_t total = tokenize_runs(t, &p, &tokens, err);
        if (total > PUMICE_MAX_PROMPT_TOKENS)
            fail(err, "the prompt makes %zu tokens with its template; the limit is %d", total,
                 PUMICE_MAX_PROMPT_TOKENS);
    }
    free(p.text);
    free(p.positions);
    free(p.groups);
    if (failed(err))
        prompt_tokens_free(&tokens);
    return tokens;
}

prompt_tokens prompt_tokenize(const tokenizer *t, const char *before, const char *prompt,
                              const char *after, bool is_literal, error *err) {
    return tokenize_as(t, prompt, (prompt_form){before, after, is_literal, .chunk = 0}, err);
}

prompt_tokens prompt_tokenize_chunks(const tokenizer *t, const char *prompt, bool is_literal,
                                     int chunk, error *err) {
    return tokenize_as(t, prompt, (prompt_form){"", "", is_literal, chunk}, err);
}

void prompt_tokens_free(prompt_tokens *tokens) {
    if (!tokens)
        return;
    free(tokens->ids);
    free(tokens->weights);
    *tokens = (prompt_tokens){0};
}

static double row_weight(const prompt_tokens *tokens, int row) {
    return row < tokens->count ? tokens->weights[row] : 1;
}

// stable-diffusion.cpp restores the mean. A mean near zero would make that factor huge or
// negative, so it is trusted only when it is close to the one that restores the RMS.
static double restoring_factor(const prompt_tokens *tokens, const float *states, int rows,
                               int cols) {
    double sum = 0, squares = 0, weighted_sum = 0, weighted_squares = 0;
    for (int row = 0; row < rows; row++) {
        double factor = row_weight(tokens, row);
        for (int col = 0; col < cols; col++) {
            double value = states[(size_t)row * cols + col];
            sum += value;
            squares += value * value;
            weighted_sum += factor * value;
            weighted_squares += factor * value * factor * value;
        }
    }
    double by_rms = weighted_squares > 0 ? sqrt(squares / weighted_squares) : 1;
    double by_mean = weighted_sum != 0 ? sum / weighted_sum : by_rms;
    return by_mean >= 0.8 * by_rms && by_mean <= 1.25 * by_rms ? by_mean : by_rms;
}

void prompt_apply_weights(const prompt_tokens *tokens, float *states, int rows, int cols) {
    bool is_weighted = false;
    for (int row = 0; row < rows; row++)
        is_weighted = is_weighted || row_weight(tokens, row) != 1;
    if (!is_weighted)
        return;
    double restore = restoring_factor(tokens, states, rows, cols);
    for (int row = 0; row < rows; row++) {
        double factor = row_weight(tokens, row) * restore;
        float *values = states + (size_t)row * cols;
        for (int col = 0; col < cols; col++)
            values[col] = (float)(values[col] * factor);
    }
}
