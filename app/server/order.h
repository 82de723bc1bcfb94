// From a request of any dialect to a job's order. Each function does nothing once the error is set,
// and then takes a job that is NULL.
#pragma once

#include "jobs.h"

// A picture in base64 or in a data URL. The job owns it; NULL if the field is absent or empty.
pumice_picture *read_picture(job *j, field f);

// The same from a file's bytes, which came in that field.
pumice_picture *read_picture_file(job *j, field f, const void *bytes, size_t size);

// The bytes that such a field stands for.
byte_list picture_bytes(field f);

// Counts the picture among the exchange's inputs; the caller frees it. Otherwise as in the library.
pumice_picture *decode_picture(field f, const void *bytes, size_t size, int64_t most_pixels,
                               char **parameters);

// One picture, or a list of one.
pumice_picture *read_only_picture(job *j, field f);

void add_reference(job *j, const pumice_picture *picture, field f);
void read_references(job *j, field list);

// All of stable-diffusion.cpp's JSON.
void read_native(job *j, field object);

// What the requests of A1111 and OpenAI have in common.
void read_flat(job *j, field body);

// Applies what the prompt holds, checks the limits, and fills in what is unset.
void complete_order(exchange *x, job *j);
