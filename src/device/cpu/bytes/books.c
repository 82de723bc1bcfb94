// The types whose blocks hold indices into a code book. weights/code_books.c describes the layouts.
//
// The lanes hold two 16-bit numbers each, one for each group of 8 values in a part of 16. An
// element of an entry picks a level, and its sign adds 8 to that choice. Words are cheapest to fill
// with every fourth value of a part, so these types have their rows transposed.
#include "device/cpu/bytes/reading.h"
#include "weights/code_books.h"

enum { PARTS = 2 * K_RUNS, MAX_BLOCK_WORDS = 27, EACH_HALF = 0x10001, LOW_BYTES = 255 * EACH_HALF };

typedef struct {
    ivec words[MAX_BLOCK_WORDS];
    // At first their indices. IQ3 has entries of 4 values: a part's even ones, then its odd ones.
    ivec entries[2 * PARTS];
    ivec signs[PARTS];
    vec scales[PARTS];
} book_block;

// `bytes` from `offset`, as whole words.
static inline void load_block(weight_rows w, int offset, int bytes, book_block *b) {
#pragma GCC unroll 1
    for (int first = 0; first < bytes; first += 16) {
        int start = MIN(first, bytes - 16);
        load_words(w, offset + start, 4, b->words + start / 4);
    }
}

// It lies within a word.
ALWAYS_INLINE ivec field(const book_block *b, int byte, int bit, int bits) {
    int first = 8 * byte + bit;
    return (ivec)((uvec)b->words[first / 32] >> first % 32 & ((1U << bits) - 1));
}

// A field, and one that starts `gap` bits after it, as two halves.
ALWAYS_INLINE ivec fields(const book_block *b, int byte, int bit, int bits, int gap) {
    int first = 8 * byte + bit;
    uvec word = (uvec)b->words[first / 32] >> first % 32;
    uint32_t mask = (1U << bits) - 1;
    return (ivec)((word & mask) | (word << (16 - gap) & mask << 16));
}

// The eighth sign makes the number of negatives even.
ALWAYS_INLINE ivec complete_signs(ivec sevens) {
    uvec parity = (uvec)(sevens ^ sevens << 4);
    parity ^= parity << 2;
    return sevens | (ivec)((parity ^ parity << 1) & 128 * EACH_HALF);
}

__attribute__((noinline)) static void look_up_entries(ivec *numbers, int vectors, int book) {
    const uint8_t *entries = (const uint8_t *)code_books + book * sizeof(uint16_t);
    uint32_t *pairs = (uint32_t *)numbers;
#pragma GCC unroll 8
    for (int i = 0; i < vectors * LANES; i++) {
        uint16_t low, high;
        memcpy(&low, entries + (pairs[i] & 0xFFFF) * sizeof low, sizeof low);
        memcpy(&high, entries + (pairs[i] >> 16) * sizeof high, sizeof high);
        uint32_t both = low | (uint32_t)high << 16;
        // Or the compiler builds vectors of them, which is slower than storing each.
        __asm__ volatile("" : "+r"(both) : : "memory");
        pairs[i] = both;
    }
}

// An element has `bits` bits.
ALWAYS_INLINE void give_block(book_block *b, int book, int bits, const uint8_t *levels,
                              run_sink *to) {
    look_up_entries(b->entries, PARTS * bits / 2, book);
#pragma GCC unroll 1
    for (int i = 0; i < K_RUNS; i++) {
        weight_run run = {.scales = {b->scales[2 * i], b->scales[2 * i + 1]}};
#pragma GCC unroll 8
        for (int k = 0; k < RUN_WORDS; k++) {
            int part = 2 * i + k / 4, element = k % 4;
            ivec signs = b->signs[part] | (b->signs[part] << 4 & 15 * EACH_HALF << 8);
            uvec bytes = (uvec)b->entries[part];
            if (bits == 4) {
                uvec others = (uvec)b->entries[PARTS + part];
                bytes = element < 2 ? (bytes & LOW_BYTES) | (others & LOW_BYTES) << 8
                                    : (bytes >> 8 & LOW_BYTES) | (others & ~(uint32_t)LOW_BYTES);
            }
            run.codes[k] = look_up(levels, bits_of((ivec)bytes, element * bits % 8, bits, 0) |
                                               bits_of(signs, element, 1, 3));
        }
        give(to, &run);
    }
}

