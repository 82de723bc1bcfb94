// The passes of a gated delta net.
#include <string.h>

#include "device/vulkan/launch_sequences.h"
#include "shader_list.h"

bool has_one_token_each(const abilities *a, const step *s) {
    (void)a;
    return !s->delta.is_one_sequence || s->delta.out.rows == 1;
}

bool has_run_of_tokens(const abilities *a, const step *s) {
    return !has_one_token_each(a, s) && takes_head_size(a, s, s->delta.head_size);
}

// See delta.glsl. The scratch holds `filtered` and then `solved`.
typedef struct {
    uint32_t tokens;
    int64_t count, filtered_row_bytes, filtered_bytes, solved_row_bytes;
} chunking;

static int head_count(const delta_net_step *d) {
    return d->out.cols / d->head_size;
}

static chunking chunking_of(const abilities *a, const step *s) {
    int64_t tokens = a->is_software ? MAX(MAX(a->m, a->n), MAX(a->k, 8)) : 32;
    chunking c = {.tokens = (uint32_t)tokens, .count = divide_up(s->delta.out.rows, tokens)};
    c.filtered_row_bytes = type_bytes(TYPE_F16, s->delta.qkv.cols);
    c.filtered_bytes = c.count * tokens * c.filtered_row_bytes;
    c.solved_row_bytes = 2 * (type_bytes(TYPE_F16, tokens * tokens) + type_bytes(TYPE_F32, tokens));
    return c;
}

int64_t delta_chunks_scratch(const abilities *a, const step *s) {
    chunking c = chunking_of(a, s);
    return c.filtered_bytes + c.count * head_count(&s->delta) * c.solved_row_bytes;
}

static void begin_launch(const abilities *a, const step *s, uint32_t threads, launch *out) {
    enum { HEAD_SIZE = 2, CHUNK };
    const delta_net_step *d = &s->delta;
    chunking c = chunking_of(a, s);
    const struct {
        shader_matrix matrices[12];
        int64_t state_offset;
        int32_t numbers[4];
        float epsilon;
    } parameters = {
        {as_shader_matrix(d->qkv), as_shader_matrix(d->z), as_shader_matrix(d->beta),
         as_shader_matrix(d->alpha), as_shader_matrix(d->places), as_shader_matrix(d->taps),
         as_shader_matrix(d->rate), as_shader_matrix(d->alpha_bias),
         as_shader_matrix(d->out_norm.gain), as_shader_matrix(d->out),
         scratch_rows(s, 0, c.filtered_row_bytes),
         scratch_rows(s, c.filtered_bytes, c.solved_row_bytes)},
        d->state_offset,
        {d->out.rows, head_count(d), d->key_heads, d->is_key_cyclic},
        d->out_norm.epsilon,
    };
    SET_PARAMETERS(out, parameters);
    out->key.constants[0] = threads;
    out->key.constants[HEAD_SIZE] = (uint32_t)d->head_size;
    out->key.constants[CHUNK] = c.tokens;
}

int launch_delta_step(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    begin_launch(a, s, 256, out);
    out->groups = (int64_t)s->delta.out.rows * head_count(&s->delta);
    return 1;
}

int launch_delta_chunks(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    enum { RUN = 4, COLS = 4 }; // constants of the filter and of the scan
    const delta_net_step *d = &s->delta;
    chunking c = chunking_of(a, s);
    launch *filter = &out[0], *solve = &out[1], *scan = &out[2], *finish = &out[3];
    uint32_t threads = threads_for(a, 128), run = a->is_software ? 2 : 8;

    begin_launch(a, s, threads, filter);
    filter->key.code = &delta_filter_shader;
    filter->key.constants[RUN] = run;
    filter->groups = c.count * c.tokens / run * divide_up(d->qkv.cols / 4, threads);

    begin_launch(a, s, threads, solve);
    solve->key.code = uses_matrices(s) ? &delta_solve_matrix_shader : &delta_solve_plain_shader;
    solve->groups = c.count * head_count(d);

    uint32_t cols = a->limits.maxComputeSharedMemorySize >= 36 << 10 ? 32 : 16;
    begin_launch(a, s, threads_for(a, uses_matrices(s) ? 256 : 128), scan);
    scan->key.constants[COLS] = cols;
    scan->groups = d->out.cols / cols;

    begin_launch(a, s, threads, finish);
    finish->key.code = &delta_finish_shader;
    finish->groups = divide_up((int64_t)d->out.rows * d->out.cols / 8, threads);

    if (uses_matrices(s)) {
        set_fragment_shape(a, s, solve);
        set_fragment_shape(a, s, scan);
    }
    return 4;
}
