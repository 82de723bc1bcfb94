// The work that a device can be given: a few coarse operations on matrices.
#pragma once

#include "device/language_steps.h"
#include "device/product_step.h"

typedef enum {
    OP_PRODUCT,          // product
    OP_MATVEC,           // product, for at most MATVEC_ROWS rows of F32, from stored weights
    OP_CONVOLUTION,      // product, with a window
    OP_DECODE,           // unary: stored weights to an operand, scale applied
    OP_QUANTISE,         // unary: stored weights or an activation to an 8-bit operand
    OP_FILTER,           // filter
    OP_MERGE,            // merge
    OP_ROWS,             // rows
    OP_ATTENTION,        // attention
    OP_GROUP_NORM,       // statistics
    OP_PEAK,             // statistics
    OP_SOFTMAX,          // unary: each row of F32, of any length
    OP_TRANSPOSE,        // unary: both sides have the same type
    OP_FETCH,            // fetch
    OP_EXPERTS,          // experts
    OP_CACHED_ATTENTION, // cached
    OP_DELTA_NET,        // delta
    OP_COUNT,
} op_kind;

// A row pass loads each row once, takes it through a list of stages in f32, and stores it wherever
// the list says. The first stage is a load. The shaders count these in the same order.
typedef enum {
    ROW_LOAD,       // v = m
    ROW_ADD,        // v += m
    ROW_MULTIPLY,   // v *= m
    ROW_MODULATE,   // v *= 1 + m
    ROW_SCALE,      // v *= number
    ROW_ACTIVATE,   // v = activation(v)
    ROW_RMS_NORM,   // over each span, with epsilon `number`
    ROW_LAYER_NORM, // likewise
    // m is F32, [rows, span]: cosine and sine, side by side, of each of a span's span / 2 angles.
    // Angle j turns (v[2j], v[2j + 1]), or (v[j], v[j + span / 2]) for ROW_ROPE_HALVES:
    // (a, b) becomes (a cos - b sin, a sin + b cos).
    ROW_ROPE_PAIRS,
    ROW_ROPE_HALVES,
    // These two divide v by the scale of an F16 operand, and only kernels with such operands need
    // them. ROW_FIT writes to m, one row of F32, for each row, the scale that OP_PEAK would find
    // for that row alone. ROW_UNSCALE reads the one number in m.
    ROW_FIT,
    ROW_UNSCALE,
    ROW_STORE, // m = v
} row_action;

// A stage's matrix has the pass's rows, or one row that serves all. It has the pass's columns, or
// `span` columns that serve each span.
typedef struct {
    row_action action;
    float number;
    matrix m;
    activation_kind activation;
} row_stage;

enum { MAX_ROW_STAGES = 12, MAX_ROW_SPAN = 16384 };

// `span` divides `cols`, and is a multiple of MATRIX_PAD unless it equals `cols`. It is at most
// MAX_ROW_SPAN if a stage is a norm, a RoPE or ROW_FIT, and equals `cols` with ROW_FIT.
typedef struct {
    int rows, cols, span;
    int stage_count;
    row_stage stages[MAX_ROW_STAGES];
} rows_step;

enum { MAX_HEAD_SIZE = 160 };

// out = softmax(scale * q k^T + bias) v for each head. Heads lie side by side in the columns; k and
// v may have fewer, each serving a run of q's. With `is_causal`, query i sees the keys up to i. The
// head size is a multiple of MATRIX_PAD, at most MAX_HEAD_SIZE. `scale` is positive, and the scale
// of v is a single number.
//
// `bias` is absent, or F32 with a row for each head of q or one for all. Query i and key j get its
// column bias_origin + j - i, which is finite.
typedef struct {
    matrix q, k;
    scaled_matrix v;
    matrix out;
    int head_size;
    float scale;
    bool is_causal;
    matrix bias;
    int bias_origin;
} attention_step;

enum { STATISTICS_SCRATCH_ROWS = 1024 };

// OP_GROUP_NORM takes the mean and variance of each of `groups` runs of columns, over all rows, and
// writes two rows of F32, a and b, such that x * a + b is the normalised x times gamma plus beta.
//
// An image may be measured band by band. Without gamma and beta, the two rows are each column's
// group's mean and variance. As `earlier`, such a result stands for `earlier_rows` more rows.
//
// OP_PEAK writes one F32: the power of two that brings the largest magnitude in x into
// [2^13, 2^14), but at least 2^-60. Only kernels with F16 operands need it.
//
// `scratch` is F32, [STATISTICS_SCRATCH_ROWS, x.cols]. OP_PEAK needs only one column.
typedef struct {
    matrix x, gamma, beta;
    matrix out, scratch;
    matrix earlier;
    int earlier_rows;
    int groups;
    float epsilon;
} statistics_step;

// Copies a stored weight, all rows * stride bytes of `out`, from the host. A device may start it as
// soon as the steps before it have left `out`, and go on with those after it until one reads `out`.
typedef struct {
    const buffer *pinned; // from device_pin, with `offset`; if NULL, `bytes` is the source
    int64_t offset;
    const uint8_t *bytes;
    bool is_mapped; // so its pages are given back once they are read
    matrix out;
} fetch_step;

// What every device's kernel rows begin with: all that the planner knows of a kernel.
typedef struct {
    const char *name;
    op_kind op;
    // The type of x in a product, of q, k and v in attention, and of w unless it may be stored.
    // Every other activation may have any of the device's activation types. OP_MATVEC and the steps
    // of language models are given F32, and may round it and the weights to this type.
    value_type operand;
    bool reads_stored_weights; // w may have any type, and a scale
    bool is_8_bit;             // only for steps that allow it
    bool is_variant;           // another tiling of the row before it, which gives the same bytes
    bool is_foreign;           // a variant from a library, whose bytes may differ
    bool sums_in_f16;          // in short runs; both operands must then be fitted under a scale
    bool rounds_to_bf16;       // F32 operands, by itself
    bool narrows_f16;          // w may be F16, which it rounds to BF16
    bool folds_terms;          // see product_term
    value_type term_operand;
    bool has_bf16_values; // attention's v, which then needs no scale
} kernel;

static inline value_type value_operand(const kernel *k) {
    return k->has_bf16_values ? TYPE_BF16 : k->operand;
}

typedef struct {
    op_kind op;
    const kernel *kernel;
    union {
        product_step product;
        unary_step unary;
        filter_step filter;
        merge_step merge;
        rows_step rows;
        attention_step attention;
        statistics_step statistics;
        fetch_step fetch;
        experts_step experts;
        cached_attention_step cached;
        delta_net_step delta;
    };
    // For the kernel's own use during this step: at least device_scratch_bytes, without gaps, on
    // 256 bytes, holding anything. Absent if that is 0.
    matrix scratch;
} step;

enum { MAX_STEP_MATRICES = 24 };

// The matrices that are present in a step.
typedef struct {
    int count;
    struct {
        matrix *m;
        bool is_written;
    } items[MAX_STEP_MATRICES];
} step_matrices;

step_matrices matrices_of(step *s);

// From its first byte to its last, padding included.
int64_t matrix_extent(const matrix *m);

// An activation with the smallest stride that the rules allow.
matrix activation_matrix(address at, value_type type, int rows, int cols);

// The arithmetic of products and attention, and the bytes that a step reads or writes once each.
double step_flops(const step *s);
double step_bytes(const step *s);
