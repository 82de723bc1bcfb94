#version 450
// Attention on KHR cooperative matrices, from F16 operands. A fragment's layout is hidden, so a
// row's maximum costs a trip through shared memory. It is therefore updated only when a score passes
// it by more than HEADROOM, which after the first keys is rare. With MATRIX2, sums become an
// operand without such a trip, and with VALUES_BF16 the values and their shares are BF16.
//
// With a second index on the arrays of fragments, NVIDIA's compiler made this five times slower.
#extension GL_KHR_shader_subgroup_vote : require
#ifdef MATRIX2
#extension GL_NV_cooperative_matrix2 : require
#endif
#ifdef VALUES_BF16
#extension GL_EXT_bfloat16 : require
#define value_number bfloat16_t
#else
#define value_number float16_t
#endif
#include "common.glsl"
#include "fragments.glsl"
#ifdef CACHED
#include "cached_prompt.glsl"
#else
#include "attention.glsl"
#endif

#define Shares coopmat<value_number, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Values coopmat<value_number, gl_ScopeSubgroup, K, N, gl_MatrixUseB>

const float HEADROOM = 8; // powers of two

const uint SUBGROUPS = THREADS / SUBGROUP; // each takes M queries
const uint KEY_OCTETS = HEAD_SIZE / 8, KEY_STRIDE = KEY_OCTETS | 1;
const uint VALUE_OCTETS = VALUE_SIZE / 8, VALUE_STRIDE = VALUE_OCTETS | 1;
const uint KEYS_AT_ONCE = THREADS / KEY_OCTETS, KEY_LOADS = (TILE_KEYS + KEYS_AT_ONCE - 1) / KEYS_AT_ONCE;
const uint VALUES_AT_ONCE = THREADS / VALUE_OCTETS, VALUE_LOADS = (TILE_KEYS + VALUES_AT_ONCE - 1) / VALUES_AT_ONCE;

#ifdef MATRIX2
const uint SCRATCH_STRIDE = N / 4;
// Independent sums for each score, which hide each other's latency where a tile has few.
const uint CHAINS = TILE_KEYS / N < 4 ? 2 : 1;
#else
const uint SCRATCH_STRIDE = (TILE_KEYS / 8 > N / 4 ? TILE_KEYS / 8 : N / 4) | 1;
const uint CHAINS = 1;
#endif

shared uvec4 key_tile[TILE_KEYS * KEY_STRIDE], value_tile[TILE_KEYS * VALUE_STRIDE];
shared uvec4 scratch[SUBGROUPS * M * SCRATCH_STRIDE]; // each subgroup has its own rows

Left query[HEAD_SIZE / K];
Sums sums[VALUE_SIZE / N], scores[TILE_KEYS / N], next_scores[TILE_KEYS / N];
Sums highest; // each row's, in all its columns
Sums totals;  // still to be summed along the rows
Sums slant;   // each element's column less its row, if there is a bias
uvec4 fetched_keys[KEY_LOADS], fetched_values[VALUE_LOADS];
uint own_query, own_scratch;

uint scratch_at(uint row, uint quad) {
    return own_scratch + row * SCRATCH_STRIDE + quad;
}

// Keys past the end repeat the last one, and are hidden.
void fetch(uint first_key, uint first_value) {
    uint t = thread_index();
    seek(first_key, first_value);
    [[unroll]] for (uint i = 0; i < KEY_LOADS; i++) {
        fetched_keys[i] = key_octet(first_key + (t / KEY_OCTETS + i * KEYS_AT_ONCE), t % KEY_OCTETS);
        if (i < VALUE_LOADS)
            fetched_values[i] = value_octet(first_value + (t / VALUE_OCTETS + i * VALUES_AT_ONCE), t % VALUE_OCTETS);
    }
}

bool is_in_tile(uint row, uint octets) {
    return (THREADS % octets == 0 && TILE_KEYS % (THREADS / octets) == 0) || row < TILE_KEYS;
}

