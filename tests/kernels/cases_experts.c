// Cases for mixtures of experts.
#include <stdio.h>

#include "check.h"

enum {
    X_NORM = 1 << 0,
    RESIDUAL = 1 << 1,
    SHARED = 1 << 2,
    BIASES = 1 << 3, // with a limit
    PITCH = 1 << 4,
    SCALES = 1 << 5,
    VIEWS = 1 << 6,
    ALIKE = 1 << 7, // all rows choose the same experts
    TIES = 1 << 8,
    NANS = 1 << 9,   // in every third row
    LARGE = 1 << 10, // x and the hidden values pass the largest F16
    USUAL = X_NORM | RESIDUAL,
};

static const char *const option_names[] = {"x-norm", "residual", "shared", "biases",
                                           "pitch",  "scales",   "views",  "alike",
                                           "ties",   "nans",     "large"};

typedef struct {
    int rows, width, hidden, experts, chosen;
    value_type gate_type, down_type;
    int options;
} experts_case;

static void shape_logits(check *t, experts_case c, const experts_step *e) {
    for (int row = 0; row < c.rows && c.options & (ALIKE | TIES | NANS); row++) {
        bool is_nan = c.options & NANS && row % 3 == 1;
        for (int expert = 0; expert < c.experts; expert++) {
            float logit = get_element(t, &e->logits, row, expert);
            if (c.options & ALIKE && expert >= c.experts - c.chosen)
                logit += 200;
            if (c.options & TIES)
                logit = row % 4 == 3 ? -200 : roundf(logit) + 0; // no zero has a sign
            set_element(t, &e->logits, row, expert, is_nan ? NAN : logit);
        }
        for (int col = 0; is_nan && col < c.width; col++)
            set_element(t, &e->x, row, col, NAN);
    }
}

static void add_weights(check *t, experts_case c, experts_step *e) {
    shape gate = {c.gate_type, (c.experts - 1) * e->pitch + c.hidden, c.width, STORED};
    shape down = {c.down_type, c.experts * c.width, c.hidden, STORED};
    float rms = 1 / sqrtf((float)c.width);
    e->gate = random_weights(t, gate, c.options & SCALES ? ROW_SCALES : NO_SCALE, rms);
    e->up = random_weights(t, gate, c.options & SCALES ? ONE_SCALE : NO_SCALE, rms);
    e->down = random_weights(t, down, c.options & SCALES ? ROW_SCALES : NO_SCALE,
                             2 / sqrtf((float)c.hidden));
    if (!(c.options & BIASES))
        return;
    shape bias = {TYPE_F32, c.experts, c.hidden, STORED};
    e->gate_bias = random_weights(t, bias, NO_SCALE, 0.7F).values;
    e->up_bias = random_weights(t, bias, NO_SCALE, 0.7F).values;
    bias.cols = c.width;
    e->down_bias = random_weights(t, bias, NO_SCALE, 0.7F).values;
    e->limit = 1.5F;
}

// Each repeat has logits of its own, and so other experts.
static case_extras timing_extras(check *t, experts_case c, experts_step *e) {
    double expert_bytes = (double)(2 * type_bytes(c.gate_type, c.width) * c.hidden +
                                   type_bytes(c.down_type, c.hidden) * c.width);
    double unused = pow(1 - (double)c.chosen / c.experts, c.rows);
    case_extras extras = {.bytes = expert_bytes * c.experts * (1 - unused)};
    extras.distinct = copies_past_caches(t, (int64_t)(extras.bytes / 2));
    e->logits =
        random_matrix(t, (shape){TYPE_F32, c.rows * extras.distinct, c.experts, PADDED}, 0, 1);
    e->logits.rows = c.rows;
    extras.shift = c.rows * e->logits.stride;
    return extras;
}

static void add_experts(check *t, experts_case c, const char *title, int choice) {
    char name[160];
    int length = snprintf(name, sizeof name, "%s%d rows of %d, %d of %d x %d, %s and %s", title,
                          c.rows, c.width, c.chosen, c.experts, c.hidden,
                          value_types[c.gate_type].name, value_types[c.down_type].name);
    for (size_t i = 0; i < COUNT(option_names); i++)
        if (c.options >> i & 1)
            length += snprintf(name + length, sizeof name - length, " %s", option_names[i]);
    if (t->is_timing && !strstr(name, t->only_case))
        return;

    layout place = c.options & VIEWS ? VIEW : PADDED;
    shape rows = {TYPE_F32, c.rows, c.width, place};
    experts_step e = {
        .chosen = c.chosen, .hidden = c.hidden, .pitch = c.hidden * (c.options & PITCH ? 2 : 1)};
    e.x = random_matrix(t, rows, 0, c.options & LARGE ? 1e5F : c.options & X_NORM ? 3 : 1);
    if (c.options & X_NORM)
        e.x_norm = (norm){random_matrix(t, (shape){TYPE_F32, 1, c.width, PADDED}, 1, 0.3F), 1};
    case_extras extras = {0};
    if (t->is_timing)
        extras = timing_extras(t, c, &e);
    else
        e.logits = random_matrix(t, (shape){TYPE_F32, c.rows, c.experts, place}, 0, 1);
    shape_logits(t, c, &e);
    add_weights(t, c, &e);
    if (c.options & SHARED) {
        e.shared = random_matrix(t, rows, 0, 1);
        e.shared_logit = random_matrix(t, (shape){TYPE_F32, c.rows, 1, place}, 0, 1);
    }
    if (c.options & RESIDUAL)
        e.residual = random_matrix(t, rows, 0, 1);
    rows.type = activation_type(t, choice);
    e.out = blank_matrix(t, rows);
    add_case_with(t, (step){.experts = e}, extras, "%s", name);
}

