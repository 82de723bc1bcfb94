#include "tokens/unigram.h"

#include <stdlib.h>

#include "tokens/unicode.h"

// Hugging Face looks a cluster up as a whole only up to this many bytes.
enum { LONGEST_MAPPED_CLUSTER = 5 };

// How far below the rarest piece an unknown character scores.
static const double UNKNOWN_PENALTY = 10;

// A unit of a double array, as the Darts library lays it out.
typedef struct {
    uint32_t label, children, value;
    bool ends_key;
} trie_unit;

static uint32_t read_u32(const uint8_t *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static trie_unit unit_at(const uint8_t *map, uint32_t index) {
    uint32_t bits = read_u32(map + (1 + (size_t)index) * sizeof bits);
    return (trie_unit){.label = bits & 0x800000FF,
                       .children = index ^ (bits >> 10 << (bits & 0x200 ? 8 : 0)),
                       .value = bits & 0x7FFFFFFF,
                       .ends_key = bits & 0x100};
}

// The replacement for the shortest key that `text` starts with, or NULL.
static const char *replacement_of(const uint8_t *map, text_span text) {
    const char *replacements = (const char *)map + sizeof(uint32_t) + read_u32(map);
    trie_unit unit = unit_at(map, 0);
    for (size_t i = 0; i < text.length && text.bytes[i]; i++) {
        uint8_t byte = (uint8_t)text.bytes[i];
        unit = unit_at(map, unit.children ^ byte);
        if (unit.label != byte)
            return NULL;
        if (unit.ends_key)
            return replacements + unit_at(map, unit.children).value;
    }
    return NULL;
}

static void add_cluster(const uint8_t *map, text_span cluster, text_buffer *result, error *err) {
    const char *whole =
        cluster.length <= LONGEST_MAPPED_CLUSTER ? replacement_of(map, cluster) : NULL;
    if (whole) {
        buffer_add(result, span_of(whole), err);
        return;
    }
    while (cluster.length) {
        text_span character = span_between(cluster, 0, character_length(cluster.bytes[0]));
        const char *replacement = replacement_of(map, character);
        buffer_add(result, replacement ? span_of(replacement) : character, err);
        cluster = span_from(cluster, character.length);
    }
}

text_span unigram_normalize(const unigram_model *model, text_span text, arena *pool, error *err) {
    text_buffer result = {0};
    while (text.length && !failed(err)) {
        size_t length = cluster_length(text);
        add_cluster(model->character_map, span_between(text, 0, length), &result, err);
        text = span_from(text, length);
    }
    const char *bytes = arena_text(pool, buffer_text(&result).bytes, result.count, err);
    free(result.items);
    return (text_span){bytes, bytes ? result.count : 0};
}

// The best way to cut the bytes before some place.
typedef struct {
    double score;
    uint32_t last_length; // of its last piece; 0 until there is a way
    int32_t last_id;
} best_cut;

static void offer_piece(best_cut *from, size_t length, int32_t id, double score) {
    best_cut *to = from + length;
    if (!to->last_length || from->score + score > to->score)
        *to = (best_cut){from->score + score, (uint32_t)length, id};
}

static void offer_pieces(const unigram_model *model, const vocabulary *pieces, text_span rest,
                         best_cut *from) {
    size_t first_length = character_length(rest.bytes[0]);
    for (size_t length = 0; length < MIN(rest.length, model->longest_piece);) {
        length += character_length(rest.bytes[length]);
        int32_t id = vocabulary_find(pieces, span_between(rest, 0, length), (text_span){0});
        if (id >= 0)
            offer_piece(from, length, id, model->scores[id]);
        else if (length == first_length)
            offer_piece(from, length, model->unknown_id, model->least_score - UNKNOWN_PENALTY);
    }
}

size_t unigram_cut(const unigram_model *model, const vocabulary *pieces, text_span word,
                   int32_t *ids, error *err) {
    best_cut *cuts = NEW(best_cut, word.length + 1, err);
    if (!cuts)
        return 0;
    for (size_t start = 0; start < word.length; start += character_length(word.bytes[start]))
        offer_pieces(model, pieces, span_from(word, start), &cuts[start]);

    // Backwards from the end. Unknown characters in a row are one token.
    size_t first = word.length;
    for (size_t end = word.length; end > 0; end -= cuts[end].last_length) {
        int32_t id = cuts[end].last_id;
        if (id != model->unknown_id || first == word.length || ids[first] != id)
            ids[--first] = id;
    }
    memmove(ids, ids + first, (word.length - first) * sizeof *ids);
    free(cuts);
    return word.length - first;
}
