#include "engine/image_model.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "weights/language.h"
#include "weights/retype.h"

static const char *const FLAGS[FIELD_COUNT] = {
    "--diffusion-model", "--llm", "--vae", "--clip_l", "--clip_g", "--t5xxl", "--llm_vision", "-m"};

static bool is_in_use(const pumice_image_model *model, int field) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        const network *net = model->pipeline.nets[role];
        if (net && net->file == model->files[field])
            return true;
    }
    return false;
}

// A file given for a role has the first claim to it. Any other file may fill a role that is left.
static void fill_role(pumice_image_model *model, network_role role, error *err) {
    const network **net = &model->pipeline.nets[role];
    if (model->files[role])
        *net = checkpoint_network(model->files[role], role, err);
    for (int field = 0; field < FIELD_COUNT && !*net; field++)
        if (model->files[field])
            *net = checkpoint_network(model->files[field], role, err);
}

static void refuse_idle_file(const pumice_image_model *model, const char *path, int field,
                             error *err) {
    const checkpoint *file = model->files[field];
    const network *diffusion = model->pipeline.nets[ROLE_DIFFUSION];
    char given[sizeof err->message];
    snprintf(given, sizeof given, "%s, given as the %s, holds", path,
             field == ANY_ROLE ? "model" : role_name(field));
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (!checkpoint_network(file, role, err))
            continue;
        if (model->pipeline.nets[role])
            fail(err, "%s a %s and belongs to %s, which already has one", given, role_name(role),
                 FLAGS[role]);
        else if (diffusion)
            fail(err, "%s a %s, and %s reads the prompt with %s", given, role_name(role),
                 family_of(diffusion)->name, family_of(diffusion)->encoder_names);
        else
            return;
    }
    if (checkpoint_language_title(file))
        fail(err,
             "%s the language model %s; the only ones that encode prompts are a dense Qwen3 and "
             "Qwen3-VL",
             given, checkpoint_language_title(file));
    const char *guess = checkpoint_guess(file);
    fail(err,
         "%s %s%s; pumice runs Z-Image, FLUX.1, FLUX.2 Klein, FLUX.3, Krea 2, Qwen Image 2.1, SDXL "
         "and SD 1.5",
         given, guess ? guess : "no network that pumice knows",
         guess ? ", which is not implemented" : "");
}

static void open_files(pumice_image_model *model, const pumice_model_options *o, error *err) {
    const char *const paths[FIELD_COUNT] = {o->diffusion_model, o->text_encoder, o->vae,
                                            o->clip_l,          o->clip_g,       o->t5,
                                            o->vision,          o->checkpoint};
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (paths[field] && *paths[field])
            model->files[field] = checkpoint_open(paths[field], err);
        checkpoint_retype(model->files[field], o->type, o->type_rules, err);
    }
    if (failed(err))
        return;
    const network *const *nets = model->pipeline.nets;
    fill_role(model, ROLE_DIFFUSION, err);
    const diffusion_family *family = nets[ROLE_DIFFUSION] ? family_of(nets[ROLE_DIFFUSION]) : NULL;
    unsigned needs = ROLE_BIT(ROLE_DIFFUSION) | ROLE_BIT(ROLE_VAE) | (family ? family->needs : 0);
    for (int role = 0; role < ROLE_COUNT; role++)
        if (!family || ((needs | family->may_use) & ROLE_BIT(role)))
            fill_role(model, role, err);
    for (int field = 0; field < FIELD_COUNT && !failed(err); field++)
        if (model->files[field] && !is_in_use(model, field))
            refuse_idle_file(model, paths[field], field, err);

    for (int role = 0; role < ROLE_COUNT && !failed(err); role++) {
        char description[128];
        if (nets[role]) {
            describe_network(nets[role], description, sizeof description);
            log_info("%s: %s (%s)", role_name(role), nets[role]->path, description);
        } else if (needs & ROLE_BIT(role)) {
            fail(err, "none of the files holds a %s; give one with %s", role_name(role),
                 FLAGS[role]);
        }
    }
}

// Of several text encoders, the largest.
static const network *main_network(const pipeline *p, network_role module) {
    static const network_role others[] = {ROLE_T5, ROLE_CLIP_G, ROLE_CLIP_L};
    const network *net = p->nets[module];
    for (size_t i = 0; module == ROLE_TEXT_ENCODER && !net && i < COUNT(others); i++)
        net = p->nets[others[i]];
    return net;
}

pumice_image_model *pumice_image_model_open(const pumice_model_options *options, error *err) {
    static const network_role readers[] = {ROLE_TEXT_ENCODER, ROLE_CLIP_L, ROLE_CLIP_G, ROLE_T5};
    pumice_image_model *model = NEW(pumice_image_model, 1, err);
    if (!model)
        return NULL;
    pipeline *p = &model->pipeline;
    open_files(model, options, err);
    for (size_t i = 0; i < COUNT(readers) && !failed(err); i++) {
        const char *path = readers[i] == ROLE_TEXT_ENCODER ? options->tokenizer : NULL;
        if (p->nets[readers[i]])
            p->tokens[readers[i]] = tokenizer_open(path, p->nets[readers[i]], err);
    }
    pipeline_check(p, err);
    model->devices = placement_open(&options->devices, err);
    for (int module = 0; module < MODULE_COUNT; module++) {
        placement_assign(&model->devices, module, main_network(p, module));
        p->sites[module] = model->devices.of[module];
    }
    if (options->devices.engine)
        p->prompts = NEW(prompt_memory, 1, err);
    if (!failed(err))
        return model;
    pumice_image_model_close(model);
    return NULL;
}

void pumice_image_model_close(pumice_image_model *model) {
    if (!model)
        return;
    for (int role = 0; role < ROLE_COUNT; role++)
        tokenizer_close(model->pipeline.tokens[role]);
    prompt_memory_free(model->pipeline.prompts);
    placement_close(&model->devices);
    for (int field = 0; field < FIELD_COUNT; field++)
        checkpoint_close(model->files[field]);
    free(model);
}

void pumice_image_resolve(const pumice_image_model *model, pumice_image_request *request,
                          error *err) {
    if (!failed(err))
        request_resolve(&model->pipeline, request, err);
}

void image_model_fill(pumice_image_model *model, const pumice_image_request *request, error *err) {
    for (int field = 0; field < FIELD_COUNT && !failed(err); field++)
        checkpoint_fill(model->files[field], request->should_stop, request->progress_context, err);
}

pumice_picture *pumice_draw(pumice_image_model *model, const pumice_image_request *request,
                            error *err) {
    pumice_image_request resolved = *request;
    pumice_image_resolve(model, &resolved, err);
    image_model_fill(model, request, err);
    return failed(err) ? NULL : draw(&model->pipeline, &resolved, err);
}

size_t pumice_image_plan(pumice_image_model *model, const pumice_image_request *request,
                         pumice_stage_plan *plans, size_t capacity, pumice_error *err) {
    pumice_image_request resolved = *request;
    pumice_image_resolve(model, &resolved, err);
    return failed(err) ? 0 : draw_plan(&model->pipeline, &resolved, plans, capacity, err);
}
