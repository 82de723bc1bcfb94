// Launches of the kernels that pass over memory once.
#include <string.h>

#include "device/cuda/kernels/passes.h"
#include "device/cuda/kernels/rows.h"
#include "device/cuda/launch_attention.h"

enum { WARP = 32, WARP_ROOM = WARP * sizeof(float) };

static int form_of(const row_stage *stage) {
    if (stage->action == ROW_STORE)
        return ROW_STORE;
    return (int)stage->action + FORM_ACTIVATION * (int)stage->activation +
           (stage->m.rows > 1 ? FORM_BY_ROW : 0) +
           (stage->m.rows && stage->m.type != TYPE_F32 ? FORM_NARROW : 0);
}

static const char *name_of_pass(const rows_step *p) {
#define KNOWN_PASS(name, ...) {#name, {__VA_ARGS__}},
    static const struct {
        const char *name;
        int forms[MAX_ROW_STAGES];
    } known[] = {KNOWN_PASSES(KNOWN_PASS)};
    int forms[MAX_ROW_STAGES] = {0};
    for (int i = 1; i < p->stage_count; i++)
        forms[i - 1] = form_of(&p->stages[i]);
    for (size_t i = 0; i < COUNT(known); i++)
        if (memcmp(known[i].forms, forms, sizeof forms) == 0)
            return known[i].name;
    return "any";
}

void launch_rows(launches *list, const step *s) {
    enum { USUAL_THREADS = 256 };
    const rows_step *r = &s->rows;
    rows_parameters p = {.stage_count = r->stage_count,
                         .rows = r->rows,
                         .spans = r->cols / r->span,
                         .span = r->span,
                         .inverse_span = 1 / (float)r->span};
    bool needs_whole_span = false, turns_halves = false;
    for (int i = 0; i < r->stage_count; i++) {
        const row_stage *stage = &r->stages[i];
        const matrix *m = &stage->m;
        needs_whole_span |= stage->action >= ROW_RMS_NORM && stage->action <= ROW_FIT;
        turns_halves |= stage->action == ROW_ROPE_HALVES;
        p.stages[i] = (pass_stage){m->at,
                                   m->rows > 1 ? (uint32_t)m->stride : 0,
                                   m->cols == r->cols ? (uint32_t)type_bytes(m->type, r->span) : 0,
                                   m->type,
                                   stage->action,
                                   stage->activation,
                                   stage->number};
    }
    int64_t pieces = needs_whole_span ? 1 : divide_up(r->span, USUAL_THREADS * ROW_VALUES);
    int workers = (int)divide_up(r->span, pieces * ROW_VALUES);
    p.quarter = 4 * workers;
    p.half = turns_halves ? r->span / 2 : 2 * p.quarter;
    while (1 << p.team_shift < workers)
        p.team_shift++;
    p.team = workers > WARP ? (int)round_up(workers, WARP) : 1 << p.team_shift;

    int threads = p.team > WARP ? p.team : USUAL_THREADS;
    int64_t blocks = divide_up((int64_t)p.rows * p.spans, threads / p.team);
    launch_shape shape = {"rows", {blocks, pieces}, threads, .shared_bytes = WARP_ROOM};
    LAUNCH(list, shape, p, "rows_%s", workers * ROW_VALUES == r->span ? name_of_pass(r) : "any");
}

// `results` is how many the rows of scratch have room for.
static launch_shape cut_into_bands(statistics_parameters *p, int64_t slices, int64_t results) {
    enum { LEAST_ROWS_OF_A_THREAD = 4 };
    const matrix *x = &p->step.x;
    p->across = (int)divide_up(divide_up(x->cols, 8), slices);
    p->band_rows = (int)round_up(divide_up(x->rows, results),
                                 PASS_THREADS / p->across * LEAST_ROWS_OF_A_THREAD);
    p->bands = (int)divide_up(x->rows, p->band_rows);
    return (launch_shape){"passes", {p->bands, slices}, PASS_THREADS, .shared_bytes = WARP_ROOM};
}

static launch_shape totals(int blocks) {
    return (launch_shape){"passes", {blocks}, STATISTICS_SCRATCH_ROWS, .shared_bytes = WARP_ROOM};
}

void launch_group_norm(launches *list, const step *s) {
    enum { SLICE_COLS = 512 };
    statistics_parameters p = {.step = s->statistics};
    launch_shape shape =
        cut_into_bands(&p, divide_up(p.step.x.cols, SLICE_COLS), STATISTICS_SCRATCH_ROWS / 2);
    shape.shared_bytes = 2 * PASS_THREADS * 8 * sizeof(float);
    LAUNCH(list, shape, p, "group_sums");
    LAUNCH(list, totals(p.step.groups), p, "group_totals");
}

void launch_peak(launches *list, const step *s) {
    statistics_parameters p = {.step = s->statistics};
    int64_t slices = divide_up(p.step.x.cols, 8 * PASS_THREADS);
    if (slices > STATISTICS_SCRATCH_ROWS) {
        fail(list->err, "a matrix of %d columns is too wide to measure", p.step.x.cols);
        return;
    }
    launch_shape shape = cut_into_bands(&p, slices, STATISTICS_SCRATCH_ROWS / slices);
    LAUNCH(list, shape, p, "peak_of_bands");
    p.bands *= (int)slices;
    LAUNCH(list, totals(1), p, "peak_total");
}

void launch_softmax(launches *list, const step *s) {
    const matrix *out = &s->unary.out;
    int threads = (int)round_up(divide_up(out->cols, 4 * SOFTMAX_QUADS), WARP);
    launch_shape shape = {
        "passes", {out->rows}, MIN(threads, SOFTMAX_THREADS), .shared_bytes = WARP_ROOM};
    LAUNCH(list, shape, s->unary, "softmax");
}

void launch_transpose(launches *list, const step *s) {
    const matrix *out = &s->unary.out;
    int64_t squares = divide_up(out->rows, TRANSPOSE_SIDE) * divide_up(out->cols, TRANSPOSE_SIDE);
    launch_shape shape = {"passes",
                          {squares},
                          PASS_THREADS,
                          .shared_bytes = TRANSPOSE_SIDE * (TRANSPOSE_SIDE + 1) * sizeof(uint32_t)};
    LAUNCH(list, shape, s->unary, "transpose");
}
