// Products and convolutions: the shape by which a kernel is chosen, and their steps.
#include "plan/writer.h"
#include "weights/adapters.h"

// The small layers at a network's two ends cost little and matter much.
static bool allows_8_bits(const device *dev, tensor w) {
    if (w->kind != NODE_WEIGHT || w->cols % ROTATION_BLOCK || w->rows < ROTATION_BLOCK)
        return false;
    bool is_stored_so = type_bytes(w->stored->type, w->cols) < (int64_t)w->cols * 2;
    return dev->precision == PRECISION_FAST ||
           (dev->precision == PRECISION_AUTO && is_stored_so && !w->graph->is_delicate);
}

// Rounding x to FP8 errs twice as much as to whole numbers, but the weights need no conversion.
static bool allows_fp8(const device *dev, tensor w) {
    return dev->precision == PRECISION_FAST && allows_8_bits(dev, w) &&
           w->stored->type == TYPE_F8_E4M3 && !merged_terms(w);
}

static bool allows_rounded_x(tensor product) {
    return product->graph->may_round_x && product->b->kind == NODE_WEIGHT &&
           value_types[product->b->stored->type].block_values > 1;
}

step product_shape(const device *dev, const node_plan *p) {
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
        s.product.allows_fp8 = allows_fp8(dev, t->b);
    }
    s.product.allows_rounded_x = allows_rounded_x(t);
    return s;
}

static matrix columns_of(matrix m, int first, int count) {
    return m.rows ? part_of(m, 0, first, m.rows, count) : m;
}

// Of a weight's rows.
typedef struct {
    int first, count;
} outputs;

static scaled_matrix outputs_of(scaled_matrix stored, outputs part) {
    return (scaled_matrix){part_of(stored.values, part.first, 0, part.count, stored.values.cols),
                           columns_of(stored.scale, part.first, part.count)};
}

// All of a factor that no node reads, or the rows that `part` has if it has any.
static matrix factor_of(writer *w, tensor reader, const weight *factor, outputs part) {
    if (!factor)
        return (matrix){0};
    node n = {.kind = NODE_WEIGHT, .rows = part.count ? part.count : factor->rows};
    n.cols = factor->cols;
    n.first_row = part.first;
    n.stored = factor;
    n.device = reader->device;
    tensor source = graph_add(reader->graph, n);
    return failed(w->err) ? (matrix){0} : stored_weight(w, source).values;
}

static merge_step merge_for(writer *w, tensor t, const weight_delta *term, outputs part) {
    const outputs all = {0}, rows = {t->first_row + part.first, part.count};
    if (term->kind == DELTA_DENSE)
        return (merge_step){.b = factor_of(w, t, term->a, rows)};
    bool is_kronecker = term->kind == DELTA_KRONECKER;
    merge_step m = {.first_row = is_kronecker ? term->first_row + rows.first : 0};
    m.a = factor_of(w, t, term->a, is_kronecker ? all : rows);
    m.b = factor_of(w, t, term->b, all);
    m.c = factor_of(w, t, term->c, rows);
    m.d = factor_of(w, t, term->d, all);
    return m;
}

// Some rows of a weight, with all of its delta but the low-rank term.
static scaled_matrix merged_weight(writer *w, tensor t, outputs part, const kernel *k) {
    bool keeps_f32 = k->operand == TYPE_F32 && !k->rounds_to_bf16 && !k->is_8_bit;
    scaled_matrix values = outputs_of(stored_weight(w, t), part);
    for (const weight_delta *term = merged_terms(t); term; term = term->next) {
        merge_step m = merge_for(w, t, term, part);
        m.in = values;
        m.out = work_matrix(w, keeps_f32 ? TYPE_F32 : TYPE_BF16, part.count, t->cols);
        emit(w, (step){.op = OP_MERGE, .merge = m});
        values = (scaled_matrix){.values = m.out};
    }
    return values;
}

static scaled_matrix decoded(writer *w, scaled_matrix stored, value_type type, bool is_fitted) {
    int rows = stored.values.rows, cols = stored.values.cols;
    if (stored.values.type == type && cols % MATRIX_PAD == 0 && !is_fitted)
        return stored;
    scaled_matrix operand = {.values = work_matrix(w, type, rows, cols)};
    if (is_fitted)
        operand.scale = work_matrix(w, TYPE_F32, 1, rows);
    emit(w, (step){.op = OP_DECODE, .unary = {stored, operand.values, operand.scale}});
    return operand;
}

// With many rows, a layer is decoded once into scratch, so that one product kernel serves all
// types. An adapter's factor holds its strength, and so may be too small for F16 without a scale.
static scaled_matrix weight_operand(writer *w, tensor product, outputs part, const kernel *k) {
    // Each tile of rows would narrow it again.
    enum { MOST_ROWS_TO_NARROW = 2048 };
    tensor t = product->b;
    scaled_matrix stored = merged_weight(w, t, part, k);
    if (k->operand == TYPE_I8)
        return quantise(w, stored, TYPE_I8);
    bool is_narrowed = k->narrows_f16 && stored.values.type == TYPE_F16 &&
                       t->cols % MATRIX_PAD == 0 && product->rows <= MOST_ROWS_TO_NARROW;
    if (k->reads_stored_weights || is_narrowed)
        return stored;
    return decoded(w, stored, k->operand,
                   k->sums_in_f16 || (k->operand == TYPE_F16 && t->is_factor));
}

