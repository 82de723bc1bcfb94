// Cases for products and convolutions.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "check.h"

enum {
    BIAS = 1 << 0,
    GATE = 1 << 1,
    RESIDUAL = 1 << 2,
    PAIR = 1 << 3,
    X_SCALE = 1 << 4,
    X_SCALES = 1 << 5,
    W_SCALE = 1 << 6,
    W_SCALES = 1 << 7,
    VIEWS = 1 << 8,
    LARGE = 1 << 9,     // x and the result pass 65504
    OUTLIERS = 1 << 10, // one channel of x in 500 is 100 times larger
    EXTREMES = 1 << 11, // rows that are constant, zero or not finite
    X_NORM = 1 << 12,
    GATES = 1 << 13,        // for each row
    ONE_RESIDUAL = 1 << 14, // for all rows
    TERM = 1 << 15,
    FACTORS = 1 << 16, // of a term, for a kernel that folds them in
    // A pair without one of these has SiLU.
    GELU = 1 << 17,
    TANH_GELU = 1 << 18,
    SIGMOID = 1 << 19,
    ALIKE = 1 << 20, // the residual has the type of the result
};

static const char *const option_names[] = {
    "bias",         "gate",  "residual", "pair",     "x-scale",   "x-scales", "w-scale",
    "w-scales",     "views", "large",    "outliers", "extremes",  "x-norm",   "gates",
    "one-residual", "term",  "factors",  "gelu",     "tanh-gelu", "sigmoid",  "alike"};

typedef struct {
    int rows, outputs, depth;
    int options;
} product_case;

static bool reads_stored(const check *t) {
    return t->kernel->op == OP_MATVEC || t->kernel->reads_stored_weights;
}

static int allowed_options(const check *t, int options) {
    bool has_scales = !is_narrow(t) || t->kernel->operand == TYPE_F16 || is_given_bytes(t->kernel);
    if (!has_scales)
        options &= ~(X_SCALE | X_SCALES);
    if (options & FACTORS && !t->kernel->folds_terms)
        options ^= FACTORS | TERM;
    return options;
}

static scaling scaling_of(int options, int one, int each) {
    return options & each ? ROW_SCALES : options & one ? ONE_SCALE : NO_SCALE;
}

static activation_kind activation_of(int options) {
    if (options & (GELU | TANH_GELU))
        return options & GELU ? ACTIVATION_GELU : ACTIVATION_TANH_GELU;
    return options & SIGMOID ? ACTIVATION_SIGMOID
           : options & PAIR  ? ACTIVATION_SILU
                             : ACTIVATION_NONE;
}

static scaled_matrix term_factor(check *t, shape s, float size) {
    if (s.type != TYPE_F16)
        return (scaled_matrix){.values = random_matrix(t, s, 0, size)};
    return (scaled_matrix){random_matrix(t, s, 0, 3000),
                           random_scale(t, ROW_SCALES, s.rows, size / 3000)};
}

static product_term make_term(check *t, product_case c, int rank, int choice) {
    layout place = c.options & VIEWS ? VIEW : PADDED;
    if (c.options & TERM) {
        shape finished = {activation_type(t, choice), c.rows, c.outputs, place};
        return (product_term){.x.values = random_matrix(t, finished, 0, 1)};
    }
    if (!(c.options & FACTORS))
        return (product_term){0};
    shape x = {t->kernel->term_operand, c.rows, rank, place};
    shape w = {reads_stored(t) ? TYPE_BF16 : x.type, c.outputs, rank, STORED};
    return (product_term){term_factor(t, x, 1), term_factor(t, w, 1 / sqrtf((float)rank))};
}

