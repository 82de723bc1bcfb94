// Cached attention's way into its pages, and out of the step.
#pragma once

#include "device/cpu/kernels/sequences.h"

#define store_token TIERED(store_token)
#define prepare_query TIERED(prepare_query)
#define store_head TIERED(store_head)
#define attend_tokens TIERED(attend_tokens)

typedef enum { KEYS, VALUES } cache_side;

// One head's keys or values, from some token to the end of its page.
typedef struct {
    uint8_t *numbers;
    uint8_t *scales; // NULL for F16
} cached_rows;

static inline cached_rows cached_rows_at(const cached_attention_step *a, const token_place *place,
                                         cache_side side, int key_head, int position) {
    int64_t size = a->head_size, first = position % PAGE_TOKENS * size;
    int64_t row_bytes = stored_bytes(a->cache_type, a->head_size);
    address page = ((const address *)(uintptr_t)place->pages)[position / PAGE_TOKENS];
    uint8_t *block =
        (uint8_t *)(uintptr_t)page + a->page_offset +
        PAGE_TOKENS * (side * stored_bytes(a->cache_type, a->k.cols) + key_head * row_bytes);
    if (a->cache_type == TYPE_F16)
        return (cached_rows){block + first * sizeof(uint16_t), NULL};
    return (cached_rows){block + first,
                         block + PAGE_TOKENS * size + first / BYTE_RUN * sizeof(uint16_t)};
}

// `index` counts numbers from the first row's start.
ALWAYS_INLINE vec load_cached(cached_rows rows, bool is_f16, int index) {
    if (is_f16)
        return load_f16(rows.numbers + index * sizeof(uint16_t));
    uint16_t scale;
    memcpy(&scale, rows.scales + index / BYTE_RUN * sizeof scale, sizeof scale);
    return to_floats(load_i8(rows.numbers + index)) * splat_f16(scale);
}

static inline int first_seen(const cached_attention_step *a, int position) {
    return a->window ? MAX(0, position - a->window + 1) : 0;
}

// A softmax starts from this score. It is finite, so that a block in which a query sees no key
// leaves no NaN.
static const float NO_SCORE = -1e30F;

void store_token(const cached_attention_step *a, int row, int key_head);

// Normalised, turned and scaled.
void prepare_query(const cached_attention_step *a, int row, int head, float *to);

// `total` is the sum of the weights in `sums`, which are relative to the score `top`.
void store_head(const cached_attention_step *a, int row, int head, const float *sums, float top,
                float total);

// For steps in which each token has a sequence of its own. All threads call it.
void attend_tokens(const cached_attention_step *a, int tokens, const workspace *space);
