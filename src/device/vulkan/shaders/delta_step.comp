#version 450
// The whole delta net for one token of each sequence. A workgroup has a head, and each thread four
// columns of a slice of its state's rows.
#include "common.glsl"
#include "team.glsl"
#include "delta.glsl"

const uint SLICES = THREADS / QUADS, OWN_ROWS = HEAD_SIZE / SLICES;

shared vec4 inputs[3 * QUADS];
shared vec4 by_key[THREADS], by_query[THREADS], slice_dots[SLICES];

// Of q or of k, for one of a slice's rows.
float channel(uint part, uint slice, uint i) {
    if (OWN_ROWS % 4 == 0)
        return inputs[part * QUADS + slice * (OWN_ROWS / 4) + i / 4][i % 4];
    return inputs[part * QUADS + (slice * OWN_ROWS + i) / 4][(slice * OWN_ROWS + i) % 4];
}

// The token takes the place of one that the filter no longer reaches, so no other head minds.
void filter_token(Place place, uint row, uint head) {
    bool is_first_of_key = is_key_cyclic != 0 ? head < key_heads : head % (heads / key_heads) == 0;
    for (uint i = thread_index(); i < 3 * QUADS; i += THREADS) {
        uint part = i / QUADS, col = column_of(part, head) + i % QUADS * 4;
        vec4 own = input_at(place, row, 0, col);
        inputs[i] = filter_inputs(taps_of(col), input_at(place, row, -3, col), input_at(place, row, -2, col),
                                  input_at(place, row, -1, col), own);
        if (part == 2 || is_first_of_key)
            store4(remembered_row(place, place.position), F32, col, own);
    }
}

void main() {
    uint row = group_index() / heads, head = group_index() % heads;
    uint slice = thread_index() / QUADS, quad = thread_index() % QUADS;
    if (row >= rows)
        return;
    Place place = place_of(places, row);
    vec2 gates = gates_of(row, head);
    vec4 factors = output_factors(row, head, quad * 4);
    if (place.position < 0) {
        if (slice == 0)
            store4(result, row, head * HEAD_SIZE + quad * 4, vec4(0));
        return;
    }

    Quads stored = Quads(advance(state_of(place, head), (slice * OWN_ROWS * QUADS + quad) * 16));
    vec4 state[OWN_ROWS];
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++)
        state[i] = uintBitsToFloat(stored.v[i * QUADS]);
    filter_token(place, row, head);
    barrier();

    // Both products are taken with the old state, and with q and k as long as they came.
    vec4 key_sum = vec4(0), query_sum = vec4(0), dots = vec4(0);
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++) {
        float query = channel(0, slice, i), key = channel(1, slice, i);
        dots.xyz += vec3(query * query, key * key, query * key);
        state[i] = place.position == 0 ? vec4(0) : state[i] * gates.y;
        key_sum += state[i] * key;
        query_sum += state[i] * query;
    }
    by_key[thread_index()] = key_sum;
    by_query[thread_index()] = query_sum;
    if (quad == 0)
        slice_dots[slice] = dots;
    barrier();

    key_sum = query_sum = dots = vec4(0);
    [[unroll]] for (uint i = 0; i < SLICES; i++) {
        key_sum += by_key[i * QUADS + quad];
        query_sum += by_query[i * QUADS + quad];
        dots += slice_dots[i];
    }
    float query_factor = inversesqrt((dots.x + 1e-6) * HEAD_SIZE), key_factor = inversesqrt(dots.y + 1e-6);
    vec4 change = (inputs[2 * QUADS + quad] - key_sum * key_factor) * (gates.x * key_factor);
    [[unroll]] for (uint i = 0; i < OWN_ROWS; i++)
        stored.v[i * QUADS] = floatBitsToUint(state[i] + change * channel(1, slice, i));

    vec4 read = (query_sum + change * dots.z) * query_factor;
    read *= norm_factor(team_sum(dot(read, read), QUADS));
    if (slice == 0)
        store4(result, row, head * HEAD_SIZE + quad * 4, read * factors);
}