// In eighths; here the sign lowers a level by a quarter.
static const uint8_t iq1_levels[16] = {
    LEVEL(-7), LEVEL(1), LEVEL(9), [8] = LEVEL(-9), LEVEL(-1), LEVEL(7)};
static const uint8_t iq2_levels[16] = {
    LEVEL(8), LEVEL(25), LEVEL(43), [8] = LEVEL(-8), LEVEL(-25), LEVEL(-43)};
static const uint8_t iq3_xxs_levels[16] = {
    LEVEL(4),  LEVEL(12),  LEVEL(20),  LEVEL(28),  LEVEL(36),  LEVEL(44),  LEVEL(52),  LEVEL(62),
    LEVEL(-4), LEVEL(-12), LEVEL(-20), LEVEL(-28), LEVEL(-36), LEVEL(-44), LEVEL(-52), LEVEL(-62)};
static const uint8_t iq3_s_levels[16] = {
    LEVEL(1),  LEVEL(3),  LEVEL(5),  LEVEL(7),  LEVEL(9),  LEVEL(11),  LEVEL(13),  LEVEL(15),
    LEVEL(-1), LEVEL(-3), LEVEL(-5), LEVEL(-7), LEVEL(-9), LEVEL(-11), LEVEL(-13), LEVEL(-15)};

// Every scale is an odd number of units.
ALWAYS_INLINE vec odd(ivec number) {
    return to_floats(2 * number + 1);
}

// Loads what follows the block's f16 scale, and returns that.
ALWAYS_INLINE vec load_after_scale(weight_rows w, int block_bytes, book_block *b) {
    load_block(w, 2, block_bytes - 2, b);
    return low_f16(word_at(w, 0, 0));
}

static void split_iq1_s(weight_rows w, book_block *b) {
    vec unit = load_after_scale(w, 50, b) / 8;
#pragma GCC unroll 16
    for (int p = 0; p < PARTS; p++) {
        int rest = 32 + p / 2 * 2;
        b->entries[p] = fields(b, 2 * p, 0, 8, 8) | fields(b, rest, p % 2 * 6, 3, 3) << 8;
        b->signs[p] = -field(b, rest, 15, 1) & LOW_BYTES;
        b->scales[p] = unit * odd(field(b, rest, 12, 3));
    }
}

static void split_iq1_m(weight_rows w, book_block *b) {
    load_block(w, 0, 56, b);
    ivec unit_bits = {0};
    for (int i = 0; i < 4; i++)
        unit_bits |= field(b, 49 + 2 * i, 4, 4) << 4 * i;
    vec unit = widen_f16(unit_bits) / 8;
#pragma GCC unroll 16
    for (int p = 0; p < PARTS; p++) {
        b->entries[p] = fields(b, 2 * p, 0, 8, 8) | fields(b, 32 + p, 0, 3, 4) << 8;
        b->signs[p] = fields(b, 32 + p, 3, 1, 4) * 255;
        b->scales[p] = unit * odd(field(b, 48 + p / 4 * 2, p % 4 * 3, 3));
    }
}

static void split_iq2_xxs(weight_rows w, book_block *b) {
    vec unit = load_after_scale(w, 66, b) / 8;
#pragma GCC unroll 16
    for (int p = 0; p < PARTS; p++) {
        int run = p / 2 * 8;
        b->entries[p] = fields(b, run + p % 2 * 2, 0, 8, 8);
        b->signs[p] = complete_signs(fields(b, run + 4, p % 2 * 14, 7, 7));
        b->scales[p] = unit * odd(field(b, run + 4, 28, 4));
    }
}

static void split_iq2_xs(weight_rows w, book_block *b) {
    vec unit = load_after_scale(w, 74, b) / 8;
#pragma GCC unroll 16
    for (int p = 0; p < PARTS; p++) {
        b->entries[p] = fields(b, 4 * p, 0, 9, 16);
        b->signs[p] = complete_signs(fields(b, 4 * p, 9, 7, 16));
        b->scales[p] = unit * odd(field(b, 64, 4 * p, 4));
    }
}

