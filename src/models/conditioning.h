// From a prompt to what a diffusion model attends to. A family writes this as one graph over all
// its encoders, with the tokens and pictures as constants.
#pragma once

#include "base/picture.h"
#include "graph/words.h"
#include "tokens/prompt.h"

typedef struct {
    const network *net; // NULL if it was not given
    scope w;
    const tokenizer *tokens;
} encoder;

typedef struct {
    encoder llm, clip_l, clip_g, t5, vision;
    const network *diffusion; // which they must suit
} encoders;

// What a request says of its references.
typedef struct {
    int count;
    int width, height;  // of the picture that is drawn
    bool keeps_size;    // as far as the model's grid allows
    const char *preset; // NULL, or one of the family's
    bool numbers_each;  // where the model would lay them side by side
} reference_options;

typedef struct {
    const char *text;
    bool is_literal, is_negative;
    int clip_skip;             // 0 for the model's own; 1 takes CLIP's last layer
    const picture *references; // as the family has prepared them
    reference_options referring;
    const picture *given_references; // as the request has them
} prompt;

typedef struct {
    tensor rows;
    tensor summary; // NULL, or one row for the whole prompt, no wider than the others
    // NULL, or each row's factor, which is applied with the scale restored in each run of
    // `weighed_together` rows. 0 takes all as one run.
    const float *weights;
    int weighed_together;
    int reference_rows[PUMICE_MAX_REFERENCES]; // where a model splices its references in
} conditioning;

// The rows of `table` that the ids choose. They are looked up on the host, so that the table never
// goes to a device.
tensor embed_tokens(scope w, const char *table, const int32_t *ids, int count);

// These last as long as the graph.
prompt_tokens tokenize(const encoder *e, const char *before, const prompt *p, const char *after);
// With at least `count` tokens; those added have the weight 1.
prompt_tokens padded_tokens(graph *g, prompt_tokens tokens, int32_t pad, int count);

// Fails unless `found`, the width that `e` gives the diffusion model, is that of the matrix `input`
// there. `published` says what to get.
void require_encoder_width(const encoders *all, const encoder *e, int found, const char *input,
                           const char *published);