// Makes everything but the weights.
static product_step make_activations(check *t, product_case c, int x_rows, int choice) {
    layout place = c.options & VIEWS ? VIEW : PADDED;
    value_type x_type = t->kernel->op == OP_MATVEC ? TYPE_F32 : t->kernel->operand;
    scaling x_scaling = scaling_of(c.options, X_SCALE, X_SCALES);
    float size = c.options & LARGE ? 3e5F : 1, stored_size = size;
    if (x_scaling != NO_SCALE)
        stored_size = 3000;

    product_step p = {.activation = activation_of(c.options)};
    shape x = {x_type, x_rows, c.depth, place};
    if (is_given_bytes(t->kernel)) {
        p.x = random_weights(t, x, x_scaling, size);
    } else {
        p.x.values = random_matrix(t, x, 0, stored_size);
        p.x.scale = random_scale(t, x_scaling, x_rows, size / stored_size);
    }
    if (c.options & X_NORM)
        p.x_norm = (norm){random_matrix(t, (shape){TYPE_F32, 1, c.depth, place}, 1, 0.3F), 0.25F};
    shape one_row = {TYPE_F32, 1, c.outputs, place};
    if (c.options & BIAS)
        p.bias = random_matrix(t, one_row, 0, 1);
    if (c.options & BIAS && c.options & PAIR)
        p.up_bias = random_matrix(t, one_row, 0, 1);
    p.term = make_term(t, c, t->is_timing ? 64 : (1 + choice % 9) * TERM_MULTIPLE, choice);
    if (c.options & PAIR)
        p.up_term =
            make_term(t, c, t->is_timing ? 64 : (1 + choice % 5) * TERM_MULTIPLE, choice + 1);
    if (c.options & GATE)
        p.gate = random_matrix(t, one_row, 0, 1);
    shape result = {activation_type(t, c.options & ALIKE ? choice : choice / 2), c.rows, c.outputs,
                    PADDED};
    if (c.options & GATES)
        p.gate = random_matrix(t, result, 0, 1);
    if (c.options & (RESIDUAL | ONE_RESIDUAL))
        p.residual = random_matrix(t, c.options & RESIDUAL ? result : one_row, 0, 1);
    result.type = activation_type(t, c.options & LARGE ? choice % 2 : choice);
    result.layout = place;
    p.out = blank_matrix(t, result);
    return p;
}

static void add_product_step(check *t, const product_step *p, const char *title, int options) {
    char words[128] = "";
    for (size_t i = 0; i < COUNT(option_names); i++) {
        size_t length = strlen(words);
        if (options >> i & 1)
            snprintf(words + length, sizeof words - length, " %s", option_names[i]);
    }
    add_case(t, (step){.product = *p}, "%s %s to %s%s", title, value_types[p->w.values.type].name,
             value_types[p->out.type].name, words);
}

static void plant_outliers(check *t, const matrix *x) {
    for (int col = random_below(&t->random, MIN(500, x->cols)); col < x->cols; col += 500)
        for (int row = 0; row < x->rows; row++)
            set_element(t, x, row, col, 100 * get_element(t, x, row, col));
}

// Constant rows fill every byte, which saturates careless 16-bit sums.
static void plant_extremes(check *t, const product_step *p) {
    static const float constants[] = {1, -1, 0};
    for (int row = 0; row < (int)COUNT(constants); row++)
        for (int col = 0; col < p->x.values.cols; col++) {
            set_element(t, &p->x.values, row, col, constants[row]);
            set_element(t, &p->w.values, row, col, constants[row] / 1024);
        }
    set_element(t, &p->x.values, 5, 300, NAN);
    set_element(t, &p->w.values, 6, 1, NAN);
}

static scaled_matrix weights_for(check *t, shape s, scaling kind, float rms) {
    if (!t->kernel->sums_in_f16)
        return random_weights(t, s, kind, rms);
    matrix fitted = random_matrix(t, s, 0, 3000);
    return (scaled_matrix){fitted, random_scale(t, kind, s.rows, rms / 3000)};
}

// The planner's are for each row, and start on 16 bytes, as a library needs.
static void replace_scale(check *t, scaled_matrix *m) {
    float around = get_element(t, &m->scale, 0, 0);
    m->scale = random_matrix(t, (shape){TYPE_F32, 1, m->values.rows, PADDED}, around, around / 5);
}

