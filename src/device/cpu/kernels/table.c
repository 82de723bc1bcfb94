// This tier's rows of the kernel table.
#include "device/cpu/kernels/kernels.h"

#define QUOTED(name) #name
#define QUOTE(name) QUOTED(name)
#define NAMED(name) QUOTE(TIERED(name))

const cpu_kernel TIERED(kernels)[KERNELS_PER_TIER] = {
    {{NAMED(product), OP_PRODUCT, TYPE_F32, true}, run_product, product_shared_floats},
    {{NAMED(matvec), OP_MATVEC, TYPE_F32, true}, run_matvec, NULL},
    {{NAMED(convolution), OP_CONVOLUTION, TYPE_F32, false},
     run_convolution,
     convolution_shared_floats},
    {{NAMED(filter), OP_FILTER, TYPE_F32, false}, run_filter, NULL},
    {{NAMED(rows), OP_ROWS, TYPE_F32, false}, run_rows, NULL},
    {{NAMED(attention), OP_ATTENTION, TYPE_F32, false}, run_attention, NULL},
    {{NAMED(group_norm), OP_GROUP_NORM, TYPE_F32, false}, run_group_norm, NULL},
    {{NAMED(softmax), OP_SOFTMAX, TYPE_F32, false}, run_softmax, NULL},
    {{NAMED(transpose), OP_TRANSPOSE, TYPE_F32, false}, run_transpose, NULL},
};
