#include "text/reply.h"

#include <math.h>
#include <stdlib.h>

#include "tokens/unicode.h"

struct reply {
    const tokenizer *t;
    sequence *q;
    const text_prompt *prompt;
    reply_options options; // but for what it points to
    int context, vocabulary;
    int snapshot; // the number of tokens after which one is still to be taken, or 0
    int evaluated;

    token_sampler *sampler;
    constraint *constraint; // may be NULL
    float *plain_logits;    // as the model gave them, if tokens are scored
    LIST(pumice_reply_token) tokens;
    LIST(pumice_token_chance) alternatives;

    reply_parser *parser;
    utf8_stream characters;
    text_buffer piece;
    bool drops_space; // the one with which SentencePiece begins a text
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

void reply_check_prompt(const text_prompt *prompt, int context, error *err) {
    if (!prompt->count)
        fail(err, "the prompt is empty");
    if (prompt->count >= context)
        fail(err, "the prompt has %d tokens, which leave no room in a context of %d", prompt->count,
             context);
}

reply *reply_begin(const session *s, sequence *q, const tokenizer *t, const text_prompt *prompt,
                   reply_options options, error *err) {
    if (failed(err))
        return NULL;
    session_facts facts = session_describe(s);
    reply_check_prompt(prompt, facts.context, err);
    require_range("the number of alternatives", options.alternatives, 0, PUMICE_MAX_ALTERNATIVES,
                  err);
    reply *r = NEW(reply, 1, err);
    if (!r)
        return NULL;
    *r = (reply){t, q, prompt, options, facts.context, .vocabulary = facts.vocabulary};
    // Templates rewrite a reply once it is history, so the next turn may share no more than what
    // came before the generation prompt. Another try starts there too, and needs a token to
    // evaluate.
    r->snapshot = facts.is_recurrent ? MIN(prompt->history_count, prompt->count - 1) : 0;
    r->drops_space = tokenizer_conventions(t).adds_space && prompt->format.syntax != SYNTAX_RAW &&
                     !prompt->format.continues_answer;
    r->sampler = create_sampler(t, options, facts.vocabulary, err);
    r->parser = reply_parser_create(prompt->format, options.stops, options.stop_count, err);
    if (options.held_to)
        r->constraint = constraint_create(options.held_to, options.index, r->parser, err);
    if (options.scores_tokens || options.alternatives)
        r->plain_logits = NEW(float, (size_t)facts.vocabulary, err);
    for (int i = 0; i < prompt->count; i++)
        token_sampler_accept(r->sampler, prompt->tokens[i], err);
    r->state = (reply_state){.prompt_tokens = prompt->count};
    r->state.cached_tokens = sequence_reusable(q, prompt->tokens, prompt->count - 1);
    r->state.unread_tokens = prompt->count - r->state.cached_tokens;
    if (!failed(err))
        return r;
    reply_free(r);
    return NULL;
}

void reply_free(reply *r) {
    if (!r)
        return;
    token_sampler_free(r->sampler);
    constraint_free(r->constraint);
    reply_parser_free(r->parser);
    free(r->plain_logits);
    free(r->tokens.items);
    free(r->alternatives.items);
    free(r->piece.items);
    free(r);
}

bool reply_read(reply *r, int most, float *logits, error *err) {
    if (failed(err))
        return false;
    const int32_t *tokens = r->prompt->tokens;
    int count = r->prompt->count, start = sequence_reusable(r->q, tokens, count - 1);
    int end = start + MIN(most, count - start);
    if (r->snapshot && start <= r->snapshot && r->snapshot <= end) {
        r->evaluated += sequence_evaluate(r->q, tokens, r->snapshot, NULL, err);
        sequence_remember(r->q, err);
        r->snapshot = 0;
    }
    r->evaluated += sequence_evaluate(r->q, tokens, end, end == count ? logits : NULL, err);
    if (failed(err))
        return false;
    r->state.cached_tokens = MAX(end - r->evaluated, 0);
    r->state.unread_tokens = count - end;
    if (end == count && !r->options.most_tokens)
        r->state.end = REPLY_REACHED_LIMIT;
    return end == count;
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
    reply_parts parts = reply_parser_parts(r->parser);
    if (tokenizer_ends_generation(r->t, token) || parts.stop ||
        (r->options.calls_once && parts.call_count) ||
        (r->constraint && constraint_is_done(r->constraint)))
        return REPLY_STOPPED;
    if (r->state.generated_tokens == r->options.most_tokens)
        return REPLY_REACHED_LIMIT;
    return r->state.prompt_tokens + r->state.generated_tokens >= r->context ? REPLY_FILLED_CONTEXT
                                                                            : REPLY_GOING;
}

static int32_t draw(reply *r, float *logits, error *err) {
    if (r->plain_logits)
        memcpy(r->plain_logits, logits, (size_t)r->vocabulary * sizeof *logits);
    token_filter filter = r->constraint ? constraint_filter(r->constraint) : (token_filter){0};
    int32_t token = token_sampler_pick(r->sampler, logits, r->constraint ? &filter : NULL, err);
    token_sampler_accept(r->sampler, token, err);
    if (r->constraint)
        constraint_accept(r->constraint, token, err);
    return token;
}

static float score(reply *r, int32_t token, error *err) {
    pumice_token_chance likeliest[PUMICE_MAX_ALTERNATIVES];
    int count = r->options.alternatives;
    float offset = find_likeliest(r->plain_logits, r->vocabulary, likeliest, &count, err);
    for (int i = 0; i < r->options.alternatives; i++) {
        pumice_token_chance *added = LIST_ADD(&r->alternatives, err);
        if (added)
            *added = i < count ? likeliest[i] : (pumice_token_chance){-1, -INFINITY};
    }
    return r->plain_logits[token] - offset;
}

int32_t reply_next(reply *r, float *logits, error *err) {
    if (failed(err) || r->state.end != REPLY_GOING)
        return -1;
    int32_t token = draw(r, logits, err);
    pumice_reply_token *noted = failed(err) ? NULL : LIST_ADD(&r->tokens, err);
    if (!noted)
        return -1;
    reply_activity before = reply_parser_activity(r->parser);
    bool is_text = !tokenizer_ends_generation(r->t, token);
    if (is_text)
        write_token(r, token, err);
    reply_activity after = reply_parser_activity(r->parser);
    *noted = (pumice_reply_token){token, r->plain_logits ? score(r, token, err) : 0,
                                  is_text && before == WRITING_ANSWER && after == WRITING_ANSWER};
    r->state.generated_tokens++;
    r->state.reasoning_tokens += before == WRITING_REASONING || after == WRITING_REASONING;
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
    state.tokens = r->tokens.items;
    state.alternatives = r->alternatives.items;
    return state;
}
