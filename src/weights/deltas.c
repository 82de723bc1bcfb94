// The values of what adapters add, found a row at a time on the host.
#include <string.h>

#include "weights/adapter_parts.h"

enum { RUN = 256 }; // a multiple of every type's block
enum { STRIP = 32 };

static void decode_run(const weight *w, int row, int col, int count, float *values) {
    const uint8_t *bytes = w->bytes + type_bytes(w->type, (int64_t)row * w->cols + col);
    value_types[w->type].decode(bytes, values, count);
}

static void add_row(const weight *w, int row, int col, int count, float times, float *values) {
    for (int done = 0; done < count; done += RUN) {
        float run[RUN];
        int length = MIN(RUN, count - done);
        decode_run(w, row, col + done, length, run);
#pragma omp simd
        for (int i = 0; i < length; i++)
            values[done + i] += times * run[i];
    }
}

static float value_at(const weight *w, int row, int col) {
    float value;
    decode_run(w, row, col, 1, &value);
    return value;
}

// A strip of sums stays in registers while it goes down the rows.
static void add_strip(const float *shares, int rank, const float *rows, int64_t stride,
                      float *values) {
    float sums[STRIP];
    memcpy(sums, values, sizeof sums);
    for (int i = 0; i < rank; i++) {
#pragma GCC unroll 32
        for (int j = 0; j < STRIP; j++)
            sums[j] += shares[i] * rows[i * stride + j];
    }
    memcpy(values, sums, sizeof sums);
}

static void add_product(const weight *up, const weight *down, int row, int col, int count,
                        float times, float *values) {
    bool is_floats = down->type == TYPE_F32 && !down->is_mapped; // and so aligned
    int in_strips = is_floats ? count / STRIP * STRIP : 0;
    for (int first = 0; first < up->cols; first += RUN) {
        float shares[RUN];
        int rank = MIN(RUN, up->cols - first);
        decode_run(up, row, first, rank, shares);
        for (int i = 0; i < rank; i++) {
            shares[i] *= times;
            add_row(down, first + i, col + in_strips, count - in_strips, shares[i],
                    values + in_strips);
        }
        for (int j = 0; j < in_strips; j += STRIP)
            add_strip(shares, rank,
                      (const float *)down->bytes + (int64_t)first * down->cols + col + j,
                      down->cols, values + j);
    }
}

static void add_hadamard(const weight_delta *d, int row, float times, float *values) {
    for (int col = 0; col < d->b->cols; col += RUN) {
        float left[RUN] = {0}, right[RUN] = {0};
        int count = MIN(RUN, d->b->cols - col);
        add_product(d->a, d->b, row, col, count, times, left);
        add_product(d->c, d->d, row, col, count, 1, right);
        for (int i = 0; i < count; i++)
            values[col + i] += left[i] * right[i];
    }
}

static void add_kronecker(const weight *a, const weight *b, int row, float times, float *values) {
    for (int i = 0; i < a->cols; i++)
        add_row(b, row % b->rows, 0, b->cols, times * value_at(a, row / b->rows, i),
                values + i * b->cols);
}

void add_term_row(const weight_delta *product, int row, float times, float *values) {
    switch (product->kind) {
    case DELTA_LOW_RANK:
        add_product(product->a, product->b, row, 0, product->b->cols, times, values);
        break;
    case DELTA_HADAMARD:
        add_hadamard(product, row, times, values);
        break;
    case DELTA_KRONECKER:
        add_kronecker(product->a, product->b, product->first_row + row, times, values);
        break;
    case DELTA_DENSE:
        add_row(product->a, row, 0, product->a->cols, times, values);
        break;
    }
}

void decode_rows_of(const weight *w, int first, int rows, float *values) {
    if (w->rank > 1) {
        weight_decode(w, first, rows, values);
        return;
    }
    int block = value_types[w->type].block_values;
    for (int i = 0; i < rows; i++) {
        float run[RUN];
        decode_run(w, 0, (first + i) / block * block, block, run);
        values[i] = run[(first + i) % block] * (w->scales ? w->scales[0] : 1);
    }
}

weight made_matrix(value_type type, int rows, int cols, arena *pool, error *err) {
    return (weight){.type = type,
                    .rank = 2,
                    .shape = {rows, cols},
                    .rows = rows,
                    .cols = cols,
                    .bytes =
                        arena_allocate(pool, (size_t)rows, (size_t)type_bytes(type, cols), err)};
}
