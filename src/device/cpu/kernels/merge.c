// Adds an adapter's term to stored weights, a patch of them at a time.
#include "device/cpu/kernels/kernels.h"

enum { PATCH_ROWS = 32, PATCH_COLS = WHOLE_BLOCKS, RANKS_AT_ONCE = 32, HELD_VECTORS = 8 };

typedef float patch_row[PATCH_COLS];

typedef struct {
    patch_row term[PATCH_ROWS], other[PATCH_ROWS];
    patch_row lines[RANKS_AT_ONCE];
    patch_row values;
} merge_space;

_Static_assert(sizeof(merge_space) <= sizeof(float[OWN_FLOATS]), "it fits the workspace");

typedef struct {
    int first_row, rows, first_col, cols;
} patch;

static void decode_part(const matrix *m, int row, int first, int count, float *to) {
    decode_weights(m->type, stored_row(m, row) + stored_bytes(m->type, first), to, count);
}

static void add_lines(float *sums, const float *factors, patch_row *lines, int count) {
    for (int first = 0; first < PATCH_COLS; first += HELD_VECTORS * LANES) {
        vec held[HELD_VECTORS];
        memcpy(held, sums + first, sizeof held);
        for (int k = 0; k < count; k++)
#pragma GCC unroll 8
            for (ptrdiff_t i = 0; i < HELD_VECTORS; i++)
                held[i] =
                    multiply_add(load(lines[k] + first + i * LANES), splat(factors[k]), held[i]);
        memcpy(sums + first, held, sizeof held);
    }
}

static void multiply_factors(const matrix *a, const matrix *b, patch p, patch_row *to,
                             patch_row *lines) {
    memset(to, 0, PATCH_ROWS * sizeof *to);
    for (int first = 0; first < b->rows; first += RANKS_AT_ONCE) {
        int count = MIN(RANKS_AT_ONCE, b->rows - first);
        for (int k = 0; k < count; k++) {
            memset(lines[k] + p.cols, 0, (PATCH_COLS - p.cols) * sizeof(float));
            decode_part(b, first + k, p.first_col, p.cols, lines[k]);
        }
        for (int row = 0; row < p.rows; row++) {
            float factors[RANKS_AT_ONCE];
            decode_part(a, p.first_row + row, first, count, factors);
            add_lines(to[row], factors, lines, count);
        }
    }
}

static void find_hadamard(const merge_step *m, patch p, merge_space *own) {
    multiply_factors(&m->a, &m->b, p, own->term, own->lines);
    multiply_factors(&m->c, &m->d, p, own->other, own->lines);
    for (int row = 0; row < p.rows; row++)
        for (int i = 0; i < PATCH_COLS; i += LANES)
            store(own->term[row] + i, load(own->term[row] + i) * load(own->other[row] + i));
}

static void find_kronecker(const merge_step *m, int row, patch p, float *to) {
    for (int done = 0, count; done < p.cols; done += count) {
        int col = p.first_col + done;
        count = MIN(p.cols - done, m->b.cols - col % m->b.cols);
        decode_part(&m->b, row % m->b.rows, col % m->b.cols, count, to + done);
        float factor = 1;
        if (m->a.rows)
            decode_part(&m->a, row / m->b.rows, col / m->b.cols, 1, &factor);
#pragma omp simd
        for (int i = done; i < done + count; i++)
            to[i] *= factor;
    }
}

static void store_dithered(uint16_t *to, const float *values, uint32_t first_place, int count) {
#pragma omp simd
    for (int i = 0; i < count; i++) {
        uint32_t noise = (first_place + (uint32_t)i) * 0x9E3779B1U, bits;
        noise = (noise ^ noise >> 15) * 0x85EBCA6BU >> 16;
        memcpy(&bits, &values[i], sizeof bits);
        // The limit keeps a NaN from carrying into the sign.
        bits = (bits & 0x80000000U) | MIN(bits & 0x7FFFFFFFU, 0x7FC00000U);
        to[i] = (uint16_t)((bits + noise) >> 16);
    }
}

static void merge_patch(const merge_step *m, patch p, merge_space *own) {
    if (m->c.rows)
        find_hadamard(m, p, own);
    for (int i = 0; i < p.rows; i++) {
        int row = p.first_row + i;
        float *term = own->term[i], scale = scale_of(&m->in, row);
        if (!m->c.rows)
            find_kronecker(m, m->first_row + row, p, term);
        decode_part(&m->in.values, row, p.first_col, p.cols, own->values);
#pragma omp simd
        for (int col = 0; col < p.cols; col++)
            term[col] += own->values[col] * scale;
        if (m->out.type == TYPE_F32)
            memcpy(row_at(&m->out, row) + p.first_col, term, p.cols * sizeof *term);
        else
            store_dithered((uint16_t *)row_at(&m->out, row) + p.first_col, term,
                           (uint32_t)row * (uint32_t)m->out.cols + (uint32_t)p.first_col, p.cols);
    }
}

void run_merge(const step *s, const workspace *space) {
    const matrix *out = &s->merge.out;
#pragma omp for schedule(static)
    for (int row = 0; row < out->rows; row += PATCH_ROWS)
        for (int col = 0; col < out->cols; col += PATCH_COLS) {
            patch p = {row, MIN(PATCH_ROWS, out->rows - row), col,
                       MIN(PATCH_COLS, out->cols - col)};
            merge_patch(&s->merge, p, (merge_space *)space->own);
        }
}
