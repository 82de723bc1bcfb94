// The types whose blocks hold their codes. weights/types.c describes the layouts.
#include "device/cpu/bytes/reading.h"

// Blocks of 32

ALWAYS_INLINE void load_nibbles(weight_rows w, int offset, ivec codes[RUN_WORDS]) {
    ivec words[4];
    load_words(w, offset, 4, words);
#pragma GCC unroll 8
    for (int k = 0; k < RUN_WORDS; k++)
        codes[k] = bits_of(words[k % 4], k / 4 * 4, 4, 0);
}

ALWAYS_INLINE void load_levels(weight_rows w, int offset, const uint8_t *levels,
                               ivec codes[RUN_WORDS]) {
    load_nibbles(w, offset, codes);
#pragma GCC unroll 8
    for (int k = 0; k < RUN_WORDS; k++)
        codes[k] = look_up(levels, codes[k]);
}

ALWAYS_INLINE void add_fifth_bits(uvec bits, ivec codes[RUN_WORDS]) {
#pragma GCC unroll 8
    for (int k = 0; k < RUN_WORDS; k++)
        codes[k] |= spread_nibble(bits >> 4 * k, 4);
}

ALWAYS_INLINE void read_q4_0(weight_rows w, run_sink *to) {
    weight_run run = {.scales = {low_f16(word_at(w, 0, 0))}};
    load_nibbles(w, 2, run.codes);
    give(to, &run);
}

ALWAYS_INLINE void read_q4_1(weight_rows w, run_sink *to) {
    ivec head = word_at(w, 0, 0);
    weight_run run = {.scales = {low_f16(head)}, .offsets = {high_f16(head)}};
    load_nibbles(w, 4, run.codes);
    give(to, &run);
}

ALWAYS_INLINE void read_q5_0(weight_rows w, run_sink *to) {
    ivec head[4];
    load_words(w, 0, 4, head);
    weight_run run = {.scales = {low_f16(head[0])}};
    load_nibbles(w, 6, run.codes);
    add_fifth_bits((uvec)head[0] >> 16 | (uvec)head[1] << 16, run.codes);
    give(to, &run);
}

ALWAYS_INLINE void read_q5_1(weight_rows w, run_sink *to) {
    ivec head[4];
    load_words(w, 0, 4, head);
    weight_run run = {.scales = {low_f16(head[0])}, .offsets = {high_f16(head[0])}};
    load_nibbles(w, 8, run.codes);
    add_fifth_bits((uvec)head[1], run.codes);
    give(to, &run);
}

ALWAYS_INLINE void read_q8_0(weight_rows w, run_sink *to) {
    weight_run run = {.scales = {low_f16(word_at(w, 0, 0))}};
    load_words(w, 2, RUN_WORDS, run.codes);
#pragma GCC unroll 8
    for (int k = 0; k < RUN_WORDS; k++)
        run.codes[k] = (ivec)((uvec)run.codes[k] ^ (uint32_t)SIGNED_CENTRE * EACH_BYTE);
    give(to, &run);
}

static const uint8_t iq4_levels[16] = {LEVEL(-127), LEVEL(-104), LEVEL(-83), LEVEL(-65),
                                       LEVEL(-49),  LEVEL(-35),  LEVEL(-22), LEVEL(-10),
                                       LEVEL(1),    LEVEL(13),   LEVEL(25),  LEVEL(38),
                                       LEVEL(53),   LEVEL(69),   LEVEL(89),  LEVEL(113)};

ALWAYS_INLINE void read_iq4_nl(weight_rows w, run_sink *to) {
    weight_run run = {.scales = {low_f16(word_at(w, 0, 0))}};
    load_levels(w, 2, iq4_levels, run.codes);
    give(to, &run);
}

enum { FP4_CENTRE = 12 };
static const uint8_t fp4_levels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

// Scales under 2^-126 count as zero.
ALWAYS_INLINE void read_mxfp4(weight_rows w, run_sink *to) {
    ivec exponent = (word_at(w, 0, 0) & 255) - 1;
    weight_run run = {.scales = {(vec)((uvec)(exponent & (exponent > 0)) << 23)}};
    load_levels(w, 1, fp4_levels, run.codes);
    give(to, &run);
}

