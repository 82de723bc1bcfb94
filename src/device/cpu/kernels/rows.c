// Row passes: one span at a time goes through all the stages while it is in the cache.
#include <math.h>

#include "device/cpu/kernels/activation.h"
#include "device/cpu/kernels/kernels.h"

enum { FLOATS_PER_TASK = 16 << 10 };

_Static_assert(MAX_ROW_SPAN + LANES <= OWN_FLOATS, "a span fits the workspace");

static float sum_of(const float *v, int count) {
    vec sums[2] = {0};
    for (int i = 0; i < count; i += 2 * LANES)
        for (int j = 0; j < 2; j++)
            sums[j] += load_up_to(v + i + j * LANES, count - i - j * LANES);
    return sum_of_lanes(sums[0] + sums[1]);
}

static void scale(float *v, int count, float factor) {
    for (int i = 0; i < count; i += LANES)
        store(v + i, load(v + i) * factor);
}

static void centre(float *v, int count) {
    float mean = sum_of(v, count) / (float)count;
    for (int i = 0; i < count; i += LANES)
        store(v + i, load(v + i) - mean);
}

static void normalise(float *v, int count, float epsilon) {
    scale(v, count, inverse_rms(v, count, epsilon));
}

// `v` has room for whole vectors, and `m` is this piece of the stage's matrix.
static void apply_stage(const row_stage *stage, float *v, float *m, int count) {
    switch (stage->action) {
    case ROW_LOAD:
        copy_padded(v, m, count, count);
        break;
    case ROW_ADD:
        for (int i = 0; i < count; i += LANES)
            store(v + i, load(v + i) + load_up_to(m + i, count - i));
        break;
    case ROW_MULTIPLY:
        for (int i = 0; i < count; i += LANES)
            store(v + i, load(v + i) * load_up_to(m + i, count - i));
        break;
    case ROW_MODULATE:
        for (int i = 0; i < count; i += LANES)
            store(v + i, load(v + i) * (1.0F + load_up_to(m + i, count - i)));
        break;
    case ROW_SCALE:
        scale(v, count, stage->number);
        break;
    case ROW_ACTIVATE:
        for (int i = 0; i < count; i += LANES)
            store(v + i, activate(stage->activation, load(v + i)));
        break;
    case ROW_LAYER_NORM:
        centre(v, count);
        normalise(v, count, stage->number);
        break;
    case ROW_RMS_NORM:
        normalise(v, count, stage->number);
        break;
    case ROW_ROPE_PAIRS:
        rotate(v, v + 1, 2, m, count / 2);
        break;
    case ROW_ROPE_HALVES:
        rotate(v, v + count / 2, 1, m, count / 2);
        break;
    case ROW_STORE:
        for (int i = 0; i < count; i += LANES)
            store_up_to(m + i, load(v + i), count - i);
        break;
    case ROW_FIT:
    case ROW_UNSCALE: // only for F16 operands
        break;
    }
}

// A span too long to hold has only element-wise stages, and is taken in pieces.
static void pass_span(const rows_step *r, int row, int span_start, float *v) {
    for (int offset = 0; offset < r->span; offset += MAX_ROW_SPAN) {
        for (const row_stage *stage = r->stages; stage < r->stages + r->stage_count; stage++) {
            const matrix *m = &stage->m;
            int col = (m->cols == r->cols ? span_start : 0) + offset;
            float *piece = m->rows ? row_at(m, m->rows == 1 ? 0 : row) + col : v;
            apply_stage(stage, v, piece, MIN(MAX_ROW_SPAN, r->span - offset));
        }
    }
}

void run_rows(const step *s, const workspace *space) {
    const rows_step *r = &s->rows;
#pragma omp for schedule(guided, parts_needed(FLOATS_PER_TASK, r->cols))
    for (int row = 0; row < r->rows; row++)
        for (int start = 0; start < r->cols; start += r->span)
            pass_span(r, row, start, space->own);
}
