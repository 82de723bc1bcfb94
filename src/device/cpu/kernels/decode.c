// Vector decoders for the common weight types. weights/types.c describes each layout, and decodes
// the other types and whatever is left of a row.
#include "device/cpu/kernels/kernels.h"

// Each of these decodes a run of 32 values, or one block if that is longer.
enum { RUN = 32, HALF_RUN = RUN / 2, K_BLOCK = 256 };

static vec block_scale(const uint8_t *at) {
    return splat_f16(at[0] | at[1] << 8);
}

ALWAYS_INLINE void decode_bf16(const uint8_t *from, float *to) {
    for (int i = 0; i < RUN; i += LANES)
        store(to + i, (vec)((uvec)load_u16(from + 2 * i) << 16));
}

ALWAYS_INLINE void decode_f16(const uint8_t *from, float *to) {
    for (int i = 0; i < RUN; i += LANES)
        store(to + i, load_f16(from + 2 * i));
}

// Its bits, placed in an F16, are the value / 256, but for the one pattern that means NaN.
ALWAYS_INLINE void decode_f8_e4m3(const uint8_t *from, float *to) {
    for (int i = 0; i < RUN; i += LANES) {
        ivec bits = load_u8(from + i), magnitude = bits & 0x7F;
        vec value = widen_f16((bits & 0x80) << 8 | magnitude << 7) * 256.0F;
        store(to + i, (vec)((ivec)value | (magnitude == 0x7F)));
    }
}

ALWAYS_INLINE void decode_f8_e5m2(const uint8_t *from, float *to) {
    for (int i = 0; i < RUN; i += LANES)
        store(to + i, widen_f16(load_u8(from + i) << 8));
}

ALWAYS_INLINE void decode_q8_0(const uint8_t *from, float *to) {
    vec scale = block_scale(from);
    for (int i = 0; i < RUN; i += LANES)
        store(to + i, to_floats(load_i8(from + 2 + i)) * scale);
}

// The low halves of 16 bytes, then the high halves, under a word of fifth bits.
ALWAYS_INLINE void decode_nibbles(const uint8_t *nibbles, const uint8_t *fifths, vec scale,
                                  vec offset, float *to) {
    uint32_t word = 0;
    if (fifths)
        memcpy(&word, fifths, sizeof word);
    for (int i = 0; i < HALF_RUN; i += LANES) {
        ivec bytes = load_u8(nibbles + i);
        uvec bits = ((uvec){0} + word) >> (uvec)(lane_numbers() + i);
        ivec low = (bytes & 15) | (ivec)(bits << 4 & 16),
             high = bytes >> 4 | (ivec)(bits >> 12 & 16);
        store(to + i, multiply_add(to_floats(low), scale, offset));
        store(to + HALF_RUN + i, multiply_add(to_floats(high), scale, offset));
    }
}

ALWAYS_INLINE void decode_q4_0(const uint8_t *from, float *to) {
    decode_nibbles(from + 2, NULL, block_scale(from), block_scale(from) * -8.0F, to);
}

ALWAYS_INLINE void decode_q4_1(const uint8_t *from, float *to) {
    decode_nibbles(from + 4, NULL, block_scale(from), block_scale(from + 2), to);
}

ALWAYS_INLINE void decode_q5_0(const uint8_t *from, float *to) {
    decode_nibbles(from + 6, from + 2, block_scale(from), block_scale(from) * -16.0F, to);
}

ALWAYS_INLINE void decode_q5_1(const uint8_t *from, float *to) {
    decode_nibbles(from + 8, from + 4, block_scale(from), block_scale(from + 2), to);
}