static void split_iq2_s(weight_rows w, book_block *b) {
    vec unit = load_after_scale(w, 82, b) / 8;
#pragma GCC unroll 16
    for (int p = 0; p < PARTS; p++) {
        b->entries[p] = fields(b, 2 * p, 0, 8, 8) | fields(b, 64, 4 * p, 2, 2) << 8;
        b->signs[p] = fields(b, 32 + 2 * p, 0, 8, 8);
        b->scales[p] = unit * odd(field(b, 72, 4 * p, 4));
    }
}

static void split_iq3_xxs(weight_rows w, book_block *b) {
    vec unit = load_after_scale(w, 98, b) / 4;
#pragma GCC unroll 16
    for (int p = 0; p < PARTS; p++) {
        for (int i = 0; i < 2; i++)
            b->entries[i * PARTS + p] = fields(b, 4 * p + i, 0, 8, 16);
        b->signs[p] = complete_signs(fields(b, 64 + p / 2 * 4, p % 2 * 14, 7, 7));
        b->scales[p] = unit * odd(field(b, 64 + p / 2 * 4, 28, 4));
    }
}

static void split_iq3_s(weight_rows w, book_block *b) {
    vec unit = load_after_scale(w, 110, b);
#pragma GCC unroll 16
    for (int p = 0; p < PARTS; p++) {
        for (int i = 0; i < 2; i++)
            b->entries[i * PARTS + p] =
                fields(b, 4 * p + i, 0, 8, 16) | fields(b, 64, 4 * p + i, 1, 2) << 8;
        b->signs[p] = fields(b, 72 + 2 * p, 0, 8, 8);
        b->scales[p] = unit * odd(field(b, 104, p / 2 * 4, 4));
    }
}

#define READER(name, book, bits, levels)                                                           \
    ALWAYS_INLINE void read_##name(weight_rows w, run_sink *to) {                                  \
        book_block b;                                                                              \
        split_##name(w, &b);                                                                       \
        give_block(&b, book, bits, levels, to);                                                    \
    }

// clang-format off
READER(iq1_s, BOOK_IQ1, 2, iq1_levels)
READER(iq1_m, BOOK_IQ1, 2, iq1_levels)
READER(iq2_xxs, BOOK_IQ2_XXS, 2, iq2_levels)
READER(iq2_xs, BOOK_IQ2_XS, 2, iq2_levels)
READER(iq2_s, BOOK_IQ2_S, 2, iq2_levels)
READER(iq3_xxs, BOOK_IQ3_XXS, 4, iq3_xxs_levels)
READER(iq3_s, BOOK_IQ3_S, 4, iq3_s_levels)

#define EACH_TYPE(X) \
    X(iq1_s,   TYPE_IQ1_S,   K_RUNS,  50, 8, SIGNED_CENTRE, false, 1, true) \
    X(iq1_m,   TYPE_IQ1_M,   K_RUNS,  56, 8, SIGNED_CENTRE, false, 2, true) \
    X(iq2_xxs, TYPE_IQ2_XXS, K_RUNS,  66, 8, SIGNED_CENTRE, false, 1, true) \
    X(iq2_xs,  TYPE_IQ2_XS,  K_RUNS,  74, 8, SIGNED_CENTRE, false, 2, true) \
    X(iq2_s,   TYPE_IQ2_S,   K_RUNS,  82, 8, SIGNED_CENTRE, false, 2, true) \
    X(iq3_xxs, TYPE_IQ3_XXS, K_RUNS,  98, 8, SIGNED_CENTRE, false, 1, true) \
    X(iq3_s,   TYPE_IQ3_S,   K_RUNS, 110, 8, SIGNED_CENTRE, false, 1, true)
// clang-format on

EACH_TYPE(FUNCTIONS)

const byte_type book_types[TYPE_COUNT] = {EACH_TYPE(TYPE_ROW)};
