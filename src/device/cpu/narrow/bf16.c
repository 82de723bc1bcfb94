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

// They are f32 already.
void widen_sums(word *sums, int rows, int width, const row_note *of_rows,
                const row_note *of_lanes) {
    (void)sums, (void)rows, (void)width, (void)of_rows, (void)of_lanes;
}

static void run_bf16_product(const step *s, const workspace *space) {
    blocked_product job = product_job(&s->product);
    multiply_narrow(&job, space);
}

static void run_bf16_convolution(const step *s, const workspace *space) {
    blocked_product job = convolution_job(&s->product);
    multiply_narrow(&job, space);
}

static int64_t bf16_product_floats(const step *s) {
    return narrow_slab_floats(&s->product.x.values);
}

static int64_t bf16_convolution_floats(const step *s) {
    return narrow_slab_floats(&s->product.w.values);
}

static bool product_fits(const step *s) {
    return s->product.x.values.cols <= MAX_NARROW_DEPTH;
}

static bool window_fits(const step *s) {
    int size = s->product.window.size;
    return size * size * round_up(s->product.x.values.cols, MATRIX_PAD) <= MAX_NARROW_DEPTH;
}

const cpu_kernel MULTIPLIED(kernels)[] = {
    {{ROW_BASE(product, OP_PRODUCT), .reads_stored_weights = true},
     run_bf16_product,
     bf16_product_floats,
     product_fits},
    {{ROW_BASE(convolution, OP_CONVOLUTION)},
     run_bf16_convolution,
     bf16_convolution_floats,
     window_fits},
    {{ROW_BASE(attention, OP_ATTENTION)}, run_narrow_attention, narrow_attention_floats, NULL},
    {.run = NULL},
};
