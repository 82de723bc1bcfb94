// Parameters of the row pass.
#pragma once

#include "device/cuda/kernels/parameters.h"

// A team of threads holds a span, or a piece of one, with this many runs of four values each.
enum { ROW_QUADS = 4, ROW_VALUES = 4 * ROW_QUADS, MOST_ROW_THREADS = MAX_ROW_SPAN / ROW_VALUES };

typedef struct {
    address at;
    uint32_t row_stride, span_stride; // bytes, or 0 where one serves all
    value_type type;
    row_action action;
    activation_kind activation;
    float number;
} pass_stage;

typedef struct {
    pass_stage stages[MAX_ROW_STAGES];
    int stage_count;
    int rows, spans, span; // `spans` in each row
    float inverse_span;
    int team, team_shift; // a power of two up to 32, or the whole block
    int quarter, half;    // from a thread's first quad to its second and its third
} rows_parameters;

// The form of a stage is its action, its activation, and these.
enum {
    FORM_ACTIVATION = 1 << 4,
    FORM_BY_ROW = 1 << 8, // an operand with a row for each row, which is loaded at the start
    FORM_NARROW = 1 << 9, // an operand that is not F32

    FORM_RESIDUAL = ROW_ADD + FORM_BY_ROW,
    FORM_ROPE = ROW_ROPE_PAIRS + FORM_BY_ROW,
    FORM_SILU = ROW_ACTIVATE + FORM_ACTIVATION * ACTIVATION_SILU,
};

// The passes that take a model's time have straight code, for spans in which each thread has all
// its values or none. These are their stages after the load.
#define KNOWN_PASSES(PASS)                                                                         \
    PASS(between_branches, ROW_RMS_NORM, ROW_MULTIPLY, ROW_MULTIPLY, FORM_RESIDUAL, ROW_STORE,     \
         ROW_RMS_NORM, ROW_MULTIPLY, ROW_MODULATE, ROW_STORE)                                      \
    PASS(placed_heads, ROW_RMS_NORM, ROW_MULTIPLY, FORM_ROPE, ROW_STORE)                           \
    PASS(modulated, ROW_LAYER_NORM, ROW_MODULATE, ROW_ADD, ROW_STORE)                              \
    PASS(normalised, ROW_RMS_NORM, ROW_MULTIPLY, ROW_STORE)                                        \
    PASS(after_group_norm, ROW_MULTIPLY, ROW_ADD, FORM_SILU, ROW_STORE)                            \
    PASS(copy, ROW_STORE)
