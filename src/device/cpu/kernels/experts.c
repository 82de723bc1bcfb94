// Mixtures of experts, in three passes: route and prepare the rows; make each expert's hidden rows,
// a strip at a time; then take a band of the output through every expert. So no expert's result is
// ever stored, and each row sums its experts in the order of their numbers.
#include <math.h>
#include <omp.h>

#include "device/cpu/kernels/strips.h"

enum {
    BATCH_ROWS = 2048,
    MAX_PAIRS = BATCH_ROWS * MAX_CHOSEN_EXPERTS,
    BAND_STRIPS = 4,
    ROWS_FOR_BANDS = 32, // fewer take narrow bands, which more threads can share
};

// A row and one of its experts.
typedef struct {
    union {
        int expert; // in the order of rows
        int row;    // in the order of experts
    };
    float weight;
} pair;

typedef struct {
    int expert, first_pair, pairs;
} group;

typedef struct {
    float room[STRIP_ROOM];
    float sums[2][MAX_STRIP_ROWS][STRIP];
    int group_count;
    group groups[MAX_EXPERTS];
    _Alignas(CACHE_LINE) float rest[]; // the sorted pairs, then a band of the output
} experts_space;

_Static_assert(sizeof(experts_space) + sizeof(pair[MAX_PAIRS]) +
                       sizeof(float[BATCH_ROWS][BAND_STRIPS][STRIP]) <=
                   sizeof(float[OWN_FLOATS]),
               "it fits the workspace");

typedef struct {
    const experts_step *step;
    const strip_method *first_method, *second_method;
    int first_row, rows;
    int64_t x_bytes, hidden_bytes; // of a prepared row
    int64_t x_start, hidden_start, scratch_bytes;
    uint8_t *scratch; // the routed pairs, x, and a hidden row for each sorted pair
    experts_space *own;
    pair *sorted;
} batch;

static batch lay_out(method_choice *choose_method, const experts_step *e, int first_row) {
    batch b = {.step = e, .first_row = first_row, .rows = MIN(BATCH_ROWS, e->x.rows - first_row)};
    b.first_method = choose_method(e->gate.values.type);
    b.second_method = choose_method(e->down.values.type);
    b.x_bytes = prepared_bytes(b.first_method, e->x.cols);
    b.hidden_bytes = prepared_bytes(b.second_method, e->hidden);
    int64_t pairs = (int64_t)b.rows * e->chosen;
    b.x_start = round_up(pairs * (int64_t)sizeof(pair), CACHE_LINE);
    b.hidden_start = round_up(b.x_start + b.rows * b.x_bytes, CACHE_LINE);
    b.scratch_bytes = b.hidden_start + pairs * b.hidden_bytes;
    return b;
}

int64_t experts_floats_with(method_choice *choose_method, const step *s) {
    return divide_up(lay_out(choose_method, &s->experts, 0).scratch_bytes, sizeof(float));
}

// Keeps the best so far in order; a later expert passes only those with a smaller logit.
static void route_row(const experts_step *e, int row, pair *chosen) {
    const float *logits = row_at(&e->logits, row);
    for (int expert = 0; expert < e->logits.cols; expert++) {
        int place = MIN(expert, e->chosen);
        for (; place > 0 && logits[expert] > chosen[place - 1].weight; place--)
            if (place < e->chosen)
                chosen[place] = chosen[place - 1];
        if (place < e->chosen)
            chosen[place] = (pair){{expert}, logits[expert]};
    }
    float top = chosen[0].weight, total = 0;
    for (int i = 0; i < e->chosen; i++)
        total += chosen[i].weight = expf(chosen[i].weight - top);
    for (int i = 0; i < e->chosen; i++)
        chosen[i].weight /= total;
}

