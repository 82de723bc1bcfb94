#version 450
// Attention on KHR cooperative matrices, from F16 operands. A fragment's layout is hidden, so a
// row's maximum costs a trip through shared memory. It is therefore updated only when a score passes
// it by more than HEADROOM, which after the first keys is rare.
#extension GL_KHR_shader_subgroup_vote : require
#include "common.glsl"
#include "fragments.glsl"
#include "attention.glsl"

const float HEADROOM = 8; // powers of two

const uint SUBGROUPS = THREADS / SUBGROUP, DOWN = TILE_QUERIES / SUBGROUPS / M;
const uint HEAD_QUADS = HEAD_SIZE / 8, STRIDE = HEAD_QUADS | 1;
const uint LOADS = (TILE_KEYS * HEAD_QUADS + THREADS - 1) / THREADS;
const uint SCRATCH_STRIDE = (TILE_KEYS / 8 > N / 4 ? TILE_KEYS / 8 : N / 4) | 1;

shared uvec4 key_tile[TILE_KEYS * STRIDE], value_tile[TILE_KEYS * STRIDE];
shared uvec4 scratch[SUBGROUPS * DOWN * M * SCRATCH_STRIDE]; // each subgroup has its own rows

Left query[DOWN][HEAD_SIZE / K];
Sums sums[DOWN][HEAD_SIZE / N], scores[DOWN][TILE_KEYS / N];
Sums highest[DOWN]; // each row's, in all its columns
Sums totals[DOWN];  // still to be summed along the rows
uvec4 fetched_keys[LOADS], fetched_values[LOADS];
uint own_query, own_scratch;

uint scratch_at(uint row, uint quad) {
    return own_scratch + row * SCRATCH_STRIDE + quad;
}

// Keys past the end repeat the last one, and are hidden.
void fetch(uint first_key) {
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint index = i * THREADS + thread_index();
        uint key = min(first_key + index / HEAD_QUADS, keys - 1), quad = key_col / 8 + index % HEAD_QUADS;
        fetched_keys[i] = Quads(row_address(k, key)).v[quad];
        fetched_values[i] = Quads(row_address(v, key)).v[quad];
    }
}

void share_fetched() {
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint index = i * THREADS + thread_index(), at = index / HEAD_QUADS * STRIDE + index % HEAD_QUADS;
        if (TILE_KEYS * HEAD_QUADS % THREADS == 0 || index < TILE_KEYS * HEAD_QUADS) {
            key_tile[at] = fetched_keys[i];
            value_tile[at] = fetched_values[i];
        }
    }
}

Left load_queries(uint first, uint col) {
    for (uint i = gl_SubgroupInvocationID; i < M * K / 8; i += SUBGROUP) {
        uint row = i / (K / 8), quad = i % (K / 8);
        scratch[scratch_at(row, quad)] = Quads(row_address(q, min(first + row, queries - 1))).v[col / 8 + quad];
    }
    subgroup_sync();
    Left fragment;
    coopMatLoad(fragment, scratch, own_scratch, SCRATCH_STRIDE, BY_ROWS);
    subgroup_sync();
    return fragment;
}

void to_scratch(Sums fragment) {
    coopMatStore(fragment, scratch, own_scratch, SCRATCH_STRIDE, BY_ROWS);
    subgroup_sync();
}

Sums from_scratch() {
    subgroup_sync();
    Sums fragment;
    coopMatLoad(fragment, scratch, own_scratch, SCRATCH_STRIDE, BY_ROWS);
    subgroup_sync();
    return fragment;
}

// Each row's maximum or sum, in all its columns.
Sums along_rows(Sums fragment, bool is_max) {
    to_scratch(fragment);
    for (uint row = gl_SubgroupInvocationID; row < M; row += SUBGROUP) {
        float value = is_max ? LOWEST : 0;
        [[unroll]] for (uint quad = 0; quad < N / 4; quad++) {
            vec4 four = uintBitsToFloat(scratch[scratch_at(row, quad)]);
            value = is_max ? max(value, max_of(four)) : value + sum_of(four);
        }
        [[unroll]] for (uint quad = 0; quad < N / 4; quad++)
            scratch[scratch_at(row, quad)] = uvec4(floatBitsToUint(value));
    }
    return from_scratch();
}

Sums mask(uint first, uint first_key) {
    for (uint i = gl_SubgroupInvocationID; i < M * N / 4; i += SUBGROUP) {
        uint row = i / (N / 4), quad = i % (N / 4);
        vec4 values;
        [[unroll]] for (uint c = 0; c < 4; c++)
            values[c] = is_hidden(first + row, first_key + quad * 4 + c) ? LOWEST : 0;
        scratch[scratch_at(row, quad)] = floatBitsToUint(values);
    }
    return from_scratch();
}

