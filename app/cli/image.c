#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "console.h"
#include "dry_run.h"
#include "inputs.h"
#include "loras.h"
#include "output.h"
#include "parameters.h"
#include "pull.h"
#include "repeat.h"

// A set fills the roles that no flag has filled, and a vision tower's only for editing. `paths`
// holds the text.
static void use_set(const model_set *set, settings *job, file_path *paths, pumice_error *err) {
    pumice_model_options *f = &job->files;
    const char **roles[SET_FILES] = {[SET_DIFFUSION_MODEL] = &f->diffusion_model,
                                     [SET_TEXT_ENCODER] = &f->text_encoder,
                                     [SET_VAE] = &f->vae,
                                     [SET_VISION] = &f->vision,
                                     [SET_CLIP_L] = &f->clip_l,
                                     [SET_T5] = &f->t5};
    model_set wanted = *set;
    for (int i = 0; i < SET_FILES; i++) {
        if (*roles[i] || (i == SET_VISION && !job->references.count)) {
            wanted.files[i] = NULL;
        } else if (set->files[i]) {
            paths[i] = set_file_path(set->files[i], err);
            *roles[i] = paths[i].text;
        }
    }
    if (job->model && path_exists(job->model) && gigabytes_missing(&wanted, err) > 0)
        say(SAY_INFO, "--model %s names a set; ./%s names the path", job->model, job->model);
    offer_download(&wanted, job, err);
    job->model = set->name;
    job->request.width = job->request.width ? job->request.width : set->side;
    job->request.height = job->request.height ? job->request.height : set->side;
}

static pumice_image_model *open_model(settings *job, file_path *paths, pumice_error *err) {
    bool is_named = job->model || job->files.diffusion_model;
    const model_set *set = find_set(job->model ? job->model : is_named ? "" : DEFAULT_SET);
    if (set && set->is_language_model)
        refuse(err, "%s is a language model; run it with 'pumice chat -m %s'", set->name,
               set->name);
    else if (set)
        use_set(set, job, paths, err);
    pumice_model_options files = job->files;
    files.checkpoint = set ? NULL : job->model;
    if (files.checkpoint && !path_exists(files.checkpoint))
        refuse(err, "--model %s is not a file, a folder or one of the sets: %s", job->model,
               set_names());
    if (failed(err))
        return NULL;
    pumice_image_model *model = pumice_image_model_open(&files, err);
    if (!model &&
        use_of_file(files.checkpoint ? files.checkpoint : files.diffusion_model) == USE_LANGUAGE)
        add_advice(err, "to talk with a language model, use 'pumice chat -m'");
    return model;
}

static bool show_step(const pumice_progress *progress, void *context) {
    const pumice_image_request *request = &((const settings *)context)->request;
    if (progress->stage == PUMICE_DECODING && progress->done == progress->total)
        say(SAY_DEBUG, "latent %d decoded, taking %.3fs", progress->picture + 1, progress->seconds);
    if (progress->stage != PUMICE_SAMPLING || progress->done == 0)
        return true;
    double seconds = progress->seconds;
    bool is_fast = seconds > 0 && seconds < 1;
    char status[80];
    snprintf(status, sizeof status, "%d/%d - %.2f%s", progress->done, progress->total,
             is_fast ? 1 / seconds : seconds, is_fast ? "it/s" : "s/it");
    int steps_left = (request->batch_count - progress->picture) * progress->total - progress->done;
    show_progress((double)progress->done / progress->total, status, steps_left * seconds);
    return true;
}

// A preview that cannot be written must not cost the picture.
static void save_preview(const pumice_picture *preview, int step, void *context) {
    const settings *job = context;
    pumice_error problem = {0};
    pumice_picture_save(preview, job->preview_path, NULL, &problem);
    if (failed(&problem))
        say(SAY_WARNING, "no preview of step %d: %s", step, problem.message);
}

static void complete_request(const pumice_image_model *model, settings *job, pumice_error *err) {
    pumice_image_request *request = &job->request, usual = pumice_image_defaults();
    request->width = request->width ? request->width : usual.width;
    request->height = request->height ? request->height : usual.height;
    request->sigmas = job->sigmas.count ? job->sigmas.values : NULL;
    request->sigma_count = job->sigmas.count;
    request->progress = show_step;
    request->progress_context = job;
    request->preview = strcmp(job->preview, "proj") == 0 ? save_preview : NULL;
    pumice_image_resolve(model, request, err);
    if (request->sigmas && !job->sigmas.count) { // the model's own, which the metadata must record
        job->sigmas.count = request->sigma_count;
        memcpy(job->sigmas.values, request->sigmas, (size_t)request->sigma_count * sizeof(float));
    }
    request->decode_pixels = settings_decode_pixels(job, request->width, request->height);
    if (!failed(err) && !job->is_dry_run && (!request->prompt || !*request->prompt))
        say(SAY_WARNING, "the prompt is empty; give one with -p");
}

static void save_picture(const settings *job, const char *prompt, const pumice_picture *picture,
                         int index, pumice_error *err) {
    settings drawn = *job;
    drawn.request.seed = picture->seed;
    drawn.request.prompt = prompt;
    char *parameters = job->omits_metadata ? NULL : parameters_text(&drawn, err);
    file_path path = output_path(job, index, err);
    pumice_picture_save(picture, path.text, parameters, err);
    if (!failed(err))
        say(SAY_INFO, "saved %s", path.text);
    free(parameters);
}

static void draw_and_save(pumice_image_model *model, const settings *job,
                          const char *recorded_prompt, pumice_error *err) {
    pumice_picture *pictures = pumice_draw(model, &job->request, err);
    for (int i = 0; i < job->request.batch_count && !failed(err); i++)
        save_picture(job, recorded_prompt, &pictures[i], i, err);
    pumice_pictures_free(pictures, job->request.batch_count);
}

static void draw_command(settings *job, pumice_error *err) {
    signal(SIGPIPE, SIG_IGN); // a reader that leaves early must not cost the picture
    job->output = job->output ? job->output : "output.png";
    if (job->wants_json && !job->is_dry_run)
        refuse(err, "--json needs --dry-run");
    lora_list loras = find_loras(job, err);
    job->request.prompt = loras.prompt;
    job->request.loras = loras.items;
    job->request.lora_count = loras.count;
    if (job->is_dry_run)
        job->files.devices.cache_folder = NULL;
    else if (!failed(err))
        output_prepare(job, err);
    input_pictures inputs = {0};
    load_inputs(job, &inputs, err);

    file_path set_paths[SET_FILES];
    pumice_image_model *model = failed(err) ? NULL : open_model(job, set_paths, err);
    complete_request(model, job, err);
    if (job->is_dry_run)
        print_plan(model, &job->request, job->wants_json, err);
    else
        draw_and_save(model, job, loras.recorded, err);
    pumice_image_model_close(model);
    free_inputs(&inputs);
}

void image_command(settings *chosen, pumice_error *err) {
    if (strcmp(chosen->mode, "convert") == 0)
        convert_command(chosen, err);
    else if (strcmp(chosen->mode, "metadata") == 0)
        metadata_command(chosen, err);
    else
        draw_command(chosen, err);
}
