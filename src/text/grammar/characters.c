#include "text/grammar/characters.h"

#include <stdio.h>
#include <stdlib.h>

void characters_add(character_set *set, int32_t low, int32_t high, error *err) {
    character_range *added = low <= high ? LIST_ADD(set, err) : NULL;
    if (added)
        *added = (character_range){low, high};
}

static int compare_starts(const void *left, const void *right) {
    return ((const character_range *)left)->low - ((const character_range *)right)->low;
}

void characters_invert(character_set *set, error *err) {
    if (set->count)
        qsort(set->items, set->count, sizeof *set->items, compare_starts);
    character_set rest = {0};
    int32_t next = 0;
    for (size_t i = 0; i < set->count; i++) {
        characters_add(&rest, next, set->items[i].low - 1, err);
        next = MAX(next, set->items[i].high + 1);
    }
    characters_add(&rest, next, LAST_CHARACTER, err);
    free(set->items);
    *set = rest;
}

// The last character before the range must be cut, for each of its bytes to run through a range
// of its own; -1 if it need not be.
static int32_t cut_of(int32_t low, int32_t high) {
    for (int bits = 6; bits <= 18; bits += 6) {
        int32_t tail = (1 << bits) - 1;
        if (low >> bits != high >> bits && low & tail)
            return low | tail;
        if (low >> bits != high >> bits && (high & tail) != tail)
            return (high & ~tail) - 1;
    }
    return -1;
}

static track spell_range(grammar *g, int32_t low, int32_t high, int length) {
    static const int leads[] = {0, 0, 0xC0, 0xE0, 0xF0};
    if (low > high)
        return NOWHERE;
    int32_t cut = length > 1 ? cut_of(low, high) : -1;
    if (cut >= 0)
        return track_either(g, spell_range(g, low, cut, length),
                            spell_range(g, cut + 1, high, length));
    track next = DONE;
    for (int i = 1; i < length; i++, low >>= 6, high >>= 6)
        next = track_bytes(g, 0x80 | (low & 63), 0x80 | (high & 63), next);
    return track_bytes(g, leads[length] | low, leads[length] | high, next);
}

static track spell_escape(grammar *g, int32_t character) {
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *known = strchr(meanings, character);
    char text[16];
    snprintf(text, sizeof text, known ? "\\%c" : "\\u%04x",
             known ? letters[known - meanings] : character);
    return track_word(g, text, DONE);
}

track track_character(grammar *g, const character_set *set, bool is_quoted) {
    static const struct {
        int32_t low, high;
        int length;
        bool is_escaped;
    } zones[] = {
        {1, 0x1F, 1, true},         {' ', '!', 1, false},
        {'"', '"', 1, true},        {'#', '[', 1, false},
        {'\\', '\\', 1, true},      {']', 0x7F, 1, false},
        {0x80, 0x7FF, 2, false},    {0x800, 0xD7FF, 3, false},
        {0xE000, 0xFFFF, 3, false}, {0x10000, LAST_CHARACTER, 4, false},
    };
    track any = NOWHERE;
    for (size_t i = 0; i < set->count; i++)
        for (size_t z = 0; z < COUNT(zones); z++) {
            int32_t low = MAX(set->items[i].low, zones[z].low);
            int32_t high = MIN(set->items[i].high, zones[z].high);
            if (is_quoted && zones[z].is_escaped)
                for (; low <= high; low++)
                    any = track_either(g, any, spell_escape(g, low));
            else
                any = track_either(g, any, spell_range(g, low, high, zones[z].length));
        }
    return any;
}