// Each thread sorts for itself, which spares a barrier.
static void sort_pairs(const batch *b) {
    const experts_step *e = b->step;
    const pair *routed = (const pair *)b->scratch;
    int places[MAX_EXPERTS] = {0}, pairs = b->rows * e->chosen;
    for (int i = 0; i < pairs; i++)
        places[routed[i].expert]++;
    b->own->group_count = 0;
    for (int expert = 0, first = 0; expert < e->logits.cols; expert++) {
        int count = places[expert];
        if (count)
            b->own->groups[b->own->group_count++] = (group){expert, first, count};
        places[expert] = first;
        first += count;
    }
    for (int i = 0; i < pairs; i++)
        b->sorted[places[routed[i].expert]++] = (pair){{i / e->chosen}, routed[i].weight};
}

static vec with_bias(const float *sums, const matrix *bias, int expert, int col) {
    return bias->rows ? load(sums) + load_stored(stored_row(bias, expert), col) : load(sums);
}

static vec open_gate(vec g, vec u, float limit) {
    if (!(limit > 0))
        return silu(g) * u;
    g = choose(g > limit, splat(limit), g);
    u = choose(u > limit, splat(limit), larger(splat(-limit), u));
    return (u + 1.0F) * g * sigmoid(g * 1.702F);
}

static uint8_t *hidden_row(const batch *b, int pair_index) {
    return b->scratch + b->hidden_start + pair_index * b->hidden_bytes;
}

static int gate_row_of(const batch *b, int task) {
    int strips = b->step->hidden / STRIP;
    return b->own->groups[task / strips].expert * b->step->pitch + task % strips * STRIP;
}

static void make_hidden(const batch *b, int task, int next_task) {
    const experts_step *e = b->step;
    int strips = e->hidden / STRIP, col = task % strips * STRIP, first = gate_row_of(b, task);
    group g = b->own->groups[task / strips];
    for (int done = 0; done < g.pairs; done += MAX_STRIP_ROWS) {
        const uint8_t *rows[MAX_STRIP_ROWS];
        strip work = {
            .rows = rows, .row_count = MIN(MAX_STRIP_ROWS, g.pairs - done), .room = b->own->room};
        for (int i = 0; i < work.row_count; i++)
            rows[i] = b->scratch + b->x_start + b->sorted[g.first_pair + done + i].row * b->x_bytes;
        work.sums = b->own->sums[0];
        work.next = stored_row(&e->up.values, first);
        multiply_scaled(b->first_method, &work, &e->gate, first);
        work.sums = b->own->sums[1];
        work.next = stored_row(&e->gate.values, gate_row_of(b, next_task));
        multiply_scaled(b->first_method, &work, &e->up, first);

        for (int i = 0; i < work.row_count; i++) {
            float *gate = b->own->sums[0][i], *up = b->own->sums[1][i];
            for (int j = 0; j < STRIP; j += LANES)
                store(gate + j,
                      open_gate(with_bias(gate + j, &e->gate_bias, g.expert, col + j),
                                with_bias(up + j, &e->up_bias, g.expert, col + j), e->limit));
        }
        for (int i = 0; i < work.row_count; i++)
            b->second_method->prepare(e->down.values.type, b->own->sums[0][i], STRIP / RUN,
                                      hidden_row(b, g.first_pair + done + i) +
                                          prepared_bytes(b->second_method, col));
    }
}

typedef struct {
    int first, cols;
    float *sums; // [rows][cols]
} band;

static void add_expert(const batch *b, const band *out, group g, const uint8_t *following) {
    const experts_step *e = b->step;
    for (int done = 0; done < g.pairs; done += MAX_STRIP_ROWS) {
        const uint8_t *rows[MAX_STRIP_ROWS];
        strip work = {.rows = rows,
                      .row_count = MIN(MAX_STRIP_ROWS, g.pairs - done),
                      .sums = b->own->sums[0],
                      .room = b->own->room};
        for (int i = 0; i < work.row_count; i++)
            rows[i] = hidden_row(b, g.first_pair + done + i);
        for (int col = 0; col < out->cols; col += STRIP) {
            int first = g.expert * e->out.cols + out->first + col;
            work.next =
                col + STRIP < out->cols ? stored_row(&e->down.values, first + STRIP) : following;
            multiply_scaled(b->second_method, &work, &e->down, first);
            for (int i = 0; i < work.row_count; i++) {
                pair p = b->sorted[g.first_pair + done + i];
                float *sums = out->sums + p.row * out->cols + col;
                for (int j = 0; j < STRIP; j += LANES) {
                    vec y =
                        with_bias(work.sums[i] + j, &e->down_bias, g.expert, out->first + col + j);
                    store(sums + j, multiply_add(y, splat(p.weight), load(sums + j)));
                }
            }
        }
    }
}

