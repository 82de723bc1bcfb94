// Times a prompt and generation on random tokens, as llama-bench does.
#include <stdlib.h>

#include "base/clock.h"
#include "base/random.h"
#include "engine/kernel_times.h"
#include "engine/language_model.h"

typedef struct {
    session *session;
    sequence *sequence;
    int vocabulary, depth;
    int32_t *tokens; // of the depth, then of the prompt
    float *logits;
    random_source random;
} trial;

// Leaves the sequence with the depth alone, so that no timed token is ever found in the cache.
static void return_to_depth(trial *t, int prompt, error *err) {
    if (sequence_evaluate(t->sequence, t->tokens, t->depth, NULL, err) > 0)
        sequence_remember(t->sequence, err);
    for (int i = 0; i < prompt; i++)
        t->tokens[t->depth + i] = random_below(&t->random, t->vocabulary);
}

static double time_tokens(trial *t, int prompt, int generated, error *err) {
    double start = clock_seconds();
    if (prompt)
        sequence_evaluate(t->sequence, t->tokens, t->depth + prompt, t->logits, err);
    for (int i = 0; i < generated && !failed(err); i++) {
        int32_t token = random_below(&t->random, t->vocabulary);
        session_advance(t->session, &t->sequence, &token, 1, t->logits, err);
    }
    return clock_seconds() - start;
}

static double run_once(trial *t, int prompt, int generated, error *err) {
    return_to_depth(t, prompt, err);
    return time_tokens(t, prompt, generated, err);
}

static void add_steps(const step *steps, const double *seconds, size_t count, void *context) {
    kernel_times_add(context, steps, seconds, count);
}

// The whole is timed in a run of its own, since timing each step slows a GPU.
static void profile(trial *t, const char *name, int prompt, int generated,
                    const pumice_language_test *test, error *err) {
    kernel_times times = {.whole = {name, .calls = 1}};
    times.whole.seconds = run_once(t, prompt, generated, err);
    return_to_depth(t, prompt, err);
    session_time_steps(t->session, add_steps, &times);
    time_tokens(t, prompt, generated, err);
    session_time_steps(t->session, NULL, NULL);
    if (!failed(err))
        kernel_times_report(&times, test->profile, test->profile_context);
}

static void run_test(trial *t, const pumice_language_test *test, double *seconds, error *err) {
    for (int i = 0; i < test->depth; i++)
        t->tokens[i] = random_below(&t->random, t->vocabulary);
    if (test->warms_up)
        run_once(t, test->prompt, MIN(test->generated, 1), err);
    for (int i = 0; i < test->repeats && !failed(err); i++)
        seconds[i] = run_once(t, test->prompt, test->generated, err);
    if (test->profile && test->prompt)
        profile(t, "prompt", test->prompt, 0, test, err);
    if (test->profile && test->generated)
        profile(t, "token", 0, 1, test, err);
}

void pumice_language_bench(pumice_language_model *model, const pumice_language_test *test,
                           double *seconds, error *err) {
    require_range("the length of the prompt", test->prompt, 0, INT32_MAX, err);
    require_range("the number of generated tokens", test->generated, 0, INT32_MAX, err);
    require_range("the depth", test->depth, 0, INT32_MAX, err);
    if (failed(err))
        return;
    int64_t total = (int64_t)test->depth + test->prompt + test->generated;
    if (total > model->facts.context)
        fail(err, "the test's %lld tokens are more than the context of %d", (long long)total,
             model->facts.context);
    session *s = language_session(model, err);
    if (!s)
        return;
    if (!model->bench_sequence)
        model->bench_sequence = sequence_create(s, err);

    // Every test has the same seed, so a depth is the start of any greater one.
    trial t = {s, model->bench_sequence, session_describe(s).vocabulary, .depth = test->depth};
    t.tokens = NEW(int32_t, (size_t)total + 1, err);
    t.logits = NEW(float, (size_t)t.vocabulary, err);
    if (t.tokens && t.logits && t.sequence)
        run_test(&t, test, seconds, err);
    free(t.tokens);
    free(t.logits);
}
