// The routes that tell of the server itself.
#include <string.h>

#include "catalogue.h"
#include "census.h"
#include "metrics.h"
#include "routes.h"
#include "text.h"
#include "worker.h"

static void health_route(exchange *x) {
    answer_json(x, 200, json_pack("{ss}", "status", "ok"));
}

static const char *kind_of(const served_model *m) {
    return m->is_language_model ? "language" : "image";
}

static json_t *openai_model(const served_model *m) {
    return json_pack("{so ss si ss ss}", "id", any_text(m->name), "object", "model", "created", 0,
                     "owned_by", "pumice", "kind", kind_of(m));
}

static void models_route(exchange *x) {
    json_t *list = json_array();
    for (size_t i = 0; catalogue_at(x->server, i); i++)
        json_array_append_new(list, openai_model(catalogue_at(x->server, i)));
    answer_json(x, 200, json_pack("{ss so}", "object", "list", "data", list));
}

static void model_route(exchange *x) {
    const served_model *found = model_named(x->server, x->wildcard);
    if (found)
        answer_json(x, 200, openai_model(found));
    else
        refuse_as(x, 404, NULL, "there is no model %s", x->wildcard);
}

// Models may share a text encoder or a VAE; the first that has the file is named.
static json_t *owner_of(const server *s, const pumice_holding *held) {
    const served_model *m;
    for (size_t i = 0; (m = catalogue_at(s, i)); i++)
        if (m->is_language_model == (strcmp(held->role, "language model") == 0) &&
            uses_file(m, held->path))
            return any_text(m->name);
    return json_null();
}

static json_t *described_model(const server *s, const served_model *m) {
    bool is_open = m->drawer || m->talker;
    return json_pack("{so ss so sI sb sb so}", "id", any_text(m->name), "kind", kind_of(m),
                     "description", any_text(m->description), "file_bytes", (json_int_t)m->bytes,
                     "default", m == usual_model(s, m->is_language_model), "open", is_open,
                     "takes_references",
                     m->drawer ? json_boolean(m->takes_references) : json_null());
}

static void status_route(exchange *x) {
    server *s = x->server;
    census now = census_of(s);
    json_t *models = json_array(), *loaded = json_array(), *devices = json_array();
    for (size_t i = 0; catalogue_at(s, i); i++)
        json_array_append_new(models, described_model(s, catalogue_at(s, i)));
    for (const pumice_holding *h = now.holdings; h < now.holdings + now.holding_count; h++)
        json_array_append_new(loaded,
                              json_pack("{so so ss ss sI}", "model", owner_of(s, h), "file",
                                        any_text(name_of(h->path).text), "role", h->role, "device",
                                        h->device, "bytes", (json_int_t)h->bytes));
    for (const pumice_device_info *d = now.devices; d < now.devices + now.device_count; d++)
        json_array_append_new(devices,
                              json_pack("{ss so ss sI sI}", "name", d->name, "description",
                                        any_text(d->description), "kind", d->kind, "memory_bytes",
                                        (json_int_t)d->memory, "held_bytes",
                                        (json_int_t)bytes_held_on(&now, d->name)));
    pthread_mutex_lock(&s->lock);
    int admitted = s->admitted;
    pthread_mutex_unlock(&s->lock);
    answer_json(x, 200,
                json_pack("{ss so so so s{si si}}", "version", PUMICE_VERSION, "models", models,
                          "loaded", loaded, "devices", devices, "queue", "requests", admitted,
                          "limit", s->flags->serve.queue_length));
}

static void unload(void *context) {
    server *s = context;
    pumice_engine_unload(s->engine);
    census_update(s);
}

static void unload_route(exchange *x) {
    worker_call(x->server, unload, x->server);
    status_route(x);
}

const route status_routes[] = {
    {"GET", "/health", health_route, .needs_no_key = true},
    {"GET", "/v1/health", health_route, .needs_no_key = true},
    {"GET", "/metrics", .run = metrics_route},
    {"GET", "/models", .run = models_route},
    {"GET", "/v1/models", .run = models_route},
    {"GET", "/v1/models/*", .run = model_route},
    {"GET", "/pumice/v1/status", .run = status_route},
    {"POST", "/pumice/v1/unload", .run = unload_route},
    {"POST", "/sdapi/v1/unload-checkpoint", unload_route, .shape = plain_error},
    {0},
};
