#include "models/flux_blocks.h"

enum { HEAD_SIZE = 128 };
static const float EPS = 1e-6F;

typedef struct {
    const char *q, *k, *v, *q_norm, *k_norm, *out, *mlp;
} stream_names;

static const stream_names IMAGE = {"attn.to_q",   "attn.to_k",     "attn.to_v", "attn.norm_q",
                                   "attn.norm_k", "attn.to_out.0", "ff"};
static const stream_names TEXT = {"attn.add_q_proj",   "attn.add_k_proj",   "attn.add_v_proj",
                                  "attn.norm_added_q", "attn.norm_added_k", "attn.to_add_out",
                                  "ff_context"};

tensor modulated(tensor x, const tensor *mod) {
    return add(modulate(layer_norm(x, EPS), mod[SCALE]), mod[SHIFT]);
}

tensor placed(tensor heads, scope norm, tensor angles) {
    return rope_pairs(head_norm(heads, norm, HEAD_SIZE, EPS), angles);
}

projections project(scope w, const stream *s, tensor h) {
    const stream_names *names = s->is_text ? &TEXT : &IMAGE;
    tensor q = s->form->layer(h, at(w, names->q));
    tensor k = s->form->layer(h, at(w, names->k));
    return (projections){placed(q, at(w, names->q_norm), s->angles),
                         placed(k, at(w, names->k_norm), s->angles),
                         s->form->layer(h, at(w, names->v))};
}

tensor attend_with(projections p, const projections *cached) {
    return cached ? attention(p.q, join_rows(p.k, cached->k), join_rows(p.v, cached->v), HEAD_SIZE)
                  : attention(p.q, p.k, p.v, HEAD_SIZE);
}

static projections before_attention(scope w, const stream *s) {
    return project(w, s, modulated(s->x, s->mod.part));
}

static void after_attention(scope w, stream *s, tensor heads) {
    const stream_names *names = s->is_text ? &TEXT : &IMAGE;
    const tensor *attention_mod = s->mod.part, *mlp_mod = s->mod.part + PARTS;
    tensor x = add(s->x, mul(s->form->layer(heads, at(w, names->out)), attention_mod[GATE]));
    s->x = add(x, mul(s->form->mlp(at(w, names->mlp), modulated(x, mlp_mod)), mlp_mod[GATE]));
}

void double_block(scope w, stream *text, stream *image, stream *cached) {
    projections t = before_attention(w, text), i = before_attention(w, image), c = {0};
    if (cached) {
        c = before_attention(w, cached);
        after_attention(w, cached, attend_with(c, NULL));
    }
    projections both = {join_rows(t.q, i.q), join_rows(t.k, i.k), join_rows(t.v, i.v)};
    tensor heads = attend_with(both, cached ? &c : NULL);
    int text_rows = text->x->rows;
    after_attention(w, text, rows_of(heads, 0, text_rows));
    after_attention(w, image, rows_of(heads, text_rows, image->x->rows));
}

tensor final_layer(scope w, const block_form *form, tensor x, tensor time) {
    const tensor mod[] = {[SHIFT] = form->layer(time, at(w, "norm_out.shift")),
                          [SCALE] = form->layer(time, at(w, "norm_out.scale"))};
    return form->layer(modulated(x, mod), at(w, "proj_out"));
}
