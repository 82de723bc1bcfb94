// Prompt to pixels.
#pragma once

#include "image/prompt_memory.h"
#include "image/schedule.h"
#include "image/stages.h"

typedef struct {
    const network *nets[ROLE_COUNT]; // NULL for those that the family does without
    tokenizer *tokens[ROLE_COUNT];
    site sites[MODULE_COUNT];
    prompt_memory *prompts; // may be NULL
} pipeline;

// Checks that the encoders and the VAE are the ones that the diffusion model was trained with.
void pipeline_check(const pipeline *p, error *err);

// As pumice_image_resolve.
void request_resolve(const pipeline *p, pumice_image_request *request, error *err);

// The request has been resolved.
noising noising_for(const network *diffusion, const pumice_image_request *request, error *err);
schedule_options schedule_for(const network *diffusion, const pumice_image_request *request,
                              latent_shape shape, int steps);
pumice_picture *draw(const pipeline *p, const pumice_image_request *request, error *err);
size_t draw_plan(const pipeline *p, const pumice_image_request *request, pumice_stage_plan *plans,
                 size_t capacity, error *err);
