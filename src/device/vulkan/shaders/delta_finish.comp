#version 450
// The last pass: the norm and the gate, with eight channels for each thread. The last rows of qkv
// are remembered only now, when the filter has done with those before.
#include "common.glsl"
#include "team.glsl"
#include "delta.glsl"

void main() {
    Place first = place_of(places, 0);
    uint tokens = tokens_from(first), item = group_index() * THREADS + thread_index(), row_threads = heads * OCTETS;
    uint own_row = item / row_threads, row = min(own_row, rows - 1);
    uint head = item % row_threads / OCTETS, col = item % OCTETS * 8;

    // q has a length of 1 so far, which keeps F16 clear of its smallest numbers.
    uvec4 bits = Quads(row_address(filtered, row)).v[(column_of(2, head) + col) / 8];
    mat2x4 read = mat2x4(from_f16(bits.xy), from_f16(bits.zw)) * inversesqrt(float(HEAD_SIZE));
    mat2x4 factors = mat2x4(output_factors(row, head, col), output_factors(row, head, col + 4));
    read *= norm_factor(team_sum(dot(read[0], read[0]) + dot(read[1], read[1]), OCTETS));
    if (own_row >= rows)
        return;
    [[unroll]] for (uint i = 0; i < 2; i++)
        store4(result, row, head * HEAD_SIZE + col + 4 * i, row < tokens ? read[i] * factors[i] : vec4(0));

    if (row < tokens && row + TAPS >= tokens)
        for (uint at = item % row_threads * 4; at < qkv_cols(); at += row_threads * 4)
            store4(remembered_row(first, first.position + int(row)), F32, at, load4(row_address(qkv, row), F32, at));
}
