#include "models/positions.h"

#include <math.h>
#include <stdlib.h>

// The pair, as a real number, that turns `turns` times over the original context.
static double pair_that_turns(const language_settings *s, double turns) {
    return s->turned_channels * log(s->rope_original_context / (turns * 2 * M_PI)) /
           (2 * log(s->rope_base));
}

// YaRN stretches the slow pairs, leaves the fast ones, and blends those between.
static double stretched_share(const language_settings *s, int pair) {
    if (!s->rope_original_context)
        return 1;
    double first = MAX(pair_that_turns(s, s->yarn_beta_fast), 0);
    double last = MIN(pair_that_turns(s, s->yarn_beta_slow), s->turned_channels - 1);
    double share = (pair - first) / MAX(last - first, 1e-3);
    return MIN(MAX(share, 0), 1);
}

position_table position_table_of(const network *net, const language_settings *settings,
                                 error *err) {
    int pairs = settings->turned_channels / 2;
    const weight *stored = failed(err) ? NULL : network_weight(net, "rope_freqs.weight");
    if (stored && (int64_t)stored->rows * stored->cols != pairs)
        fail(err, "the tensor %s does not have the %d values that are needed", stored->stored_name,
             pairs);
    position_table t = {2 * pairs, NEW(double, (size_t)pairs, err), .gain = 1};
    float *divisors = NEW(float, (size_t)pairs, err);
    if (!divisors)
        return t;
    if (stored)
        weight_decode(stored, 0, stored->rows, divisors);
    for (int j = 0; j < pairs; j++) {
        double share = stretched_share(settings, j);
        t.frequencies[j] = pow(settings->rope_base, -(double)j / pairs) *
                           (1 - share + share / settings->rope_factor) / (stored ? divisors[j] : 1);
    }
    if (settings->rope_original_context && settings->rope_factor > 1)
        t.gain = 1 + 0.1 * log(settings->rope_factor);
    free(divisors);
    return t;
}

void position_table_free(position_table *t) {
    free(t->frequencies);
    free(t->rows.items);
}

const float *position_angles(position_table *t, int position, error *err) {
    size_t width = (size_t)t->width, count = ((size_t)position + 1) * width;
    if (!list_reserve(&t->rows.items, &t->rows.capacity, count, sizeof(float), err))
        return NULL;
    for (size_t row = t->rows.count / width; row <= (size_t)position; row++)
        for (size_t j = 0; j < width / 2; j++) {
            double angle = (double)row * t->frequencies[j];
            t->rows.items[row * width + 2 * j] = (float)(t->gain * cos(angle));
            t->rows.items[row * width + 2 * j + 1] = (float)(t->gain * sin(angle));
        }
    t->rows.count = MAX(t->rows.count, count);
    return t->rows.items + (size_t)position * width;
}
