#include "adapting.h"

#include <math.h>
#include <string.h>

#define AT(m, i, j) (m).at[(i) * (m).cols + (j)]

matrix zeros(int rows, int cols) {
    buffer room = {0};
    put(&room, NULL, (size_t)rows * (size_t)cols * sizeof(double));
    return (matrix){rows, cols, (double *)room.bytes};
}

matrix weight_matrix(const weight *w) {
    const float *values = values_of(w);
    matrix m = zeros(w->rows, w->cols);
    for (int i = 0; i < w->rows * w->cols; i++)
        m.at[i] = values[i];
    return m;
}

matrix matrix_of(const draft_tensor *t) {
    weight w = {.rows = t->rank > 1 ? (int)t->shape[0] : 1, .cols = 1, .bytes = t->bytes};
    for (int i = t->rank > 1; i < t->rank; i++)
        w.cols *= (int)t->shape[i];
    assert_true(type_by_name(t->type, &w.type));
    return weight_matrix(&w);
}

matrix times(matrix a, matrix b) {
    assert_int_equal(a.cols, b.rows);
    matrix m = zeros(a.rows, b.cols);
    for (int i = 0; i < m.rows; i++)
        for (int j = 0; j < m.cols; j++)
            for (int k = 0; k < a.cols; k++)
                AT(m, i, j) += AT(a, i, k) * AT(b, k, j);
    return m;
}

matrix scaled(matrix a, double factor) {
    matrix m = zeros(a.rows, a.cols);
    for (int i = 0; i < a.rows * a.cols; i++)
        m.at[i] = a.at[i] * factor;
    return m;
}

matrix sum(matrix a, matrix b) {
    matrix m = scaled(a, 1);
    for (int i = 0; i < a.rows * a.cols; i++)
        m.at[i] += b.at[i];
    return m;
}

matrix elementwise(matrix a, matrix b) {
    matrix m = scaled(a, 1);
    for (int i = 0; i < a.rows * a.cols; i++)
        m.at[i] *= b.at[i];
    return m;
}

matrix kronecker(matrix a, matrix b) {
    matrix m = zeros(a.rows * b.rows, a.cols * b.cols);
    for (int i = 0; i < a.rows; i++)
        for (int j = 0; j < a.cols; j++)
            for (int k = 0; k < b.rows; k++)
                for (int l = 0; l < b.cols; l++)
                    AT(m, i * b.rows + k, j * b.cols + l) = AT(a, i, j) * AT(b, k, l);
    return m;
}

matrix transposed(matrix a) {
    matrix m = zeros(a.cols, a.rows);
    for (int i = 0; i < a.rows; i++)
        for (int j = 0; j < a.cols; j++)
            AT(m, j, i) = AT(a, i, j);
    return m;
}

matrix rows_from(matrix a, int first, int count) {
    return (matrix){count, a.cols, a.at + first * a.cols};
}

void add_number(draft *d, const char *name, float value) {
    memcpy(add(d, "", text("%s F32 -", name))->bytes, &value, sizeof value);
}

trial begin_trial(const char *path) {
    trial t = {0};
    const checkpoint *file = must_open(path);
    for (network_role role = 0; role < ROLE_COUNT; role++)
        t.before[role] = checkpoint_network(file, role, &t.err);
    assert_string_equal(t.err.message, "");
    return t;
}

void apply_all(trial *t, const pumice_lora *loras, int count) {
    end_trial(t);
    t->err = (error){0};
    t->made = adapted_create(t->before, loras, count, &t->err);
    assert_int_equal(!t->made, failed(&t->err));
    for (network_role role = 0; role < ROLE_COUNT; role++)
        t->after[role] = t->made ? adapted_network(t->made, role) : NULL;
}

void apply(trial *t, const draft *lora, float strength) {
    apply_all(t, &(pumice_lora){save("lora", as_safetensors(lora)), strength}, 1);
}

void end_trial(trial *t) {
    adapted_free(t->made);
    t->made = NULL;
}

static void assert_sound(const network *net, const weight *w) {
    for (const weight_delta *d = w->delta; d; d = d->next) {
        assert_true(w->rows > 1 && w->cols > 1);
        const weight *factors[] = {d->a, d->b, d->c, d->d};
        for (size_t i = 0; i < COUNT(factors) && factors[i]; i++) {
            assert_ptr_equal(network_weight(net, factors[i]->name), factors[i]);
            assert_true(factors[i]->type == TYPE_BF16 && !factors[i]->scales && !factors[i]->delta);
        }
        if (d->kind == DELTA_LOW_RANK)
            assert_true(d == w->delta && d->a && d->b && d->a->cols % RANK_MULTIPLE == 0 &&
                        d->b->rank == w->rank);
    }
}

void assert_change(const trial *t, network_role role, const char *name, matrix want) {
    assert_string_equal(t->err.message, "");
    const weight *w = must_find(t->after[role], name);
    assert_sound(t->after[role], w);
    assert_int_equal(want.rows * want.cols, w->rows * w->cols);
    const float *before = values_of(must_find(t->before[role], name)), *after = values_of(w);
    double wrong = 0, whole = 0;
    for (int i = 0; i < w->rows * w->cols; i++) {
        wrong += pow((double)after[i] - before[i] - want.at[i], 2);
        whole += pow(want.at[i], 2);
    }
    if (!(sqrt(wrong) <= 0.02 * sqrt(whole)))
        assert_string_equal(text("%s is off by %g of %g", name, sqrt(wrong), sqrt(whole)), "");
}
