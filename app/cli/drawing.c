#include "drawing.h"

#include <string.h>

#include "console.h"
#include "parameters.h"
#include "pull.h"

const char **role_in_set(pumice_model_options *files, int index) {
    const char **roles[SET_FILES] = {[SET_DIFFUSION_MODEL] = &files->diffusion_model,
                                     [SET_TEXT_ENCODER] = &files->text_encoder,
                                     [SET_VAE] = &files->vae,
                                     [SET_VISION] = &files->vision,
                                     [SET_CLIP_L] = &files->clip_l,
                                     [SET_T5] = &files->t5};
    return roles[index];
}

// A set fills the roles that no flag has filled.
static void use_set(const model_set *set, settings *job, bool needs_vision, pumice_error *err) {
    model_set wanted = *set;
    for (int i = 0; i < SET_FILES; i++) {
        const char **role = role_in_set(&job->files, i);
        if (*role || (i == SET_VISION && !needs_vision))
            wanted.files[i] = NULL;
        else if (set->files[i])
            *role = settings_keep(job, set_file_path(set->files[i], err).text, err);
    }
    if (job->model && path_exists(job->model) && gigabytes_missing(&wanted, err) > 0)
        say(SAY_INFO, "--model %s names a set; ./%s names the path", job->model, job->model);
    offer_download(&wanted, job, err);
    job->model = set->name;
}

void choose_files(settings *job, bool needs_vision, pumice_error *err) {
    if (failed(err))
        return;
    bool is_named = job->model || job->files.diffusion_model;
    const model_set *set = find_set(job->model ? job->model : is_named ? "" : DEFAULT_SET);
    if (set && set->is_language_model)
        refuse(err, "%s is a language model; run it with 'pumice chat -m %s'", set->name,
               set->name);
    else if (set)
        use_set(set, job, needs_vision, err);
    job->files.checkpoint = set ? NULL : job->model;
    if (job->files.checkpoint && !path_exists(job->files.checkpoint))
        refuse(err, "--model %s is not a file, a folder or one of the sets: %s", job->model,
               set_names());
}

pumice_image_model *open_image_model(const settings *job, pumice_error *err) {
    if (failed(err))
        return NULL;
    const pumice_model_options *files = &job->files;
    pumice_image_model *model = pumice_image_model_open(files, err);
    if (!model &&
        use_of_file(files->checkpoint ? files->checkpoint : files->diffusion_model) == USE_LANGUAGE)
        add_advice(err, "to talk with a language model, use 'pumice chat -m'");
    return model;
}

int usual_side(const settings *job) {
    const model_set *set = job->model ? find_set(job->model) : NULL;
    return set && set->side ? set->side : pumice_image_defaults().width;
}

void complete_request(const pumice_image_model *model, settings *job, pumice_error *err) {
    pumice_image_request *request = &job->request;
    request->width = request->width ? request->width : usual_side(job);
    request->height = request->height ? request->height : usual_side(job);
    request->sigmas = job->sigmas.count ? job->sigmas.values : NULL;
    request->sigma_count = job->sigmas.count;
    pumice_image_resolve(model, request, err);
    if (request->sigmas && !job->sigmas.count) { // the model's own, which the metadata must record
        job->sigmas.count = request->sigma_count;
        memcpy(job->sigmas.values, request->sigmas, (size_t)request->sigma_count * sizeof(float));
    }
    request->decode_pixels = settings_decode_pixels(job, request->width, request->height);
}

void show_step(const pumice_progress *progress, int batch_count) {
    if (progress->stage == PUMICE_DECODING && progress->done == progress->total)
        say(SAY_DEBUG, "latent %d decoded, taking %.3fs", progress->picture + 1, progress->seconds);
    if (progress->stage != PUMICE_SAMPLING || progress->done == 0)
        return;
    double seconds = progress->seconds;
    bool is_fast = seconds > 0 && seconds < 1;
    char status[80];
    snprintf(status, sizeof status, "%d/%d - %.2f%s", progress->done, progress->total,
             is_fast ? 1 / seconds : seconds, is_fast ? "it/s" : "s/it");
    int steps_left = (batch_count - progress->picture) * progress->total - progress->done;
    show_progress((double)progress->done / progress->total, status, steps_left * seconds);
}

char *parameters_of_picture(const settings *job, const char *prompt, const pumice_picture *picture,
                            pumice_error *err) {
    settings drawn = *job;
    drawn.request.seed = picture->seed;
    drawn.request.prompt = prompt;
    return parameters_text(&drawn, err);
}
