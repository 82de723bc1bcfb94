// From a request's bytes to its JSON object, or to the texts and files of its form.
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "fields.h"
#include "transfer.h"

typedef struct {
    char name[sizeof((upload *)0)->name];
    bool is_file;
    byte_list content;
} part;

typedef struct {
    exchange *x;
    part parts[MAX_FORM_PARTS];
    int count;
} form;

static enum MHD_Result take_piece(void *context, enum MHD_ValueKind kind, const char *name,
                                  const char *file_name, const char *type, const char *encoding,
                                  const char *bytes, uint64_t offset, size_t size) {
    (void)kind, (void)encoding;
    form *f = context;
    if (!name)
        return MHD_NO;
    part *last = f->count ? &f->parts[f->count - 1] : NULL;
    // A part may begin with an empty piece.
    if (!last || (offset == 0 && (last->content.size || strcmp(last->name, name) != 0))) {
        if (f->count == MAX_FORM_PARTS) {
            refuse(&f->x->err, "the form has more than %d parts", MAX_FORM_PARTS);
            return MHD_NO;
        }
        last = &f->parts[f->count++];
        snprintf(last->name, sizeof last->name, "%s", name);
        last->is_file = file_name || (type && strncasecmp(type, "image/", 6) == 0);
    }
    bytes_add(&last->content, bytes, size);
    return must_have(last->content.has_failed ? NULL : last, &f->x->err) ? MHD_YES : MHD_NO;
}

static void keep_part(exchange *x, part *p) {
    if (p->is_file && !failed(&x->err)) {
        upload *file = &x->uploads[x->upload_count++];
        *file = (upload){.bytes = p->content.bytes, .size = p->content.size};
        memcpy(file->name, p->name, sizeof file->name);
        return;
    }
    if (!failed(&x->err) &&
        (strlen(p->content.bytes) != p->content.size ||
         json_object_set_new(x->body, p->name, json_string(p->content.bytes)) != 0))
        refuse_field(member(body_of(x), p->name), "is not text in UTF-8, and has no file name");
    free(p->content.bytes);
}

static void read_form(exchange *x, const byte_list *received) {
    form f = {.x = x};
    x->body = must_have(json_object(), &x->err);
    x->uploads = must_have(calloc(MAX_FORM_PARTS, sizeof *x->uploads), &x->err);
    struct MHD_PostProcessor *reader =
        MHD_create_post_processor(transfer_of(x)->connection, 1 << 16, take_piece, &f);
    bool is_read = reader && MHD_post_process(reader, received->bytes, received->size) == MHD_YES;
    if (!reader || MHD_destroy_post_processor(reader) != MHD_YES || !is_read)
        refuse(&x->err, "the body is not a whole multipart form with the boundary of Content-Type");
    for (int i = 0; i < f.count; i++)
        keep_part(x, &f.parts[i]);
}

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
        read_form(x, received);
    else
        refuse_as(x, 415, NULL, "the body must be JSON, not a form");
    free(received->bytes);
    *received = (byte_list){0};
}

void free_body(exchange *x) {
    free(transfer_of(x)->received.bytes);
    json_decref(x->body);
    for (int i = 0; i < x->upload_count; i++)
        free(x->uploads[i].bytes);
    free(x->uploads);
}
