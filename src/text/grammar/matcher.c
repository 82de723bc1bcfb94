#include "text/grammar/matcher.h"

#include <stdlib.h>

enum {
    MAX_CELLS = 1 << 21,
    MAX_WAYS = 1 << 14, // any further ones are dropped, which narrows the choice and no more
    MAX_MATCHES = 1 << 14,
    KEPT_MATCHES = 1 << 10,
    UNKNOWN = UINT16_MAX,
};

// Lists share their tails, and equal lists are one cell; 0 is the empty one. A way is a list of
// tracks: the present one, and those to go back to. A match is a list of ways.
typedef struct {
    int32_t head, tail;
    uint32_t visit;
    match known; // the match whose list this is, if there is one
} cell;

typedef struct {
    int32_t ways;
    bool may_end, may_go_on;
    match after[256];
} match_row;

struct matcher {
    const track_piece *pieces;
    error *err;
    LIST(cell) cells;
    int32_t *slots; // a hash table of the cells
    size_t slot_count;
    LIST(match_row) rows;
    LIST(int32_t) waiting;
    uint32_t visit;
    match now;
};

static int32_t *slot_of(const matcher *m, int32_t head, int32_t tail) {
    uint64_t hash = ((uint64_t)(uint32_t)head << 32 | (uint32_t)tail) * 0x9E3779B97F4A7C15;
    for (size_t i = hash >> 40;; i++) {
        int32_t *slot = &m->slots[i & (m->slot_count - 1)];
        if (!*slot || (m->cells.items[*slot].head == head && m->cells.items[*slot].tail == tail))
            return slot;
    }
}

static void require_room(matcher *m, bool has_room) {
    if (!has_room)
        fail(m->err, "the schema allows too many readings of this reply to follow them");
}

static void grow_slots(matcher *m) {
    require_room(m, m->cells.count < MAX_CELLS);
    size_t count = MAX(2 * m->slot_count, 1024);
    int32_t *slots = NEW(int32_t, count, m->err);
    if (!slots)
        return;
    free(m->slots);
    m->slots = slots;
    m->slot_count = count;
    for (size_t i = 1; i < m->cells.count; i++)
        *slot_of(m, m->cells.items[i].head, m->cells.items[i].tail) = (int32_t)i;
}

static int32_t list_of(matcher *m, int32_t head, int32_t tail) {
    if (2 * m->cells.count >= m->slot_count)
        grow_slots(m);
    if (failed(m->err))
        return 0;
    int32_t *slot = slot_of(m, head, tail);
    cell *added = *slot ? NULL : LIST_ADD(&m->cells, m->err);
    if (added) {
        *added = (cell){head, .tail = tail};
        *slot = (int32_t)m->cells.count - 1;
    }
    return *slot;
}

static void follow(matcher *m, track to, int32_t callers) {
    int32_t way = m->pieces[to].is_live ? list_of(m, to, callers) : 0;
    if (!way || m->cells.items[way].visit == m->visit)
        return;
    m->cells.items[way].visit = m->visit;
    int32_t *slot = LIST_ADD(&m->waiting, m->err);
    if (slot)
        *slot = way;
}

static match add_row(matcher *m, int32_t ways) {
    require_room(m, m->rows.count < MAX_MATCHES);
    match_row *row = failed(m->err) ? NULL : LIST_ADD(&m->rows, m->err);
    if (!row)
        return 0;
    *row = (match_row){.ways = ways};
    memset(row->after, ways ? 0xFF : 0, sizeof row->after);
    const cell *cells = m->cells.items;
    for (int32_t rest = ways; rest; rest = cells[rest].tail)
        *(cells[-cells[rest].head].head == DONE ? &row->may_end : &row->may_go_on) = true;
    return m->cells.items[ways].known = (match)(m->rows.count - 1);
}

// Takes the waiting ways as far as they go without a byte. In the list of a match they are
// negative, which sets them apart from tracks.
static match settle(matcher *m) {
    int32_t ways = 0;
    for (int count = 0; m->waiting.count && count < MAX_WAYS && !failed(m->err);) {
        int32_t way = m->waiting.items[--m->waiting.count], callers = m->cells.items[way].tail;
        track_piece piece = m->pieces[m->cells.items[way].head];
        if (piece.kind == TRACK_FORK) {
            follow(m, piece.next, callers);
            follow(m, piece.other, callers);
        } else if (piece.kind == TRACK_CALL) {
            follow(m, piece.other, piece.next == DONE ? callers : list_of(m, piece.next, callers));
        } else if (piece.kind == TRACK_DONE && callers) {
            follow(m, m->cells.items[callers].head, m->cells.items[callers].tail);
        } else {
            ways = list_of(m, -way, ways);
            count++;
        }
    }
    m->waiting.count = 0;
    m->visit++;
    if (!ways || failed(m->err))
        return 0;
    return m->cells.items[ways].known ? m->cells.items[ways].known : add_row(m, ways);
}

static match learn_step(matcher *m, match from, uint8_t byte) {
    for (int32_t rest = m->rows.items[from].ways; rest; rest = m->cells.items[rest].tail) {
        cell way = m->cells.items[-m->cells.items[rest].head];
        track_piece piece = m->pieces[way.head];
        if (piece.kind == TRACK_BYTES && piece.low <= byte && byte <= piece.high)
            follow(m, piece.next, way.tail);
    }
    match to = settle(m);
    return m->rows.items[from].after[byte] = to;
}

matcher *matcher_create(const grammar *g, error *err) {
    matcher *m = NEW(matcher, 1, err);
    if (!m)
        return NULL;
    *m = (matcher){g->pieces.items, err, .visit = 1};
    if (LIST_ADD(&m->cells, err)) {
        add_row(m, 0);
        follow(m, g->start, 0);
        m->now = settle(m);
    }
    if (!failed(err))
        return m;
    matcher_free(m);
    return NULL;
}

void matcher_free(matcher *m) {
    if (!m)
        return;
    free(m->cells.items);
    free(m->slots);
    free(m->rows.items);
    free(m->waiting.items);
    free(m);
}

match matcher_now(const matcher *m) {
    return m->now;
}

match matcher_after(matcher *m, match from, text_span text) {
    for (size_t i = 0; from && i < text.length; i++) {
        uint8_t byte = (uint8_t)text.bytes[i];
        match to = m->rows.items[from].after[byte];
        from = to == UNKNOWN ? learn_step(m, from, byte) : to;
    }
    return from;
}

void matcher_advance(matcher *m, text_span text) {
    m->now = matcher_after(m, m->now, text);
    if (m->rows.count <= KEPT_MATCHES || !m->now)
        return;
    int32_t ways = m->rows.items[m->now].ways;
    while (m->rows.count > 1)
        m->cells.items[m->rows.items[--m->rows.count].ways].known = 0;
    m->now = add_row(m, ways);
}

bool match_may_end(const matcher *m, match at) {
    return m->rows.items[at].may_end;
}

bool match_may_go_on(const matcher *m, match at) {
    return m->rows.items[at].may_go_on;
}
