#include "image/codec_deflate.h"

#include <stdlib.h>
#include <string.h>

// Four codes and the bits left over from a byte fit one word.
enum { SYMBOLS = 257, END_OF_BLOCK = 256, LONGEST_CODE = 14 };

typedef struct {
    uint32_t weight;
    int symbol, parent;
} node;

static int by_weight(const void *first, const void *second) {
    const node *a = first, *b = second;
    return a->weight != b->weight ? (a->weight < b->weight ? -1 : 1) : a->symbol - b->symbol;
}

// Huffman's, with no weight below `least`. Returns the longest.
static int find_lengths(const uint32_t *counts, uint32_t least, uint8_t *lengths) {
    enum { NODES = 2 * SYMBOLS - 1 };
    node nodes[NODES];
    for (int i = 0; i < SYMBOLS; i++)
        nodes[i] = (node){MAX(counts[i], least), i, 0};
    qsort(nodes, SYMBOLS, sizeof *nodes, by_weight);
    // Joined nodes come in the order of their weights too.
    for (int leaf = 0, joined = SYMBOLS, next = SYMBOLS; next < NODES; next++) {
        nodes[next] = (node){0};
        for (int side = 0; side < 2; side++) {
            bool is_leaf =
                leaf < SYMBOLS && (joined == next || nodes[leaf].weight <= nodes[joined].weight);
            node *child = &nodes[is_leaf ? leaf++ : joined++];
            child->parent = next;
            nodes[next].weight += child->weight;
        }
    }
    uint8_t depths[NODES] = {0};
    for (int i = NODES - 2; i >= 0; i--)
        depths[i] = depths[nodes[i].parent] + 1;
    int longest = 0;
    for (int i = 0; i < SYMBOLS; i++) {
        lengths[nodes[i].symbol] = depths[i];
        longest = MAX(longest, depths[i]);
    }
    return longest;
}

// Every symbol gets a code, so a sample is enough. Its stride meets each channel of a pixel.
static void choose_lengths(const uint8_t *bytes, size_t size, uint8_t *lengths) {
    enum { STRIDE = 7 };
    uint32_t counts[SYMBOLS] = {0};
    for (size_t i = 0; i < size; i += STRIDE)
        counts[bytes[i]]++;
    uint32_t least = (uint32_t)(size / STRIDE >> LONGEST_CODE) + 1;
    while (find_lengths(counts, least, lengths) > LONGEST_CODE)
        least *= 2;
}

// A code is sent from its highest bit, and all else from the lowest.
static uint16_t reversed(unsigned code, int length) {
    unsigned turned = 0;
    for (int bit = 0; bit < length; bit++)
        turned |= (code >> bit & 1) << (length - 1 - bit);
    return (uint16_t)turned;
}

static void assign_codes(const uint8_t *lengths, uint16_t *codes) {
    unsigned next = 0;
    for (int length = 1; length <= LONGEST_CODE; length++, next *= 2)
        for (int i = 0; i < SYMBOLS; i++)
            if (lengths[i] == length)
                codes[i] = reversed(next++, length);
}

typedef struct {
    uint8_t *to;
    uint64_t bits;
    unsigned count;
} bit_writer;

static inline void put(bit_writer *w, uint64_t bits, unsigned count) {
    w->bits |= bits << w->count;
    w->count += count;
    memcpy(w->to, &w->bits, sizeof w->bits);
    w->to += w->count / 8;
    w->bits >>= w->count & ~7U;
    w->count &= 7;
}

// The lengths go as plain numbers of four bits. There are two distances, which nothing uses, since
// some decoders want a whole code.
static bit_writer put_header(bit_writer w, const uint8_t *lengths) {
    enum { DYNAMIC_CODES = 2, LENGTH_SYMBOLS = 19, REPEAT_SYMBOLS = 3, DISTANCES = 2 };
    put(&w, DYNAMIC_CODES << 1, 3);
    put(&w, SYMBOLS - 257, 5);
    put(&w, DISTANCES - 1, 5);
    put(&w, LENGTH_SYMBOLS - 4, 4);
    for (int i = 0; i < LENGTH_SYMBOLS; i++)
        put(&w, i < REPEAT_SYMBOLS ? 0 : 4, 3);
    for (int i = 0; i < SYMBOLS + DISTANCES; i++)
        put(&w, reversed(i < SYMBOLS ? lengths[i] : 1, 4), 4);
    return w;
}

size_t deflate_bound(size_t size) {
    return (size + 7) / 8 * LONGEST_CODE + 256;
}

uint8_t *deflate_literals(const uint8_t *from, size_t size, bool is_last, uint8_t *to) {
    uint8_t lengths[SYMBOLS];
    uint16_t codes[SYMBOLS] = {0};
    choose_lengths(from, size, lengths);
    assign_codes(lengths, codes);
    bit_writer w = put_header((bit_writer){to, 0, 0}, lengths);
    for (; size >= 4; size -= 4, from += 4) {
        unsigned a = from[0], b = from[1], c = from[2], d = from[3];
        uint64_t first = codes[a] | (uint64_t)codes[b] << lengths[a];
        uint64_t second = codes[c] | (uint64_t)codes[d] << lengths[c];
        unsigned first_length = lengths[a] + lengths[b];
        put(&w, first | second << first_length, first_length + lengths[c] + lengths[d]);
    }
    for (; size > 0; size--, from++)
        put(&w, codes[*from], lengths[*from]);
    put(&w, codes[END_OF_BLOCK], lengths[END_OF_BLOCK]);

    // An empty stored block, which starts its length on a whole byte.
    put(&w, is_last, 3);
    put(&w, 0, (8 - w.count) % 8);
    put(&w, 0xFFFF0000, 32);
    return w.to;
}
