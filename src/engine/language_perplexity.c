// Perplexity as llama-perplexity computes it: the text is cut into chunks of one context, and the
// second half of each is scored.
#include <math.h>
#include <stdlib.h>

#include "engine/language_model.h"

enum { LEAST_CONTEXT = 3 }; // that has a token to score

typedef struct {
    const int32_t *chunk;
    int vocabulary;
    int64_t count;
    double sum, sum_of_squares; // of the surprises, in nats
} score;

static void add_surprise(int index, const float *logits, void *context) {
    score *s = context;
    float highest = logits[0];
    for (int i = 1; i < s->vocabulary; i++)
        highest = MAX(highest, logits[i]);
    double total = 0;
    for (int i = 0; i < s->vocabulary; i++)
        total += expf(logits[i] - highest);
    double surprise = log(total) - (logits[s->chunk[index + 1]] - highest);
    s->count++;
    s->sum += surprise;
    s->sum_of_squares += surprise * surprise;
}

static void estimate(const score *s, pumice_perplexity_result *result) {
    double count = (double)s->count, mean = s->sum / count;
    double variance = s->sum_of_squares / count - mean * mean;
    result->value = exp(mean);
    result->uncertainty = count > 1 ? result->value * sqrt(MAX(variance, 0) / (count - 1)) : 0;
}

static void score_chunks(pumice_language_model *model, int32_t *tokens,
                         const pumice_perplexity_request *request, pumice_perplexity_result *result,
                         error *err) {
    int context = model->facts.context;
    token_conventions conventions = tokenizer_conventions(model->tokenizer);
    score s = {.vocabulary = session_describe(model->session).vocabulary};
    sequence *q = sequence_create(model->session, err);
    for (int32_t *chunk = tokens; q && result->done < result->chunks; chunk += context) {
        if (conventions.adds_begin)
            chunk[0] = conventions.begin_id;
        s.chunk = chunk;
        sequence_score(q, chunk, context - 1, context / 2, add_surprise, &s, err);
        if (!isfinite(s.sum))
            fail(err, "the logits of chunk %d are not all finite", result->done + 1);
        if (failed(err))
            break;
        result->done++;
        estimate(&s, result);
        if (request->progress)
            request->progress(result, request->context);
    }
    sequence_free(q);
}

pumice_perplexity_result pumice_perplexity(pumice_language_model *model,
                                           const pumice_perplexity_request *request, error *err) {
    pumice_perplexity_result result = {0};
    const tokenizer *t = language_tokenizer(model, err);
    if (!t)
        return result;
    size_t count = 0, context = (size_t)model->facts.context;
    require_range("the context", model->facts.context, LEAST_CONTEXT, INT32_MAX, err);
    encode_options options = {.with_begin = true, .is_literal = true};
    int32_t *tokens =
        tokenizer_encode_with(t, span_of(request->text ? request->text : ""), options, &count, err);
    if (count < 2 * context)
        fail(err, "the text has %zu tokens, and a context of %zu needs at least %zu", count,
             context, 2 * context);
    if (language_session(model, err)) {
        int whole = (int)(count / context);
        result.chunks = request->chunks > 0 ? MIN(request->chunks, whole) : whole;
        language_watch(model, request->should_stop, request->context);
        score_chunks(model, tokens, request, &result, err);
        language_watch(model, NULL, NULL);
    }
    free(tokens);
    return result;
}
