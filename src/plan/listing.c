#include "plan/listing.h"

#include <stdlib.h>

#include "device/step.h"
#include "graph/language_words.h"

listing listing_like(const graph *g, error *err) {
    listing l = {.graph = graph_create(g->net, err)};
    if (l.graph) {
        l.graph->is_tolerant = g->is_tolerant;
        l.graph->is_delicate = g->is_delicate;
        l.graph->may_round_x = g->may_round_x;
    }
    return l;
}

tensor listing_add(listing *l, node n) {
    tensor added = graph_add(l->graph, n);
    tensor *entry = LIST_ADD(&l->nodes, l->graph->err);
    if (entry)
        *entry = added;
    return added;
}

void listing_free(listing *l) {
    graph_free(l->graph);
    free(l->nodes.items);
    *l = (listing){0};
}

static bool is_weighted_norm(tensor t) {
    return t->kind == NODE_MULTIPLY && !t->span && t->b->kind == NODE_VECTOR &&
           t->a->kind == NODE_RMS_NORM && t->a->span == t->cols;
}

// A step over a token or two costs more to start than to do. So the kernels that read stored
// weights take the norm before them and the residual after them.
static node with_neighbours(tensor t) {
    node n = *t;
    if (t->kind == NODE_ADD && t->b->kind == NODE_EXPERTS && t->b->rows == t->rows) {
        n = *t->b;
        n.operands[EXPERTS_RESIDUAL] = t->a;
    }
    bool is_matvec = n.kind == NODE_PRODUCT && n.rows <= MATVEC_ROWS && n.b->kind == NODE_WEIGHT;
    if ((is_matvec || n.kind == NODE_EXPERTS) && is_weighted_norm(n.a)) {
        n.d = n.a->b;
        n.number = n.a->a->number;
        n.a = n.a->a->a;
    }
    n.origin = t;
    return n;
}

static tensor first_uncopied(const node *n, const tensor *copies) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (n->operands[i] && !copies[n->operands[i]->id])
            return n->operands[i];
    return NULL;
}

listing list_nodes(tensor output, error *err) {
    size_t count = (size_t)output->graph->node_count, depth = 0;
    listing l = listing_like(output->graph, err);
    tensor *copies = NEW(tensor, count, err), *stack = NEW(tensor, count, err);
    if (stack)
        stack[depth++] = output;
    while (depth && !failed(err)) {
        node n = with_neighbours(stack[depth - 1]);
        tensor waiting = first_uncopied(&n, copies);
        if (waiting) {
            stack[depth++] = waiting;
            continue;
        }
        for (int i = 0; i < MAX_OPERANDS; i++)
            n.operands[i] = n.operands[i] ? copies[n.operands[i]->id] : NULL;
        copies[stack[--depth]->id] = listing_add(&l, n);
    }
    free(copies);
    free(stack);
    return l;
}
