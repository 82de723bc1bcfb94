// This tier's rows of the kernel table.
#include "device/cpu/kernels/strips.h"

#define ROW(kind, operation, reads_stored)                                                         \
    .base.name = QUOTE(TIERED(kind)), .base.op = (operation), .base.operand = TYPE_F32,            \
    .base.reads_stored_weights = (reads_stored), .run = run_##kind

const cpu_kernel TIERED(kernels)[] = {
    {ROW(product, OP_PRODUCT, true), .base.folds_terms = true,
     .shared_floats = product_shared_floats},
    {ROW(matvec, OP_MATVEC, true), .accepts = matvec_fits},
    {ROW(convolution, OP_CONVOLUTION, false), .shared_floats = convolution_shared_floats},
    {ROW(filter, OP_FILTER, false)},
    {ROW(merge, OP_MERGE, true)},
    {ROW(rows, OP_ROWS, false)},
    {ROW(attention, OP_ATTENTION, false)},
    {ROW(group_norm, OP_GROUP_NORM, false)},
    {ROW(softmax, OP_SOFTMAX, false)},
    {ROW(transpose, OP_TRANSPOSE, false)},
    {ROW(experts, OP_EXPERTS, true), .shared_floats = experts_shared_floats},
    {ROW(cached_attention, OP_CACHED_ATTENTION, false),
     .shared_floats = cached_attention_shared_floats},
    {ROW(delta_net, OP_DELTA_NET, false)},
    {.run = NULL},
};
