#include "plan/analysis.h"

#include <stdlib.h>

analysis analyse(device *const *devices, const listing *l, error *err) {
    analysis a = {.devices = devices, .order = l->nodes.items, .count = (int)l->nodes.count};
    a.nodes = NEW(node_plan, l->nodes.count, err);
    if (!a.nodes)
        return a;
    a.output = a.order[a.count - 1];
    plan_of(&a, a.output)->uses = 1;
    for (int i = 0; i < a.count; i++)
        for (int j = 0; j < MAX_OPERANDS; j++)
            if (a.order[i]->operands[j])
                plan_of(&a, a.order[i]->operands[j])->uses++;
    fuse(&a);
    choose_kernels(&a, err);
    if (!failed(err))
        choose_storage(&a);
    return a;
}

void analysis_free(analysis *a) {
    free(a->nodes);
}

window window_of(tensor convolution, int phase) {
    tensor image = convolution->a;
    int height = image->rows / image->width, pad = convolution->size / 2;
    window w = {.height = height,
                .width = image->width,
                .size = convolution->size,
                .stride = 1,
                .pad_top = pad,
                .pad_left = pad,
                .grid_height = convolution->rows / image->width,
                .grid_width = image->width,
                .out_step = 1};
    if (convolution->doubles_first) {
        w.size = w.out_step = 2;
        w.grid_height /= 4;
        w.out_top = phase / 2;
        w.out_left = phase % 2;
        w.pad_top = 1 - w.out_top;
        w.pad_left = 1 - w.out_left;
    }
    w.pad_top -= convolution->first_row;
    return w;
}

static matrix shape_of(tensor t) {
    return t ? (matrix){.rows = t->rows, .cols = t->cols} : (matrix){0};
}

// The small layers at a network's two ends cost little and matter much.
static bool allows_8_bits(const device *dev, tensor w) {
    if (w->kind != NODE_WEIGHT || w->cols % ROTATION_BLOCK || w->rows < ROTATION_BLOCK)
        return false;
    bool is_stored_so = type_bytes(w->stored->type, w->cols) < (int64_t)w->cols * 2;
    return dev->precision == PRECISION_FAST ||
           (dev->precision == PRECISION_AUTO && is_stored_so && !w->graph->is_delicate);
}

static step product_shape(const device *dev, const node_plan *p) {
    tensor t = p->product;
    step s = {.op = OP_PRODUCT};
    s.product = (product_step){.x.values = shape_of(t->a),
                               .w.values = shape_of(t->b),
                               .x_norm.gain = shape_of(t->d),
                               .up.values = shape_of(p->up ? p->up->b : NULL),
                               .out = shape_of(t)};
    if (t->kind == NODE_CONVOLUTION) {
        s.op = OP_CONVOLUTION;
        s.product.window = window_of(t, 0);
    } else if (t->rows <= MATVEC_ROWS && t->b->kind == NODE_WEIGHT) {
        s.op = OP_MATVEC;
    } else {
        s.product.allows_8_bits = allows_8_bits(dev, t->b);
    }
    s.product.allows_rounded_x = t->graph->may_round_x && t->b->kind == NODE_WEIGHT &&
                                 value_types[t->b->stored->type].block_values > 1;
    return s;
}

static step attention_shape(tensor t) {
    return (step){.op = OP_ATTENTION,
                  .attention = {.q = shape_of(t->a),
                                .k = shape_of(t->b),
                                .v.values = shape_of(t->c),
                                .out = shape_of(t),
                                .head_size = t->size,
                                .is_causal = t->is_causal}};
}

void choose_kernels(analysis *a, error *err) {
    for (int i = 0; i < a->count; i++) {
        tensor t = a->order[i];
        node_plan *p = plan_of(a, t);
        if (t->span > MAX_ROW_SPAN)
            fail(err, "a norm over %d values is past the limit of %d", t->span, MAX_ROW_SPAN);
        if (p->is_folded || (!p->product && t->kind != NODE_ATTENTION))
            continue;
        const device *dev = device_of(a, t);
        step shape = p->product ? product_shape(dev, p) : attention_shape(t);
        p->kernel = device_kernel_for(dev, &shape);
        if (!p->kernel)
            fail(err, "%s has no kernel for a result of shape [%d, %d]", dev->info.name, t->rows,
                 t->cols);
    }
}
