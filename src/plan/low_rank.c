// An adapter's low-rank term a b is never added to its weight: x W^T becomes x W^T + (x b^T) a^T,
// in ordinary nodes. So it keeps its full strength whatever W is rounded to, and the passes that
// cut, spread and stream need know nothing of it.
#include <stdlib.h>

#include "device/step.h"
#include "plan/listing.h"
#include "weights/adapters.h"

_Static_assert(RANK_MULTIPLE % TERM_MULTIPLE == 0, "kernels can fold in any such term");

typedef struct {
    tensor copy;
    tensor thin;                      // x b^T, of a product that has such a term
    tensor first_reader, next_reader; // lists, for each x, the products that have one
} rewritten;

typedef struct {
    listing to;
    rewritten *nodes; // by id
} rewriter;

const weight_delta *low_rank_term(tensor t) {
    bool is_weighted = t->kind == NODE_PRODUCT || t->kind == NODE_CONVOLUTION;
    const weight_delta *first =
        is_weighted && t->b->kind == NODE_WEIGHT ? t->b->stored->delta : NULL;
    return first && first->kind == DELTA_LOW_RANK ? first : NULL;
}

const weight_delta *merged_terms(tensor w) {
    const weight_delta *first = w->kind == NODE_WEIGHT ? w->stored->delta : NULL;
    return first && first->kind == DELTA_LOW_RANK ? first->next : first;
}

static node with_copied_operands(const rewriter *r, tensor t) {
    node n = *t;
    for (int i = 0; i < MAX_OPERANDS; i++)
        n.operands[i] = n.operands[i] ? r->nodes[n.operands[i]->id].copy : NULL;
    return n;
}

static tensor add_factor(rewriter *r, const weight *factor, int first_row, int rows) {
    return listing_add(&r->to, (node){.kind = NODE_WEIGHT,
                                      .rows = rows,
                                      .cols = factor->cols,
                                      .first_row = first_row,
                                      .is_factor = true,
                                      .stored = factor});
}

static bool share_thin_product(tensor t, tensor other) {
    return t->kind == NODE_PRODUCT && other->kind == NODE_PRODUCT && t->d == other->d &&
           t->number == other->number && low_rank_term(t)->b == low_rank_term(other)->b;
}

static tensor thin_product(rewriter *r, tensor t) {
    for (tensor other = r->nodes[t->a->id].first_reader; other;
         other = r->nodes[other->id].next_reader)
        if (r->nodes[other->id].thin && share_thin_product(t, other))
            return r->nodes[other->id].thin;
    const weight *b = low_rank_term(t)->b;
    node n = with_copied_operands(r, t);
    n.b = add_factor(r, b, 0, b->rows);
    n.c = NULL;
    n.cols = b->rows;
    return listing_add(&r->to, n);
}

// One thin product fills little of a GPU, so those of the same x come together, and run at once.
static void add_thin_products(rewriter *r, tensor t) {
    for (tensor reader = t; reader; reader = r->nodes[reader->id].next_reader)
        if (!r->nodes[reader->id].thin && reader->d == t->d)
            r->nodes[reader->id].thin = thin_product(r, reader);
}

static tensor add_adapted(rewriter *r, tensor t) {
    if (!r->nodes[t->id].thin)
        add_thin_products(r, t);
    node n = {.kind = NODE_PRODUCT, .rows = t->rows, .cols = t->cols, .width = t->width};
    n.stored = t->stored;
    n.a = r->nodes[t->id].thin;
    n.b = add_factor(r, low_rank_term(t)->a, t->b->first_row, t->b->rows);
    tensor term = listing_add(&r->to, n);
    n.kind = NODE_ADD;
    n.a = term;
    n.b = listing_add(&r->to, with_copied_operands(r, t));
    return listing_add(&r->to, n);
}

// Returns whether there is any such term.
static bool list_readers(rewriter *r, const listing *l, error *err) {
    bool has_any = false;
    for (size_t id = l->nodes.count; id-- > 0;) {
        tensor t = l->nodes.items[id];
        bool is_weighted = t->kind == NODE_PRODUCT || t->kind == NODE_CONVOLUTION;
        for (int i = 0; !is_weighted && i < MAX_OPERANDS; i++) {
            tensor read = t->operands[i];
            if (read && read->kind == NODE_WEIGHT && read->stored->delta)
                fail(err, "adapters on %s are not implemented", read->stored->stored_name);
        }
        if (!low_rank_term(t))
            continue;
        r->nodes[id].next_reader = r->nodes[t->a->id].first_reader;
        r->nodes[t->a->id].first_reader = t;
        has_any = true;
    }
    return has_any;
}

void add_low_rank_terms(listing *l, error *err) {
    rewriter r = {.nodes = NEW(rewritten, l->nodes.count, err)};
    if (r.nodes && list_readers(&r, l, err)) {
        r.to = listing_like(l->graph, err);
        for (size_t id = 0; id < l->nodes.count && !failed(err); id++) {
            tensor t = l->nodes.items[id];
            r.nodes[id].copy = low_rank_term(t) ? add_adapted(&r, t)
                                                : listing_add(&r.to, with_copied_operands(&r, t));
        }
        listing_free(l);
        *l = r.to;
    }
    free(r.nodes);
}
