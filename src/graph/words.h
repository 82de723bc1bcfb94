// The words in which models are written. A word that takes a scope reads "weight" and "bias" there.
#pragma once

#include "graph/graph.h"

// Views and joins, which copy nothing. A join may start from NULL.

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
tensor sigmoid(tensor x);
tensor gelu(tensor x);       // by the error function
tensor tanh_gelu(tensor x);  // its approximation by tanh
tensor quick_gelu(tensor x); // x sigmoid(1.702 x)

// Norms

tensor rms_norm(tensor x, scope w, float epsilon);
tensor head_norm(tensor x, scope w, int head_size, float epsilon); // an RMS norm of each head
tensor layer_norm(tensor x, float epsilon);                        // without weights
tensor affine_layer_norm(tensor x, scope w, float epsilon);
// These two normalise each run of `span` columns: a head, or the whole row.
tensor plain_rms_norm(tensor x, int span, float epsilon);           // without weights
tensor offset_rms_norm(tensor x, scope w, int span, float epsilon); // times 1 + weight
// An RMS norm of each pixel, which a convolution can read as it is.
tensor channel_norm(tensor image, scope w, float epsilon);
tensor group_norm(tensor image, scope w, int groups, float epsilon);

// Products

tensor product(tensor x, tensor w); // x w^T, where w is a weight, a constant or any tensor
tensor linear(tensor x, scope w);   // with the bias, if the file has one
tensor affine(tensor x, scope w);   // with the bias, which it must have
// Some outputs of a fused matrix, with their bias if the file has one.
tensor linear_rows(tensor x, scope w, int first, int count);
// SiLU of the product with the first half of the matrix's rows, times that with the second.
tensor swiglu_fused(tensor x, tensor matrix);

// A filter of 1x1 or 3x3 that keeps the image's size, with its bias.
tensor convolve(tensor image, scope w);
// Repeats each pixel 2x2, then filters 3x3.
tensor double_and_convolve(tensor image, scope w);
// Filters 3x3 with a stride of 2. The border of zeros is 1 below and to the right, and
// `pad_before`, which is 0 or 1, above and to the left. A side becomes (side + pad_before) / 2.
tensor halve_and_convolve(tensor image, scope w, int pad_before);

// Each cell of 2x2 pixels to one. `w` is a constant with a row for each output and its columns in
// the order (channel, dy, dx).
tensor gather_cells(tensor image, tensor w);
// Each pixel to a cell. `w` is a constant with its rows in the order (output, dy, dx) and a column
// for each channel.
tensor scatter_cells(tensor image, tensor w);

// Attention. Heads lie side by side in the columns. Queries and keys must stay under 65504, as
// norms and their projections do; scores and values need not.

// `angles` has a row for each token: cosine and sine, side by side, of each pair of a head.
tensor rope_pairs(tensor x, tensor angles);  // turns channels (2j, 2j + 1)
tensor rope_halves(tensor x, tensor angles); // turns channels (j, j + half a head)

typedef struct {
    int head_size; // a multiple of 8, at most 160
    float scale;   // of the scores; 0 for 1 / sqrt(head_size)
    bool is_causal;
    // NULL, or a row for each head of queries, or one for all, of q->rows + k->rows - 1 columns.
    // Column j - i + q->rows - 1 is added to the scaled score of query i and key j. -30000 hides a
    // key; a query must see at least one.
    tensor bias;
} attention_form;

// There may be fewer heads of keys and values than of queries.
tensor attend(tensor q, tensor k, tensor v, attention_form form);
tensor attention(tensor q, tensor k, tensor v, int head_size);
// Query i sees the keys up to i, of those that there are.
tensor causal_attention(tensor q, tensor k, tensor v, int head_size);
// One head as wide as the tensors.
tensor wide_attention(tensor q, tensor k, tensor v);
