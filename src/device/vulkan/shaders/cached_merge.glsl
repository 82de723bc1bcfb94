// Lets the last of several workgroups go on with what they all wrote, while none waits for another.
//
// A counter would have to start at zero, and a workspace holds anything. So each workgroup leaves a
// 64-bit mark on a board, and the one that finds them all wipes it. Other data equals a mark once
// in 2^64 times.
#extension GL_KHR_memory_scope_semantics : require

layout(constant_id = 9) const uint FAN_IN = 32;

layout(buffer_reference, buffer_reference_align = 4) coherent buffer CoherentWords { uint v[]; };
layout(buffer_reference, buffer_reference_align = 8) coherent buffer CoherentPairs { uvec2 v[]; };

const uint BOARD_BYTES = 16 * FAN_IN, TICKET = 2 * FAN_IN;
const uvec2 MARK = uvec2(0xFF9E3779u, 0x7FB97F4Bu);

shared uint missing_marks;
shared bool has_claimed;

void device_fence() {
    memoryBarrier(gl_ScopeDevice, gl_StorageSemanticsBuffer, gl_SemanticsAcquireRelease);
}

void device_barrier() {
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeDevice, gl_StorageSemanticsBuffer | gl_StorageSemanticsShared,
                   gl_SemanticsAcquireRelease);
}

// What the others wrote before they came here may then be read.
bool have_all_arrived(CoherentWords board, uint own, uint count) {
    uint t = thread_index();
    device_barrier();
    if (t == 0) {
        missing_marks = 0;
        atomicExchange(board.v[2 * own], MARK.x);
        atomicExchange(board.v[2 * own + 1], MARK.y);
        // Whatever the ticket holds, it puts the workgroups in an order, and the last sees every mark.
        device_fence();
        atomicAdd(board.v[TICKET], 1);
    }
    device_barrier();
    if (t < 2 * count && atomicOr(board.v[t], 0) != (t % 2 == 0 ? MARK.x : MARK.y))
        atomicAdd(missing_marks, 1);
    device_barrier();
    return missing_marks == 0;
}

// Several may see all the marks, but only one takes the first away. The answer is wanted only
// after the reading, which hides its latency.
uint start_claim(CoherentWords board) {
    return thread_index() == 0 ? atomicExchange(board.v[0], 0) : 0;
}

bool finish_claim(CoherentWords board, uint count, uint taken) {
    if (thread_index() == 0)
        has_claimed = taken == MARK.x;
    barrier();
    if (has_claimed && thread_index() < 2 * count)
        atomicExchange(board.v[thread_index()], 0);
    return has_claimed;
}
