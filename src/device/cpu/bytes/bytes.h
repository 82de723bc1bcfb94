// Strips in whole numbers. This folder is compiled once for each instruction that sums products of
// bytes, with MULTIPLIER as its name, over the f32 kernels of its TIER.
//
// Each run of a row is rounded to signed bytes under a scale. The weights are not rounded: their
// stored codes are multiplied as they are. They are loaded with an output in each lane, so that a
// block's scales are decoded for all lanes at once, and no sum goes across a vector.
//
// A multiplier's header gives these:
//   load_quarters(at, gaps)  16 bytes from `at`, then from each gap after it, until it is full
//   zip_low, zip_high        interleave the words of two vectors, within each 16 bytes
//   look_up(table, codes)    replaces each byte, which is under 16
//   add_products(sums, codes, word, bits), for codes of that many bits; with 8 they are signed
//                            numbers plus SIGNED_CENTRE
//   words_at_once(bits)      how often it may add to the same sums
//   add_partial(whole, sums) joins such sums to int32 ones, if that is at most 8 times
//   BYTE_ROWS                the rows whose sums it holds in registers
#pragma once

#include "device/cpu/kernels/strips.h"

#include MULTIPLIER_HEADER

#define MULTIPLIED(name) JOIN(name, MULTIPLIER)
#define plain_types MULTIPLIED(plain_types)
#define book_types MULTIPLIED(book_types)

enum { RUN_WORDS = RUN / 4 };

// A weight is scale * (code - centre), or scale * code + offset.
typedef struct {
    int bits, centre;
    bool has_offsets;
    int parts;          // of a run, each with a scale of its own: 1 or 2
    bool is_transposed; // each 16 values of a row, as a square
} code_format;

typedef struct {
    int32_t words[RUN_WORDS];
    float scale;
    // For each part, what the centre adds to its sum of products, or what the offset multiplies.
    union {
        int32_t start;
        float total;
    } parts[2];
} rounded_run;

typedef struct {
    ivec codes[RUN_WORDS];
    vec scales[2], offsets[2];
} weight_run;

// LANES rows of weights.
typedef struct {
    const uint8_t *at;
    int64_t stride;
    int runs;
} weight_rows;

typedef struct {
    code_format format;
    // It asks the cache for as many bytes from `ahead` as it reads.
    vec (*dot)(weight_rows w, const rounded_run *x, uintptr_t ahead);
    void (*unpack)(weight_rows w, weight_run *to);
} byte_type;

extern const byte_type plain_types[TYPE_COUNT], book_types[TYPE_COUNT];

// A type without blocks has an empty row, and is multiplied in f32.
static inline const byte_type *byte_type_of(value_type type) {
    return book_types[type].dot ? &book_types[type] : &plain_types[type];
}

static inline vec add_part(code_format f, vec sum, ivec whole, const weight_run *w,
                           const rounded_run *x, int part) {
    sum = multiply_add(to_floats(whole), w->scales[part] * x->scale, sum);
    return f.has_offsets ? multiply_add(w->offsets[part], splat(x->parts[part].total), sum) : sum;
}

// sums[r][v] += x[r] . w[v], over one run. All but the pointers should be constants.
ALWAYS_INLINE void multiply_run(code_format f, int rows, int vectors, const rounded_run *const *x,
                                const weight_run *const *w, vec sums[][2]) {
    int words = RUN_WORDS / f.parts, span = MIN(words, words_at_once(f.bits));
    bool has_partials = words_at_once(f.bits) <= RUN_WORDS;
#pragma GCC unroll 2
    for (int part = 0; part < f.parts; part++) {
        ivec whole[BYTE_ROWS][2], partial[BYTE_ROWS][2];
#pragma GCC unroll 8
        for (int k = 0; k < words; k++)
#pragma GCC unroll 8
            for (int r = 0; r < rows; r++)
#pragma GCC unroll 2
                for (int v = 0; v < vectors; v++) {
                    if (k == 0)
                        whole[r][v] = (ivec){0} + (f.has_offsets ? 0 : x[r]->parts[part].start);
                    if (k % span == 0)
                        partial[r][v] = has_partials ? (ivec){0} : whole[r][v];
                    int word = part * words + k;
                    partial[r][v] =
                        add_products(partial[r][v], w[v]->codes[word], x[r]->words[word], f.bits);
                    if (k % span == span - 1)
                        whole[r][v] =
                            has_partials ? add_partial(whole[r][v], partial[r][v]) : partial[r][v];
                    if (k == words - 1)
                        sums[r][v] = add_part(f, sums[r][v], whole[r][v], w[v], x[r], part);
                }
    }
}
