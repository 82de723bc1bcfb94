// Hugging Face's "resolve" addresses, at HF_ENDPOINT and with HF_TOKEN.
#pragma once

#include "sets.h"

enum { SHA256_DIGITS = 64, GIT_DIGITS = 40 };

typedef struct {
    uint64_t size;
    // In lower case: its SHA-256 or, for a JSON file that git holds itself, its id there.
    char checksum[SHA256_DIGITS + 1];
} hub_facts;

hub_facts hub_describe(const set_file *file, pumice_error *err);

// Brings the file open at `descriptor` up to `size` bytes, keeping what it holds if the server can
// resume. Shows a progress bar.
void hub_fetch(const set_file *file, uint64_t size, int descriptor, pumice_error *err);
