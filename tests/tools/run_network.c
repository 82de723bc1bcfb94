// Runs one network on raw f32 files, for comparison with the reference implementations.
//
//   run_network BACKEND TIER MASK FILE OUT encoder ID,ID,... VALID_COUNT TAP,TAP,...
//   run_network BACKEND TIER MASK FILE OUT diffusion LATENT HEIGHT WIDTH TEXT ROWS SIGMA [NAME
//   VALUE]...
//       summary VALUES, next SIGMA, guidance X, preset NAME, and for each reference:
//       reference LATENT, shape HEIGHT,WIDTH[,TEXT_ROW]
//   run_network BACKEND TIER MASK FILE OUT vae LATENT HEIGHT WIDTH
//   run_network BACKEND TIER MASK FILE OUT vae-encoder COLOURS HEIGHT WIDTH   (of the latent)
//   run_network BACKEND TIER MASK FILE OUT condition PROMPT [NAME VALUE]...
//       with FILE and reference PICTURE, which may repeat; negative 1, clip-skip N, preset NAME,
//       size WIDTH,HEIGHT. FILE is the diffusion model's, and the summary is a last row.
//   run_network BACKEND TIER MASK FILE OUT t5 PROMPT LEAST_ROWS
//   run_network BACKEND TIER MASK FILE OUT clip-l|clip-g PROMPT SKIP,FINAL_NORM,ZERO_PAD,SUMMARY
//   run_network BACKEND TIER MASK FILE - check [text-width N] [summary-width N]
//
// PUMICE_TEST_PRECISION sets the precision.
// "-" leaves out a tier or mask. `check` compiles for 1024x1024 and lists the weights not read.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "engine/image_model.h"
#include "image/job.h"
#include "models/autoencoder.h"
#include "models/clip.h"
#include "models/qwen3.h"
#include "models/t5.h"

enum { BACKEND = 1, TIER, MASK, MODEL, OUTPUT, MODE, FIRST_ARGUMENT, MAX_IDS = 8192 };

typedef struct {
    char **words;     // the whole command line
    char **arguments; // the mode's own
    char **options;   // names and values, up to a NULL
    pumice_device_options devices;
    site where;
    const network *net;
    arena pool;
} trial;

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

static int numbers(const char *text, int *values, int capacity) {
    int count = 0;
    for (char *end; *text && count < capacity; text = end + (*end != '\0'))
        values[count++] = (int)strtol(text, &end, 10);
    return count;
}

// The value of the option's repeat `index`.
static const char *option(const trial *t, const char *name, int index, const char *otherwise) {
    for (char **next = t->options; next[0] && next[1]; next += 2)
        if (strcmp(next[0], name) == 0 && index-- == 0)
            return next[1];
    return otherwise;
}

// The values of two files, one after the other. `second` may be NULL.
static float *floats_of(trial *t, const char *first, const char *second, size_t counts[2],
                        error *err) {
    mapped_file files[] = {file_map(first, err), second ? file_map(second, err) : (mapped_file){0}};
    uint8_t *bytes = ARENA_NEW(&t->pool, uint8_t, files[0].size + files[1].size, err);
    for (size_t i = 0, offset = 0; i < COUNT(files); offset += counts[i++] * sizeof(float)) {
        counts[i] = files[i].size / sizeof(float);
        if (bytes && counts[i])
            memcpy(bytes + offset, files[i].bytes, files[i].size);
        file_unmap(&files[i]);
    }
    return (float *)bytes;
}

static float *input_of(trial *t, const char *path, size_t count, error *err) {
    size_t counts[2];
    float *values = floats_of(t, path, NULL, counts, err);
    if (counts[0] != count)
        fail(err, "an input has %zu values where %zu are needed", counts[0], count);
    return values;
}

static latent_shape latent_of(const network *net, int height, int width, error *err) {
    int channels =
        net->role == ROLE_VAE ? autoencoder_format(net, err).channels : family_of(net)->channels;
    return (latent_shape){channels, height, width};
}

