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
            int col = block->first_lane + lane;
            vec y = load(block->sums[0] + row * block->width + lane) * scale;
            y = activate(p->activation, with_bias(y, &p->term, &p->bias, pixel, col));
            finish_vector(p, y, pixel, col);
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

// Adds the taps of a vector of channels, which are stored side by side, each to its own columns.
static void spread_taps(const filter_step *f, const float *stored, int channels, float scale,
                        float *out) {
    int taps = f->size * f->size, out_size = f->is_phase ? 2 : f->size;
    int padded = f->out.cols / (out_size * out_size), tap = 0;
    vec square[LANES];
    for (int a = 0; a < f->size; a++)
        for (int b = 0; b < f->size; b++, tap++) {
            if (tap % LANES == 0) {
                for (ptrdiff_t i = 0; i < LANES; i++)
                    square[i] = i < channels ? load(stored + i * taps + tap) : splat(0);
                transpose(square);
            }
            ptrdiff_t out_tap = folded_tap(f, a, f->top) * out_size + folded_tap(f, b, f->left);
            float *to = out + out_tap * padded;
            store_up_to(to, load_up_to(to, channels) + square[tap % LANES] * scale, channels);
        }
}

static void filter_row(const filter_step *f, int row, float *decoded) {
    const matrix *in = &f->in.values;
    int taps = f->size * f->size, channels = in->cols / taps;
    float *out = row_at(&f->out, row), scale = scale_of(&f->in, row);
    memset(out, 0, f->out.cols * sizeof *out);
    for (int first = 0; first < channels; first += WHOLE_BLOCKS) {
        int count = MIN(WHOLE_BLOCKS, channels - first);
        decode_weights(in->type, stored_row(in, row) + stored_bytes(in->type, first * taps),
                       decoded, count * taps);
        for (int i = 0; i < count; i += LANES)
            spread_taps(f, decoded + (ptrdiff_t)i * taps, count - i, scale, out + first + i);
    }
}

void run_filter(const step *s, const workspace *space) {
#pragma omp for schedule(static)
    for (int row = 0; row < s->filter.out.rows; row++)
        filter_row(&s->filter, row, space->own);
}
