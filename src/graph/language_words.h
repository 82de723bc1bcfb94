// The words that only language models need. A row is a token.
#pragma once

#include "graph/words.h"
#include "weights/language.h"

// The tokens of one run: consecutive ones of one sequence, or one each of several.
typedef struct {
    const language_settings *settings;
    tensor places; // where each token's sequence keeps what it remembers
    tensor angles; // of each token's position, as for rope_pairs
    value_type cache_type;
    bool is_one_sequence;
} token_batch;

// What a part lacks is NULL or 0.

typedef struct {
    tensor q, k, v;
    tensor q_gain, k_gain; // of an RMS norm of each head, before RoPE
    tensor sinks;
    int window;
    bool is_gated; // each head of q is followed by its output's gate
} attention_parts;

// Causal attention with RoPE, over these tokens and all that their sequences had before.
tensor cached_attention(const token_batch *batch, attention_parts parts);

typedef struct {
    tensor qkv, z;
    tensor beta, alpha; // or both in beta, key head by key head
    bool is_key_cyclic;
} delta_parts;

// A causal convolution, the gated delta rule and a gated norm. Reads "conv1d", "rate", "dt_bias"
// and "norm".
tensor delta_net(const token_batch *batch, scope w, delta_parts parts);

typedef struct {
    tensor logits;
    int chosen;
    float limit; // of gpt-oss's clamped activation
    tensor shared, shared_logit;
} mixture_parts;

// The weighted sum of each row's chosen experts. Reads "gate_proj" and "up_proj", or
// "gate_up_proj", and "down_proj", each with its bias if it has one.
tensor mixture(tensor x, scope w, mixture_parts parts);

// For the planner: the operands of each node.

enum {
    EXPERTS_X,
    EXPERTS_LOGITS,
    EXPERTS_SHARED_LOGIT,
    EXPERTS_GAIN, // as a product's
    EXPERTS_SHARED,
    EXPERTS_RESIDUAL,
    EXPERTS_GATE,
    EXPERTS_UP,
    EXPERTS_DOWN,
    EXPERTS_GATE_BIAS,
    EXPERTS_UP_BIAS,
    EXPERTS_DOWN_BIAS,
};

enum {
    CACHED_Q,
    CACHED_K,
    CACHED_V,
    CACHED_PLACES,
    CACHED_ANGLES,
    CACHED_Q_GAIN,
    CACHED_K_GAIN,
    CACHED_SINKS,
};

enum {
    DELTA_QKV,
    DELTA_Z,
    DELTA_BETA,
    DELTA_ALPHA,
    DELTA_PLACES,
    DELTA_TAPS,
    DELTA_RATE,
    DELTA_ALPHA_BIAS,
    DELTA_GAIN,
};
