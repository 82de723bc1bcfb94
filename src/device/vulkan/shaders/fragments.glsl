// The matrices that one subgroup multiplies, in the shape that the device offers. Their operands are
// F16 unless OPERAND_BF16 or OPERAND_I8 is defined.
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#if defined(OPERAND_I8)
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#define operand int8_t
#define operand_sum int
const uint OPERAND_BYTES = 1;
#elif defined(OPERAND_BF16)
#extension GL_EXT_bfloat16 : require
#define operand bfloat16_t
#define operand_sum float
const uint OPERAND_BYTES = 2;
#else
#define operand float16_t
#define operand_sum float
const uint OPERAND_BYTES = 2;
#endif

layout(constant_id = 10) const uint M = 16;
layout(constant_id = 11) const uint N = 16;
layout(constant_id = 12) const uint K = 16;

#define Left coopmat<operand, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<operand, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

// A software driver's lanes are one vector, and lavapipe waits for the whole workgroup at any control
// barrier, which goes wrong where subgroups take different paths.
layout(constant_id = 15) const bool IS_SOFTWARE = false;

// Orders one subgroup's use of shared memory.
void subgroup_sync() {
    if (IS_SOFTWARE)
        memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
    else
        controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}
