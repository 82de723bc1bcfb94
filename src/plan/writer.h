// For the files that lower nodes: slots, and operands in the form that a kernel wants.
#pragma once

#include "plan/lower.h"

typedef struct {
    value_format as;
    scaled_matrix value;
} conversion;

typedef struct {
    const analysis *a;
    lowering out;
    matrix *row_scales;      // of the nodes that are kept as FORMAT_F16_BY_ROW, by id
    conversion *conversions; // the latest of each node, by id
    int device;              // of the node being lowered
    error *err;
} writer;

matrix work_matrix(writer *w, value_type type, int rows, int cols);
matrix part_of(matrix m, int row, int col, int rows, int cols);
matrix place_of(writer *w, tensor t); // absent for NULL

// The value as its reader wants it. Readers that follow each other share one conversion.
scaled_matrix activation(writer *w, reading r);
scaled_matrix stored_weight(writer *w, tensor t); // absent for NULL
scaled_matrix quantise(writer *w, scaled_matrix in, value_type type);

// Chooses the kernel, unless the step has one, and gives it its scratch.
void emit(writer *w, step s);
step row_pass(int rows, int cols, int span);
void add_stage(step *pass, row_action action, matrix m, float number);
void copy_matrix(writer *w, matrix from, row_action scaling, scaled_matrix to);
void gather_statistics(writer *w, op_kind op, statistics_step statistics);

void lower_product(writer *w, tensor t);
void lower_language_node(writer *w, tensor t);