static void add_product(check *t, product_case c, value_type w_type, int choice) {
    c.options = allowed_options(t, c.options);
    if (is_given_bytes(t->kernel)) {
        c.depth = (int)round_up(c.depth, ROTATION_BLOCK);
        c.options &= ~VIEWS;
    }
    if (t->kernel->sums_in_f16)
        c.options = (c.options & ~OUTLIERS) | X_SCALES | W_SCALES;
    product_step p = make_activations(t, c, c.rows, choice);
    shape w = {w_type, c.outputs, c.depth, c.options & VIEWS ? VIEW : PADDED};
    if (reads_stored(t))
        w.layout = c.options & VIEWS ? STORED_VIEW : STORED;
    scaling w_scaling = scaling_of(c.options, W_SCALE, W_SCALES);
    float rms = 1 / sqrtf((float)c.depth);
    p.w = weights_for(t, w, w_scaling, rms);
    if (c.options & PAIR)
        p.up = weights_for(t, w, w_scaling, rms);
    if (t->kernel->is_foreign && t->kernel->is_8_bit) {
        replace_scale(t, &p.x);
        replace_scale(t, &p.w);
    }
    p.allows_8_bits = t->kernel->is_8_bit;
    p.allows_rounded_x = reads_stored(t);
    if (c.options & OUTLIERS)
        plant_outliers(t, &p.x.values);
    if (c.options & EXTREMES)
        plant_extremes(t, &p);
    char title[48];
    snprintf(title, sizeof title, "%dx%dx%d", c.rows, c.outputs, c.depth);
    add_product_step(t, &p, title, c.options);
}

static void add_each_stored_type(check *t, int rows) {
    static const int options[] = {BIAS, W_SCALES | PAIR, VIEWS | RESIDUAL, W_SCALE | BIAS};
    // Each type is a pipeline, and the cases of OP_DECODE cover every decoder.
    int stride = is_software_gpu(t) && !t->wants_all_types ? 3 : 1;
    for (int type = 0; type < TYPE_COUNT; type += stride) {
        product_case c = {rows, 37, depth_for(type, 601), options[type % COUNT(options)]};
        add_product(t, c, type, type);
    }
}

static void time_products(check *t, value_type w_type, int tokens) {
    timed_sizes s = sizes_to_time(t);
    add_product(t, (product_case){tokens, s.width, s.width, 0}, w_type, 1);
    add_product(t, (product_case){tokens, s.hidden, s.width, PAIR}, w_type, 1);
    add_product(t, (product_case){tokens, s.width, s.hidden, RESIDUAL}, w_type, 0);
    add_product(t, (product_case){tokens, s.width, s.width, FACTORS}, w_type, 1);
    add_product(t, (product_case){tokens, s.hidden, s.width, PAIR | FACTORS}, w_type, 1);
    if (is_cpu(t) || is_software_gpu(t))
        return;
    // Z-Image's way down, and Klein's single blocks.
    add_product(t, (product_case){tokens, s.width, s.hidden, 0}, w_type, 1);
    add_product(t, (product_case){4608, 3072, 3072, 0}, w_type, 1);
    add_product(t, (product_case){4608, 9216, 3072, PAIR}, w_type, 1);
    add_product(t, (product_case){4608, 3072, 12288, GATE | RESIDUAL}, w_type, 0);
}

// The steps of real models, for which a kernel may have shorter ways, and bands of many tiles.
static void add_usual_products(check *t, value_type type) {
    add_product(t, (product_case){144, 272, 128, 0}, type, 1);
    add_product(t, (product_case){140, 168, 64, PAIR | BIAS}, type, 1);
    add_product(t, (product_case){270, 288, 64, GATE | RESIDUAL | ALIKE}, type, 0);
    add_product(t, (product_case){144, 160, 320, RESIDUAL | ALIKE | VIEWS}, type, 1);
    if (!t->kernel->is_variant && !t->kernel->is_8_bit && !reads_stored(t))
        add_product(t, (product_case){4200, t->is_brief ? 8 : 136, 8, BIAS}, type, 1);
    if (takes_long_cases(t) && !t->kernel->is_variant && !reads_stored(t))
        add_product(t, (product_case){4128, 1920, 256, BIAS | RESIDUAL | ALIKE}, type, 1);
}

// A kernel declines the few rows for which 8 bits would be slower.
static int fewest_rows(const check *t) {
    step s = {.op = OP_PRODUCT, .product.allows_8_bits = true};
    s.product.w.values = (matrix){.rows = ROTATION_BLOCK, .cols = ROTATION_BLOCK};
    int rows = 11;
    do {
        rows += 8;
        s.product.x.values = s.product.out = (matrix){.rows = rows, .cols = ROTATION_BLOCK};
    } while (rows < 1024 && !t->dev->backend->accepts(t->dev, t->kernel, &s));
    return rows;
}