static float *room_for(trial *t, const stage *s, error *err) {
    return s->output ? ARENA_NEW(&t->pool, float, output_count(s), err) : NULL;
}

static void save(const trial *t, const float *values, size_t count, error *err) {
    new_file out = file_create(t->words[OUTPUT], err);
    if (!failed(err))
        fwrite(values, sizeof(float), count, out.stream);
    file_finish(&out, err);
}

static stage qwen3_stage(const network *net, const int *ids, int count, int valid_rows,
                         const int *taps, int tap_count, error *err) {
    stage s = {graph_create(net, err), .doing = "encoding the prompt"};
    if (!s.graph)
        return s;
    s.graph->is_delicate = true;
    scope w = root_scope(s.graph);
    s.output = qwen3_states(w, embed_tokens(w, "embed_tokens.weight", ids, count), valid_rows, taps,
                            tap_count);
    return s;
}

// CLIP or T5, with the numbers of its mode.
static stage reading_stage(const network *net, const char *text, const int *n, error *err) {
    stage s = {graph_create(net, err), .doing = "encoding the prompt"};
    tokenizer *tokens = tokenizer_open(NULL, net, err);
    if (!tokens)
        return s;
    s.graph->is_delicate = true;
    const encoder e = {net, root_scope(s.graph), tokens};
    const prompt p = {.text = text};
    conditioning c = net->role == ROLE_T5
                         ? t5_condition(&e, &p, n[0])
                         : clip_condition(&e, &p, (clip_reading){n[0], n[1], n[2], n[3]});
    s.inputs.text = c;
    s.output = c.summary ? join_rows(c.rows, c.summary) : c.rows;
    tokenizer_close(tokens);
    return s;
}

static stage encoder_stage(const trial *t, error *err) {
    static int ids[MAX_IDS];
    if (t->net->role != ROLE_TEXT_ENCODER) {
        int n[4] = {0};
        numbers(t->arguments[1], n, COUNT(n));
        return reading_stage(t->net, t->arguments[0], n, err);
    }
    int taps[MAX_TAPS], tap_count = numbers(t->arguments[2], taps, MAX_TAPS);
    return qwen3_stage(t->net, ids, numbers(t->arguments[0], ids, MAX_IDS), number(t->arguments[1]),
                       taps, tap_count, err);
}

static void run_encoder(trial *t, error *err) {
    stage s = encoder_stage(t, err);
    runner *r = stages_fit(&t->where, &s, 1, 1, err);
    float *states = room_for(t, &s, err);
    if (states) {
        prompt_run(r, &s, states, err);
        save(t, states, output_count(&s), err);
    }
    runner_free(r);
    stage_free(&s);
}

static void run_diffusion(trial *t, error *err) {
    char **a = t->arguments;
    size_t counts[2];
    float *text = floats_of(t, a[3], option(t, "summary", 0, NULL), counts, err);
    int reference_rows[PUMICE_MAX_REFERENCES], rows = MAX(number(a[4]), 1);
    int side = family_of(t->net)->cell_pixels;
    denoiser_form form = {latent_of(t->net, number(a[1]), number(a[2]), err),
                          rows,
                          (int)counts[0] / rows,
                          (int)counts[1],
                          reference_rows,
                          .referring = {0, number(a[2]) * side, number(a[1]) * side,
                                        .preset = option(t, "preset", 0, NULL)},
                          .guidance = strtof(option(t, "guidance", 0, "0"), NULL)};
    float *references[PUMICE_MAX_REFERENCES];
    for (int i = 0; i < PUMICE_MAX_REFERENCES && option(t, "reference", i, NULL); i++) {
        int shape[3] = {0};
        numbers(option(t, "shape", i, ""), shape, COUNT(shape));
        form.references[form.referring.count++] = latent_of(t->net, shape[0], shape[1], err);
        reference_rows[i] = shape[2];
        references[i] =
            input_of(t, option(t, "reference", i, NULL), latent_count(form.references[i]), err);
    }
    stage s = denoiser_stage(t->net, &form, err);
    runner *r = stages_fit(&t->where, &s, 1, 1, err);
    float *predicted = room_for(t, &s, err);
    denoiser_values values = {text, references, input_of(t, a[0], latent_count(form.latent), err),
                              strtof(a[5], NULL), strtof(option(t, "next", 0, "0"), NULL)};
    denoiser_run(r, &s, values, predicted, err);
    save(t, predicted, latent_count(form.latent), err);
    runner_free(r);
    stage_free(&s);
}

