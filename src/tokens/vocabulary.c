#include "tokens/vocabulary.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

typedef struct {
    const char *bytes; // NULL marks an empty slot
    uint32_t length;
    int32_t id;
} entry;

// Open addressing, at most half full.
struct vocabulary {
    arena spellings;
    size_t slot_count;
    entry slots[];
};

vocabulary *vocabulary_create(size_t capacity, error *err) {
    size_t slot_count = 2 * capacity + 1;
    vocabulary *v = allocate(1, sizeof(vocabulary) + slot_count * sizeof(entry), err);
    if (v)
        v->slot_count = slot_count;
    return v;
}

void vocabulary_free(vocabulary *v) {
    if (v)
        arena_free(&v->spellings);
    free(v);
}

// FNV-1a.
static uint64_t hash_more(uint64_t hash, text_span text) {
    for (size_t i = 0; i < text.length; i++)
        hash = (hash ^ (uint8_t)text.bytes[i]) * 0x100000001B3;
    return hash;
}

static bool holds_at(const entry *e, size_t offset, text_span text) {
    return !text.length || memcmp(e->bytes + offset, text.bytes, text.length) == 0;
}

// The slot that holds the spelling, or the empty one where it belongs.
static size_t find_slot(const vocabulary *v, text_span head, text_span tail) {
    uint64_t hash = hash_more(hash_more(0xCBF29CE484222325, head), tail);
    for (size_t slot = hash % v->slot_count;; slot = (slot + 1) % v->slot_count) {
        const entry *e = &v->slots[slot];
        if (!e->bytes || (e->length == head.length + tail.length && holds_at(e, 0, head) &&
                          holds_at(e, head.length, tail)))
            return slot;
    }
}

void vocabulary_add(vocabulary *v, text_span spelling, int32_t id, error *err) {
    if (failed(err) || !spelling.length)
        return;
    entry *e = &v->slots[find_slot(v, spelling, (text_span){0})];
    if (!e->bytes)
        *e = (entry){arena_text(&v->spellings, spelling.bytes, spelling.length, err),
                     (uint32_t)spelling.length, id};
}

int32_t vocabulary_find(const vocabulary *v, text_span head, text_span tail) {
    const entry *e = &v->slots[find_slot(v, head, tail)];
    return e->bytes ? e->id : -1;
}

bool is_printable_byte(int byte) {
    return (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
}

// The other bytes take the characters from U+0100 on, in their order.
static int character_of(int byte) {
    if (is_printable_byte(byte))
        return byte;
    if (byte <= ' ')
        return 0x100 + byte;
    return byte == 0xAD ? 0x143 : 0x121 + byte - 0x7F;
}

text_span spell_bytes(text_span text, char *spelling) {
    size_t length = 0;
    for (size_t i = 0; i < text.length; i++) {
        int character = character_of((uint8_t)text.bytes[i]);
        if (character < 0x80) {
            spelling[length++] = (char)character;
        } else {
            spelling[length++] = (char)(0xC0 | character >> 6);
            spelling[length++] = (char)(0x80 | (character & 0x3F));
        }
    }
    return (text_span){spelling, length};
}

// -1 for a character that spells no byte.
static int byte_of(int character) {
    if (character < 0x100)
        return is_printable_byte(character) ? character : -1;
    if (character <= 0x120)
        return character - 0x100;
    if (character < 0x143)
        return character - 0x121 + 0x7F;
    return character == 0x143 ? 0xAD : -1;
}

text_span unspell_bytes(text_span spelling, char *bytes) {
    size_t length = 0;
    for (size_t i = 0; i < spelling.length; i++) {
        uint8_t lead = (uint8_t)spelling.bytes[i];
        bool is_pair = (lead & 0xE0) == 0xC0 && i + 1 < spelling.length;
        int byte = is_pair ? byte_of((lead & 0x1F) << 6 | (spelling.bytes[i + 1] & 0x3F)) : -1;
        bytes[length++] = (char)(byte < 0 ? lead : byte);
        i += byte >= 0;
    }
    return (text_span){bytes, length};
}
