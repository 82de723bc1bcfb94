// A network's arithmetic as a graph of matrices. Models write it with words.h; the planner reads
// the nodes.
#pragma once

#include "base/activation.h"
#include "base/memory.h"
#include "weights/checkpoint.h"

typedef struct graph graph;

// Never NULL. After a failure every word returns a poisoned tensor, and the caller checks once.
typedef const struct node *tensor;

typedef enum {
    NODE_POISON,
    NODE_INPUT,
    NODE_CONSTANT, // `values`
    NODE_WEIGHT,   // rows of `stored` from `first_row` on, in its stored type
    NODE_VECTOR,   // all of `stored` as one row of f32
    NODE_SLICE,    // of a, from (first_row, first_col)
    NODE_JOIN,     // a, then b from (first_row, first_col)

    // Row by row. b has a's rows or one; it has a's columns, or `span` that repeat.
    NODE_REPEAT, // the one row of a
    NODE_ADD,
    NODE_MULTIPLY,
    NODE_MODULATE, // a * (1 + b)
    NODE_SCALE,    // a * number
    NODE_ACTIVATION,
    NODE_RMS_NORM, // over each span, with epsilon `number`
    NODE_LAYER_NORM,
    NODE_ROPE_PAIRS,
    NODE_ROPE_HALVES,

    NODE_PRODUCT,          // a b^T + c
    NODE_CONVOLUTION,      // of a, by the `size` x `size` filter b, plus c
    NODE_ATTENTION,        // queries a, keys b, values c, bias d, in heads of `size`
    NODE_GROUP_STATISTICS, // two rows that normalise a in `size` groups, with gamma b and beta c
    NODE_SOFTMAX,
    NODE_TRANSPOSE,

    // As device/language_steps.h defines them, with the operands that language_words.h lists.
    NODE_EXPERTS,
    NODE_CACHED_ATTENTION,
    NODE_DELTA_NET,

    NODE_TRANSFER, // a, from another device
} node_kind;

enum { MAX_OPERANDS = 12 };

// What only the nodes of language models have.
typedef struct {
    int chosen, hidden, pitch;
    float limit;
    int window, key_heads;
    value_type cache_type;
    bool turns_pairs, is_gated, is_key_cyclic, is_one_sequence;
} language_form;

// An image is a matrix with a row for each pixel and a column for each channel.
typedef struct node {
    graph *graph;
    int id; // counts from 0 in the order of creation
    node_kind kind;
    int rows, cols;
    int width; // pixels to a line of an image; else 0
    union {
        struct {
            tensor a, b, c, d;
        };
        tensor operands[MAX_OPERANDS]; // any may be NULL
    };

    int first_row, first_col;
    int span, size;
    int stride, pad; // of a convolution; `pad` is the border above and to the left
    float number;
    activation_kind activation;
    bool is_causal;
    // A convolution of the image enlarged to twice its size. If its `size` is 1, the four pixels of
    // a cell take turns at the rows of b.
    bool doubles_first;
    bool is_normalised; // no value can be far from 1
    bool varies;        // depends on an input that changes with every run
    const float *values;
    const weight *stored; // for other kinds, the weight that gave it its width, for messages
    language_form form;

    // The planner works on copies of the nodes. It may give a product an RMS norm of a, with gain d
    // and epsilon `number`; a convolution an `a` with `first_row` lines above its own; attention
    // the queries from `first_row` on; and group statistics the mean and variance d of `first_row`
    // earlier rows, or no b and c.
    tensor origin; // the model's own node
    int device;
    bool is_factor; // a weight that is a factor of an adapter's delta
} node;

struct graph {
    const network *net;
    error *err;
    arena pool;
    int node_count;
    bool *is_used;    // for each of the network's weights
    bool is_tolerant; // 16 bits are enough for any activation
    bool is_delicate; // its precision matters more than its speed
    bool may_round_x; // in products with weights stored in blocks, as experts may
    node poison;
};

// The graph reports into `err` for as long as it is being written.
graph *graph_create(const network *net, error *err);
void graph_free(graph *g);

// Columns may be cut and joined at multiples of this.
enum { COLUMN_ALIGNMENT = 8 };

// Work that depends only on inputs that do not vary is done once, not in every run.
tensor varying_input(graph *g, int rows, int cols);
tensor fixed_input(graph *g, int rows, int cols);
tensor image_input(graph *g, int height, int width, int channels);

// A constant for the caller to fill through `values`, which is NULL after a failure.
tensor constant(graph *g, int rows, int cols, float **values);

// The same, but what depends on it is not kept from run to run: for a graph that runs once.
tensor varying_constant(graph *g, int rows, int cols, float **values);

// For words: adds a copy of `n`, which inherits `varies` from its operands.
tensor graph_add(graph *g, node n);

// A place in the network's tree of names, such as "layers.3.attention".
typedef struct {
    graph *graph;
    const char *prefix; // empty, or ends with a dot
} scope;

scope root_scope(graph *g);
scope at(scope w, const char *name);
scope at_index(scope w, const char *name, int index);
bool has(scope w, const char *name);

// How many of "name.0", "name.1", ... there are, but at least one, so that a file without the whole
// stack is told what it lacks.
int count_of(scope w, const char *name);

// A missing weight is an error, as is a vector of another length. A `length` of 0 takes any.
tensor weight_matrix(scope w, const char *name);
tensor weight_vector(scope w, const char *name, int length);
