// A workgroup finds a row's best experts. The experts are dealt into at least `chosen` hands. No
// winner can be below the worst hand's best, which leaves few to be ranked.

const uint MAX_EXPERTS = 512, MAX_CHOSEN = 16, OWN_EXPERTS = (MAX_EXPERTS + THREADS - 1) / THREADS;

shared uint best_keys[MAX_CHOSEN], candidate_count;
shared uvec2 candidates[MAX_EXPERTS], winners[MAX_CHOSEN]; // a key and its expert

// Keys are ordered as their logits are, NaN too, so that ranks are always distinct.
uint key_of(uint bits) {
    return bits <= 0x80000000u ? bits | 0x80000000u : ~bits;
}

float logit_of(uint key) {
    return uintBitsToFloat(key >= 0x80000000u ? key & 0x7FFFFFFFu : ~key);
}

void route(uint row) {
    uint keys[OWN_EXPERTS], hands = 1u << findMSB(2 * chosen - 1);
    Words own = Words(row_address(logits, row));
    [[unroll]] for (uint i = 0; i < OWN_EXPERTS; i++)
        keys[i] = own.v[min(thread_index() + i * THREADS, expert_count - 1)];
    if (thread_index() < MAX_CHOSEN)
        best_keys[thread_index()] = thread_index() < hands ? 0 : ~0u;
    if (thread_index() == 0)
        candidate_count = 0;
    barrier();

    [[unroll]] for (uint i = 0; i < OWN_EXPERTS; i++) {
        uint expert = thread_index() + i * THREADS;
        keys[i] = key_of(keys[i]);
        if (expert < expert_count)
            atomicMax(best_keys[expert & hands - 1], keys[i], IN_WORKGROUP);
    }
    barrier();

    uint least = ~0u;
    [[unroll]] for (uint i = 0; i < MAX_CHOSEN; i++)
        least = min(least, best_keys[i]);
    [[unroll]] for (uint i = 0; i < OWN_EXPERTS; i++) {
        uint expert = thread_index() + i * THREADS;
        if (expert < expert_count && keys[i] >= least)
            candidates[atomicAdd(candidate_count, 1, IN_WORKGROUP)] = uvec2(keys[i], expert);
    }
    barrier();

    // Four lanes share the comparisons of a candidate.
    uint count = candidate_count;
    for (uint i = thread_index() / 4; i < count; i += THREADS / 4) {
        uvec2 candidate = candidates[i];
        uint rank = 0;
        for (uint j = 0; j < count; j += 4) {
            uvec2 other = candidates[j + thread_index() % 4];
            bool is_better = other.x > candidate.x || (other.x == candidate.x && other.y < candidate.y);
            rank += uint(is_better && j + thread_index() % 4 < count);
        }
        rank += subgroupShuffleXor(rank, 1);
        rank += subgroupShuffleXor(rank, 2);
        if (rank < chosen && thread_index() % 4 == 0)
            winners[rank] = candidate;
    }
    barrier();
}

// The expert of this rank, and the bits of its weight.
uvec2 routed_choice(uint rank) {
    float best = logit_of(winners[0].x), total = 0;
    for (uint i = 0; i < chosen; i++)
        total += exp(logit_of(winners[i].x) - best);
    return uvec2(winners[rank].y, floatBitsToUint(exp(logit_of(winners[rank].x) - best) / total));
}
