#include "graph/graph.h"

#include <limits.h>
#include <stdlib.h>

graph *graph_create(const network *net, error *err) {
    graph *g = NEW(graph, 1, err);
    if (!g)
        return NULL;
    g->net = net;
    g->err = err;
    g->poison = (node){.graph = g, .kind = NODE_POISON, .rows = 1, .cols = 1, .width = 1};
    g->is_used = ARENA_NEW(&g->pool, bool, net->weight_count, err);
    return g;
}

void graph_free(graph *g) {
    if (g)
        arena_free(&g->pool);
    free(g);
}

tensor graph_add(graph *g, node n) {
    if (n.rows <= 0 || n.cols <= 0)
        fail(g->err, "a tensor would have the shape [%d, %d]", n.rows, n.cols);
    node *added = ARENA_NEW(&g->pool, node, 1, g->err);
    if (!added)
        return &g->poison;
    *added = n;
    added->graph = g;
    added->id = g->node_count++;
    for (int i = 0; i < MAX_OPERANDS; i++)
        added->varies = added->varies || (n.operands[i] && n.operands[i]->varies);
    return added;
}

tensor varying_input(graph *g, int rows, int cols) {
    return graph_add(g, (node){.kind = NODE_INPUT, .rows = rows, .cols = cols, .varies = true});
}

tensor fixed_input(graph *g, int rows, int cols) {
    return graph_add(g, (node){.kind = NODE_INPUT, .rows = rows, .cols = cols});
}

tensor image_input(graph *g, int height, int width, int channels) {
    node n = {.kind = NODE_INPUT, .rows = height * width, .cols = channels, .width = width};
    n.varies = true;
    return graph_add(g, n);
}

static tensor add_constant(graph *g, node n, float **values) {
    n.kind = NODE_CONSTANT;
    n.values = *values = ARENA_NEW(&g->pool, float, (size_t)n.rows *(size_t)n.cols, g->err);
    tensor t = graph_add(g, n);
    if (failed(g->err))
        *values = NULL;
    return t;
}

tensor constant(graph *g, int rows, int cols, float **values) {
    return add_constant(g, (node){.rows = rows, .cols = cols}, values);
}

tensor varying_constant(graph *g, int rows, int cols, float **values) {
    return add_constant(g, (node){.rows = rows, .cols = cols, .varies = true}, values);
}

scope root_scope(graph *g) {
    return (scope){g, ""};
}

static const char *joined(scope w, const char *name, const char *end) {
    const char *text = arena_format(&w.graph->pool, w.graph->err, "%s%s%s", w.prefix, name, end);
    return text ? text : "";
}

scope at(scope w, const char *name) {
    return (scope){w.graph, joined(w, name, ".")};
}

scope at_index(scope w, const char *name, int index) {
    const char *text =
        arena_format(&w.graph->pool, w.graph->err, "%s%s.%d.", w.prefix, name, index);
    return (scope){w.graph, text ? text : ""};
}

bool has(scope w, const char *name) {
    return network_weight(w.graph->net, joined(w, name, "")) != NULL;
}

int count_of(scope w, const char *name) {
    // A stray name with a huge index must not make a model loop for long.
    int count = network_count(w.graph->net, joined(w, name, ""));
    return (int)MAX(MIN((size_t)count, w.graph->net->weight_count), 1);
}

static const weight *use_weight(scope w, const char *name) {
    graph *g = w.graph;
    const char *full_name = joined(w, name, "");
    const weight *found = network_weight(g->net, full_name);
    if (!found)
        fail(g->err, "the tensor %s is missing", full_name);
    if (!found || failed(g->err))
        return NULL;
    g->is_used[found - g->net->weights] = true;
    return found;
}

tensor weight_matrix(scope w, const char *name) {
    const weight *found = use_weight(w, name);
    if (!found)
        return &w.graph->poison;
    return graph_add(
        w.graph,
        (node){.kind = NODE_WEIGHT, .rows = found->rows, .cols = found->cols, .stored = found});
}

tensor weight_vector(scope w, const char *name, int length) {
    const weight *found = use_weight(w, name);
    if (!found)
        return &w.graph->poison;
    int64_t count = (int64_t)found->rows * found->cols;
    if (count > INT_MAX || (length && count != length))
        fail(w.graph->err, "the tensor %s has %lld values where %d are needed", found->stored_name,
             (long long)count, length);
    return graph_add(w.graph,
                     (node){.kind = NODE_VECTOR, .rows = 1, .cols = (int)count, .stored = found});
}
