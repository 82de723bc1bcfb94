// DoRA: W' = m (W + D) / |W + D|, with a length for each row or for each column. The term becomes
// W' - W, so that a strength of 0 changes nothing.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/float16.h"
#include "weights/adapter_parts.h"

// Sums of columns are taken in this many bands of rows, whatever the number of threads.
enum { BANDS = 32 };

typedef struct {
    const term *t;
    const target *to;
    bool is_by_rows;
    int taps;     // the columns of a convolution that belong to one input
    float *gains; // m / |W + D|
    float *room;  // for each band: a row of W, a row of W + D, and the columns' sums of squares
} decomposition;

static int band_start(const decomposition *d, int band) {
    return (int)((int64_t)d->to->rows * band / BANDS);
}

static float *room_of(const decomposition *d, int band, int row) {
    return d->room + (int64_t)(3 * band + row) * d->to->cols;
}

static void find_row(const decomposition *d, int row, float *own, float *changed) {
    const span *at = d->to->spans;
    while (row >= at->first_in_term + at->rows)
        at++;
    decode_rows_of(at->w, at->first + row - at->first_in_term, 1, own);
    memcpy(changed, own, (size_t)d->to->cols * sizeof *own);
    add_term_row(&d->t->product, row, d->t->factor, changed);
}

static float gain_for(float magnitude, double squares) {
    return squares == 0 ? 1 : (float)(magnitude / sqrt(squares));
}

// `gains` holds the magnitudes at first.
static void find_gains(const decomposition *d) {
    int cols = d->to->cols;
#pragma omp parallel for schedule(dynamic)
    for (int band = 0; band < BANDS; band++) {
        float *changed = room_of(d, band, 1), *squares = room_of(d, band, 2);
        for (int row = band_start(d, band); row < band_start(d, band + 1); row++) {
            find_row(d, row, room_of(d, band, 0), changed);
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int col = 0; col < cols; col++) {
                squares[col] += changed[col] * changed[col];
                sum += changed[col] * changed[col];
            }
            if (d->is_by_rows)
                d->gains[row] = gain_for(d->gains[row], sum);
        }
    }
    for (int col = 0; !d->is_by_rows && col < cols; col += d->taps) {
        double sum = 0;
        for (int band = 0; band < BANDS; band++)
            for (int tap = 0; tap < d->taps; tap++)
                sum += room_of(d, band, 2)[col + tap];
        d->gains[col / d->taps] = gain_for(d->gains[col / d->taps], sum);
    }
}

// Returns whether all of it is finite.
static bool write_whole(const decomposition *d, uint16_t *out) {
    int cols = d->to->cols;
    bool is_finite = true;
#pragma omp parallel for schedule(dynamic) reduction(&& : is_finite)
    for (int band = 0; band < BANDS; band++) {
        float *own = room_of(d, band, 0), *changed = room_of(d, band, 1);
        for (int row = band_start(d, band); row < band_start(d, band + 1); row++) {
            find_row(d, row, own, changed);
            for (int col = 0; col < cols; col++) {
                float gain = d->gains[d->is_by_rows ? row : col / d->taps];
                float value = d->t->strength * (gain * changed[col] - own[col]);
                is_finite = is_finite && isfinite(value);
                out[(int64_t)row * cols + col] = to_bf16(value);
            }
        }
    }
    return is_finite;
}

void decompose(patch_list *list, term *t, const target *to, const weight *magnitude) {
    error *err = list->err;
    int64_t count = (int64_t)magnitude->rows * magnitude->cols;
    const weight *w = to->spans[0].w;
    int64_t inputs = w->rank > 1 ? w->shape[1] : 1;
    decomposition d = {t, to, .is_by_rows = count == to->rows && magnitude->shape[0] == count,
                       .taps = (int)(to->cols / inputs)};
    if (!d.is_by_rows && count != inputs)
        fail(err, "tensor %s is %s, which is not a length for each output or input of %s, %d by %d",
             magnitude->stored_name, print_shape(magnitude->rank, magnitude->shape).text, w->name,
             to->rows, to->cols);
    d.gains = ARENA_NEW(&list->scratch, float, (size_t)count, err);
    d.room = NEW(float, (size_t)to->cols * 3 * BANDS, err);
    if (!d.room)
        return;
    weight_decode(magnitude, 0, magnitude->rows, d.gains);
    find_gains(&d);

    // Only the rows of a weight have scales, and a Kronecker product has no factor with its rows.
    if (d.is_by_rows && t->product.kind != DELTA_KRONECKER) {
        t->gains = d.gains;
    } else {
        weight *whole = ARENA_NEW(&list->scratch, weight, 1, err);
        weight made = made_matrix(TYPE_BF16, to->rows, to->cols, list->lasting, err);
        if (whole && made.bytes) {
            if (!write_whole(&d, (uint16_t *)made.bytes))
                fail(err, "the tensors of %s hold a number that is not finite", t->module);
            *whole = made;
            whole->stored_name = magnitude->stored_name;
            t->product = (weight_delta){.kind = DELTA_DENSE, .a = whole};
            t->strength = t->factor = 1;
            t->is_lasting = true;
        }
    }
    free(d.room);
}
