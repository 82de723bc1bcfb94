// The types whose blocks hold indices into a code book. weights/code_books.c describes the layouts.
// An element of an entry picks a level, and its sign adds 8 to that choice.
#include "device/cpu/bytes/reading.h"
#include "weights/code_books.h"

enum { GROUPS = WHOLE_BLOCKS / 8, RUN_GROUPS = RUN / 8, MAX_BLOCK_WORDS = 27 };

typedef struct {
    ivec words[MAX_BLOCK_WORDS];
    ivec entries[2 * GROUPS]; // at first their indices; IQ3 has two for each group of 8 values
    ivec signs[GROUPS];
    vec scales[2 * K_RUNS];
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

// The eighth sign makes the number of negatives even.
ALWAYS_INLINE ivec complete_signs(ivec seven) {
    ivec parity = seven ^ seven << 4;
    parity ^= parity << 2;
    return seven | ((parity ^ parity << 1) & 128);
}

// The low four elements of `bits` bits, each in a byte.
ALWAYS_INLINE ivec spread_elements(ivec entry, int bits) {
    int pair = (1 << 2 * bits) - 1;
    ivec pairs = (entry & pair) | (entry << (16 - 2 * bits) & pair << 16);
    return (pairs | pairs << (8 - bits)) & ((1 << bits) - 1) * EACH_BYTE;
}

ALWAYS_INLINE void give_block(book_block *b, int book, int bits, const uint8_t *levels, run_sink *to) {
    const uint8_t *entries = (const uint8_t *)code_books + book * sizeof(uint16_t);
    int32_t *numbers = (int32_t *)b->entries;
#pragma GCC unroll 16
    for (int i = 0; i < GROUPS * bits / 2 * LANES; i++) {
        uint16_t entry;
        memcpy(&entry, entries + numbers[i] * sizeof entry, sizeof entry);
        // Scalar loads are faster than the gathers that the compiler would make of them.
        __asm__("" : "+r"(entry));
        numbers[i] = entry;
    }
#pragma GCC unroll 1
    for (int i = 0; i < K_RUNS; i++) {
        weight_run run = {.scales = {b->scales[2 * i], b->scales[2 * i + 1]}};
#pragma GCC unroll 8
        for (int k = 0; k < RUN_WORDS; k++) {
            int group = i * RUN_GROUPS + k / 2;
            ivec entry = bits == 2 ? b->entries[group] >> k % 2 * 8 : b->entries[2 * group + k % 2];
            ivec signs = spread_nibble((uvec)b->signs[group] >> k % 2 * 4, 3);
            run.codes[k] = look_up(levels, spread_elements(entry, bits) | signs);
        }
        give(to, &run);
    }
}

// In eighths; here the sign lowers a level by a quarter.
static const uint8_t iq1_levels[16] = {LEVEL(-7), LEVEL(1), LEVEL(9), [8] = LEVEL(-9), LEVEL(-1), LEVEL(7)};
static const uint8_t iq2_levels[16] = {LEVEL(8), LEVEL(25), LEVEL(43), [8] = LEVEL(-8), LEVEL(-25), LEVEL(-43)};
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

ALWAYS_INLINE void read_iq1_s(weight_rows w, run_sink *to) {
    book_block b;
    vec unit = load_after_scale(w, 50, &b) / 8;
#pragma GCC unroll 4
    for (int g = 0; g < GROUPS; g++) {
        int rest = 32 + g / 4 * 2;
        b.entries[g] = field(&b, g, 0, 8) | field(&b, rest, g % 4 * 3, 3) << 8;
        b.signs[g] = -field(&b, rest, 15, 1);
        b.scales[g / 2] = unit * odd(field(&b, rest, 12, 3));
    }
    give_block(&b, BOOK_IQ1, 2, iq1_levels, to);
}

ALWAYS_INLINE void read_iq1_m(weight_rows w, run_sink *to) {
    book_block b;
    load_block(w, 0, 56, &b);
    ivec unit_bits = {0};
    for (int i = 0; i < 4; i++)
        unit_bits |= field(&b, 49 + 2 * i, 4, 4) << 4 * i;
    vec unit = widen_f16(unit_bits) / 8;
#pragma GCC unroll 4
    for (int g = 0; g < GROUPS; g++) {
        b.entries[g] = field(&b, g, 0, 8) | field(&b, 32, 4 * g, 3) << 8;
        b.signs[g] = -field(&b, 32, 4 * g + 3, 1);
        b.scales[g / 2] = unit * odd(field(&b, 48 + g / 8 * 2, g / 2 % 4 * 3, 3));
    }
    give_block(&b, BOOK_IQ1, 2, iq1_levels, to);
}

ALWAYS_INLINE void read_iq2_xxs(weight_rows w, run_sink *to) {
    book_block b;
    vec unit = load_after_scale(w, 66, &b) / 8;
#pragma GCC unroll 4
    for (int g = 0; g < GROUPS; g++) {
        int run = g / 4 * 8;
        b.entries[g] = field(&b, run + g % 4, 0, 8);
        b.signs[g] = complete_signs(field(&b, run + 4, g % 4 * 7, 7));
        b.scales[g / 2] = unit * odd(field(&b, run + 4, 28, 4));
    }
    give_block(&b, BOOK_IQ2_XXS, 2, iq2_levels, to);
}

ALWAYS_INLINE void read_iq2_xs(weight_rows w, run_sink *to) {
    book_block b;
    vec unit = load_after_scale(w, 74, &b) / 8;
#pragma GCC unroll 4
    for (int g = 0; g < GROUPS; g++) {
        b.entries[g] = field(&b, 2 * g, 0, 9);
        b.signs[g] = complete_signs(field(&b, 2 * g, 9, 7));
        b.scales[g / 2] = unit * odd(field(&b, 64, g / 2 * 4, 4));
    }
    give_block(&b, BOOK_IQ2_XS, 2, iq2_levels, to);
}

ALWAYS_INLINE void read_iq2_s(weight_rows w, run_sink *to) {
    book_block b;
    vec unit = load_after_scale(w, 82, &b) / 8;
#pragma GCC unroll 4
    for (int g = 0; g < GROUPS; g++) {
        b.entries[g] = field(&b, g, 0, 8) | field(&b, 64, 2 * g, 2) << 8;
        b.signs[g] = field(&b, 32 + g, 0, 8);
        b.scales[g / 2] = unit * odd(field(&b, 72, g / 2 * 4, 4));
    }
    give_block(&b, BOOK_IQ2_S, 2, iq2_levels, to);
}

ALWAYS_INLINE void read_iq3_xxs(weight_rows w, run_sink *to) {
    book_block b;
    vec unit = load_after_scale(w, 98, &b) / 4;
#pragma GCC unroll 4
    for (int g = 0; g < GROUPS; g++) {
        for (int i = 2 * g; i < 2 * g + 2; i++)
            b.entries[i] = field(&b, i, 0, 8);
        b.signs[g] = complete_signs(field(&b, 64 + g / 4 * 4, g % 4 * 7, 7));
        b.scales[g / 2] = unit * odd(field(&b, 64 + g / 4 * 4, 28, 4));
    }
    give_block(&b, BOOK_IQ3_XXS, 4, iq3_xxs_levels, to);
}

ALWAYS_INLINE void read_iq3_s(weight_rows w, run_sink *to) {
    book_block b;
    vec unit = load_after_scale(w, 110, &b);
#pragma GCC unroll 4
    for (int g = 0; g < GROUPS; g++) {
        for (int i = 2 * g; i < 2 * g + 2; i++)
            b.entries[i] = field(&b, i, 0, 8) | field(&b, 64, i, 1) << 8;
        b.signs[g] = field(&b, 72 + g, 0, 8);
        b.scales[g / 2] = unit * odd(field(&b, 104, g / 4 * 4, 4));
    }
    give_block(&b, BOOK_IQ3_S, 4, iq3_s_levels, to);
}

// clang-format off
#define EACH_TYPE(X) \
    X(iq1_s,   TYPE_IQ1_S,   K_RUNS,  50, 8, SIGNED_CENTRE, false, 1) \
    X(iq1_m,   TYPE_IQ1_M,   K_RUNS,  56, 8, SIGNED_CENTRE, false, 2) \
    X(iq2_xxs, TYPE_IQ2_XXS, K_RUNS,  66, 8, SIGNED_CENTRE, false, 1) \
    X(iq2_xs,  TYPE_IQ2_XS,  K_RUNS,  74, 8, SIGNED_CENTRE, false, 2) \
    X(iq2_s,   TYPE_IQ2_S,   K_RUNS,  82, 8, SIGNED_CENTRE, false, 2) \
    X(iq3_xxs, TYPE_IQ3_XXS, K_RUNS,  98, 8, SIGNED_CENTRE, false, 1) \
    X(iq3_s,   TYPE_IQ3_S,   K_RUNS, 110, 8, SIGNED_CENTRE, false, 1)
// clang-format on

EACH_TYPE(FUNCTIONS)

const byte_type book_types[TYPE_COUNT] = {EACH_TYPE(TYPE_ROW)};
