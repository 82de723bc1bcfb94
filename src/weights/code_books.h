// The types whose blocks hold indices into a code book (data/README.md).
#pragma once

#include "base/common.h"

// The first entry of each book.
enum {
    BOOK_IQ1 = 0,
    BOOK_IQ2_XXS = 2048,
    BOOK_IQ2_XS = 2304,
    BOOK_IQ2_S = 2816,
    BOOK_IQ3_XXS = 3840,
    BOOK_IQ3_S = 4096,
    BOOK_ENTRIES = 4608,
};

extern const uint32_t code_books[BOOK_ENTRIES / 2];

static inline uint32_t book_entry(uint32_t index) {
    return code_books[index / 2] >> (index % 2 * 16) & 0xFFFF;
}

// Each decodes one block of 256 values.
void block_iq1_s(const uint8_t *block, float *values);
void block_iq1_m(const uint8_t *block, float *values);
void block_iq2_xxs(const uint8_t *block, float *values);
void block_iq2_xs(const uint8_t *block, float *values);
void block_iq2_s(const uint8_t *block, float *values);
void block_iq3_xxs(const uint8_t *block, float *values);
void block_iq3_s(const uint8_t *block, float *values);
