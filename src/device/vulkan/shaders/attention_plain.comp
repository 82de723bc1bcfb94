#version 450
// Attention in f32 arithmetic. Four neighbouring lanes share OWN queries, each holding a quarter of
// their channels.
#include "common.glsl"
#ifdef CACHED
#include "cached_prompt.glsl"
#else
#include "attention.glsl"
#endif

layout(constant_id = 5) const uint OWN = 2;
layout(constant_id = 15) const bool IS_SOFTWARE = false;

const uint LANES = 4, BURST = IS_SOFTWARE ? 1 : 4; // keys between two updates of the maximum
const uint HEAD_QUADS = HEAD_SIZE / 4, PARTS = HEAD_QUADS / LANES;

shared vec4 key_tile[TILE_KEYS * HEAD_QUADS], value_tile[TILE_KEYS * HEAD_QUADS];

vec4 query[OWN][PARTS], sums[OWN][PARTS];
float highest[OWN], total[OWN];
uint lane, own_query;

void take_burst(uint first_key, uint start) {
    float scores[OWN][BURST];
    [[unroll]] for (uint j = 0; j < BURST; j++)
        [[unroll]] for (uint i = 0; i < OWN; i++) {
            vec4 products = vec4(0);
            [[unroll]] for (uint p = 0; p < PARTS; p++)
                products = fma(query[i][p], key_tile[(start + j) * HEAD_QUADS + p * LANES + lane], products);
            float score = sum_of(products);
            [[unroll]] for (uint distance = 1; distance < LANES; distance *= 2)
                score += subgroupShuffleXor(score, distance);
            if (HAS_BIAS)
                score += bias_at(int(first_key + start + j) - int(own_query + i));
            scores[i][j] = is_hidden(own_query + i, first_key + start + j) ? LOWEST : score;
        }

    [[unroll]] for (uint i = 0; i < OWN; i++) {
        float before = highest[i];
        [[unroll]] for (uint j = 0; j < BURST; j++)
            highest[i] = max(highest[i], scores[i][j]);
        float fade = exp2(before - highest[i]);
        total[i] *= fade;
        [[unroll]] for (uint p = 0; p < PARTS; p++)
            sums[i][p] *= fade;
    }

    [[unroll]] for (uint j = 0; j < BURST; j++)
        [[unroll]] for (uint i = 0; i < OWN; i++) {
            float share = exp2(scores[i][j] - highest[i]);
            total[i] += share;
            [[unroll]] for (uint p = 0; p < PARTS; p++)
                sums[i][p] = fma(vec4(share), value_tile[(start + j) * HEAD_QUADS + p * LANES + lane], sums[i][p]);
        }
}

void main() {
    if (!find_tile())
        return;
    lane = thread_index() % LANES;
    own_query = first_query + thread_index() / LANES * OWN;
    [[unroll]] for (uint i = 0; i < OWN; i++) {
        highest[i] = has_sink() ? sink() : LOWEST;
        total[i] = has_sink() ? 1 : 0;
        [[unroll]] for (uint p = 0; p < PARTS; p++) {
            query[i][p] = query_quad(own_query + i, p * LANES + lane) * scale;
            sums[i][p] = vec4(0);
        }
    }

    for (uint first_key = keys_from; first_key < keys_seen; first_key += TILE_KEYS) {
        seek(first_key, first_key);
        for (uint i = thread_index(); i < TILE_KEYS * HEAD_QUADS; i += THREADS) {
            key_tile[i] = key_quad(first_key + i / HEAD_QUADS, i % HEAD_QUADS);
            value_tile[i] = value_quad(first_key + i / HEAD_QUADS, i % HEAD_QUADS);
        }
        barrier();
        [[dont_unroll]] for (uint start = 0; start < TILE_KEYS; start += BURST)
            take_burst(first_key, start);
        barrier();
    }

    [[unroll]] for (uint i = 0; i < OWN; i++)
        [[unroll]] for (uint p = 0; p < PARTS; p++)
            store_result(own_query + i, (p * LANES + lane) * 4, sums[i][p] * (value_scale() / total[i]));
}
