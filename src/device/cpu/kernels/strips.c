// Strips in f32. A few rows meet each row of weights as it comes; for more, the weights are turned
// into panels with an output in each lane.
#include "device/cpu/kernels/strips.h"

enum { FEW_ROWS = 4, DOT_CHUNK = 4 * WHOLE_BLOCKS, PANEL_DEPTH = WHOLE_BLOCKS };

void prepare_row(const strip_method *method, value_type weights, const matrix *x, int row,
                 const norm *n, uint8_t *to) {
    const float *values = row_at(x, row), *gain = row_at(&n->gain, 0);
    float factor = n->gain.rows ? inverse_rms(values, x->cols, n->epsilon) : 1;
    for (int first = 0; first < x->cols; first += WHOLE_BLOCKS) {
        int count = MIN(WHOLE_BLOCKS, x->cols - first), runs = parts_needed(count, RUN);
        float piece[WHOLE_BLOCKS];
        copy_padded(piece, values + first, count, runs * RUN);
        for (int i = 0; n->gain.rows && i < count; i += LANES)
            store(piece + i, load(piece + i) * factor * load_up_to(gain + first + i, count - i));
        method->prepare(weights, piece, runs, to + prepared_bytes(method, first));
    }
}

void multiply_scaled(const strip_method *method, strip *s, const scaled_matrix *w, int first) {
    s->weights = stored_row(&w->values, first);
    s->stride = w->values.stride;
    s->type = w->values.type;
    s->depth = w->values.cols;
    s->outputs = MIN(STRIP, w->values.rows - first);
    method->multiply(s);
    if (!w->scale.rows)
        return;
    float scales[STRIP] = {0};
    for (int i = 0; i < s->outputs; i++)
        scales[i] = scale_of(w, first + i);
    for (int row = 0; row < s->row_count; row++)
        for (int i = 0; i < STRIP; i += LANES)
            store(s->sums[row] + i, load(s->sums[row] + i) * load(scales + i));
}

static const float *values_of(const strip *s, int row) {
    return (const float *)s->rows[row];
}

ALWAYS_INLINE vec load_weights(value_type type, const uint8_t *row, int col) {
    if (type == TYPE_F32)
        return load_stored(row, col);
    const uint8_t *at = row + col * sizeof(uint16_t);
    return type == TYPE_F16 ? load_f16(at) : (vec)((uvec)load_u16(at) << 16);
}

// `count` is a whole number of runs. `ahead` is as long as the weights.
ALWAYS_INLINE float dot(value_type type, const uint8_t *weights, const float *x, int count,
                        const uint8_t *ahead) {
    enum { VECTORS = RUN / LANES };
    int value_bytes = type == TYPE_F32 ? 4 : 2;
    vec sums[VECTORS] = {0};
    for (int i = 0; i < count; i += RUN) {
        for (int line = 0; ahead && line < RUN * value_bytes; line += CACHE_LINE)
            prefetch_line((uintptr_t)ahead + i * value_bytes + line);
#pragma GCC unroll 8
        for (int v = 0; v < VECTORS; v++)
            sums[v] = multiply_add(load_weights(type, weights, i + v * LANES),
                                   load(x + i + v * LANES), sums[v]);
    }
    for (int v = 1; v < VECTORS; v++)
        sums[0] += sums[v];
    return sum_of_lanes(sums[0]);
}

ALWAYS_INLINE void dot_directly(const strip *s, value_type type) {
    for (int i = 0; i < s->outputs; i++)
        for (int row = 0; row < s->row_count; row++)
            s->sums[row][i] = dot(type, s->weights + i * s->stride, values_of(s, row), s->depth,
                                  s->next + i * s->stride);
}

// With zeros up to a whole run.
static void decode_piece(const strip *s, int output, int first, int count, float *to) {
    int64_t offset = output * s->stride + stored_bytes(s->type, first);
    prefetch_bytes((uintptr_t)s->next + offset, stored_bytes(s->type, count));
    decode_weights(s->type, s->weights + offset, to, count);
    for (int i = count; i % RUN; i++)
        to[i] = 0;
}

