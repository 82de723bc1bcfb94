// What is settled before any work: that the files fit together, and what a request asks for.
#include <math.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>

#include "base/log.h"
#include "image/draw.h"
#include "image/inputs.h"
#include "image/sampler.h"
#include "models/autoencoder.h"

// A family's conditioning checks its encoders as it is written.
static void check_encoders(const pipeline *p, error *err) {
    encoder_set set = {0};
    for (int role = 0; role < ROLE_COUNT; role++) {
        set.nets[role] = p->nets[role];
        set.tokens[role] = p->tokens[role];
    }
    arena pool = {0};
    encoder_set_join(&set, &pool, err);
    stage trial = prompt_stage(&set, &(prompt){.text = ""}, err);
    stage_free(&trial);
    arena_free(&pool);
}

void pipeline_check(const pipeline *p, error *err) {
    if (failed(err))
        return;
    check_encoders(p, err);
    const diffusion_family *family = family_of(p->nets[ROLE_DIFFUSION]);
    const network *vae = p->nets[ROLE_VAE];
    latent_format format = autoencoder_format(vae, err);
    if (format.channels != family->channels || format.cell_pixels != family->cell_pixels)
        fail(err,
             "wrong VAE: %s makes latents of %d channels for each %d pixels, and %s takes %d for "
             "each %d; get %s",
             family->name, family->channels, family->cell_pixels, vae->path, format.channels,
             format.cell_pixels, family->vae_name);
    else if (vae->arch != family->vae)
        fail(err, "wrong VAE: %s is a %s autoencoder, and %s needs %s", vae->path,
             autoencoder_of(vae)->title(format), family->name, family->vae_name);
}

pumice_image_request pumice_image_defaults(void) {
    return (pumice_image_request){.width = 512,
                                  .height = 512,
                                  .cfg_scale = NAN,
                                  .seed = 42,
                                  .batch_count = 1,
                                  .flow_shift = NAN,
                                  .eta = NAN,
                                  .guidance = NAN,
                                  .image_cfg_scale = NAN,
                                  .strength = NAN,
                                  .hires = {.scale = NAN, .strength = NAN}};
}

static void resolve_size(const diffusion_family *family, int *width, int *height, error *err) {
    require_range("the width", *width, 1, PUMICE_MAX_SIDE, err);
    require_range("the height", *height, 1, PUMICE_MAX_SIDE, err);
    int multiple = side_multiple_of(family);
    if (failed(err) || (*width % multiple == 0 && *height % multiple == 0))
        return;
    *width = (int)round_up(*width, multiple);
    *height = (int)round_up(*height, multiple);
    log_info("size rounded up to %dx%d, a multiple of %d", *width, *height, multiple);
}

static const char *published_scheduler(const model_variant *variant) {
    return variant->scheduler ? variant->scheduler : "uniform";
}

static float usual_shift(const network *diffusion, const char *scheduler, int width, int height) {
    const diffusion_family *family = family_of(diffusion);
    const model_variant *variant = variant_of(diffusion);
    if (strcmp(scheduler, published_scheduler(variant)) != 0 && family->named_schedule_shift != 0)
        return family->named_schedule_shift;
    int side = family->cell_pixels * family->patch;
    return variant->shift_for ? variant->shift_for(width / side * (height / side)) : variant->shift;
}

noising noising_for(const network *diffusion, const pumice_image_request *r, error *err) {
    static const struct {
        const char *name;
        prediction predicts;
    } names[] = {{"eps", PREDICTS_NOISE},
                 {"v", PREDICTS_V},
                 {"sd3_flow", PREDICTS_FLOW},
                 {"flux_flow", PREDICTS_FLOW}};
    noising n = noising_of(diffusion);
    bool is_flow = n.predicts == PREDICTS_FLOW;
    for (size_t i = 0; r->prediction && i < COUNT(names); i++)
        if (strcasecmp(r->prediction, names[i].name) == 0 &&
            (names[i].predicts == PREDICTS_FLOW) == is_flow) {
            n.predicts = names[i].predicts;
            return n;
        }
    if (r->prediction)
        fail(err, "the prediction of %s may be %s, not \"%.64s\"", family_of(diffusion)->name,
             is_flow ? "flux_flow or sd3_flow" : "eps or v", r->prediction);
    return n;
}

