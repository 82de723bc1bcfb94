// The words in which models are written. A word that takes a scope reads "weight" and "bias" there.
#pragma once

#include "graph/graph.h"

// Views and joins, which copy nothing.

tensor rows_of(tensor x, int first, int count);
tensor cols_of(tensor x, int first, int count);
tensor join_rows(tensor top, tensor bottom);
tensor join_cols(tensor left, tensor right);
tensor repeat_row(tensor row, int count);

enum { MAX_CHUNKS = 6 };

typedef struct {
    tensor part[MAX_CHUNKS];
} chunks;

// Cuts the columns into `count` equal parts.
chunks chunk(tensor x, int count);

// Element by element. The second tensor may be one row, which serves every row.

tensor add(tensor x, tensor y);
tensor mul(tensor x, tensor y);
tensor modulate(tensor x, tensor scale); // x * (1 + scale)
tensor scaled(tensor x, float factor);
tensor silu(tensor x);
tensor tanh_gate(tensor x);

// Norms

tensor rms_norm(tensor x, scope w, float epsilon);
tensor head_norm(tensor x, scope w, int head_size, float epsilon); // an RMS norm of each head
tensor layer_norm(tensor x, float epsilon);                        // without weights
tensor group_norm(tensor image, scope w, int groups, float epsilon);

// Products

tensor product(tensor x, tensor w); // x w^T
tensor linear(tensor x, scope w);   // with the bias, if the file has one
tensor affine(tensor x, scope w);   // with the bias, which it must have

// A filter of 1x1 or 3x3 that keeps the image's size, with its bias.
tensor convolve(tensor image, scope w);
// Repeats each pixel 2x2, then filters 3x3.
tensor double_and_convolve(tensor image, scope w);

// Attention. Heads lie side by side in the columns.

// `angles` has a row for each token: cosine and sine, side by side, of each pair of a head.
tensor rope_pairs(tensor x, tensor angles);  // turns channels (2j, 2j + 1)
tensor rope_halves(tensor x, tensor angles); // turns channels (j, j + half a head)

// There may be fewer heads of keys and values than of queries.
tensor attention(tensor q, tensor k, tensor v, int head_size);
// Query i sees the keys up to i, of those that there are.
tensor causal_attention(tensor q, tensor k, tensor v, int head_size);
// One head as wide as the tensors.
tensor wide_attention(tensor q, tensor k, tensor v);
