// The matrices that one subgroup multiplies, in the shape that the device offers.
#include "matrices.glsl"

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
