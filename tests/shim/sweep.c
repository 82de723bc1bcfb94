// Draws a picture under the shim again and again, with the first call of a kind failing, then the
// second, and so on until a run makes too few calls to meet its fault. Each run prints a line of
// JSON and leaves its picture in the folder.
#include <dlfcn.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pumice.h"
#include "shim.h"

static const char usage[] = "usage: sweep DIFFUSION_MODEL ENCODER VAE FOLDER STRIDE FAULT...\n"
                            "A FAULT is a value of PUMICE_SHIM_FAIL with N for its number.\n";

enum { DIFFUSION_MODEL = 1, ENCODER, VAE, FOLDER, STRIDE, FIRST_FAULT };
enum { HANG_SECONDS = 300 };

static json_t *warnings;

static void note_warning(pumice_log_level level, const char *line, void *context) {
    (void)context;
    if (level == PUMICE_LOG_WARNING)
        json_array_append_new(warnings, json_string(line));
}

static shim_report restart_shim(void) {
    void *library = dlopen(SHIM_FILE, RTLD_NOW);
    void *symbol = library ? dlsym(library, "shim_restart") : NULL;
    if (!symbol) {
        fprintf(stderr, "sweep: %s\n", dlerror());
        exit(1);
    }
    __typeof__(&shim_restart) restart;
    memcpy(&restart, &symbol, sizeof restart);
    return restart();
}

// test_faults.py asks its reference for the same picture.
static void draw(char **arguments, const char *path, pumice_error *err) {
    pumice_model_options options = {
        .diffusion_model = arguments[DIFFUSION_MODEL],
        .text_encoder = arguments[ENCODER],
        .vae = arguments[VAE],
        .devices = {.backend = "vulkan",
                    .tier = "plain",
                    .cache_folder = getenv("PUMICE_TEST_CACHE")},
    };
    pumice_image_request request = pumice_image_defaults();
    request.prompt = "a lovely cat";
    request.width = request.height = 16;
    request.steps = 2;
    request.rng = "cpu";
    pumice_image_model *model = pumice_image_model_open(&options, err);
    pumice_picture *picture = pumice_draw(model, &request, err);
    pumice_picture_save(picture, path, NULL, err);
    pumice_pictures_free(picture, 1);
    pumice_image_model_close(model);
}

// Returns whether the fault was met.
static bool try_fault(char **arguments, const char *fault) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s.png", arguments[FOLDER], *fault ? fault : "none");
    setenv("PUMICE_SHIM_FAIL", fault, 1);
    restart_shim();
    fprintf(stderr, "trying %s\n", fault);
    warnings = json_array();
    pumice_error err = {0};
    alarm(HANG_SECONDS);
    draw(arguments, path, &err);

    shim_report report = restart_shim();
    json_t *line = json_pack("{s:s, s:s, s:s, s:o, s:i, s:i}", "fault", fault, "picture", path,
                             "error", err.message, "warnings", warnings, "faults",
                             (int)report.faults, "leaks", (int)report.leaks);
    json_dumpf(line, stdout, 0);
    puts("");
    json_decref(line);
    return report.faults > 0;
}

static void sweep(char **arguments, const char *pattern) {
    int stride = (int)strtol(arguments[STRIDE], NULL, 10), at = (int)strcspn(pattern, "N");
    char fault[64];
    int n = 1;
    do {
        snprintf(fault, sizeof fault, "%.*s%d%s", at, pattern, n, pattern + at + 1);
        n += stride;
    } while (try_fault(arguments, fault));
}

int main(int count, char **arguments) {
    if (count <= FIRST_FAULT) {
        fputs(usage, stderr);
        return 2;
    }
    pumice_set_log(note_warning, NULL);
    // The first run compiles the shaders, which changes how work is cut into submissions.
    try_fault(arguments, "");
    for (int i = FIRST_FAULT; i < count; i++)
        sweep(arguments, arguments[i]);
    return 0;
}
