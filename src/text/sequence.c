// Tokens to logits, evaluating only what a sequence does not hold yet. A sequence's tokens are the
// truth: if a device fails, or the model must move, everything else is made again from them.
#include <stdlib.h>
#include <string.h>

#include "text/session_parts.h"

enum { HEAD_ROWS = MAX_SEQUENCES_AT_ONCE };

sequence *sequence_create(session *s, error *err) {
    sequence *q = NEW(sequence, 1, err);
    sequence **entry = q ? LIST_ADD(&s->sequences, err) : NULL;
    if (!entry) {
        free(q);
        return NULL;
    }
    q->session = s;
    return *entry = q;
}

void sequence_free(sequence *q) {
    if (!q)
        return;
    session *s = q->session;
    sequence_drop_memory(q);
    for (size_t i = 0; i < s->sequences.count; i++)
        if (s->sequences.items[i] == q)
            s->sequences.items[i] = s->sequences.items[--s->sequences.count];
    for (int i = 0; i < MAX_PLAN_DEVICES; i++)
        free(q->on[i].pages.items);
    free(q->logits.values);
    free(q->tokens.items);
    free(q);
}

const int32_t *sequence_tokens(const sequence *q, int *count) {
    *count = (int)q->tokens.count;
    return q->tokens.items;
}

// `total` counts those that the sequence keeps too.
static void check_tokens(const session *s, const int32_t *tokens, int count, size_t total,
                         error *err) {
    if (total > (size_t)s->facts.context)
        fail(err, "%zu tokens are more than the context of %d", total, s->facts.context);
    for (int i = 0; i < count && !failed(err); i++)
        if (tokens[i] < 0 || tokens[i] >= s->facts.vocabulary)
            fail(err, "the token id %d is not in the model's vocabulary of %d", tokens[i],
                 s->facts.vocabulary);
}

static int shared_start(const sequence *q, const int32_t *tokens, int count) {
    int shared = 0;
    while (shared < MIN(count, (int)q->tokens.count) && tokens[shared] == q->tokens.items[shared])
        shared++;
    return shared;
}

int sequence_reusable(const sequence *q, const int32_t *tokens, int count) {
    return sequence_latest_point(q, shared_start(q, tokens, MIN(count, q->stored)));
}

static void replace_tokens(sequence *q, const int32_t *tokens, int count, error *err) {
    check_tokens(q->session, tokens, count, (size_t)count, err);
    if (failed(err) ||
        !list_reserve(&q->tokens.items, &q->tokens.capacity, (size_t)count, sizeof *tokens, err))
        return;
    sequence_cut(q, shared_start(q, tokens, count));
    q->used_at = ++q->session->calls;
    if (count)
        memmove(q->tokens.items, tokens, (size_t)count * sizeof *tokens);
    q->tokens.count = (size_t)count;
}

// Evaluates what is lacking of the first `count` tokens, the last one too if `logits` is wanted,
// and returns how many that were.
static int catch_up(sequence *q, int count, float *logits, error *err) {
    session *s = q->session;
    sequence_reserve(q, (int)q->tokens.count, err);
    if (failed(err))
        return 0;
    int start = sequence_rewind(q, MIN(q->stored, logits ? count - 1 : count), err);
    float *state = logits ? NEW(float, (size_t)s->embeddings->cols, err) : NULL;
    for (int first = start, rows; first < count && !failed(err); first += rows) {
        rows = MIN(count - first, s->facts.micro_batch);
        float *wanted = first + rows == count ? logits : NULL;
        if (rows == 1) {
            run_tokens(s, PASS_DECODE, &(token_row){q, first}, 1, 0, wanted, err);
            continue;
        }
        run_tokens(s, PASS_PROMPT, &(token_row){q, first}, rows, rows - 1, wanted ? state : NULL,
                   err);
        if (wanted && state)
            run_head(s, state, 1, wanted, err);
    }
    free(state);
    return count - start;
}

