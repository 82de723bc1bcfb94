#include "text/grammar/grammar.h"

#include <stdlib.h>

static void fail_for_size(grammar *g) {
    fail(g->err, "it is too large: holding it takes more than %d states", MAX_TRACKS);
}

static track add(grammar *g, track_piece piece) {
    if (g->pieces.count >= MAX_TRACKS)
        fail_for_size(g);
    track_piece *added = failed(g->err) ? NULL : LIST_ADD(&g->pieces, g->err);
    if (!added)
        return NOWHERE;
    *added = piece;
    return (track)g->pieces.count - 1;
}

grammar *grammar_create(error *err) {
    grammar *g = NEW(grammar, 1, err);
    if (!g)
        return NULL;
    g->err = err;
    track_open(g);
    add(g, (track_piece){.kind = TRACK_DONE});
    return g;
}

void grammar_free(grammar *g) {
    if (g)
        free(g->pieces.items);
    free(g);
}

track track_bytes(grammar *g, int low, int high, track next) {
    if (!next || low > high)
        return NOWHERE;
    return add(g, (track_piece){TRACK_BYTES, (uint8_t)low, (uint8_t)high, .next = next});
}

track track_text(grammar *g, text_span text, track next) {
    for (size_t i = text.length; next && i-- > 0;)
        next = track_bytes(g, (uint8_t)text.bytes[i], (uint8_t)text.bytes[i], next);
    return next;
}

track track_either(grammar *g, track one, track other) {
    return !one ? other : !other ? one : track_join(g, track_open(g), one, other);
}

track track_call(grammar *g, track called, track next) {
    return called && next ? add(g, (track_piece){TRACK_CALL, .next = next, .other = called})
                          : NOWHERE;
}

track track_open(grammar *g) {
    return add(g, (track_piece){.kind = TRACK_FORK});
}

track track_join(grammar *g, track opened, track one, track other) {
    if (opened)
        g->pieces.items[opened] = (track_piece){TRACK_FORK, .next = one, .other = other};
    return opened;
}

track track_loop(grammar *g, track called, track next) {
    track again = track_open(g);
    return track_join(g, again, track_call(g, called, again), next);
}

typedef struct {
    const text_exit *exits;
    int count;
    track otherwise, plain, after_bracket;
} marker_search;

// `seen` is the start of a marker.
static track search_from(grammar *g, const marker_search *search, text_span seen) {
    track ways[256];
    for (int byte = 0; byte < 256; byte++)
        ways[byte] = byte == '<' ? search->after_bracket : search->plain;
    for (const text_exit *e = search->exits; seen.length && e < search->exits + search->count;
         e++) {
        if (!span_starts_with(span_of(e->marker), seen))
            continue;
        text_span longer = {e->marker, seen.length + 1};
        ways[(uint8_t)e->marker[seen.length]] =
            e->marker[longer.length] ? search_from(g, search, longer) : e->next;
    }
    track any = search->otherwise;
    for (int low = 0, high = 0; high < 256; high++)
        if (high == 255 || ways[high + 1] != ways[low]) {
            any = track_either(g, any, track_bytes(g, low, high, ways[low]));
            low = high + 1;
        }
    return any;
}

track track_until(grammar *g, const text_exit *exits, int count, track otherwise) {
    marker_search search = {exits, count, otherwise, track_open(g), track_open(g)};
    track_join(g, search.after_bracket, search_from(g, &search, span_of("<")), NOWHERE);
    return track_join(g, search.plain, search_from(g, &search, span_of("")), NOWHERE);
}

typedef struct {
    track original, copy;
    int calls;
} counted_track;

typedef struct {
    track oldest, next;
    int least, most, width;
    track *copies; // by the number of calls, then by the original
    LIST(counted_track) waiting;
} counting;

static track copy_at(grammar *g, counting *c, track original, int calls) {
    if (!original || (c->most >= 0 && calls > c->most))
        return NOWHERE;
    if (original == DONE)
        return calls >= c->least ? c->next : NOWHERE;
    calls = c->most < 0 ? MIN(calls, c->least) : calls;
    track *copy = &c->copies[calls * c->width + original - c->oldest];
    counted_track *task = *copy ? NULL : LIST_ADD(&c->waiting, g->err);
    if (task) {
        *copy = track_open(g);
        *task = (counted_track){original, *copy, calls};
    }
    return *copy;
}

track track_counted(grammar *g, track start, track oldest, int least, int most, track next) {
    counting c = {oldest, next, least, most, .width = (int)g->pieces.count - oldest};
    int64_t size = ((int64_t)MAX(least, most) + 1) * c.width;
    if (size > 8 * MAX_TRACKS)
        fail_for_size(g);
    c.copies = NEW(track, (size_t)size, g->err);
    track first = c.copies ? copy_at(g, &c, start, 0) : NOWHERE;
    while (c.copies && c.waiting.count && !failed(g->err)) {
        counted_track task = c.waiting.items[--c.waiting.count];
        track_piece piece = g->pieces.items[task.original];
        bool is_call = piece.kind == TRACK_CALL;
        piece.next = copy_at(g, &c, piece.next, task.calls + is_call);
        piece.other = is_call ? piece.other : copy_at(g, &c, piece.other, task.calls);
        g->pieces.items[task.copy] = piece;
    }
    free(c.copies);
    free(c.waiting.items);
    return first;
}

static bool leads_on(const track_piece *pieces, track_piece piece) {
    bool next = pieces[piece.next].is_live, other = pieces[piece.other].is_live;
    return piece.kind == TRACK_CALL ? next && other : next || other;
}

// Life spreads backwards from DONE, so that a text is never led into a dead end. Way 2t is the
// `next` of track t, and way 2t + 1 its `other`.
bool grammar_finish(grammar *g, track start) {
    size_t count = g->pieces.count, waiting = 0;
    track_piece *pieces = g->pieces.items;
    int32_t *memory = NEW(int32_t, 4 * count, g->err);
    g->err = NULL;
    if (!memory)
        return false;
    int32_t *last_way_in = memory, *earlier_way_in = memory + count, *fresh = memory + 3 * count;
    for (int32_t way = 2 * DONE; way < 2 * (int32_t)count; way++) {
        track target = way % 2 ? pieces[way / 2].other : pieces[way / 2].next;
        earlier_way_in[way] = last_way_in[target];
        last_way_in[target] = way;
    }
    pieces[DONE].is_live = true;
    fresh[waiting++] = DONE;
    while (waiting)
        for (int32_t way = last_way_in[fresh[--waiting]]; way; way = earlier_way_in[way])
            if (!pieces[way / 2].is_live && leads_on(pieces, pieces[way / 2])) {
                pieces[way / 2].is_live = true;
                fresh[waiting++] = way / 2;
            }
    free(memory);
    g->start = start;
    return pieces[start].is_live;
}
