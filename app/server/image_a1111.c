// The routes of AUTOMATIC1111's web UI.
#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "folder.h"
#include "order.h"
#include "order_options.h"
#include "parameters.h"
#include "routes.h"
#include "text.h"

// Previews cost a little, so jobs have them only while some client asks for them.
static _Atomic double previews_wanted_until;

// Each of these may be empty, or say the same as the first pass.
static void refuse_other_passes(field body) {
    static const char *const names[][2] = {
        {"refiner_checkpoint", "model"},           {"hr_checkpoint_name", "model"},
        {"hr_sampler_name", "sampler_name"},       {"hr_scheduler", "scheduler"},
        {"hr_negative_prompt", "negative_prompt"}, {"hr_prompt", "prompt"}};
    size_t count = flag_of(member(body, "enable_hr"), false) ? COUNT(names) : 1;
    for (size_t i = 0; i < count; i++) {
        field own = member(body, names[i][0]);
        const char *text = text_of(own, PUMICE_MAX_PROMPT_BYTES, "");
        if (*text && !is_among(text, "None none Automatic") && strncmp(text, "Use same ", 9) != 0 &&
            !json_equal(own.value, member(body, names[i][1]).value))
            refuse_field(own, "is not built: all passes have the same %s", names[i][1]);
    }
}

// What would change the picture is refused rather than dropped.
static void refuse_unbuilt(field body) {
    refuse_other_passes(body);
    if (flag_of(member(body, "restore_faces"), false))
        refuse_field(member(body, "restore_faces"), "is not built");
    if (real_of(member(body, "subseed_strength"), 0, 1, 0) != 0)
        refuse_field(member(body, "subseed_strength"), "is not built, and must be 0");
    if (*text_of(member(body, "script_name"), 256, ""))
        refuse_field(member(body, "script_name"), "is not built: there are no scripts");
    field scripts = member(body, "alwayson_scripts");
    const char *name;
    json_t *script;
    json_object_foreach(scripts.value, name, script) {
        json_t *first = json_array_get(json_object_get(script, "args"), 0);
        if (first && !json_is_false(first) && !json_is_false(json_object_get(first, "enabled")))
            refuse_field(member(scripts, name), "is not built: there are no scripts");
    }
}

static job *read_request(exchange *x) {
    field body = body_of(x);
    refuse_unbuilt(body);
    field model = member(member(body, "override_settings"), "sd_model_checkpoint");
    job *j = job_create(x, find_model(model.value ? model : member(body, "model"), false));
    read_flat(j, body);
    read_references(j, member(body, "extra_images"));
    int rounds = (int)integer_of(member(body, "n_iter"), 1, MAX_PICTURES, 1);
    if (j) {
        j->flags.request.batch_count *= rounds;
        j->wants_preview = seconds_now() < previews_wanted_until;
    }
    return j;
}

static void read_start(exchange *x, job *j) {
    field body = body_of(x), start = member(body, "init_images");
    field inverts = member(body, "inpainting_mask_invert");
    pumice_image_request *r = &j->flags.request;
    if (!(r->start = read_only_picture(j, start)) && !r->reference_count)
        refuse_field(start, "must hold a picture");
    pumice_picture *mask = read_only_picture(j, member(body, "mask"));
    r->mask = mask;
    if (!mask || !flag_of(inverts, false))
        return;
    if (mask->alpha)
        refuse_field(inverts, "needs a mask without transparency");
    for (size_t i = 0; i < (size_t)mask->width * (size_t)mask->height * 3; i++)
        mask->pixels[i] = 255 - mask->pixels[i];
}

