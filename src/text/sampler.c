#include "text/sampler.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

// Logits are first looked at in blocks, without a branch, for one that beats the k-th best.
enum { BLOCK = 32 };

// Weights are summed in runs of this many.
enum { RUN = 256 };

typedef struct {
    int32_t token;
    float logit;
    float rank; // what a stage sorts by, highest first
} candidate;

struct token_sampler {
    token_sampling options;
    token_bias *biases;
    int vocabulary;
    random_source random;
    LIST(int32_t) history;
    int32_t *counts; // of each token in the window; zero between picks
    candidate *candidates;
    int count;
};

token_sampling token_sampling_defaults(void) {
    return (token_sampling){.temperature = 0.8F,
                            .top_k = 40,
                            .top_p = 0.95F,
                            .min_p = 0.05F,
                            .typical_p = 1,
                            .penalty_window = 64,
                            .repeat_penalty = 1};
}

static bool has_penalties(const token_sampling *o) {
    return o->penalty_window &&
           (o->repeat_penalty != 1 || o->presence_penalty != 0 || o->frequency_penalty != 0);
}

static int most_candidates(const token_sampling *o, int vocabulary) {
    if (o->temperature <= 0)
        return 1;
    return o->top_k > 0 ? MIN(o->top_k, vocabulary) : vocabulary;
}

static void check_options(const token_sampling *o, int vocabulary, error *err) {
    require_range("the vocabulary", vocabulary, 1, INT32_MAX, err);
    require_range("the temperature", o->temperature, -1e6, 1e6, err);
    require_range("top-p", o->top_p, 0, 1, err);
    require_range("min-p", o->min_p, 0, 1, err);
    require_range("typical-p", o->typical_p, 0, 1, err);
    require_range("the penalties' window", o->penalty_window, -1, INT32_MAX, err);
    require_range("the repeat penalty", o->repeat_penalty, 1e-3, 1e3, err);
    require_range("the presence penalty", o->presence_penalty, -1e3, 1e3, err);
    require_range("the frequency penalty", o->frequency_penalty, -1e3, 1e3, err);
    require_range("the number of biases", o->bias_count, 0, INT32_MAX, err);
    for (int i = 0; i < o->bias_count; i++) {
        require_range("a biased token", o->biases[i].token, 0, vocabulary - 1, err);
        require_range("a token's bias", o->biases[i].bias, -INFINITY, 1e30, err);
    }
}

token_sampler *token_sampler_create(token_sampling options, int vocabulary, error *err) {
    check_options(&options, vocabulary, err);
    token_sampler *s = NEW(token_sampler, 1, err);
    if (!s)
        return NULL;
    *s = (token_sampler){.options = options, .vocabulary = vocabulary, .random = {options.seed}};
    s->biases = NEW(token_bias, (size_t)options.bias_count, err);
    s->counts = NEW(int32_t, has_penalties(&options) ? (size_t)vocabulary : 0, err);
    s->candidates = NEW(candidate, (size_t)most_candidates(&options, vocabulary), err);
    if (failed(err)) {
        token_sampler_free(s);
        return NULL;
    }
    for (int i = 0; i < options.bias_count; i++)
        s->biases[i] = options.biases[i];
    return s;
}

void token_sampler_free(token_sampler *s) {
    if (!s)
        return;
    free(s->biases);
    free(s->history.items);
    free(s->counts);
    free(s->candidates);
    free(s);
}

void token_sampler_accept(token_sampler *s, int32_t token, error *err) {
    if (failed(err) || !has_penalties(&s->options))
        return;
    require_range("a token", token, 0, s->vocabulary - 1, err);
    int32_t *slot = LIST_ADD(&s->history, err);
    if (slot)
        *slot = token;
}