void share_fetched() {
    uint t = thread_index();
    [[unroll]] for (uint i = 0; i < KEY_LOADS; i++) {
        uint key = t / KEY_OCTETS + i * KEYS_AT_ONCE, value = t / VALUE_OCTETS + i * VALUES_AT_ONCE;
        if (is_in_tile(key, KEY_OCTETS))
            key_tile[key * KEY_STRIDE + t % KEY_OCTETS] = f16_of(fetched_keys[i]);
        if (i < VALUE_LOADS && is_in_tile(value, VALUE_OCTETS))
            value_tile[value * VALUE_STRIDE + t % VALUE_OCTETS] = f16_of(fetched_values[i]);
    }
}

#ifndef CACHED
Left load_queries(uint first, uint col) {
    for (uint i = gl_SubgroupInvocationID; i < M * K / 8; i += SUBGROUP) {
        uint row = i / (K / 8), quad = i % (K / 8);
        scratch[scratch_at(row, quad)] = query_octet(first + row, col / 8 + quad);
    }
    subgroup_sync();
    Left fragment;
    coopMatLoad(fragment, scratch, own_scratch, SCRATCH_STRIDE, BY_ROWS);
    subgroup_sync();
    return fragment;
}
#endif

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

// The last key that each element's query sees, less the element's column.
Sums last_key_by_element() {
    for (uint i = gl_SubgroupInvocationID; i < M * N / 4; i += SUBGROUP) {
        uint row = i / (N / 4), quad = i % (N / 4);
        uint last = last_key_of(own_query + row);
        scratch[scratch_at(row, quad)] = floatBitsToUint(float(last) - 4 * quad - vec4(0, 1, 2, 3));
    }
    return from_scratch();
}

Sums slant_by_element() {
    for (uint i = gl_SubgroupInvocationID; i < M * N / 4; i += SUBGROUP) {
        uint row = i / (N / 4), quad = i % (N / 4);
        scratch[scratch_at(row, quad)] = floatBitsToUint(4 * quad + vec4(0, 1, 2, 3) - row);
    }
    return from_scratch();
}

void add_bias(uint first_key) {
    [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++)
        [[unroll]] for (int e = 0; e < slant.length(); e++)
            scores[j][e] += bias_at(int(first_key + j * N - own_query) + int(slant[e])) / scale;
}

void score_next() {
    Sums parts[CHAINS][TILE_KEYS / N];
    [[unroll]] for (uint c = 0; c < CHAINS; c++)
        [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++)
            parts[c][j] = Sums(0);
    [[unroll]] for (uint d = 0; d < HEAD_SIZE / K; d++) {
        Left piece;
        if (KEEPS_QUERIES)
            piece = query[d];
        else
            piece = load_queries(own_query, d * K);
        [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++) {
            Right key;
            coopMatLoad(key, key_tile, j * N * KEY_STRIDE + d * K / 8, KEY_STRIDE, BY_COLUMNS);
            parts[d % CHAINS][j] = coopMatMulAdd(piece, key, parts[d % CHAINS][j]);
        }
    }
    [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++)
        next_scores[j] = CHAINS == 1 ? parts[0][j] : parts[0][j] + parts[CHAINS - 1][j];
}

void take_scores(uint first_key) {
    [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++)
        scores[j] = next_scores[j];
    if (HAS_BIAS)
        add_bias(first_key);
    if (!is_hidden(own_query, first_key + TILE_KEYS - 1) && !(HAS_WINDOW && is_hidden(own_query + M - 1, first_key)))
        return;
    Sums last = last_key_by_element();
    [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++)
        [[unroll]] for (int e = 0; e < last.length(); e++) {
            float key = first_key + j * N;
            scores[j][e] = key > last[e] || (HAS_WINDOW && last[e] - key >= window) ? LOWEST : scores[j][e];
        }
}

