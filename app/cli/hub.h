// Hugging Face's "resolve" addresses, at HF_ENDPOINT and with HF_TOKEN.
#pragma once

#include "sets.h"

enum { SHA256_DIGITS = 64 };

typedef struct {
    uint64_t size;
    char sha256[SHA256_DIGITS + 1]; // in lower case
} hub_facts;

hub_facts hub_describe(const set_file *file, pumice_error *err);

// Brings the file open at `descriptor` up to `size` bytes, keeping what it holds if the server can
// resume. Shows a progress bar.
void hub_fetch(const set_file *file, uint64_t size, int descriptor, pumice_error *err);
