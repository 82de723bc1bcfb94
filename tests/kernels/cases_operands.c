// Cases for the steps that prepare the weights of products and convolutions.
#include "check.h"

static void add_decode(check *t, shape in, scaling kind, int choice) {
    unary_step u = {.in = random_weights(t, in, kind, 0.05F)};
    layout place = in.layout == STORED_VIEW ? VIEW : PADDED;
    u.out = blank_matrix(t, (shape){narrow_type(t, choice), in.rows, in.cols, place});
    add_case(t, (step){.unary = u}, "%dx%d %s to %s", in.rows, in.cols, value_types[in.type].name,
             value_types[u.out.type].name);
}

static void add_fitted_decode(check *t, shape in, scaling kind) {
    unary_step u = {.in = random_weights(t, in, kind, 0.05F)};
    u.out = blank_matrix(t, (shape){TYPE_F16, in.rows, in.cols, PADDED});
    u.out_scale = blank_matrix(t, (shape){TYPE_F32, 1, in.rows, SCALE});
    add_case(t, (step){.unary = u}, "%dx%d %s fitted", in.rows, in.cols, value_types[in.type].name);
}

void decode_cases(check *t) {
    if (t->is_timing) {
        timed_sizes s = sizes_to_time(t);
        for (size_t i = 0; i < COUNT(timed_types); i++)
            add_decode(t, (shape){timed_types[i], s.hidden, s.width, STORED}, NO_SCALE, 0);
        return;
    }
    for (int type = 0; type < TYPE_COUNT; type++) {
        shape in = {type, 37, depth_for(type, 601), type % 4 == 2 ? STORED_VIEW : STORED};
        add_decode(t, in, type % 3, type);
    }
    add_fitted_decode(t, (shape){TYPE_Q4_0, 9, 1056, STORED}, NO_SCALE);
    add_fitted_decode(t, (shape){TYPE_F8_E4M3, 5, 100, STORED}, ROW_SCALES);
    add_decode(t, (shape){TYPE_F32, 1, 4, STORED}, NO_SCALE, 1);
    add_decode(t, (shape){TYPE_F16, 3, 12, STORED}, ROW_SCALES, 0);
    add_decode(t, (shape){TYPE_BF16, 300, 36, STORED}, NO_SCALE, 1);
    add_decode(t, (shape){TYPE_F8_E4M3, 5, 100, STORED}, ROW_SCALES, 0);
    add_decode(t, (shape){TYPE_Q8_0, 3, 20000, STORED}, NO_SCALE, 0);
}

static void add_rounding(check *t, shape in, scaling kind, bool has_nan, value_type to) {
    unary_step u = {.in = random_weights(t, in, kind, 0.05F)};
    if (has_nan)
        set_element(t, &u.in.values, 1, 77, NAN);
    u.out = blank_matrix(t, (shape){to, in.rows, in.cols, PADDED});
    u.out_scale = blank_matrix(t, (shape){TYPE_F32, 1, in.rows, SCALE});
    add_case(t, (step){.unary = u}, "%dx%d %s to %s", in.rows, in.cols, value_types[in.type].name,
             value_types[to].name);
}

static void add_quantise(check *t, shape in, scaling kind, bool has_nan) {
    add_rounding(t, in, kind, has_nan, TYPE_I8);
}

static bool multiplies_fp8(const device *dev) {
    bool is_usable;
    const kernel *k;
    for (size_t i = 0; (k = dev->backend->kernel_at(dev, i, &is_usable)); i++)
        if (is_usable && k->operand == TYPE_F8_E4M3)
            return true;
    return false;
}

void quantise_cases(check *t) {
    if (t->is_timing) {
        timed_sizes s = sizes_to_time(t);
        for (size_t i = 0; i < COUNT(timed_types); i++)
            add_quantise(t, (shape){timed_types[i], s.hidden, s.width, STORED}, NO_SCALE, false);
        return;
    }
    // The decoders are those of OP_DECODE, which tries every type.
    add_quantise(t, (shape){TYPE_F32, 1, 256, STORED}, NO_SCALE, false);
    add_quantise(t, (shape){TYPE_BF16, 67, 768, VIEW}, NO_SCALE, true);
    add_quantise(t, (shape){TYPE_BF16, 2, MAX_ROW_SPAN, STORED}, NO_SCALE, false);
    add_quantise(t, (shape){TYPE_F8_E4M3, 5, 3840, STORED}, ROW_SCALES, false);
    add_quantise(t, (shape){TYPE_Q8_0, 3, 10240, STORED}, NO_SCALE, false);
    add_quantise(t, (shape){TYPE_Q4_0, 9, 1280, STORED}, ONE_SCALE, false);
    if (multiplies_fp8(t->dev)) {
        add_rounding(t, (shape){TYPE_BF16, 5, 3840, VIEW}, NO_SCALE, true, TYPE_F8_E4M3);
        add_rounding(t, (shape){TYPE_F32, 3, 256, PADDED}, ROW_SCALES, false, TYPE_F8_E4M3);
    }
}

