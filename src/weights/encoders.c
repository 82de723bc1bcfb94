// Rounds numbers to each type. In a block, a group's values are scale * code + offset. The line is
// found by least squares from a few starts, and the codes are chosen last, for the line as stored.
#include "weights/encoders.h"

#include "base/float16.h"

typedef struct {
    int count;           // of a group's values
    int lowest, highest; // code
} grid;

typedef struct {
    float scale, offset;
} line;

// Over a group's codes c and values x.
typedef struct {
    float c, cc, cx;
} sums;

static inline float inverse(float scale) {
    return scale != 0 ? 1 / scale : 0;
}

// Adding 1.5 * 2^23 leaves no bits for a fraction. Anything that is not a number becomes `lowest`.
static inline float nearest(float value, int lowest, int highest) {
    value = value > (float)lowest ? value : (float)lowest;
    value = value < (float)highest ? value : (float)highest;
    return (value + 0x1.8p23F) - 0x1.8p23F;
}

static inline sums round_group(const float *x, grid g, line l) {
    float per_scale = inverse(l.scale), c = 0, cc = 0, cx = 0;
#pragma omp simd reduction(+ : c, cc, cx)
    for (int i = 0; i < g.count; i++) {
        float code = nearest((x[i] - l.offset) * per_scale, g.lowest, g.highest);
        c += code;
        cc += code * code;
        cx += code * x[i];
    }
    return (sums){c, cc, cx};
}

// Counted from the lowest.
static inline void find_codes(const float *restrict x, grid g, line l, uint8_t *restrict codes) {
    float per_scale = inverse(l.scale);
#pragma omp simd
    for (int i = 0; i < g.count; i++)
        codes[i] =
            (uint8_t)((int)nearest((x[i] - l.offset) * per_scale, g.lowest, g.highest) - g.lowest);
}

static inline float error_of(const float *x, grid g, line l) {
    float per_scale = inverse(l.scale), total = 0;
#pragma omp simd reduction(+ : total)
    for (int i = 0; i < g.count; i++) {
        float rest = x[i] - l.offset;
        rest -= l.scale * nearest(rest * per_scale, g.lowest, g.highest);
        total += rest * rest;
    }
    return total;
}

typedef struct {
    float least, most, sum, squares;
} spread;

static inline spread spread_of(const float *x, int count) {
    float least = x[0], most = x[0], sum = 0, squares = 0;
#pragma omp simd reduction(min : least) reduction(max : most) reduction(+ : sum, squares)
    for (int i = 0; i < count; i++) {
        least = MIN(least, x[i]);
        most = MAX(most, x[i]);
        sum += x[i];
        squares += x[i] * x[i];
    }
    return (spread){least, most, sum, squares};
}

// With its sign.
static inline float peak_of(spread s) {
    return -s.least > s.most ? s.least : s.most;
}

// Least squares shortens every group, which would add up over the layers. This restores the length.
static inline float lengthening(spread all, float explained) {
    return explained > 0 ? sqrtf(all.squares / explained) : 1;
}

// Where the extreme values go, in codes beyond the grid's end. Cheap types try only the first few.
static const float stretches[] = {0, -0.5F, 0.5F, -1, 0.25F, -0.25F, -0.75F, 0.75F};
enum { FEW_STARTS = 3, ALL_STARTS = COUNT(stretches) };

// There is one more negative code than positive, so the peak is given that, whatever its sign.
static inline float fit_centred(const float *x, grid g, int starts) {
    spread all = spread_of(x, g.count);
    float peak = peak_of(all), best = peak / (float)g.lowest, most_explained = 0;
    for (int i = 0; i < starts; i++) {
        sums s = round_group(x, g, (line){peak / ((float)g.lowest - stretches[i]), 0});
        float scale = s.cx * inverse(s.cc);
        if (scale * s.cx > most_explained) {
            most_explained = scale * s.cx;
            best = scale;
        }
    }
    return best * lengthening(all, most_explained);
}

// Blocks of 256 can only subtract their offsets.
static inline line fit_offset(const float *x, grid g, bool may_add) {
    spread all = spread_of(x, g.count);
    float least = may_add ? all.least : MIN(all.least, 0), range = all.most - least;
    float n = (float)g.count, top = (float)g.highest, most_explained = 0;
    line best = {range / top, least};
    for (int i = 0; i <= ALL_STARTS; i++) {
        line from = best; // the last round starts from the winner
        if (i < ALL_STARTS) {
            from.scale = range / (top + stretches[i]);
            from.offset = least + from.scale * stretches[i] / 2;
        }
        sums s = round_group(x, g, from);
        line l = {.scale = (n * s.cx - s.c * all.sum) * inverse(n * s.cc - s.c * s.c)};
        l.offset = (all.sum - l.scale * s.c) / n;
        if (l.offset > 0 && !may_add)
            l = (line){s.cx * inverse(s.cc), 0};
        float explained = l.scale * s.cx + l.offset * all.sum;
        if (explained > most_explained) {
            most_explained = explained;
            best = l;
        }
    }
    float times = lengthening(all, most_explained);
    return (line){best.scale * times, best.offset * times};
}

