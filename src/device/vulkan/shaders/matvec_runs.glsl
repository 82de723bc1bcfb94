// A run of x in shared memory, and its product with a run of weights: in f32, or with OPERAND_I16 in
// packed dot products, which need no conversion of the codes. A run's last quad has its sums, which
// take the codes' offset away. That also puts neighbouring runs in different banks.

#ifdef OPERAND_I16
#include "types_dot.glsl"
const uint RUN_QUADS = 5;
#else
const uint RUN_QUADS = 9;
#endif

shared uvec4 x_chunk[ROWS * CHUNK_RUNS * RUN_QUADS];

float sums[TEAM_COLS * ROWS];

// By the four lanes that share a run, each with the sum of its own values.
void share_numbers(uint item, float scale, float sum) {
    sum += subgroupShuffleXor(sum, 1);
    float other = subgroupShuffleXor(sum, 2);
    if (item % 4 == 0)
        x_chunk[item / 4 * RUN_QUADS + RUN_QUADS - 1] = floatBitsToUint(vec4(scale, sum + other, sum, other));
}

#ifdef OPERAND_I16
// Four whole numbers as signed bytes: the high ones, which count 256 times, and the low ones.
uvec2 to_byte_pairs(vec4 values) {
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
    uvec4 bits = floatBitsToUint(values + (12582912 + 128));
    uvec2 halves = (bits.xy & 0xFFFFu) | bits.zw << 16;
    return uvec2((halves.x >> 8 & 0x00FF00FFu) | (halves.y & 0xFF00FF00u),
                 ((halves.x & 0x00FF00FFu) | (halves.y << 8 & 0xFF00FF00u)) ^ 128 * ONES);
}

// Each run has a scale of its own. A NaN lives on in the sums.
void share_eight(uint item, mat2x4 values) {
    const float LARGEST = 32512;
    float peak = max(max_of(max(abs(values[0]), abs(values[1]))), 1e-30);
    peak = max(peak, subgroupShuffleXor(peak, 1));
    peak = max(peak, subgroupShuffleXor(peak, 2));
    uvec2 first = to_byte_pairs(values[0] * (LARGEST / peak)), second = to_byte_pairs(values[1] * (LARGEST / peak));
    x_chunk[item / 4 * RUN_QUADS + item % 4] = uvec4(first.x, second.x, first.y, second.y);
    share_numbers(item, peak / LARGEST, sum_of(values[0] + values[1]));
}

void multiply_run(Packed whole, uint run, float factor, uint col, uint place, uint depth_left) {
    Codes low = unpack_signed(whole, run, 0), high = unpack_signed(whole, run, 1);
    [[unroll]] for (uint r = 0; r < ROWS; r++) {
        uint at = (r * CHUNK_RUNS + place) * RUN_QUADS;
        uvec4 a = x_chunk[at], b = x_chunk[at + 1], c = x_chunk[at + 2], d = x_chunk[at + 3];
        int upper = add_dot(low.bytes, uvec4(a.xy, b.xy), 0);
        int other = add_dot(high.bytes, uvec4(c.xy, d.xy), PARTS_HAVE_SCALES ? 0 : upper);
        int first = add_dot(low.bytes, uvec4(a.zw, b.zw), (PARTS_HAVE_SCALES ? upper : other) * 256);
        int second = add_dot(high.bytes, uvec4(c.zw, d.zw), PARTS_HAVE_SCALES ? other * 256 : first);
        ivec2 dots = ivec2(first, second);
        sums[col * ROWS + r] = add_run(sums[col * ROWS + r], low, high, dots, uintBitsToFloat(x_chunk[at + 4]) * factor);
    }
}
#else
void share_eight(uint item, mat2x4 values) {
    [[unroll]] for (uint i = 0; i < 2; i++)
        x_chunk[item / 4 * RUN_QUADS + item % 4 * 2 + i] = floatBitsToUint(values[i]);
    if (!IS_FLOAT)
        share_numbers(item, 1, sum_of(values[0] + values[1]));
}

void multiply_run(Packed whole, uint run, float factor, uint col, uint place, uint depth_left) {
    [[unroll]] for (uint part = 0; part < 2; part++) {
        Codes codes = Codes(uvec4(0), 1, 0);
        mat4 values;
        if (IS_FLOAT)
            values = float_values(part_of(whole, part));
        else
            codes = unpack(part_of(whole, part), run, part);
        [[unroll]] for (uint i = 0; i < 4; i++)
            if (!IS_FLOAT)
                values[i] = from_f16(raised_pairs(codes.bytes[i], format().bits)).xzyw;
            else if (HAS_RAGGED_DEPTH)
                values[i] = or_past_end(values[i], 16 * part + 4 * i, depth_left, 0);
        float excess = (codes.scale * float((1 << format().bits) + format().centre) + codes.minimum) * factor;

        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            uint at = (r * CHUNK_RUNS + place) * RUN_QUADS;
            float sum = 0;
            [[unroll]] for (uint i = 0; i < 4; i++) {
                vec4 x = uintBitsToFloat(x_chunk[at + 4 * part + i]), w = values[i];
                sum = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sum))));
            }
            sums[col * ROWS + r] += sum * (codes.scale * factor);
            if (!IS_FLOAT)
                sums[col * ROWS + r] -= excess * uintBitsToFloat(x_chunk[at + 8][2 + part]);
        }
    }
}
#endif
