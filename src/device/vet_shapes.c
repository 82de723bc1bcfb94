// From a step to its trial. Sizes shrink, but stay on their side of the bounds by which back ends
// choose their code, so that a trial needs no pipeline that the step does not.
#include <math.h>

#include "device/vet.h"

// More than one tile of 64, and a ragged one.
enum { FEW_ROWS = 70, FEW_OUTPUTS = 72, MOST_ROWS = 8 * FEW_ROWS };

// Whole blocks of every weight type, and whole tiles of every depth.
enum { DEPTH_UNIT = 256, CHANNEL_UNIT = 64 };

enum { VALUES_OF_A_PASS = 8192, ALIGNMENT = 256 };

static int shorter(int length, int unit) {
    return MIN(length, unit + length % unit);
}

// For a pass, whose rows do not meet.
static int rows_of_pass(int rows, int cols, int limit) {
    return MIN(rows, MAX(3, MIN(limit, VALUES_OF_A_PASS / cols * limit / FEW_ROWS)));
}

// An absent matrix stays absent, and a stored one that keeps its columns stays without padding.
static void resize(matrix *m, int rows, int cols) {
    if (!m->rows)
        return;
    matrix resized = activation_matrix(0, m->type, rows, cols);
    if (cols == m->cols && m->stride == type_bytes(m->type, cols))
        resized.stride = m->stride;
    *m = resized;
}

static void resize_rows(matrix *const *matrices, size_t count, int rows) {
    for (size_t i = 0; i < count; i++)
        resize(matrices[i], rows, matrices[i]->cols);
}

static size_t place_of(const trial *t, const matrix *m) {
    return (size_t)((const char *)m - (const char *)&t->s);
}

static filling *fill_with(trial *t, const matrix *m, float size) {
    filling *added = &t->fillings[t->filling_count++];
    *added = (filling){.place = place_of(t, m), .size = size};
    return added;
}

static void resize_scaled(trial *t, scaled_matrix *m, int rows, int cols, float size) {
    resize(&m->values, rows, cols);
    resize(&m->scale, 1, m->scale.cols > 1 ? rows : 1);
    fill_with(t, &m->values, size)->has_scale = m->scale.rows > 0;
}

// Such weights keep the size of what they multiply.
static void resize_weights(trial *t, scaled_matrix *m, int rows, int cols) {
    resize_scaled(t, m, rows, cols, 1 / sqrtf((float)cols));
}

static void shrink_term(trial *t, product_term *term, int rows, int cols) {
    int rank = term->w.values.cols;
    resize_scaled(t, &term->x, rows, rank ? rank : cols, 1);
    resize_weights(t, &term->w, cols, MAX(rank, 1));
}

static void shrink_outputs(trial *t, int rows, int depth) {
    product_step *p = &t->s.product;
    int cols = MAX(MATRIX_PAD, MIN(p->out.cols, FEW_OUTPUTS));
    resize_weights(t, &p->w, cols, depth);
    resize_weights(t, &p->up, cols, depth);
    shrink_term(t, &p->term, rows, cols);
    shrink_term(t, &p->up_term, rows, cols);
    resize(&p->bias, 1, cols);
    resize(&p->up_bias, 1, cols);
    resize(&p->gate, p->gate.rows > 1 ? rows : 1, cols);
    resize(&p->residual, p->residual.rows > 1 ? rows : 1, cols);
    resize(&p->out, rows, cols);
}

static void shrink_product(trial *t, int limit) {
    product_step *p = &t->s.product;
    int rows = MIN(p->out.rows, limit), depth = p->x.values.cols;
    depth = t->s.op == OP_MATVEC ? depth : shorter(depth, DEPTH_UNIT);
    resize_scaled(t, &p->x, rows, depth, 1);
    shrink_outputs(t, rows, depth);
}

static void shrink_convolution(trial *t, int limit) {
    product_step *p = &t->s.product;
    window *view = &p->window;
    if (view->grid_height * view->grid_width > limit) {
        view->grid_width = 9;
        view->grid_height = (int)divide_up(limit, view->grid_width);
    }
    view->height = view->grid_height * view->stride;
    view->width = view->grid_width * view->stride;
    view->pad_top = view->pad_left = view->size / 2;
    int channels = shorter(p->x.values.cols, CHANNEL_UNIT);
    resize_scaled(t, &p->x, view->height * view->width, channels, 1);
    shrink_outputs(t, view->grid_height * view->grid_width * view->out_step * view->out_step,
                   view->size * view->size * (int)round_up(channels, MATRIX_PAD));
}