static json_t *info_of(const job *j) {
    const pumice_image_request *r = &j->flags.request;
    const char *prompt = j->loras.recorded ? j->loras.recorded : "";
    json_t *info = json_pack(
        "{ss ss sI so si si si si ss s{ss} so ss s[] s[] s[] s[]}", "prompt", prompt,
        "negative_prompt", r->negative_prompt, "seed", (json_int_t)r->seed, "cfg_scale",
        shortest_real(r->cfg_scale), "width", r->width, "height", r->height, "steps", r->steps,
        "batch_size", r->batch_count, "sampler_name", r->sampler, "extra_generation_params",
        "Schedule type", r->scheduler, "sd_model_name", any_text(j->model->name), "version",
        "pumice " PUMICE_VERSION, "infotexts", "all_seeds", "all_prompts", "all_negative_prompts");
    if (r->start)
        json_object_set_new(info, "denoising_strength", shortest_real(r->strength));
    for (const encoded_picture *p = j->pictures; p < j->pictures + r->batch_count; p++) {
        json_array_append_new(json_object_get(info, "infotexts"), any_text(p->parameters));
        json_array_append_new(json_object_get(info, "all_seeds"), json_integer(p->seed));
        json_array_append_new(json_object_get(info, "all_prompts"), json_string(prompt));
        json_array_append_new(json_object_get(info, "all_negative_prompts"),
                              json_string(r->negative_prompt));
    }
    char *text = json_dumps(info, JSON_REAL_PRECISION(9));
    json_t *quoted = json_string(text);
    free(text);
    json_decref(info);
    return quoted;
}

static void draw(exchange *x, job *j) {
    static const char *const pictures_sent[] = {"init_images", "mask", "extra_images"};
    bool sends_images = flag_of(member(body_of(x), "send_images"), true);
    complete_order(x, j);
    for (size_t i = 0; i < COUNT(pictures_sent); i++) // as A1111, do not echo them
        if (json_object_get(x->body, pictures_sent[i]))
            json_object_set_new(x->body, pictures_sent[i], json_null());
    if (!job_run(x, j))
        return;
    json_t *images = json_array();
    for (int i = 0; sends_images && i < j->flags.request.batch_count; i++)
        json_array_append_new(images, base64_value(x, j->pictures[i].bytes, j->pictures[i].size));
    answer_json(
        x, 200,
        json_pack("{so sO so}", "images", images, "parameters", x->body, "info", info_of(j)));
}

static void txt2img_route(exchange *x) {
    draw(x, read_request(x));
}

static void img2img_route(exchange *x) {
    job *j = read_request(x);
    if (!failed(&x->err))
        read_start(x, j);
    draw(x, j);
}

static void progress_route(exchange *x) {
    const char *skips = request_argument(x, "skip_current_image");
    bool wants_preview = !skips || !is_among(skips, "true True 1");
    if (wants_preview)
        previews_wanted_until = seconds_now() + 600;
    pthread_mutex_lock(&x->server->lock);
    const job *j = running_job(x->server);
    bool is_sampling = j && j->progress.stage == PUMICE_SAMPLING;
    json_t *state =
        json_pack("{sb sb ss si si si si}", "skipped", false, "interrupted", j && j->is_cancelled,
                  "job", j ? j->id : "", "job_count", pending_jobs(x->server), "job_no",
                  j ? j->progress.picture : 0, "sampling_step", is_sampling ? j->progress.done : 0,
                  "sampling_steps", is_sampling ? j->progress.total : 0);
    json_t *answer = json_pack("{sf sf so so sn}", "progress", j ? j->share : 0, "eta_relative",
                               j ? j->seconds_left : 0, "state", state, "current_image",
                               j && wants_preview ? preview_text(j) : json_null(), "textinfo");
    pthread_mutex_unlock(&x->server->lock);
    answer_json(x, 200, answer);
}

static void interrupt_route(exchange *x) {
    pthread_mutex_lock(&x->server->lock);
    job *j = running_job(x->server);
    if (j)
        job_cancel(j);
    pthread_mutex_unlock(&x->server->lock);
    answer_json(x, 200, json_object());
}

static void options_route(exchange *x) {
    const served_model *m = usual_model(x->server, false);
    answer_json(x, 200,
                json_pack("{so ss ss}", "sd_model_checkpoint", m ? any_text(m->name) : json_null(),
                          "sd_vae", "Automatic", "samples_format", "png"));
}

static void set_options_route(exchange *x) {
    field name = member(body_of(x), "sd_model_checkpoint");
    served_model *m = name.value ? find_model(name, false) : NULL;
    if (m)
        need_model(x, m);
    if (m && !failed(&x->err))
        set_usual_model(x->server, m);
    answer_json(x, 200, json_object());
}