void score(uint first_key) {
    [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++)
        [[unroll]] for (uint i = 0; i < DOWN; i++)
            scores[i][j] = Sums(0);
    [[unroll]] for (uint d = 0; d < HEAD_SIZE / K; d++)
        [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++) {
            Right key;
            coopMatLoad(key, key_tile, j * N * STRIDE + d * K / 8, STRIDE, BY_COLUMNS);
            [[unroll]] for (uint i = 0; i < DOWN; i++)
                scores[i][j] = coopMatMulAdd(query[i][d], key, scores[i][j]);
        }
    if (is_hidden(own_query, first_key + TILE_KEYS - 1))
        [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++)
            [[unroll]] for (uint i = 0; i < DOWN; i++)
                scores[i][j] += mask(own_query + i * M, first_key + j * N);
}

void keep_headroom(uint i) {
    Sums top = scores[i][0];
    bool is_past = false;
    [[unroll]] for (int e = 0; e < top.length(); e++) {
        [[unroll]] for (uint j = 1; j < TILE_KEYS / N; j++)
            top[e] = max(top[e], scores[i][j][e]);
        top[e] *= scale;
        is_past = is_past || top[e] > highest[i][e] + HEADROOM;
    }
    if (!subgroupAny(is_past))
        return;

    top = along_rows(top, true);
    Sums fade;
    [[unroll]] for (int e = 0; e < top.length(); e++) {
        top[e] = max(top[e], highest[i][e]);
        fade[e] = exp2(highest[i][e] - top[e]);
    }
    highest[i] = top;
    totals[i] *= fade;
    [[unroll]] for (uint d = 0; d < HEAD_SIZE / N; d++)
        sums[i][d] *= fade;
}

void add_values() {
    [[unroll]] for (uint i = 0; i < DOWN; i++)
        [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++) {
            Sums shares;
            [[unroll]] for (int e = 0; e < shares.length(); e++)
                shares[e] = exp2(fma(scores[i][j][e], scale, -highest[i][e]));
            totals[i] += shares;
            coopMatStore(coopmat<operand, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(shares), scratch,
                         scratch_at(i * M, j * N / 8), SCRATCH_STRIDE, BY_ROWS);
        }
    subgroup_sync();
    [[unroll]] for (uint j = 0; j < TILE_KEYS / K; j++) {
        Left shares[DOWN];
        [[unroll]] for (uint i = 0; i < DOWN; i++)
            coopMatLoad(shares[i], scratch, scratch_at(i * M, j * K / 8), SCRATCH_STRIDE, BY_ROWS);
        [[unroll]] for (uint d = 0; d < HEAD_SIZE / N; d++) {
            Right value;
            coopMatLoad(value, value_tile, j * K * STRIDE + d * N / 8, STRIDE, BY_ROWS);
            [[unroll]] for (uint i = 0; i < DOWN; i++)
                sums[i][d] = coopMatMulAdd(shares[i], value, sums[i][d]);
        }
    }
}

void store(Sums fragment, uint first, uint col) {
    to_scratch(fragment);
    for (uint i = gl_SubgroupInvocationID; i < M * N / 4; i += SUBGROUP) {
        uint row = i / (N / 4), quad = i % (N / 4);
        if (first + row < queries)
            store4(result, first + row, col + quad * 4, uintBitsToFloat(scratch[scratch_at(row, quad)]));
    }
    subgroup_sync();
}

void main() {
    if (!find_tile())
        return;
    own_query = first_query + gl_SubgroupID * DOWN * M;
    own_scratch = gl_SubgroupID * DOWN * M * SCRATCH_STRIDE;
    fetch(0);
    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        [[unroll]] for (uint d = 0; d < HEAD_SIZE / K; d++)
            query[i][d] = load_queries(own_query + i * M, head_col + d * K);
        [[unroll]] for (uint d = 0; d < HEAD_SIZE / N; d++)
            sums[i][d] = Sums(0);
        highest[i] = Sums(LOWEST);
        totals[i] = Sums(0);
    }

    [[dont_unroll]] for (uint first_key = 0; first_key < keys_seen; first_key += TILE_KEYS) {
        share_fetched();
        barrier();
        fetch(first_key + TILE_KEYS);
        score(first_key);
        [[unroll]] for (uint i = 0; i < DOWN; i++)
            keep_headroom(i);
        add_values();
        barrier();
    }

    [[unroll]] for (uint i = 0; i < DOWN; i++) {
        Sums factor = Sums(scale_of(v_scale, 0)) / along_rows(totals[i], false);
        [[unroll]] for (uint d = 0; d < HEAD_SIZE / N; d++)
            store(sums[i][d] * factor, own_query + i * M, head_col + d * N);
    }
}