static void run_vae(trial *t, error *err) {
    bool encodes = strcmp(t->words[MODE], "vae") != 0;
    latent_shape shape = latent_of(t->net, number(t->arguments[1]), number(t->arguments[2]), err);
    stage s = (encodes ? picture_stage : decoder_stage)(t->net, shape, 0, err);
    runner *r = stages_fit(&t->where, &s, 1, 1, err);
    float *result = room_for(t, &s, err);
    if (result) {
        size_t count = (size_t)s.input->rows * (size_t)s.input->cols;
        (encodes ? picture_run : decoder_run)(r, &s, input_of(t, t->arguments[0], count, err),
                                              result, err);
        save(t, result, encodes ? latent_count(shape) : output_count(&s), err);
    }
    runner_free(r);
    stage_free(&s);
}

// The files must make a whole model, with its VAE.
static void run_conditioning(trial *t, error *err) {
    pumice_model_options files = {t->words[MODEL], .devices = t->devices};
    files.devices.backend = t->words[BACKEND];
    const char **fields[] = {&files.checkpoint, &files.text_encoder, &files.vae, &files.vision,
                             &files.t5};
    for (size_t i = 0; i < COUNT(fields); i++)
        *fields[i] = option(t, "with", (int)i, NULL);
    pumice_image_request request = pumice_image_defaults();
    int side = number(option(t, "negative", 0, "0")) ? NEGATIVE : POSITIVE, size[2];
    request.prompt = request.negative_prompt = t->arguments[0];
    request.cfg_scale = side == NEGATIVE ? 2 : 1;
    request.clip_skip = number(option(t, "clip-skip", 0, "0"));
    request.reference_preset = option(t, "preset", 0, NULL);
    if (numbers(option(t, "size", 0, "64,64"), size, COUNT(size)) == COUNT(size)) {
        request.width = size[0];
        request.height = size[1];
    }
    picture references[PUMICE_MAX_REFERENCES] = {0};
    request.references = references;
    for (int i = 0; i < PUMICE_MAX_REFERENCES && option(t, "reference", i, NULL); i++) {
        picture *loaded = pumice_picture_load(option(t, "reference", i, NULL), NULL, err);
        if (loaded)
            references[request.reference_count++] = *loaded;
        free(loaded);
    }

    pumice_image_model *model = pumice_image_model_open(&files, err);
    pumice_image_resolve(model, &request, err);
    job *j = failed(err) ? NULL : job_plan(&model->pipeline, &request, err);
    float *states = j ? room_for(t, &j->prompts.stages[side], err) : NULL;
    if (states) {
        prompt_run(j->prompts.runner, &j->prompts.stages[side], states, err);
        save(t, states, output_count(&j->prompts.stages[side]), err);
    }
    job_free(j);
    pumice_image_model_close(model);
    for (int i = 0; i < request.reference_count; i++)
        picture_free(&references[i]);
}