// Q4_K and Q5_K: eight runs, each with a 6-bit scale and minimum.
ALWAYS_INLINE void decode_k_nibbles(const uint8_t *from, const uint8_t *nibbles,
                                    const uint8_t *fifths, float *to) {
    vec unit = block_scale(from), minimum_unit = -block_scale(from + 2);
    const uint8_t *six = from + 4;
#pragma GCC unroll 8
    for (int run = 0; run < K_BLOCK / RUN; run++) {
        int scale = run < 4 ? six[run] & 63 : (six[run + 4] & 15) | six[run - 4] >> 6 << 4;
        int minimum = run < 4 ? six[run + 4] & 63 : six[run + 4] >> 4 | six[run] >> 6 << 4;
        vec factor = unit * (float)scale, offset = minimum_unit * (float)minimum;
        for (int i = 0; i < RUN; i += LANES) {
            ivec bytes = load_u8(nibbles + run / 2 * RUN + i),
                 q = run % 2 ? bytes >> 4 : bytes & 15;
            if (fifths)
                q |= (load_u8(fifths + i) >> run & 1) << 4;
            store(to + run * RUN + i, multiply_add(to_floats(q), factor, offset));
        }
    }
}

ALWAYS_INLINE void decode_q4_k(const uint8_t *from, float *to) {
    decode_k_nibbles(from, from + 16, NULL, to);
}

ALWAYS_INLINE void decode_q5_k(const uint8_t *from, float *to) {
    decode_k_nibbles(from, from + 48, from + 16, to);
}

ALWAYS_INLINE void decode_q6_k(const uint8_t *from, float *to) {
    vec unit = block_scale(from + 208);
    const int8_t *scales = (const int8_t *)from + 192;
#pragma GCC unroll 8
    for (int run = 0; run < K_BLOCK / RUN; run++) {
        int half = run / 4, quarter = run % 4;
        for (int i = 0; i < RUN; i += LANES) {
            ivec low = load_u8(from + half * 64 + quarter % 2 * RUN + i) >> (quarter / 2 * 4) & 15;
            ivec high = load_u8(from + 128 + half * RUN + i) >> (2 * quarter) & 3;
            int scale = (run * RUN + i) / HALF_RUN;
            store(to + run * RUN + i,
                  to_floats((low | high << 4) - 32) * (unit * (float)scales[scale]));
        }
    }
}

ALWAYS_INLINE void decode_runs(value_type type, void (*decode_run)(const uint8_t *, float *),
                               int run_values, int run_bytes, const uint8_t *from, float *to,
                               int count) {
    for (; count >= run_values; count -= run_values, from += run_bytes, to += run_values)
        decode_run(from, to);
    if (count)
        value_types[type].decode(from, to, count);
}

#define DECODER(type, decode_run, run_values, run_bytes)                                           \
    case type:                                                                                     \
        decode_runs(type, decode_run, run_values, run_bytes, blocks, values, count);               \
        break

void decode_weights(value_type type, const uint8_t *blocks, float *values, int count) {
    switch (type) {
        DECODER(TYPE_BF16, decode_bf16, RUN, 64);
        DECODER(TYPE_F16, decode_f16, RUN, 64);
        DECODER(TYPE_F8_E4M3, decode_f8_e4m3, RUN, 32);
        DECODER(TYPE_F8_E5M2, decode_f8_e5m2, RUN, 32);
        DECODER(TYPE_Q8_0, decode_q8_0, RUN, 34);
        DECODER(TYPE_Q4_0, decode_q4_0, RUN, 18);
        DECODER(TYPE_Q4_1, decode_q4_1, RUN, 20);
        DECODER(TYPE_Q5_0, decode_q5_0, RUN, 22);
        DECODER(TYPE_Q5_1, decode_q5_1, RUN, 24);
        DECODER(TYPE_Q4_K, decode_q4_k, K_BLOCK, 144);
        DECODER(TYPE_Q5_K, decode_q5_k, K_BLOCK, 176);
        DECODER(TYPE_Q6_K, decode_q6_k, K_BLOCK, 210);
    default:
        value_types[type].decode(blocks, values, count);
    }
}
