// Runs one network on raw f32 files, for comparison with the reference implementations.
//
//   run_network BACKEND TIER MASK FILE OUT encoder ID,ID,... VALID_COUNT TAP,TAP,...
//   run_network BACKEND TIER MASK FILE OUT diffusion LATENT HEIGHT WIDTH TEXT ROWS SIGMA
//   run_network BACKEND TIER MASK FILE OUT vae LATENT HEIGHT WIDTH
//   run_network BACKEND TIER MASK FILE - check
//
// PUMICE_TEST_PRECISION sets the precision.
// "-" leaves out a tier or mask. `check` compiles for 1024x1024 and lists the weights not read.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "image/stages.h"
#include "models/autoencoder.h"

enum { BACKEND = 1, TIER, MASK, MODEL, OUTPUT, MODE, FIRST_ARGUMENT, MAX_IDS = 8192 };

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

static int numbers(const char *text, int *values, int capacity) {
    int count = 0;
    for (char *end; *text && count < capacity; text = end + (*end != '\0'))
        values[count++] = (int)strtol(text, &end, 10);
    return count;
}

static const float *floats_of(const mapped_file *file, size_t count, error *err) {
    if (file->size != count * sizeof(float))
        fail(err, "an input has %zu bytes where %zu values are needed", file->size, count);
    return (const float *)file->bytes;
}

static latent_shape latent_of(const network *net, int height, int width, error *err) {
    int channels =
        net->role == ROLE_VAE ? autoencoder_format(net, err).channels : family_of(net)->channels;
    return (latent_shape){channels, height, width};
}

static void run(module m, char **arguments, const char *output_path, error *err) {
    static int ids[MAX_IDS];
    int taps[MAX_TAPS];
    mapped_file latent = {0}, text = {0};
    stage s;
    if (m.net->role == ROLE_TEXT_ENCODER) {
        int tap_count = numbers(arguments[2], taps, MAX_TAPS);
        s = encoder_stage(m.net, numbers(arguments[0], ids, MAX_IDS), number(arguments[1]), taps,
                          tap_count, err);
    } else {
        latent = file_map(arguments[0], err);
        latent_shape shape = latent_of(m.net, number(arguments[1]), number(arguments[2]), err);
        s = m.net->role == ROLE_VAE ? decoder_stage(m.net, shape, err)
                                    : denoiser_stage(m.net, shape, number(arguments[4]), err);
    }
    runner *r = stages_fit(&m, &s, 1, 1, err);
    size_t count = failed(err) ? 0 : (size_t)s.output->rows * (size_t)s.output->cols;
    float *result = NEW(float, count, err);

    const float *x = floats_of(&latent, latent_count(s.latent), err);
    if (m.net->role == ROLE_TEXT_ENCODER) {
        encoder_run(r, &s, ids, result, err);
    } else if (m.net->role == ROLE_VAE) {
        decoder_run(r, &s, x, result, err);
    } else if (result) {
        text = file_map(arguments[3], err);
        const float *states = floats_of(&text, (size_t)s.text->rows * s.text->cols, err);
        denoiser_run(r, &s, states, x, strtof(arguments[5], NULL), result, err);
    }

    new_file out = file_create(output_path, err);
    if (!failed(err))
        fwrite(result, sizeof(float), count, out.stream);
    file_finish(&out, err);
    free(result);
    file_unmap(&latent);
    file_unmap(&text);
    runner_free(r);
    stage_free(&s);
}

static void check(module m, error *err) {
    stage s;
    if (m.net->role == ROLE_TEXT_ENCODER) {
        s = encoder_stage(m.net, 512, 512, (int[]){network_count(m.net, "layers")}, 1, err);
    } else {
        bool is_vae = m.net->role == ROLE_VAE;
        int cell =
            is_vae ? autoencoder_format(m.net, err).cell_pixels : family_of(m.net)->cell_pixels;
        latent_shape shape = latent_of(m.net, 1024 / MAX(cell, 1), 1024 / MAX(cell, 1), err);
        s = is_vae ? decoder_stage(m.net, shape, err) : denoiser_stage(m.net, shape, 512, err);
    }
    runner_free(stages_fit(&m, &s, 1, 1, err));
    for (size_t i = 0; i < m.net->weight_count && !failed(err); i++)
        if (!s.graph->is_used[i])
            printf("unused %s\n", m.net->weights[i].name);
    stage_free(&s);
}

static const char *optional(const char *text) {
    return strcmp(text, "-") == 0 ? NULL : text;
}

int main(int count, char **arguments) {
    static const struct {
        const char *name;
        int arguments;
    } modes[ROLE_COUNT] = {{"diffusion", 6}, {"encoder", 3}, {"vae", 3}};
    if (count < FIRST_ARGUMENT) {
        fputs("usage: see the top of run_network.c\n", stderr);
        return 1;
    }
    error err = {0};
    pumice_device_options options = {.tier = optional(arguments[TIER]),
                                     .mask = optional(arguments[MASK]),
                                     .precision = getenv("PUMICE_TEST_PRECISION"),
                                     .cache_folder = getenv("XDG_CACHE_HOME")};
    device *dev = device_open(arguments[BACKEND], &options, &err);
    checkpoint *file = checkpoint_open(arguments[MODEL], &err);
    bool is_check = strcmp(arguments[MODE], "check") == 0, has_run = false;
    for (int role = 0; role < ROLE_COUNT && !failed(&err); role++) {
        bool is_asked = strcmp(arguments[MODE], modes[role].name) == 0 &&
                        count == FIRST_ARGUMENT + modes[role].arguments;
        const network *net = is_check || is_asked ? checkpoint_network(file, role, &err) : NULL;
        if (net && is_check)
            check((module){net, {{dev}, .device_count = 1}}, &err);
        else if (net)
            run((module){net, {{dev}, .device_count = 1}}, arguments + FIRST_ARGUMENT,
                arguments[OUTPUT], &err);
        has_run = has_run || net;
    }
    if (!has_run)
        fail(&err, "the file has no such network, or the arguments do not suit it");
    checkpoint_close(file);
    device_close(dev);
    if (failed(&err))
        fprintf(stderr, "%s\n", err.message);
    return failed(&err);
}