static void add_8_bit_products(check *t) {
    // The rows are added to the fewest. A gated pair has no outliers, since a few of its results
    // would then outweigh all others.
    static const product_case cases[] = {
        {0, 64, 3840, OUTLIERS},
        {0, 33, 10240, 0},
        {3, 70, 256, FACTORS | BIAS | W_SCALES},
        {0, 40, 512, EXTREMES},
        {13, 261, 256, OUTLIERS | BIAS | GATE | RESIDUAL | VIEWS | X_SCALE | W_SCALE},
        {30, 135, 512, PAIR | FACTORS | GATE | RESIDUAL | X_SCALES | W_SCALES},
        {5, 3, 1280, BIAS | X_SCALES | LARGE},
        {700, 40, 256, GATE},
    };
    int rows = fewest_rows(t);
    for (int i = 0; i < (int)COUNT(cases); i++) {
        product_case c = cases[i];
        c.rows += rows;
        add_product(t, c, i % 2 ? TYPE_F32 : TYPE_BF16, i);
    }
    static const int options[] = {0, W_SCALES, VIEWS, W_SCALE};
    for (int type = 0; type < TYPE_COUNT; type++)
        add_product(t, (product_case){rows, 37, 768, OUTLIERS | options[type % COUNT(options)]},
                    type, type);
}

void product_cases(check *t) {
    static const product_case cases[] = {
        {1, 3, 4, BIAS},
        {1, 129, 96, GATE | RESIDUAL | X_SCALE},
        {17, 63, 12, BIAS | GATE | RESIDUAL | VIEWS | W_SCALE},
        {33, 3, 36, PAIR | BIAS | TERM | TANH_GELU | X_SCALES | W_SCALES},
        {67, 70, 100, BIAS | SIGMOID | GATES | ONE_RESIDUAL | X_SCALES | W_SCALES | VIEWS},
        {128, 256, 128, 0},
        {256, 256, 256, PAIR},
        {256, 512, 64, BIAS | GATE | RESIDUAL | X_SCALES},
        {131, 261, 200, PAIR | BIAS | FACTORS | GELU | GATE | RESIDUAL | VIEWS | X_SCALE | W_SCALE},
        {200, 264, 320, FACTORS | BIAS | GATE | RESIDUAL | VIEWS},
        {150, 136, 512, PAIR | RESIDUAL},
        {9, 264, 1088, RESIDUAL | X_SCALES | LARGE},
        {45, 24, 4100, PAIR},
        {1301, 40, 72, GATE},
        {50, 1100, 40, BIAS},
        {20, 30, 520, OUTLIERS},
    };
    value_type operand = t->kernel->operand;
    if (t->is_timing) {
        timed_sizes s = sizes_to_time(t);
        if (!reads_stored(t))
            time_products(t, operand, s.tokens);
        for (size_t i = 0; i < COUNT(timed_types) && reads_stored(t); i++) {
            time_products(t, timed_types[i], s.tokens);
            add_product(t, (product_case){24, s.hidden, s.width, 0}, timed_types[i], 1);
        }
        return;
    }
    if (rounds_to_bytes(t->kernel)) {
        add_8_bit_products(t);
        return;
    }
    if (rounds_x_to_bytes(t->kernel)) {
        add_product(t, (product_case){200, 70, 608, BIAS | GATE | RESIDUAL | X_SCALES}, TYPE_Q8_0,
                    0);
        add_product(t, (product_case){97, 64, 1280, PAIR | BIAS | TERM | W_SCALES | OUTLIERS},
                    TYPE_Q4_K, 0);
        add_each_stored_type(t, 15);
        return;
    }
    // A variant has a tile of its own only where there is a whole one.
    for (int i = 0; i < (int)COUNT(cases); i++)
        if (!t->kernel->is_variant || (cases[i].rows > 128 && cases[i].outputs > 128 &&
                                       (!t->is_brief || cases[i].options & FACTORS)))
            add_product(t, cases[i], operand, i);
    // These are for the variants that take only such shapes.
    if (t->kernel->is_variant && !is_software_gpu(t)) {
        add_product(t, (product_case){150, 320, 512, FACTORS | BIAS | RESIDUAL}, operand, 0);
        add_product(t, (product_case){150, 48, 768, X_SCALES | W_SCALES}, operand, 1);
    }
    if (is_narrow(t) && !is_software_driver(t) && !(t->is_brief && t->kernel->is_variant))
        add_usual_products(t, operand);
    if (t->kernel->narrows_f16) {
        add_product(t, (product_case){150, 160, 256, BIAS}, TYPE_F16, 0);
        add_product(t, (product_case){131, 80, 200, PAIR | FACTORS | W_SCALES}, TYPE_F16, 1);
    }
    if (!is_narrow(t))
        add_product(t, (product_case){20, 30, 1024, EXTREMES}, operand, 0);
    if (reads_stored(t))
        add_each_stored_type(t, 19);
    if (reads_stored(t) && is_narrow(t))
        add_product(t, (product_case){32, 150, 800, PAIR | TERM | GATES | RESIDUAL}, TYPE_Q8_0, 1);
}

