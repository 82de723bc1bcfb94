// The inner loop of every large product.
//
// One operand is packed into panels: a few vectors wide, with a matrix row in each lane, and one
// such line for each step of the sum. The other is read a number at a time, so it stays in rows.
#pragma once

#include "device/cpu/kernels/kernels.h"

enum { PANEL_VECTORS = 3, PANEL_LANES = PANEL_VECTORS * LANES };

typedef struct {
    int first, width; // in lanes; the width is a whole number of vectors
} panel;

static inline int panel_count(int lanes) {
    return parts_needed(lanes, PANEL_LANES);
}

// Widths are evened out, since a panel of one vector cannot keep the multipliers busy.
static inline panel even_panel(int lanes, int count, int index) {
    int vectors = parts_needed(lanes, LANES);
    int first = start_of_part(vectors, count, index) * LANES;
    return (panel){first, start_of_part(vectors, count, index + 1) * LANES - first};
}

static inline panel panel_at(int lanes, int index) {
    return even_panel(lanes, panel_count(lanes), index);
}

// Packs `depth` columns of the rows from `first_row`, each times `factor` and its scale. Rows past
// the matrix's last are zero.
static inline void pack_panel(float *to, int width, const scaled_matrix *from, float factor,
                              int first_row, int first_col, int depth) {
    for (int lane = 0; lane < width; lane += LANES) {
        int row = first_row + lane, rows = MIN(LANES, from->values.rows - row);
        vec scales = {0};
        for (int i = 0; i < rows; i++)
            scales[i] = factor * scale_of(from, row + i);
        for (int k = 0; k < depth; k += LANES) {
            vec square[LANES];
            for (int i = 0; i < LANES; i++)
                square[i] =
                    i < rows ? load_up_to(row_at(&from->values, row + i) + first_col + k, depth - k)
                             : splat(0);
            transpose(square);
            for (int i = 0; i < LANES && k + i < depth; i++)
                store(to + (k + i) * width + lane, square[i] * scales);
        }
    }
}

// Number k of row r is at[r * row_stride + k * depth_stride]. The strides should be constants.
typedef struct {
    const float *at;
    int row_stride, depth_stride;
} tile_rows;

ALWAYS_INLINE void multiply_vectors(float *sums, const float *packed, int vectors, tile_rows rows,
                                    int depth, bool is_first) {
    vec held[TILE_ROWS][PANEL_VECTORS];
#pragma GCC unroll 8
    for (int r = 0; r < TILE_ROWS; r++)
#pragma GCC unroll 3
        for (int v = 0; v < vectors; v++)
            held[r][v] = is_first ? splat(0) : load(sums + (r * vectors + v) * LANES);

    const float *numbers = rows.at;
#pragma GCC unroll 4
    for (int k = 0; k < depth; k++, packed += vectors * LANES, numbers += rows.depth_stride) {
        vec line[PANEL_VECTORS];
#pragma GCC unroll 3
        for (int v = 0; v < vectors; v++)
            line[v] = load(packed + v * LANES);
#pragma GCC unroll 8
        for (int r = 0; r < TILE_ROWS; r++) {
            vec number = splat(numbers[r * rows.row_stride]);
#pragma GCC unroll 3
            for (int v = 0; v < vectors; v++)
                held[r][v] = multiply_add(line[v], number, held[r][v]);
        }
    }

#pragma GCC unroll 8
    for (int r = 0; r < TILE_ROWS; r++)
#pragma GCC unroll 3
        for (int v = 0; v < vectors; v++)
            store(sums + (r * vectors + v) * LANES, held[r][v]);
}

// sums[r][lane] += the sum over k of rows[r][k] * packed[k][lane], for TILE_ROWS rows. With
// `is_first` the sums start from zero.
ALWAYS_INLINE void multiply_tile(float *sums, const float *packed, int width, tile_rows rows,
                                 int depth, bool is_first) {
    if (width == 3 * LANES)
        multiply_vectors(sums, packed, 3, rows, depth, is_first);
    else if (width == 2 * LANES)
        multiply_vectors(sums, packed, 2, rows, depth, is_first);
    else
        multiply_vectors(sums, packed, 1, rows, depth, is_first);
}
