// Qwen3 as a text encoder. As a language model it is a row of language.h.
#pragma once

#include "models/language.h"
#include "models/model.h"

enum { FULL_ENCODER_LAYERS = 36, MAX_TAPS = 12 };

// Their text sides have the same names and shapes, but other weights and positions.
typedef enum { PLAIN_QWEN3, QWEN3_VL } qwen3_kind;

// Fails if the encoder's file says that it is the other kind, and warns if it only suggests so.
void require_qwen3(const encoder *e, const prompt *p, qwen3_kind needed);

const char *qwen3_title(const network *net);

int qwen3_head_size(scope w);
tensor qwen3_layer(scope w, tensor x, tensor angles, int valid_rows);

// The residual stream after each number of layers in `taps`, which rise, side by side. Rows from
// `valid_rows` on are padding: they are computed, but no row attends to them.
tensor qwen3_states(scope w, tensor embeddings, int valid_rows, const int *taps, int tap_count);

// How a diffusion model reads a prompt.
typedef struct {
    const char *before, *after;
    int length;                    // shorter prompts are padded to it
    int taps[MAX_TAPS], tap_count; // of FULL_ENCODER_LAYERS; a smaller encoder's are in proportion
    const char *input;             // the diffusion model's matrix that the states go into
} qwen3_reading;

conditioning qwen3_condition(const encoders *e, const prompt *p, const qwen3_reading *reading);