static void time_experts(check *t) {
    static const struct {
        const char *title;
        experts_case sizes;
    } models[] = {
        {"true size qwen3moe, ", {0, 2048, 768, 128, 8, TYPE_Q4_K, TYPE_Q4_K, USUAL}},
        {"true size qwen3moe, ", {0, 2048, 768, 128, 8, TYPE_Q2_K, TYPE_Q2_K, USUAL}},
        {"true size qwen3moe, ", {0, 2048, 768, 128, 8, TYPE_IQ2_S, TYPE_IQ2_S, USUAL}},
        {"true size gpt-oss, ", {0, 2880, 2880, 32, 4, TYPE_MXFP4, TYPE_MXFP4, USUAL | BIASES}},
        {"true size qwen35moe, ", {0, 2048, 512, 256, 8, TYPE_Q4_K, TYPE_Q4_K, USUAL | SHARED}},
    };
    static const int row_counts[] = {1, 8, 16, 512, 2048};
    for (size_t model = 0; model < COUNT(models); model++)
        for (size_t i = 0; i < (is_software_gpu(t) ? 1 : COUNT(row_counts)); i++) {
            experts_case c = models[model].sizes;
            c.rows = row_counts[i];
            add_experts(t, c, models[model].title, 0);
        }
}

void experts_cases(check *t) {
    static const experts_case cases[] = {
        {1, 256, 256, 12, 8, TYPE_Q4_K, TYPE_Q4_K, USUAL},
        {1, 96, 160, 32, 4, TYPE_MXFP4, TYPE_MXFP4, USUAL | BIASES},
        {1, 32, 32, 1, 1, TYPE_Q8_0, TYPE_Q8_0, 0},
        {2, 768, 96, 5, 2, TYPE_Q4_K, TYPE_Q8_0, USUAL | SHARED | PITCH | VIEWS},
        {2, 256, 256, 3, 2, TYPE_IQ2_S, TYPE_IQ2_S, USUAL},
        {8, 32, 32, MAX_EXPERTS, MAX_CHOSEN_EXPERTS, TYPE_Q8_0, TYPE_Q8_0, TIES | SCALES},
        {8, 160, 96, 7, 3, TYPE_MXFP4, TYPE_MXFP4, USUAL | BIASES | ALIKE | NANS},
        {9, 512, 256, 6, 3, TYPE_Q4_K, TYPE_Q4_K, USUAL | NANS},
        {9, 64, 32, MAX_EXPERTS, 10, TYPE_Q8_0, TYPE_Q8_0, TIES | SCALES},
        {70, 256, 256, 3, 1, TYPE_IQ2_S, TYPE_IQ2_S, USUAL},
        {70, 96, 160, 32, 4, TYPE_MXFP4, TYPE_MXFP4, USUAL | BIASES | NANS},
        {70, 256, 96, 5, 2, TYPE_Q4_K, TYPE_Q8_0, USUAL | SHARED | PITCH | VIEWS},
        {70, 32, 32, 130, MAX_CHOSEN_EXPERTS, TYPE_Q8_0, TYPE_Q8_0, TIES | SCALES},
        {300, 96, 64, 9, 2, TYPE_MXFP4, TYPE_MXFP4, USUAL | BIASES | ALIKE},
        {2101, 32, 32, 7, 2, TYPE_Q8_0, TYPE_Q8_0, TIES | SCALES},
        {300, 256, 256, 4, 1, TYPE_Q4_K, TYPE_Q4_K, USUAL},
        {16, 800, 288, 9, 4, TYPE_MXFP4, TYPE_Q4_0, USUAL | BIASES | PITCH | VIEWS},
        {24, 800, 288, 9, 4, TYPE_MXFP4, TYPE_Q4_0, USUAL | BIASES | PITCH | VIEWS},
        {2, 256, 256, 4, 2, TYPE_Q4_K, TYPE_Q4_K, LARGE},
    };
    if (t->is_timing) {
        time_experts(t);
        return;
    }
    // Few cases have a narrow `out`, since each type of it may be another pipeline.
    for (int i = 0; i < (int)COUNT(cases); i++)
        add_experts(t, cases[i], "",
                    cases[i].options & SHARED   ? 1
                    : cases[i].options & SCALES ? 2
                                                : 0);
    if (is_software_gpu(t) && !t->wants_all_types)
        return;
    static const experts_case long_cases[] = {
        {48, 512, 1024, 64, 4, TYPE_Q4_K, TYPE_Q6_K, USUAL},
        {1200, 256, 768, 24, 1, TYPE_Q4_K, TYPE_Q8_0, USUAL},
    };
    for (size_t i = 0; i < COUNT(long_cases) && takes_long_cases(t); i++)
        add_experts(t, long_cases[i], "", 0);
    for (int type = 0; type < TYPE_COUNT; type++) {
        int block = MAX(32, value_types[type].block_values), size = block < 256 ? 3 * block : block;
        add_experts(t, (experts_case){1, size, size, 2, 1, type, type, USUAL | ALIKE}, "", 0);
        add_experts(t, (experts_case){9, size, size, 2, 1, type, type, USUAL | ALIKE}, "", 0);
        if (!is_cpu(t))
            add_experts(t, (experts_case){100, size, size, 2, 1, type, type, USUAL}, "", 0);
    }
}
