// Each fuzz_NAME.c is a libFuzzer target, which defines these two functions. It runs in a folder of
// its own, and may make its seeds with tests/weights/drafts.h.
#pragma once

#include "../weights/drafts.h"

void add_seeds(void);
void try_input(const uint8_t *bytes, size_t size);

void add_seed(buffer contents);
void add_text_seeds(const char *const *texts, size_t count);

// Returns the path of a file that holds these bytes.
const char *as_file(const void *bytes, size_t size);

// A promise of the library that is broken is a finding.
#define REQUIRE(condition) ((condition) ? (void)0 : report_broken(#condition, __FILE__, __LINE__))
_Noreturn void report_broken(const char *condition, const char *file, int line);

// GGUF's kinds of value. The caller puts an array's items into the buffer.
enum { KIND_INT32 = 5, KIND_FLOAT = 6, KIND_STRING = 8, KIND_ARRAY = 9 };
buffer *add_array(draft *d, const char *key, uint32_t kind, size_t count);

// Opens a model file, and uses everything that it offers.
void use_checkpoint(const char *path);

void use_network(const network *net);

// Adds a seed for each architecture and naming.
void add_network_seeds(buffer (*write)(const draft *d));
