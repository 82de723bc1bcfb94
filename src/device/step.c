#include "device/step.h"

static void note(step_matrices *list, matrix *m, bool is_written) {
    if (!m->rows)
        return;
    list->items[list->count].m = m;
    list->items[list->count++].is_written = is_written;
}

static void note_scaled(step_matrices *list, scaled_matrix *m) {
    note(list, &m->values, false);
    note(list, &m->scale, false);
}

static void note_inputs(step_matrices *list, matrix *const *inputs, size_t count) {
    for (size_t i = 0; i < count; i++)
        note(list, inputs[i], false);
}

static void note_product(step_matrices *list, product_step *p) {
    scaled_matrix *const operands[] = {&p->x,      &p->w,         &p->up,       &p->term.x,
                                       &p->term.w, &p->up_term.x, &p->up_term.w};
    for (size_t i = 0; i < COUNT(operands); i++)
        note_scaled(list, operands[i]);
    matrix *const inputs[] = {&p->bias, &p->up_bias, &p->gate, &p->residual, &p->x_norm.gain};
    note_inputs(list, inputs, COUNT(inputs));
    note(list, &p->out, true);
}

static void note_merge(step_matrices *list, merge_step *m) {
    matrix *const factors[] = {&m->a, &m->b, &m->c, &m->d};
    note_scaled(list, &m->in);
    note_inputs(list, factors, COUNT(factors));
    note(list, &m->out, true);
}

static void note_experts(step_matrices *list, experts_step *e) {
    matrix *const inputs[] = {&e->x,         &e->logits,       &e->x_norm.gain,
                              &e->gate_bias, &e->up_bias,      &e->down_bias,
                              &e->shared,    &e->shared_logit, &e->residual};
    note_inputs(list, inputs, COUNT(inputs));
    note_scaled(list, &e->gate);
    note_scaled(list, &e->up);
    note_scaled(list, &e->down);
    note(list, &e->out, true);
}

static void note_cached_attention(step_matrices *list, cached_attention_step *c) {
    matrix *const inputs[] = {&c->q,     &c->k,      &c->v,           &c->angles,
                              &c->sinks, &c->places, &c->q_norm.gain, &c->k_norm.gain};
    note_inputs(list, inputs, COUNT(inputs));
    note(list, &c->out, true);
}

static void note_delta_net(step_matrices *list, delta_net_step *d) {
    matrix *const inputs[] = {&d->qkv,  &d->z,    &d->beta,       &d->alpha,        &d->places,
                              &d->taps, &d->rate, &d->alpha_bias, &d->out_norm.gain};
    note_inputs(list, inputs, COUNT(inputs));
    note(list, &d->out, true);
}

step_matrices matrices_of(step *s) {
    step_matrices list = {0};
    switch (s->op) {
    case OP_PRODUCT:
    case OP_MATVEC:
    case OP_CONVOLUTION:
        note_product(&list, &s->product);
        break;
    case OP_DECODE:
    case OP_QUANTISE:
    case OP_SOFTMAX:
    case OP_TRANSPOSE:
        note_scaled(&list, &s->unary.in);
        note(&list, &s->unary.out, true);
        note(&list, &s->unary.out_scale, true);
        break;
    case OP_FILTER:
        note_scaled(&list, &s->filter.in);
        note(&list, &s->filter.out, true);
        break;
    case OP_MERGE:
        note_merge(&list, &s->merge);
        break;
    case OP_ROWS:
        for (int i = 0; i < s->rows.stage_count; i++) {
            row_stage *stage = &s->rows.stages[i];
            note(&list, &stage->m, stage->action == ROW_STORE || stage->action == ROW_FIT);
        }
        break;
    case OP_ATTENTION:
        note(&list, &s->attention.q, false);
        note(&list, &s->attention.k, false);
        note_scaled(&list, &s->attention.v);
        note(&list, &s->attention.bias, false);
        note(&list, &s->attention.out, true);
        break;
    case OP_GROUP_NORM:
    case OP_PEAK:
        note(&list, &s->statistics.x, false);
        note(&list, &s->statistics.gamma, false);
        note(&list, &s->statistics.beta, false);
        note(&list, &s->statistics.earlier, false);
        note(&list, &s->statistics.scratch, true);
        note(&list, &s->statistics.out, true);
        break;
    case OP_FETCH:
        note(&list, &s->fetch.out, true);
        break;
    case OP_EXPERTS:
        note_experts(&list, &s->experts);
        break;
    case OP_CACHED_ATTENTION:
        note_cached_attention(&list, &s->cached);
        break;
    case OP_DELTA_NET:
        note_delta_net(&list, &s->delta);
        break;
    case OP_COUNT:
        break;
    }
    note(&list, &s->scratch, true);
    return list;
}

int64_t matrix_extent(const matrix *m) {
    int64_t padded_row = type_bytes(m->type, round_up(m->cols, MATRIX_PAD));
    return (m->rows - 1) * m->stride + MIN(padded_row, m->stride);
}

matrix activation_matrix(address at, value_type type, int rows, int cols) {
    return (matrix){at, type_bytes(type, round_up(cols, MATRIX_PAD)), rows, cols, type};
}

static double values_in(const scaled_matrix *m) {
    return (double)m->values.rows * m->values.cols;
}

double step_flops(const step *s) {
    const product_step *p = &s->product;
    const attention_step *a = &s->attention;
    switch (s->op) {
    case OP_PRODUCT:
    case OP_MATVEC:
        return 2.0 * p->out.rows *
               ((double)p->x.values.cols * (p->w.values.rows + p->up.values.rows) +
                values_in(&p->term.w) + values_in(&p->up_term.w));
    case OP_MERGE:
        return 2.0 * values_in(&s->merge.in) *
               (s->merge.c.rows ? s->merge.a.cols + s->merge.c.cols : 0);
    case OP_CONVOLUTION:
        return 2.0 * p->window.grid_height * p->window.grid_width * p->window.size *
               p->window.size * p->x.values.cols * p->out.cols;
    case OP_ATTENTION: {
        double triangle = a->is_causal ? MIN(a->q.rows, a->k.rows) : 0;
        return 4.0 * ((double)a->q.rows * a->k.rows - triangle * (triangle - 1) / 2) * a->q.cols;
    }
    case OP_EXPERTS:
        return 6.0 * s->experts.x.rows * s->experts.x.cols * s->experts.hidden * s->experts.chosen;
    case OP_CACHED_ATTENTION: // among its own rows; only a run knows what else is stored
        return 2.0 * s->cached.out.rows * s->cached.out.rows * s->cached.out.cols;
    case OP_DELTA_NET:
        return 6.0 * s->delta.out.rows * s->delta.out.cols * s->delta.head_size;
    default:
        return 0;
    }
}

double step_bytes(const step *s) {
    step_matrices list = matrices_of((step *)s);
    double bytes = 0;
    for (int i = 0; i < list.count; i++) {
        const matrix *m = list.items[i].m;
        bytes += (double)m->rows * (double)type_bytes(m->type, m->cols);
    }
    return bytes;
}
