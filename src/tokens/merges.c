#include "tokens/merges.h"

#include <stdlib.h>

#include "base/memory.h"

typedef struct {
    int32_t left, right, joined;
    uint32_t rank; // from 1; 0 marks an empty slot
} rule;

// Open addressing, at most two thirds full.
struct merge_table {
    size_t slot_count;
    uint32_t rule_count;
    rule slots[];
};

merge_table *merges_create(size_t capacity, error *err) {
    size_t slot_count = capacity + capacity / 2 + 1;
    merge_table *table = allocate(1, sizeof(merge_table) + slot_count * sizeof(rule), err);
    if (table)
        table->slot_count = slot_count;
    return table;
}

// The slot that holds the pair, or the empty one where it belongs.
static size_t find_slot(const merge_table *table, int32_t left, int32_t right) {
    uint64_t hash = ((uint64_t)left << 24 ^ (uint64_t)right) * 0x9E3779B97F4A7C15 >> 32;
    for (size_t slot = hash * table->slot_count >> 32;; slot = (slot + 1) % table->slot_count) {
        const rule *r = &table->slots[slot];
        if (!r->rank || (r->left == left && r->right == right))
            return slot;
    }
}

void merges_add(merge_table *table, int32_t left, int32_t right, int32_t joined) {
    merges_add_ranked(table, left, right, joined, ++table->rule_count);
}

void merges_add_ranked(merge_table *table, int32_t left, int32_t right, int32_t joined,
                       uint32_t rank) {
    table->slots[find_slot(table, left, right)] = (rule){left, right, joined, rank};
}

enum { NONE = -1 };

typedef struct {
    int32_t previous, next;
} neighbours;

// A word as a linked list, and a heap of its joinable pairs, so that a long word costs n log n.
typedef struct {
    const merge_table *table;
    int32_t *ids; // NONE where a token was joined to the one before it
    neighbours *links;
    uint64_t *heap; // rank, then position; entries go stale as tokens are joined
    size_t heap_count;
} word;

static void heap_push(word *w, uint64_t entry) {
    size_t hole = w->heap_count++;
    for (; hole > 0 && w->heap[(hole - 1) / 2] > entry; hole = (hole - 1) / 2)
        w->heap[hole] = w->heap[(hole - 1) / 2];
    w->heap[hole] = entry;
}

static uint64_t heap_pop(word *w) {
    uint64_t least = w->heap[0], last = w->heap[--w->heap_count];
    size_t hole = 0;
    for (size_t child = 1; child < w->heap_count; hole = child, child = 2 * hole + 1) {
        if (child + 1 < w->heap_count && w->heap[child + 1] < w->heap[child])
            child++;
        if (last <= w->heap[child])
            break;
        w->heap[hole] = w->heap[child];
    }
    w->heap[hole] = last;
    return least;
}

// The rule for the token at `position` and the next one; of rank 0 if there is none.
static rule rule_at(const word *w, int32_t position) {
    if (position == NONE || w->ids[position] == NONE || w->links[position].next == NONE)
        return (rule){0};
    return w->table->slots[find_slot(w->table, w->ids[position], w->ids[w->links[position].next])];
}

static void offer(word *w, int32_t position) {
    uint64_t rank = rule_at(w, position).rank;
    if (rank)
        heap_push(w, rank << 32 | (uint32_t)position);
}

static void join(word *w, int32_t position, int32_t joined) {
    int32_t absorbed = w->links[position].next, next = w->links[absorbed].next;
    w->ids[position] = joined;
    w->ids[absorbed] = NONE;
    w->links[position].next = next;
    if (next != NONE)
        w->links[next].previous = position;
    offer(w, w->links[position].previous);
    offer(w, position);
}

size_t merges_apply(const merge_table *table, int32_t *ids, size_t count, error *err) {
    // A join takes one entry from the heap and adds at most two.
    word w = {table, ids, NEW(neighbours, count, err), NEW(uint64_t, 2 * count, err), 0};
    size_t kept = 0;
    if (!failed(err)) {
        int32_t length = (int32_t)count;
        for (int32_t i = 0; i < length; i++) {
            w.links[i] = (neighbours){i - 1, i + 1 < length ? i + 1 : NONE};
            offer(&w, i);
        }
        while (w.heap_count > 0) {
            uint64_t entry = heap_pop(&w);
            int32_t position = (int32_t)(entry & INT32_MAX);
            rule current = rule_at(&w, position);
            if (current.rank == entry >> 32)
                join(&w, position, current.joined);
        }
        for (size_t i = 0; i < count; i++)
            if (ids[i] != NONE)
                ids[kept++] = ids[i];
    }
    free(w.links);
    free(w.heap);
    return kept;
}
