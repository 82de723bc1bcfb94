// Cases for row passes.
#include <math.h>

#include "check.h"

// The rows and columns of a stage's matrix.
typedef enum {
    NONE,
    WHOLE, // the pass's
    WHOLE_VIEW,
    ONE_ROW,   // serves every row
    ONE_SPAN,  // serves every span of every row
    ROW_SPANS, // a span for each row
} extent;

typedef struct {
    row_action action;
    extent extent;
    float number;
    int type; // a choice of activation type, so 0 is F32
    activation_kind activation;
} stage_case;

typedef struct {
    const char *name;
    int rows, cols, span;
    float mean, deviation; // of what is loaded
    stage_case stages[MAX_ROW_STAGES];
} pass_case;

enum { F32, BF16, F16 };

#define TYPED(action_, extent_, type_)                                                             \
    { action_, extent_, 0, type_, ACTIVATION_NONE }
#define LOAD(type_) TYPED(ROW_LOAD, WHOLE, type_)
#define STORE(type_) TYPED(ROW_STORE, WHOLE, type_)
#define WITH(action_, extent_) TYPED(action_, extent_, F32)
#define NUMBER(action_, number_)                                                                   \
    { action_, NONE, number_, F32, ACTIVATION_NONE }
#define ACTIVATE(name)                                                                             \
    { ROW_ACTIVATE, NONE, 0, F32, ACTIVATION_##name }
#define DO(action_) NUMBER(action_, 0)

// The second half of one Z-Image branch and the first of the next.
#define BETWEEN_BRANCHES                                                                           \
    {                                                                                              \
        LOAD(BF16), NUMBER(ROW_RMS_NORM, 1e-5F), WITH(ROW_MULTIPLY, ONE_ROW),                      \
            WITH(ROW_MULTIPLY, ONE_ROW), WITH(ROW_ADD, WHOLE), STORE(F32),                         \
            NUMBER(ROW_RMS_NORM, 1e-5F), WITH(ROW_MULTIPLY, ONE_ROW), WITH(ROW_MODULATE, ONE_ROW), \
            STORE(BF16)                                                                            \
    }
#define HEAD_NORM(rope, type_)                                                                     \
    {                                                                                              \
        TYPED(ROW_LOAD, WHOLE_VIEW, type_), NUMBER(ROW_RMS_NORM, 1e-6F),                           \
            WITH(ROW_MULTIPLY, ONE_SPAN), WITH(rope, ROW_SPANS),                                   \
            TYPED(ROW_STORE, WHOLE_VIEW, type_)                                                    \
    }
#define AFFINE_LAYER_NORM                                                                          \
    {                                                                                              \
        LOAD(F32), NUMBER(ROW_LAYER_NORM, 1e-5F), WITH(ROW_MULTIPLY, ONE_ROW),                     \
            WITH(ROW_ADD, ONE_ROW), STORE(BF16)                                                    \
    }
#define ONLY(name)                                                                                 \
    { LOAD(F32), ACTIVATE(name), STORE(F32) }
#define AFTER_GROUP_NORM                                                                           \
    { LOAD(BF16), WITH(ROW_MULTIPLY, ONE_ROW), WITH(ROW_ADD, ONE_ROW), ACTIVATE(SILU), STORE(BF16) }

static const pass_case passes[] = {
    {"copy", 1, 3, 3, 0, 1, {LOAD(F32), STORE(F16)}},
    {"broadcast", 7, 100, 100, 0, 1, {WITH(ROW_LOAD, ONE_ROW), TYPED(ROW_STORE, WHOLE_VIEW, F32)}},
    {"between branches", 9, 3840, 3840, 0, 3, BETWEEN_BRANCHES},
    {"between branches", 37, 36, 36, 0, 3, BETWEEN_BRANCHES},
    {"norm and paired RoPE", 35, 384, 128, 0, 2, HEAD_NORM(ROW_ROPE_PAIRS, BF16)},
    {"norm and halved RoPE", 21, 640, 128, 0, 2, HEAD_NORM(ROW_ROPE_HALVES, F16)},
    {"norm and halved RoPE", 5, 96, 32, 0, 2, HEAD_NORM(ROW_ROPE_HALVES, F32)},
    {"norm and paired RoPE", 3, 120, 40, 0, 2, HEAD_NORM(ROW_ROPE_PAIRS, F32)},
    {"halved RoPE", 3, 48, 24, 0, 1, {LOAD(F32), WITH(ROW_ROPE_HALVES, ROW_SPANS), STORE(F32)}},
    {"layer norm off centre",
     11,
     3072,
     3072,
     300,
     1,
     {LOAD(F32), NUMBER(ROW_LAYER_NORM, 1e-6F), WITH(ROW_MODULATE, ONE_ROW), WITH(ROW_ADD, ONE_ROW),
      STORE(F32)}},
    {"layer norm near epsilon",
     130,
     100,
     100,
     0.01F,
     0.003F,
     {LOAD(F16), NUMBER(ROW_LAYER_NORM, 1e-5F), STORE(F32), NUMBER(ROW_RMS_NORM, 0.5F),
      STORE(BF16)}},
    {"layer norm of spans",
     6,
     1536,
     512,
     1,
     1,
     {LOAD(BF16), NUMBER(ROW_LAYER_NORM, 1e-5F), WITH(ROW_ADD, ROW_SPANS), STORE(F16)}},
    {"longest norm",
     3,
     MAX_ROW_SPAN,
     MAX_ROW_SPAN,
     0,
     1e6F,
     {LOAD(F32), NUMBER(ROW_RMS_NORM, 1e-6F), WITH(ROW_MULTIPLY, ONE_ROW), STORE(F32)}},
    {"after group norm", 1001, 40, 40, 0, 2, AFTER_GROUP_NORM},
    {"after group norm", 101, 96, 96, 0, 2, AFTER_GROUP_NORM},
    {"copy", 5, 1040, 1040, 0, 1, {LOAD(BF16), STORE(F32)}},
    {"saturating",
     2,
     500,
     500,
     0,
     60,
     {LOAD(F32), ACTIVATE(SILU), STORE(F32), NUMBER(ROW_SCALE, -1), ACTIVATE(TANH), STORE(F32)}},
    {"sigmoid", 3, 700, 700, 0, 30, ONLY(SIGMOID)},
    {"GELU", 3, 700, 700, 0, 3, ONLY(GELU)},
    {"GELU far out", 3, 700, 700, 0, 1e20F, ONLY(GELU)},
    {"GELU by tanh", 3, 700, 700, 0, 3, ONLY(TANH_GELU)},
    {"GELU by tanh far out", 3, 700, 700, 0, 1e20F, ONLY(TANH_GELU)},
    {"quick GELU", 3, 700, 700, 0, 5, ONLY(QUICK_GELU)},
    {"affine layer norm", 21, 320, 320, 1, 2, AFFINE_LAYER_NORM},
    {"affine layer norm", 3, 6144, 6144, 1, 2, AFFINE_LAYER_NORM},
    {"norm and halved RoPE", 9, 216, 72, 0, 2, HEAD_NORM(ROW_ROPE_HALVES, F32)},
    {"every element-wise stage",
     2,
     40003,
     40003,
     0,
     2,
     {LOAD(F32), TYPED(ROW_ADD, WHOLE_VIEW, F16), ACTIVATE(SILU), STORE(BF16),
      TYPED(ROW_MULTIPLY, WHOLE, BF16), NUMBER(ROW_SCALE, 0.7F), ACTIVATE(TANH), STORE(F32),
      TYPED(ROW_MODULATE, WHOLE, F16), TYPED(ROW_ADD, ONE_ROW, BF16), NUMBER(ROW_SCALE, -3),
      STORE(F16)}},
    {"element-wise by span",
     5,
     24000,
     24,
     0,
     1,
     {LOAD(F32), WITH(ROW_MULTIPLY, ONE_SPAN), WITH(ROW_ADD, ROW_SPANS), STORE(F32)}},
    {"element-wise by long span",
     2,
     34000,
     17000,
     0,
     1,
     {LOAD(F32), WITH(ROW_ADD, ONE_SPAN), STORE(F32)}},
};

static const pass_case narrow_passes[] = {
    {"fit", 13, 100, 100, 0, 1e7F, {LOAD(F32), DO(ROW_FIT), STORE(F16)}},
    {"fit of zeros", 2, 36, 36, 0, 0, {LOAD(F32), DO(ROW_FIT), STORE(F16)}},
    {"fit of a long row",
     3,
     10240,
     10240,
     0,
     3e5F,
     {LOAD(BF16), WITH(ROW_MULTIPLY, WHOLE), STORE(F32), DO(ROW_FIT), STORE(F16)}},
    {"norm and fit",
     70,
     3840,
     3840,
     0,
     1e6F,
     {LOAD(F32), NUMBER(ROW_RMS_NORM, 1e-5F), WITH(ROW_MODULATE, ONE_ROW), DO(ROW_FIT),
      STORE(F16)}},
    {"unscale", 67, 44, 44, 0, 1e7F, {LOAD(BF16), NUMBER(ROW_UNSCALE, 4096), STORE(F16)}},
};

static matrix random_angles(check *t, int rows, int span) {
    matrix m = random_matrix(t, (shape){TYPE_F32, rows, span, PADDED}, 0, 0);
    for (int row = 0; row < rows; row++)
        for (int col = 0; col < span; col += 2) {
            float angle = 3 * random_bell(&t->random);
            set_element(t, &m, row, col, cosf(angle));
            set_element(t, &m, row, col + 1, sinf(angle));
        }
    return m;
}

static matrix stage_matrix(check *t, const pass_case *c, const stage_case *stage) {
    extent e = stage->extent;
    shape s = {activation_type(t, stage->type), e == ONE_ROW || e == ONE_SPAN ? 1 : c->rows,
               e == ONE_SPAN || e == ROW_SPANS ? c->span : c->cols,
               e == WHOLE_VIEW ? VIEW : PADDED};
    switch (stage->action) {
    case ROW_LOAD:
        return random_matrix(t, s, c->mean, c->deviation);
    case ROW_STORE:
        return blank_matrix(t, s);
    case ROW_ROPE_PAIRS:
    case ROW_ROPE_HALVES:
        return random_angles(t, c->rows, c->span);
    case ROW_FIT:
        return blank_matrix(t, (shape){TYPE_F32, 1, c->rows, SCALE});
    case ROW_UNSCALE:
        return random_matrix(t, (shape){TYPE_F32, 1, 1, SCALE}, stage->number, 0);
    default:
        return e == NONE ? (matrix){0} : random_matrix(t, s, 0, 1);
    }
}

static void add_pass(check *t, const pass_case *c) {
    rows_step r = {.rows = c->rows, .cols = c->cols, .span = c->span};
    // Only the first stage is a load, so a later one is the zeroed end of the list.
    for (int i = 0; i < MAX_ROW_STAGES && (i == 0 || c->stages[i].action != ROW_LOAD); i++) {
        const stage_case *stage = &c->stages[i];
        float number = stage->action == ROW_UNSCALE ? 0 : stage->number;
        r.stages[r.stage_count++] =
            (row_stage){stage->action, number, stage_matrix(t, c, stage), stage->activation};
    }
    add_case(t, (step){.rows = r}, "%s, %dx%d span %d", c->name, c->rows, c->cols, c->span);
}

void rows_cases(check *t) {
    if (t->is_timing) {
        timed_sizes s = sizes_to_time(t);
        const pass_case timed[] = {
            {"between branches", s.tokens, s.width, s.width, 0, 3, BETWEEN_BRANCHES},
            {"norm and paired RoPE", s.tokens, s.width, 128, 0, 2, HEAD_NORM(ROW_ROPE_PAIRS, BF16)},
            {"after group norm", s.side * s.side, 128, 128, 0, 2, AFTER_GROUP_NORM},
            {"after group norm", s.side * s.side / 64, 320, 320, 0, 2, AFTER_GROUP_NORM},
            {"affine layer norm", s.tokens, 640, 640, 0, 2, AFFINE_LAYER_NORM},
            {"affine layer norm", s.tokens / 4, 1280, 1280, 0, 2, AFFINE_LAYER_NORM},
        };
        for (size_t i = 0; i < COUNT(timed); i++)
            add_pass(t, &timed[i]);
        return;
    }
    for (size_t i = 0; i < COUNT(passes); i++)
        add_pass(t, &passes[i]);
    for (size_t i = 0; i < COUNT(narrow_passes) && is_narrow(t); i++)
        add_pass(t, &narrow_passes[i]);
}
