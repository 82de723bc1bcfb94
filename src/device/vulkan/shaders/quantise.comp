#version 450
// Rotates each block of 256 columns and rounds the row to bytes under one scale. The rotation is the
// fourth Kronecker power of the reflection J / 2 - I of four values, one factor for each base-4 digit
// of a column. Four lanes share a block and differ in the third digit.
#include "common.glsl"
#include "types.glsl"
#include "team.glsl"

layout(constant_id = 4) const uint TEAM = 64; // four threads for each block of a row, or more

layout(binding = 0) uniform Parameters {
    Matrix source, scale, result, result_scale;
    uint rows, cols;
};

mat4 values[4]; // by the fourth digit and the second

void reflect_four(inout vec4 a, inout vec4 b, inout vec4 c, inout vec4 d) {
    vec4 middle = ((a + b) + (c + d)) / 2;
    a = middle - a;
    b = middle - b;
    c = middle - c;
    d = middle - d;
}

void rotate() {
    [[unroll]] for (uint i = 0; i < 4; i++)
        reflect_four(values[i][0], values[i][1], values[i][2], values[i][3]);
    [[unroll]] for (uint j = 0; j < 4; j++)
        reflect_four(values[0][j], values[1][j], values[2][j], values[3][j]);
    [[unroll]] for (uint i = 0; i < 4; i++)
        [[unroll]] for (uint j = 0; j < 4; j++) {
            vec4 own = sum_of(values[i][j]) / 2 - values[i][j];
            vec4 sum = own + subgroupShuffleXor(own, 1);
            values[i][j] = (sum + subgroupShuffleXor(sum, 2)) / 2 - own;
        }
}

uint to_bytes(vec4 v) {
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
    uvec4 bytes = floatBitsToUint(v + 12582912) & 0xFFu;
    return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

void main() {
    uint own_row = group_index() * (THREADS / TEAM) + thread_index() / TEAM, member = thread_index() % TEAM;
    // A thread without work repeats another's, which leaves the peak as it is.
    bool has_work = own_row < rows && member / 4 < cols / 256;
    uint row = min(own_row, rows - 1), col = min(member / 4, cols / 256 - 1) * 256 + member % 4 * 16;
    uvec2 from = row_address(source, row);
    load_book();
    [[unroll]] for (uint i = 0; i < 4; i++)
        values[i] = decode16(from, col + i * 64);
    rotate();

    // A NaN has spread over its block. Bytes cannot hold it, so it lives on as an infinite scale.
    float peak = 0;
    [[unroll]] for (uint i = 0; i < 4; i++)
        [[unroll]] for (uint j = 0; j < 4; j++)
            peak = max(peak, max_of(abs(values[i][j])));
    bool is_finite = (floatBitsToUint(values[0][0].x) & 0x7FFFFFFFu) < 0x7F800000u;
    peak = team_max(is_finite ? max(peak, 1e-30) : uintBitsToFloat(0x7F800000u), TEAM);
    if (!has_work)
        return;

    float factor = 127 / peak;
    [[unroll]] for (uint i = 0; i < 4; i++)
        Quads(row_address(result, row)).v[col / 16 + i * 4] =
            uvec4(to_bytes(values[i][0] * factor), to_bytes(values[i][1] * factor),
                  to_bytes(values[i][2] * factor), to_bytes(values[i][3] * factor));
    if (member == 0)
        Words(result_scale.at).v[row] = floatBitsToUint(peak / 127 * scale_of(scale, row));
}
