// Products and convolutions whose f32 operands are rounded to bf16 on the way to the multiplier.
#include "device/cpu/narrow/narrow.h"

row_note narrow_row(wide_row from, float *scratch, word *to, int line_stride) {
    int depth = from.job->packed->values.cols;
    for (int first = 0; first < depth; first += PIECE) {
        int count = MIN(PIECE, depth - first);
        fetch_piece(from, first, count, scratch);
        for (int k = 0; k < count; k += LINE_VALUES, to += line_stride)
            store(to, join_bf16(load(scratch + k), load(scratch + k + LANES)));
    }
    return (row_note){.scale = 1};
}

const cpu_kernel MULTIPLIED(kernels)[] = {
    {{ROW_BASE(product, OP_PRODUCT), .reads_stored_weights = true, .rounds_to_bf16 = true,
      .folds_terms = true},
     run_narrow_product,
     narrow_product_floats,
     narrow_product_fits},
    {{ROW_BASE(convolution, OP_CONVOLUTION), .rounds_to_bf16 = true},
     run_narrow_convolution,
     narrow_convolution_floats,
     narrow_convolution_fits},
    {{ROW_BASE(attention, OP_ATTENTION), .rounds_to_bf16 = true},
     run_narrow_attention,
     narrow_attention_floats,
     NULL},
    {.run = NULL},
};
