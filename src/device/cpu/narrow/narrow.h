// The kernels of one multiplier: an instruction that sums products of int8, int16 or bf16. This
// folder is compiled once for each, with MULTIPLIER as its name, over the f32 kernels of its TIER.
//
// A multiplier's header gives multiply_lines, start_multiplying, stop_multiplying and these:
//   WORD_VALUES                  4 for int8, else 2
//   HAS_WHOLE_SUMS               its sums are int32, not f32
//   NARROW_ROWS, NARROW_VECTORS  the sums that it holds in registers
//   CHUNK_LINES                  as much of a panel as stays in the first cache
//   BLOCK_SLOTS, GROUP_PANELS    the rows and panels whose sums stay in the second
//   ROW_OFFSET                   int8: added to the rows, for an instruction that takes no sign
//   FEWEST_ROWS                  with whole sums: of x, below which narrowing does not pay
#pragma once

#include "device/cpu/kernels/blocked.h"

#include MULTIPLIER_HEADER

#define MULTIPLIED(name) JOIN(name, MULTIPLIER)
#define ROW_BASE(kind, operation)                                                                  \
    .name = QUOTE(MULTIPLIED(kind)), .op = (operation), .operand = TYPE_F32

#define narrow_row MULTIPLIED(narrow_row)
#define run_narrow_product MULTIPLIED(run_narrow_product)
#define run_narrow_convolution MULTIPLIED(run_narrow_convolution)
#define narrow_product_floats MULTIPLIED(narrow_product_floats)
#define narrow_convolution_floats MULTIPLIED(narrow_convolution_floats)
#define narrow_product_fits MULTIPLIED(narrow_product_fits)
#define narrow_convolution_fits MULTIPLIED(narrow_convolution_fits)
#define run_narrow_attention MULTIPLIED(run_narrow_attention)
#define narrow_attention_floats MULTIPLIED(narrow_attention_floats)

enum {
    LINE_VALUES = LINE_WORDS * WORD_VALUES,
    TILE_LINE = NARROW_ROWS * LINE_WORDS, // from one line of a row to its next
    NARROW_LANES = NARROW_VECTORS * LANES,
    MAX_NARROW_DEPTH = 32 << 10, // int32 sums hold it
    PIECE = 2 * WHOLE_BLOCKS,    // of a row, fetched at a time
    PACKED_SOURCE = -1,
};

static inline int narrow_panel_count(int lanes) {
    return parts_needed(lanes, NARROW_LANES);
}

static inline panel narrow_panel_at(int lanes, int index) {
    return even_panel(lanes, narrow_panel_count(lanes), index);
}

// Where a row starts among tiles that are `lines` long.
static inline int64_t row_start(int row, int lines) {
    return (int64_t)(row / NARROW_ROWS) * lines * TILE_LINE + row % NARROW_ROWS * LINE_WORDS;
}

typedef struct {
    const blocked_product *job;
    int source, row; // one of the job's sources, or PACKED_SOURCE
} wide_row;

// Columns [first, first + count) in f32, with zeros up to a whole line.
static inline void fetch_piece(wide_row from, int first, int count, float *to) {
    const blocked_product *job = from.job;
    int padded = (int)round_up(count, LINE_VALUES);
    if (from.source == PACKED_SOURCE) {
        const float *values = row_at(&job->packed->values, from.row) + first;
        float scale = scale_of(job->packed, from.row);
        for (int i = 0; i < padded; i += LANES)
            store(to + i, load_up_to(values + i, count - i) * scale);
        return;
    }
    if (job->expect_row && from.row + 1 < job->rows)
        job->expect_row(job->step, from.source, from.row + 1, first, count);
    job->make_row(job->step, from.source, from.row, first, count, to);
    for (int i = count; i < padded; i++)
        to[i] = 0;
}

// What turns sums of a narrowed row back into f32.
typedef struct {
    float scale;
    int32_t excess; // of a packed row: what ROW_OFFSET adds to each of its sums
} row_note;

// int8.c, int16.c or bf16.c. `scratch` holds a row in f32; lines go `line_stride` words apart.
row_note narrow_row(wide_row from, float *scratch, word *to, int line_stride);

// product.c
void run_narrow_product(const step *s, const workspace *space);
void run_narrow_convolution(const step *s, const workspace *space);
int64_t narrow_product_floats(const step *s);
int64_t narrow_convolution_floats(const step *s);
bool narrow_product_fits(const step *s);
bool narrow_convolution_fits(const step *s);

// attention.c, for bf16
void run_narrow_attention(const step *s, const workspace *space);
int64_t narrow_attention_floats(const step *s);
