#include "interpreter.h"

#include <math.h>

typedef struct {
    const float *const *inputs;
    double **values; // by id
    arena *pool;
    error *err;
} machine;

// One row, or one span, serves all.
static double element(const machine *m, tensor t, int row, int col) {
    return m->values[t->id][(size_t)(row % t->rows) * t->cols + col % t->cols];
}

static double dot(const machine *m, tensor a, int a_row, int a_col, tensor b, int b_row, int b_col,
                  int count) {
    double sum = 0;
    for (int k = 0; k < count; k++)
        sum += element(m, a, a_row, a_col + k) * element(m, b, b_row, b_col + k);
    return sum;
}

static double activated(activation_kind activation, double x) {
    switch (activation) {
    case ACTIVATION_SILU:
        return x / (1 + exp(-x));
    case ACTIVATION_TANH:
        return tanh(x);
    case ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    case ACTIVATION_GELU:
        return x * (1 + erf(x / sqrt(2))) / 2;
    case ACTIVATION_TANH_GELU:
        return x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
    case ACTIVATION_QUICK_GELU:
        return x / (1 + exp(-1.702 * x));
    default:
        return x;
    }
}

static double normalised(const machine *m, tensor t, int row, int col) {
    int first = col / t->span * t->span;
    double mean = 0, variance = 0;
    for (int k = 0; t->kind == NODE_LAYER_NORM && k < t->span; k++)
        mean += element(m, t->a, row, first + k) / t->span;
    for (int k = 0; k < t->span; k++)
        variance += pow(element(m, t->a, row, first + k) - mean, 2) / t->span;
    return (element(m, t->a, row, col) - mean) / sqrt(variance + t->number);
}

static double turned(const machine *m, tensor t, int row, int col) {
    int within = col % t->span, distance = t->kind == NODE_ROPE_PAIRS ? 1 : t->span / 2;
    int angle = t->kind == NODE_ROPE_PAIRS ? within / 2 : within % distance;
    int sign = within / distance % 2 ? 1 : -1;
    return element(m, t->a, row, col) * element(m, t->b, row, 2 * angle) +
           sign * element(m, t->a, row, col - sign * distance) *
               element(m, t->b, row, 2 * angle + 1);
}

static double attended(const machine *m, tensor t, int row, int col) {
    int head = col / t->size * t->size;
    int key_head = col / t->size / (t->cols / t->b->cols) * t->size;
    double sum = 0, total = 0;
    for (int key = 0; key < t->b->rows && (!t->is_causal || key <= row); key++) {
        double bias = t->d ? element(m, t->d, col / t->size, key - row + t->rows - 1) : 0;
        double share =
            exp(t->number * dot(m, t->a, row, head, t->b, key, key_head, t->size) + bias);
        sum += share * element(m, t->c, key, key_head + col % t->size);
        total += share;
    }
    return sum / total;
}

static double softmax(const machine *m, tensor t, int row, int col) {
    double total = 0;
    for (int k = 0; k < t->cols; k++)
        total += exp(element(m, t->a, row, k));
    return exp(element(m, t->a, row, col)) / total;
}

// A filter of 3x3 reads the doubled image, and one of 1x1 has a row for each pixel of a cell.
static double convolved(const machine *m, tensor t, int row, int col) {
    int zoom = t->doubles_first ? 2 : 1, taps = t->size * t->size;
    int y = row / t->width, x = row % t->width, width = t->a->width, height = t->a->rows / width;
    int filter = t->b->rows > t->cols ? col * 4 + y % 2 * 2 + x % 2 : col;
    double sum = t->c ? element(m, t->c, 0, col) : 0;
    for (int tap = 0; tap < taps; tap++) {
        int down = y * t->stride + tap / t->size - t->pad;
        int across = x * t->stride + tap % t->size - t->pad;
        if (down < 0 || down >= height * zoom || across < 0 || across >= width * zoom)
            continue;
        for (int channel = 0; channel < t->a->cols; channel++)
            sum += element(m, t->a, down / zoom * width + across / zoom, channel) *
                   element(m, t->b, filter, channel * taps + tap);
    }
    return sum;
}

