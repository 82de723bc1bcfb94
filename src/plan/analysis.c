#include "plan/analysis.h"

#include <stdlib.h>

// Depth first from the output, so that the order does not depend on the order in which a compiler
// evaluated a model's arguments, and each value is made shortly before it is read.
static void order_nodes(analysis *a, tensor *stack) {
    int depth = 0;
    stack[depth++] = a->output;
    plan_of(a, a->output)->uses = 1;
    // Until a node has its turn, `turn` counts the operands that have been visited.
    while (depth) {
        tensor t = stack[depth - 1];
        node_plan *p = plan_of(a, t);
        const tensor operands[] = {t->a, t->b, t->c};
        if (p->turn == COUNT(operands)) {
            p->turn = a->count;
            a->order[a->count++] = t;
            depth--;
            continue;
        }
        tensor operand = operands[p->turn++];
        if (operand && plan_of(a, operand)->uses++ == 0)
            stack[depth++] = operand;
    }
}

analysis analyse(const device *dev, tensor output, error *err) {
    size_t count = (size_t)output->graph->node_count;
    analysis a = {.dev = dev, .output = output};
    a.nodes = NEW(node_plan, count, err);
    a.order = NEW(tensor, count, err);
    tensor *stack = NEW(tensor, count, err);
    if (stack) {
        order_nodes(&a, stack);
        fuse(&a);
        choose_kernels(&a, err);
    }
    if (!failed(err))
        choose_storage(&a);
    free(stack);
    return a;
}

void analysis_free(analysis *a) {
    free(a->nodes);
    free(a->order);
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
                .grid_height = height,
                .grid_width = image->width,
                .out_step = 1};
    if (convolution->doubles_first) {
        w.size = w.out_step = 2;
        w.out_top = phase / 2;
        w.out_left = phase % 2;
        w.pad_top = 1 - w.out_top;
        w.pad_left = 1 - w.out_left;
    }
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
        step shape = p->product ? product_shape(a->dev, p) : attention_shape(t);
        p->kernel = device_kernel_for(a->dev, &shape);
        if (!p->kernel)
            fail(err, "%s has no kernel for a result of shape [%d, %d]", a->dev->info.name, t->rows,
                 t->cols);
    }
}
