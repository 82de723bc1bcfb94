// From a request's bytes to its JSON object, or to the texts and files of its form.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "fields.h"
#include "form.h"
#include "transfer.h"

void read_body(exchange *x) {
    byte_list *received = &transfer_of(x)->received;
    if (received->has_failed)
        refuse_as(x, 503, NULL, "there is no memory for the body");
    if (failed(&x->err))
        return;
    const char *type = request_header(x, "Content-Type");
    if (!received->size)
        x->body = must_have(json_object(), &x->err);
    else if (!type || strncasecmp(type, "multipart/form-data", strlen("multipart/form-data")) != 0)
        x->body = parse_object(x, "the body", received->bytes, received->size);
    else if (x->route->takes_form)
        read_form(x, type, received->bytes, received->size);
    else
        refuse_as(x, 415, NULL, "the body must be JSON, not a form");
    if (x->upload_count)
        return;
    free(received->bytes);
    *received = (byte_list){0};
}

void free_body(exchange *x) {
    free(transfer_of(x)->received.bytes);
    json_decref(x->body);
    free(x->uploads);
}
