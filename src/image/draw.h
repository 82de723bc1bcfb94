// Prompt to pixels.
#pragma once

#include "image/stages.h"
#include "tokens/tokenizer.h"

typedef struct {
    module modules[ROLE_COUNT];
    tokenizer *tokens;
} pipeline;

// Checks that the encoder and the VAE are the ones that the diffusion model was trained with.
void pipeline_check(const pipeline *p, error *err);

// The encoder layers that the family reads. A smaller encoder is tapped at the same proportions.
int encoder_taps(const diffusion_family *family, const network *encoder, int taps[MAX_TAPS]);

// As pumice_image_resolve.
void request_resolve(const pipeline *p, pumice_image_request *request, error *err);

// The request has been resolved.
pumice_picture *draw(const pipeline *p, const pumice_image_request *request, error *err);
size_t draw_plan(const pipeline *p, const pumice_image_request *request, pumice_stage_plan *plans,
                 size_t capacity, error *err);
