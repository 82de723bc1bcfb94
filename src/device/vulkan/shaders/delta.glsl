// What the passes of a gated delta net share.
#include "places.glsl"

layout(constant_id = 2) const uint HEAD_SIZE = 128;
layout(constant_id = 3) const uint CHUNK = 32; // tokens

layout(binding = 0) uniform Parameters {
    Matrix qkv, z, beta, alpha, places, taps, rate, alpha_bias, out_gain, result;
    Matrix filtered; // qkv after its filter and norms, as F16; the scan replaces v by S^T q
    Matrix solved;   // a row for each head of each chunk
    uvec2 state_offset;
    uint rows, heads, key_heads, is_key_cyclic;
    float epsilon;
};

const uint TAPS = 4, QUADS = HEAD_SIZE / 4, OCTETS = HEAD_SIZE / 8;

// A row of `solved` has two F16 matrices, each turned: T, which makes the changes of the state from
// the errors of its predictions, and A, which makes the chunk's own share of S^T q from the changes.
// Then come, in F32, the decay from the chunk's start through each token, and from each to the end.
const uint SQUARE_OCTETS = CHUNK * CHUNK / 8, SOLVED_OCTETS = 2 * SQUARE_OCTETS + CHUNK / 2;

uint qkv_cols() {
    return (2 * key_heads + heads) * HEAD_SIZE;
}

uint key_head_of(uint head) {
    return is_key_cyclic != 0 ? head % key_heads : head / (heads / key_heads);
}

// Part 0 is q, 1 is k and 2 is v.
uint column_of(uint part, uint head) {
    return (part * key_heads + (part == 2 ? head : key_head_of(head))) * HEAD_SIZE;
}

uvec2 state_of(Place place, uint head) {
    return advance(advance(place.state, state_offset), head * HEAD_SIZE * HEAD_SIZE * 4);
}

uvec2 remembered_row(Place place, int position) {
    return advance(state_of(place, heads), (position & (TAPS - 1)) * qkv_cols() * 4);
}

// Four columns of qkv at a row that may lie before the step, whose first row is at `first`.
vec4 input_at(Place first, uint first_row, int row, uint col) {
    int position = first.position + row;
    vec4 values = load4(row < 0 ? remembered_row(first, position) : row_address(qkv, first_row + row), F32, col);
    return position < 0 ? vec4(0) : values;
}

// A vector for each tap.
mat4 taps_of(uint col) {
    mat4 by_column;
    [[unroll]] for (uint i = 0; i < 4; i++)
        by_column[i] = load4(row_address(taps, col + i), F32, 0);
    return transpose(by_column);
}

vec4 filter_inputs(mat4 weights, vec4 a, vec4 b, vec4 c, vec4 d) {
    return silu(weights[0] * a + weights[1] * b + weights[2] * c + weights[3] * d);
}

// sigmoid(beta), and the factor by which the state decays.
vec2 gates_of(uint row, uint head) {
    uint run = heads / key_heads, packed_col = head / run * 2 * run + head % run;
    bool is_packed = !is_present(alpha);
    float b = load1(row_address(beta, row), F32, is_packed ? packed_col : head);
    float a = load1(is_packed ? row_address(beta, row) : row_address(alpha, row), F32, is_packed ? packed_col + run : head);
    float bias = load1(alpha_bias.at, F32, head), speed = load1(rate.at, F32, head);
    // log is only absolutely exact near 1, so a small softplus comes from its series.
    float small = exp(-abs(a + bias));
    float softplus = max(a + bias, 0) + (small < 0.01 ? small * (1 - small * (0.5 - small / 3)) : log(1 + small));
    return vec2(1 / (1 + exp(min(-b, 80))), exp(speed * softplus));
}

// The gain and the gate of four channels of the result.
vec4 output_factors(uint row, uint head, uint col) {
    vec4 gain = load4(is_present(out_gain) ? out_gain.at : z.at, F32, col);
    vec4 gate = silu(load4(row_address(z, row), F32, head * HEAD_SIZE + col));
    return is_present(out_gain) ? gain * gate : gate;
}

float norm_factor(float squares) {
    return is_present(out_gain) ? inversesqrt(squares / HEAD_SIZE + epsilon) : 1;
}