static void finish_row(const experts_step *e, int row, const band *out, const float *sums) {
    vec opening = e->shared_logit.rows ? sigmoid(splat(*row_at(&e->shared_logit, row))) : splat(1);
    for (int i = 0; i < out->cols; i += LANES) {
        int col = out->first + i;
        vec y = load(sums + i);
        if (e->shared.rows)
            y = multiply_add(load(row_at(&e->shared, row) + col), opening, y);
        if (e->residual.rows)
            y += load(row_at(&e->residual, row) + col);
        store(row_at(&e->out, row) + col, y);
    }
}

static void make_band(const batch *b, int first, int cols) {
    const experts_step *e = b->step;
    const experts_space *own = b->own;
    int64_t sorted_floats = (int64_t)b->rows * e->chosen * (int64_t)(sizeof(pair) / sizeof(float));
    band out = {first, cols, b->own->rest + round_up(sorted_floats, LANES)};
    memset(out.sums, 0, sizeof(float) * b->rows * cols);
    for (int i = 0; i < own->group_count; i++) {
        bool is_last = i + 1 == own->group_count;
        int next_col = is_last ? (first + cols) % e->out.cols : first;
        int next_row = own->groups[is_last ? 0 : i + 1].expert * e->out.cols + next_col;
        add_expert(b, &out, own->groups[i], stored_row(&e->down.values, next_row));
    }
    for (int row = 0; row < b->rows; row++)
        finish_row(e, b->first_row + row, &out, out.sums + row * cols);
}

static void run_batch(const batch *b, const workspace *space) {
    const experts_step *e = b->step;
#pragma omp for schedule(static)
    for (int row = 0; row < b->rows; row++) {
        route_row(e, b->first_row + row, (pair *)b->scratch + row * e->chosen);
        prepare_row(b->first_method, e->gate.values.type, &e->x, b->first_row + row, &e->x_norm,
                    b->scratch + b->x_start + row * b->x_bytes);
    }
    sort_pairs(b);

    // The cache foresees a thread's next strip only within a turn, so turns are long.
    int strips = e->hidden / STRIP, tasks = b->own->group_count * strips;
#pragma omp for schedule(dynamic, MIN(strips, parts_needed(tasks, 2 * omp_get_num_threads())))
    for (int task = 0; task < tasks; task++)
        if (!is_stopping(space))
            make_hidden(b, task, MIN(task + 1, tasks - 1));

    int width = b->rows >= ROWS_FOR_BANDS ? BAND_STRIPS * STRIP : STRIP;
#pragma omp for schedule(guided)
    for (int first = 0; first < e->out.cols; first += width)
        if (!is_stopping(space))
            make_band(b, first, MIN(width, e->out.cols - first));
}

void experts_with(method_choice *choose_method, const step *s, const workspace *space) {
    for (int first = 0; first < s->experts.x.rows; first += BATCH_ROWS) {
        batch b = lay_out(choose_method, &s->experts, first);
        b.scratch = (uint8_t *)space->shared;
        b.own = (experts_space *)space->own;
        b.sorted = (pair *)b.own->rest;
        run_batch(&b, space);
    }
}

int64_t experts_shared_floats(const step *s) {
    return experts_floats_with(float_method, s);
}

void run_experts(const step *s, const workspace *space) {
    experts_with(float_method, s, space);
}