ALWAYS_INLINE void read_nvfp4(weight_rows w, run_sink *to) {
    ivec scales = word_at(w, 0, 0);
#pragma GCC unroll 1
    for (int i = 0; i < 2; i++) {
        ivec words[4];
        load_words(w, 4 + 16 * i, 4, words);
        weight_run run;
        for (int part = 0; part < 2; part++) {
            ivec scale = scales >> 8 * (2 * i + part) & 255;
            run.scales[part] = widen_f16((scale & 0x7F & (scale != 0x7F)) << 7) * 128.0F;
        }
#pragma GCC unroll 8
        for (int k = 0; k < RUN_WORDS; k++)
            run.codes[k] =
                look_up(fp4_levels, bits_of(words[k / 4 * 2 + k % 2], k / 2 % 2 * 4, 4, 0));
        give(to, &run);
    }
}

// Blocks of 256

ALWAYS_INLINE void read_k_nibbles(weight_rows w, bool has_fifths, run_sink *to) {
    ivec head[4], fifths[RUN_WORDS] = {0};
    load_words(w, 0, 4, head);
    if (has_fifths)
        load_words(w, 16, RUN_WORDS, fifths);
    vec unit = low_f16(head[0]), minimum_unit = -high_f16(head[0]);
    const ivec scales[2] = {bits_of(head[1], 0, 6, 0),
                            bits_of(head[3], 0, 4, 0) | bits_of(head[1], 6, 2, 4)};
    const ivec minima[2] = {bits_of(head[2], 0, 6, 0),
                            bits_of(head[3], 4, 4, 0) | bits_of(head[2], 6, 2, 4)};
    ivec words[RUN_WORDS];
#pragma GCC unroll 8
    for (int i = 0; i < K_RUNS; i++) {
        if (i % 2 == 0)
            load_words(w, (has_fifths ? 48 : 16) + 16 * i, RUN_WORDS, words);
        weight_run run = {.scales = {unit * unsigned_byte(scales[i / 4], i % 4)},
                          .offsets = {minimum_unit * unsigned_byte(minima[i / 4], i % 4)}};
#pragma GCC unroll 8
        for (int k = 0; k < RUN_WORDS; k++)
            run.codes[k] = bits_of(words[k], i % 2 * 4, 4, 0) | bits_of(fifths[k], i, 1, 4);
        give(to, &run);
    }
}

ALWAYS_INLINE void read_q4_k(weight_rows w, run_sink *to) {
    read_k_nibbles(w, false, to);
}

ALWAYS_INLINE void read_q5_k(weight_rows w, run_sink *to) {
    read_k_nibbles(w, true, to);
}

ALWAYS_INLINE void read_q6_k(weight_rows w, run_sink *to) {
    vec unit = high_f16(word_at(w, 194, 3));
    ivec scales[4], low[2][RUN_WORDS], high[RUN_WORDS];
    load_words(w, 192, 4, scales);
#pragma GCC unroll 1
    for (int half = 0; half < 2; half++) {
        load_words(w, 128 + 32 * half, RUN_WORDS, high);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            if (i < 2)
                load_words(w, 64 * half + 32 * i, RUN_WORDS, low[i]);
            ivec four = scales[2 * half + i / 2];
            weight_run run = {.scales = {unit * signed_byte(four, i % 2 * 2),
                                         unit * signed_byte(four, i % 2 * 2 + 1)}};
#pragma GCC unroll 8
            for (int k = 0; k < RUN_WORDS; k++)
                run.codes[k] =
                    bits_of(low[i % 2][k], i / 2 * 4, 4, 0) | bits_of(high[k], 2 * i, 2, 4);
            give(to, &run);
        }
    }
}

ALWAYS_INLINE void read_q2_k(weight_rows w, run_sink *to) {
    ivec units = word_at(w, 68, 3), pairs[4], words[RUN_WORDS];
    vec unit = low_f16(units), minimum_unit = -high_f16(units);
    load_words(w, 0, 4, pairs);
#pragma GCC unroll 1
    for (int half = 0; half < 2; half++) {
        load_words(w, 16 + 32 * half, RUN_WORDS, words);
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            weight_run run;
            for (int part = 0; part < 2; part++) {
                ivec pair = pairs[2 * half + i / 2] >> 8 * (i % 2 * 2 + part);
                run.scales[part] = unit * to_floats(pair & 15);
                run.offsets[part] = minimum_unit * to_floats(pair >> 4 & 15);
            }
#pragma GCC unroll 8
            for (int k = 0; k < RUN_WORDS; k++)
                run.codes[k] = bits_of(words[k], 2 * i, 2, 0);
            give(to, &run);
        }
    }
}

