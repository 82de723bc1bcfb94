// Parameters of the kernels that pass over memory once.
#include <string.h>

#include "device/vulkan/launch.h"

enum { THREADS = 256 };

typedef struct {
    shader_matrix source, scale, result, result_scale;
    int32_t rows, cols;
    int32_t size, is_phase, top, left; // of a filter
} unary_parameters;

static int launch_unary(unary_step p, const filter_step *filter, launch *out) {
    scaled_matrix in = p.in;
    unary_parameters parameters = {as_shader_matrix(in.values),
                                   as_shader_scale(in.scale),
                                   as_shader_matrix(p.out),
                                   as_shader_scale(p.out_scale),
                                   in.values.rows,
                                   .cols = in.values.cols};
    if (filter) {
        parameters.cols /= filter->size * filter->size;
        parameters.size = filter->size;
        parameters.is_phase = filter->is_phase;
        parameters.top = filter->top;
        parameters.left = filter->left;
    }
    SET_PARAMETERS(out, parameters);
    out->key.constants[0] = THREADS;
    out->groups = in.values.rows;
    return 1;
}

int launch_decode(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    set_stored_type(s->unary.in.values, out);
    return launch_unary(s->unary, NULL, out);
}

int launch_quantise(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    enum { TEAM = 4, VALUES_OF_A_THREAD = 64 };
    uint32_t team = 4;
    while (team * VALUES_OF_A_THREAD < (uint32_t)s->unary.out.cols)
        team *= 2;
    set_stored_type(s->unary.in.values, out);
    launch_unary(s->unary, NULL, out);
    out->key.constants[TEAM] = team;
    out->groups = divide_up(s->unary.out.rows, THREADS / team);
    return 1;
}

int launch_filter(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    const filter_step *f = &s->filter;
    int taps = f->size * f->size, channels_at_once = THREADS / taps * 8;
    set_stored_type(f->in.values, out);
    launch_unary((unary_step){f->in, .out = f->out}, f, out);
    out->groups *= divide_up(f->in.values.cols / taps, channels_at_once);
    return 1;
}

int launch_softmax(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    return launch_unary(s->unary, NULL, out);
}

int launch_transpose(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    launch_unary(s->unary, NULL, out);
    out->groups =
        divide_up(divide_up(s->unary.out.rows, 4) * divide_up(s->unary.out.cols, 4), THREADS);
    return 1;
}

static bool has_action(const rows_step *p, row_action first, row_action last) {
    for (int i = 0; i < p->stage_count; i++)
        if (p->stages[i].action >= first && p->stages[i].action <= last)
            return true;
    return false;
}

int launch_rows(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    enum { TEAM = 2, CHUNKS, HALVES, FIRST_STAGE, CHUNKS_WANTED = 4, ONE_SPAN_WIDE = 256 };
    const rows_step *p = &s->rows;
    uint32_t *constants = out->key.constants;
    // A long row that no stage needs whole is cut into pieces.
    bool is_cut = p->span == p->cols && !has_action(p, ROW_RMS_NORM, ROW_FIT);
    int span = is_cut ? MIN(p->cols, THREADS * CHUNKS_WANTED * 4) : p->span;
    int halves = has_action(p, ROW_ROPE_HALVES, ROW_ROPE_HALVES) ? 2 : 1, team = 1;
    while (team < THREADS && team * CHUNKS_WANTED * 4 < span)
        team *= 2;
    constants[0] = THREADS;
    constants[TEAM] = (uint32_t)team;
    constants[CHUNKS] = (uint32_t)(divide_up(span / halves, team * 4) * halves);
    constants[HALVES] = (uint32_t)halves;

    struct {
        struct {
            address at;
            uint32_t stride;
            float number;
        } stages[MAX_ROW_STAGES];
        int32_t rows, cols, span, spans_in_row;
    } parameters = {.rows = p->rows, p->cols, span, (int32_t)divide_up(p->cols, span)};
    for (int i = 0; i < p->stage_count; i++) {
        const row_stage *stage = &p->stages[i];
        parameters.stages[i].at = stage->m.at;
        parameters.stages[i].stride = stage->m.rows > 1 ? (uint32_t)stage->m.stride : 0;
        parameters.stages[i].number = stage->number;
        bool is_one_span_wide = stage->m.rows && stage->m.cols != p->cols;
        constants[FIRST_STAGE + i] = 1 + stage->action + 16 * stage->m.type +
                                     ONE_SPAN_WIDE * is_one_span_wide + 512 * stage->activation;
    }
    SET_PARAMETERS(out, parameters);
    out->groups = divide_up((int64_t)p->rows * parameters.spans_in_row, THREADS / team);
    return 1;
}

static int launch_statistics(const statistics_step *p, int least_block_rows, int groups_across,
                             int totals, launch out[MAX_PASSES]) {
    enum { IS_TOTAL = 2, X_TYPE };
    int block_rows = (int)MAX(divide_up(p->x.rows, STATISTICS_SCRATCH_ROWS / 2), least_block_rows);
    int blocks = (int)divide_up(p->x.rows, block_rows);
    const struct {
        shader_matrix matrices[6];
        int32_t numbers[6];
        float epsilon;
    } parameters = {
        {as_shader_matrix(p->x), as_shader_matrix(p->gamma), as_shader_matrix(p->beta),
         as_shader_matrix(p->out), as_shader_matrix(p->scratch), as_shader_matrix(p->earlier)},
        {p->x.rows, p->x.cols, blocks, block_rows, p->groups, p->earlier_rows},
        p->epsilon,
    };
    for (uint32_t pass = 0; pass < 2; pass++) {
        SET_PARAMETERS(&out[pass], parameters);
        out[pass].key.constants[0] = THREADS;
        out[pass].key.constants[IS_TOTAL] = pass;
        out[pass].key.constants[X_TYPE] = p->x.type;
        out[pass].groups = pass ? totals : (int64_t)blocks * groups_across;
    }
    return 2;
}

int launch_group_norm(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    const statistics_step *p = &s->statistics;
    return launch_statistics(p, 64, (int)divide_up(p->x.cols, 128), p->groups, out);
}

int launch_peak(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    return launch_statistics(&s->statistics, (int)divide_up(4096, s->statistics.x.cols), 1, 1, out);
}
