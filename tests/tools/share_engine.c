// share_engine alone|shared BACKEND MAX_VRAM DIFFUSION ENCODER VAE LANGUAGE
// Draws three pictures, and has a language model read a token after each of their stages and steps.
// Prints a line of JSON for each, with a hash of the result and what the engine holds.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/language_model.h"

enum { FIRST_TOKENS = 20, MOST_TOKENS = 64, MOST_HOLDINGS = 8 };

typedef struct {
    pumice_engine *engine;
    sequence *chat;
    int32_t tokens[MOST_TOKENS];
    int count, vocabulary;
    error err;
} trial;

static void print_event(const trial *t, const char *what, int evaluated, const void *bytes,
                        size_t size) {
    uint32_t hash = 0;
    for (size_t i = 0; i < size; i++)
        hash = hash * 31 + ((const uint8_t *)bytes)[i];
    printf("{\"what\": \"%s\", \"evaluated\": %d, \"hash\": %u, \"holds\": {", what, evaluated,
           hash);
    pumice_holding held[MOST_HOLDINGS];
    size_t count = t->engine ? pumice_engine_holdings(t->engine, held, MOST_HOLDINGS) : 0;
    for (size_t i = 0; i < count; i++)
        printf("%s\"%s on %s\": %llu", i ? ", " : "", held[i].role, held[i].device,
               (unsigned long long)held[i].bytes);
    puts("}}");
}

static bool read_token(const pumice_progress *progress, void *context) {
    trial *t = context;
    float *logits = NEW(float, (size_t)t->vocabulary, &t->err);
    if (logits && progress->done) {
        int evaluated = sequence_evaluate(t->chat, t->tokens, ++t->count, logits, &t->err);
        print_event(t, "token", evaluated, logits, (size_t)t->vocabulary * sizeof(float));
    }
    free(logits);
    return !failed(&t->err);
}

static void draw_with(trial *t, pumice_image_model *model, const char *text) {
    pumice_image_request request = pumice_image_defaults();
    request.prompt = text;
    request.width = request.height = 16;
    request.steps = 2;
    request.progress = read_token;
    request.progress_context = t;
    pumice_picture *drawn = pumice_draw(model, &request, &t->err);
    if (drawn)
        print_event(t, "picture", 0, drawn->pixels, (size_t)drawn->width * drawn->height * 3);
    pumice_pictures_free(drawn, 1);
}

static bool stop_at_once(void *context) {
    (void)context;
    return true;
}

// A load that is cancelled leaves nothing behind, and costs no cache.
static void unload(trial *t, pumice_language_model *speaker) {
    pumice_engine_unload(t->engine);
    error stopped = t->err;
    language_watch(speaker, stop_at_once, NULL);
    sequence_evaluate(t->chat, t->tokens, t->count + 1, NULL, &stopped);
    language_watch(speaker, NULL, NULL);
    if (stopped.status != PUMICE_CANCELLED)
        fail(&t->err, "the load was not cancelled");
}

int main(int argc, char **argv) {
    if (argc != 8) {
        fprintf(stderr, "usage: share_engine alone|shared BACKEND MAX_VRAM DIFFUSION ENCODER VAE "
                        "LANGUAGE\n");
        return 2;
    }
    trial t = {.count = FIRST_TOKENS};
    for (int i = 0; i < MOST_TOKENS; i++)
        t.tokens[i] = i * 7 % 61;
    t.engine = strcmp(argv[1], "shared") == 0 ? pumice_engine_create(&t.err) : NULL;
    pumice_device_options devices = {argv[2], "plain", .max_vram = argv[3], .engine = t.engine};
    if (strcmp(argv[2], "cpu") == 0)
        devices.tier = NULL;
    pumice_model_options files = {argv[4], argv[5], argv[6], .devices = devices};
    pumice_language_options options = {argv[7], devices, MOST_TOKENS, 16, .device_layers = -1};
    pumice_image_model *painter = pumice_image_model_open(&files, &t.err);
    pumice_language_model *speaker = pumice_language_model_open(&options, &t.err);
    t.vocabulary = pumice_language_model_load(speaker, &t.err).vocabulary;
    t.chat = sequence_create(language_session(speaker, &t.err), &t.err);

    draw_with(&t, painter, "a cat");
    draw_with(&t, painter, "a dog");
    if (t.engine)
        unload(&t, speaker);
    print_event(&t, "unloaded", 0, NULL, 0);
    draw_with(&t, painter, "a cat");

    sequence_free(t.chat);
    pumice_language_model_close(speaker);
    pumice_image_model_close(painter);
    print_event(&t, "closed", 0, NULL, 0);
    pumice_engine_free(t.engine);
    if (failed(&t.err))
        fprintf(stderr, "%s\n", t.err.message);
    return failed(&t.err);
}