// Returns what was stored.
static inline float store_f16(uint8_t *bytes, float value) {
    uint16_t bits = to_f16(value);
    memcpy(bytes, &bits, sizeof bits);
    return from_f16(bits);
}

static inline void join_nibbles(const uint8_t *restrict codes, int count,
                                uint8_t *restrict packed) {
    for (int i = 0; i < count; i++)
        packed[i] = (uint8_t)((codes[i] & 15) | codes[count + i] << 4);
}

// Blocks of 32

static inline void block_of_32(const float *x, int bits, bool has_offset, uint8_t *block) {
    grid g = {32, has_offset ? 0 : -(1 << (bits - 1)), (1 << (bits - !has_offset)) - 1};
    line l = has_offset ? fit_offset(x, g, true) : (line){fit_centred(x, g, FEW_STARTS), 0};
    l.scale = store_f16(block, l.scale);
    if (has_offset)
        l.offset = store_f16(block + 2, l.offset);
    block += has_offset ? 4 : 2;
    uint8_t codes[32];
    find_codes(x, g, l, codes);
    if (bits == 5) {
        uint32_t fifth = 0;
        for (int i = 0; i < 32; i++)
            fifth |= (uint32_t)(codes[i] >> 4) << i;
        memcpy(block, &fifth, sizeof fifth);
        block += sizeof fifth;
    }
    join_nibbles(codes, 16, block);
}

// -128 stays unused, since kernels that move a code's sign to the other operand cannot negate it.
static inline void block_q8_0(const float *x, uint8_t *block) {
    float scale = store_f16(block, fabsf(peak_of(spread_of(x, 32))) / 127);
    uint8_t codes[32];
    find_codes(x, (grid){32, -127, 127}, (line){scale, 0}, codes);
    for (int i = 0; i < 32; i++)
        block[2 + i] = (uint8_t)(codes[i] - 127);
}

// Blocks of 256

typedef struct {
    uint8_t codes[256];
    int scales[16], minima[16]; // of each group, in the block's units
} rounded_block;

// `unit` gets the f16 scale. A group's own scale is from -limit to limit - 1.
static inline void round_centred(const float *x, grid g, int limit, uint8_t *unit,
                                 rounded_block *out) {
    float wanted[16];
    for (int i = 0; i < 16; i++)
        wanted[i] = fit_centred(x + 16 * i, g, ALL_STARTS);
    float step = store_f16(unit, peak_of(spread_of(wanted, 16)) / (float)-limit);
    for (int i = 0; i < 16; i++, x += 16) {
        float below = nearest(wanted[i] * inverse(step) - 0.5F, -limit, limit - 2);
        bool is_above =
            error_of(x, g, (line){step * (below + 1), 0}) < error_of(x, g, (line){step * below, 0});
        out->scales[i] = (int)below + is_above;
        find_codes(x, g, (line){step * (float)out->scales[i], 0}, out->codes + 16 * i);
    }
}

// `units` gets two f16 scales. A group's own are from 0 to `limit`.
static inline void round_offset(const float *x, grid g, int limit, uint8_t *units,
                                rounded_block *out) {
    int groups = 256 / g.count;
    line wanted[16], largest = {0, 0};
    for (int i = 0; i < groups; i++) {
        wanted[i] = fit_offset(x + g.count * i, g, false);
        largest =
            (line){MAX(largest.scale, wanted[i].scale), MAX(largest.offset, -wanted[i].offset)};
    }
    float step = store_f16(units, largest.scale / (float)limit);
    float drop = store_f16(units + 2, largest.offset / (float)limit);
    for (int i = 0; i < groups; i++, x += g.count) {
        int scale = (int)nearest(wanted[i].scale * inverse(step) - 0.5F, 0, limit - 1);
        int minimum = (int)nearest(-wanted[i].offset * inverse(drop) - 0.5F, 0, limit - 1);
        line best = {0, 0};
        float least = INFINITY;
        for (int corner = 0; corner < 4; corner++) {
            int s = scale + (corner & 1), m = minimum + (corner >> 1);
            line l = {step * (float)s, -drop * (float)m};
            float error = error_of(x, g, l);
            if (corner == 0 || error < least) {
                least = error;
                best = l;
                out->scales[i] = s;
                out->minima[i] = m;
            }
        }
        find_codes(x, g, best, out->codes + g.count * i);
    }
}

