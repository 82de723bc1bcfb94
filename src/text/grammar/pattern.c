#include "text/grammar/pattern.h"

#include <ctype.h>
#include <stdlib.h>

#include "text/grammar/characters.h"
#include "tokens/unicode.h"

enum { MAX_GROUP_DEPTH = 64, MAX_REPEATS = 100000, A_CLASS = -1 };

typedef struct term term;
struct term {
    enum { ONE_CHARACTER, BOTH, EITHER, REPEATED } kind;
    track character;
    const term *first, *second; // NULL is the empty text
    int least, most;            // a negative `most` is no limit
};

typedef struct {
    grammar *g;
    text_span rest;
    bool is_quoted;
    int depth;
    arena pool;
} reader;

static bool take(reader *r, const char *word) {
    bool is_there = span_starts_with(r->rest, span_of(word));
    r->rest = span_from(r->rest, is_there ? strlen(word) : 0);
    return is_there;
}

static bool comes_next(const reader *r, const char *bytes) {
    return r->rest.length && r->rest.bytes[0] && strchr(bytes, r->rest.bytes[0]);
}

static void refuse(reader *r, const char *what) {
    fail(r->g->err, "it has %s", what);
}

static const term *make(reader *r, term value) {
    term *made = ARENA_NEW(&r->pool, term, 1, r->g->err);
    if (made)
        *made = value;
    return made;
}

static int32_t take_character(reader *r) {
    if (!r->rest.length) {
        refuse(r, "an unfinished class or escape");
        return 0;
    }
    size_t length = character_length(r->rest.bytes[0]);
    int32_t character = (uint8_t)r->rest.bytes[0] & (length > 1 ? 0xFF >> (length + 1) : 0xFF);
    for (size_t i = 1; i < length; i++)
        character = character << 6 | (r->rest.bytes[i] & 63);
    r->rest = span_from(r->rest, length);
    return character;
}

static int32_t take_hex(reader *r, int digits) {
    char text[8] = {0};
    for (int i = 0; i < digits; i++) {
        if (!comes_next(r, "0123456789abcdefABCDEF"))
            refuse(r, "an escape without its hexadecimal digits");
        text[i] = (char)take_character(r);
    }
    return failed(r->g->err) ? 0 : (int32_t)strtol(text, NULL, 16);
}

// A class that is left out takes with it all that any dialect counts to it.
static void add_class(reader *r, character_set *set, int letter, bool is_left_out) {
    static const struct {
        char letter;
        bool is_disputed;
        character_range range;
    } members[] = {
        {'d', false, {'0', '9'}},
        {'d', true, {0x660, LAST_CHARACTER}},
        {'w', false, {'0', '9'}},
        {'w', false, {'A', 'Z'}},
        {'w', false, {'a', 'z'}},
        {'w', false, {'_', '_'}},
        {'w', true, {0xAA, LAST_CHARACTER}},
        {'s', false, {'\t', '\r'}},
        {'s', false, {' ', ' '}},
        {'s', true, {0x1C, 0x1F}},
        {'s', true, {0x85, 0xA0}},
        {'s', true, {0x1680, 0x1680}},
        {'s', true, {0x2000, 0x200A}},
        {'s', true, {0x2028, 0x202F}},
        {'s', true, {0x205F, 0x205F}},
        {'s', true, {0x3000, 0x3000}},
        {'s', true, {0xFEFF, 0xFEFF}},
    };
    character_set own = {0};
    bool is_inverse = letter < 'a';
    for (size_t i = 0; i < COUNT(members); i++)
        if (members[i].letter == (letter | 32) &&
            (!members[i].is_disputed || is_inverse != is_left_out))
            characters_add(&own, members[i].range.low, members[i].range.high, r->g->err);
    if (is_inverse)
        characters_invert(&own, r->g->err);
    for (size_t i = 0; i < own.count; i++)
        characters_add(set, own.items[i].low, own.items[i].high, r->g->err);
    free(own.items);
}

