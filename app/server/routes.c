#include "routes.h"

#include <string.h>

#include "text_service.h"
#include "transfer.h"

static void answer_preflight(exchange *x) {
    answer_bytes(x, 204, NULL, NULL, 0);
}

static bool matches(const char *pattern, const char *path, exchange *x) {
    const char *star = strchr(pattern, '*');
    if (!star)
        return strcmp(pattern, path) == 0;
    size_t head = (size_t)(star - pattern), tail = strlen(star + 1), length = strlen(path);
    if (length <= head + tail || length - head - tail >= sizeof x->wildcard ||
        strncmp(path, pattern, head) != 0 || strcmp(path + length - tail, star + 1) != 0)
        return false;
    snprintf(x->wildcard, sizeof x->wildcard, "%.*s", (int)(length - head - tail), path + head);
    return true;
}

void find_route(exchange *x, const char *method, const char *path) {
    static const route *const tables[] = {text_routes, status_routes, openai_image_routes,
                                          a1111_routes, native_routes};
    static const route preflight = {"OPTIONS", "*", answer_preflight, .needs_no_key = true};
    method = strcmp(method, "HEAD") == 0 ? "GET" : method;
    const route *page = page_route(x->server, path), *other = page;
    if (strcmp(method, "OPTIONS") == 0)
        x->route = &preflight;
    else if (page && strcmp(method, "GET") == 0 && matches(page->path, path, x))
        x->route = page;
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const route *row = tables[i]; row->method && !x->route; row++)
            if (matches(row->path, path, x))
                *(strcmp(row->method, method) == 0 ? &x->route : &other) = row;
    if (x->route)
        return;
    if (!other) {
        refuse_as(x, 404, NULL, "there is no route %.200s", path);
        return;
    }
    snprintf(transfer_of(x)->methods, sizeof transfer_of(x)->methods, "%s, OPTIONS", other->method);
    refuse_as(x, 405, NULL, "%.200s takes %s, not %.16s", path, other->method, method);
}
