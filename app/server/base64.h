// RFC 4648.
#pragma once

#include "byte_list.h"

void base64_encode(byte_list *to, const void *bytes, size_t size);

// Takes both alphabets, with or without padding, and skips white space. Returns whether all of the
// text was base64.
bool base64_decode(byte_list *to, const char *text, size_t length);
