#include "inputs.h"

#include <math.h>
#include <string.h>

#include "console.h"
#include "text.h"

static const pumice_picture *load(input_pictures *inputs, const char *path, pumice_error *err) {
    return path ? inputs->loaded[inputs->count++] = pumice_picture_load(path, NULL, err) : NULL;
}

static const char *read_preset(const char *arguments, file_path *preset, pumice_error *err) {
    static const char key[] = "preset=";
    const char *name = NULL;
    for (int i = 0; arguments && i < count_items(arguments); i++) {
        *preset = item_at(arguments, i);
        name = preset->text + strlen(key);
        if (strncmp(preset->text, key, strlen(key)) != 0)
            refuse(err, "not built yet: %.80s in --ref-image-args, which takes only preset=NAME",
                   preset->text);
    }
    return name;
}

// One side alone keeps the proportions. A camera's picture is far larger than any model draws well.
static void take_size(pumice_image_request *r, const pumice_picture *model, bool is_reference) {
    const double most_pixels = 2048.0 * 2048;
    double pixels = (double)model->width * model->height;
    double scale = r->width       ? (double)r->width / model->width
                   : r->height    ? (double)r->height / model->height
                   : is_reference ? fmin(sqrt(most_pixels / pixels), 1)
                                  : 1;
    if (r->width && r->height)
        return;
    r->width = r->width ? r->width : (int)fmin(fmax(round(model->width * scale), 1), INT_MAX);
    r->height = r->height ? r->height : (int)fmin(fmax(round(model->height * scale), 1), INT_MAX);
    say(SAY_INFO, "size: %dx%d, from the input picture's %dx%d", r->width, r->height, model->width,
        model->height);
}

void load_inputs(settings *job, input_pictures *inputs, pumice_error *err) {
    pumice_image_request *r = &job->request;
    if (job->references.count > PUMICE_MAX_REFERENCES)
        refuse(err, "-r may be given at most %d times", PUMICE_MAX_REFERENCES);
    for (int i = 0; i < job->references.count && !failed(err); i++) {
        const pumice_picture *loaded = load(inputs, job->references.items[i], err);
        if (loaded)
            inputs->references[r->reference_count++] = *loaded;
    }
    r->start = load(inputs, job->start_file, err);
    r->mask = load(inputs, job->mask_file, err);
    use_inputs(job, inputs, err);
}

void use_inputs(settings *job, input_pictures *inputs, pumice_error *err) {
    pumice_image_request *r = &job->request;
    r->references = inputs->references;
    if (r->reference_count)
        r->reference_preset = read_preset(job->reference_arguments, &inputs->preset, err);
    if (r->start || r->reference_count)
        take_size(r, r->start ? r->start : r->references, !r->start);
}

void free_inputs(input_pictures *inputs) {
    while (inputs->count > 0)
        pumice_pictures_free(inputs->loaded[--inputs->count], 1);
}
