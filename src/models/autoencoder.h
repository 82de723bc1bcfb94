// The KL autoencoders of FLUX.1 and FLUX.2.
#pragma once

#include "graph/words.h"

// The latent that a sampler hands over. FLUX.2's has four of the decoder's pixels in each cell.
typedef struct {
    int channels;
    int cell_pixels; // of the picture, along each side
    int cell_size;   // of the decoder's input, likewise
} latent_format;

latent_format autoencoder_format(const network *net, error *err);

// From a sampler's latent, [channels, height, width], to the decoder's input, an image of
// cell_size times its sides.
void autoencoder_input(const network *net, const float *latent, int height, int width, float *image,
                       error *err);

// To red, green and blue, about -1 to 1.
tensor autoencoder_decode(scope w, tensor z);