static void time_matvec(check *t, product_case c, value_type type) {
    case_extras extras = {.shift = c.outputs * type_bytes(type, c.depth)};
    extras.distinct = copies_past_caches(t, extras.shift);
    product_step p = make_activations(t, c, c.rows, 0);
    shape all = {type, c.outputs * extras.distinct, c.depth, STORED};
    p.w = random_weights(t, all, NO_SCALE, 1 / sqrtf((float)c.depth));
    p.w.values.rows = c.outputs;
    p.allows_rounded_x = true;
    add_case_with(t, (step){.product = p}, extras, "true size %dx%dx%d %s%s", c.rows, c.outputs,
                  c.depth, value_types[type].name, c.options & X_NORM ? " x-norm" : "");
}

static void time_matvecs(check *t) {
    static const value_type others[] = {TYPE_Q4_0,  TYPE_Q5_K, TYPE_Q6_K,
                                        TYPE_MXFP4, TYPE_Q2_K, TYPE_BF16};
    time_matvec(t, (product_case){1, 128, 2048, X_NORM}, TYPE_F32);
    if (is_software_gpu(t))
        return;
    time_matvec(t, (product_case){1, 4096, 2048, X_NORM}, TYPE_Q4_K);
    time_matvec(t, (product_case){MATVEC_ROWS, 4096, 2048, X_NORM}, TYPE_Q4_K);
    time_matvec(t, (product_case){1, 2048, 4096, RESIDUAL}, TYPE_Q4_K);
    time_matvec(t, (product_case){1, 151936, 2048, X_NORM}, TYPE_Q6_K);
    time_matvec(t, (product_case){1, 4096, 2880, X_NORM | BIAS}, TYPE_Q8_0);
    for (size_t i = 0; i < COUNT(others); i++)
        time_matvec(t, (product_case){1, 4096, 2048, X_NORM}, others[i]);
}

void matvec_cases(check *t) {
    static const product_case cases[] = {
        {1, 3, 4, BIAS},
        {2, 129, 12, GATE | RESIDUAL | X_SCALE},
        {5, 70, 36, PAIR | BIAS | TERM | GELU | GATES | RESIDUAL | X_SCALES | W_SCALE},
        {7, 1, 100, BIAS | TERM | SIGMOID | ONE_RESIDUAL | GATE | VIEWS | W_SCALES},
        {MATVEC_ROWS, 300, 4100, BIAS | LARGE},
    };
    if (t->is_timing) {
        time_matvecs(t);
        return;
    }
    static const value_type types[] = {TYPE_F32, TYPE_BF16, TYPE_F16, TYPE_F8_E4M3, TYPE_BF16};
    for (int i = 0; i < (int)COUNT(cases); i++)
        add_product(t, cases[i], types[i], i);
    add_each_stored_type(t, 3);
    add_product(t, (product_case){1, 130, 2048, X_NORM | PAIR}, TYPE_Q4_K, 0);
    add_product(t, (product_case){1, 67, 2880, X_NORM | BIAS | RESIDUAL}, TYPE_Q8_0, 0);
    add_product(t, (product_case){MATVEC_ROWS, 33, 100, X_NORM | VIEWS | LARGE}, TYPE_F32, 0);
    if (is_software_gpu(t))
        return;
    add_each_stored_type(t, 1);
    // Deep enough that a GPU's warps each take several slices, and tall enough for several waves.
    add_product(t, (product_case){1, 50, 9472, X_NORM | LARGE | W_SCALES}, TYPE_Q6_K, 0);
    add_product(t, (product_case){MATVEC_ROWS, 50, 4384, X_NORM | LARGE}, TYPE_Q8_0, 0);
    add_product(t, (product_case){1, 2500, 288, PAIR | BIAS | OUTLIERS}, TYPE_MXFP4, 0);
}

