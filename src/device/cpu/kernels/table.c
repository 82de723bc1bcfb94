// This tier's rows of the kernel table.
#include "device/cpu/kernels/kernels.h"

#define ROW(kind, operation, reads_stored)                                                         \
    .base = {.name = QUOTE(TIERED(kind)),                                                          \
             .op = (operation),                                                                    \
             .operand = TYPE_F32,                                                                  \
             .reads_stored_weights = (reads_stored)},                                              \
    .run = run_##kind

static bool has_few_rows(const step *s) {
    return s->product.out.rows <= MATVEC_ROWS;
}

const cpu_kernel TIERED(kernels)[] = {
    {ROW(product, OP_PRODUCT, true), .shared_floats = product_shared_floats},
    {ROW(matvec, OP_MATVEC, true), .accepts = has_few_rows},
    {ROW(convolution, OP_CONVOLUTION, false), .shared_floats = convolution_shared_floats},
    {ROW(filter, OP_FILTER, false)},
    {ROW(rows, OP_ROWS, false)},
    {ROW(attention, OP_ATTENTION, false)},
    {ROW(group_norm, OP_GROUP_NORM, false)},
    {ROW(softmax, OP_SOFTMAX, false)},
    {ROW(transpose, OP_TRANSPOSE, false)},
    {.run = NULL},
};
