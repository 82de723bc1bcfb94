// The steps of language models, and each one's share of what a sequence remembers.
#include <math.h>

#include "graph/language_words.h"
#include "plan/writer.h"

enum { REMEMBERED_ALIGNMENT = 256 };

static matrix operand(writer *w, tensor t, int index) {
    return place_of(w, t->operands[index]);
}

static scaled_matrix stored(writer *w, tensor t, int index) {
    return stored_weight(w, t->operands[index]);
}

// Every plan of a model meets its layers in the same order, and so gives them the same offsets.
static int64_t take(int64_t *total, int64_t bytes) {
    int64_t offset = *total;
    *total += round_up(bytes, REMEMBERED_ALIGNMENT);
    return offset;
}

static experts_step experts(writer *w, tensor t) {
    experts_step e = {.chosen = t->form.chosen,
                      .hidden = t->form.hidden,
                      .pitch = t->form.pitch,
                      .limit = t->form.limit};
    e.allows_8_bits = device_of(w->a, t)->precision != PRECISION_EXACT;
    e.x = operand(w, t, EXPERTS_X);
    e.x_norm = (norm){operand(w, t, EXPERTS_GAIN), t->number};
    e.logits = operand(w, t, EXPERTS_LOGITS);
    e.gate = stored(w, t, EXPERTS_GATE);
    e.up = stored(w, t, EXPERTS_UP);
    e.down = stored(w, t, EXPERTS_DOWN);
    e.gate_bias = stored(w, t, EXPERTS_GATE_BIAS).values;
    e.up_bias = stored(w, t, EXPERTS_UP_BIAS).values;
    e.down_bias = stored(w, t, EXPERTS_DOWN_BIAS).values;
    e.shared = operand(w, t, EXPERTS_SHARED);
    e.shared_logit = operand(w, t, EXPERTS_SHARED_LOGIT);
    e.residual = operand(w, t, EXPERTS_RESIDUAL);
    e.out = place_of(w, t);
    return e;
}

static cached_attention_step cached(writer *w, tensor t) {
    cached_attention_step c = {.cache_type = t->form.cache_type,
                               .head_size = t->size,
                               .window = t->form.window,
                               .scale = 1 / sqrtf((float)t->size),
                               .turns_pairs = t->form.turns_pairs,
                               .is_gated = t->form.is_gated,
                               .is_one_sequence = t->form.is_one_sequence};
    c.q = operand(w, t, CACHED_Q);
    c.k = operand(w, t, CACHED_K);
    c.v = operand(w, t, CACHED_V);
    c.places = operand(w, t, CACHED_PLACES);
    c.angles = operand(w, t, CACHED_ANGLES);
    c.q_norm = (norm){operand(w, t, CACHED_Q_GAIN), t->number};
    c.k_norm = (norm){operand(w, t, CACHED_K_GAIN), t->number};
    c.sinks = operand(w, t, CACHED_SINKS);
    c.out = place_of(w, t);
    c.page_offset = take(&w->out.memory[t->device].page_bytes, cache_bytes(c.cache_type, c.k.cols));
    return c;
}

static delta_net_step delta(writer *w, tensor t) {
    delta_net_step d = {.head_size = t->size,
                        .key_heads = t->form.key_heads,
                        .is_key_cyclic = t->form.is_key_cyclic,
                        .is_one_sequence = t->form.is_one_sequence};
    d.qkv = operand(w, t, DELTA_QKV);
    d.z = operand(w, t, DELTA_Z);
    d.beta = operand(w, t, DELTA_BETA);
    d.alpha = operand(w, t, DELTA_ALPHA);
    d.places = operand(w, t, DELTA_PLACES);
    d.taps = stored(w, t, DELTA_TAPS).values;
    d.rate = operand(w, t, DELTA_RATE);
    d.alpha_bias = operand(w, t, DELTA_ALPHA_BIAS);
    d.out_norm = (norm){operand(w, t, DELTA_GAIN), t->number};
    d.out = place_of(w, t);
    d.state_offset = take(&w->out.memory[t->device].state_bytes,
                          delta_state_bytes(d.head_size, d.z.cols, d.qkv.cols));
    return d;
}

void lower_language_node(writer *w, tensor t) {
    if (t->kind == NODE_EXPERTS)
        emit(w, (step){.op = OP_EXPERTS, .experts = experts(w, t)});
    else if (t->kind == NODE_CACHED_ATTENTION)
        emit(w, (step){.op = OP_CACHED_ATTENTION, .cached = cached(w, t)});
    else
        emit(w, (step){.op = OP_DELTA_NET, .delta = delta(w, t)});
}
