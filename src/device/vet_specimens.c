// Steps such as models have, for trying a kernel when there is no plan.
#include "device/vet.h"

enum { WIDTH = 512, HEAD = 128, EXPERTS = 8, HIDDEN = 256 };

// What a specimen is made from.
typedef struct {
    const kernel *k;
    value_type narrow;
    int rows;
    bool is_one_sequence;
} order;

static matrix floats(int rows, int cols) {
    return activation_matrix(0, TYPE_F32, rows, cols);
}

static scaled_matrix stored(value_type type, int rows, int cols) {
    return (scaled_matrix){.values = {0, type_bytes(type, cols), rows, cols, type}};
}

static scaled_matrix operand(const order *o, int rows, int cols, int scales) {
    value_type type = o->k->operand;
    return (scaled_matrix){activation_matrix(0, type, rows, cols),
                           floats(type != TYPE_F32 && type != TYPE_BF16, scales)};
}

static void product(const order *o, step *s) {
    scaled_matrix w = o->k->reads_stored_weights ? stored(TYPE_Q4_K, WIDTH, WIDTH)
                                                 : operand(o, WIDTH, WIDTH, WIDTH);
    s->product = (product_step){.x = operand(o, o->rows, WIDTH, o->rows),
                                .w = w,
                                .up = w,
                                .activation = ACTIVATION_SILU,
                                .gate = floats(1, WIDTH),
                                .residual = floats(o->rows, WIDTH),
                                .out = floats(o->rows, WIDTH),
                                .allows_8_bits = o->k->is_8_bit,
                                .allows_rounded_x = o->k->reads_stored_weights};
    if (s->op == OP_MATVEC) {
        s->product.x = (scaled_matrix){.values = floats(o->rows, WIDTH)};
        s->product.x_norm = (norm){floats(1, WIDTH), 1e-6F};
    }
}

static void convolution(const order *o, step *s) {
    enum { SIDE = 32, PIXELS = SIDE * SIDE };
    s->product = (product_step){.x = operand(o, PIXELS, HEAD, 1),
                                .w.values = activation_matrix(0, o->k->operand, HEAD, 9 * HEAD),
                                .bias = floats(1, HEAD),
                                .out = activation_matrix(0, o->narrow, PIXELS, HEAD),
                                .window = {SIDE, SIDE, 3, 1, 1, 1, SIDE, SIDE, 1, 0, 0}};
}

static void decode(const order *o, step *s) {
    value_type type = s->op == OP_QUANTISE ? TYPE_I8 : TYPE_F16;
    s->unary = (unary_step){stored(TYPE_Q4_K, o->rows, WIDTH),
                            activation_matrix(0, type, o->rows, WIDTH), floats(1, o->rows)};
}

static void filter(const order *o, step *s) {
    s->filter = (filter_step){stored(TYPE_F16, HEAD, 9 * HEAD),
                              activation_matrix(0, o->narrow, HEAD, 9 * HEAD), .size = 3};
}

static void merge(const order *o, step *s) {
    enum { RANK = 32 };
    matrix left = stored(TYPE_BF16, o->rows, RANK).values,
           right = stored(TYPE_BF16, RANK, WIDTH).values;
    s->merge = (merge_step){stored(TYPE_Q4_K, o->rows, WIDTH),
                            left,
                            right,
                            left,
                            right,
                            .out = activation_matrix(0, o->narrow, o->rows, WIDTH)};
}

static void row_pass(const order *o, step *s) {
    s->rows = (rows_step){o->rows, WIDTH, HEAD, .stage_count = 6,
                          .stages = {
                              {ROW_LOAD, .m = floats(o->rows, WIDTH)},
                              {ROW_RMS_NORM, .number = 1e-6F},
                              {ROW_MODULATE, .m = floats(1, HEAD)},
                              {ROW_ROPE_PAIRS, .m = floats(o->rows, HEAD)},
                              {ROW_ACTIVATE, .activation = ACTIVATION_GELU},
                              {ROW_STORE, .m = activation_matrix(0, o->narrow, o->rows, WIDTH)},
                          }};
}

static void attention(const order *o, step *s) {
    scaled_matrix v = operand(o, o->rows, WIDTH, 1);
    s->attention =
        (attention_step){v.values, v.values, v, floats(o->rows, WIDTH), .head_size = HEAD};
    if (o->k->has_bf16_values)
        s->attention.v = (scaled_matrix){.values = activation_matrix(0, TYPE_BF16, o->rows, WIDTH)};
}

