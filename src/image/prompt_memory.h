// The encodings of the last few prompts.
#pragma once

#include "models/model.h"

enum { REMEMBERED_PROMPTS = 16 };

// A zeroed one is empty.
typedef struct {
    struct encoded_prompt *latest[REMEMBERED_PROMPTS]; // first; then older ones, then NULL
} prompt_memory;

void prompt_memory_free(prompt_memory *memory);

// These take a NULL memory, and prompts without references.
bool prompt_recall(prompt_memory *memory, const prompt *p, float *states, size_t count);
void prompt_remember(prompt_memory *memory, const prompt *p, const float *states, size_t count);
