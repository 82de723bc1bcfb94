// An exchange as the connection sees it. Routes do not include this.
#pragma once

#include <microhttpd.h>

#include "byte_list.h"
#include "exchange.h"

typedef struct {
    json_t *mark;
    const void *bytes;
    size_t size;
} attachment;

enum { MAX_ATTACHMENTS = 64 };

typedef struct {
    exchange x; // first, so that a route's pointer leads back here
    struct MHD_Connection *connection;
    byte_list received;
    size_t received_size; // with what was dropped
    const char *origin;   // of a page on another site that is allowed to read the answer
    char methods[32];     // that the path takes, if the request's is not one of them
    const char *policy;   // of content security, for a page; NULL forbids all

    int status; // of the answer; 0 until there is one
    const char *type;
    byte_list unsent;
    size_t sent; // of those
    attachment attachments[MAX_ATTACHMENTS];
    int attachment_count;
    stream_function *more; // NULL once a stream has ended
    void *more_context;
    void (*release)(void *context);
    void *release_context;
} transfer;

static inline transfer *transfer_of(const exchange *x) {
    return (transfer *)x;
}

bool has_hung_up(const exchange *x);

// Sets the exchange's route and wildcard, or its error.
void find_route(exchange *x, const char *method, const char *path);

// Turns what was received into the exchange's body and uploads.
void read_body(exchange *x);
void free_body(exchange *x);

// Makes the exchange's error its answer.
void answer_error(exchange *x);