void keep_headroom() {
    Sums top = scores[0];
    float excess = LOWEST;
    [[unroll]] for (int e = 0; e < top.length(); e++) {
        [[unroll]] for (uint j = 1; j < TILE_KEYS / N; j++)
            top[e] = max(top[e], scores[j][e]);
        excess = max(excess, fma(top[e], scale, -highest[e]));
    }
    if (!subgroupAny(excess > HEADROOM))
        return;

    top = along_rows(top, true);
    Sums fade;
    [[unroll]] for (int e = 0; e < top.length(); e++) {
        top[e] = max(top[e] * scale, highest[e]);
        fade[e] = exp2(highest[e] - top[e]);
    }
    highest = top;
    totals *= fade;
    [[unroll]] for (uint d = 0; d < VALUE_SIZE / N; d++)
        sums[d] *= fade;
}

// NVIDIA's conversion to BF16 truncates, which would shrink every result by 0.3%. The limit keeps a
// NaN from carrying into the sign.
float as_share(float weight) {
#ifdef VALUES_BF16
    return uintBitsToFloat((min(floatBitsToUint(weight), 0x7FC00000u) + 0x8000u) & 0xFFFF0000u);
#else
    return weight;
#endif
}

void add_values() {
    [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++) {
        [[unroll]] for (int e = 0; e < highest.length(); e++)
            scores[j][e] = as_share(exp2(fma(scores[j][e], scale, -highest[e])));
        totals += scores[j];
#ifndef MATRIX2
        coopMatStore(coopmat<operand, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(scores[j]), scratch,
                     scratch_at(0, j * N / 8), SCRATCH_STRIDE, BY_ROWS);
        if (j + 1 == TILE_KEYS / N)
            subgroup_sync();
#endif
    }
    [[unroll]] for (uint j = 0; j < TILE_KEYS / K; j++) {
#ifdef MATRIX2
        Shares shares = Shares(scores[j]);
#else
        Shares shares;
        coopMatLoad(shares, scratch, scratch_at(0, j * K / 8), SCRATCH_STRIDE, BY_ROWS);
#endif
        [[unroll]] for (uint d = 0; d < VALUE_SIZE / N; d++) {
            Values value;
            coopMatLoad(value, value_tile, j * K * VALUE_STRIDE + d * N / 8, VALUE_STRIDE, BY_ROWS);
            sums[d] = coopMatMulAdd(shares, value, sums[d]);
        }
    }
}

void store(Sums fragment, uint first, uint col) {
    to_scratch(fragment);
    for (uint i = gl_SubgroupInvocationID; i < M * N / 4; i += SUBGROUP) {
        uint row = i / (N / 4), quad = i % (N / 4);
        store_result(first + row, col + quad * 4, uintBitsToFloat(scratch[scratch_at(row, quad)]));
    }
    subgroup_sync();
}

void main() {
    if (!find_tile())
        return;
    own_query = first_query + gl_SubgroupID * M;
    own_scratch = gl_SubgroupID * M * SCRATCH_STRIDE;
    fetch(keys_from, keys_from);
    [[unroll]] for (uint d = 0; d < (KEEPS_QUERIES ? HEAD_SIZE / K : 0); d++)
        query[d] = load_queries(own_query, d * K);
    [[unroll]] for (uint d = 0; d < VALUE_SIZE / N; d++)
        sums[d] = Sums(0);
    [[unroll]] for (uint j = 0; j < TILE_KEYS / N; j++)
        next_scores[j] = Sums(0);
    if (HAS_BIAS)
        slant = slant_by_element();
    highest = Sums(has_sink() ? sink() : LOWEST * 1e-8); // far above a hidden score, even when that is scaled
    totals = Sums(has_sink() ? 1.0 / N : 0);

    // Scores are made one tile ahead, so that their products overlap the exponentials of the tile
    // before. The first round's tile lies before the window, or wraps round to past the keys' end.
    [[dont_unroll]] for (uint next_key = keys_from; next_key < keys_seen + TILE_KEYS; next_key += TILE_KEYS) {
        share_fetched();
        barrier();
        fetch(next_key + TILE_KEYS, next_key);
        take_scores(next_key - TILE_KEYS);
        keep_headroom();
        score_next();
        add_values();
        barrier();
    }

    Sums factor = Sums(value_scale()) / along_rows(totals, false);
    [[unroll]] for (uint d = 0; d < VALUE_SIZE / N; d++)
        store(sums[d] * factor, own_query, d * N);
}
