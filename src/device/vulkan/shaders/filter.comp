#version 450
// Stored convolution weights to the operand of a convolution. A workgroup takes a run of the
// channels of one output, and turns their taps over in shared memory.
#include "common.glsl"
#include "types.glsl"

layout(binding = 0) uniform Parameters {
    Matrix source, scale, result, result_scale;
    uint rows, channels, size, is_phase, top, left;
};

uint phase_tap(uint stored_tap, uint phase) {
    return (stored_tap + 1 + phase) / 2 - phase;
}

shared float stored[THREADS * 8 + THREADS / 4];

// The gaps keep threads that are eight values apart, or eight channels, in different banks.
uint place_of(uint index) {
    return index + index / 32;
}

void main() {
    uint taps = size * size, eights = THREADS / taps, runs = divide_up(channels, eights * 8);
    uint row = group_index() / runs, first = group_index() % runs * eights * 8, own = thread_index();
    if (row >= rows)
        return;
    load_book();
    mat2x4 values = decode8(row_address(source, row), min(first * taps / 8 + own, (channels * taps - 1) / 8) * 8);
    [[unroll]] for (uint i = 0; i < 8; i++)
        stored[place_of(own * 8 + i)] = values[i / 4][i % 4];
    barrier();

    uint side = is_phase != 0 ? 2 : size, tap = own / eights, channel = first + own % eights * 8;
    if (tap >= side * side || channel >= channels)
        return;
    values = mat2x4(0);
    for (uint t = is_phase != 0 ? 0 : tap; t < (is_phase != 0 ? taps : tap + 1); t++)
        if (is_phase == 0 || phase_tap(t / size, top) * 2 + phase_tap(t % size, left) == tap)
            [[unroll]] for (uint i = 0; i < 8; i++)
                values[i / 4][i % 4] += stored[place_of((channel - first + i) * taps + t)];
    uint col = tap * divide_up(channels, 8) * 8 + channel;
    [[unroll]] for (uint i = 0; i < 2; i++)
        store4(result, row, col + 4 * i, or_past_end(values[i] * scale_of(scale, row), channel + 4 * i, channels, 0));
}
