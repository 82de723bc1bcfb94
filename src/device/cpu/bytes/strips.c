// One row meets the weights as they are read. For more, a panel of weights is unpacked into the
// first cache, and the rows pass it a few at a time.
#include "device/cpu/bytes/bytes.h"

enum { PANEL_RUNS = 16, WIDEST_RUN = 34 };

typedef struct {
    weight_run runs[2][PANEL_RUNS];
    uint8_t spare[LANES][PANEL_RUNS * WIDEST_RUN]; // for the last rows of a matrix
} byte_panel;

_Static_assert(sizeof(byte_panel) <= sizeof(float[STRIP_ROOM]), "a panel fits its room");

static void transpose_squares(int32_t words[RUN_WORDS]) {
    uint8_t bytes[RUN], *to = (uint8_t *)words;
    memcpy(bytes, words, sizeof bytes);
#pragma GCC unroll 32
    for (int i = 0; i < RUN; i++)
        to[i] = bytes[i / 16 * 16 + i % 4 * 4 + i / 4 % 4];
}

static void round_runs(value_type weights, const float *values, int runs, uint8_t *to) {
    code_format f = byte_type_of(weights)->format;
    for (rounded_run *run = (rounded_run *)to; runs-- > 0; run++, values += RUN) {
        int halves[2];
        run->scale = round_to_bytes(values, (uint8_t *)run->words, halves);
        if (f.is_transposed)
            transpose_squares(run->words);
        halves[0] += f.parts == 1 ? halves[1] : 0;
        for (int part = 0; part < 2; part++) {
            if (f.has_offsets)
                run->parts[part].total = (float)halves[part] * run->scale;
            else
                run->parts[part].start = -f.centre * halves[part];
        }
    }
}

typedef struct {
    const strip *strip;
    byte_panel *panel;
    int output, first_run, runs;
    uintptr_t ahead;
    int pace; // bytes that each run of each tile asks the cache for
} panel_pass;

static void unpack_panel(const panel_pass *p) {
    const strip *s = p->strip;
    for (int v = 0; v < 2; v++) {
        int first = p->output + v * LANES, outputs = MIN(LANES, s->outputs - first);
        int64_t offset = first * s->stride + stored_bytes(s->type, p->first_run * RUN);
        weight_rows w = {p->panel->spare[0], sizeof *p->panel->spare, p->runs};
        if (outputs == LANES) {
            w = (weight_rows){s->weights + offset, s->stride, p->runs};
        } else {
            memset(p->panel->spare, 0, sizeof p->panel->spare);
            for (int i = 0; i < outputs; i++)
                memcpy(p->panel->spare[i], s->weights + offset + i * s->stride,
                       stored_bytes(s->type, p->runs * RUN));
        }
        byte_type_of(s->type)->unpack(w, p->panel->runs[v]);
    }
}

ALWAYS_INLINE void multiply_tile(panel_pass *p, code_format f, int first_row, int rows) {
    const strip *s = p->strip;
    vec sums[BYTE_ROWS][2];
    const rounded_run *x[BYTE_ROWS];
#pragma GCC unroll 8
    for (int r = 0; r < rows; r++) {
        x[r] = (const rounded_run *)s->rows[first_row + r] + p->first_run;
        for (int v = 0; v < 2; v++)
            sums[r][v] =
                p->first_run ? load(s->sums[first_row + r] + p->output + v * LANES) : splat(0);
    }
    uintptr_t ahead = p->ahead;
    for (int run = 0; run < p->runs; run++, ahead += p->pace) {
        for (int line = 0; line < p->pace; line += CACHE_LINE)
            prefetch_line(ahead + line);
        const weight_run *w[2] = {&p->panel->runs[0][run], &p->panel->runs[1][run]};
        multiply_run(f, rows, 2, x, w, sums);
#pragma GCC unroll 8
        for (int r = 0; r < rows; r++)
            x[r]++;
    }
    p->ahead = ahead;
#pragma GCC unroll 8
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < 2; v++)
            store(s->sums[first_row + r] + p->output + v * LANES, sums[r][v]);
}

static int count_tiles(int rows) {
    return rows / BYTE_ROWS + (rows % BYTE_ROWS + 1) / 2;
}

