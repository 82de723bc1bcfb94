// The routes that tell of the server itself.
#include <string.h>

#include "catalogue.h"
#include "metrics.h"
#include "routes.h"
#include "text.h"

static void health_route(exchange *x) {
    answer_json(x, 200, json_pack("{ss}", "status", "ok"));
}

static json_t *openai_model(const served_model *m) {
    return json_pack("{so ss si ss ss}", "id", any_text(m->name), "object", "model", "created", 0,
                     "owned_by", "pumice", "kind", m->is_language_model ? "language" : "image");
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

const route status_routes[] = {
    {"GET", "/health", health_route, .needs_no_key = true},
    {"GET", "/v1/health", health_route, .needs_no_key = true},
    {"GET", "/metrics", .run = metrics_route},
    {"GET", "/models", .run = models_route},
    {"GET", "/v1/models", .run = models_route},
    {"GET", "/v1/models/*", .run = model_route},
    {0},
};
