#include "graph/words.h"

#include <math.h>

#include "graph/checks.h"

// The scores of a wide head are made for this many query-key pairs at a time, but for enough
// queries to fill a GPU.
enum { SCORES_AT_ONCE = 1 << 26, LEAST_QUERIES_AT_ONCE = 1024 };
enum { LARGEST_HEAD = 160, HEAD_MULTIPLE = 8 };

static node like(tensor x, node_kind kind) {
    return (node){.kind = kind,
                  .rows = x->rows,
                  .cols = x->cols,
                  .width = x->width,
                  .a = x,
                  .stored = x->stored};
}

static tensor slice(tensor x, int first_row, int rows, int first_col, int cols) {
    if (first_row + rows > x->rows || first_col + cols > x->cols || rows <= 0 || cols <= 0)
        fail(x->graph->err, "the shape [%d, %d], from %s, is too small", x->rows, x->cols,
             origin(x));
    if (rows == x->rows && cols == x->cols)
        return x;
    bool is_weight = x->kind == NODE_WEIGHT;
    return graph_add(x->graph, (node){.kind = is_weight ? NODE_WEIGHT : NODE_SLICE,
                                      .rows = rows,
                                      .cols = cols,
                                      .a = is_weight ? NULL : x,
                                      .first_row = first_row + (is_weight ? x->first_row : 0),
                                      .first_col = first_col,
                                      .stored = x->stored});
}

tensor rows_of(tensor x, int first, int count) {
    return slice(x, first, count, 0, x->cols);
}

tensor cols_of(tensor x, int first, int count) {
    require_multiple(x, first, COLUMN_ALIGNMENT);
    return slice(x, 0, x->rows, first, count);
}

tensor join_rows(tensor top, tensor bottom) {
    if (!top)
        return bottom;
    require_fit(top->cols == bottom->cols, top, bottom);
    node n = like(top, NODE_JOIN);
    n.b = bottom;
    n.first_row = top->rows;
    n.rows += bottom->rows;
    return graph_add(top->graph, n);
}

tensor join_cols(tensor left, tensor right) {
    if (!left)
        return right;
    require_fit(left->rows == right->rows, left, right);
    require_multiple(left, left->cols, COLUMN_ALIGNMENT);
    node n = like(left, NODE_JOIN);
    n.b = right;
    n.first_col = left->cols;
    n.cols += right->cols;
    return graph_add(left->graph, n);
}

tensor repeat_row(tensor row, int count) {
    node n = like(row, NODE_REPEAT);
    n.rows = count;
    return graph_add(row->graph, n);
}

chunks chunk(tensor x, int count) {
    require_multiple(x, x->cols, count);
    chunks cut = {0};
    for (int i = 0; i < count; i++)
        cut.part[i] = cols_of(x, i * (x->cols / count), x->cols / count);
    return cut;
}

// `span` is 0, or the number of y's columns if they repeat along x's.
static tensor combine(node_kind kind, tensor x, tensor y, int span) {
    require_fit((y->rows == x->rows || y->rows == 1) && y->cols == (span ? span : x->cols), x, y);
    if (span && span != x->cols) {
        require_multiple(x, x->cols, span);
        require_multiple(y, span, COLUMN_ALIGNMENT);
    }
    node n = like(x, kind);
    n.b = y;
    n.span = span;
    return graph_add(x->graph, n);
}

tensor add(tensor x, tensor y) {
    return x->rows < y->rows ? add(y, x) : combine(NODE_ADD, x, y, 0);
}

tensor mul(tensor x, tensor y) {
    return x->rows < y->rows ? mul(y, x) : combine(NODE_MULTIPLY, x, y, 0);
}

tensor modulate(tensor x, tensor scale) {
    return combine(NODE_MODULATE, x, scale, 0);
}

tensor scaled(tensor x, float factor) {
    node n = like(x, NODE_SCALE);
    n.number = factor;
    return graph_add(x->graph, n);
}

static tensor activate(tensor x, activation_kind activation) {
    node n = like(x, NODE_ACTIVATION);
    n.activation = activation;
    n.is_normalised = x->is_normalised;
    return graph_add(x->graph, n);
}

tensor silu(tensor x) {
    return activate(x, ACTIVATION_SILU);
}

tensor tanh_gate(tensor x) {
    return activate(x, ACTIVATION_TANH);
}

tensor sigmoid(tensor x) {
    return activate(x, ACTIVATION_SIGMOID);
}

tensor gelu(tensor x) {
    return activate(x, ACTIVATION_GELU);
}

