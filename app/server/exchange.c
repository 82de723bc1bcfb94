#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base64.h"
#include "text.h"
#include "transfer.h"

void refuse_as(exchange *x, int status, const char *type, const char *format, ...) {
    if (failed(&x->err))
        return;
    x->err.status = PUMICE_FAILED;
    x->status = status;
    x->error_type = type;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(x->err.message, sizeof x->err.message, format, arguments);
    va_end(arguments);
}

int error_status(const exchange *x) {
    return x->status ? x->status : x->err.status == PUMICE_OUT_OF_MEMORY ? 503 : 400;
}

const char *error_type(const exchange *x) {
    static const struct {
        int status;
        const char *type;
    } types[] = {{401, "authentication_error"}, {403, "permission_error"},
                 {404, "not_found_error"},      {429, "rate_limit_error"},
                 {500, "server_error"},         {501, "not_supported_error"},
                 {503, "unavailable_error"}};
    for (size_t i = 0; !x->error_type && i < COUNT(types); i++)
        if (types[i].status == error_status(x))
            return types[i].type;
    return x->error_type ? x->error_type : "invalid_request_error";
}

json_t *openai_error(const exchange *x) {
    return json_pack("{s{so ss so si}}", "error", "message", any_text(x->err.message), "type",
                     error_type(x), "param", *x->field ? any_text(x->field) : json_null(), "code",
                     error_status(x));
}

json_t *plain_error(const exchange *x) {
    return json_pack("{so so*}", "error", any_text(x->err.message), "field",
                     *x->field ? any_text(x->field) : NULL);
}

const char *request_header(const exchange *x, const char *name) {
    return MHD_lookup_connection_value(transfer_of(x)->connection, MHD_HEADER_KIND, name);
}

const char *request_argument(const exchange *x, const char *name) {
    return MHD_lookup_connection_value(transfer_of(x)->connection, MHD_GET_ARGUMENT_KIND, name);
}

static void take(exchange *x, claim wanted) {
    server *s = x->server;
    pthread_mutex_lock(&s->lock);
    if (s->is_stopping)
        refuse_as(x, 503, NULL, "the server is stopping");
    if (s->admitted + wanted.places > s->flags->serve.queue_length)
        refuse_as(x, 429, NULL, "the queue is full, with %d requests; try again later",
                  s->admitted);
    if (s->held_bytes + wanted.bytes > MAX_HELD_BYTES)
        refuse_as(x, 429, NULL, "the inputs of waiting requests fill their %d MiB; try again later",
                  MAX_HELD_BYTES >> 20);
    if (!failed(&x->err)) {
        s->admitted += wanted.places, x->held.places += wanted.places;
        s->held_bytes += wanted.bytes, x->held.bytes += wanted.bytes;
    }
    pthread_mutex_unlock(&s->lock);
}

void take_place(exchange *x) {
    take(x, (claim){.places = !x->held.places});
}

void take_bytes(exchange *x, size_t size) {
    take(x, (claim){.bytes = size});
}

void release_claim(server *s, claim *held) {
    s->admitted -= held->places;
    s->held_bytes -= held->bytes;
    *held = (claim){0};
}

void at_end(exchange *x, void (*release)(void *context), void *context) {
    transfer_of(x)->release = release;
    transfer_of(x)->release_context = context;
}

bool await_change(exchange *x, pthread_cond_t *changed) {
    enum { CLIENT_CLOSED_REQUEST = 499 }; // nginx's; only /metrics sees it
    if (x->server->is_stopping)
        refuse_as(x, 503, NULL, "the server is stopping");
    else if (has_hung_up(x))
        refuse_as(x, CLIENT_CLOSED_REQUEST, NULL, "the client has hung up");
    if (!failed(&x->err))
        server_wait(x->server, changed, 0.1);
    return !failed(&x->err);
}