// `phase` counts the four phases from 1; 0 is a plain filter.
static void add_filter(check *t, value_type type, int outputs, int channels, int size, int phase,
                       int choice) {
    filter_step f = {.size = size, .is_phase = phase > 0, .top = phase > 2};
    f.left = phase == 2 || phase == 4;
    shape in = {type, outputs, channels * size * size, STORED};
    f.in = random_weights(t, in, choice % 3, 0.05F);
    int cols = (f.is_phase ? 4 : size * size) * (int)round_up(channels, MATRIX_PAD);
    f.out =
        blank_matrix(t, (shape){narrow_type(t, choice), outputs, cols, phase % 2 ? VIEW : PADDED});
    add_case(t, (step){.filter = f}, "%d to %d channels, size %d phase %d, %s to %s", channels,
             outputs, size, phase, value_types[type].name, value_types[f.out.type].name);
}

void filter_cases(check *t) {
    if (t->is_timing) {
        add_filter(t, TYPE_F32, 512, 512, 3, 0, 0);
        add_filter(t, TYPE_F16, 1280, is_software_gpu(t) ? 64 : 1280, 3, 0, 0);
        return;
    }
    for (int type = 0; type < TYPE_COUNT; type++)
        add_filter(t, type, 5, depth_for(type, 12), 3, type % 5, type);
    add_filter(t, TYPE_F32, 130, 3, 3, 0, 1);
    add_filter(t, TYPE_BF16, 3, 40, 1, 0, 0);
    add_filter(t, TYPE_F16, 1, 16, 3, 4, 2);
    add_filter(t, TYPE_F16, 3, 523, 2, 0, 1);
    add_filter(t, TYPE_F32, 2, 1030, 3, 1, 0);
}

typedef struct {
    value_type type;
    int rows, cols;
    int ranks[2];            // of a Hadamard product
    int inner[2], first_row; // the shape of a Kronecker product's second factor; else it is dense
} merge_case;

static matrix factor(check *t, int rows, int cols, float deviation) {
    return random_matrix(t, (shape){TYPE_BF16, rows, cols, STORED}, 0, deviation);
}

static void add_merge(check *t, merge_case c, int choice) {
    merge_step m = {.first_row = c.first_row};
    m.in = random_weights(t, (shape){c.type, c.rows, c.cols, STORED}, choice % 3, 0.05F);
    if (c.ranks[0]) {
        m.a = factor(t, c.rows, c.ranks[0], 0.2F);
        m.b = factor(t, c.ranks[0], c.cols, 0.2F);
        m.c = factor(t, c.rows, c.ranks[1], 0.2F);
        m.d = factor(t, c.ranks[1], c.cols, 0.2F);
    } else if (c.inner[0]) {
        m.a = factor(t, (int)divide_up(c.first_row + c.rows, c.inner[0]), c.cols / c.inner[1], 1);
        m.b = factor(t, c.inner[0], c.inner[1], 0.05F);
    } else {
        m.b = factor(t, c.rows, c.cols, 0.05F);
    }
    m.out = blank_matrix(t, (shape){choice % 2 ? TYPE_F32 : TYPE_BF16, c.rows, c.cols, PADDED});
    const char *kind = c.ranks[0] ? "Hadamard" : c.inner[0] ? "Kronecker" : "dense";
    add_case(t, (step){.merge = m}, "%dx%d %s %s to %s", c.rows, c.cols, kind,
             value_types[c.type].name, value_types[m.out.type].name);
}

void merge_cases(check *t) {
    if (t->is_timing) {
        timed_sizes s = sizes_to_time(t);
        add_merge(t, (merge_case){TYPE_BF16, s.hidden, s.width, .ranks = {32, 32}}, 0);
        add_merge(
            t, (merge_case){TYPE_BF16, s.hidden, s.width, .inner = {s.hidden / 16, s.width / 16}},
            0);
        add_merge(
            t, (merge_case){TYPE_Q4_K, s.hidden, s.width, .inner = {s.hidden / 16, s.width / 16}},
            0);
        return;
    }
    // The decoders are those of OP_DECODE, which tries every type.
    static const merge_case cases[] = {
        {TYPE_Q4_0, 37, 608, .ranks = {16, 48}},
        {TYPE_F16, 70, 27, .ranks = {3, 33}},
        {TYPE_BF16, 41, 1040, .inner = {12, 40}, .first_row = 7},
        {TYPE_Q8_0, 5, 288, .inner = {3, 9}, .first_row = 2},
        {TYPE_F32, 33, 261, .first_row = 0},
        {TYPE_BF16, 1, 8, .first_row = 0},
    };
    for (int i = 0; i < (int)COUNT(cases); i++)
        add_merge(t, cases[i], i);
}
