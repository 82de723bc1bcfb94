#include "image/prompt_memory.h"

#include <stdlib.h>
#include <string.h>

#define MOST_BYTES ((size_t)(256 * MIB))

typedef struct encoded_prompt {
    prompt key; // its text follows the states
    size_t count;
    float states[];
} encoded_prompt;

void prompt_memory_free(prompt_memory *memory) {
    for (int i = 0; memory && i < REMEMBERED_PROMPTS; i++)
        free(memory->latest[i]);
    free(memory);
}

static const char *text_of(const prompt *p) {
    return p->text ? p->text : "";
}

static bool is_same(const prompt *a, const prompt *b) {
    return a->is_literal == b->is_literal && a->is_negative == b->is_negative &&
           a->clip_skip == b->clip_skip && strcmp(text_of(a), text_of(b)) == 0;
}

static void put_first(prompt_memory *memory, int from, encoded_prompt *entry) {
    memmove(memory->latest + 1, memory->latest, (size_t)from * sizeof(encoded_prompt *));
    memory->latest[0] = entry;
}

bool prompt_recall(prompt_memory *memory, const prompt *p, float *states, size_t count) {
    for (int i = 0; memory && i < REMEMBERED_PROMPTS && memory->latest[i]; i++) {
        encoded_prompt *entry = memory->latest[i];
        if (entry->count == count && is_same(&entry->key, p)) {
            memcpy(states, entry->states, count * sizeof(float));
            put_first(memory, i, entry);
            return true;
        }
    }
    return false;
}

// It only saves time, so one that cannot be kept is no error.
void prompt_remember(prompt_memory *memory, const prompt *p, const float *states, size_t count) {
    error trouble = {0};
    size_t text_bytes = strlen(text_of(p)) + 1, state_bytes = count * sizeof(float);
    encoded_prompt *entry =
        memory ? allocate(1, sizeof *entry + state_bytes + text_bytes, &trouble) : NULL;
    if (!entry)
        return;
    *entry = (encoded_prompt){*p, count};
    memcpy(entry->states, states, state_bytes);
    entry->key.text = memcpy(entry->states + count, text_of(p), text_bytes);
    free(memory->latest[REMEMBERED_PROMPTS - 1]);
    put_first(memory, REMEMBERED_PROMPTS - 1, entry);

    size_t total = 0;
    for (int i = 0; i < REMEMBERED_PROMPTS && memory->latest[i]; i++) {
        total += memory->latest[i]->count * sizeof(float);
        if (total > MOST_BYTES) {
            free(memory->latest[i]);
            memory->latest[i] = NULL;
        }
    }
}