static void statistics(const order *o, step *s) {
    bool is_peak = s->op == OP_PEAK;
    s->statistics = (statistics_step){.x = activation_matrix(0, o->narrow, o->rows, WIDTH),
                                      .gamma = floats(!is_peak, WIDTH),
                                      .beta = floats(!is_peak, WIDTH),
                                      .out = is_peak ? floats(1, 1) : floats(2, WIDTH),
                                      .scratch = floats(STATISTICS_SCRATCH_ROWS, WIDTH),
                                      .groups = 32,
                                      .epsilon = 1e-6F};
}

static void square(const order *o, step *s) {
    value_type in = s->op == OP_SOFTMAX ? TYPE_F32 : o->narrow;
    s->unary = (unary_step){.in.values = activation_matrix(0, in, WIDTH, WIDTH),
                            .out = activation_matrix(0, o->narrow, WIDTH, WIDTH)};
}

static void experts(const order *o, step *s) {
    scaled_matrix gate = stored(TYPE_Q4_K, EXPERTS * HIDDEN, WIDTH);
    s->experts = (experts_step){.x = floats(o->rows, WIDTH),
                                .logits = floats(o->rows, EXPERTS),
                                .x_norm = {floats(1, WIDTH), 1e-6F},
                                .gate = gate,
                                .up = gate,
                                .down = stored(TYPE_Q6_K, EXPERTS * WIDTH, HIDDEN),
                                .residual = floats(o->rows, WIDTH),
                                .out = floats(o->rows, WIDTH),
                                .chosen = 2,
                                .hidden = HIDDEN,
                                .pitch = HIDDEN};
}

static void cached_attention(const order *o, step *s) {
    norm of_head = {floats(1, HEAD), 1e-6F};
    s->cached = (cached_attention_step){.q = floats(o->rows, WIDTH),
                                        .k = floats(o->rows, HEAD),
                                        .v = floats(o->rows, HEAD),
                                        .angles = floats(o->rows, HEAD),
                                        .places = floats(o->rows, PLACE_COLUMNS),
                                        .q_norm = of_head,
                                        .k_norm = of_head,
                                        .out = floats(o->rows, WIDTH),
                                        .cache_type = TYPE_F16,
                                        .head_size = HEAD,
                                        .is_one_sequence = o->is_one_sequence};
}

static void delta_net(const order *o, step *s) {
    enum { HEADS = WIDTH / HEAD, KEY_HEADS = 2, MIXED = 2 * KEY_HEADS * HEAD + WIDTH };
    s->delta = (delta_net_step){.qkv = floats(o->rows, MIXED),
                                .z = floats(o->rows, WIDTH),
                                .beta = floats(o->rows, HEADS),
                                .alpha = floats(o->rows, HEADS),
                                .places = floats(o->rows, PLACE_COLUMNS),
                                .taps = stored(TYPE_F32, MIXED, CONVOLUTION_TAPS).values,
                                .rate = floats(1, HEADS),
                                .alpha_bias = floats(1, HEADS),
                                .out_norm = {floats(1, HEAD), 1e-6F},
                                .out = floats(o->rows, WIDTH),
                                .head_size = HEAD,
                                .key_heads = KEY_HEADS,
                                .is_one_sequence = o->is_one_sequence};
}

static void (*const makers[OP_COUNT])(const order *o, step *s) = {
    [OP_PRODUCT] = product,       [OP_MATVEC] = product,  [OP_CONVOLUTION] = convolution,
    [OP_DECODE] = decode,         [OP_QUANTISE] = decode, [OP_FILTER] = filter,
    [OP_MERGE] = merge,           [OP_ROWS] = row_pass,   [OP_ATTENTION] = attention,
    [OP_GROUP_NORM] = statistics, [OP_PEAK] = statistics, [OP_SOFTMAX] = square,
    [OP_TRANSPOSE] = square,      [OP_EXPERTS] = experts, [OP_CACHED_ATTENTION] = cached_attention,
    [OP_DELTA_NET] = delta_net,
};

bool specimen_for(const device *dev, const kernel *k, step *s) {
    static const int row_counts[] = {512, 32, 4, 1};
    for (size_t i = 0; makers[k->op] && i < COUNT(row_counts); i++) {
        int rows = row_counts[i];
        if (k->op == OP_MATVEC && rows > MATVEC_ROWS)
            continue;
        *s = (step){.op = k->op, .kernel = k};
        makers[k->op](&(order){k, dev->narrow_type, rows, rows > MATVEC_ROWS}, s);
        if (dev->backend->accepts(dev, k, s))
            return true;
    }
    return false;
}