typedef struct {
    int channels, outputs;
    int options;
    window window;
} convolution_case;

static window same_size(int height, int width, int size) {
    return (window){height, width, size, 1, size / 2, size / 2, height, width, 1, 0, 0};
}

// The padding is below and to the right only.
static window halving(int height, int width) {
    return (window){height, width, 3, 2, 0, 0, height / 2, width / 2, 1, 0, 0};
}

static window phase(int height, int width, int top, int left) {
    return (window){height, width, 2, 1, 1 - top, 1 - left, height, width, 2, top, left};
}

static void add_convolution(check *t, convolution_case c, int choice) {
    window v = c.window;
    int pixels = v.grid_height * v.grid_width * v.out_step * v.out_step, taps = v.size * v.size;
    int padded = (int)round_up(c.channels, MATRIX_PAD), options = allowed_options(t, c.options);
    product_case sizes = {pixels, c.outputs, c.channels, options};
    product_step p = make_activations(t, sizes, v.height * v.width, choice);
    p.window = v;
    shape w = {t->kernel->operand, c.outputs, taps * padded, options & VIEWS ? VIEW : PADDED};
    p.w.values = random_matrix(t, w, 0, 1 / sqrtf((float)(taps * c.channels)));
    for (int col = 0; col < w.cols; col++)
        for (int row = 0; row < w.rows && col % padded >= c.channels; row++)
            set_element(t, &p.w.values, row, col, 0);

    char title[96];
    snprintf(title, sizeof title, "%dx%d image, %d to %d channels, size %d stride %d pad %d,%d",
             v.height, v.width, c.channels, c.outputs, v.size, v.stride, v.pad_top, v.pad_left);
    add_product_step(t, &p, title, options);
}

void convolution_cases(check *t) {
    if (t->is_timing) {
        for (int channels = 512; channels >= 128; channels /= 2) {
            int side = sizes_to_time(t).side * 128 / channels;
            convolution_case c = {channels, channels, BIAS, same_size(side, side, 3)};
            add_convolution(t, c, 1);
        }
        int side = sizes_to_time(t).side;
        add_convolution(t, (convolution_case){128, 3, BIAS, same_size(side, side, 3)}, 0);
        add_convolution(t, (convolution_case){256, 256, BIAS, phase(side / 2, side / 2, 0, 1)}, 1);
        return;
    }
    const convolution_case cases[] = {
        {3, 16, BIAS, same_size(5, 7, 3)},
        {16, 3, BIAS | X_SCALE, same_size(1, 1, 3)},
        {40, 3, BIAS | VIEWS, same_size(19, 23, 3)},
        {32, 40, BIAS | RESIDUAL | X_SCALE | LARGE, same_size(3, 150, 3)},
        {64, 320, RESIDUAL | VIEWS, same_size(12, 11, 3)},
        {128, 128, BIAS | ONE_RESIDUAL, same_size(16, 16, 3)},
        {300, 20, BIAS, same_size(7, 2, 3)},
        {40, 70, BIAS | RESIDUAL, same_size(9, 15, 1)},
        {12, 32, 0, halving(10, 14)},
        {32, 33, BIAS, halving(27, 23)},
        {4, 32, BIAS, {9, 12, 3, 2, 1, 1, 5, 6, 1, 0, 0}},
        {12, 32, 0, {10, 6, 2, 2, 0, 0, 5, 3, 1, 0, 0}},
        {12, 32, 0, {5, 7, 1, 1, 0, 0, 5, 7, 2, 1, 0}},
        {16, 32, BIAS, phase(5, 6, 0, 0)},
        {32, 12, BIAS | TERM | SIGMOID | RESIDUAL, phase(13, 11, 0, 1)},
        {40, 40, BIAS | X_SCALE | VIEWS, phase(3, 50, 1, 0)},
        {64, 136, BIAS, phase(16, 8, 1, 1)},
    };
    for (int i = 0; i < (int)COUNT(cases); i++)
        if (!t->kernel->is_variant || cases[i].outputs > 128)
            add_convolution(t, cases[i], i);
    if (is_cpu(t) || is_software_driver(t))
        return;
    // Bands that have their border, of several tiles down and across.
    const window band = {21, 18, 3, 1, -1, 1, 18, 18, 1, 0, 0};
    add_convolution(t, (convolution_case){16, 96, BIAS | RESIDUAL | ALIKE, band}, 1);
}
