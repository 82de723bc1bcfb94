#version 450
// A thread turns one block of 4 x 4.
#include "common.glsl"

layout(binding = 0) uniform Parameters {
    Matrix source, scale, result, result_scale;
    uint rows, cols;
};

void main() {
    uint index = group_index() * THREADS + gl_LocalInvocationIndex, down = divide_up(rows, 4);
    uint row = index % down * 4, col = index / down * 4;
    if (col >= cols)
        return;
    mat4 block;
    [[unroll]] for (uint i = 0; i < 4; i++)
        block[i] = load4(source, min(row + i, rows - 1), col);
    block = transpose(block);
    [[unroll]] for (uint i = 0; i < 4; i++)
        if (col + i < cols)
            store4(result, col + i, row, block[i]);
}
