// The files of an image model, sorted into their roles by what they hold.
#include <stdlib.h>

#include "base/log.h"
#include "engine/placement.h"
#include "image/draw.h"
#include "weights/language.h"

struct pumice_image_model {
    checkpoint *files[ROLE_COUNT]; // by the field that named them
    placement devices;
    pipeline pipeline;
};

static const char *const FLAGS[ROLE_COUNT] = {"--diffusion-model", "--llm", "--vae"};

static bool is_in_use(const pumice_image_model *model, int field) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        const network *net = model->pipeline.modules[role].net;
        if (net && net->file == model->files[field])
            return true;
    }
    return false;
}

// A file given for a role has the first claim to it. Any other file may fill a role that is left.
static void assign_roles(pumice_image_model *model, error *err) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        module *m = &model->pipeline.modules[role];
        if (model->files[role])
            m->net = checkpoint_network(model->files[role], role, err);
        for (int field = 0; field < ROLE_COUNT && !m->net; field++)
            if (model->files[field])
                m->net = checkpoint_network(model->files[field], role, err);
    }
}

static void refuse_idle_file(const checkpoint *file, const char *path, int field, error *err) {
    for (int role = 0; role < ROLE_COUNT; role++)
        if (checkpoint_network(file, role, err))
            fail(err, "%s, given as the %s, holds a %s and belongs to %s, which already has one",
                 path, role_name(field), role_name(role), FLAGS[role]);
    if (checkpoint_language_title(file))
        fail(err,
             "%s, given as the %s, holds the language model %s; the text encoder of Z-Image "
             "and FLUX.2 Klein is a dense Qwen3",
             path, role_name(field), checkpoint_language_title(file));
    const char *guess = checkpoint_guess(file);
    fail(err, "%s, given as the %s, holds %s%s; pumice runs Z-Image and FLUX.2 Klein, with Qwen3",
         path, role_name(field), guess ? guess : "no network that pumice knows",
         guess ? ", which is not implemented" : "");
}

static void open_files(pumice_image_model *model, const char *const paths[ROLE_COUNT], error *err) {
    for (int field = 0; field < ROLE_COUNT; field++)
        if (paths[field] && *paths[field])
            model->files[field] = checkpoint_open(paths[field], err);
    if (failed(err))
        return;
    assign_roles(model, err);
    for (int field = 0; field < ROLE_COUNT && !failed(err); field++)
        if (model->files[field] && !is_in_use(model, field))
            refuse_idle_file(model->files[field], paths[field], field, err);

    for (int role = 0; role < ROLE_COUNT && !failed(err); role++) {
        const network *net = model->pipeline.modules[role].net;
        if (!net) {
            fail(err, "none of the files holds a %s; give one with %s", role_name(role),
                 FLAGS[role]);
            return;
        }
        char description[128];
        describe_network(net, description, sizeof description);
        log_info("%s: %s (%s)", role_name(role), net->path, description);
    }
}

pumice_image_model *pumice_image_model_open(const pumice_model_options *options, error *err) {
    pumice_image_model *model = NEW(pumice_image_model, 1, err);
    if (!model)
        return NULL;
    pipeline *p = &model->pipeline;
    const char *const paths[] = {options->diffusion_model, options->text_encoder, options->vae};
    open_files(model, paths, err);
    pipeline_check(p, err);
    if (!failed(err))
        p->tokens = tokenizer_open(options->tokenizer, p->modules[ROLE_TEXT_ENCODER].net, err);
    model->devices = placement_open(&options->devices, err);
    for (int role = 0; role < ROLE_COUNT; role++)
        p->modules[role].where = model->devices.of[role];
    if (!failed(err))
        return model;
    pumice_image_model_close(model);
    return NULL;
}

void pumice_image_model_close(pumice_image_model *model) {
    if (!model)
        return;
    tokenizer_close(model->pipeline.tokens);
    placement_close(&model->devices);
    for (int field = 0; field < ROLE_COUNT; field++)
        checkpoint_close(model->files[field]);
    free(model);
}

void pumice_image_resolve(const pumice_image_model *model, pumice_image_request *request,
                          error *err) {
    if (!failed(err))
        request_resolve(&model->pipeline, request, err);
}

pumice_picture *pumice_draw(pumice_image_model *model, const pumice_image_request *request,
                            error *err) {
    pumice_image_request resolved = *request;
    pumice_image_resolve(model, &resolved, err);
    return failed(err) ? NULL : draw(&model->pipeline, &resolved, err);
}

size_t pumice_image_plan(pumice_image_model *model, const pumice_image_request *request,
                         pumice_stage_plan *plans, size_t capacity, pumice_error *err) {
    pumice_image_request resolved = *request;
    pumice_image_resolve(model, &resolved, err);
    return failed(err) ? 0 : draw_plan(&model->pipeline, &resolved, plans, capacity, err);
}