ALWAYS_INLINE void read_q3_k(weight_rows w, run_sink *to) {
    ivec tail[4], thirds[RUN_WORDS], words[RUN_WORDS], six[3];
    load_words(w, 0, RUN_WORDS, thirds);
    load_words(w, 94, 4, tail);
    vec unit = high_f16(tail[3]);
    for (int k = 0; k < 3; k++)
        six[k] = (ivec)((uvec)tail[k] >> 16 | (uvec)tail[k + 1] << 16);
#pragma GCC unroll 8
    for (int i = 0; i < K_RUNS; i++) {
        if (i % 4 == 0)
            load_words(w, 32 + 8 * i, RUN_WORDS, words);
        ivec four = bits_of(six[i / 2 % 2], i / 4 * 4, 4, 0) | bits_of(six[2], i / 2 * 2, 2, 4);
        weight_run run = {.scales = {unit * (unsigned_byte(four, i % 2 * 2) - 32.0F),
                                     unit * (unsigned_byte(four, i % 2 * 2 + 1) - 32.0F)}};
#pragma GCC unroll 8
        for (int k = 0; k < RUN_WORDS; k++)
            run.codes[k] = bits_of(words[k], i % 4 * 2, 2, 0) | bits_of(thirds[k], i, 1, 2);
        give(to, &run);
    }
}

ALWAYS_INLINE void read_iq4_xs(weight_rows w, run_sink *to) {
    ivec head[4];
    load_words(w, 0, 4, head);
    vec unit = low_f16(head[0]);
#pragma GCC unroll 1
    for (int i = 0; i < K_RUNS; i++) {
        ivec scale = (head[1] >> 4 * i & 15) | (head[0] >> (12 + 2 * i) & 48);
        weight_run run = {.scales = {unit * to_floats(scale - 32)}};
        load_levels(w, 8 + 16 * i, iq4_levels, run.codes);
        give(to, &run);
    }
}

#define EACH_TYPE(X)                                                                               \
    X(q4_0, TYPE_Q4_0, 1, 18, 4, 8, false, 1, false)                                               \
    X(q4_1, TYPE_Q4_1, 1, 20, 4, 0, true, 1, false)                                                \
    X(q5_0, TYPE_Q5_0, 1, 22, 5, 16, false, 1, false)                                              \
    X(q5_1, TYPE_Q5_1, 1, 24, 5, 0, true, 1, false)                                                \
    X(q8_0, TYPE_Q8_0, 1, 34, 8, SIGNED_CENTRE, false, 1, false)                                   \
    X(iq4_nl, TYPE_IQ4_NL, 1, 18, 8, SIGNED_CENTRE, false, 1, false)                               \
    X(mxfp4, TYPE_MXFP4, 1, 17, 5, FP4_CENTRE, false, 1, false)                                    \
    X(nvfp4, TYPE_NVFP4, 2, 36, 5, FP4_CENTRE, false, 2, false)                                    \
    X(q2_k, TYPE_Q2_K, K_RUNS, 84, 2, 0, true, 2, false)                                           \
    X(q3_k, TYPE_Q3_K, K_RUNS, 110, 3, 4, false, 2, false)                                         \
    X(q4_k, TYPE_Q4_K, K_RUNS, 144, 4, 0, true, 1, false)                                          \
    X(q5_k, TYPE_Q5_K, K_RUNS, 176, 5, 0, true, 1, false)                                          \
    X(q6_k, TYPE_Q6_K, K_RUNS, 210, 6, 32, false, 2, false)                                        \
    X(iq4_xs, TYPE_IQ4_XS, K_RUNS, 136, 8, SIGNED_CENTRE, false, 1, false)

EACH_TYPE(FUNCTIONS)

const byte_type plain_types[TYPE_COUNT] = {EACH_TYPE(TYPE_ROW)};
