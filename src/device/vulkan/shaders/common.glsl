// Matrices in device memory, and the shape of a launch. Only 32-bit types are used, so that every
// driver can run the plain kernels.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SUBGROUP = 32;
const uint THREADS = gl_WorkGroupSize.x;

// In the order of value_type.
const uint F32 = 0, F16 = 1, BF16 = 2;

struct Matrix {
    uvec2 at;    // 0 if it is absent
    uint stride; // bytes
    uint type;
};

layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint v[]; };
layout(buffer_reference, buffer_reference_align = 8) buffer Pairs { uvec2 v[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Quads { uvec4 v[]; };

// Lanes of one subgroup have consecutive numbers, which the local invocation index does not promise.
uint thread_index() {
    return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
}

// Launches are folded into two axes, and may have some workgroups too many.
uint group_index() {
    return gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
}

uint divide_up(uint value, uint divisor) {
    return (value + divisor - 1) / divisor;
}

bool is_present(Matrix m) {
    return (m.at.x | m.at.y) != 0;
}

// Indexing may be done in 32 bits, so rows are reached through the address.
uvec2 row_address(Matrix m, uint row) {
    uint high, low, carry;
    umulExtended(row, m.stride, high, low);
    low = uaddCarry(m.at.x, low, carry);
    return uvec2(low, m.at.y + high + carry);
}

vec4 from_bf16(uvec2 bits) {
    return uintBitsToFloat(uvec4(bits.x << 16, bits.x & 0xFFFF0000u, bits.y << 16, bits.y & 0xFFFF0000u));
}

vec4 from_f16(uvec2 bits) {
    return vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
}

// Rounds to nearest, ties to even. The limit keeps a NaN from carrying into the sign.
uvec2 to_bf16(vec4 values) {
    uvec4 bits = floatBitsToUint(values);
    bits = (bits & 0x80000000u) | min(bits & 0x7FFFFFFFu, 0x7FC00000u);
    bits += 0x7FFFu + ((bits >> 16) & 1u);
    return (bits.xz >> 16) | (bits.yw & 0xFFFF0000u);
}

uvec2 to_f16(vec4 values) {
    return uvec2(packHalf2x16(values.xy), packHalf2x16(values.zw));
}

// `col` is a multiple of 4.
vec4 load4(uvec2 row, uint type, uint col) {
    if (type == F32)
        return uintBitsToFloat(Quads(row).v[col / 4]);
    uvec2 bits = Pairs(row).v[col / 4];
    return type == BF16 ? from_bf16(bits) : from_f16(bits);
}

void store4(uvec2 row, uint type, uint col, vec4 values) {
    if (type == F32)
        Quads(row).v[col / 4] = floatBitsToUint(values);
    else
        Pairs(row).v[col / 4] = type == BF16 ? to_bf16(values) : to_f16(values);
}

vec4 load4(Matrix m, uint row, uint col) {
    return load4(row_address(m, row), m.type, col);
}

void store4(Matrix m, uint row, uint col, vec4 values) {
    store4(row_address(m, row), m.type, col, values);
}

float load1(uvec2 row, uint type, uint col) {
    if (type == F32)
        return uintBitsToFloat(Words(row).v[col]);
    uint bits = Words(row).v[col / 2] >> (col % 2 * 16);
    return type == BF16 ? uintBitsToFloat(bits << 16) : unpackHalf2x16(bits).x;
}

// A scale's stride is 4 if it has a number for each row, and 0 if it has one for all.
float scale_of(Matrix scale, uint row) {
    return is_present(scale) ? uintBitsToFloat(Words(scale.at).v[row * (scale.stride / 4)]) : 1;
}

// Padding may hold anything, so it is replaced, not multiplied away.
vec4 or_past_end(vec4 values, uint col, uint cols, float otherwise) {
    return mix(vec4(otherwise), values, lessThan(uvec4(col) + uvec4(0, 1, 2, 3), uvec4(cols)));
}

float sum_of(vec4 v) {
    return (v.x + v.y) + (v.z + v.w);
}

float max_of(vec4 v) {
    return max(max(v.x, v.y), max(v.z, v.w));
}

// The exponent is limited, since dividing by a huge number need not give zero.
vec4 silu(vec4 x) {
    return x / (1 + exp(min(-x, 80)));
}

// The power of two that brings `peak` into [2^13, 2^14), but at least 2^-60.
float fitting_scale(float peak) {
    return uintBitsToFloat(max(floatBitsToUint(peak) >> 23, 127 - 60 + 13) - 13 << 23);
}

// Exact, which division need not be.
float inverse_power_of_two(float scale) {
    return uintBitsToFloat((254u << 23) - floatBitsToUint(scale));
}
