#include "text/reply.h"

#include <math.h>
#include <stdlib.h>

#include "tokens/unicode.h"

struct reply {
    const tokenizer *t;
    token_sampler *sampler;
    reply_parser *parser;
    utf8_stream characters;
    text_buffer piece;
    bool drops_space; // the one with which SentencePiece begins a text
    int most_tokens, context;
    reply_state state;
};

static token_sampler *create_sampler(const tokenizer *t, reply_options options, int vocabulary,
                                     error *err) {
    if (!options.ignores_end)
        return token_sampler_create(options.sampling, vocabulary, err);
    int count = MAX(options.sampling.bias_count, 0);
    token_bias *biases = NEW(token_bias, (size_t)count + (size_t)vocabulary, err);
    if (!biases)
        return NULL;
    for (int i = 0; i < count; i++)
        biases[i] = options.sampling.biases[i];
    for (int32_t token = 0; token < vocabulary; token++)
        if (tokenizer_ends_generation(t, token))
            biases[count++] = (token_bias){token, -INFINITY};
    options.sampling.biases = biases;
    options.sampling.bias_count = count;
    token_sampler *sampler = token_sampler_create(options.sampling, vocabulary, err);
    free(biases);
    return sampler;
}

// Whether `q` holds a start of the prompt that is longer than `least`, and nothing else.
static bool continues_past(const sequence *q, const text_prompt *prompt, int least) {
    int count;
    const int32_t *held = sequence_tokens(q, &count);
    return count > least && count < prompt->count &&
           memcmp(held, prompt->tokens, (size_t)count * sizeof *held) == 0;
}

// Templates rewrite a reply once it is history, so the next turn may share no more than what came
// before the generation prompt. Another try starts there too, and needs a token to evaluate.
static int evaluate_prompt(sequence *q, const text_prompt *prompt, bool is_recurrent, float *logits,
                           error *err) {
    int snapshot = MIN(prompt->history_count, prompt->count - 1), evaluated = 0;
    if (is_recurrent && snapshot > 0 && !continues_past(q, prompt, snapshot)) {
        evaluated = sequence_evaluate(q, prompt->tokens, snapshot, NULL, err);
        sequence_remember(q, err);
    }
    return evaluated + sequence_evaluate(q, prompt->tokens, prompt->count, logits, err);
}

void reply_check_prompt(const text_prompt *prompt, int context, error *err) {
    if (!prompt->count)
        fail(err, "the prompt is empty");
    if (prompt->count >= context)
        fail(err, "the prompt has %d tokens, which leave no room in a context of %d", prompt->count,
             context);
}

reply *reply_begin(const session *s, sequence *q, const tokenizer *t, const text_prompt *prompt,
                   reply_options options, float *logits, error *err) {
    if (failed(err))
        return NULL;
    session_facts facts = session_describe(s);
    reply_check_prompt(prompt, facts.context, err);
    reply *r = NEW(reply, 1, err);
    if (!r)
        return NULL;
    *r = (reply){.t = t, .most_tokens = options.most_tokens, .context = facts.context};
    r->drops_space = tokenizer_conventions(t).adds_space && prompt->format.syntax != SYNTAX_RAW;
    r->sampler = create_sampler(t, options, facts.vocabulary, err);
    r->parser = reply_parser_create(prompt->format, options.stops, options.stop_count, err);
    for (int i = 0; i < prompt->count; i++)
        token_sampler_accept(r->sampler, prompt->tokens[i], err);
    int evaluated = failed(err) ? 0 : evaluate_prompt(q, prompt, facts.is_recurrent, logits, err);
    if (failed(err)) {
        reply_free(r);
        return NULL;
    }
    r->state = (reply_state){.end = options.most_tokens ? REPLY_GOING : REPLY_REACHED_LIMIT,
                             .prompt_tokens = prompt->count,
                             .cached_tokens = MAX(prompt->count - evaluated, 0)};
    return r;
}

void reply_free(reply *r) {
    if (!r)
        return;
    token_sampler_free(r->sampler);
    reply_parser_free(r->parser);
    free(r->piece.items);
    free(r);
}

static void pass_on_piece(reply *r, error *err) {
    reply_parser_add(r->parser, buffer_text(&r->piece), err);
    buffer_drop_front(&r->piece, r->piece.count);
}

static void write_token(reply *r, int32_t token, error *err) {
    text_span bytes = tokenizer_piece(r->t, token);
    if (tokenizer_is_control(r->t, token) && !reply_parser_knows(r->parser, bytes))
        return;
    bytes = span_from(bytes, r->drops_space && span_starts_with(bytes, span_of(" ")));
    r->drops_space = false;
    utf8_stream_add(&r->characters, bytes, &r->piece, err);
    pass_on_piece(r, err);
}

static reply_end end_after(const reply *r, int32_t token) {
    if (tokenizer_ends_generation(r->t, token) || reply_parser_parts(r->parser).stop)
        return REPLY_STOPPED;
    if (r->state.generated_tokens == r->most_tokens)
        return REPLY_REACHED_LIMIT;
    return r->state.prompt_tokens + r->state.generated_tokens >= r->context ? REPLY_FILLED_CONTEXT
                                                                            : REPLY_GOING;
}

int32_t reply_next(reply *r, float *logits, error *err) {
    if (failed(err) || r->state.end != REPLY_GOING)
        return -1;
    int32_t token = token_sampler_pick(r->sampler, logits, err);
    token_sampler_accept(r->sampler, token, err);
    if (failed(err))
        return -1;
    r->state.generated_tokens++;
    if (!tokenizer_ends_generation(r->t, token))
        write_token(r, token, err);
    r->state.end = end_after(r, token);
    if (r->state.end == REPLY_GOING)
        return failed(err) ? -1 : token;

    utf8_stream_finish(&r->characters, &r->piece, err);
    pass_on_piece(r, err);
    reply_parser_finish(r->parser, err);
    if (r->state.end == REPLY_STOPPED && reply_parser_parts(r->parser).call_count)
        r->state.end = REPLY_CALLED_TOOLS;
    return -1;
}

reply_state reply_so_far(const reply *r) {
    reply_state state = r->state;
    state.parts = reply_parser_parts(r->parser);
    return state;
}
