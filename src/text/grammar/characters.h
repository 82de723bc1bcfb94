// Sets of Unicode characters, and the tracks that spell one of them.
#pragma once

#include "text/grammar/grammar.h"

enum { LAST_CHARACTER = 0x10FFFF };

typedef struct {
    int32_t low, high;
} character_range;

// A zeroed one is empty; release it with free() on its items.
typedef LIST(character_range) character_set;

void characters_add(character_set *set, int32_t low, int32_t high, error *err);
void characters_invert(character_set *set, error *err);

// In UTF-8, or as in a JSON string if `is_quoted`, and then DONE. NUL is never spelled.
track track_character(grammar *g, const character_set *set, bool is_quoted);
