#version 450
// One workgroup sorts the pairs by expert into `order`, and cuts each expert's into `tiles`: an expert,
// its first place in the order, and a count, which is 0 for the tiles that are left over. The order
// within an expert varies from run to run, and no result depends on it.
#include "common.glsl"
#include "experts.glsl"

layout(constant_id = 5) const uint TILE_ROWS = 64;

const uint MAX_EXPERTS = 512, LOADS = 8, SECTION = 16;

shared uint counts[MAX_EXPERTS], next_places[MAX_EXPERTS];
shared uvec2 section_sums[MAX_EXPERTS / SECTION]; // pairs and tiles

// Loads come many at a time, since one workgroup has little else to hide their time.
void visit_pairs(bool is_placing) {
    uint pairs = rows * chosen;
    for (uint first = thread_index(); first < pairs; first += LOADS * THREADS) {
        uint experts[LOADS];
        [[unroll]] for (uint i = 0; i < LOADS; i++)
            experts[i] = choice_of(min(first + i * THREADS, pairs - 1)).x;
        [[unroll]] for (uint i = 0; i < LOADS; i++) {
            uint pair = first + i * THREADS;
            if (pair < pairs && is_placing)
                Words(order).v[atomicAdd(next_places[experts[i]], 1, IN_WORKGROUP)] = pair;
            else if (pair < pairs)
                atomicAdd(counts[experts[i]], 1, IN_WORKGROUP);
        }
    }
}

uvec2 sum_within_section(uint section, uint count) {
    uvec2 sum = uvec2(0);
    [[unroll]] for (uint i = 0; i < SECTION; i++) {
        uint pairs = i < count ? counts[section * SECTION + i] : 0;
        sum += uvec2(pairs, divide_up(pairs, TILE_ROWS));
    }
    return sum;
}

uvec2 sum_of_sections(uint count) {
    uvec2 sum = uvec2(0);
    [[unroll]] for (uint i = 0; i < MAX_EXPERTS / SECTION; i++)
        sum += i < count ? section_sums[i] : uvec2(0);
    return sum;
}

void main() {
    for (uint expert = thread_index(); expert < MAX_EXPERTS; expert += THREADS)
        counts[expert] = 0;
    barrier();
    visit_pairs(false);
    barrier();
    if (thread_index() < MAX_EXPERTS / SECTION)
        section_sums[thread_index()] = sum_within_section(thread_index(), SECTION);
    barrier();

    for (uint expert = thread_index(); expert < expert_count; expert += THREADS) {
        uvec2 before = sum_of_sections(expert / SECTION) + sum_within_section(expert / SECTION, expert % SECTION);
        next_places[expert] = before.x;
        for (uint done = 0, count = counts[expert]; done < count; done += TILE_ROWS)
            Quads(tiles).v[before.y + done / TILE_ROWS] = uvec4(expert, before.x + done, min(count - done, TILE_ROWS), 0);
    }
    for (uint tile = sum_of_sections(MAX_EXPERTS / SECTION).y + thread_index(); tile < tile_count; tile += THREADS)
        Quads(tiles).v[tile] = uvec4(0);
    barrier();
    visit_pairs(true);
}
