#version 450
// The first pass of a prompt's delta net: the filter, and the norms of q and k. A thread takes four
// columns through RUN tokens. The padding of the last chunk becomes zeros.
#include "common.glsl"
#include "team.glsl"
#include "delta.glsl"

layout(constant_id = 4) const uint RUN = 8;

void main() {
    Place first = place_of(places, 0);
    uint tokens = tokens_from(first), across = divide_up(qkv_cols(), 4 * THREADS);
    uint first_row = group_index() / across * RUN, own_col = (group_index() % across * THREADS + thread_index()) * 4;
    if (first_row >= divide_up(tokens, CHUNK) * CHUNK)
        return;
    uint col = min(own_col, qkv_cols() - 4);
    mat4 weights = taps_of(col);
    vec4 inputs[RUN + TAPS - 1];
    [[unroll]] for (uint i = 0; i < RUN + TAPS - 1; i++)
        inputs[i] = input_at(first, 0, min(int(first_row + i - (TAPS - 1)), int(tokens - 1)), col);

    [[unroll]] for (uint i = 0; i < RUN; i++) {
        vec4 values = filter_inputs(weights, inputs[i], inputs[i + 1], inputs[i + 2], inputs[i + 3]);
        float squares = team_sum(dot(values, values), QUADS);
        values *= col < 2 * key_heads * HEAD_SIZE ? inversesqrt(squares + 1e-6) : 1;
        if (col == own_col)
            store4(row_address(filtered, first_row + i), F16, col, first_row + i < tokens ? values : vec4(0));
    }
}
