// The planner's copy of a graph, in the order in which it is computed, and the ways to rewrite it.
#pragma once

#include "graph/graph.h"

// A node's id is its index, operands come before their readers, and the last node is the output.
typedef struct {
    graph *graph;
    LIST(tensor) nodes;
} listing;

// Depth first from the output, so that the order does not depend on the order in which a compiler
// evaluated a model's arguments, and each value is made shortly before it is read.
listing list_nodes(tensor output, error *err);
void listing_free(listing *l);

// Replaces the listing, if any of its weights has a low-rank delta, with one in which the product
// with such a weight is the second operand of a sum, and the delta's product the first.
void add_low_rank_terms(listing *l, error *err);

// NULL unless `t` is a product or convolution with such a weight.
const struct weight_delta *low_rank_term(tensor t);
// The other terms of a weight's delta, which are merged with it in scratch; else NULL.
const struct weight_delta *merged_terms(tensor w);

// Sizes are bytes as a GPU keeps them.
typedef struct {
    int64_t piece; // a larger value is computed a band of rows at a time; 0 cuts nothing
    int64_t kept;  // a larger image is never whole: each reader computes its bands anew
} piece_limits;

// Replaces the listing, and returns the most bands that any value is cut into.
int cut_into_pieces(listing *l, piece_limits limits, error *err);

// Of the values that can be cut, or only of the images among them.
int64_t largest_value(const listing *l, bool only_images);

// Replaces the listing with one in which each node has a device, and reads values of other devices
// through transfers. `device_of` has an entry for each of the network's weights.
void spread_over_devices(listing *l, const uint8_t *device_of, error *err);

// For rewrites.
listing listing_like(const graph *g, error *err);
tensor listing_add(listing *l, node n);

// Given by the host, not computed.
static inline bool is_given(tensor t) {
    return t->kind >= NODE_INPUT && t->kind <= NODE_VECTOR;
}

static inline bool is_row_node(tensor t) {
    return t->kind >= NODE_REPEAT && t->kind <= NODE_ROPE_HALVES;
}
