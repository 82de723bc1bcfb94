// Random weights of any type, for tests and benchmarks.
#include "base/float16.h"
#include "weights/types.h"

enum { LARGEST_BLOCK = 256, LARGEST_F16 = 65504 };

// Where a block keeps its f16 scale. A type with unsigned codes has a second f16 just after it;
// at `centring` times the first, it brings the mean to 0.
static const struct {
    int scale_at;
    float centring;
} block_scales[TYPE_COUNT] = {
    [TYPE_Q4_1] = {0, -7.5F}, [TYPE_Q5_1] = {0, -15.5F}, [TYPE_Q2_K] = {80, 1.5F},
    [TYPE_Q3_K] = {108, 0},   [TYPE_Q4_K] = {0, 7.5F},   [TYPE_Q5_K] = {0, 15.5F},
    [TYPE_Q6_K] = {208, 0},
};

// The spread of codes at which the bell's far end is the type's largest number.
static const float code_spreads[TYPE_COUNT] = {
    [TYPE_F8_E4M3] = 128,
    [TYPE_F8_E5M2] = 16384,
    [TYPE_I8] = 36.5F,
};

static float random_fraction(random_source *source) {
    return (float)(random_bits(source) >> 40) * 0x1p-24F;
}

static void store_f16(uint8_t *bytes, float value) {
    uint16_t bits = to_f16(MAX(MIN(value, LARGEST_F16), -LARGEST_F16));
    memcpy(bytes, &bits, sizeof bits);
}

static void store_number(value_type type, uint8_t *bytes, float value) {
    if (type == TYPE_F32) {
        memcpy(bytes, &value, sizeof value);
    } else if (type == TYPE_F16) {
        store_f16(bytes, value);
    } else if (type == TYPE_BF16) {
        uint16_t bits = to_bf16(value);
        memcpy(bytes, &bits, sizeof bits);
    } else if (type == TYPE_F8_E4M3) {
        uint16_t bits = to_f16(value * 0x1p-8F);
        *bytes = (uint8_t)((bits >> 8 & 0x80) | ((bits & 0x7FFF) + 0x40) >> 7);
    } else if (type == TYPE_F8_E5M2) {
        *bytes = (uint8_t)((to_f16(value) + 0x80) >> 8);
    } else {
        *bytes = (uint8_t)lrintf(value);
    }
}

// The unsigned E4M3 number just below or above `scale`, picked so that the mean square is right.
static uint8_t random_e4m3(float scale, random_source *source) {
    enum { LARGEST_CODE = 0x7E };
    uint8_t codes[2];
    codes[0] = (uint8_t)MIN(to_f16(scale * 0x1p-8F) >> 7, LARGEST_CODE - 1);
    codes[1] = codes[0] + 1;
    float sizes[2];
    value_types[TYPE_F8_E4M3].decode(codes, sizes, 2);
    float low = sizes[0] * sizes[0], high = sizes[1] * sizes[1];
    return codes[random_fraction(source) < (scale * scale - low) / (high - low)];
}

static void store_block_scale(value_type type, uint8_t *block, float scale, random_source *source) {
    if (type == TYPE_MXFP4) {
        // Of the two powers of two round the scale, pick so that the mean square is right.
        int exponent;
        float excess = 2 * frexpf(fabsf(scale), &exponent);
        exponent += random_fraction(source) < (excess * excess - 1) / 3;
        block[0] = scale == 0 ? 0 : (uint8_t)MAX(MIN(127 + exponent, 250), 0);
        return;
    }
    if (type == TYPE_NVFP4) {
        // The groups differ in size, by factors that the codes' own random bits order.
        static const float factors[4] = {0.625F, 0.875F, 1.125F, 1.25F};
        for (int g = 0; g < 4; g++)
            block[g] = random_e4m3(fabsf(scale) * factors[(g + block[4]) % 4], source);
        return;
    }
    if (type == TYPE_IQ1_M) {
        uint8_t bits[2];
        store_f16(bits, scale);
        for (int i = 0; i < 4; i++)
            block[49 + 2 * i] = (uint8_t)((block[49 + 2 * i] & 15) | bits[i / 2] >> i % 2 * 4 << 4);
        return;
    }
    uint8_t *field = block + block_scales[type].scale_at;
    store_f16(field, scale);
    if (block_scales[type].centring != 0)
        store_f16(field + 2, scale * block_scales[type].centring);
}

static void randomise_block(value_type type, uint8_t *block, float rms, random_source *source) {
    const type_row *row = &value_types[type];
    for (int at = 0; at < row->block_bytes; at += 8) {
        uint64_t bits = random_bits(source);
        memcpy(block + at, &bits, (size_t)MIN(8, row->block_bytes - at));
    }

    float values[LARGEST_BLOCK], squares = 0;
    store_block_scale(type, block, 1, source);
    row->decode(block, values, row->block_values);
    for (int i = 0; i < row->block_values; i++)
        squares += values[i] * values[i];

    // Scales differ in size and sign, so that reading a neighbour's shows.
    float variety = (0.5F + random_fraction(source)) * (random_below(source, 2) ? 0.96F : -0.96F);
    float unit_rms = sqrtf(MAX(squares, 1) / (float)row->block_values);
    store_block_scale(type, block, variety * rms / unit_rms, source);
}

float type_randomise(value_type type, void *blocks, int64_t count, float rms,
                     random_source *source) {
    const type_row *row = &value_types[type];
    bool is_scaled = code_spreads[type] != 0;
    float spread = is_scaled ? code_spreads[type] : rms;
    uint8_t *block = blocks;
    for (int64_t i = 0; i < count; i += row->block_values, block += row->block_bytes) {
        if (row->block_values == 1)
            store_number(type, block, spread * random_bell(source));
        else
            randomise_block(type, block, rms, source);
    }
    return is_scaled ? rms / spread : 1;
}
