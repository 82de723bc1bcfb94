// Statistics of a whole matrix take two launches: blocks of rows into scratch, then their total.
#include "team.glsl"

layout(constant_id = 2) const bool IS_TOTAL = false;
layout(constant_id = 3) const uint X_TYPE = F32;

layout(binding = 0) uniform Parameters {
    Matrix x, gamma, beta, result, scratch, earlier;
    uint rows, cols, blocks, block_rows, groups, earlier_rows;
    float epsilon;
};