static void shrink_unary(trial *t, int limit) {
    unary_step *u = &t->s.unary;
    int cols = u->in.values.cols;
    cols = t->s.op == OP_SOFTMAX ? shorter(cols, VALUES_OF_A_PASS) : cols;
    int rows = rows_of_pass(u->in.values.rows, cols, limit);
    resize_scaled(t, &u->in, rows, cols, 1);
    resize(&u->out, rows, cols);
    resize(&u->out_scale, 1, rows);
}

static void shrink_transpose(trial *t, int limit) {
    unary_step *u = &t->s.unary;
    int down = MIN(u->out.rows, limit), across = MIN(u->out.cols, FEW_OUTPUTS + 1);
    resize(&u->in.values, across, down);
    resize(&u->out, down, across);
}

static void shrink_filter(trial *t, int limit) {
    filter_step *f = &t->s.filter;
    int rows = rows_of_pass(f->out.rows, f->out.cols, limit);
    resize_scaled(t, &f->in, rows, f->in.values.cols, 1);
    resize(&f->out, rows, f->out.cols);
}

static void shrink_merge(trial *t, int limit) {
    merge_step *m = &t->s.merge;
    int cols = m->out.cols, rows = rows_of_pass(m->out.rows, cols, limit);
    resize_scaled(t, &m->in, rows, cols, 1);
    resize(&m->out, rows, cols);
    m->first_row = 0;
    if (m->c.rows) {
        resize(&m->a, rows, m->a.cols);
        resize(&m->c, rows, m->c.cols);
        fill_with(t, &m->a, 1 / sqrtf((float)m->a.cols));
        fill_with(t, &m->c, 1 / sqrtf((float)m->c.cols));
    } else {
        resize(&m->a, 2, m->a.cols);
        resize(&m->b, m->a.rows ? (rows + 1) / 2 : rows, m->b.cols);
    }
}

static void shrink_rows(trial *t, int limit) {
    rows_step *r = &t->s.rows;
    int span = shorter(r->span, MAX_ROW_SPAN), cols = MIN(r->cols / r->span, 3) * span;
    int rows = rows_of_pass(r->rows, cols, limit);
    for (row_stage *stage = r->stages; stage < r->stages + r->stage_count; stage++) {
        matrix *m = &stage->m;
        if (stage->action == ROW_FIT)
            resize(m, 1, rows);
        else if (stage->action == ROW_UNSCALE)
            fill_with(t, m, 0.25F)->is_constant = true;
        else if (stage->action == ROW_SCALE)
            stage->number = 0.75F;
        else
            resize(m, m->rows == 1 ? 1 : rows, m->cols == r->cols ? cols : span);
    }
    r->rows = rows;
    r->cols = cols;
    r->span = span;
}

static void shrink_attention(trial *t, int limit) {
    attention_step *a = &t->s.attention;
    int key_cols = MIN(a->k.cols, 2 * a->head_size), cols = a->q.cols / a->k.cols * key_cols;
    int queries = MIN(a->q.rows, limit), keys = MIN(a->k.rows, limit);
    resize(&a->q, queries, cols);
    resize(&a->k, keys, key_cols);
    resize_scaled(t, &a->v, keys, key_cols, 1);
    resize(&a->out, queries, cols);
    resize(&a->bias, MIN(a->bias.rows, cols / a->head_size), queries + keys - 1);
    a->bias_origin = queries - 1;
    a->scale = 1 / sqrtf((float)a->head_size);
}

static void shrink_statistics(trial *t, int limit) {
    statistics_step *p = &t->s.statistics;
    int cols = t->s.op == OP_PEAK ? shorter(p->x.cols, DEPTH_UNIT) : p->x.cols;
    resize(&p->x, MIN(p->x.rows, limit), cols);
    resize(&p->scratch, STATISTICS_SCRATCH_ROWS, cols);
    fill_with(t, &p->earlier, 0.5F)->is_constant = true;
    p->earlier_rows = MIN(p->earlier_rows, limit);
}