// No hash is made up, and a true one would take reading every file.
static void models_route(exchange *x) {
    json_t *list = json_array();
    const served_model *m;
    for (size_t i = 0; (m = catalogue_at(x->server, i)); i++)
        if (!m->is_language_model)
            json_array_append_new(list, json_pack("{so so so sn sn sn}", "title", any_text(m->name),
                                                  "model_name", any_text(m->name), "filename",
                                                  any_text(name_of(m->path).text), "hash", "sha256",
                                                  "config"));
    answer_json(x, 200, list);
}

static json_t *sampler_entry(const char *name) {
    return json_pack("{ss s[s] s{}}", "name", name, "aliases", name, "options");
}

static json_t *scheduler_entry(const char *name) {
    return json_pack("{ss ss}", "name", name, "label", name);
}

static void answer_after_default(exchange *x, const char *(*names)(size_t),
                                 json_t *(*shape)(const char *)) {
    json_t *list = name_list(names, shape);
    json_array_insert_new(list, 0, shape("default"));
    answer_json(x, 200, list);
}

static void samplers_route(exchange *x) {
    answer_after_default(x, pumice_sampler_name, sampler_entry);
}

static void schedulers_route(exchange *x) {
    answer_after_default(x, pumice_scheduler_name, scheduler_entry);
}

// name_list leaves out the names for which these give NULL.
static json_t *latent_entry(const char *name) {
    return strncmp(name, "Latent", 6) == 0 ? named_entry(name) : NULL;
}

static json_t *upscaler_entry(const char *name) {
    if (strncmp(name, "Latent", 6) == 0)
        return NULL;
    return json_pack("{ss sn sn sn si}", "name", name, "model_name", "model_path", "model_url",
                     "scale", 4);
}

static void upscalers_route(exchange *x) {
    answer_json(x, 200, name_list(pumice_upscaler_name, upscaler_entry));
}

static void latent_modes_route(exchange *x) {
    answer_json(x, 200, name_list(pumice_upscaler_name, latent_entry));
}

static void loras_route(exchange *x) {
    answer_json(x, 200, list_loras(x->server->flags->lora_folder));
}

// A model has its one VAE, and there are no styles.
static void empty_list_route(exchange *x) {
    answer_json(x, 200, json_array());
}

static void scripts_route(exchange *x) {
    answer_json(x, 200, json_pack("{s[] s[]}", "txt2img", "img2img"));
}

static void png_info_route(exchange *x) {
    field f = required(member(body_of(x), "image"));
    byte_list file = picture_bytes(f);
    char *text = NULL;
    pumice_pictures_free(decode_picture(f, file.bytes, file.size, MAX_INPUT_PIXELS, &text), 1);
    json_t *options = recorded_options(text, &x->err);
    answer_json(x, 200,
                json_pack("{so s{} s{} so?}", "info", any_text(text ? text : ""), "items",
                          "parameters", "options", options));
    free(text);
    free(file.bytes);
}

#define ROUTE(method, name, function)                                                              \
    { method, "/sdapi/v1/" name, function, .shape = plain_error }

const route a1111_routes[] = {
    ROUTE("POST", "txt2img", txt2img_route),
    ROUTE("POST", "img2img", img2img_route),
    ROUTE("GET", "progress", progress_route),
    ROUTE("POST", "interrupt", interrupt_route),
    ROUTE("GET", "options", options_route),
    ROUTE("POST", "options", set_options_route),
    ROUTE("GET", "sd-models", models_route),
    ROUTE("GET", "samplers", samplers_route),
    ROUTE("GET", "schedulers", schedulers_route),
    ROUTE("GET", "upscalers", upscalers_route),
    ROUTE("GET", "latent-upscale-modes", latent_modes_route),
    ROUTE("GET", "loras", loras_route),
    ROUTE("GET", "sd-vae", empty_list_route),
    ROUTE("GET", "prompt-styles", empty_list_route),
    ROUTE("GET", "scripts", scripts_route),
    ROUTE("POST", "png-info", png_info_route),
    {0},
};