// Returns a character, or A_CLASS after adding that to the set.
static int32_t take_member(reader *r, character_set *set, bool is_left_out) {
    static const char letters[] = "fnrtv", meanings[] = "\f\n\r\t\v";
    if (!take(r, "\\"))
        return take_character(r);
    if (comes_next(r, "dDwWsS")) {
        add_class(r, set, take_character(r), is_left_out);
        return A_CLASS;
    }
    if (comes_next(r, letters))
        return meanings[strchr(letters, take_character(r)) - letters];
    if (comes_next(r, "xu"))
        return take_hex(r, take_character(r) == 'x' ? 2 : 4);
    int32_t character = take_character(r);
    if (character < 128 && isalnum(character))
        fail(r->g->err, "it has \\%c", character);
    return character;
}

static void take_class(reader *r, character_set *set) {
    bool is_inverse = take(r, "^");
    while (!take(r, "]") && !failed(r->g->err)) {
        int32_t low = take_member(r, set, is_inverse), high = low;
        if (low != A_CLASS && !span_starts_with(r->rest, span_of("-]")) && take(r, "-"))
            high = take_member(r, set, is_inverse);
        if (high < low)
            refuse(r, "a range that is out of order");
        if (low != A_CLASS)
            characters_add(set, low, high, r->g->err);
    }
    if (is_inverse)
        characters_invert(set, r->g->err);
}

static const term *one_of(reader *r, character_set *set) {
    term one = {ONE_CHARACTER, .character = track_character(r->g, set, r->is_quoted)};
    free(set->items);
    return make(r, one);
}

static const term *take_choices(reader *r);

static const term *take_group(reader *r) {
    bool looks_behind =
        span_starts_with(r->rest, span_of("?<=")) || span_starts_with(r->rest, span_of("?<!"));
    if (!looks_behind && (take(r, "?<") || take(r, "?P<")))
        r->rest = span_from(r->rest, MIN(span_find(r->rest, span_of(">")) + 1, r->rest.length));
    else if (!take(r, "?:") && comes_next(r, "?"))
        refuse(r, "a lookahead, a lookbehind or a flag");
    if (++r->depth > MAX_GROUP_DEPTH)
        refuse(r, "groups that nest too deep");
    const term *inside = failed(r->g->err) ? NULL : take_choices(r);
    r->depth--;
    if (!take(r, ")"))
        refuse(r, "a group that is not closed");
    return inside;
}

static const term *take_atom(reader *r) {
    character_set set = {0};
    if (take(r, "("))
        return take_group(r);
    if (comes_next(r, "^$"))
        refuse(r, "an anchor that is not at one of its ends");
    if (comes_next(r, "*+?"))
        refuse(r, "a repeat of nothing");
    if (take(r, "[")) {
        take_class(r, &set);
    } else if (take(r, ".")) {
        characters_add(&set, '\n', '\n', r->g->err);
        characters_add(&set, '\r', '\r', r->g->err);
        characters_add(&set, 0x2028, 0x2029, r->g->err);
        characters_invert(&set, r->g->err);
    } else {
        int32_t character = take_member(r, &set, false);
        if (character != A_CLASS)
            characters_add(&set, character, character, r->g->err);
    }
    return one_of(r, &set);
}

static int take_count(reader *r) {
    int count = -1;
    while (comes_next(r, "0123456789")) {
        count = MAX(count, 0) * 10 + take_character(r) - '0';
        count = MIN(count, MAX_REPEATS + 1);
    }
    return count;
}