static void shrink_experts(trial *t, int limit) {
    experts_step *e = &t->s.experts;
    int rows = MIN(e->out.rows, limit), count = MIN(e->logits.cols, e->chosen + 3);
    int depth = shorter(e->x.cols, DEPTH_UNIT), cols = shorter(e->out.cols, DEPTH_UNIT);
    e->hidden = e->pitch = shorter(e->hidden, DEPTH_UNIT);
    resize(&e->x, rows, depth);
    resize(&e->x_norm.gain, 1, depth);
    resize(&e->logits, rows, count);
    resize_weights(t, &e->gate, count * e->hidden, depth);
    resize_weights(t, &e->up, count * e->hidden, depth);
    resize_weights(t, &e->down, count * cols, e->hidden);
    resize(&e->gate_bias, count, e->hidden);
    resize(&e->up_bias, count, e->hidden);
    resize(&e->down_bias, count, cols);
    resize(&e->shared, rows, cols);
    resize(&e->shared_logit, rows, 1);
    resize(&e->residual, rows, cols);
    resize(&e->out, rows, cols);
    // What is only added must not drown the experts.
    fill_with(t, &e->shared, 0.25F);
    fill_with(t, &e->residual, 0.25F);
}

static void add_history(trial *t, value_type type, int64_t bytes, int sequences) {
    int cols = (int)(round_up(bytes, ALIGNMENT) / type_bytes(type, 1));
    t->history = activation_matrix(0, type, MIN(sequences, TRIAL_SEQUENCES), cols);
    t->page_table = activation_matrix(0, TYPE_F32, t->history.rows, MATRIX_PAD);
}

static void shrink_cached_attention(trial *t, int limit) {
    cached_attention_step *c = &t->s.cached;
    matrix *const by_token[] = {&c->q, &c->k, &c->v, &c->angles, &c->places, &c->out};
    resize_rows(by_token, COUNT(by_token), MIN(c->out.rows, limit));
    fill_with(t, &c->angles, sqrtf(0.5F));
    c->scale = 1 / sqrtf((float)c->head_size);
    c->page_offset = 0;
    add_history(t, TYPE_F16, cache_bytes(c->cache_type, c->k.cols),
                c->is_one_sequence ? 1 : c->out.rows);
}

static void shrink_delta_net(trial *t, int limit) {
    delta_net_step *d = &t->s.delta;
    matrix *const by_token[] = {&d->qkv, &d->z, &d->beta, &d->alpha, &d->places, &d->out};
    resize_rows(by_token, COUNT(by_token), MIN(d->out.rows, limit));
    fill_with(t, &d->rate, -0.1F)->is_constant = true; // a state must fade, not grow
    d->state_offset = 0;
    add_history(t, TYPE_F32, delta_state_bytes(d->head_size, d->out.cols, d->qkv.cols),
                d->is_one_sequence ? 1 : d->out.rows);
}

// `limit` is the most rows to keep.
static void (*const shrinkers[OP_COUNT])(trial *t, int limit) = {
    [OP_PRODUCT] = shrink_product,
    [OP_MATVEC] = shrink_product,
    [OP_CONVOLUTION] = shrink_convolution,
    [OP_DECODE] = shrink_unary,
    [OP_QUANTISE] = shrink_unary,
    [OP_FILTER] = shrink_filter,
    [OP_MERGE] = shrink_merge,
    [OP_ROWS] = shrink_rows,
    [OP_ATTENTION] = shrink_attention,
    [OP_GROUP_NORM] = shrink_statistics,
    [OP_PEAK] = shrink_statistics,
    [OP_SOFTMAX] = shrink_unary,
    [OP_TRANSPOSE] = shrink_transpose,
    [OP_EXPERTS] = shrink_experts,
    [OP_CACHED_ATTENTION] = shrink_cached_attention,
    [OP_DELTA_NET] = shrink_delta_net,
};

bool trial_of(const device *dev, const step *s, trial *t) {
    for (int limit = FEW_ROWS; shrinkers[s->op] && limit <= MOST_ROWS; limit *= 2) {
        *t = (trial){.s = *s};
        shrinkers[s->op](t, limit);
        if (dev->backend->accepts(dev, s->kernel, &t->s)) {
            trial_lay_out(t, dev);
            return true;
        }
    }
    return false;
}

