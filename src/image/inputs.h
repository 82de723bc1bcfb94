// The pictures that a request brings, made ready for the networks.
#pragma once

#include "image/stages.h"

// `index` counts from 0, and is for messages.
picture prepared_reference(const diffusion_family *family, const picture *given, int index,
                           int colours, reference_options options, error *err);

// The picture to draw over, at the size that is drawn.
picture fitted_start(const picture *given, int width, int height, int colours, error *err);

// For each pixel at that size, whether it is repainted. Release with free().
bool *repainted_pixels(const picture *mask, int width, int height, error *err);

// For each cell of a plane of the latent, whether any of its pixels is.
bool *repainted_cells(const picture *mask, latent_shape shape, int cell_pixels, error *err);

// Puts back what the mask keeps of the start.
void restore_kept(picture *drawn, const picture *start, const picture *mask, error *err);

typedef struct {
    const char *name;
    bool is_latent;
    resampling filter;
} upscaler;

// Returns the upscaler's own spelling of `name`, which upscaler_named takes.
const char *upscaler_name(const char *name, error *err);
const upscaler *upscaler_named(const char *name);