tensor tanh_gelu(tensor x) {
    return activate(x, ACTIVATION_TANH_GELU);
}

tensor quick_gelu(tensor x) {
    return activate(x, ACTIVATION_QUICK_GELU);
}

static tensor normalise(node_kind kind, tensor x, int span, float epsilon) {
    node n = like(x, kind);
    n.span = span;
    n.number = epsilon;
    return graph_add(x->graph, n);
}

tensor rms_norm(tensor x, scope w, float epsilon) {
    tensor gain = weight_vector(w, "weight", 0);
    return combine(NODE_MULTIPLY, normalise(NODE_RMS_NORM, x, x->cols, epsilon), gain, 0);
}

tensor head_norm(tensor x, scope w, int head_size, float epsilon) {
    tensor gain = weight_vector(w, "weight", head_size);
    return combine(NODE_MULTIPLY, normalise(NODE_RMS_NORM, x, head_size, epsilon), gain, head_size);
}

tensor layer_norm(tensor x, float epsilon) {
    return normalise(NODE_LAYER_NORM, x, x->cols, epsilon);
}

tensor affine_layer_norm(tensor x, scope w, float epsilon) {
    tensor gain = weight_vector(w, "weight", 0);
    return add(mul(layer_norm(x, epsilon), gain), weight_vector(w, "bias", gain->cols));
}

tensor plain_rms_norm(tensor x, int span, float epsilon) {
    require_multiple(x, x->cols, span);
    if (span != x->cols)
        require_multiple(x, span, COLUMN_ALIGNMENT);
    return normalise(NODE_RMS_NORM, x, span, epsilon);
}

tensor offset_rms_norm(tensor x, scope w, int span, float epsilon) {
    tensor offset = weight_vector(w, "weight", span);
    return combine(NODE_MODULATE, plain_rms_norm(x, span, epsilon), offset, span);
}

tensor channel_norm(tensor image, scope w, float epsilon) {
    node n = like(plain_rms_norm(image, image->cols, epsilon), NODE_MULTIPLY);
    n.b = weight_vector(w, "weight", 0);
    require_fit(n.b->cols == image->cols, image, n.b);
    n.is_normalised = true;
    return graph_add(image->graph, n);
}

tensor group_norm(tensor image, scope w, int groups, float epsilon) {
    node n = like(image, NODE_GROUP_STATISTICS);
    n.rows = 2;
    n.b = weight_vector(w, "weight", 0);
    require_fit(n.b->cols == image->cols, image, n.b);
    n.c = weight_vector(w, "bias", n.b->cols);
    n.size = groups;
    n.number = epsilon;
    require_multiple(image, image->cols, groups);
    tensor statistics = graph_add(image->graph, n);

    n = like(mul(image, rows_of(statistics, 0, 1)), NODE_ADD);
    n.b = rows_of(statistics, 1, 1);
    n.is_normalised = true;
    return graph_add(image->graph, n);
}

// `taps` is the number of w's columns for each of x's.
static node weighted(node_kind kind, tensor x, tensor w, tensor bias, int taps) {
    require_fit(w->cols == (int64_t)x->cols * taps, x, w);
    if (bias)
        require_fit(bias->cols == w->rows, w, bias);
    node n = like(x, kind);
    n.cols = w->rows;
    n.b = w;
    n.c = bias;
    n.stored = w->stored;
    return n;
}

tensor product(tensor x, tensor w) {
    return graph_add(x->graph, weighted(NODE_PRODUCT, x, w, NULL, 1));
}

tensor linear(tensor x, scope w) {
    return has(w, "bias") ? affine(x, w) : product(x, weight_matrix(w, "weight"));
}

tensor affine(tensor x, scope w) {
    tensor matrix = weight_matrix(w, "weight");
    return graph_add(x->graph, weighted(NODE_PRODUCT, x, matrix, weight_vector(w, "bias", 0), 1));
}

tensor linear_rows(tensor x, scope w, int first, int count) {
    tensor matrix = weight_matrix(w, "weight");
    tensor bias =
        has(w, "bias") ? cols_of(weight_vector(w, "bias", matrix->rows), first, count) : NULL;
    return graph_add(x->graph, weighted(NODE_PRODUCT, x, rows_of(matrix, first, count), bias, 1));
}

tensor swiglu_fused(tensor x, tensor matrix) {
    int half = matrix->rows / 2;
    tensor gate = silu(product(x, rows_of(matrix, 0, half)));
    return mul(gate, product(x, rows_of(matrix, half, matrix->rows - half)));
}

