#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "console.h"
#include "drawing.h"
#include "dry_run.h"
#include "inputs.h"
#include "loras.h"
#include "output.h"
#include "platform.h"
#include "repeat.h"

static bool on_step(const pumice_progress *progress, void *context) {
    show_step(progress, ((const settings *)context)->request.batch_count);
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

static void save_picture(const settings *job, const char *prompt, const pumice_picture *picture,
                         int index, pumice_error *err) {
    char *parameters =
        job->omits_metadata ? NULL : parameters_of_picture(job, prompt, picture, err);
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
    outlive_readers(); // a reader that leaves early must not cost the picture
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

    choose_files(job, job->references.count > 0, err);
    pumice_image_model *model = open_image_model(job, err);
    job->request.progress = on_step;
    job->request.progress_context = job;
    job->request.preview = strcmp(job->preview, "proj") == 0 ? save_preview : NULL;
    complete_request(model, job, err);
    if (!failed(err) && !job->is_dry_run && !*job->request.prompt)
        say(SAY_WARNING, "the prompt is empty; give one with -p");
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
