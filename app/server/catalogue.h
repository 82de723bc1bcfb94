// The models that a server offers. The list does not change while it runs.
#pragma once

#include "fields.h"

typedef struct {
    const char *name;
    const char *path; // of a language model or of the diffusion model
    const char *description;
    uint64_t bytes; // of that file
    bool is_language_model;
    settings flags;   // the server's, with this model's files
    bool lacks_files; // which are looked for in the folder when it is opened

    // Of a picture model, once it is open
    bool takes_references;
    pumice_image_request usual; // with all that the flags leave unset filled in

    // NULL until it is first opened, and then it stays. Only the worker may use a language model.
    pumice_image_model *_Atomic drawer;
    pumice_language_model *_Atomic talker;
    struct text_model *text; // for the routes of chats to keep what they like
} served_model;

void catalogue_create(server *s, pumice_error *err);
void catalogue_free(server *s);

served_model *catalogue_at(const server *s, size_t index); // NULL past the last

served_model *model_named(const server *s, const char *name); // NULL if there is none

// Whether the path is one of its files, or lies in one of its folders.
bool uses_file(const served_model *m, const char *path);

// The one for requests that name none; NULL if there is none of the kind.
served_model *usual_model(const server *s, bool is_language_model);
void set_usual_model(server *s, served_model *model);

// The model that a request's field asks for; NULL with the error set if there is none.
served_model *find_model(field name, bool is_language_model);

// On the worker: opens it, unless it is open.
void open_served_model(server *s, served_model *model, pumice_error *err);

// The same from a route. A failure is a 500. `model` may be NULL once the error is set.
void need_model(exchange *x, served_model *model);