static node filtered(tensor image, tensor filter, tensor bias, int size) {
    if (!image->width)
        fail(image->graph->err, "the filter %s is not given an image", origin(filter));
    node n = weighted(NODE_CONVOLUTION, image, filter, bias, size * size);
    n.size = size;
    n.stride = 1;
    n.pad = (size - 1) / 2;
    return n;
}

static tensor doubled(node n) {
    n.doubles_first = true;
    n.rows = n.rows <= INT32_MAX / 4 ? n.rows * 4 : 0;
    n.width *= 2;
    return graph_add(n.a->graph, n);
}

static tensor halved(node n, int pad) {
    int height = n.rows / MAX(n.width, 1);
    n.stride = 2;
    n.pad = pad;
    n.width = (n.width + pad) / 2;
    n.rows = (height + pad) / 2 * n.width;
    return graph_add(n.a->graph, n);
}

static node convolution(tensor image, scope w) {
    tensor filter = weight_matrix(w, "weight");
    return filtered(image, filter, weight_vector(w, "bias", 0), 3);
}

tensor convolve(tensor image, scope w) {
    if (weight_matrix(w, "weight")->cols == image->cols)
        return affine(image, w);
    return graph_add(image->graph, convolution(image, w));
}

tensor double_and_convolve(tensor image, scope w) {
    return doubled(convolution(image, w));
}

tensor halve_and_convolve(tensor image, scope w, int pad_before) {
    return halved(convolution(image, w), pad_before);
}

tensor gather_cells(tensor image, tensor w) {
    return halved(filtered(image, w, NULL, 2), 0);
}

tensor scatter_cells(tensor image, tensor w) {
    require_multiple(w, w->rows, 4);
    node n = filtered(image, w, NULL, 1);
    n.cols = w->rows / 4;
    return doubled(n);
}

tensor rope_pairs(tensor x, tensor angles) {
    return combine(NODE_ROPE_PAIRS, x, angles, angles->cols);
}

tensor rope_halves(tensor x, tensor angles) {
    return combine(NODE_ROPE_HALVES, x, angles, angles->cols);
}

tensor attend(tensor q, tensor k, tensor v, attention_form form) {
    int head_size = form.head_size;
    if (head_size > LARGEST_HEAD || head_size % HEAD_MULTIPLE)
        fail(q->graph->err, "heads of %d channels are not implemented: only multiples of %d to %d",
             head_size, HEAD_MULTIPLE, LARGEST_HEAD);
    require_multiple(k, k->cols, head_size);
    require_fit(q->cols % k->cols == 0, q, k);
    require_fit(k->rows == v->rows && k->cols == v->cols, k, v);
    if (form.bias)
        require_fit(form.bias->cols == q->rows + k->rows - 1 &&
                        (form.bias->rows == 1 || form.bias->rows * head_size == q->cols),
                    q, form.bias);
    node n = like(q, NODE_ATTENTION);
    n.b = k;
    n.c = v;
    n.d = form.bias;
    n.size = head_size;
    n.number = form.scale != 0 ? form.scale : 1 / sqrtf((float)head_size);
    n.is_causal = form.is_causal;
    return graph_add(q->graph, n);
}

tensor attention(tensor q, tensor k, tensor v, int head_size) {
    return attend(q, k, v, (attention_form){.head_size = head_size});
}

tensor causal_attention(tensor q, tensor k, tensor v, int head_size) {
    return attend(q, k, v, (attention_form){.head_size = head_size, .is_causal = true});
}

tensor wide_attention(tensor q, tensor k, tensor v) {
    graph *g = q->graph;
    require_fit(k->rows == v->rows, k, v);
    tensor channels =
        graph_add(g, (node){.kind = NODE_TRANSPOSE, .rows = v->cols, .cols = v->rows, .a = v});
    q = scaled(q, 1 / sqrtf((float)q->cols));

    tensor out = NULL;
    int rows_at_once = MAX(SCORES_AT_ONCE / k->rows, LEAST_QUERIES_AT_ONCE);
    for (int first = 0; first < q->rows; first += rows_at_once) {
        tensor scores = product(rows_of(q, first, MIN(rows_at_once, q->rows - first)), k);
        node part =
            weighted(NODE_PRODUCT, graph_add(g, like(scores, NODE_SOFTMAX)), channels, NULL, 1);
        part.width = q->width;
        part.stored = v->stored;
        out = join_rows(out, graph_add(g, part));
    }
    return out ? out : &g->poison;
}