static void penalise(token_sampler *s, float *logits) {
    const token_sampling *o = &s->options;
    size_t end = s->history.count;
    size_t first = o->penalty_window < 0 ? 0 : end - MIN(end, (size_t)o->penalty_window);
    for (size_t i = first; i < end; i++)
        s->counts[s->history.items[i]]++;
    for (size_t i = first; i < end; i++) {
        int32_t token = s->history.items[i];
        if (!s->counts[token])
            continue;
        float logit = logits[token];
        logit = logit > 0 ? logit / o->repeat_penalty : logit * o->repeat_penalty;
        logits[token] =
            logit - ((float)s->counts[token] * o->frequency_penalty + o->presence_penalty);
        s->counts[token] = 0;
    }
}

// Of equals, the lower token comes first.
static int compare_ranks(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    return a->rank != b->rank ? (a->rank < b->rank) - (a->rank > b->rank) : a->token - b->token;
}

// The heap has its worst candidate on top.
static void sift_down(candidate *heap, int count, int hole) {
    candidate sinking = heap[hole];
    for (int child = 2 * hole + 1; child < count; hole = child, child = 2 * hole + 1) {
        child += child + 1 < count && compare_ranks(&heap[child + 1], &heap[child]) > 0;
        if (compare_ranks(&heap[child], &sinking) <= 0)
            break;
        heap[hole] = heap[child];
    }
    heap[hole] = sinking;
}

// A NaN counts as above.
static bool has_any_above(const float *block, float bar) {
    int above = 0;
    for (int i = 0; i < BLOCK; i++)
        above |= block[i] <= bar ? 0 : -1;
    return above != 0;
}

// Returns what the next logit must beat.
static float admit(token_sampler *s, int most, candidate c) {
    if (s->count == most) {
        s->candidates[0] = c;
        sift_down(s->candidates, most, 0);
        return s->candidates[0].logit;
    }
    s->candidates[s->count++] = c;
    if (s->count < most || most == s->vocabulary)
        return -INFINITY;
    for (int i = most / 2 - 1; i >= 0; i--)
        sift_down(s->candidates, most, i);
    return s->candidates[0].logit;
}

// Returns what the next logit must beat. The filter is asked last, since it costs the most.
static float consider(token_sampler *s, const token_filter *filter, candidate c, float bar,
                      error *err) {
    if (!isfinite(c.logit))
        fail(err, "the model gave token %d a logit that is %s", c.token,
             isnan(c.logit) ? "NaN" : "infinite");
    if (failed(err) || (filter && !filter->allows(filter->context, c.token)))
        return bar;
    float raised = admit(s, most_candidates(&s->options, s->vocabulary), c);
    return MAX(bar, raised);
}

// Of those above `bar`.
static void keep_top_k(token_sampler *s, const float *logits, const token_filter *filter, float bar,
                       error *err) {
    const int32_t *listed = filter ? filter->shortlist : NULL;
    int count = listed ? filter->count : s->vocabulary;
    s->count = 0;
    for (int start = 0; start < count && !failed(err); start += BLOCK) {
        int end = MIN(start + BLOCK, count);
        if (!listed && end - start == BLOCK && !has_any_above(logits + start, bar))
            continue;
        for (int i = start; i < end; i++) {
            int32_t token = listed ? listed[i] : i;
            if (token < s->vocabulary && !(logits[token] <= bar))
                bar =
                    consider(s, filter, (candidate){token, logits[token], logits[token]}, bar, err);
        }
    }
    if (!s->count)
        fail(err, filter ? "no token that keeps to the schema can be drawn"
                         : "no token can be drawn: every logit is minus infinity");
}

// Of x <= 0, to 3 parts in 10^6, in a form that the compiler turns into vector code.
static float quick_exp(float x) {
    float power = x * 1.44269504F;
    int32_t whole = (int32_t)(power - 0.5F), bits = (whole + 127) << 23;
    float rest = (power - (float)whole) * 0.69314718F, scale;
    memcpy(&scale, &bits, sizeof scale);
    float tail = 1.0F / 6 + rest * (1.0F / 24 + rest * (1.0F / 120));
    return scale * (1 + rest * (1 + rest * (0.5F + rest * tail)));
}

