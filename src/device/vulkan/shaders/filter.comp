#version 450
// Stored convolution weights to the operand of a convolution. A workgroup takes one output channel.
#include "common.glsl"
#include "types.glsl"

layout(binding = 0) uniform Parameters {
    Matrix source, scale, result, result_scale;
    uint rows, channels, size, is_phase, top, left;
};

uint tap_for(uint stored_tap, uint phase) {
    return is_phase != 0 ? (stored_tap + 1 + phase) / 2 - phase : stored_tap;
}

void main() {
    uint row = group_index();
    if (row >= rows)
        return;
    load_book();
    uvec2 from = row_address(source, row);
    uint padded = divide_up(channels, 8) * 8, taps = is_phase != 0 ? 2 : size;
    for (uint col = gl_LocalInvocationIndex * 4; col < taps * taps * padded; col += THREADS * 4) {
        uint tap = col / padded, channel = col % padded;
        vec4 sum = vec4(0);
        for (uint t = 0; t < size * size; t++) {
            if (tap_for(t / size, top) * taps + tap_for(t % size, left) != tap)
                continue;
            for (uint i = 0; i < 4 && channel + i < channels; i++) {
                uint k = (channel + i) * size * size + t;
                sum[i] += decode8(from, k / 8 * 8)[k / 4 % 2][k % 4];
            }
        }
        store4(result, row, col, sum * scale_of(scale, row));
    }
}
