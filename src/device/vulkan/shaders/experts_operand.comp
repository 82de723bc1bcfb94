#version 450
// A workgroup turns one row of x, which it also routes, or of hidden values into a tile's operand:
//   F32  as it is;
//   F16  under a scale for the row, with the middle two of each four swapped, as raised_pairs has them;
//   I8   three quads for each run: its bytes, then its scale and the sum of each part.
#include "common.glsl"
#include "team.glsl"
#include "experts.glsl"
#include "experts_route.glsl"

layout(constant_id = 5) const uint OPERAND = F16;

vec4 gained(uvec2 from, uint k) {
    vec4 values = load4(from, source.type, k);
    return (gain.x | gain.y) != 0 ? values * load4(gain, F32, k) : values;
}

uint to_bytes(vec4 whole) {
    uvec4 bytes = uvec4(ivec4(whole)) & 0xFFu;
    return bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
}

// Four lanes share a run. Bytes cannot hold a NaN, so it lives on in the sums.
void store_bytes(uvec2 from, uvec2 to) {
    for (uint k = thread_index() * 8; k < depth; k += THREADS * 8) {
        vec4 low = gained(from, k), high = gained(from, k + 4);
        float peak = max(max_of(max(abs(low), abs(high))), 1e-30);
        peak = max(peak, subgroupShuffleXor(peak, 1));
        peak = max(peak, subgroupShuffleXor(peak, 2));
        low = roundEven(low * (127 / peak));
        high = roundEven(high * (127 / peak));
        float scale = peak / 127, sum = sum_of(low + high) * scale;
        sum += subgroupShuffleXor(sum, 1);
        float other_sum = subgroupShuffleXor(sum, 2);
        Pairs(to).v[k / 32 * 6 + k / 8 % 4] = uvec2(to_bytes(low), to_bytes(high));
        if (k % 32 == 0)
            Quads(to).v[k / 32 * 3 + 2] = floatBitsToUint(vec4(scale, sum + other_sum, sum, other_sum));
    }
}

void main() {
    uint row = group_index();
    if (row >= (IS_GATED ? rows : rows * chosen))
        return;
    uvec2 from = row_address(source, row), to = row_address(result, row);
    float peak = 0, squares = 0, scale = 1, fit = 1;
    if (IS_GATED || OPERAND == F16)
        for (uint k = thread_index() * 4; k < depth; k += THREADS * 4) {
            vec4 values = load4(from, source.type, k);
            squares += dot(values, values);
            peak = max(peak, max_of(abs(gained(from, k))));
        }
    if (IS_GATED && (gain.x | gain.y) != 0)
        scale = inversesqrt(team_sum(squares, THREADS) / float(depth) + epsilon);
    if (OPERAND == F16)
        fit = fitting_scale(team_max(peak, THREADS));
    if (thread_index() == 0)
        Words(source_scales).v[row] = floatBitsToUint(scale * fit);

    if (OPERAND > BF16)
        store_bytes(from, to);
    else
        for (uint k = thread_index() * 4; k < depth; k += THREADS * 4) {
            vec4 values = gained(from, k) * inverse_power_of_two(fit);
            store4(to, OPERAND, k, OPERAND == F16 ? values.xzyw : values);
        }

    if (IS_GATED) {
        route(row);
        if (thread_index() < chosen)
            Pairs(choices).v[row * chosen + thread_index()] = routed_choice(thread_index());
    }
}
