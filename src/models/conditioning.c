#include "models/conditioning.h"

#include <string.h>

tensor embed_tokens(scope w, const char *table, const int32_t *ids, int count) {
    graph *g = w.graph;
    const weight *rows = weight_matrix(w, table)->stored;
    if (!rows)
        return &g->poison;
    float *values;
    tensor embeddings = varying_constant(g, count, rows->cols, &values);
    for (int i = 0; i < count && !failed(g->err); i++) {
        if (ids[i] < 0 || ids[i] >= rows->rows)
            fail(g->err, "the tokenizer does not belong to %s: it gave the id %d, of only %d",
                 g->net->path, ids[i], rows->rows);
        else
            weight_decode(rows, ids[i], 1, values + (size_t)i * rows->cols);
    }
    return embeddings;
}

prompt_tokens padded_tokens(graph *g, prompt_tokens tokens, int32_t pad, int count) {
    count = MAX(count, tokens.count);
    prompt_tokens padded = {count, ARENA_NEW(&g->pool, int32_t, (size_t)count, g->err),
                            ARENA_NEW(&g->pool, float, (size_t)count, g->err)};
    if (failed(g->err))
        return (prompt_tokens){0};
    for (int i = 0; i < count; i++) {
        padded.ids[i] = i < tokens.count ? tokens.ids[i] : pad;
        padded.weights[i] = i < tokens.count ? tokens.weights[i] : 1;
    }
    return padded;
}

prompt_tokens tokenize(const encoder *e, const char *before, const prompt *p, const char *after) {
    graph *g = e->w.graph;
    prompt_tokens made = prompt_tokenize(e->tokens, before, p->text, after, p->is_literal, g->err);
    prompt_tokens kept = padded_tokens(g, made, 0, 0);
    prompt_tokens_free(&made);
    return kept;
}

void require_encoder_width(const encoders *all, const encoder *e, int found, const char *input,
                           const char *published) {
    const weight *matrix = network_weight(all->diffusion, input);
    if (matrix && matrix->cols != found)
        fail(e->w.graph->err,
             "wrong text encoder: %s expects a width of %d, and %s gives %d; get %s",
             all->diffusion->path, matrix->cols, e->net->path, found, published);
}
