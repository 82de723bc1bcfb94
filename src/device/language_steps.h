// The three steps that only language models have. Each is a whole sublayer between its products, so
// that a kernel is free in how many passes it makes, and in what it keeps in the step's scratch.
//
// A row is a token. Every input is F32 and `out` may have any activation type. A step may have any
// number of rows, and gives each token the same result, within rounding, however many there are.
#pragma once

#include "device/matrix.h"

enum { MAX_EXPERTS = 512, MAX_CHOSEN_EXPERTS = 16 };

// A mixture of experts. Each row takes the `chosen` experts with the largest logits, the lower
// index winning a tie, and weighs them by a softmax over those logits:
//
//     out = residual + sigmoid(shared_logit) * shared + sum of weight * (down(h) + down_bias)
//     h = silu(g) * u,  g = gate(x) + gate_bias,  u = up(x) + up_bias
//
// With a `limit` above 0, h is (clamp(u, -limit, limit) + 1) * m * sigmoid(1.702 m), where
// m = min(g, limit). x goes through `x_norm` first. The residual, the shared expert with its logit
// (one column) and the biases may be absent. A row of NaN logits may choose any experts.
//
// The three weights are stored ones. Expert e is `hidden` rows of gate and of up, which have one
// type, from row e * pitch, and out.cols rows of down from row e * out.cols. A bias is a stored F32
// weight with a row for each expert. x.cols and `hidden` are multiples of 32.
typedef struct {
    matrix x, logits;
    norm x_norm;
    scaled_matrix gate, up, down;
    matrix gate_bias, up_bias, down_bias;
    matrix shared, shared_logit, residual;
    matrix out;
    int chosen, hidden, pitch;
    float limit;
    bool allows_8_bits; // x and h may be rounded to bytes, in runs of 32 under a scale
} experts_step;

// What a sequence remembers lies outside any plan, and is reached through `places`: a matrix of F32
// whose rows each hold one of these. So one recorded plan serves every position and sequence.
//
// The rows of a step are either consecutive tokens of one sequence (`is_one_sequence`) or one token
// each of different sequences. Rows of padding may follow: whatever they hold, they change nothing
// that is remembered, and their rows of `out` are zero. The first row is never padding.
typedef struct {
    address pages;    // of an array with the address of each of the sequence's pages
    address state;    // of its recurrent state
    int32_t position; // from 0; -1 for padding
    int32_t last;     // the position of the sequence's last token in this step
    int32_t unused[2];
} token_place;

enum { PLACE_COLUMNS = sizeof(token_place) / sizeof(float) };

// A page has the keys and values of this many tokens, for all layers. It starts on 256 bytes, and
// holds anything, NaN too, where no token has been stored.
enum { PAGE_TOKENS = 256 };

enum { MAX_CACHED_HEAD_SIZE = 256 };

// Stores each token's key and value, and attends to those up to its own:
//
// 1. Each head of q and k goes through its norm. Then its first angles.cols channels are turned, as
//    ROW_ROPE_PAIRS or ROW_ROPE_HALVES would turn a span of that size, a multiple of 16.
// 2. k and v are rounded to `cache_type` and stored.
// 3. out = softmax(scale * q k^T) v over the stored tokens, or over the last `window` of them, its
//    own included. A head's sink, a column of the one row of `sinks`, is one more logit in the
//    softmax, unscaled and with a value of zero. k and v may have fewer heads, each serving a run.
// 4. With `is_gated`, each head of q is followed by as many gate columns, and out is multiplied by
//    their sigmoid.
//
// The head size is a multiple of 32. The layer owns cache_bytes() of each page, from `page_offset`,
// a multiple of 256. First come the keys and then the values. Each is a block for each head, and a
// block is PAGE_TOKENS rows of head_size numbers. For Q8_0 these are signed bytes, and the block
// ends with an F16 scale for each 32 of them, in the same order.
typedef struct {
    matrix q, k, v, angles, sinks, places;
    norm q_norm, k_norm;
    matrix out;
    int64_t page_offset;
    value_type cache_type; // F16 or Q8_0
    int head_size, window; // a window of 0 has no end
    float scale;
    bool turns_pairs, is_gated, is_one_sequence;
} cached_attention_step;

static inline int64_t cache_bytes(value_type cache_type, int key_cols) {
    return 2 * type_bytes(cache_type, key_cols) * PAGE_TOKENS;
}

enum { CONVOLUTION_TAPS = 4, MAX_DELTA_HEAD_SIZE = 128 };

// A gated delta net. qkv has `key_heads` heads of q, as many of k, and the heads of v, which are
// those of z and `out`. The head size is 32, 64 or 128.
//
// 1. Each column of qkv is filtered over its last four tokens, zero before position 0, by its row
//    of `taps` (a stored F32 weight, the last tap on the token itself), and goes through SiLU.
// 2. Each head of q and k is divided by sqrt(its sum of squares + 1e-6), and q by sqrt(head_size).
// 3. Value head h has key head h % key_heads with `is_key_cyclic`, else h / (heads / key_heads).
//    With its state S, keys by values and zero before position 0, for each token in turn:
//        S *= exp(rate * softplus(alpha + alpha_bias))
//        S += k (sigmoid(beta) * (v - S^T k))^T
//        out = out_norm(S^T q) * silu(z)
//
// `rate` and `alpha_bias` are one row, and like beta and alpha have a column for each value head.
// If alpha is absent, beta has both: for each key head its value heads' betas, then their alphas.
//
// The layer owns delta_state_bytes() of the state, from `state_offset`, a multiple of 256. First
// comes S of each head, F32, a row for each key channel. Then come CONVOLUTION_TAPS rows of qkv as
// they came in, position p in row p % CONVOLUTION_TAPS. At position 0 all of it holds anything.
typedef struct {
    matrix qkv, z, beta, alpha, places;
    matrix taps, rate, alpha_bias;
    norm out_norm;
    matrix out;
    int64_t state_offset;
    int head_size, key_heads;
    bool is_key_cyclic, is_one_sequence;
} delta_net_step;

static inline int64_t delta_state_bytes(int head_size, int value_cols, int qkv_cols) {
    return type_bytes(TYPE_F32,
                      (int64_t)head_size * value_cols + CONVOLUTION_TAPS * (int64_t)qkv_cols);
}
