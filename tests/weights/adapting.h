// Adapters on small models, and what they should add, found the plain way.
#pragma once

#include "drafts.h"
#include "weights/adapters.h"

typedef struct {
    int rows, cols;
    double *at;
} matrix;

matrix zeros(int rows, int cols);
matrix matrix_of(const draft_tensor *t);
matrix weight_matrix(const weight *w);
matrix times(matrix a, matrix b);
matrix scaled(matrix a, double factor);
matrix sum(matrix a, matrix b);
matrix elementwise(matrix a, matrix b);
matrix kronecker(matrix a, matrix b);
matrix transposed(matrix a);
matrix rows_from(matrix a, int first, int count);

// Appends the tensor `name`, which holds one F32.
void add_number(draft *d, const char *name, float value);

typedef struct {
    const network *before[ROLE_COUNT], *after[ROLE_COUNT];
    adapted *made;
    error err;
} trial;

// Opens a model. Release it with end_trial.
trial begin_trial(const char *path);
void apply_all(trial *t, const pumice_lora *loras, int count);
void apply(trial *t, const draft *lora, float strength);
void end_trial(trial *t);

// The weight has changed by `want`, to the precision of BF16, and keeps the promises of adapters.h.
void assert_change(const trial *t, network_role role, const char *name, matrix want);