json_t *base64_value(exchange *x, const void *bytes, size_t size) {
    transfer *t = transfer_of(x);
    if (t->attachment_count == MAX_ATTACHMENTS)
        return NULL;
    json_t *mark = json_string("");
    t->attachments[t->attachment_count++] = (attachment){json_incref(mark), bytes, size};
    return mark;
}

static int add_text(const char *text, size_t size, void *to) {
    bytes_add(to, text, size);
    return 0;
}

static void write_plainly(byte_list *to, const json_t *value) {
    size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15);
    to->has_failed |= json_dump_callback(value, add_text, to, flags) != 0;
}

static void write_with_attachments(transfer *t, json_t *value);

static void write_members(transfer *t, json_t *object) {
    const char *key, *separator = "{";
    json_t *each;
    json_object_foreach(object, key, each) {
        json_t *name = json_string(key);
        bytes_add(&t->unsent, separator, 1);
        write_plainly(&t->unsent, name);
        bytes_add(&t->unsent, ":", 1);
        write_with_attachments(t, each);
        json_decref(name);
        separator = ",";
    }
    bytes_add(&t->unsent, "}", 1);
}

// Jansson would look at each character of a picture, which takes longer than to compress it.
static void write_with_attachments(transfer *t, json_t *value) {
    const attachment *found = NULL;
    for (int i = 0; i < t->attachment_count; i++)
        found = t->attachments[i].mark == value ? &t->attachments[i] : found;
    if (found) {
        bytes_add(&t->unsent, "\"", 1);
        base64_encode(&t->unsent, found->bytes, found->size);
        bytes_add(&t->unsent, "\"", 1);
    } else if (t->attachment_count && json_object_size(value)) {
        write_members(t, value);
    } else if (t->attachment_count && json_array_size(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            bytes_add(&t->unsent, i ? "," : "[", 1);
            write_with_attachments(t, json_array_get(value, i));
        }
        bytes_add(&t->unsent, "]", 1);
    } else {
        write_plainly(&t->unsent, value);
    }
}

static void let_go(transfer *t, json_t *value) {
    json_decref(value);
    while (t->attachment_count)
        json_decref(t->attachments[--t->attachment_count].mark);
}

static void set_json(transfer *t, int status, json_t *value) {
    t->status = status;
    t->type = "application/json";
    write_with_attachments(t, value);
}

void answer_json(exchange *x, int status, json_t *value) {
    if (!value)
        refuse_as(x, 500, NULL, "the answer could not be put together");
    if (!failed(&x->err))
        set_json(transfer_of(x), status, value);
    let_go(transfer_of(x), value);
}

void answer_error(exchange *x) {
    transfer *t = transfer_of(x);
    free(t->unsent.bytes);
    t->unsent = (byte_list){0};
    t->more = NULL;
    json_t *value = (x->route && x->route->shape ? x->route->shape : openai_error)(x);
    set_json(t, error_status(x), value);
    let_go(t, value);
}

void answer_bytes(exchange *x, int status, const char *type, void *bytes, size_t size) {
    transfer *t = transfer_of(x);
    t->status = status;
    t->type = type;
    t->unsent = (byte_list){bytes, size, size, size > 0 && !bytes};
}

void answer_events(exchange *x, stream_function *more, void *context) {
    transfer *t = transfer_of(x);
    t->status = 200;
    t->type = "text/event-stream";
    t->more = more;
    t->more_context = context;
}

static void begin_event(transfer *t, const char *name) {
    if (name)
        bytes_print(&t->unsent, "event: %s\n", name);
    bytes_print(&t->unsent, "data: ");
}

void send_event(exchange *x, const char *name, json_t *data) {
    transfer *t = transfer_of(x);
    begin_event(t, name);
    write_with_attachments(t, data);
    bytes_print(&t->unsent, "\n\n");
    let_go(t, data);
}

void send_event_text(exchange *x, const char *name, const char *data) {
    begin_event(transfer_of(x), name);
    bytes_print(&transfer_of(x)->unsent, "%s\n\n", data);
}
