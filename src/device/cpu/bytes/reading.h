// The words in which each type's blocks are read as runs of codes, for LANES rows at once.
#pragma once

#include "device/cpu/bytes/bytes.h"

enum { EACH_BYTE = 0x01010101, K_RUNS = WHOLE_BLOCKS / RUN };

// Takes the runs of a row in order, and either keeps them or multiplies them at once.
typedef struct {
    code_format format;
    int run_bytes; // of all lanes
    weight_run *kept;
    bool is_dot;
    const rounded_run *x;
    uintptr_t ahead;
    vec sum[1][2];
} run_sink;

ALWAYS_INLINE void give(run_sink *to, const weight_run *run) {
    if (to->is_dot) {
#pragma GCC unroll 16
        for (int line = 0; line < to->run_bytes; line += CACHE_LINE)
            prefetch_line(to->ahead + line);
        to->ahead += to->run_bytes;
        // Or the compiler gathers a block's requests into one burst, and the core waits for them.
        __asm__ volatile("" : "+r"(to->ahead) : : "memory");
        const rounded_run *x = to->x++;
        multiply_run(to->format, 1, 1, &x, &run, to->sum);
        return;
    }
#pragma GCC unroll 8
    for (int k = 0; k < RUN_WORDS; k++)
        to->kept->codes[k] = run->codes[k];
    for (int part = 0; part < to->format.parts; part++) {
        to->kept->scales[part] = run->scales[part];
        if (to->format.has_offsets)
            to->kept->offsets[part] = run->offsets[part];
    }
    to->kept++;
}

// `count` words, a multiple of 4, from `offset` in each row.
ALWAYS_INLINE void load_words(weight_rows w, int offset, int count, ivec *words) {
#pragma GCC unroll 4
    for (int k = 0; k < count; k += 4) {
        ivec rows[4];
        const uint8_t *row = w.at;
        int64_t gaps[3] = {4 * w.stride, 8 * w.stride, 12 * w.stride};
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++, row += w.stride) {
            // Or the compiler keeps a pointer for each lane, and runs out of registers.
            __asm__ volatile("" : "+r"(row));
            rows[i] = load_quarters(row + offset + 4 * k, gaps);
        }
        ivec even_low = zip_low(rows[0], rows[2]), odd_low = zip_low(rows[1], rows[3]);
        ivec even_high = zip_high(rows[0], rows[2]), odd_high = zip_high(rows[1], rows[3]);
        words[k] = zip_low(even_low, odd_low);
        words[k + 1] = zip_high(even_low, odd_low);
        words[k + 2] = zip_low(even_high, odd_high);
        words[k + 3] = zip_high(even_high, odd_high);
    }
}

// `count` bits of each byte, from bit `first`, moved to bit `place`.
ALWAYS_INLINE ivec bits_of(ivec word, int first, int count, int place) {
    uvec moved = first > place ? (uvec)word >> (first - place) : (uvec)word << (place - first);
    return (ivec)(moved & ((1U << count) - 1) * EACH_BYTE << place);
}

ALWAYS_INLINE vec unsigned_byte(ivec word, int index) {
    return to_floats((ivec)((uvec)word >> 8 * index & 255));
}

ALWAYS_INLINE vec signed_byte(ivec word, int index) {
    return to_floats((ivec)((uvec)word << (24 - 8 * index)) >> 24);
}

ALWAYS_INLINE vec low_f16(ivec word) {
    return widen_f16(word & 0xFFFF);
}

ALWAYS_INLINE vec high_f16(ivec word) {
    return widen_f16((ivec)((uvec)word >> 16));
}

ALWAYS_INLINE ivec word_at(weight_rows w, int offset, int index) {
    ivec words[4];
    load_words(w, offset, 4, words);
    return words[index];
}

// A number as a code of 8 bits.
#define LEVEL(number) ((uint8_t)(SIGNED_CENTRE + (number)))

// The product moves bit i of the low nibble to bit `place`, at most 4, of byte i.
ALWAYS_INLINE ivec spread_nibble(uvec bits, int place) {
    return (ivec)((bits & 15) * (0x00204081U << place) & (uint32_t)EACH_BYTE << place);
}

// These two take a type's name, its number, the runs and bytes of a block, and its code_format. The
// function read_NAME reads one block.
#define FUNCTIONS(name, type, block_runs, block_bytes, ...)                                        \
    static vec dot_##name(weight_rows w, const rounded_run *x, uintptr_t ahead) {                  \
        run_sink sink = {{__VA_ARGS__},                                                            \
                         LANES * (block_bytes) / (block_runs),                                     \
                         .is_dot = true,                                                           \
                         .x = x,                                                                   \
                         .ahead = ahead};                                                          \
        for (; w.runs > 0; w.runs -= (block_runs), w.at += (block_bytes))                          \
            read_##name(w, &sink);                                                                 \
        return sink.sum[0][0];                                                                     \
    }                                                                                              \
    static void unpack_##name(weight_rows w, weight_run *to) {                                     \
        run_sink sink = {{__VA_ARGS__}, .kept = to};                                               \
        for (; w.runs > 0; w.runs -= (block_runs), w.at += (block_bytes))                          \
            read_##name(w, &sink);                                                                 \
    }

#define TYPE_ROW(name, type, block_runs, block_bytes, ...)                                         \
    [type] = {{__VA_ARGS__}, dot_##name, unpack_##name},