// Stores `bits` bits of all 256 codes, from bit `position` on, as add_planes reads them.
static inline void store_planes(const uint8_t *restrict codes, int bits, int position,
                                uint8_t *restrict packed) {
    memset(packed, 0, (size_t)bits * 32);
    for (int run = 0; run < 8; run++)
        for (int i = 0; i < 32; i++)
            packed[run * bits / 8 * 32 + i] |=
                (uint8_t)((codes[32 * run + i] >> position & ((1 << bits) - 1)) << run * bits % 8);
}

static inline void block_q2_k(const float *x, uint8_t *block) {
    rounded_block r;
    round_offset(x, (grid){16, 0, 3}, 15, block + 80, &r);
    for (int g = 0; g < 16; g++)
        block[g] = (uint8_t)(r.scales[g] | r.minima[g] << 4);
    store_planes(r.codes, 2, 0, block + 16);
}

static inline void block_q3_k(const float *x, uint8_t *block) {
    rounded_block r;
    round_centred(x, (grid){16, -4, 3}, 32, block + 108, &r);
    store_planes(r.codes, 1, 2, block);
    store_planes(r.codes, 2, 0, block + 32);
    uint8_t *scales = memset(block + 96, 0, 12);
    for (int g = 0; g < 16; g++) {
        scales[g % 8] |= (uint8_t)(((r.scales[g] + 32) & 15) << g / 8 * 4);
        scales[8 + g % 4] |= (uint8_t)((r.scales[g] + 32) >> 4 << g / 4 * 2);
    }
}

static inline void groups_of_32(const float *x, int bits, uint8_t *block) {
    rounded_block r;
    round_offset(x, (grid){32, 0, (1 << bits) - 1}, 63, block, &r);
    uint8_t *pairs = block + 4;
    for (int g = 0; g < 4; g++) {
        pairs[g] = (uint8_t)(r.scales[g] | r.scales[g + 4] >> 4 << 6);
        pairs[g + 4] = (uint8_t)(r.minima[g] | r.minima[g + 4] >> 4 << 6);
        pairs[g + 8] = (uint8_t)((r.scales[g + 4] & 15) | r.minima[g + 4] << 4);
    }
    if (bits == 5)
        store_planes(r.codes, 1, 4, block + 16);
    for (int run = 0; run < 4; run++)
        join_nibbles(r.codes + 64 * run, 32, block + (bits == 5 ? 48 : 16) + 32 * run);
}

static inline void block_q6_k(const float *x, uint8_t *block) {
    rounded_block r;
    round_centred(x, (grid){16, -32, 31}, 128, block + 208, &r);
    join_nibbles(r.codes, 64, block);
    join_nibbles(r.codes + 128, 64, block + 64);
    store_planes(r.codes, 2, 4, block + 128);
    for (int g = 0; g < 16; g++)
        block[192 + g] = (uint8_t)r.scales[g];
}

static inline void one_bf16(const float *x, uint8_t *block) {
    uint16_t bits = to_bf16(*x);
    memcpy(block, &bits, sizeof bits);
}

void encode_f32(const float *values, void *blocks, int64_t count) {
    memcpy(blocks, values, (size_t)count * sizeof *values);
}

// Flattened, so that each type's grid is a constant in the loops over it.
#define ENCODER(name, type, one_block)                                                             \
    __attribute__((flatten)) void encode_##name(const float *values, void *blocks,                 \
                                                int64_t count) {                                   \
        const type_row row = value_types[type];                                                    \
        uint8_t *block = blocks;                                                                   \
        for (const float *x = values; x < values + count; x += row.block_values) {                 \
            one_block;                                                                             \
            block += row.block_bytes;                                                              \
        }                                                                                          \
    }

ENCODER(f16, TYPE_F16, store_f16(block, *x))
ENCODER(bf16, TYPE_BF16, one_bf16(x, block))
ENCODER(q8_0, TYPE_Q8_0, block_q8_0(x, block))
ENCODER(q4_0, TYPE_Q4_0, block_of_32(x, 4, false, block))
ENCODER(q4_1, TYPE_Q4_1, block_of_32(x, 4, true, block))
ENCODER(q5_0, TYPE_Q5_0, block_of_32(x, 5, false, block))
ENCODER(q5_1, TYPE_Q5_1, block_of_32(x, 5, true, block))
ENCODER(q2_k, TYPE_Q2_K, block_q2_k(x, block))
ENCODER(q3_k, TYPE_Q3_K, block_q3_k(x, block))
ENCODER(q4_k, TYPE_Q4_K, groups_of_32(x, 4, block))
ENCODER(q5_k, TYPE_Q5_K, groups_of_32(x, 5, block))
ENCODER(q6_k, TYPE_Q6_K, block_q6_k(x, block))
