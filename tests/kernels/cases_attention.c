// Cases for attention, and for the steps that stand in for it when a head is too wide.
#include <math.h>

#include "base/float16.h"
#include "check.h"

typedef enum { MILD, SHARP, RISING, NEGATIVE } scores;

static const char *const score_names[] = {"mild", "sharp", "rising", "negative"};

// A mask hides all keys but every 70th from the query's own, and so whole tiles.
typedef enum { UNBIASED, BIAS_BY_HEAD, MASK } bias_kind;

static const char *const bias_names[] = {"", " biased", " masked"};

typedef struct {
    int queries, keys, heads, key_heads, head_size;
    scores scores;
    bool is_causal, has_scale;
    layout layout;
    bias_kind bias;
} attention_case;

// Column 0 of each head adds a term of the case's choosing to each key's score.
static void shape_scores(check *t, const attention_step *a, scores kind) {
    for (int row = 0; row < a->q.rows; row++)
        for (int col = 0; col < a->q.cols; col += a->head_size)
            set_element(t, &a->q, row, col, 1 / a->scale);
    for (int key = 0; key < a->k.rows; key++)
        for (int col = 0; col < a->k.cols; col += a->head_size)
            set_element(t, &a->k, key, col, kind == RISING ? 0.4F * (float)key : -300);
}

// The softmax magnifies a score's error, so a tolerance for rounded queries would hide too much.
static void round_to_bf16(check *t, const matrix *m) {
    for (int row = 0; row < m->rows; row++)
        for (int col = 0; col < m->cols; col++)
            set_element(t, m, row, col, from_bf16(to_bf16(get_element(t, m, row, col))));
}

// The queries are a band of more, so the bias has columns to spare on both sides.
static void add_bias(check *t, attention_step *a, attention_case c) {
    enum { SPARE = 3, PERIOD = 70 };
    int rows = c.bias == MASK ? 1 : c.heads, cols = c.queries + c.keys - 1 + 2 * SPARE;
    a->bias = random_matrix(t, (shape){TYPE_F32, rows, cols, c.layout}, 0, 4);
    a->bias_origin = c.queries - 1 + SPARE;
    for (int col = 0; c.bias == MASK && col < cols; col++)
        if ((col - a->bias_origin) % PERIOD)
            set_element(t, &a->bias, 0, col, -30000);
}

static void add_attention(check *t, attention_case c, int choice) {
    value_type type = t->kernel->operand;
    shape queries = {type, c.queries, c.heads * c.head_size, c.layout};
    shape keys = {type, c.keys, c.key_heads * c.head_size, c.layout};
    bool has_scale = c.has_scale && (!is_narrow(t) || value_operand(t->kernel) == TYPE_F16);

    attention_step a = {.head_size = c.head_size, .is_causal = c.is_causal};
    a.scale = 1 / sqrtf((float)c.head_size);
    a.q = random_matrix(t, queries, 0, c.scores == SHARP ? 12 : 1.5F);
    a.k = random_matrix(t, keys, 0, 1);
    keys.layout = PADDED;
    keys.type = value_operand(t->kernel);
    a.v.values = random_matrix(t, keys, 0, has_scale ? 3000 : 1);
    a.v.scale = random_scale(t, has_scale ? ONE_SCALE : NO_SCALE, 1, 100);
    queries.type = activation_type(t, has_scale ? choice % 2 : choice);
    a.out = blank_matrix(t, queries);
    if (c.scores == RISING || c.scores == NEGATIVE)
        shape_scores(t, &a, c.scores);
    if (c.bias)
        add_bias(t, &a, c);
    if (t->kernel->rounds_to_bf16) {
        round_to_bf16(t, &a.q);
        round_to_bf16(t, &a.k);
    }
    add_case(t, (step){.attention = a}, "%d queries, %d keys, %d/%d heads of %d, %s%s%s%s to %s",
             c.queries, c.keys, c.heads, c.key_heads, c.head_size, score_names[c.scores],
             bias_names[c.bias], c.is_causal ? " causal" : "", has_scale ? " scaled" : "",
             value_types[a.out.type].name);
}

// Z-Image and Krea 2, then SDXL and SD 1.5 at their levels, and T5.
static void time_attention(check *t) {
    timed_sizes s = sizes_to_time(t);
    int heads = s.width / 128, pixels = s.tokens / 64 * 64;
    const struct {
        int queries, keys, heads, key_heads, head_size;
        bias_kind bias;
    } sizes[] = {
        {s.tokens, s.tokens, heads, heads, 128, UNBIASED},
        {s.tokens, s.tokens, 48, 12, 128, UNBIASED},
        {pixels, pixels, 10, 10, 64, UNBIASED},
        {pixels / 4, pixels / 4, 20, 20, 64, UNBIASED},
        {pixels, 77, 10, 10, 64, UNBIASED},
        {pixels / 4, 77, 20, 20, 64, UNBIASED},
        {pixels, pixels, 8, 8, 40, UNBIASED},
        {pixels / 4, pixels / 4, 8, 8, 80, UNBIASED},
        {pixels / 16, pixels / 16, 8, 8, 160, UNBIASED},
        {pixels / 8, pixels / 8, 64, 64, 64, BIAS_BY_HEAD},
    };
    for (size_t i = 0; i < COUNT(sizes); i++)
        add_attention(t,
                      (attention_case){sizes[i].queries, sizes[i].keys, sizes[i].heads,
                                       sizes[i].key_heads, sizes[i].head_size,
                                       .bias = sizes[i].bias},
                      1);
}

