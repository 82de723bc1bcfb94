// Matrices that a whole workgroup holds (VK_NV_cooperative_matrix2). The driver does the staging.
// Operands are BF16: a device without it uses the KHR kernels.
#define OPERAND_BF16
#include "matrices.glsl"
#extension GL_NV_cooperative_matrix2 : require
#extension GL_EXT_shader_16bit_storage : require

layout(buffer_reference, buffer_reference_align = 16) buffer Operands { operand v[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Floats { float v[]; };
layout(buffer_reference, buffer_reference_align = 16) buffer Halves { float16_t v[]; };

#define Tile(type, rows, cols, use) coopmat<type, gl_ScopeWorkgroup, rows, cols, use>
#define SumTile(rows, cols) Tile(float, rows, cols, gl_MatrixUseAccumulator)

// Every access must be within its bounds.
tensorLayoutNV<2> layout_of(uint rows, uint cols, uint stride) {
    tensorLayoutNV<2> shape = setTensorLayoutDimensionNV(createTensorLayoutNV(2), rows, cols);
    // The mask tells the compiler that rows are aligned, so that it uses wide loads.
    return setTensorLayoutStrideNV(shape, stride & ~7u, 1);
}

#define TRANSPOSED createTensorViewNV(2, false, 1, 0)

// Converting a matrix to BF16 may cut off the low bits, so they are rounded away first.
float rounded_to_bf16(const in uint i, const in uint j, const in float y) {
    return uintBitsToFloat(to_bf16(vec4(y)).x << 16);
}

// Stores a tile of sums, from column `col` of the row at `address`. There are no
// BF16 sums, so those are stored as an operand.
#define STORE_AS(Buffer, element, bytes, use, sums, rows, cols, address, stride, col)       \
    coopMatStoreTensorNV(Tile(element, rows, cols, use)(sums), Buffer(address).v, 0, \
                         sliceTensorLayoutNV(layout_of(rows, col + cols, stride / bytes), 0, rows, col, cols))

#define STORE_TILE(sums, rows, cols, address, type, stride, col)                                   \
    if (type == F32) {                                                                             \
        STORE_AS(Floats, float, 4, gl_MatrixUseAccumulator, sums, rows, cols, address, stride, col); \
    } else if (type == F16) {                                                                      \
        STORE_AS(Halves, float16_t, 2, gl_MatrixUseAccumulator, sums, rows, cols, address, stride, col); \
    } else {                                                                                       \
        coopMatPerElementNV(sums, sums, rounded_to_bf16);                                          \
        STORE_AS(Operands, operand, 2, gl_MatrixUseA, sums, rows, cols, address, stride, col);     \
    }
