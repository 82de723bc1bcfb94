// Convolution as a product whose rows are gathered from under the window, and its filters.
#include "device/cpu/kernels/blocked.h"

static void gather_window(const product_step *p, int source, int point, int first, int count,
                          float *to) {
    (void)source;
    const window *v = &p->window;
    int channels = p->x.values.cols, padded = (int)round_up(channels, MATRIX_PAD);
    int top = point / v->grid_width * v->stride - v->pad_top;
    int left = point % v->grid_width * v->stride - v->pad_left;
    int tap = first / padded, channel = first % padded, a = tap / v->size, b = tap % v->size;
    while (count > 0) {
        int run = MIN(count, padded - channel), y = top + a, x = left + b;
        if (y >= 0 && y < v->height && x >= 0 && x < v->width)
            copy_padded(to, row_at(&p->x.values, y * v->width + x) + channel,
                        MIN(run, channels - channel), run);
        else
            copy_padded(to, NULL, 0, run);
        to += run;
        count -= run;
        channel = 0;
        if (++b == v->size)
            b = 0, a++;
    }
}

static void finish_convolution(const product_step *p, const block_sums *block) {
    const window *v = &p->window;
    float scale = scale_of(&p->x, 0);
    int i = block->first_row / v->grid_width, j = block->first_row % v->grid_width;
    for (int row = 0; row < block->rows; row++) {
        int pixel =
            ((i * v->out_step + v->out_top) * v->grid_width + j) * v->out_step + v->out_left;
        for (int lane = 0; lane < block->width; lane += LANES) {
            vec y = load(block->sums[0] + row * block->width + lane) * scale;
            finish_vector(p, y, pixel, block->first_lane + lane);
        }
        if (++j == v->grid_width)
            j = 0, i++;
    }
}

int64_t convolution_shared_floats(const step *s) {
    return slab_floats(&s->product.w.values);
}

blocked_product convolution_job(const product_step *p) {
    int points = p->window.grid_height * p->window.grid_width;
    return (blocked_product){p, &p->w, points, 1, gather_window, NULL, finish_convolution};
}

void run_convolution(const step *s, const workspace *space) {
    blocked_product job = convolution_job(&s->product);
    multiply_blocked(&job, space);
}

static int folded_tap(const filter_step *f, int stored, int phase) {
    return f->is_phase ? (stored + 1 + phase) / 2 - phase : stored;
}

static void filter_row(const filter_step *f, int row, float *decoded) {
    const matrix *in = &f->in.values;
    int out_size = f->is_phase ? 2 : f->size, padded = f->out.cols / (out_size * out_size);
    float *out = row_at(&f->out, row), scale = scale_of(&f->in, row);
    memset(out, 0, f->out.cols * sizeof *out);
    int channel = 0, a = 0, b = 0;
    for (int first = 0; first < in->cols; first += WHOLE_BLOCKS) {
        int count = MIN(WHOLE_BLOCKS, in->cols - first);
        decode_weights(in->type, stored_row(in, row) + type_bytes(in->type, first), decoded, count);
        for (int i = 0; i < count; i++) {
            int tap = folded_tap(f, a, f->top) * out_size + folded_tap(f, b, f->left);
            out[tap * padded + channel] += decoded[i] * scale;
            if (++b == f->size)
                b = 0, a++;
            if (a == f->size)
                a = 0, channel++;
        }
    }
}

void run_filter(const step *s, const workspace *space) {
#pragma omp for schedule(static)
    for (int row = 0; row < s->filter.out.rows; row++)
        filter_row(&s->filter, row, space->own);
}
