// multiply_lines in AMX, with the includer's ADD_PRODUCTS. Tiles 0 to 3 hold sums, 4 and 5 the
// upper and lower rows, and 6 and 7 the left and right lanes.
#pragma once

#include <stdatomic.h>

enum {
    HALF_ROWS = 16,
    NARROW_ROWS = 2 * HALF_ROWS,
    NARROW_VECTORS = 2,
    CHUNK_LINES = 16,
    BLOCK_SLOTS = 256,
    GROUP_PANELS = 12,
};

// The tiles' shapes belong to the thread, and whoever calls us may use others between steps.
static inline void start_multiplying(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&shapes);
}

static inline void stop_multiplying(void) {
    _tile_release();
}

ALWAYS_INLINE void multiply_tiles(const narrow_tile *t, bool has_right) {
    const int width = has_right ? 2 * LANES : LANES;
    const int64_t stride = width * (int64_t)sizeof(word);
    word *upper = t->sums, *lower = upper + HALF_ROWS * width;
    if (t->is_first) {
        _tile_zero(0);
        _tile_zero(1);
        _tile_zero(2);
        _tile_zero(3);
    } else {
        _tile_loadd(0, upper, stride);
        _tile_loadd(2, lower, stride);
        if (has_right) {
            _tile_loadd(1, upper + LANES, stride);
            _tile_loadd(3, lower + LANES, stride);
        }
    }

    // The rows pass through once, and must not push the panel out of the first cache.
    const word *rows = t->rows, *packed = t->packed;
    for (int line = 0; line < t->lines; line++) {
        _tile_stream_loadd(4, rows, CACHE_LINE);
        _tile_loadd(6, packed, stride);
        ADD_PRODUCTS(0, 4, 6);
        if (has_right) {
            _tile_loadd(7, packed + LANES, stride);
            ADD_PRODUCTS(1, 4, 7);
        }
        _tile_stream_loadd(5, rows + HALF_ROWS * LINE_WORDS, CACHE_LINE);
        ADD_PRODUCTS(2, 5, 6);
        if (has_right)
            ADD_PRODUCTS(3, 5, 7);
        look_ahead(t, line);
        rows += NARROW_ROWS * LINE_WORDS;
        packed += LINE_WORDS * width;
    }

    _tile_stored(0, upper, stride);
    if (has_right)
        _tile_stored(1, upper + LANES, stride);
    _tile_stored(2, lower, stride);
    if (has_right)
        _tile_stored(3, lower + LANES, stride);
}

static inline void multiply_lines(const narrow_tile *t) {
    // GCC does not know that tile instructions touch memory.
    atomic_signal_fence(memory_order_seq_cst);
    if (t->width == 2 * LANES)
        multiply_tiles(t, true);
    else
        multiply_tiles(t, false);
    atomic_signal_fence(memory_order_seq_cst);
}
