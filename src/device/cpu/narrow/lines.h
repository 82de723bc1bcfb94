// How operands narrower than f32 lie in memory.
//
// A word is 32 bits: four int8, or two int16 or bf16, that are summed together. Words are moved
// about as floats. As in kernels/tile.h, one operand is packed into panels, [word][lane]. The other
// lies in tiles of NARROW_ROWS rows, [line][row][LINE_WORDS], so that each is read as one stream.
#pragma once

#include "device/cpu/kernels/kernels.h"

typedef float word;

enum { LINE_WORDS = CACHE_LINE / sizeof(word) };

// Memory that a later tile will need; each line of this tile asks for `pace` bytes of it.
typedef struct {
    uintptr_t at;
    int pace;
} stream;

// sums[row][lane] += rows[row][k] * packed[k][lane], over `lines` lines of words k.
typedef struct {
    word *sums;
    const word *packed, *rows;
    int width, lines;
    bool is_first; // the sums start from zero
    stream ahead[2];
} narrow_tile;

ALWAYS_INLINE void look_ahead(const narrow_tile *t, int line) {
    for (int i = 0; i < 2; i++) {
        stream s = t->ahead[i];
        for (int offset = 0; offset < s.pace; offset += CACHE_LINE)
            __builtin_prefetch((const void *)(s.at + line * s.pace + offset), 0, 2);
    }
}

// Part `index` of `parts` of the `bytes` at `start`, spread over `lines` lines.
static inline stream part_of_stream(const void *start, int bytes, int parts, int index, int lines) {
    int asks = parts * lines, pace = (bytes / CACHE_LINE + asks - 1) / asks * CACHE_LINE;
    int offset = index * lines * pace;
    return (stream){(uintptr_t)start + offset, offset < bytes ? pace : 0};
}
