#include "models/t5.h"

#include <math.h>
#include <stdlib.h>

enum { PAD_TOKEN = 0, FARTHEST_BUCKET = 128 };
static const float EPS = 1e-6F;

// Half of the buckets are for keys after the query. In each half, the nearest keys have one each,
// and the others share buckets that widen geometrically.
static int bucket_of(int offset, int buckets) {
    int half = buckets / 2, exact = half / 2, distance = abs(offset);
    int first = offset > 0 ? half : 0;
    if (distance < exact)
        return first + distance;
    double reach = log2((double)distance / exact) / log2((double)FARTHEST_BUCKET / exact);
    return first + MIN(exact + (int)(reach * (half - exact)), half - 1);
}

// Each head's bias by the key's offset from the query. The first block has the table for all.
static tensor position_bias(scope w, int tokens) {
    graph *g = w.graph;
    tensor table =
        weight_matrix(w, "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight");
    int buckets = table->rows, heads = table->cols, offsets = 2 * tokens - 1;
    require_range("the number of T5's position buckets", buckets, 4, FARTHEST_BUCKET, g->err);

    float *values, *row = ARENA_NEW(&g->pool, float, (size_t)heads, g->err);
    tensor bias = constant(g, heads, offsets, &values);
    for (int i = 0; values && i < offsets; i++) {
        weight_decode(table->stored, bucket_of(i - (tokens - 1), buckets), 1, row);
        for (int head = 0; head < heads; head++)
            values[(size_t)head * offsets + i] = row[head];
    }
    return bias;
}

static tensor self_attention(scope w, tensor x, tensor bias) {
    tensor q = linear(x, at(w, "q")), k = linear(x, at(w, "k")), v = linear(x, at(w, "v"));
    attention_form form = {q->cols / bias->rows, .scale = 1, .bias = bias};
    return linear(attend(q, k, v, form), at(w, "o"));
}

static tensor feed_forward(scope w, tensor x) {
    tensor gate = tanh_gelu(linear(x, at(w, "wi_0")));
    return linear(mul(gate, linear(x, at(w, "wi_1"))), at(w, "wo"));
}

static tensor block(scope w, tensor x, tensor bias) {
    tensor h = rms_norm(x, at(w, "layer.0.layer_norm"), EPS);
    x = add(x, self_attention(at(w, "layer.0.SelfAttention"), h, bias));
    h = rms_norm(x, at(w, "layer.1.layer_norm"), EPS);
    return add(x, feed_forward(at(w, "layer.1.DenseReluDense"), h));
}

tensor t5_states(scope w, const int32_t *ids, int count) {
    const char *own_table = "encoder.embed_tokens.weight";
    tensor x = embed_tokens(w, has(w, own_table) ? own_table : "shared.weight", ids, count);
    tensor bias = position_bias(w, count);
    for (int i = 0, n = count_of(w, "encoder.block"); i < n; i++)
        x = block(at_index(w, "encoder.block", i), x, bias);
    return rms_norm(x, at(w, "encoder.final_layer_norm"), EPS);
}

conditioning t5_condition(const encoder *e, const prompt *p, int least_rows) {
    prompt_tokens tokens = tokenize(e, "", p, "</s>");
    tokens = padded_tokens(e->w.graph, tokens, PAD_TOKEN, least_rows);
    return (conditioning){t5_states(e->w, tokens.ids, tokens.count), .weights = tokens.weights};
}
