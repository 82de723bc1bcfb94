// multiply_lines for an instruction that works on one vector of sums: the includer's add_products,
// on its type sum_vector.
#pragma once

enum { BLOCK_SLOTS = 96, GROUP_PANELS = 288 / (NARROW_VECTORS * LANES) };

static inline void start_multiplying(void) {
}
static inline void stop_multiplying(void) {
}

ALWAYS_INLINE void multiply_words(const narrow_tile *t, int vectors) {
    sum_vector held[NARROW_ROWS][NARROW_VECTORS];
#pragma GCC unroll 8
    for (int r = 0; r < NARROW_ROWS; r++)
#pragma GCC unroll 3
        for (int v = 0; v < vectors; v++)
            held[r][v] =
                (sum_vector)(t->is_first ? splat(0) : load(t->sums + (r * vectors + v) * LANES));

    const word *packed = t->packed;
    for (int line = 0; line < t->lines; line++) {
        look_ahead(t, line);
        const word *numbers = t->rows + line * NARROW_ROWS * LINE_WORDS;
#pragma GCC unroll 1
        for (int k = 0; k < LINE_WORDS; k++, packed += vectors * LANES) {
#pragma GCC unroll 8
            for (int r = 0; r < NARROW_ROWS; r++) {
                vec number = splat(numbers[r * LINE_WORDS + k]);
#pragma GCC unroll 3
                for (int v = 0; v < vectors; v++)
                    held[r][v] = add_products(held[r][v], number, load(packed + v * LANES));
            }
        }
    }

#pragma GCC unroll 8
    for (int r = 0; r < NARROW_ROWS; r++)
#pragma GCC unroll 3
        for (int v = 0; v < vectors; v++)
            store(t->sums + (r * vectors + v) * LANES, (vec)held[r][v]);
}

// Kept out of line so that the compiler has every register for it.
__attribute__((noinline, unused)) static void multiply_lines(const narrow_tile *t) {
    if (t->width == NARROW_VECTORS * LANES)
        multiply_words(t, NARROW_VECTORS);
    else if (t->width == 2 * LANES)
        multiply_words(t, 2);
    else
        multiply_words(t, 1);
}
