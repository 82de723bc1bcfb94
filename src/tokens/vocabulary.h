// Token ids by their spelling. Files spell each byte as one printable character, as GPT-2 did.
#pragma once

#include "weights/checkpoint.h"

typedef struct vocabulary vocabulary;

// Room for `capacity` tokens.
vocabulary *vocabulary_create(size_t capacity, error *err);
void vocabulary_free(vocabulary *v);

// Copies the spelling. If it is there already, the first id stays.
void vocabulary_add(vocabulary *v, text_span spelling, int32_t id, error *err);

// The id of the token spelled `head` then `tail`, or -1.
int32_t vocabulary_find(const vocabulary *v, text_span head, text_span tail);

// Bytes that spell themselves.
bool is_printable_byte(int byte);

// Writes at most two bytes for each of `text`, and returns that spelling.
text_span spell_bytes(text_span text, char *spelling);

// The reverse, which is never longer. A character that spells no byte stands for itself.
text_span unspell_bytes(text_span spelling, char *bytes);