// A brace that starts no count is a character.
static bool take_counts(reader *r, term *repeat) {
    text_span before = r->rest;
    if (!take(r, "{"))
        return false;
    repeat->least = take_count(r);
    bool has_comma = take(r, ",");
    repeat->most = has_comma ? take_count(r) : repeat->least;
    if (!take(r, "}") || (repeat->least < 0 && !has_comma)) {
        r->rest = before;
        return false;
    }
    if (repeat->least < 0 || (repeat->most >= 0 && repeat->most < repeat->least) ||
        MAX(repeat->least, repeat->most) > MAX_REPEATS)
        refuse(r, "a count that is incomplete, out of order or too large");
    return true;
}

static const term *take_repeated(reader *r) {
    term repeat = {REPEATED, .first = take_atom(r)};
    if (comes_next(r, "*+?")) {
        int32_t sign = take_character(r);
        repeat.least = sign == '+';
        repeat.most = sign == '?' ? 1 : -1;
    } else if (!take_counts(r, &repeat)) {
        return repeat.first;
    }
    take(r, "?");
    return make(r, repeat);
}

// What surrounds a match that has no anchor.
static const term *surroundings(reader *r) {
    character_set all = {0};
    if (!r->is_quoted || r->depth)
        return NULL;
    characters_invert(&all, r->g->err);
    return make(r, (term){REPEATED, .first = one_of(r, &all), .most = -1});
}

static bool take_last_anchor(reader *r) {
    bool is_last = span_equals(r->rest, "$") || span_starts_with(r->rest, span_of("$|"));
    return !r->depth && is_last && take(r, "$");
}

static const term *take_sequence(reader *r) {
    const term *all = !r->depth && take(r, "^") ? NULL : surroundings(r);
    while (r->rest.length && !comes_next(r, "|)") && !failed(r->g->err)) {
        if (take_last_anchor(r))
            return all;
        all = make(r, (term){BOTH, .first = all, .second = take_repeated(r)});
    }
    return make(r, (term){BOTH, .first = all, .second = surroundings(r)});
}

static const term *take_choices(reader *r) {
    const term *any = take_sequence(r);
    while (take(r, "|") && !failed(r->g->err))
        any = make(r, (term){EITHER, .first = any, .second = take_sequence(r)});
    return any;
}

static track lay(grammar *g, const term *t, track next);

static track lay_repeats(grammar *g, const term *t, track next) {
    track rest = next;
    if (t->most < 0) {
        rest = track_open(g);
        track_join(g, rest, lay(g, t->first, rest), next);
    }
    for (int i = t->least; i < t->most && !failed(g->err); i++)
        rest = track_either(g, lay(g, t->first, rest), next);
    for (int i = 0; i < t->least && !failed(g->err); i++)
        rest = lay(g, t->first, rest);
    return rest;
}

// Even a term that is empty or impossible takes a track, so the limit on those bounds the work.
static track lay(grammar *g, const term *t, track next) {
    track laid = next;
    if (failed(g->err))
        return NOWHERE;
    if (t && t->kind == BOTH)
        return lay(g, t->first, lay(g, t->second, next));
    if (t && t->kind == EITHER)
        return track_either(g, lay(g, t->first, next), lay(g, t->second, next));
    if (t)
        laid = t->kind == REPEATED ? lay_repeats(g, t, next) : track_call(g, t->character, next);
    return laid && laid != next ? laid : track_join(g, track_open(g), laid, NOWHERE);
}

static track compile(grammar *g, text_span pattern, bool is_quoted, track next) {
    reader r = {g, pattern, .is_quoted = is_quoted};
    if (pattern.length > MAX_PATTERN_BYTES)
        fail(g->err, "it is longer than %d bytes", MAX_PATTERN_BYTES);
    const term *whole = take_choices(&r);
    if (r.rest.length)
        refuse(&r, "a bracket that closes no group");
    track start = lay(g, whole, next);
    arena_free(&r.pool);
    return start;
}

track track_pattern(grammar *g, const char *pattern, track next) {
    return compile(g, span_of(pattern), false, next);
}

track track_quoted_pattern(grammar *g, text_span pattern) {
    return compile(g, pattern, true, DONE);
}
