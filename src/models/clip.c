#include "models/clip.h"

enum { HEAD_SIZE = 64, CHUNK_TOKENS = CLIP_CHUNK_ROWS - 2 };
static const float EPS = 1e-5F;

// Each chunk attends to itself alone.
static tensor self_attention(scope w, tensor x) {
    tensor q = affine(x, at(w, "q_proj"));
    tensor k = affine(x, at(w, "k_proj"));
    tensor v = affine(x, at(w, "v_proj"));
    tensor heads = NULL;
    int first = 0;
    do {
        int rows = MIN(CLIP_CHUNK_ROWS, x->rows - first);
        tensor part = causal_attention(rows_of(q, first, rows), rows_of(k, first, rows),
                                       rows_of(v, first, rows), HEAD_SIZE);
        heads = join_rows(heads, part);
        first += CLIP_CHUNK_ROWS;
    } while (first < x->rows);
    return affine(heads, at(w, "out_proj"));
}

static tensor layer(const encoder *e, int index, tensor x) {
    scope w = at_index(e->w, "encoder.layers", index);
    x = add(x, self_attention(at(w, "self_attn"), affine_layer_norm(x, at(w, "layer_norm1"), EPS)));
    tensor h = affine(affine_layer_norm(x, at(w, "layer_norm2"), EPS), at(w, "mlp.fc1"));
    h = e->net->arch == ARCH_CLIP_L ? quick_gelu(h) : gelu(h);
    return add(x, affine(h, at(w, "mlp.fc2")));
}

static tensor through_layers(const encoder *e, tensor x, int first, int end) {
    for (int i = first; i < end; i++)
        x = layer(e, i, x);
    return x;
}

static tensor embed(scope w, prompt_tokens tokens) {
    int32_t *places = ARENA_NEW(&w.graph->pool, int32_t, (size_t)tokens.count, w.graph->err);
    for (int i = 0; places && i < tokens.count; i++)
        places[i] = i % CLIP_CHUNK_ROWS;
    return add(embed_tokens(w, "embeddings.token_embedding.weight", tokens.ids, tokens.count),
               embed_tokens(w, "embeddings.position_embedding.weight", places, tokens.count));
}

static tensor final_norm(const encoder *e, tensor x) {
    return affine_layer_norm(x, at(e->w, "final_layer_norm"), EPS);
}

static int layer_count(const encoder *e) {
    return count_of(e->w, "encoder.layers");
}

// The rows up to the first end token, which sees none of the others.
static int pooled_rows(const encoder *e, prompt_tokens tokens) {
    int rows = 1;
    while (rows < tokens.count && tokens.ids[rows - 1] != tokenizer_conventions(e->tokens).end_id)
        rows++;
    return rows;
}

// `x` is those rows after `done` layers.
static tensor pooled(const encoder *e, tensor x, int done) {
    x = through_layers(e, x, done, layer_count(e));
    return final_norm(e, rows_of(x, x->rows - 1, 1));
}

// Frames each run of 75 tokens, which may end in NO_TOKEN.
static prompt_tokens in_chunks(const encoder *e, prompt_tokens text, bool pads_with_zero) {
    graph *g = e->w.graph;
    int chunk_count = MAX((int)divide_up(text.count, CHUNK_TOKENS), 1);
    if (failed(g->err))
        return (prompt_tokens){0};
    token_conventions marks = tokenizer_conventions(e->tokens);
    prompt_tokens all = padded_tokens(g, (prompt_tokens){0}, pads_with_zero ? 0 : marks.end_id,
                                      chunk_count * CLIP_CHUNK_ROWS);
    for (int i = 0; i < chunk_count && !failed(g->err); i++) {
        int row = i * CLIP_CHUNK_ROWS, end = MIN((i + 1) * CHUNK_TOKENS, text.count);
        all.ids[row++] = marks.begin_id;
        for (int j = i * CHUNK_TOKENS; j < end && text.ids[j] != NO_TOKEN; j++, row++) {
            all.ids[row] = text.ids[j];
            all.weights[row] = text.weights[j];
        }
        all.ids[row] = marks.end_id;
    }
    return all;
}

conditioning clip_condition(const encoder *e, const prompt *p, clip_reading reading) {
    error *err = e->w.graph->err;
    int skip = p->clip_skip > 0 ? p->clip_skip : reading.skip, layers = layer_count(e);
    require_range("CLIP skip", skip, 1, layers, err);
    prompt_tokens text =
        prompt_tokenize_chunks(e->tokens, p->text, p->is_literal, CHUNK_TOKENS, err);
    prompt_tokens tokens = in_chunks(e, text, reading.pads_with_zero);
    prompt_tokens_free(&text);

    int done = failed(err) ? 0 : layers + 1 - skip;
    tensor x = through_layers(e, embed(e->w, tokens), 0, done);
    conditioning result = {reading.has_final_norm ? final_norm(e, x) : x, .weights = tokens.weights,
                           .weighed_together = CLIP_CHUNK_ROWS};
    if (reading.has_summary)
        result.summary = linear(pooled(e, rows_of(x, 0, pooled_rows(e, tokens)), done),
                                at(e->w, "text_projection"));
    return result;
}

tensor clip_pooled(const encoder *e, const prompt *p) {
    prompt_tokens tokens = in_chunks(e, tokenize(e, "", p, ""), false);
    tokens.count = pooled_rows(e, tokens);
    return pooled(e, embed(e->w, tokens), 0);
}