// Every fourth row, from the row `phase` on.
static scaled_matrix rows_of_phase(scaled_matrix filter, int phase) {
    matrix *m = &filter.values;
    *m = part_of(*m, phase, 0, m->rows / 4, m->cols);
    m->stride *= 4;
    return filter;
}

static void lower_convolution(writer *w, tensor convolution, step s) {
    tensor b = convolution->b;
    scaled_matrix stored = b->kind == NODE_WEIGHT
                               ? merged_weight(w, b, (outputs){0, b->rows}, s.kernel)
                               : activation(w, (reading){b, FORMAT_F32});
    bool scatters = convolution->doubles_first && convolution->size == 1;
    for (int phase = 0; phase < (convolution->doubles_first ? 4 : 1); phase++) {
        window view = window_of(convolution, phase);
        int cols = view.size * view.size * (int)round_up(convolution->a->cols, MATRIX_PAD);
        matrix filter = work_matrix(w, s.kernel->operand, convolution->cols, cols);
        emit(w, (step){.op = OP_FILTER,
                       .filter = {scatters ? rows_of_phase(stored, phase) : stored, filter,
                                  convolution->size, convolution->doubles_first && !scatters,
                                  view.out_top, view.out_left}});
        s.product.w.values = filter;
        s.product.window = view;
        emit(w, s);
    }
}

static product_term term_part(writer *w, const node_plan *p, tensor term, scaled_matrix x,
                              outputs part) {
    if (!term || !plan_of(w->a, term)->is_folded)
        return (product_term){.x.values = columns_of(x.values, part.first, part.count)};
    scaled_matrix factor = outputs_of(stored_weight(w, term->b), part);
    value_type type = p->kernel->term_operand;
    return (product_term){
        x, p->kernel->reads_stored_weights ? factor : decoded(w, factor, type, type == TYPE_F16)};
}

// A vocabulary's matrix would take a gigabyte when decoded, so it is multiplied a part at a time.
// So is a layer that is merged for a kernel which otherwise needs no copy of it.
static int outputs_at_once(const node_plan *p) {
    enum { MOST_DECODED = 1 << 27, MOST_MERGED = 1 << 24, PART_MULTIPLE = 256 };
    tensor b = p->product->b;
    int64_t values = (int64_t)b->rows * b->cols;
    int64_t parts = !p->kernel->reads_stored_weights ? divide_up(values, MOST_DECODED)
                    : merged_terms(b)                ? divide_up(values, MOST_MERGED)
                                                     : 1;
    return (int)round_up(divide_up(b->rows, parts), PART_MULTIPLE);
}

static void lower_weighted(writer *w, const node_plan *p, step whole) {
    int count = p->product->b->rows, at_once = outputs_at_once(p);
    for (int first = 0; first < count; first += at_once) {
        outputs part = {first, MIN(at_once, count - first)};
        step s = whole;
        s.product.w = weight_operand(w, p->product, part, p->kernel);
        if (p->up)
            s.product.up = weight_operand(w, p->up, part, p->kernel);
        s.product.term = term_part(w, p, p->term, whole.product.term.x, part);
        s.product.up_term = term_part(w, p, p->up_term, whole.product.up_term.x, part);
        matrix *by_output[] = {&s.product.bias, &s.product.up_bias, &s.product.gate,
                               &s.product.residual, &s.product.out};
        for (size_t i = 0; i < COUNT(by_output); i++)
            *by_output[i] = columns_of(*by_output[i], first, part.count);
        emit(w, s);
    }
}

static scaled_matrix read_if_any(writer *w, reading r) {
    return r.source ? activation(w, r) : (scaled_matrix){0};
}

// Unless it is one row, a gate may have any type.
static matrix gate_of(writer *w, tensor t) {
    reading r = gate_reading(w->a, t);
    return r.as == FORMAT_F32 ? read_if_any(w, r).values : place_of(w, r.source);
}

void lower_product(writer *w, tensor t) {
    const node_plan *p = plan_of(w->a, t);
    step s = {.op = p->kernel->op, .kernel = p->kernel};
    s.product.x = activation(w, operand_reading(w->a, t, 0));
    s.product.allows_8_bits = p->kernel->is_8_bit;
    s.product.allows_rounded_x = allows_rounded_x(p->product);
    s.product.allows_fp8 = p->kernel->operand == TYPE_F8_E4M3;
    s.product.x_norm = (norm){place_of(w, p->product->d), p->product->number};
    s.product.term.x = read_if_any(w, term_reading(w->a, t, p->term));
    s.product.up_term.x = read_if_any(w, term_reading(w->a, t, p->up_term));
    s.product.bias = place_of(w, p->product->c);
    s.product.up_bias = place_of(w, p->up ? p->up->c : NULL);
    s.product.activation = p->activation;
    s.product.gate = gate_of(w, t);
    s.product.residual = place_of(w, p->residual);
    s.product.out = place_of(w, t);
    if (s.op == OP_CONVOLUTION) {
        lower_convolution(w, p->product, s);
    } else if (p->product->b->kind == NODE_WEIGHT) {
        lower_weighted(w, p, s);
    } else {
        s.product.w = activation(w, operand_reading(w->a, t, 1));
        emit(w, s);
    }
}