// The sum of the probabilities of at most RUN logits, over that of the logit `best`.
static float run_weight(const float *logits, int count, float best, float temperature) {
    enum { FLOOR = -80 };
    float gaps[RUN], sum = 0, scale = 1 / temperature;
#pragma omp simd
    for (int i = 0; i < count; i++)
        gaps[i] = MAX((logits[i] - best) * scale, (float)FLOOR);
#pragma omp simd reduction(+ : sum)
    for (int i = 0; i < count; i++)
        sum += quick_exp(gaps[i]);
    return sum;
}

static double total_weight(const float *logits, int count, float best) {
    double total = 0;
    for (int start = 0; start < count; start += RUN)
        total += run_weight(logits + start, MIN(RUN, count - start), best, 1);
    return total;
}

// Fills `found` with at most `count` candidates in order, and returns how many.
static int top_of(const float *logits, int vocabulary, candidate *found, int count, error *err) {
    token_sampler finder = {.options = {.temperature = 1, .top_k = count},
                            .vocabulary = vocabulary,
                            .candidates = found};
    keep_top_k(&finder, logits, NULL, -INFINITY, err);
    qsort(found, (size_t)finder.count, sizeof *found, compare_ranks);
    return failed(err) ? 0 : finder.count;
}

float find_likeliest(const float *logits, int vocabulary, pumice_token_chance *likeliest,
                     int *count, error *err) {
    candidate found[PUMICE_MAX_ALTERNATIVES];
    int known = top_of(logits, vocabulary, found, MAX(*count, 1), err);
    *count = MIN(*count, known);
    if (!known)
        return 0;
    float offset =
        found->logit + (float)fmax(log(total_weight(logits, vocabulary, found->logit)), 0);
    for (int i = 0; i < *count; i++)
        likeliest[i] = (pumice_token_chance){found[i].token, found[i].logit - offset};
    return offset;
}

// Ranks each by its probability over the likeliest one's, and returns their sum.
static double rank_by_weight(token_sampler *s, float temperature) {
    float best = -INFINITY;
    for (int i = 0; i < s->count; i++)
        best = MAX(best, s->candidates[i].logit);
    double total = 0;
    for (candidate *c = s->candidates; c < s->candidates + s->count; c++) {
        c->rank = expf((c->logit - best) / temperature);
        total += c->rank;
    }
    return total;
}

static void drop_ranks_below(token_sampler *s, double least) {
    int kept = 0;
    for (int i = 0; i < s->count; i++)
        if (s->candidates[i].rank >= least)
            s->candidates[kept++] = s->candidates[i];
    s->count = kept;
}

// Keeps those whose surprise lies nearest to the entropy.
static void keep_typical(token_sampler *s) {
    double total = rank_by_weight(s, 1), mean = 0, best = -INFINITY;
    for (const candidate *c = s->candidates; c < s->candidates + s->count; c++) {
        mean += c->rank / total * c->logit;
        best = MAX(best, c->logit);
    }
    for (candidate *c = s->candidates; c < s->candidates + s->count; c++)
        c->rank = (float)-fabs(c->logit - mean);
    qsort(s->candidates, (size_t)s->count, sizeof *s->candidates, compare_ranks);
    int kept = 0;
    for (double sum = 0; kept < s->count && sum <= s->options.typical_p * total; kept++)
        sum += exp(s->candidates[kept].logit - best);
    s->count = kept;
}

// No token of less weight than this stays: all those do not together fill what top-p leaves out.
static double least_weight(const token_sampling *o, double total, int count) {
    return fmin(fmax(o->min_p, (1 - o->top_p) * total / count), 1);
}

// Top-p and min-p both keep the likeliest, so min-p can go first and spare the sort. `whole` is the
// weight of the vocabulary if the candidates are a part of it that stands for all, and else 0.
static void keep_likeliest(token_sampler *s, double whole) {
    double total = rank_by_weight(s, 1), top_p = s->options.top_p;
    total = fmax(total, whole);
    drop_ranks_below(s, least_weight(&s->options, total, whole > 0 ? s->vocabulary : s->count));
    if (top_p == 1)
        return;
    qsort(s->candidates, (size_t)s->count, sizeof *s->candidates, compare_ranks);
    int kept = 1;
    for (double sum = s->candidates[0].rank; kept < s->count && sum < top_p * total; kept++)
        sum += s->candidates[kept].rank;
    s->count = kept;
}

