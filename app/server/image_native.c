// stable-diffusion.cpp's own routes: jobs that are started, polled and cancelled.
#include <math.h>

#include "console.h"
#include "folder.h"
#include "order.h"
#include "order_options.h"
#include "parameters.h"
#include "routes.h"
#include "text.h"

static json_t *time_or_null(time_t moment) {
    return moment ? json_integer((json_int_t)moment) : json_null();
}

static json_t *progress_of(const job *j) {
    static const char *const stages[] = {[PUMICE_ENCODING] = "encoding",
                                         [PUMICE_SAMPLING] = "sampling",
                                         [PUMICE_DECODING] = "decoding",
                                         [PUMICE_ENCODING_PICTURES] = "encoding_pictures"};
    const pumice_progress *p = &j->progress;
    return json_pack("{ss si si si sf sf so}", "stage", stages[p->stage], "picture", p->picture,
                     "step", p->done, "steps", p->total, "fraction", round(j->share * 1e3) / 1e3,
                     "seconds_left", round(j->seconds_left * 1e3) / 1e3, "preview",
                     preview_text(j));
}

static json_t *result_of(exchange *x, const job *j) {
    json_t *images = json_array();
    for (int i = 0; i < j->flags.request.batch_count; i++) {
        const encoded_picture *p = &j->pictures[i];
        json_array_append_new(images,
                              json_pack("{si so sI so so*}", "index", i, "b64_json",
                                        base64_value(x, p->bytes, p->size), "seed",
                                        (json_int_t)p->seed, "parameters", any_text(p->parameters),
                                        "options", recorded_options(p->parameters, &x->err)));
    }
    return json_pack("{ss si si so}", "output_format", j->format, "width", j->width, "height",
                     j->height, "images", images);
}

static json_t *error_of(const job *j) {
    if (j->state == JOB_CANCELLED)
        return json_pack("{ss ss}", "code", "cancelled", "message", "job cancelled by client");
    if (j->state == JOB_FAILED)
        return json_pack("{ss so}", "code", "generation_failed", "message",
                         any_text(j->err.message));
    return json_null();
}

static json_t *described_job(const job *j, job_state state) {
    static const char *const names[] = {[JOB_QUEUED] = "queued",
                                        [JOB_GENERATING] = "generating",
                                        [JOB_COMPLETED] = "completed",
                                        [JOB_FAILED] = "failed",
                                        [JOB_CANCELLED] = "cancelled"};
    return json_pack("{ss ss ss so sI so}", "id", j->id, "kind", "img_gen", "status", names[state],
                     "model", any_text(j->model->name), "created", (json_int_t)j->created,
                     "poll_url", json_sprintf("/sdcpp/v1/jobs/%s", j->id));
}

static void answer_job(exchange *x, const job *j) {
    pthread_mutex_lock(&x->server->lock);
    job_state state = j->state;
    json_t *answer = described_job(j, state);
    json_object_update_new(
        answer,
        json_pack("{so so si so so}", "started", time_or_null(j->started), "completed",
                  time_or_null(j->ended), "queue_position", queue_position(j), "progress",
                  state == JOB_GENERATING ? progress_of(j) : json_null(), "error", error_of(j)));
    pthread_mutex_unlock(&x->server->lock);
    json_object_set_new(answer, "result", state == JOB_COMPLETED ? result_of(x, j) : json_null());
    answer_json(x, 200, answer);
}

static void start_route(exchange *x) {
    field body = body_of(x);
    job *j = job_create(x, find_model(member(body, "model"), false));
    if (!j)
        return;
    j->is_detached = true;
    j->wants_preview = flag_of(member(body, "preview"), false);
    read_native(j, body);
    complete_order(x, j);
    job_submit(x, j);
    answer_json(x, 202, described_job(j, JOB_QUEUED));
}

static void job_route(exchange *x) {
    const job *j = job_find(x, x->wildcard);
    if (j)
        answer_job(x, j);
}

// The answer waits a moment for a job that runs, so that it can mostly say "cancelled".
static void cancel_route(exchange *x) {
    job *j = job_find(x, x->wildcard);
    if (!j)
        return;
    pthread_mutex_lock(&x->server->lock);
    job_cancel(j);
    for (double end = seconds_now() + 2; !has_ended(j) && seconds_now() < end && await_jobs(x);) {
    }
    pthread_mutex_unlock(&x->server->lock);
    answer_job(x, j);
}