schedule_options schedule_for(const network *diffusion, const pumice_image_request *r,
                              latent_shape shape, int steps) {
    const diffusion_family *family = family_of(diffusion);
    const model_variant *variant = variant_of(diffusion);
    // The usual shift may depend on the size, so a second pass has its own.
    float shift = r->flow_shift;
    if (shift == usual_shift(diffusion, r->scheduler, r->width, r->height))
        shift = usual_shift(diffusion, r->scheduler, shape.width * family->cell_pixels,
                            shape.height * family->cell_pixels);
    bool is_published = strcmp(r->scheduler, published_scheduler(variant)) == 0;
    return (schedule_options){steps, family->is_shift_logarithm ? expf(shift) : shift,
                              shape.height * shape.width, // cells, as stable-diffusion.cpp counts
                              noising_of(diffusion), is_published ? variant->last_sigma : 0};
}

static void resolve_schedule(const network *diffusion, pumice_image_request *r, error *err) {
    const model_variant *variant = variant_of(diffusion);
    if (variant->sigmas && !r->sigmas && !r->scheduler && isnan(r->flow_shift) &&
        (!r->steps || r->steps == variant->steps)) {
        r->sigmas = variant->sigmas;
        r->sigma_count = variant->steps + 1;
        log_info("noise levels: those published for %s", variant->name);
    }
    if (r->sigmas) {
        schedule_check(noising_of(diffusion), r->sigmas, r->sigma_count, err);
        r->steps = r->sigma_count - 1;
    }
    if (!r->steps) {
        r->steps = variant->steps;
        log_info("steps: %d, as published for %s", r->steps, variant->name);
    }
    require_range("the number of steps", r->steps, 1, PUMICE_MAX_STEPS, err);

    if (!r->scheduler && !r->sigmas)
        r->scheduler = sampler_default_scheduler(r->sampler, noising_of(diffusion));
    const char *published = published_scheduler(variant);
    if (!r->scheduler && !r->sigmas)
        log_info("scheduler: %s, as published for %s", published, variant->name);
    r->scheduler = scheduler_name(r->scheduler ? r->scheduler : published, err);
    scheduler_check(r->scheduler, noising_of(diffusion), err);
    if (failed(err))
        return;
    if (isnan(r->flow_shift))
        r->flow_shift = usual_shift(diffusion, r->scheduler, r->width, r->height);
    bool is_logarithm = family_of(diffusion)->is_shift_logarithm;
    if (noising_of(diffusion).predicts == PREDICTS_FLOW)
        require_range("the flow shift", r->flow_shift, is_logarithm ? -10 : 0.001,
                      is_logarithm ? 10 : 1000, err);
}

static float given_or(float given, float usual) {
    return isnan(given) ? usual : given;
}

static void check_picture(const char *what, const picture *p, error *err) {
    if (!p->pixels || p->width < 1 || p->height < 1 ||
        (int64_t)p->width * p->height > PUMICE_MAX_INPUT_PIXELS)
        fail(err, "%s has %dx%d pixels; it may have 1 to %d", what, p->pixels ? p->width : 0,
             p->pixels ? p->height : 0, PUMICE_MAX_INPUT_PIXELS);
}

static bool has_word(const char *words, const char *word) {
    size_t length = strlen(word);
    for (const char *at = words; at && *at; at += strcspn(at, " "), at += *at == ' ')
        if (strcspn(at, " ") == length && strncmp(at, word, length) == 0)
            return true;
    return false;
}

static void resolve_references(const diffusion_family *family, pumice_image_request *r,
                               error *err) {
    require_range("the number of references", r->reference_count, 0, PUMICE_MAX_REFERENCES, err);
    if (!r->reference_count || failed(err))
        return;
    if (!family->prepare_reference)
        fail(err, "%s does not edit from references; it can draw over a picture (-i)",
             family->name);
    for (int i = 0; i < r->reference_count; i++)
        check_picture("a reference", &r->references[i], err);
    if (r->reference_preset && !has_word(family->reference_presets, r->reference_preset))
        fail(err, "%s has no preset \"%.64s\" for references; it has %s", family->name,
             r->reference_preset, family->reference_presets ? family->reference_presets : "none");
    r->image_cfg_scale = given_or(r->image_cfg_scale, 1);
    require_range("the image CFG scale", r->image_cfg_scale, -100, 100, err);
}

