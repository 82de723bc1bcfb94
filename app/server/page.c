#include <string.h>

#include "page_files.h"
#include "routes.h"
#include "text.h"
#include "transfer.h"

// Nothing inline and nothing from elsewhere, so text that got into the page could not act.
static const char POLICY[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
    "font-src 'self'; manifest-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'";

static const page_file *find_file(const char *name) {
    for (const page_file *file = page_files; file->name; file++)
        if (strcmp(file->name, name) == 0)
            return file;
    return NULL;
}

static const char *type_of(const char *name) {
    static const char *const types[][2] = {
        {".html", "text/html; charset=utf-8"},
        {".css", "text/css; charset=utf-8"},
        {".js", "text/javascript; charset=utf-8"},
        {".svg", "image/svg+xml"},
        {".png", "image/png"},
    };
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < COUNT(types); i++)
        if (strcmp(extension, types[i][0]) == 0)
            return types[i][1];
    return "application/octet-stream";
}

static void send_file(exchange *x, const page_file *file) {
    byte_list copy = {0};
    bytes_add(&copy, file->bytes, file->size);
    transfer_of(x)->policy = POLICY;
    answer_bytes(x, 200, type_of(file->name), copy.bytes, file->size);
}

static void file_route(exchange *x) {
    send_file(x, find_file(x->wildcard));
}

// Wrappers of sd-server wait for this route, so it answers even without a page.
static void front_route(exchange *x) {
    const server_settings *flags = &x->server->flags->serve;
    const page_file *own = flags->hides_page ? NULL : find_file("index.html");
    if (flags->page_file) {
        char *text = read_text_file(flags->page_file, 1 << 24, &x->err);
        x->status = 500;
        transfer_of(x)->policy = "frame-ancestors 'none'"; // such pages have their scripts inline
        answer_bytes(x, 200, type_of(".html"), text, text ? strlen(text) : 0);
    } else if (own) {
        send_file(x, own);
    } else {
        answer_json(x, 200, json_pack("{ss}", "name", "pumice"));
    }
}

const route *page_route(const server *s, const char *path) {
    static const route front = {"GET", "/", front_route, .needs_no_key = true};
    static const route other = {"GET", "/*", file_route, .needs_no_key = true};
    if (strcmp(path, "/") == 0)
        return &front;
    return !s->flags->serve.hides_page && *path == '/' && find_file(path + 1) ? &other : NULL;
}
