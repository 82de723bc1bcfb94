// Takes a head of q, k or v through its norm and RoPE, and into the cache. A team of threads has a
// head, with an octet each, and every thread of the workgroup must take part.
#include "team.glsl"

const uint TEAM = OCTETS <= 4 ? 4 : OCTETS <= 8 ? 8 : OCTETS <= 16 ? 16 : 32;
const uint QUERY = 0, KEY = 1, VALUE = 2;

mat2x4 load8(uvec2 at, uint col) {
    return mat2x4(load4(at, F32, col), load4(at, F32, col + 4));
}

vec4 turn_pairs(vec4 x, vec4 turns) {
    return x * turns.xxzz + x.yxwz * turns.yyww * vec4(-1, 1, -1, 1);
}

vec4 turn_halves(vec4 x, vec4 partner, mat2x4 turns) {
    return x * vec4(turns[0].xz, turns[1].xz) + partner * vec4(turns[0].yw, turns[1].yw);
}

mat2x4 prepared_octet(uint kind, uint row, uint head, uint lane) {
    uvec2 source = kind == QUERY ? row_address(q, row) : kind == KEY ? row_address(k, row) : row_address(v, row);
    source = advance(source, (kind == QUERY && is_gated != 0 ? 2 * head : head) * HEAD_SIZE * 4);
    uint col = min(lane, OCTETS - 1) * 8, half_span = turned_channels / 2;
    bool has_norm = kind == QUERY ? is_present(q_gain) : kind == KEY && is_present(k_gain);
    bool is_turned = kind != VALUE && col < turned_channels, is_second = col >= half_span;
    uint partner_col = !is_turned ? col : is_second ? col - half_span : col + half_span;
    uint angle_col = !is_turned ? 0 : turns_pairs != 0 ? col : 2 * min(col, partner_col);

    // What is absent is read from the head itself and dropped, so that all loads start together.
    uvec2 gains = !has_norm ? source : kind == QUERY ? q_gain.at : k_gain.at;
    uvec2 turns = is_turned ? row_address(angles, row) : source;
    mat2x4 x = load8(source, col), partner = load8(source, partner_col);
    mat2x4 gain = load8(gains, col), partner_gain = load8(gains, partner_col);
    mat2x4 first_turns = load8(turns, angle_col), more_turns = load8(turns, angle_col + (turns_pairs != 0 ? 0 : 8));

    float squares = team_sum(lane < OCTETS ? dot(x[0], x[0]) + dot(x[1], x[1]) : 0, TEAM);
    float factor = inversesqrt(squares / HEAD_SIZE + (kind == QUERY ? q_epsilon : k_epsilon));
    [[unroll]] for (uint i = 0; i < 2; i++) {
        x[i] *= mix(vec4(1), gain[i] * factor, bvec4(has_norm));
        partner[i] *= mix(vec4(1), partner_gain[i] * factor, bvec4(has_norm));
        vec4 in_halves = turn_halves(x[i], is_second ? partner[i] : -partner[i], i == 0 ? first_turns : more_turns);
        vec4 turned = mix(in_halves, turn_pairs(x[i], first_turns[i]), bvec4(turns_pairs != 0));
        x[i] = mix(x[i], turned, bvec4(is_turned));
    }
    return x;
}

// Some drivers convert towards zero, so the bits that F16 drops are rounded away first.
vec4 nearest_f16(vec4 x) {
    uvec4 bits = floatBitsToUint(x);
    return mix(uintBitsToFloat((bits + 0xFFFu + (bits >> 13 & 1u)) & ~0x1FFFu), x, isnan(x));
}

uvec4 to_nearest_f16(mat2x4 x) {
    return to_f16(mat2x4(nearest_f16(x[0]), nearest_f16(x[1])));
}

uint to_bytes(vec4 x) {
    uvec4 bytes = uvec4(ivec4(round(x))) & 0xFFu;
    return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

// As fetch_octet would give it, with a scale in the low half.
uvec4 rounded_for_cache(mat2x4 x) {
    if (!IS_Q8)
        return to_nearest_f16(x);
    float peak = team_max(max_of(max(abs(x[0]), abs(x[1]))), 4);
    x *= peak > 1e-30 ? 127 / peak : 0;
    return uvec4(to_bytes(x[0]), to_bytes(x[1]), to_f16(nearest_f16(vec4(peak / 127, 0, 0, 0))).x, 0);
}

void store_octet(uvec2 block, uint position, uint octet, uvec4 rounded) {
    uint index = position % PAGE_TOKENS * OCTETS + octet;
    if (!IS_Q8) {
        Quads(block).v[index] = rounded;
        return;
    }
    Pairs(block).v[index] = rounded.xy;
    // The other half of a scale's word may be another token's.
    if (octet % 4 == 0) {
        uint word = BLOCK_NUMBERS / 4 + index / 8, shift = 4 * (index & 4);
        atomicAnd(Words(block).v[word], ~(0xFFFFu << shift));
        atomicOr(Words(block).v[word], rounded.z << shift);
    }
}
