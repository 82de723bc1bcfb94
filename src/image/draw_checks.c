// What is settled before any work: that the files fit together, and what a request asks for.
#include <math.h>
#include <string.h>
#include <sys/random.h>

#include "base/log.h"
#include "image/draw.h"
#include "image/sampler.h"
#include "image/schedule.h"
#include "models/autoencoder.h"
#include "models/qwen3.h"

int encoder_taps(const diffusion_family *family, const network *encoder, int taps[MAX_TAPS]) {
    int layers = network_count(encoder, "layers");
    bool is_deep_enough = layers >= family->taps[family->tap_count - 1];
    for (int i = 0; i < family->tap_count; i++)
        taps[i] = is_deep_enough ? family->taps[i]
                                 : MAX(family->taps[i] * layers / FULL_ENCODER_LAYERS, 1);
    return family->tap_count;
}

static const char *encoder_of_width(int width) {
    return width == 2560 ? "Qwen3-4B" : width == 4096 ? "Qwen3-8B" : "the one it was trained with";
}

void pipeline_check(const pipeline *p, error *err) {
    if (failed(err))
        return;
    const network *diffusion = p->modules[ROLE_DIFFUSION].net;
    const network *encoder = p->modules[ROLE_TEXT_ENCODER].net, *vae = p->modules[ROLE_VAE].net;
    const diffusion_family *family = family_of(diffusion);

    const weight *text_input = network_weight(diffusion, family->text_input);
    const weight *vocabulary = token_embeddings(encoder, err);
    int width = text_input ? text_input->cols / family->tap_count : 0;
    if (text_input && vocabulary &&
        text_input->cols != (int64_t)vocabulary->cols * family->tap_count)
        fail(err, "wrong text encoder: %s expects a width of %d, and %s has %d; get %s",
             diffusion->path, width, encoder->path, vocabulary->cols, encoder_of_width(width));

    latent_format format = autoencoder_format(vae, err);
    if (format.channels != family->channels || format.cell_pixels != family->cell_pixels)
        fail(err,
             "wrong VAE: %s makes latents of %d channels for each %d pixels, and %s takes %d for "
             "each %d; get %s",
             family->name, family->channels, family->cell_pixels, vae->path, format.channels,
             format.cell_pixels, family->vae_name);
}

pumice_image_request pumice_image_defaults(void) {
    return (pumice_image_request){.width = 512,
                                  .height = 512,
                                  .cfg_scale = NAN,
                                  .seed = 42,
                                  .batch_count = 1,
                                  .flow_shift = NAN,
                                  .eta = NAN};
}

static void resolve_size(const diffusion_family *family, pumice_image_request *r, error *err) {
    require_range("the width", r->width, 1, PUMICE_MAX_SIDE, err);
    require_range("the height", r->height, 1, PUMICE_MAX_SIDE, err);
    int multiple = family->cell_pixels * family->patch;
    if (failed(err) || (r->width % multiple == 0 && r->height % multiple == 0))
        return;
    r->width = (int)round_up(r->width, multiple);
    r->height = (int)round_up(r->height, multiple);
    log_info("size rounded up to %dx%d, a multiple of %d", r->width, r->height, multiple);
}

static void resolve_schedule(const diffusion_family *family, const model_variant *variant,
                             pumice_image_request *r, error *err) {
    if (r->sigmas) {
        schedule_check(r->sigmas, r->sigma_count, err);
        r->steps = r->sigma_count - 1;
    }
    if (!r->steps) {
        r->steps = variant->steps;
        log_info("steps: %d, as published for %s", r->steps, variant->name);
    }
    require_range("the number of steps", r->steps, 1, PUMICE_MAX_STEPS, err);

    if (!r->scheduler && !r->sigmas)
        log_info("scheduler: %s, as published for %s", family->scheduler, variant->name);
    r->scheduler = scheduler_name(r->scheduler ? r->scheduler : family->scheduler, err);
    if (failed(err))
        return;
    bool is_published = strcmp(r->scheduler, family->scheduler) == 0;
    if (isnan(r->flow_shift))
        r->flow_shift = is_published ? variant->shift : family->named_schedule_shift;
    require_range("the flow shift", r->flow_shift, family->is_shift_logarithm ? -10 : 0.001,
                  family->is_shift_logarithm ? 10 : 1000, err);
}

static void resolve_noise(pumice_image_request *r, error *err) {
    r->rng = noise_name(r->rng ? r->rng : "cuda", err);
    if (r->sampler_rng)
        noise_name(r->sampler_rng, err);
    // 32 bits are all that the CPU generator reads, and survive any program's JSON.
    uint32_t fresh = 0;
    if (r->seed < 0 && getentropy(&fresh, sizeof fresh) != 0)
        fail(err, "the system has no random seed to give");
    r->seed = r->seed < 0 ? fresh : r->seed;
    require_range("the batch count", r->batch_count, 1, PUMICE_MAX_BATCH, err);
    if (!failed(err) && r->seed > INT64_MAX - (r->batch_count - 1))
        fail(err, "the batch's seeds would pass %lld", (long long)INT64_MAX);
}

void request_resolve(const pipeline *p, pumice_image_request *r, error *err) {
    if (failed(err))
        return;
    const network *diffusion = p->modules[ROLE_DIFFUSION].net;
    const diffusion_family *family = family_of(diffusion);
    const model_variant *variant = variant_of(family, diffusion->path);

    r->prompt = r->prompt ? r->prompt : "";
    r->negative_prompt = r->negative_prompt ? r->negative_prompt : "";
    resolve_size(family, r, err);
    resolve_schedule(family, variant, r, err);
    resolve_noise(r, err);
    if (isnan(r->cfg_scale)) {
        r->cfg_scale = variant->cfg_scale;
        log_info("CFG scale: %g, as published for %s", r->cfg_scale, variant->name);
    }
    require_range("the CFG scale", r->cfg_scale, -100, 100, err);

    r->sampler = sampler_name(r->sampler ? r->sampler : "euler", err);
    if (!failed(err) && isnan(r->eta))
        r->eta = sampler_default_eta(r->sampler);
    require_range("eta", r->eta, 0, 100, err);
}
