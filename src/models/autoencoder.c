#include "models/autoencoder.h"

#include <stdlib.h>

const autoencoder *autoencoder_of(const network *net) {
    return net->arch == wan_autoencoder.arch ? &wan_autoencoder : &kl_autoencoder;
}

latent_format autoencoder_format(const network *net, error *err) {
    return failed(err) ? (latent_format){0} : autoencoder_of(net)->format(net, err);
}

const weight *required_weight(const network *net, const char *name, error *err) {
    const weight *found = network_weight(net, name);
    if (!found)
        fail(err, "%s: the tensor %s is missing", net->path, name);
    return found;
}

static void convert(latent_layout l, const float *from, float *to, bool is_to_image, error *err) {
    latent_format format = autoencoder_format(l.net, err);
    float *mean = NEW(float, 2 * (size_t)format.channels, err);
    if (!mean)
        return;
    float *deviation = mean + format.channels;
    if (l.scale == 0)
        autoencoder_of(l.net)->statistics(l.net, format, mean, deviation);

    int size = format.cell_size, image_channels = format.channels / MAX(size * size, 1);
#pragma omp parallel for if ((int64_t)format.channels * l.height * l.width > MANY_VALUES)
    for (int y = 0; y < l.height; y++)
        for (int c = 0; c < format.channels; c++) {
            float spread = l.scale == 0 ? deviation[c] : 1 / l.scale;
            int channel = c / (size * size), dy = c / size % size, dx = c % size;
            size_t in_latent = ((size_t)c * l.height + y) * l.width;
            for (int x = 0; x < l.width; x++, in_latent++) {
                size_t pixel = (size_t)(y * size + dy) * l.width * size + x * size + dx;
                size_t in_image = pixel * image_channels + channel;
                if (is_to_image)
                    to[in_image] = from[in_latent] * spread + mean[c];
                else
                    to[in_latent] = (from[in_image] - mean[c]) / spread;
            }
        }
    free(mean);
}

void latent_to_image(latent_layout l, const float *latent, float *image, error *err) {
    convert(l, latent, image, true, err);
}

void latent_from_image(latent_layout l, const float *image, float *latent, error *err) {
    convert(l, image, latent, false, err);
}