static int write_true_size(const trial *t, stage *stages, error *err) {
    static const int ids[512];
    const network *net = t->net;
    if (net->role == ROLE_TEXT_ENCODER) {
        stages[0] = qwen3_stage(net, ids, COUNT(ids), COUNT(ids),
                                (int[]){network_count(net, "layers")}, 1, err);
        return 1;
    }
    if (net->role == ROLE_CLIP_L || net->role == ROLE_CLIP_G || net->role == ROLE_T5) {
        const int n[] = {net->role == ROLE_T5 ? COUNT(ids) : 1, true, false,
                         net->role == ROLE_CLIP_G};
        stages[0] = reading_stage(net, "a cat", n, err);
        return 1;
    }
    const diffusion_family *family = family_of(net);
    int cell = family ? family->cell_pixels : autoencoder_format(net, err).cell_pixels;
    latent_shape shape = latent_of(net, 1024 / MAX(cell, 1), 1024 / MAX(cell, 1), err);
    if (!family) {
        stages[0] = decoder_stage(net, shape, 0, err);
        stages[1] = picture_stage(net, shape, 0, err);
        return 2;
    }
    const weight *input = network_weight(net, family->width_matrix);
    int text_cols = number(option(t, "text-width", 0, "0"));
    denoiser_form form = {shape, COUNT(ids), text_cols || !input ? text_cols : input->cols,
                          .summary_cols = number(option(t, "summary-width", 0, "0"))};
    stages[0] = denoiser_stage(net, &form, err);
    return 1;
}

static void check(trial *t, error *err) {
    stage stages[2] = {0};
    int count = write_true_size(t, stages, err);
    runner_free(stages_fit(&t->where, stages, count, 1, err));
    for (size_t i = 0; i < t->net->weight_count && !failed(err); i++)
        if (!stages[0].graph->is_used[i] && !stages[count - 1].graph->is_used[i])
            printf("unused %s\n", t->net->weights[i].name);
    stage_free(&stages[0]);
    stage_free(&stages[1]);
}

static const char *optional(const char *text) {
    return strcmp(text, "-") == 0 ? NULL : text;
}

int main(int count, char **words) {
    static const struct {
        const char *name;
        network_role role;
        int arguments;
        void (*run)(trial *t, error *err);
    } modes[] = {
        {"diffusion", ROLE_DIFFUSION, 6, run_diffusion},
        {"encoder", ROLE_TEXT_ENCODER, 3, run_encoder},
        {"clip-l", ROLE_CLIP_L, 2, run_encoder},
        {"clip-g", ROLE_CLIP_G, 2, run_encoder},
        {"t5", ROLE_T5, 2, run_encoder},
        {"vae", ROLE_VAE, 3, run_vae},
        {"vae-encoder", ROLE_VAE, 3, run_vae},
        {"condition", ROLE_DIFFUSION, 1, run_conditioning},
        {"check", ROLE_DIFFUSION, 0, check},
        {"check", ROLE_TEXT_ENCODER, 0, check},
        {"check", ROLE_VAE, 0, check},
        {"check", ROLE_CLIP_L, 0, check},
        {"check", ROLE_CLIP_G, 0, check},
        {"check", ROLE_T5, 0, check},
    };
    if (count < FIRST_ARGUMENT) {
        fputs("usage: see the top of run_network.c\n", stderr);
        return 1;
    }
    error err = {0};
    trial t = {words, words + FIRST_ARGUMENT,
               .devices = {.tier = optional(words[TIER]),
                           .mask = optional(words[MASK]),
                           .precision = getenv("PUMICE_TEST_PRECISION"),
                           .cache_folder = getenv("XDG_CACHE_HOME")}};
    t.where = (site){{device_open(words[BACKEND], &t.devices, &err)}, .device_count = 1};
    checkpoint *file = checkpoint_open(words[MODEL], &err);
    bool has_run = false;
    for (size_t i = 0; i < COUNT(modes) && !failed(&err); i++) {
        if (strcmp(words[MODE], modes[i].name) != 0 || count < FIRST_ARGUMENT + modes[i].arguments)
            continue;
        t.options = t.arguments + modes[i].arguments;
        t.net = checkpoint_network(file, modes[i].role, &err);
        if (t.net)
            modes[i].run(&t, &err);
        has_run = has_run || t.net;
    }
    if (!has_run)
        fail(&err, "the file has no such network, or the arguments do not suit it");
    arena_free(&t.pool);
    checkpoint_close(file);
    device_close(t.where.devices[0]);
    if (failed(&err))
        fprintf(stderr, "%s\n", err.message);
    return failed(&err);
}
