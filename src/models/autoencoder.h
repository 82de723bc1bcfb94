// Autoencoders, between pictures and the latents that a sampler works on.
#pragma once

#include "graph/words.h"

// FLUX.2's latent has four of the decoder's pixels in each cell.
typedef struct {
    int channels;
    int cell_pixels; // of the picture, along each side
    int cell_size;   // of the decoder's input, likewise
    int colours;     // 3, or 4 with alpha
} latent_format;

// One row for each kind.
typedef struct {
    architecture arch;
    const char *(*title)(latent_format format);
    latent_format (*format)(const network *net, error *err);
    // The decoder's input is latent * deviation + mean, for each of the format's channels.
    void (*statistics)(const network *net, latent_format format, float *mean, float *deviation);
    tensor (*decode)(scope w, tensor z);       // to colours of about -1 to 1
    tensor (*encode)(scope w, tensor colours); // to each channel's mean, then its log variance
} autoencoder;

extern const autoencoder kl_autoencoder, wan_autoencoder;

const autoencoder *autoencoder_of(const network *net);
latent_format autoencoder_format(const network *net, error *err);

// For a row's `format`: the weight, or an error that names it.
const weight *required_weight(const network *net, const char *name, error *err);

// Between a sampler's latent, [channels, height, width], and the image of cell_size times its sides
// that the decoder takes and the encoder gives. A `scale` other than 0 replaces the statistics.
typedef struct {
    const network *net;
    float scale;
    int height, width;
} latent_layout;

void latent_to_image(latent_layout l, const float *latent, float *image, error *err);
void latent_from_image(latent_layout l, const float *image, float *latent, error *err);