static double group_statistic(const machine *m, tensor t, int row, int col) {
    int width = t->cols / t->size, first = col / width * width, count = t->a->rows * width;
    double mean = 0, variance = 0;
    for (int i = 0; i < count; i++)
        mean += element(m, t->a, i / width, first + i % width) / count;
    for (int i = 0; i < count; i++)
        variance += pow(element(m, t->a, i / width, first + i % width) - mean, 2) / count;
    double factor = element(m, t->b, 0, col) / sqrt(variance + t->number);
    return row ? element(m, t->c, 0, col) - mean * factor : factor;
}

static double compute(const machine *m, tensor t, int row, int col) {
    size_t index = (size_t)row * t->cols + col;
    switch (t->kind) {
    case NODE_INPUT:
        return m->inputs[t->id][index];
    case NODE_CONSTANT:
        return t->values[index];
    case NODE_WEIGHT:
    case NODE_VECTOR:
        return ((const float *)t->stored->bytes)[(size_t)t->first_row * t->cols + index];
    case NODE_SLICE:
        return element(m, t->a, t->first_row + row, t->first_col + col);
    case NODE_JOIN:
        return row >= t->first_row && col >= t->first_col
                   ? element(m, t->b, row - t->first_row, col - t->first_col)
                   : element(m, t->a, row, col);
    case NODE_REPEAT:
        return element(m, t->a, 0, col);
    case NODE_ADD:
        return element(m, t->a, row, col) + element(m, t->b, row, col);
    case NODE_MULTIPLY:
        return element(m, t->a, row, col) * element(m, t->b, row, col);
    case NODE_MODULATE:
        return element(m, t->a, row, col) * (1 + element(m, t->b, row, col));
    case NODE_SCALE:
        return element(m, t->a, row, col) * t->number;
    case NODE_ACTIVATION:
        return activated(t->activation, element(m, t->a, row, col));
    case NODE_RMS_NORM:
    case NODE_LAYER_NORM:
        return normalised(m, t, row, col);
    case NODE_ROPE_PAIRS:
    case NODE_ROPE_HALVES:
        return turned(m, t, row, col);
    case NODE_PRODUCT:
        return dot(m, t->a, row, 0, t->b, col, 0, t->a->cols) +
               (t->c ? element(m, t->c, 0, col) : 0);
    case NODE_ATTENTION:
        return attended(m, t, row, col);
    case NODE_CONVOLUTION:
        return convolved(m, t, row, col);
    case NODE_GROUP_STATISTICS:
        return group_statistic(m, t, row, col);
    case NODE_SOFTMAX:
        return softmax(m, t, row, col);
    case NODE_TRANSPOSE:
        return element(m, t->a, col, row);
    default:
        return NAN; // language models are checked against transformers instead
    }
}

static void evaluate(machine *m, tensor t) {
    if (!t || m->values[t->id])
        return;
    evaluate(m, t->a);
    evaluate(m, t->b);
    evaluate(m, t->c);
    evaluate(m, t->d);
    double *values = ARENA_NEW(m->pool, double, (size_t)t->rows * t->cols, m->err);
    for (int row = 0; values && row < t->rows; row++)
        for (int col = 0; col < t->cols; col++)
            values[(size_t)row * t->cols + col] = compute(m, t, row, col);
    m->values[t->id] = values;
}

const double *interpret(tensor output, const float *const *inputs, arena *pool, error *err) {
    machine m = {inputs, ARENA_NEW(pool, double *, (size_t)output->graph->node_count, err), pool,
                 err};
    if (!m.values)
        return NULL;
    evaluate(&m, output);
    return m.values[output->id];
}
