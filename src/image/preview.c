#include "image/preview.h"

#include <stdlib.h>

#include "base/random.h"
#include "models/autoencoder.h"

// The probe is a chessboard of patches of one random value each, in the decoder's pixels.
enum { PATCH = 2, PATCHES = 16, PROBE_SIDE = PATCH * PATCHES, COLOURS = 3 };

stage probe_stage(const network *vae, float latent_scale, error *err) {
    latent_format format = autoencoder_format(vae, err);
    int side = PROBE_SIDE / MAX(format.cell_size, 1);
    return decoder_stage(vae, (latent_shape){format.channels, side, side}, latent_scale, err);
}

// A cell's channels are the decoder's, for each of its pixels in turn.
static void fill_probe(latent_shape shape, int cell_size, float *latent) {
    int pixels = cell_size * cell_size;
    for (int c = 0; c < shape.channels; c++)
        for (int y = 0; y < shape.height; y++)
            for (int x = 0; x < shape.width; x++) {
                int patch = y * cell_size / PATCH * PATCHES + x * cell_size / PATCH;
                random_source source = {(uint64_t)(c / pixels) * PATCHES * PATCHES + patch};
                *latent++ = random_bell(&source);
            }
}

// Gauss-Jordan, on `count` rows of a positive definite matrix with COLOURS more columns.
static void solve(double *rows, int count) {
    size_t width = (size_t)count + COLOURS;
    for (int pivot = 0; pivot < count; pivot++) {
        double *top = rows + pivot * width, lead = top[pivot];
        for (size_t j = 0; j < width; j++)
            top[j] /= lead;
        for (int i = 0; i < count; i++) {
            double *row = rows + i * width, factor = i == pivot ? 0 : row[pivot];
            for (size_t j = 0; j < width; j++)
                row[j] -= factor * top[j];
        }
    }
}

// The mean colour of what the decoder made of one of its pixels.
static void mean_colour(const stage *probe, const float *colours, int pixel, double *mean) {
    int line = probe->output->width, side = line / PROBE_SIDE;
    for (int c = 0; c < COLOURS; c++) {
        mean[c] = 0;
        for (int i = 0; i < side * side; i++) {
            size_t at = (size_t)(pixel / PROBE_SIDE * side + i / side) * line +
                        (size_t)(pixel % PROBE_SIDE * side + i % side);
            float value = colours[at * probe->output->cols + c];
            mean[c] += (double)MIN(MAX(value, -1), 1) / (side * side);
        }
    }
}

projection projection_fit(runner *r, const stage *probe, arena *pool, error *err) {
    projection p = {probe->graph->net, probe->latent_scale, NULL};
    int channels = probe->input->cols, terms = channels + 1;
    size_t width = (size_t)terms + COLOURS;
    float *latent = ARENA_NEW(pool, float, latent_count(probe->latent), err);
    float *image = ARENA_NEW(pool, float, latent_count(probe->latent), err);
    float *colours = ARENA_NEW(pool, float, output_count(probe), err);
    double *sample = ARENA_NEW(pool, double, width, err);
    double *sums = ARENA_NEW(pool, double, terms *width, err);
    p.weights = ARENA_NEW(pool, double, (size_t)terms *COLOURS, err);
    if (failed(err))
        return p;
    fill_probe(probe->latent, PROBE_SIDE / probe->latent.width, latent);
    decoder_run(r, probe, latent, colours, err);
    latent_to_image(
        (latent_layout){p.vae, p.latent_scale, probe->latent.height, probe->latent.width}, latent,
        image, err);

    for (int pixel = 0; pixel < PROBE_SIDE * PROBE_SIDE; pixel++) {
        for (int c = 0; c < terms; c++)
            sample[c] = c < channels ? image[(size_t)pixel * channels + c] : 1;
        mean_colour(probe, colours, pixel, sample + terms);
        for (size_t i = 0; i < terms * width; i++)
            sums[i] += sample[i / width] * sample[i % width];
    }
    for (int i = 0; i < terms; i++)
        sums[i * width + i] += 1e-3; // a channel may be constant
    solve(sums, terms);
    for (int i = 0; i < terms * COLOURS; i++)
        p.weights[i] = sums[i % terms * width + terms + i / terms];
    return p;
}

picture projected(const projection *p, latent_shape shape, const float *latent, error *err) {
    int size = MAX(autoencoder_format(p->vae, err).cell_size, 1);
    size_t channels = (size_t)(shape.channels / (size * size));
    picture rough = picture_create(shape.width * size, shape.height * size, false, err);
    size_t count = (size_t)rough.width * (size_t)rough.height * COLOURS;
    float *image = NEW(float, latent_count(shape), err), *colours = NEW(float, count, err);
    latent_to_image((latent_layout){p->vae, p->latent_scale, shape.height, shape.width}, latent,
                    image, err);
    for (size_t i = 0; i < count && !failed(err); i++) {
        const double *weights = p->weights + i % COLOURS * (channels + 1);
        double sum = weights[channels];
        for (size_t c = 0; c < channels; c++)
            sum += weights[c] * image[i / COLOURS * channels + c];
        colours[i] = sum == sum ? (float)sum : 0;
    }
    if (!failed(err))
        picture_from_values(&rough, COLOURS, colours);
    free(image);
    free(colours);
    return rough;
}
