// What the blocks of FLUX.1 and FLUX.2 have in common.
#pragma once

#include "graph/words.h"

enum { SHIFT, SCALE, GATE, PARTS }; // of a branch's modulation

// The two differ in their biases and in the MLP.
typedef struct {
    tensor (*layer)(tensor x, scope w); // affine or linear
    tensor (*mlp)(scope w, tensor x);
} block_form;

// Tokens that share their weights and their modulation.
typedef struct {
    const block_form *form;
    bool is_text;
    tensor x, angles;
    chunks mod; // for attention, then in a double block for the MLP
} stream;

typedef struct {
    tensor q, k, v;
} projections;

// A layer norm, then the scale and shift of one branch.
tensor modulated(tensor x, const tensor *mod);
// Queries or keys, normalised and turned to their places.
tensor placed(tensor heads, scope norm, tensor angles);
// Of `h`, the stream's modulated input, by a block's separate matrices.
projections project(scope w, const stream *s, tensor h);
// `cached` is NULL, or brings further keys and values.
tensor attend_with(projections p, const projections *cached);

// Text and image attend together. `cached` is NULL, or references that the others attend to and
// that attend only to each other, so that nothing of them changes between steps.
void double_block(scope w, stream *text, stream *image, stream *cached);

// `time` has passed its SiLU.
tensor final_layer(scope w, const block_form *form, tensor x, tensor time);
