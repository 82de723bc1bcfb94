// Lets the last of several workgroups go on with what they all wrote, while none waits for another.
//
// A counter would have to start at zero, and a workspace holds anything. So each workgroup leaves a
// 64-bit mark on a board, and the one that finds them all wipes it. Other data equals a mark once
// in 2^64 times.
#extension GL_KHR_memory_scope_semantics : require

layout(constant_id = 9) const uint FAN_IN = 16;

layout(buffer_reference, buffer_reference_align = 4) coherent buffer CoherentWords { uint v[]; };
layout(buffer_reference, buffer_reference_align = 16) coherent buffer CoherentQuads { vec4 v[]; };

const uint BOARD_BYTES = 256, TICKET = 2 * FAN_IN;
const uvec2 MARK = uvec2(0xFF9E3779u, 0x7FB97F4Bu);

shared bool is_chosen;

void device_fence() {
    memoryBarrier(gl_ScopeDevice, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
}

void device_barrier() {
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeDevice, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

bool finds_all_marks(CoherentWords board, uint own, uint count) {
    atomicExchange(board.v[2 * own], MARK.x);
    atomicExchange(board.v[2 * own + 1], MARK.y);
    // Whatever the ticket holds, it puts the workgroups in an order, and the last sees every mark.
    device_fence();
    atomicAdd(board.v[TICKET], 1);
    device_fence();
    uint found[2 * FAN_IN], differences = 0;
    [[unroll]] for (uint i = 0; i < 2 * FAN_IN; i++)
        found[i] = atomicOr(board.v[i], 0);
    [[unroll]] for (uint i = 0; i < 2 * FAN_IN; i++)
        differences |= i < 2 * count ? found[i] ^ MARK[i % 2] : 0;
    // Others may see them all too, but only one takes the first away.
    return differences == 0 && atomicExchange(board.v[0], 0) == MARK.x;
}

bool is_last_to_arrive(uvec2 board, uint own, uint count) {
    device_barrier();
    if (thread_index() == 0)
        is_chosen = finds_all_marks(CoherentWords(board), own, count);
    device_barrier();
    if (is_chosen && thread_index() < 2 * count)
        atomicExchange(CoherentWords(board).v[thread_index()], 0);
    return is_chosen;
}
