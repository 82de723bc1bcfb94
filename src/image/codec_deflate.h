// Deflate (RFC 1951) with Huffman codes alone. Drawn pictures have no long repeats, so a search for
// them saves little, and zlib's coder takes several times as long even without one.
#pragma once

#include "base/common.h"

// The room that `size` bytes may need.
size_t deflate_bound(size_t size);

// Writes blocks that end on a whole byte, so that the results of several calls may be joined.
// Returns their end.
uint8_t *deflate_literals(const uint8_t *from, size_t size, bool is_last, uint8_t *to);
