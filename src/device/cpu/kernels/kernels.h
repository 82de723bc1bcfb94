// The kernels of one tier. This folder is compiled once per tier, with TIER as its name.
//
// Threads share out whole results, and the order of each sum is fixed by the step alone, so the
// number of threads never shows in a result.
#pragma once

#include <math.h>

#include "device/cpu/cpu.h"
#include "device/cpu/kernels/vector.h"

#define JOINED(name, tier) name##_##tier
#define JOIN(name, tier) JOINED(name, tier)
#define TIERED(name) JOIN(name, TIER)
#define QUOTED(name) #name
#define QUOTE(name) QUOTED(name)

#define run_product TIERED(run_product)
#define run_matvec TIERED(run_matvec)
#define run_convolution TIERED(run_convolution)
#define run_filter TIERED(run_filter)
#define run_merge TIERED(run_merge)
#define run_rows TIERED(run_rows)
#define run_attention TIERED(run_attention)
#define run_group_norm TIERED(run_group_norm)
#define run_softmax TIERED(run_softmax)
#define run_transpose TIERED(run_transpose)
#define run_experts TIERED(run_experts)
#define run_cached_attention TIERED(run_cached_attention)
#define run_delta_net TIERED(run_delta_net)
#define experts_shared_floats TIERED(experts_shared_floats)
#define cached_attention_shared_floats TIERED(cached_attention_shared_floats)
#define product_shared_floats TIERED(product_shared_floats)
#define convolution_shared_floats TIERED(convolution_shared_floats)
#define decode_weights TIERED(decode_weights)

void run_product(const step *s, const workspace *space);
void run_matvec(const step *s, const workspace *space);
void run_convolution(const step *s, const workspace *space);
void run_filter(const step *s, const workspace *space);
void run_merge(const step *s, const workspace *space);
void run_rows(const step *s, const workspace *space);
void run_attention(const step *s, const workspace *space);
void run_group_norm(const step *s, const workspace *space);
void run_softmax(const step *s, const workspace *space);
void run_transpose(const step *s, const workspace *space);
void run_experts(const step *s, const workspace *space);
void run_cached_attention(const step *s, const workspace *space);
void run_delta_net(const step *s, const workspace *space);

int64_t experts_shared_floats(const step *s);
int64_t cached_attention_shared_floats(const step *s);
int64_t product_shared_floats(const step *s);
int64_t convolution_shared_floats(const step *s);

// Every type's blocks divide this many values.
enum { WHOLE_BLOCKS = 256 };

// Like value_types[type].decode.
void decode_weights(value_type type, const uint8_t *blocks, float *values, int count);

// type_bytes without its division: every block holds a power of two of values.
static inline int64_t stored_bytes(value_type type, int count) {
    const type_row *row = &value_types[type];
    return (int64_t)(count >> __builtin_ctz(row->block_values)) * row->block_bytes;
}

static inline const uint8_t *stored_row(const matrix *m, int row) {
    return (const uint8_t *)(uintptr_t)m->at + row * m->stride;
}

static inline float *row_at(const matrix *m, int row) {
    return (float *)(uintptr_t)(m->at + row * m->stride);
}

// A file's scales may lie at any alignment.
static inline float scale_of(const scaled_matrix *m, int row) {
    float scale = 1;
    if (m->scale.rows)
        memcpy(&scale, stored_row(&m->scale, 0) + (m->scale.cols == 1 ? 0 : row) * sizeof scale,
               sizeof scale);
    return scale;
}

enum { CACHE_LINE = 64 };

static inline void prefetch_line(uintptr_t at) {
    __builtin_prefetch((const void *)at, 0, 2);
}

static inline void prefetch_bytes(uintptr_t start, int64_t size) {
    for (uintptr_t at = start / CACHE_LINE * CACHE_LINE; at < start + size; at += CACHE_LINE)
        prefetch_line(at);
}

// Where part `index` starts when `count` things are cut into `parts` nearly equal runs.
static inline int start_of_part(int count, int parts, int index) {
    return (int)((int64_t)count * index / parts);
}

static inline int parts_needed(int64_t count, int64_t most) {
    return (int)divide_up(count, most);
}

// Copies `count` floats and zeroes the rest of `padded`, which is rounded up to whole vectors.
static inline void copy_padded(float *to, const float *from, int count, int padded) {
    int i = 0;
    for (; i + LANES <= count; i += LANES)
        store(to + i, load(from + i));
    for (; i < padded; i += LANES)
        store(to + i, i < count ? load_part(from + i, count - i) : splat(0));
}

static inline float dot_of(const float *a, const float *b, int count) {
    vec sums[2] = {0};
    for (int i = 0; i < count; i += 2 * LANES)
        for (int j = 0; j < 2; j++) {
            int at = i + j * LANES;
            sums[j] = multiply_add(load_up_to(a + at, count - at), load_up_to(b + at, count - at),
                                   sums[j]);
        }
    return sum_of_lanes(sums[0] + sums[1]);
}

static inline float inverse_rms(const float *values, int count, float epsilon) {
    return 1 / sqrtf(dot_of(values, values, count) / (float)count + epsilon);
}

// Compilers vectorise this once `pitch` is a constant.
ALWAYS_INLINE void rotate(float *first, float *second, int pitch, const float *restrict angles,
                          int count) {
    for (ptrdiff_t j = 0; j < count; j++) {
        float a = first[j * pitch], b = second[j * pitch];
        first[j * pitch] = a * angles[2 * j] - b * angles[2 * j + 1];
        second[j * pitch] = a * angles[2 * j + 1] + b * angles[2 * j];
    }
}
