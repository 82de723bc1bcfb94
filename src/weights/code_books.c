// A block is 32 runs of 8 values. A run is one entry of a book of IQ1 or IQ2, or two of IQ3.
#include "weights/code_books.h"

#include "weights/loads.h"

enum { RUNS = 32 };

const uint32_t code_books[BOOK_ENTRIES / 2] = {
#include "weights/data/code_books.inc"
};

static inline void iq1_run(uint32_t index, bool is_lowered, float scale, float *values) {
    uint32_t entry = book_entry(BOOK_IQ1 + index);
    float lowest = is_lowered ? -1.125F : -0.875F;
    for (int i = 0; i < 8; i++)
        values[i] = scale * ((float)(entry >> 2 * i & 3) + lowest);
}

// `entry` has an element of `bits` bits for each value. A set bit of `signs` negates a value.
static inline void signed_run(uint32_t entry, int bits, const float *levels, uint32_t signs,
                              float scale, float *values) {
    for (int i = 0; i < 8; i++) {
        float size = scale * levels[entry >> bits * i & ((1U << bits) - 1)];
        values[i] = float_from_bits(bits_of_float(size) ^ signs >> i << 31);
    }
}

static inline void iq2_run(uint32_t index, uint32_t signs, float scale, float *values) {
    static const float levels[4] = {8, 25, 43};
    signed_run(book_entry(index), 2, levels, signs, scale, values);
}

// Some types store 7 signs of a run: the eighth makes the number of negatives even.
static inline uint32_t complete_signs(uint32_t bits) {
    return (bits & 127) | (uint32_t)__builtin_parity(bits & 127) << 7;
}

static inline uint32_t nibble(const uint8_t *bytes, int index) {
    return bytes[index / 2] >> (index % 2 * 4) & 15;
}

// f16 scale, 32 low bytes of indices, then for every 4 runs 16 bits: 4 x 3 high bits of the
// indices, a scale of 3 bits and the sign of the shift.
void block_iq1_s(const uint8_t *block, float *values) {
    float scale = load_f16(block);
    for (int run = 0; run < RUNS; run++) {
        uint32_t group = load_u16(block + 34 + run / 4 * 2);
        iq1_run(block[2 + run] | (group >> run % 4 * 3 & 7) << 8, group >> 15,
                scale * (float)(2 * (group >> 12 & 7) + 1), values + 8 * run);
    }
}

// 32 low bytes of indices, 32 nibbles of 3 high bits and the sign of the shift, then for every 8
// runs 16 bits: 4 scales of 3 bits and a nibble of the block's f16 scale.
void block_iq1_m(const uint8_t *block, float *values) {
    uint32_t scale_bits = 0;
    for (int i = 0; i < 4; i++)
        scale_bits |= (uint32_t)(block[49 + 2 * i] >> 4) << 4 * i;
    float scale = from_f16((uint16_t)scale_bits);
    for (int run = 0; run < RUNS; run++) {
        uint32_t high = nibble(block + 32, run);
        uint32_t times = load_u16(block + 48 + run / 8 * 2) >> run / 2 % 4 * 3 & 7;
        iq1_run(block[run] | (high & 7) << 8, high >> 3, scale * (float)(2 * times + 1),
                values + 8 * run);
    }
}

// f16 scale, then for every 4 runs: 4 indices, and 32 bits of 4 x 7 signs and a scale of 4 bits.
void block_iq2_xxs(const uint8_t *block, float *values) {
    float scale = load_f16(block);
    for (int run = 0; run < RUNS; run++) {
        const uint8_t *group = block + 2 + run / 4 * 8;
        uint32_t rest = load_u32(group + 4);
        iq2_run(BOOK_IQ2_XXS + group[run % 4], complete_signs(rest >> run % 4 * 7),
                scale * (0.5F + (float)(rest >> 28)) * 0.25F, values + 8 * run);
    }
}

// f16 scale, for each run 16 bits of a 9-bit index and 7 signs, then 16 nibbles of scales.
void block_iq2_xs(const uint8_t *block, float *values) {
    float scale = load_f16(block);
    for (int run = 0; run < RUNS; run++) {
        uint32_t code = load_u16(block + 2 + 2 * run);
        iq2_run(BOOK_IQ2_XS + (code & 511), complete_signs(code >> 9),
                scale * (0.5F + (float)nibble(block + 66, run / 2)) * 0.25F, values + 8 * run);
    }
}

// f16 scale, 32 low bytes of indices, 32 bytes of signs, 32 x 2 high bits, 16 nibbles of scales.
void block_iq2_s(const uint8_t *block, float *values) {
    float scale = load_f16(block);
    for (int run = 0; run < RUNS; run++) {
        uint32_t high = block[66 + run / 4] >> run % 4 * 2 & 3;
        iq2_run(BOOK_IQ2_S + (block[2 + run] | high << 8), block[34 + run],
                scale * (0.5F + (float)nibble(block + 74, run / 2)) * 0.25F, values + 8 * run);
    }
}

// f16 scale, 64 indices, then for every 4 runs 32 bits of 4 x 7 signs and a scale of 4 bits.
void block_iq3_xxs(const uint8_t *block, float *values) {
    static const float levels[16] = {4, 12, 20, 28, 36, 44, 52, 62};
    float scale = load_f16(block);
    for (int run = 0; run < RUNS; run++) {
        uint32_t rest = load_u32(block + 66 + run / 4 * 4);
        uint32_t entries = book_entry(BOOK_IQ3_XXS + block[2 + 2 * run]) |
                           book_entry(BOOK_IQ3_XXS + block[3 + 2 * run]) << 16;
        signed_run(entries, 4, levels, complete_signs(rest >> run % 4 * 7),
                   scale * (0.5F + (float)(rest >> 28)) * 0.5F, values + 8 * run);
    }
}

// f16 scale, 64 low bytes of indices, 64 high bits, 32 bytes of signs, 8 nibbles of scales.
void block_iq3_s(const uint8_t *block, float *values) {
    static const float levels[16] = {1, 3, 5, 7, 9, 11, 13, 15};
    float scale = load_f16(block);
    for (int run = 0; run < RUNS; run++) {
        uint32_t high = block[66 + run / 4] >> run % 4 * 2;
        uint32_t entries = book_entry(BOOK_IQ3_S + (block[2 + 2 * run] | (high & 1) << 8)) |
                           book_entry(BOOK_IQ3_S + (block[3 + 2 * run] | (high & 2) << 7)) << 16;
        signed_run(entries, 4, levels, block[74 + run],
                   scale * (float)(2 * nibble(block + 106, run / 4) + 1), values + 8 * run);
    }
}