static void video_route(exchange *x) {
    refuse(&x->err, "loaded model does not support vid_gen");
}

// Those that follow from the size or the sampler stay unset, so that a client may send all back.
static json_t *defaults_of(const served_model *m) {
    settings flags = m->flags;
    pumice_image_request *r = &flags.request;
    r->width = m->usual.width, r->height = m->usual.height;
    r->steps = m->usual.steps, r->cfg_scale = m->usual.cfg_scale, r->guidance = m->usual.guidance;
    r->sampler = m->usual.sampler;
    r->scheduler = r->scheduler ? r->scheduler : "default";
    r->strength = isnan(r->strength) ? 0.75F : r->strength;
    json_t *defaults = native_options(&flags);
    json_object_update_new(defaults, json_pack("{ss ss ss si}", "prompt",
                                               r->prompt ? r->prompt : "", "negative_prompt",
                                               r->negative_prompt ? r->negative_prompt : "",
                                               "output_format", "png", "output_compression", 90));
    return defaults;
}

static json_t *features_of(const served_model *m) {
    return json_pack("{sb sb sb sb sb sb sb sb sb sb sb sb}", "init_image", true, "mask_image",
                     true, "control_image", false, "ip_adapter_image", false, "ref_images",
                     m->takes_references, "lora", m->flags.lora_folder != NULL, "vae_tiling", true,
                     "hires", true, "cache", false, "cancel_queued", true, "cancel_generating",
                     true, "preview", true);
}

static json_t *limits_of(const server *s) {
    return json_pack("{si si si si si si si si si si}", "min_width", 64, "max_width", MAX_SIDE,
                     "min_height", 64, "max_height", MAX_SIDE, "max_batch_count", MAX_PICTURES,
                     "max_queue_size", s->flags->serve.queue_length, "max_steps", PUMICE_MAX_STEPS,
                     "max_ref_images", PUMICE_MAX_REFERENCES, "max_input_pixels", MAX_INPUT_PIXELS,
                     "max_body_bytes", MAX_BODY_BYTES);
}

static void set_for_mode(json_t *answer, const char *key, json_t *value) {
    char by_mode[64];
    snprintf(by_mode, sizeof by_mode, "%s_by_mode", key);
    json_object_set_new(answer, by_mode, json_pack("{sO}", "img_gen", value));
    json_object_set_new(answer, key, value);
}

static void capabilities_route(exchange *x) {
    const char *asked = request_argument(x, "model");
    field name = {x, asked ? any_text(asked) : NULL, "model"};
    served_model *m = find_model(name, false);
    json_decref(name.value);
    need_model(x, m);
    if (failed(&x->err))
        return;
    file_path file = name_of(m->path);
    json_t *answer = json_pack(
        "{s{so so so} ss s[s] so so so so so}", "model", "name", any_text(file.text), "stem",
        any_text(m->name), "path", any_text(file.text), "current_mode", "img_gen",
        "supported_modes", "img_gen", "limits", limits_of(x->server), "samplers",
        name_list(pumice_sampler_name, NULL), "schedulers", name_list(pumice_scheduler_name, NULL),
        "upscalers", name_list(pumice_upscaler_name, named_entry), "loras",
        list_loras(m->flags.lora_folder));
    set_for_mode(answer, "defaults", defaults_of(m));
    set_for_mode(answer, "features", features_of(m));
    set_for_mode(answer, "output_formats", json_pack("[sss]", "png", "jpeg", "webp"));
    answer_json(x, 200, answer);
}

const route native_routes[] = {
    {"GET", "/sdcpp/v1/capabilities", capabilities_route, .shape = plain_error},
    {"POST", "/sdcpp/v1/img_gen", start_route, .shape = plain_error},
    {"POST", "/sdcpp/v1/vid_gen", video_route, .shape = plain_error},
    {"POST", "/sdcpp/v1/jobs/*/cancel", cancel_route, .shape = plain_error},
    {"GET", "/sdcpp/v1/jobs/*", job_route, .shape = plain_error},
    {0},
};
