// NEON's matrix instruction, which takes two rows and two lanes through two words.
#pragma once

#include "device/cpu/narrow/lines.h"

enum { WORD_VALUES = 4, HAS_WHOLE_SUMS = true, ROW_OFFSET = 0, FEWEST_ROWS = 24 };
enum { NARROW_ROWS = 8, NARROW_VECTORS = 2, CHUNK_LINES = 32, BLOCK_SLOTS = 96, GROUP_PANELS = 36 };

static inline void start_multiplying(void) {
}
static inline void stop_multiplying(void) {
}

// Two rows of four sums become two squares of four, and back.
static inline int32x4x2_t swap_corners(int32x4x2_t two) {
    int64x2_t a = (int64x2_t)two.val[0], b = (int64x2_t)two.val[1];
    return (int32x4x2_t){{(int32x4_t)vzip1q_s64(a, b), (int32x4_t)vzip2q_s64(a, b)}};
}

ALWAYS_INLINE void multiply_squares(const narrow_tile *t, int vectors) {
    const int width = vectors * LANES;
    int32x4x2_t held[NARROW_ROWS / 2][NARROW_VECTORS] = {0};
#pragma GCC unroll 4
    for (int pair = 0; pair < NARROW_ROWS / 2; pair++)
#pragma GCC unroll 2
        for (int v = 0; v < vectors; v++) {
            const word *sums = t->sums + 2 * pair * width + v * LANES;
            if (!t->is_first)
                held[pair][v] = swap_corners(
                    (int32x4x2_t){{(int32x4_t)load(sums), (int32x4_t)load(sums + width)}});
        }

    const word *packed = t->packed;
    for (int line = 0; line < t->lines; line++) {
        look_ahead(t, line);
#pragma GCC unroll 1
        for (int k = 0; k < LINE_WORDS; k += 2, packed += 2 * width)
#pragma GCC unroll 4
            for (int pair = 0; pair < NARROW_ROWS / 2; pair++) {
                const word *row = t->rows + (line * NARROW_ROWS + 2 * pair) * LINE_WORDS + k;
                int8x16_t rows = (int8x16_t)vcombine_f32(vld1_f32(row), vld1_f32(row + LINE_WORDS));
#pragma GCC unroll 2
                for (int v = 0; v < vectors; v++) {
                    float32x4x2_t lanes =
                        vzipq_f32(load(packed + v * LANES), load(packed + width + v * LANES));
                    int32x4x2_t *sums = &held[pair][v];
                    sums->val[0] = vmmlaq_s32(sums->val[0], rows, (int8x16_t)lanes.val[0]);
                    sums->val[1] = vmmlaq_s32(sums->val[1], rows, (int8x16_t)lanes.val[1]);
                }
            }
    }

#pragma GCC unroll 4
    for (int pair = 0; pair < NARROW_ROWS / 2; pair++)
#pragma GCC unroll 2
        for (int v = 0; v < vectors; v++) {
            word *sums = t->sums + 2 * pair * width + v * LANES;
            int32x4x2_t rows = swap_corners(held[pair][v]);
            store(sums, (vec)rows.val[0]);
            store(sums + width, (vec)rows.val[1]);
        }
}

// Kept out of line so that the compiler has every register for it.
__attribute__((noinline, unused)) static void multiply_lines(const narrow_tile *t) {
    if (t->width == 2 * LANES)
        multiply_squares(t, 2);
    else
        multiply_squares(t, 1);
}
