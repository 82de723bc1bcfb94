// What the kernels of cached attention share: their parameters, the pages, and the result. An octet
// is eight channels of a head.
#include "places.glsl"

layout(constant_id = 2) const uint HEAD_SIZE = 128;
layout(constant_id = 6) const bool IS_Q8 = false;

layout(binding = 0) uniform Parameters {
    Matrix q, k, v, angles, sinks, places, q_gain, k_gain, result, workspace;
    uvec2 page_offset;
    uint rows, heads, key_heads, heads_per_key, turned_channels, turns_pairs, is_gated;
    uint window; // past every position if it has no end
    uint sequences, most_splits;
    float scale; // times log2(e), for exp2
    float q_epsilon, k_epsilon;
};

// Finite, so that a row with nothing seen yet does not subtract infinity from itself.
const float LOWEST = -1e38;
const float LOG2_E = 1.44269504;

const uint PAGE_TOKENS = 256, OCTETS = HEAD_SIZE / 8;
const uint BLOCK_NUMBERS = PAGE_TOKENS * HEAD_SIZE;
const uint BLOCK_BYTES = IS_Q8 ? BLOCK_NUMBERS + BLOCK_NUMBERS / 16 : 2 * BLOCK_NUMBERS;

uint first_in_window(uint position) {
    return max(position + 1, window) - window;
}

uvec2 page_of(uvec2 pages, uint position) {
    return Pairs(pages).v[position / PAGE_TOKENS];
}

// Blocks count the key heads, and then the value heads.
uvec2 block_in(uvec2 page, uint block) {
    return advance(page, advance(page_offset, block * BLOCK_BYTES));
}

// Nothing here waits for the load. For Q8_0 these are the bytes, two scales, and which is theirs.
uvec4 fetch_octet(uvec2 block, uint position, uint octet) {
    uint index = position % PAGE_TOKENS * OCTETS + octet;
    if (!IS_Q8)
        return Quads(block).v[index];
    return uvec4(Pairs(block).v[index], Words(block).v[BLOCK_NUMBERS / 4 + index / 8], index & 4);
}

// A byte in the low bits of the F16 1024 counts ones, which spares a slow conversion.
vec4 scaled_bytes(uint bytes, float step) {
    uvec2 halves = (uvec2(bytes, bytes >> 8) & 0x00FF00FFu) ^ 0x64806480u;
    return fma(from_f16(halves).xzyw, vec4(step), vec4(-1152 * step));
}

mat2x4 numbers_of(uvec4 fetched) {
    if (!IS_Q8)
        return mat2x4(from_f16(fetched.xy), from_f16(fetched.zw));
    float step = unpackHalf2x16(fetched.z >> 4 * fetched.w).x;
    return mat2x4(scaled_bytes(fetched.x, step), scaled_bytes(fetched.y, step));
}

uvec4 to_f16(mat2x4 octet) {
    return uvec4(to_f16(octet[0]), to_f16(octet[1]));
}

uvec4 f16_of(uvec4 fetched) {
    return IS_Q8 ? to_f16(numbers_of(fetched)) : fetched;
}

// A prompt's prepared queries are F16, in squares that lie side by side, so that each fragment is
// one run of memory. A row of the workspace is a row of squares. Padding is zero.
const uint SQUARE = 16;

uvec2 query_address(uint row, uint col) {
    return advance(row_address(workspace, row / SQUARE), 2 * ((col / SQUARE * SQUARE + row % SQUARE) * SQUARE + col % SQUARE));
}

// In powers of two, as scores are.
float sink_of(uint head) {
    return load1(sinks.at, F32, head) * LOG2_E;
}

void store_attended(uint row, uint head, uint col, vec4 values, bool is_padding) {
    if (is_gated != 0)
        values /= 1 + exp(min(-load4(row_address(q, row), F32, (2 * head + 1) * HEAD_SIZE + col), 80));
    store4(result, row, head * HEAD_SIZE + col, is_padding ? vec4(0) : values);
}