int sequence_evaluate(sequence *q, const int32_t *tokens, int count, float *logits, error *err) {
    session *s = q->session;
    if (count < (logits ? 1 : 0))
        fail(err, "there is no token to go on from");
    replace_tokens(q, tokens, count, err);
    const float *known = logits && !failed(err) ? sequence_known_logits(q, count) : NULL;
    if (known)
        memcpy(logits, known, (size_t)s->facts.vocabulary * sizeof(float));

    int evaluated = 0;
    for (int attempt = 1; !failed(err); attempt++) {
        evaluated = catch_up(q, count, known ? NULL : logits, err);
        if (!failed(err) || !session_recover(s, attempt, err))
            break;
    }
    if (logits && !known)
        keep_logits(s, &q->logits, count, logits, err);
    return evaluated;
}

static void append_tokens(session *s, sequence *const *sequences, const int32_t *tokens, int count,
                          error *err) {
    require_range("the number of sequences in a batch", count, 1, MAX_SEQUENCES_AT_ONCE, err);
    for (int i = 0; i < count && !failed(err); i++) {
        sequence *q = sequences[i];
        check_tokens(s, &tokens[i], 1, q->tokens.count + 1, err);
        list_reserve(&q->tokens.items, &q->tokens.capacity, q->tokens.count + 1, sizeof *tokens,
                     err);
        for (int j = 0; j < i; j++)
            if (sequences[j] == q)
                fail(err, "a sequence is in one batch twice");
    }
    for (int i = 0; i < count && !failed(err); i++)
        sequences[i]->tokens.items[sequences[i]->tokens.count++] = tokens[i];
}

void session_advance(session *s, sequence *const *sequences, const int32_t *tokens, int count,
                     float *logits, error *err) {
    append_tokens(s, sequences, tokens, count, err);
    s->calls++;
    for (int i = 0; i < count && !failed(err); i++)
        sequences[i]->used_at = s->calls;
    for (int attempt = 1; !failed(err); attempt++) {
        token_row rows[MAX_SEQUENCES_AT_ONCE];
        for (int i = 0; i < count; i++) {
            rows[i] = (token_row){sequences[i], (int)sequences[i]->tokens.count - 1};
            catch_up(sequences[i], rows[i].position, NULL, err);
        }
        run_tokens(s, PASS_DECODE, rows, count, 0, logits, err);
        if (!failed(err) || !session_recover(s, attempt, err))
            break;
    }
}

typedef struct {
    int next; // the first token that has not been reported
    logits_function *report;
    void *context;
    float *states, *logits;
} scoring;

static void score_batch(sequence *q, int first, int rows, scoring *to, error *err) {
    session *s = q->session;
    int end = first + rows, wanted = MIN(to->next, end);
    run_tokens(s, PASS_PROMPT, &(token_row){q, first}, rows, wanted - first,
               wanted < end ? to->states : NULL, err);
    while (to->next < end && !failed(err)) {
        int count = MIN(end - to->next, HEAD_ROWS);
        run_head(s, to->states + (size_t)(to->next - wanted) * (size_t)s->embeddings->cols, count,
                 to->logits, err);
        for (int i = 0; i < count && !failed(err); i++)
            to->report(to->next++, to->logits + (size_t)i * (size_t)s->facts.vocabulary,
                       to->context);
    }
}

void sequence_score(sequence *q, const int32_t *tokens, int count, int first,
                    logits_function *report, void *context, error *err) {
    session *s = q->session;
    int micro_batch = s->facts.micro_batch;
    replace_tokens(q, tokens, count, err);
    scoring to = {MAX(first, 0), report, context,
                  NEW(float, (size_t)micro_batch *(size_t)s->embeddings->cols, err),
                  NEW(float, HEAD_ROWS *(size_t)s->facts.vocabulary, err)};
    for (int attempt = 1; !failed(err); attempt++) {
        sequence_cut(q, 0);
        sequence_reserve(q, count, err);
        for (int done = 0; done < count && !failed(err); done += micro_batch)
            score_batch(q, done, MIN(count - done, micro_batch), &to, err);
        if (!failed(err) || !session_recover(s, attempt, err))
            break;
    }
    free(to.states);
    free(to.logits);
}