static void resolve_start(pumice_image_request *r, error *err) {
    if (r->mask && !r->start)
        fail(err, "a mask needs a picture to draw over (-i)");
    if (r->mask)
        check_picture("the mask", r->mask, err);
    if (!r->start)
        return;
    check_picture("the picture to draw over", r->start, err);
    r->strength = given_or(r->strength, 0.75F);
    require_range("the strength", r->strength, 0, 1, err);
}

static void resolve_hires(const diffusion_family *family, pumice_image_request *r, error *err) {
    pumice_hires *h = &r->hires;
    if (!h->is_on || failed(err))
        return;
    h->upscaler = upscaler_name(h->upscaler ? h->upscaler : "Latent", err);
    h->strength = given_or(h->strength, 0.7F);
    h->steps = h->steps ? h->steps : r->steps;
    h->scale = given_or(h->scale, 2);
    require_range("the strength", h->strength, 0.0001F, 1, err);
    require_range("the number of steps", h->steps, 1, PUMICE_MAX_STEPS, err);
    require_range("the width", h->width, 0, PUMICE_MAX_SIDE, err);
    require_range("the height", h->height, 0, PUMICE_MAX_SIDE, err);
    double scale = h->width    ? (double)h->width / r->width
                   : h->height ? (double)h->height / r->height
                               : h->scale;
    require_range("the scale", scale, 1.0 / PUMICE_MAX_SIDE, PUMICE_MAX_SIDE, err);
    if (!failed(err)) {
        h->width = h->width ? h->width : (int)lround(r->width * scale);
        h->height = h->height ? h->height : (int)lround(r->height * scale);
    }
    resolve_size(family, &h->width, &h->height, err);
    error_prefix(err, "the second pass");
}

static void resolve_noise(pumice_image_request *r, error *err) {
    r->rng = noise_name(r->rng ? r->rng : "cuda", err);
    if (r->sampler_rng)
        noise_name(r->sampler_rng, err);
    // 32 bits are all that the CPU generator reads, and survive any program's JSON.
    uint32_t fresh = 0;
    if (r->seed < 0 && getrandom(&fresh, sizeof fresh, 0) < 0)
        fail(err, "the system has no random seed to give");
    r->seed = r->seed < 0 ? fresh : r->seed;
    require_range("the batch count", r->batch_count, 1, PUMICE_MAX_BATCH, err);
    if (!failed(err) && r->seed > INT64_MAX - (r->batch_count - 1))
        fail(err, "the batch's seeds would pass %lld", (long long)INT64_MAX);
}

void request_resolve(const pipeline *p, pumice_image_request *r, error *err) {
    if (failed(err))
        return;
    const network *diffusion = p->nets[ROLE_DIFFUSION];
    const diffusion_family *family = family_of(diffusion);
    const model_variant *variant = variant_of(diffusion);

    r->prompt = r->prompt ? r->prompt : "";
    r->negative_prompt = r->negative_prompt ? r->negative_prompt : "";
    resolve_size(family, &r->width, &r->height, err);
    resolve_schedule(diffusion, r, err);
    noising_for(diffusion, r, err);
    resolve_references(family, r, err);
    resolve_start(r, err);
    resolve_hires(family, r, err);
    require_range("the number of LoRAs", r->lora_count, 0, PUMICE_MAX_LORAS, err);
    r->clip_skip = MAX(r->clip_skip, 0);
    if (variant->guidance != 0) {
        r->guidance = given_or(r->guidance, variant->guidance);
        require_range("the guidance", r->guidance, -100, 100, err);
    }
    resolve_noise(r, err);
    if (isnan(r->cfg_scale)) {
        r->cfg_scale = variant->cfg_scale;
        log_info("CFG scale: %g, as published for %s", r->cfg_scale, variant->name);
    }
    require_range("the CFG scale", r->cfg_scale, -100, 100, err);

    const char *published = variant->sampler ? variant->sampler : "euler";
    r->sampler = sampler_name(r->sampler ? r->sampler : published, err);
    if (!failed(err) && isnan(r->eta))
        r->eta = sampler_default_eta(r->sampler);
    require_range("eta", r->eta, 0, 100, err);
}