filling trial_filling(const trial *t, const matrix *m) {
    for (int i = 0; i < t->filling_count; i++)
        if (t->fillings[i].place == place_of(t, m))
            return t->fillings[i];
    return (filling){.place = place_of(t, m), .size = 1};
}

bool trial_is_scratch(const trial *t, const matrix *m) {
    bool has_statistics = t->s.op == OP_GROUP_NORM || t->s.op == OP_PEAK;
    return m == &t->s.scratch || (has_statistics && m == &t->s.statistics.scratch);
}

static void append(trial *t, matrix *m) {
    resize(m, m->rows, m->cols);
    m->at = (address)t->bytes;
    t->bytes += round_up(m->rows * m->stride, ALIGNMENT);
}

void trial_lay_out(trial *t, const device *dev) {
    int64_t scratch = t->s.kernel ? device_scratch_bytes(dev, &t->s) : 0;
    t->s.scratch = activation_matrix(0, TYPE_F32, (int)divide_up(scratch, ALIGNMENT),
                                     ALIGNMENT / sizeof(float));
    t->bytes = 0;
    append(t, &t->history);
    append(t, &t->page_table);
    step_matrices list = matrices_of(&t->s);
    for (int i = 0; i < list.count; i++)
        if (!trial_is_scratch(t, list.items[i].m))
            append(t, list.items[i].m);
    t->data_bytes = t->bytes;
    for (int i = 0; i < list.count; i++)
        if (trial_is_scratch(t, list.items[i].m))
            append(t, list.items[i].m);
}

// FNV-1a, a word at a time.
static void mix(uint64_t *hash, int64_t word) {
    *hash = (*hash ^ (uint64_t)word) * 0x100000001B3;
    *hash ^= *hash >> 32;
}

// Prompts of nearly the same length share their trials.
static int size_class(int size) {
    int rank = MIN(size, MATVEC_ROWS);
    for (int bound = MATVEC_ROWS; bound < size; bound *= 2)
        rank++;
    return rank;
}

// What may shape a kernel's code and is not told by its matrices.
static void mix_settings(uint64_t *hash, const step *s) {
    if (s->op == OP_ROWS) {
        mix(hash, s->rows.span);
        for (int i = 0; i < s->rows.stage_count; i++)
            mix(hash, s->rows.stages[i].action * ACTIVATION_COUNT + s->rows.stages[i].activation);
    } else if (s->op == OP_ATTENTION) {
        mix(hash, s->attention.head_size * 2 + s->attention.is_causal);
    } else if (s->op == OP_PRODUCT || s->op == OP_MATVEC || s->op == OP_CONVOLUTION) {
        mix(hash, s->product.activation);
    } else if (s->op == OP_MERGE) {
        mix(hash, s->merge.b.cols % MATRIX_PAD == 0);
    } else if (s->op == OP_FILTER) {
        mix(hash, s->filter.size * 2 + s->filter.is_phase);
    } else if (s->op == OP_EXPERTS) {
        mix(hash, s->experts.chosen * 2 + (s->experts.limit > 0));
    } else if (s->op == OP_CACHED_ATTENTION) {
        const cached_attention_step *c = &s->cached;
        mix(hash, c->head_size);
        mix(hash, c->window);
        mix(hash, c->cache_type * 8 + c->turns_pairs * 4 + c->is_gated * 2 + c->is_one_sequence);
    } else if (s->op == OP_DELTA_NET) {
        mix(hash, s->delta.head_size * 4 + s->delta.is_key_cyclic * 2 + s->delta.is_one_sequence);
    }
}

uint64_t trial_fingerprint(const trial *t) {
    uint64_t hash = 0xCBF29CE484222325;
    for (const char *c = t->s.kernel->name; *c; c++)
        mix(&hash, *c);
    mix_settings(&hash, &t->s);
    step_matrices list = matrices_of((step *)&t->s);
    for (int i = 0; i < list.count; i++) {
        const matrix *m = list.items[i].m;
        if (trial_is_scratch(t, m))
            continue;
        mix(&hash, (int64_t)place_of(t, m));
        mix(&hash, m->type);
        mix(&hash, size_class(m->rows));
        mix(&hash, size_class(m->cols));
    }
    return hash | 1;
}