void attention_cases(check *t) {
    static const attention_case cases[] = {
        {1, 1, 1, 1, 16, MILD, false, false, PADDED, UNBIASED},
        {5, 1, 2, 1, 128, NEGATIVE, false, true, VIEW, UNBIASED},
        {1, 77, 3, 3, 64, SHARP, false, false, PADDED, UNBIASED},
        {33, 33, 4, 2, 32, MILD, true, true, VIEW, UNBIASED},
        {150, 150, 4, 1, 128, SHARP, true, false, PADDED, UNBIASED},
        {270, 70, 1, 1, 40, MILD, true, false, PADDED, UNBIASED},
        {20, 90, 2, 2, 32, NEGATIVE, true, false, VIEW, UNBIASED},
        {128, 256, 2, 2, 128, MILD, false, true, PADDED, UNBIASED},
        {131, 613, 1, 1, 128, RISING, false, false, VIEW, UNBIASED},
        {300, 300, 1, 1, 64, RISING, true, false, PADDED, UNBIASED},
        {70, 19, 6, 2, 160, SHARP, false, false, PADDED, UNBIASED},
        {37, 333, 2, 2, 64, NEGATIVE, false, false, PADDED, UNBIASED},
        {140, 77, 3, 3, 40, SHARP, false, true, VIEW, UNBIASED},
        {150, 141, 4, 2, 8, MILD, false, false, VIEW, BIAS_BY_HEAD},
        {45, 45, 2, 2, 8, SHARP, true, true, PADDED, BIAS_BY_HEAD},
        {300, 300, 2, 2, 72, MILD, false, false, PADDED, MASK},
        // So few queries and so many keys that a kernel may cut the keys.
        {70, 2300, 4, 2, 64, SHARP, false, true, PADDED, UNBIASED},
        {9, 1130, 7, 1, 128, MILD, false, false, VIEW, UNBIASED},
    };
    if (t->is_timing) {
        time_attention(t);
        return;
    }
    for (int i = 0; i < (int)COUNT(cases); i++)
        add_attention(t, cases[i], i);
    if (takes_long_cases(t))
        add_attention(t, (attention_case){600, 330, 60, 20, 128, RISING, .layout = PADDED}, 1);
    // A software GPU compiles for seconds for each size.
    for (int size = 8; size <= MAX_HEAD_SIZE && !is_software_gpu(t); size += 8)
        add_attention(t, (attention_case){37, 77, 4, 2, size, SHARP, .layout = VIEW}, size / 8);
}

static void add_softmax(check *t, shape s, float mean, float deviation, int choice) {
    unary_step u = {.in.values = random_matrix(t, s, mean, deviation)};
    s.type = activation_type(t, choice);
    u.out = blank_matrix(t, s);
    add_case(t, (step){.unary = u}, "%dx%d around %g to %s", s.rows, s.cols, mean,
             value_types[s.type].name);
}

void softmax_cases(check *t) {
    if (t->is_timing) {
        int side = sizes_to_time(t).side;
        add_softmax(t, (shape){TYPE_F32, side, side * 16, PADDED}, 0, 3, 1);
        return;
    }
    add_softmax(t, (shape){TYPE_F32, 1, 1, PADDED}, 0, 1, 0);
    add_softmax(t, (shape){TYPE_F32, 7, 3, VIEW}, 500, 1, 1);
    add_softmax(t, (shape){TYPE_F32, 131, 100, PADDED}, -500, 2, 2);
    add_softmax(t, (shape){TYPE_F32, 5, 1024, VIEW}, 0, 40, 0);
    add_softmax(t, (shape){TYPE_F32, 2, 70001, PADDED}, 0, 3, 1);
}

static void add_transpose(check *t, int rows, int cols, layout place, int choice) {
    value_type type = narrow_type(t, choice);
    unary_step u = {.in.values = random_matrix(t, (shape){type, rows, cols, place}, 0, 1)};
    u.out = blank_matrix(t, (shape){type, cols, rows, place});
    add_case(t, (step){.unary = u}, "%dx%d %s", rows, cols, value_types[type].name);
}

void transpose_cases(check *t) {
    if (t->is_timing) {
        add_transpose(t, sizes_to_time(t).side * 16, 512, PADDED, 0);
        return;
    }
    add_transpose(t, 1, 1, PADDED, 0);
    add_transpose(t, 3, 100, VIEW, 1);
    add_transpose(t, 133, 12, PADDED, 0);
    add_transpose(t, 128, 64, PADDED, 1);
    add_transpose(t, 301, 267, VIEW, 0);
}
