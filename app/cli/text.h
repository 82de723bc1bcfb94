#pragma once

#include <jansson.h>
#include <stdio.h>

#include "common.h"

// Reads a file as any editor or shell saves it: UTF-8 or UTF-16 by its byte order mark, with
// either line end. Returns UTF-8 of at most `limit` bytes with no line end after the last line.
// Release with free().
char *read_text_file(const char *path, size_t limit, pumice_error *err);
char *read_text_stream(FILE *stream, const char *name, size_t limit, pumice_error *err);

bool is_utf8(const char *text);

// A name need not be UTF-8, but JSON must. In one that is not, all but ASCII becomes '?'.
json_t *any_text(const char *name);

// The items of a list with commas between them.
int count_items(const char *list);
file_path item_at(const char *list, int index);

// Skips spaces and returns the length of the word that follows; 0 at the end.
size_t next_word(const char **text);

// Whether it is one of the words, which are separated by spaces.
bool is_among(const char *word, const char *words);
