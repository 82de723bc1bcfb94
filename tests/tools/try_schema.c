// try_schema REQUESTS.json
// Answers each request of a JSON list with a line of JSON, which has "error" if it failed.
//   {"schema", "tools", "syntax", "must_call", "only_tool", "may_reason"} say what a reply is held
//   to "texts" gives "allowed": whether each may be a whole reply "seeds" gives "replies": what
//   random logits over Qwen's vocabulary come to, or null if too long
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "text/constraint.h"
#include "text/grammar/matcher.h"
#include "text/grammar/reply_grammar.h"
#include "text/tool_calls.h"
#include "tokens/parts.h"
#include "tokens/template.h"
#include "tokens/unicode.h"

enum { MOST_TOKENS = 300, SHIFTS = 1 << 16 };

typedef struct {
    tokenizer *t;
    token_index *index;
    float *noise; // each step's logits start somewhere else in it
    LIST(int32_t) closers;
} babbler;

// Tokens that bring a text nearer to its end, or that a careless parser would trip over.
static bool is_closer(text_span piece) {
    static const char *const words[] = {
        "\"",      "]",         "}",        "\",",          ",",           "\\",
        "\n",      "<think>",   "</think>", "</parameter>", "<tool_call>", "</tool_call>",
        "<|end|>", "<|im_end|>"};
    for (size_t i = 0; i < COUNT(words); i++)
        if (span_equals(piece, words[i]))
            return true;
    return false;
}

static babbler open_babbler(error *err) {
    babbler b = {.t = tokenizer_open(NULL, NULL, err)};
    if (!b.t)
        return b;
    b.t->tokens.items[tokenizer_added_id(b.t, "<|im_end|>")].ends_generation = true;
    tokenizer_add_token(b.t, span_of("</parameter>"), tokenizer_size(b.t), (added_kind){0}, err);
    tokenizer_add_token(b.t, span_of("<|end|>"), tokenizer_size(b.t),
                        (added_kind){.is_control = true}, err);
    b.index = token_index_create(b.t, err);
    b.noise = NEW(float, (size_t)tokenizer_size(b.t) + SHIFTS, err);
    random_source random = {1};
    for (int i = 0; b.noise && i < tokenizer_size(b.t) + SHIFTS; i++)
        b.noise[i] = random_bell(&random);
    for (int32_t token = 0; token < tokenizer_size(b.t); token++) {
        int32_t *added = is_closer(tokenizer_piece(b.t, token)) ? LIST_ADD(&b.closers, err) : NULL;
        if (added)
            *added = token;
    }
    return b;
}

static int32_t draw(babbler *b, token_sampler *s, constraint *c, random_source *random,
                    error *err) {
    float *logits = b->noise + random_below(random, SHIFTS), kept[32];
    for (size_t i = 0; i < b->closers.count; i++) {
        kept[i] = logits[b->closers.items[i]];
        logits[b->closers.items[i]] += random_below(random, 4) ? 0 : 8;
    }
    token_filter filter = constraint_filter(c);
    int32_t token = token_sampler_pick(s, logits, &filter, err);
    constraint_accept(c, token, err);
    for (size_t i = 0; i < b->closers.count; i++)
        logits[b->closers.items[i]] = kept[i];
    return token;
}

static json *text_of(text_span text, error *err) {
    return json_new_text(text.bytes, text.length, err);
}

static json *describe(reply_parts parts, error *err) {
    json *reply = json_new_object(err), *calls = json_new_list(err);
    json_put(reply, "answer", text_of(parts.answer, err), err);
    json_put(reply, "reasoning", text_of(parts.reasoning, err), err);
    for (int i = 0; i < parts.call_count; i++) {
        json *pair = json_new_list(err);
        json_append(pair, text_of(span_of(parts.calls[i].name), err), err);
        json_append(pair, text_of(span_of(parts.calls[i].arguments), err), err);
        json_append(calls, pair, err);
    }
    json_put(reply, "calls", calls, err);
    return reply;
}

static json *babble(babbler *b, const grammar *g, reply_format format, uint64_t seed, error *err) {
    token_sampling options = {1, 4, 1, 0, 1, .repeat_penalty = 1, .seed = seed};
    token_sampler *s = token_sampler_create(options, tokenizer_size(b->t), err);
    reply_parser *p = reply_parser_create(format, NULL, 0, err);
    constraint *c = constraint_create(g, b->index, p, err);
    random_source random = {seed};
    utf8_stream characters = {0};
    text_buffer text = {0};
    bool has_ended = false;
    for (int i = 0; i < MOST_TOKENS && !has_ended && !failed(err); i++) {
        int32_t token = draw(b, s, c, &random, err);
        has_ended = tokenizer_ends_generation(b->t, token);
        if (!has_ended)
            utf8_stream_add(&characters, tokenizer_piece(b->t, token), &text, err);
        has_ended = has_ended || constraint_is_done(c);
    }
    reply_parser_add(p, buffer_text(&text), err);
    reply_parser_finish(p, err);
    json *reply =
        has_ended && !failed(err) ? describe(reply_parser_parts(p), err) : json_share(NULL);
    free(text.items);
    constraint_free(c);
    reply_parser_free(p);
    token_sampler_free(s);
    return reply;
}

static json *judge(const grammar *g, const json *texts, error *err) {
    matcher *m = matcher_create(g, err);
    json *allowed = json_new_list(err);
    for (size_t i = 0; json_item(texts, i) && !failed(err); i++) {
        match after = matcher_after(m, matcher_now(m), json_span(json_item(texts, i)));
        json_append(allowed, json_new_flag(match_may_end(m, after)), err);
        matcher_advance(m, span_of(""));
    }
    matcher_free(m);
    return allowed;
}

static void answer(babbler *b, const json *request, error *fatal) {
    error err = {0};
    reply_demands demands = {json_member(request, "schema"),
                             json_flag(json_member(request, "must_call"), false),
                             json_text(json_member(request, "only_tool"))};
    reply_format format = {(reply_syntax)json_whole_number(json_member(request, "syntax"), 0),
                           .tools = json_member(request, "tools"),
                           .may_reason = json_flag(json_member(request, "may_reason"), false),
                           .is_json = demands.schema || demands.must_call};
    grammar *g = reply_grammar(format, demands, &err);
    json *result = json_new_object(fatal), *replies = json_new_list(fatal);
    const json *seeds = json_member(request, "seeds");
    for (size_t i = 0; g && json_item(seeds, i); i++)
        json_append(replies,
                    babble(b, g, format, (uint64_t)json_whole_number(json_item(seeds, i), 0), &err),
                    fatal);
    json_put(result, "replies", replies, fatal);
    if (g && !failed(&err))
        json_put(result, "allowed", judge(g, json_member(request, "texts"), &err), fatal);
    if (failed(&err))
        json_put(result, "error", text_of(span_of(err.message), fatal), fatal);
    text_buffer line = {0};
    buffer_add_json(&line, result, fatal);
    puts(buffer_text(&line).bytes);
    free(line.items);
    json_free(result);
    grammar_free(g);
}

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    error err = {0};
    json *requests = json_parse_file(argv[1], &err);
    babbler b = open_babbler(&err);
    for (size_t i = 0; json_item(requests, i) && !failed(&err); i++)
        answer(&b, json_item(requests, i), &err);
    if (failed(&err))
        fprintf(stderr, "error: %s\n", err.message);
    free(b.closers.items);
    free(b.noise);
    token_index_free(b.index);
    tokenizer_close(b.t);
    json_free(requests);
    return failed(&err);
}
