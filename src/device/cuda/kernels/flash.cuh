// What the flash attention kernels share. A warp has 16 queries of one head, and both its scores
// and its sums lie as the matrix instructions leave them: number i of a lane is in row
// lane / 4 + 8 (i / 2 % 2) and column 8 (i / 4) + 2 (lane % 4) + i % 2.
#pragma once

#include "device/cuda/kernels/pages.cuh"

// Finite, so that a row which has seen nothing does not subtract infinity from itself.
constexpr float NO_SCORE = -1e30f;

// One query's softmax so far, among four lanes. Weights are 2^(score - top).
struct running_softmax {
    float top = NO_SCORE, total = 0; // the lane's share of the total

    // Returns the factor for the sums so far. Weights may reach 2^8 before `top` follows them, so
    // that it is nearly always 1.
    MEMBER float follow(float highest) {
        float before = top;
        top = highest > top + 8 ? highest : top;
        float fade = fast_exp2(before - top);
        total *= fade;
        return fade;
    }

    MEMBER float weight_of(float score, float scale) const {
        return fast_exp2(fmaf(score, scale, -top));
    }

    MEMBER float weigh(float score, float scale) {
        float weight = weight_of(score, scale);
        total += weight;
        return weight;
    }

    // Ends the softmax. The level is the score that alone would weigh as much as all did.
    MEMBER float finish(float &level) const {
        float sum = warp_sum<4>(total);
        level = sum == 0 ? NO_SCORE : top + __log2f(sum);
        return sum == 0 ? 0 : fast_reciprocal(sum);
    }
};

// Which keys each query sees.
template <bool IS_PAGED> struct key_extent {
    const flash_parameters &p;
    address pages = 0;
    int start = 0, tokens, keys; // `start` is the first query's position

    MEMBER explicit key_extent(const flash_parameters &p) : p(p), tokens(p.q.rows), keys(p.k.rows) {
        if constexpr (IS_PAGED) {
            token_place place = *row_at<token_place>(p.places, 0);
            pages = place.pages;
            start = place.position;
            keys = place.last + 1;
            tokens = keys - start;
        }
    }

    MEMBER int last(int query) const {
        return IS_PAGED || p.is_causal ? min(start + query, keys - 1) : keys - 1;
    }

    MEMBER int first(int query) const {
        return IS_PAGED ? max(last(query) + 1 - p.window, 0) : 0;
    }
};

template <int N> DEVICE void scale_rows(float (&values)[N], const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] *= factors[i / 2 % 2];
}

// A warp's queries.
struct query_rows {
    int head, first;

    // The lane's two.
    MEMBER int at(int half) const {
        return first + lane_index() / 4 + 8 * half;
    }
};

struct warp_softmax {
    query_rows queries;
    int clear_from, clear_to; // all the queries see these keys
    running_softmax rows[2];
    bool is_fresh = true;

    // Of those that share a tile's keys, one has the sink.
    template <bool IS_PAGED>
    MEMBER warp_softmax(const key_extent<IS_PAGED> &extent, query_rows queries, bool has_sink)
        : queries(queries), clear_from(extent.first(queries.first + 15)),
          clear_to(extent.last(queries.first) + 1) {
        if (IS_PAGED && has_sink && extent.p.sinks.rows)
            rows[0] = rows[1] = {row_at<float>(extent.p.sinks, 0)[queries.head] * LOG2_E, 0.25f};
    }

    template <bool IS_PAGED, int N>
    MEMBER void hide(const key_extent<IS_PAGED> &extent, float (&scores)[N], int first_key) const {
        int key = first_key + 2 * (lane_index() % 4);
#pragma unroll
        for (int i = 0; i < N; i++) {
            int col = 8 * (i / 4) + i % 2, row = queries.at(i / 2 % 2);
            if (col > extent.last(row) - key || (IS_PAGED && col < extent.first(row) - key))
                scores[i] = -INFINITY;
        }
    }

    template <int N, int M>
    MEMBER void follow(const float (&scores)[N], float scale, float (&sums)[M]) {
        float highest[4] = {scores[0], scores[1], scores[2], scores[3]}, fades[2];
#pragma unroll
        for (int i = 4; i < N; i++)
            highest[i % 4] = fmaxf(highest[i % 4], scores[i]);
#pragma unroll
        for (int i = 0; i < 2; i++)
            fades[i] =
                rows[i].follow(warp_max<4>(fmaxf(highest[2 * i], highest[2 * i + 1])) * scale);
        scale_rows(sums, fades);
    }

    // Makes the next product's left operand: words 4 i to 4 i + 3 are for the keys from 16 i. The
    // top seldom has to move after the first keys, so the highest score is looked for only if the
    // weights turn out too large for F16.
    template <value_type TYPE, bool IS_PAGED, int N, int M>
    MEMBER void weigh(const key_extent<IS_PAGED> &extent, float (&scores)[N], int first_key,
                      uint32_t (&weights)[N / 8][4], float (&sums)[M]) {
        constexpr float HEAVIEST = 1 << 14;
        if (first_key + 2 * N > clear_to || (IS_PAGED && first_key < clear_from))
            hide(extent, scores, first_key);
        float scale = extent.p.scale, totals[2];
#pragma unroll 1
        for (bool follows = is_fresh;; follows = true) {
            if (follows)
                follow(scores, scale, sums);
#pragma unroll
            for (int i = 0; i < N / 2; i++) {
                float low = rows[i % 2].weight_of(scores[2 * i], scale);
                float high = rows[i % 2].weight_of(scores[2 * i + 1], scale);
                totals[i % 2] = i < 2 ? low + high : totals[i % 2] + (low + high);
                weights[i / 4][i % 4] = pack_pair(TYPE, low, high);
            }
            if (follows || __all_sync(ALL_LANES, totals[0] + totals[1] <= HEAVIEST))
                break;
        }
        rows[0].total += totals[0];
        rows[1].total += totals[1];
        is_fresh = false;
    }
};