ALWAYS_INLINE void multiply_tiles(panel_pass *p, code_format f) {
    int row = 0, rows = p->strip->row_count;
    for (; row + BYTE_ROWS <= rows; row += BYTE_ROWS)
        multiply_tile(p, f, row, BYTE_ROWS);
    for (; row + 2 <= rows; row += 2)
        multiply_tile(p, f, row, 2);
    if (row < rows)
        multiply_tile(p, f, row, 1);
}

// The few loops that serve all formats. Each takes codes of up to its bits.
#define EACH_LOOP(X)                                                                               \
    X(4, false, 1)                                                                                 \
    X(5, false, 1)                                                                                 \
    X(8, false, 1) X(4, true, 1) X(5, true, 1) X(6, false, 2) X(8, false, 2) X(4, true, 2)

#define LOOP(bits, has_offsets, parts)                                                             \
    static void multiply_##bits##_##has_offsets##_##parts(panel_pass *p) {                         \
        multiply_tiles(p, (code_format){bits, 0, has_offsets, parts, false});                      \
    }
EACH_LOOP(LOOP)

#define LOOP_ROW(bits, has_offsets, parts)                                                         \
    {{bits, 0, has_offsets, parts, false}, multiply_##bits##_##has_offsets##_##parts},
static const struct {
    code_format format;
    void (*multiply)(panel_pass *p);
} loops[] = {EACH_LOOP(LOOP_ROW)};

static size_t loop_for(code_format f) {
    size_t i = 0;
    while (loops[i].format.bits < f.bits || loops[i].format.has_offsets != f.has_offsets ||
           loops[i].format.parts != f.parts)
        i++;
    return i;
}

static void multiply_bytes(const strip *s) {
    const byte_type *type = byte_type_of(s->type);
    int runs = s->depth / RUN;
    if (s->row_count == 1 && s->outputs == STRIP) {
        for (int i = 0; i < STRIP; i += LANES) {
            weight_rows w = {s->weights + i * s->stride, s->stride, runs};
            store(s->sums[0] + i, type->dot(w, (const rounded_run *)s->rows[0],
                                            (uintptr_t)s->next + i * s->stride));
        }
        return;
    }
    size_t loop = loop_for(type->format);
    panel_pass p = {.strip = s, .panel = (byte_panel *)s->room, .ahead = (uintptr_t)s->next};
    p.pace = parts_needed(2 * LANES * stored_bytes(s->type, s->depth),
                          (int64_t)runs * count_tiles(s->row_count));
    for (p.output = 0; p.output < s->outputs; p.output += 2 * LANES)
        for (p.first_run = 0; p.first_run < runs; p.first_run += PANEL_RUNS) {
            p.runs = MIN(PANEL_RUNS, runs - p.first_run);
            unpack_panel(&p);
            loops[loop].multiply(&p);
        }
}

static const strip_method *byte_method(value_type weights) {
    static const strip_method method = {sizeof(rounded_run), round_runs, multiply_bytes};
    return byte_type_of(weights)->dot ? &method : float_method(weights);
}

static void run_byte_matvec(const step *s, const workspace *space) {
    matvec_with(byte_method, s, space);
}

static void run_byte_experts(const step *s, const workspace *space) {
    experts_with(byte_method, s, space);
}

static int64_t byte_experts_floats(const step *s) {
    return experts_floats_with(byte_method, s);
}

static void run_byte_product(const step *s, const workspace *space) {
    product_with(byte_method, s, space);
}

static int64_t byte_product_floats(const step *s) {
    return product_floats_with(byte_method, s);
}

static bool is_allowed(const step *s) {
    return s->product.allows_rounded_x;
}

static bool is_allowed_matvec(const step *s) {
    return is_allowed(s) && matvec_fits(s);
}

#define ROW(kind, operation)                                                                       \
    .base = {.name = QUOTE(MULTIPLIED(kind)),                                                      \
             .op = (operation),                                                                    \
             .operand = TYPE_F32,                                                                  \
             .reads_stored_weights = true},                                                        \
    .run = run_byte_##kind

const cpu_kernel MULTIPLIED(kernels)[] = {
    {ROW(product, OP_PRODUCT), .shared_floats = byte_product_floats, .accepts = is_allowed},
    {ROW(matvec, OP_MATVEC), .accepts = is_allowed_matvec},
    {ROW(experts, OP_EXPERTS), .shared_floats = byte_experts_floats},
    {.run = NULL},
};
