#include "models/qwen3.h"

#include <string.h>

#include "base/log.h"
#include "models/embedding.h"

static const float EPS = 1e-6F;

// The image models were all trained on encoders with this base, whatever a file's metadata says.
static const double THETA = 1e6;

static tensor self_attention(scope w, tensor x, tensor angles, int valid_rows) {
    int head_size = angles->cols;
    tensor seen = rows_of(x, 0, valid_rows);
    tensor q = head_norm(linear(x, at(w, "q_proj")), at(w, "q_norm"), head_size, EPS);
    tensor k = head_norm(linear(seen, at(w, "k_proj")), at(w, "k_norm"), head_size, EPS);
    q = rope_halves(q, angles);
    k = rope_halves(k, rows_of(angles, 0, valid_rows));
    return linear(causal_attention(q, k, linear(seen, at(w, "v_proj")), head_size),
                  at(w, "o_proj"));
}

tensor qwen3_layer(scope w, tensor x, tensor angles, int valid_rows) {
    tensor h = rms_norm(x, at(w, "input_layernorm"), EPS);
    x = add(x, self_attention(at(w, "self_attn"), h, angles, valid_rows));
    return add(x, swiglu(at(w, "mlp"), rms_norm(x, at(w, "post_attention_layernorm"), EPS), NULL));
}

int qwen3_head_size(scope w) {
    tensor head_gain = weight_vector(w, "layers.0.self_attn.q_norm.weight", 0);
    if (head_gain->cols % 2)
        fail(w.graph->err, "layers.0.self_attn.q_norm.weight has an odd length, %d",
             head_gain->cols);
    return head_gain->cols;
}

tensor qwen3_states(scope w, tensor embeddings, int valid_rows, const int *taps, int tap_count) {
    const token_run places = {embeddings->rows, 1, .down = {1}};
    tensor angles = rope_angles(w.graph, (rope_axes){{qwen3_head_size(w)}, THETA}, &places, 1);

    tensor x = embeddings, states = NULL;
    for (int tap = 0, done = 0; tap < tap_count; tap++) {
        for (; done < taps[tap]; done++)
            x = qwen3_layer(at_index(w, "layers", done), x, angles, valid_rows);
        states = join_cols(states, x);
    }
    return states;
}

typedef struct {
    qwen3_kind kind;
    bool is_certain;
} verdict;

static verdict kind_of(const network *net) {
    const char *declared = metadata_text(net->file, "general.architecture");
    if (declared && strcmp(declared, "qwen3vl") == 0)
        return (verdict){QWEN3_VL, true};
    // Qwen3-VL's text side is sometimes converted alone, and then keeps only its larger base.
    if (declared && strcmp(declared, "qwen3") == 0)
        return (verdict){PLAIN_QWEN3,
                         metadata_number(net->file, "qwen3.rope.freq_base", 0) == THETA};
    error ignored = {0};
    const network *tower = checkpoint_network(net->file, ROLE_VISION, &ignored);
    if (tower && strcmp(tower->path, net->path) == 0)
        return (verdict){QWEN3_VL, true};
    const weight *table = network_weight(net, "embed_tokens.weight");
    bool is_part = table && strstr(table->stored_name, "language_model.");
    return (verdict){is_part ? QWEN3_VL : PLAIN_QWEN3, false};
}

const char *qwen3_title(const network *net) {
    return kind_of(net).kind == QWEN3_VL ? "Qwen3-VL" : "Qwen3";
}

void require_qwen3(const encoder *e, const prompt *p, qwen3_kind needed) {
    static const char *const names[] = {[PLAIN_QWEN3] = "plain Qwen3", [QWEN3_VL] = "Qwen3-VL"};
    verdict found = kind_of(e->net);
    if (found.kind != needed && found.is_certain)
        fail(e->w.graph->err, "wrong text encoder: %s is %s, and this model needs %s", e->net->path,
             names[found.kind], names[needed]);
    else if (found.kind != needed && !p->is_negative)
        log_warning("%s seems to be %s, and this model needs %s", e->net->path, names[found.kind],
                    names[needed]);
}

conditioning qwen3_condition(const encoders *e, const prompt *p, const qwen3_reading *reading) {
    graph *g = e->llm.w.graph;
    require_qwen3(&e->llm, p, PLAIN_QWEN3);
    const weight *input = network_weight(e->diffusion, reading->input);
    const weight *table = token_embeddings(e->llm.net, g->err);
    int count = reading->tap_count, width = input ? input->cols / count : 0;
    if (table && input && input->cols != (int64_t)table->cols * count)
        fail(g->err, "wrong text encoder: %s expects a width of %d, and %s has %d; get %s",
             e->diffusion->path, width, e->llm.net->path, table->cols,
             width == 2560   ? "Qwen3-4B"
             : width == 4096 ? "Qwen3-8B"
                             : "the one it was trained with");

    int taps[MAX_TAPS], layers = network_count(e->llm.net, "layers");
    for (int i = 0; i < count; i++)
        taps[i] = layers >= reading->taps[count - 1]
                      ? reading->taps[i]
                      : MAX(reading->taps[i] * layers / FULL_ENCODER_LAYERS, 1);

    prompt_tokens tokens = tokenize(&e->llm, reading->before, p, reading->after);
    int32_t pad = tokenizer_added_id(e->llm.tokens, "<|endoftext|>");
    if (tokens.count < reading->length && pad < 0)
        fail(g->err, "the tokenizer lacks <|endoftext|>, with which the prompt is padded");
    prompt_tokens all = padded_tokens(g, tokens, pad, reading->length);
    tensor embeddings = embed_tokens(e->llm.w, "embed_tokens.weight", all.ids, all.count);
    return (conditioning){qwen3_states(e->llm.w, embeddings, tokens.count, taps, count),
                          .weights = all.weights};
}

static tensor mixer(scope layer_weights, tensor x, const token_batch *batch, int index) {
    (void)index;
    scope w = at(layer_weights, "self_attn");
    attention_parts parts = {
        linear(x, at(w, "q_proj")), linear(x, at(w, "k_proj")), linear(x, at(w, "v_proj")),
        .q_gain = weight_vector(w, "q_norm.weight", batch->settings->head_size),
        .k_gain = weight_vector(w, "k_norm.weight", batch->settings->head_size)};
    return linear(cached_attention(batch, parts), at(w, "o_proj"));
}

static tensor experts(scope w, tensor x, const language_settings *settings) {
    mixture_parts parts = {linear(x, at(w, "router")), .chosen = settings->chosen_experts};
    return mixture(x, at(w, "experts"), parts);
}

const language_family qwen3_family = {ARCH_QWEN3, mixer, swiglu};
const language_family qwen3_moe_family = {ARCH_QWEN3_MOE, mixer, experts};