static double random_share(token_sampler *s) {
    return (double)(random_bits(&s->random) >> 11) * 0x1p-53;
}

static int32_t draw(token_sampler *s) {
    double total = rank_by_weight(s, s->options.temperature);
    double mark = random_share(s) * total, sum = 0;
    int i = 0;
    for (; i < s->count - 1; i++) {
        sum += s->candidates[i].rank;
        if (mark < sum)
            break;
    }
    return s->candidates[i].token;
}

static bool cuts_nothing(const token_sampler *s) {
    const token_sampling *o = &s->options;
    return most_candidates(o, s->vocabulary) == s->vocabulary && o->temperature > 1e-30F &&
           o->typical_p == 1 && o->top_p == 1 && o->min_p == 0;
}

// Finds the run first, and then the token in it. The runs' weights lie in the candidates' ranks.
static int32_t draw_from_runs(token_sampler *s, const float *logits, candidate best, double total) {
    double mark = random_share(s) * total;
    int run = 0;
    for (; (run + 1) * RUN < s->vocabulary && mark >= s->candidates[run].rank; run++)
        mark -= s->candidates[run].rank;
    int32_t drawn = best.token;
    for (int32_t token = run * RUN; token < MIN((run + 1) * RUN, s->vocabulary) && mark >= 0;
         token++) {
        float weight = expf((logits[token] - best.logit) / s->options.temperature);
        drawn = weight > 0 ? token : drawn;
        mark -= weight;
    }
    return drawn;
}

// Drawing again after a refusal keeps the odds among the rest. Gives -1 after a few of those.
static int32_t draw_from_all(token_sampler *s, const float *logits, const token_filter *filter,
                             error *err) {
    enum { TRIES = 16 };
    candidate best;
    if (!top_of(logits, s->vocabulary, &best, 1, err))
        return -1;
    double total = 0;
    for (int start = 0; start < s->vocabulary; start += RUN)
        total += s->candidates[start / RUN].rank = run_weight(
            logits + start, MIN(RUN, s->vocabulary - start), best.logit, s->options.temperature);
    for (int i = 0; i < TRIES; i++) {
        int32_t token = draw_from_runs(s, logits, best, total);
        if (!filter || filter->allows(filter->context, token))
            return token;
    }
    return -1;
}

// Without top-k every token is a candidate, unless the next stages can be seen to drop it. Returns
// the logit that one must beat.
static float foresee_bar(const token_sampler *s, const float *logits, double *whole, error *err) {
    const token_sampling *o = &s->options;
    if (most_candidates(o, s->vocabulary) < s->vocabulary || o->typical_p < 1 ||
        (o->top_p == 1 && o->min_p == 0))
        return -INFINITY;
    pumice_token_chance best = {0};
    find_likeliest(logits, s->vocabulary, &best, &(int){1}, err);
    *whole = exp(-(double)best.log_probability);
    float bar = logits[best.token] + (float)log(least_weight(o, *whole, s->vocabulary) / 2);
    return nextafterf(bar, -INFINITY);
}

int32_t token_sampler_pick(token_sampler *s, float *logits, const token_filter *filter,
                           error *err) {
    if (failed(err))
        return -1;
    for (int i = 0; i < s->options.bias_count; i++)
        logits[s->biases[i].token] += s->biases[i].bias;
    penalise(s, logits);
    bool is_wide = cuts_nothing(s) && !(filter && filter->shortlist);
    int32_t token = is_wide ? draw_from_all(s, logits, filter, err) : -1;
    if (token >= 0)
        return token;
    double whole = 0;
    keep_top_k(s, logits, filter, filter ? -INFINITY : foresee_bar(s, logits, &whole, err), err);
    if (failed(err))
        return -1;
    if (s->options.temperature <= 0)
        return s->candidates[0].token;
    if (s->options.typical_p < 1)
        keep_typical(s);
    if (s->options.top_p < 1 || s->options.min_p > 0)
        keep_likeliest(s, whole);
    return draw(s);
}
