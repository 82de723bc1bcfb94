// The passes of a gated delta net.
#include "device/cuda/launch_tokens.h"

bool has_one_token_each(const abilities *a, const step *s) {
    (void)a;
    return !s->delta.is_one_sequence || s->delta.out.rows == 1;
}

bool has_run_of_tokens(const abilities *a, const step *s) {
    return !has_one_token_each(a, s);
}

static delta_parameters parameters_of(const step *s) {
    const delta_net_step *d = &s->delta;
    delta_parameters p = {.net = *d, .heads = d->out.cols / d->head_size};
    int rows = (int)round_up(d->out.rows, DELTA_CHUNK);
    int64_t stride = type_bytes(TYPE_F16, d->qkv.cols);
    p.filtered = (matrix){s->scratch.at, stride, rows, d->qkv.cols, TYPE_F16};
    p.solved = s->scratch.at + (address)(rows * stride);
    return p;
}

int64_t delta_chunks_scratch(const abilities *a, const step *s) {
    (void)a;
    delta_parameters p = parameters_of(s);
    int64_t chunks = p.filtered.rows / DELTA_CHUNK;
    return p.filtered.rows * p.filtered.stride + chunks * p.heads * (int64_t)sizeof(solved_chunk);
}

void launch_delta_step(launches *list, const step *s) {
    delta_parameters p = parameters_of(s);
    p.has_constant_places = is_constant(list, p.net.places);
    // Two sums of four from each thread, then q, k and v, and the two gates.
    int floats = 2 * 4 * DELTA_THREADS + 3 * p.net.head_size + 2;
    launch_shape shape = {"delta_step",
                          {p.net.out.rows, p.heads},
                          DELTA_THREADS,
                          .shared_bytes = floats * (int)sizeof(float)};
    LAUNCH(list, shape, p, "delta_step_%d", p.net.head_size);
}

// With four columns for each thread.
static launch_shape across_columns(int down, int cols) {
    int threads = threads_for_items(cols / 4, DELTA_THREADS);
    return (launch_shape){"delta_chunks", {down, divide_up(cols / 4, threads)}, .threads = threads};
}

void launch_delta_chunks(launches *list, const step *s) {
    delta_parameters p = parameters_of(s);
    const delta_net_step *d = &p.net;
    launch_shape solve = {"delta_chunks",
                          {p.filtered.rows / DELTA_CHUNK, divide_up(p.heads, SOLVE_WARPS)},
                          32 * SOLVE_WARPS,
                          .shared_bytes = SOLVE_WARPS * sizeof(solve_room)};
    launch_shape scan = {"delta_chunks",
                         {p.heads, d->head_size / SCAN_COLUMNS},
                         SCAN_THREADS,
                         .shared_bytes = SCAN_STAGES * SCAN_STAGE_BYTES(d->head_size)};
    LAUNCH(list, across_columns(p.filtered.rows / FILTER_TOKENS, d->qkv.cols), p, "delta_filter");
    LAUNCH(list, solve, p, "delta_solve");
    LAUNCH(list, scan, p, "delta_scan_%d", d->head_size);
    LAUNCH(list, across_columns(d->out.rows, d->out.cols), p, "delta_finish");
}
