// Between the table of options and the fields of requests.
#pragma once

#include "fields.h"

typedef enum {
    BY_NATIVE_NAME, // stable-diffusion.cpp's JSON
    BY_FLAT_NAME,   // A1111's, which OpenAI's routes take too
    BY_KEY,         // as a picture's metadata has them
} naming;

void read_options(field object, naming names, settings *chosen);

// The native JSON that asks for these settings.
json_t *native_options(const settings *chosen);

// The names that the library lists, each as `shape` makes it or else as it is.
json_t *name_list(const char *(*names)(size_t index), json_t *(*shape)(const char *name));
json_t *named_entry(const char *name); // {"name": name}
