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
    if (failed(err))
        return a;
    fold_terms(&a);
    choose_storage(&a);
    return a;
}

void analysis_free(analysis *a) {
    free(a->nodes);
}

window window_of(tensor convolution, int phase) {
    tensor image = convolution->a;
    window w = {.height = image->rows / image->width,
                .width = image->width,
                .size = convolution->size,
                .stride = convolution->stride,
                .pad_top = convolution->pad,
                .pad_left = convolution->pad,
                .grid_height = convolution->rows / convolution->width,
                .grid_width = convolution->width,
                .out_step = 1};
    if (convolution->doubles_first) {
        w.out_step = 2;
        w.grid_height /= 2;
        w.grid_width /= 2;
        w.out_top = phase / 2;
        w.out_left = phase % 2;
    }
    if (convolution->doubles_first && convolution->size == 3) {
        w.size = 2;
        w.pad_top = 1 - w.out_top;
        w.pad_left = 1 - w.out_left;
    }
    w.pad_top -= convolution->first_row;
    return w;
}

static step attention_shape(tensor t) {
    return (step){.op = OP_ATTENTION,
                  .attention = {.q = shape_of(t->a),
                                .k = shape_of(t->b),
                                .v.values = shape_of(t->c),
                                .out = shape_of(t),
                                .head_size = t->size,
                                .is_causal = t->is_causal,
                                .bias = shape_of(t->d)}};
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