static void dot_decoded(const strip *s) {
    for (int i = 0; i < s->outputs; i++)
        for (int k = 0; k < s->depth; k += DOT_CHUNK) {
            int count = MIN(DOT_CHUNK, s->depth - k);
            decode_piece(s, i, k, count, s->room);
            for (int row = 0; row < s->row_count; row++)
                s->sums[row][i] += dot(TYPE_F32, (const uint8_t *)s->room, values_of(s, row) + k,
                                       (int)round_up(count, RUN), NULL);
        }
}

typedef struct {
    float decoded[LANES][PANEL_DEPTH + LANES];
    vec lines[PANEL_DEPTH][2];
} float_panel;

_Static_assert(sizeof(float_panel) <= sizeof(float[STRIP_ROOM]), "a panel fits its room");

static void fill_panel(const strip *s, float_panel *p, int first_output, int k, int count) {
    for (int v = 0; v < 2; v++) {
        int first = first_output + v * LANES, outputs = MIN(LANES, s->outputs - first);
        for (int i = 0; i < outputs; i++)
            decode_piece(s, first + i, k, count, p->decoded[i]);
        for (int col = 0; col < count; col += LANES) {
            vec square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] = i < outputs ? load(p->decoded[i] + col) : splat(0);
            transpose(square);
            for (int i = 0; i < LANES; i++)
                p->lines[col + i][v] = square[i];
        }
    }
}

ALWAYS_INLINE void multiply_rows(const strip *s, const float_panel *p, int first_row, int rows,
                                 int output, int k, int count) {
    vec held[TILE_ROWS][2] = {0};
    for (int i = 0; i < count; i++) {
#pragma GCC unroll 8
        for (int r = 0; r < rows; r++)
            for (int v = 0; v < 2; v++)
                held[r][v] = multiply_add(p->lines[i][v], splat(values_of(s, first_row + r)[k + i]),
                                          held[r][v]);
    }
#pragma GCC unroll 8
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < 2; v++) {
            float *sums = s->sums[first_row + r] + output + v * LANES;
            store(sums, load(sums) + held[r][v]);
        }
}

static void multiply_panels(const strip *s) {
    float_panel *p = (float_panel *)s->room;
    for (int output = 0; output < s->outputs; output += 2 * LANES)
        for (int k = 0; k < s->depth; k += PANEL_DEPTH) {
            int count = MIN(PANEL_DEPTH, s->depth - k), row = 0;
            fill_panel(s, p, output, k, count);
            for (; row + TILE_ROWS <= s->row_count; row += TILE_ROWS)
                multiply_rows(s, p, row, TILE_ROWS, output, k, count);
            for (; row + 2 <= s->row_count; row += 2)
                multiply_rows(s, p, row, 2, output, k, count);
            if (row < s->row_count)
                multiply_rows(s, p, row, 1, output, k, count);
        }
}

static void multiply_floats(const strip *s) {
    memset(s->sums, 0, s->row_count * sizeof *s->sums);
    bool has_whole_runs = s->depth % RUN == 0;
    if (s->row_count > FEW_ROWS)
        multiply_panels(s);
    else if (has_whole_runs && s->type == TYPE_F32)
        dot_directly(s, TYPE_F32);
    else if (has_whole_runs && s->type == TYPE_F16)
        dot_directly(s, TYPE_F16);
    else if (has_whole_runs && s->type == TYPE_BF16)
        dot_directly(s, TYPE_BF16);
    else
        dot_decoded(s);
}

static void copy_runs(value_type weights, const float *values, int runs, uint8_t *to) {
    (void)weights;
    memcpy(to, values, runs * sizeof(float[RUN]));
}

const strip_method *float_method(value_type weights) {
    (void)weights;
    static const strip_method method = {sizeof(float[RUN]), copy_runs, multiply_floats};
    return &method;
}
