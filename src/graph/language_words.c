#include "graph/language_words.h"

#include "graph/checks.h"

// What the kernels take.
enum { WIDTH_MULTIPLE = 32, TURNED_MULTIPLE = 16, LARGEST_HEAD = 256, TAPS = 4 };
enum { MOST_EXPERTS = 512, MOST_CHOSEN = 16 };

tensor cached_attention(const token_batch *batch, attention_parts parts) {
    tensor q = parts.q, k = parts.k;
    graph *g = q->graph;
    int head_size = batch->settings->head_size, turned = batch->angles->cols;
    if (head_size > LARGEST_HEAD || head_size % WIDTH_MULTIPLE)
        fail(g->err, "heads of %d channels are not implemented: only multiples of %d to %d",
             head_size, WIDTH_MULTIPLE, LARGEST_HEAD);
    if (turned > head_size || turned % TURNED_MULTIPLE)
        fail(g->err, "RoPE over %d of a head's %d channels is not implemented", turned, head_size);
    int parts_of_head = parts.is_gated ? 2 : 1, cols = q->cols / parts_of_head;
    require_multiple(k, k->cols, head_size);
    require_fit(q->cols % (k->cols * parts_of_head) == 0, q, k);
    require_fit(k->cols == parts.v->cols, k, parts.v);
    if (parts.sinks)
        require_fit((int64_t)parts.sinks->cols * head_size == cols, q, parts.sinks);

    return graph_add(g, (node){.kind = NODE_CACHED_ATTENTION,
                               .rows = q->rows,
                               .cols = cols,
                               .operands = {[CACHED_Q] = q,
                                            [CACHED_K] = k,
                                            [CACHED_V] = parts.v,
                                            [CACHED_PLACES] = batch->places,
                                            [CACHED_ANGLES] = batch->angles,
                                            [CACHED_Q_GAIN] = parts.q_gain,
                                            [CACHED_K_GAIN] = parts.k_gain,
                                            [CACHED_SINKS] = parts.sinks},
                               .size = head_size,
                               .number = batch->settings->epsilon,
                               .stored = q->stored,
                               .form = {.window = parts.window,
                                        .cache_type = batch->cache_type,
                                        .turns_pairs = batch->settings->turns_pairs,
                                        .is_gated = parts.is_gated,
                                        .is_one_sequence = batch->is_one_sequence}});
}

static tensor plain_matrix(scope w, const char *name, int rows, int cols) {
    tensor m = weight_matrix(w, name);
    if (m->stored && (m->rows != rows || m->cols != cols || m->stored->type != TYPE_F32))
        fail(w.graph->err, "the tensor %s is %s [%d, %d] where F32 [%d, %d] is needed",
             m->stored->stored_name, value_types[m->stored->type].name, m->rows, m->cols, rows,
             cols);
    return m;
}

tensor delta_net(const token_batch *batch, scope w, delta_parts parts) {
    tensor gain = weight_vector(w, "norm.weight", 0), z = parts.z;
    int head_size = gain->cols, heads = z->cols / head_size;
    int key_heads = batch->settings->key_heads;
    if (head_size != 32 && head_size != 64 && head_size != 128)
        fail(w.graph->err, "a delta net with heads of %d channels is not implemented", head_size);
    require_multiple(z, z->cols, key_heads * head_size);
    require_fit(parts.qkv->cols == 2 * key_heads * head_size + z->cols, parts.qkv, z);
    require_fit(parts.beta->cols == (parts.alpha ? heads : 2 * heads), parts.beta, z);
    if (parts.alpha)
        require_fit(parts.alpha->cols == heads, parts.alpha, z);

    node n = {.kind = NODE_DELTA_NET,
              .rows = z->rows,
              .cols = z->cols,
              .operands = {[DELTA_QKV] = parts.qkv,
                           [DELTA_Z] = z,
                           [DELTA_BETA] = parts.beta,
                           [DELTA_ALPHA] = parts.alpha,
                           [DELTA_PLACES] = batch->places,
                           [DELTA_GAIN] = gain},
              .size = head_size,
              .number = batch->settings->epsilon,
              .stored = z->stored,
              .form = {.key_heads = key_heads,
                       .is_key_cyclic = parts.is_key_cyclic,
                       .is_one_sequence = batch->is_one_sequence}};
    n.operands[DELTA_TAPS] = plain_matrix(w, "conv1d.weight", parts.qkv->cols, TAPS);
    n.operands[DELTA_RATE] = weight_vector(w, "rate", heads);
    n.operands[DELTA_ALPHA_BIAS] = weight_vector(w, "dt_bias", heads);
    return graph_add(w.graph, n);
}

static tensor expert_bias(scope w, const char *name, int experts, int cols) {
    return has(w, name) ? plain_matrix(w, name, experts, cols) : NULL;
}

tensor mixture(tensor x, scope w, mixture_parts parts) {
    int experts = parts.logits->cols;
    if (experts > MOST_EXPERTS || parts.chosen < 1 || parts.chosen > MIN(experts, MOST_CHOSEN))
        fail(w.graph->err, "choosing %d of %d experts is not implemented: at most %d of %d",
             parts.chosen, experts, MOST_CHOSEN, MOST_EXPERTS);
    bool is_fused = has(w, "gate_up_proj.weight");
    tensor gate = weight_matrix(w, is_fused ? "gate_up_proj.weight" : "gate_proj.weight");
    tensor down = weight_matrix(w, "down_proj.weight");
    int hidden = down->cols, pitch = is_fused ? 2 * hidden : hidden;
    require_multiple(x, x->cols, WIDTH_MULTIPLE);
    require_multiple(down, hidden, WIDTH_MULTIPLE);
    require_fit(gate->cols == x->cols && gate->rows == (int64_t)experts * pitch, gate, down);
    require_fit(down->rows == (int64_t)experts * x->cols, down, parts.logits);

    tensor up =
        is_fused ? rows_of(gate, hidden, gate->rows - hidden) : weight_matrix(w, "up_proj.weight");
    gate = is_fused ? rows_of(gate, 0, gate->rows - hidden) : gate;
    require_fit(up->rows == gate->rows && up->cols == gate->cols, gate, up);
    if (!failed(w.graph->err) && gate->stored->type != up->stored->type)
        fail(w.graph->err, "%s and %s have different types, which is not implemented",
             gate->stored->stored_name, up->stored->stored_name);
    if (parts.shared)
        require_fit(parts.shared->cols == x->cols && parts.shared_logit->cols == 1, parts.shared,
                    parts.shared_logit);

    node n = {.kind = NODE_EXPERTS,
              .rows = x->rows,
              .cols = x->cols,
              .operands = {[EXPERTS_X] = x,
                           [EXPERTS_LOGITS] = parts.logits,
                           [EXPERTS_SHARED] = parts.shared,
                           [EXPERTS_SHARED_LOGIT] = parts.shared_logit,
                           [EXPERTS_GATE] = gate,
                           [EXPERTS_UP] = up,
                           [EXPERTS_DOWN] = down},
              .stored = down->stored,
              .form = {parts.chosen, hidden, pitch, .limit = parts.limit}};
    n.operands[EXPERTS_GATE_BIAS] = expert_bias(w, "gate_proj.bias", experts, hidden);
    n.operands[EXPERTS_UP_BIAS] = expert_bias(w, "up_proj.bias", experts, hidden);
    n.operands[EXPERTS_DOWN_BIAS] = expert_bias(w, "down_proj.bias", experts, x->cols);
    return graph_add(w.graph, n);
}
