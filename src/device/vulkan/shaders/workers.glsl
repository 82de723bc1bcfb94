// A worker takes an M x N block of a product. With MATRICES it is a subgroup, and otherwise a thread.
// STEPS marks a loop along a product's depth, whose steps are short only with MATRICES.

#ifdef MATRICES
#include "fragments.glsl"

const uint WORKERS = THREADS / SUBGROUP;
#define STEPS [[unroll]]

uint worker_index() {
    return gl_SubgroupID;
}
#else
const uint M = 4, N = 4, K = 4, WORKERS = THREADS;
#define STEPS [[dont_unroll]]

uint worker_index() {
    return thread_index();
}
#endif
