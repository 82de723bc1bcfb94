// One request and its answer. A route reads the request, and then gives one answer or sets the
// error, which is then the answer. The first error sticks.
#pragma once

#include <jansson.h>

#include "server.h"

typedef struct exchange exchange;

typedef void route_function(exchange *x);

// The body of an error's answer, from the exchange's error, status, type and field.
typedef json_t *error_shape(const exchange *x);
error_shape openai_error, plain_error;

typedef struct {
    const char *method; // a GET also answers HEAD
    const char *path;   // one * in it stands for any text
    route_function *run;
    error_shape *shape; // NULL for OpenAI's
    bool needs_no_key;
    bool takes_form; // multipart, as well as JSON
} route;

typedef struct {
    char name[80];
    const char *bytes;
    size_t size;
} upload;

enum { MAX_FIELD_NAME = 128 };

struct exchange {
    server *server;
    const route *route;
    char wildcard[256]; // what the route's * stands for
    json_t *body;       // an object; of a form, its texts
    upload *uploads;    // of a form, its files
    int upload_count;
    claim held;

    pumice_error err;
    int status;                 // of the error; 0 is 400, or 503 if memory ran out
    const char *error_type;     // NULL follows from the status
    char field[MAX_FIELD_NAME]; // that is at fault; may be empty
};

// Sets the error with its status. `type` may be NULL.
PRINTF_LIKE(4) void refuse_as(exchange *x, int status, const char *type, const char *format, ...);

int error_status(const exchange *x);
const char *error_type(const exchange *x); // "invalid_request_error", "server_error", ...

// NULL if the request has none.
const char *request_header(const exchange *x, const char *name);
const char *request_argument(const exchange *x, const char *name); // after the ?

// Takes a place in the queue until the exchange ends, or refuses with 429.
void take_place(exchange *x);

// Likewise takes room for an input of this size.
void take_bytes(exchange *x, size_t size);

// Has `release` called, without the lock, once the exchange ends in whatever way. At most once.
void at_end(exchange *x, void (*release)(void *context), void *context);

// With the server's lock held: waits a moment for `changed`. Returns false, with the error set, if
// the client has hung up or the server is stopping. Call it in a loop.
bool await_change(exchange *x, pthread_cond_t *changed);

// These take over their value or bytes, and send nothing if the error is set.
void answer_json(exchange *x, int status, json_t *value);
void answer_bytes(exchange *x, int status, const char *type, void *bytes, size_t size);

// A value for answer_json or send_event that stands for these bytes in base64, which then pass
// through no JSON string. They must last until that call.
json_t *base64_value(exchange *x, const void *bytes, size_t size);

// Answers with server-sent events. After the route has returned, `more` is called on the same
// thread until it returns false or the client hangs up. It may wait. An error that it sets is not
// sent: it is for `more` to report.
typedef bool stream_function(exchange *x, void *context);
void answer_events(exchange *x, stream_function *more, void *context);

// `name` may be NULL. The first takes over its value, and the second sends one line as it is.
void send_event(exchange *x, const char *name, json_t *data);
void send_event_text(exchange *x, const char *name, const char *data);
