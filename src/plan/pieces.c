// Computes long sequences and large images a band of rows at a time, with the result of the whole.
//
// Some values are kept whole: those that a reader needs all of, such as attention's keys, and those
// that several kept values come from. Each is made by a sweep, which takes band after band through
// all the values that lead to it and are not kept. A convolution widens the band by its border, and
// group statistics are a sweep of their own, so nothing is approximated. An image that is too large
// to keep is computed again in each sweep that needs it.
#include <stdlib.h>

#include "plan/listing.h"

enum { LEAST_BAND_ROWS = 16, TILE_ROWS = 128 };
enum { NO_SWEEP, MANY_SWEEPS = -1 }; // else the id of the value that the sweep makes, plus one

typedef struct {
    int first, end;
} band;

typedef struct {
    int uses;
    bool follows_resizing; // with no shared value between them
    bool is_kept;
    int sweep;
    tensor whole; // in the new listing, if it is kept

    // Within one band of one sweep
    int listed_in;
    band needed; // empty if `end` is 0
    tensor part;
    tensor slice; // the last one taken, since products are fused only if they read the same node
    band sliced;
} value;

typedef struct {
    const listing *from;
    listing to;
    piece_limits limits;
    value *values;
    tensor *members; // of the sweep, last first
    int member_count;
} cutter;

static int64_t bytes_of(tensor t) {
    return (int64_t)t->rows * t->cols * (t->graph->is_tolerant ? 2 : 4);
}

// Whether rows of the result need only nearby rows of this operand.
static bool reads_by_row(tensor t, int operand) {
    if (!t->operands[operand] || t->operands[operand]->rows <= LEAST_BAND_ROWS)
        return false;
    switch (t->kind) {
    case NODE_JOIN:
        return t->first_col > 0;
    case NODE_ATTENTION:
        return operand == 0 && !t->is_causal;
    case NODE_PRODUCT:
    case NODE_CONVOLUTION:
    case NODE_GROUP_STATISTICS:
    case NODE_SOFTMAX:
        return operand == 0;
    default:
        return is_row_node(t);
    }
}

static bool can_be_cut(tensor t) {
    return reads_by_row(t, 0) && t->kind != NODE_GROUP_STATISTICS;
}

int64_t largest_value(const listing *l, bool only_images) {
    int64_t largest = 0;
    for (size_t i = 0; i < l->nodes.count; i++) {
        tensor t = l->nodes.items[i];
        if (can_be_cut(t) && (t->width || !only_images))
            largest = MAX(largest, bytes_of(t));
    }
    return largest;
}

// A sweep through several sizes of an image would have borders wider than its bands.
static void find_resized(cutter *c) {
    const tensor *nodes = c->from->nodes.items;
    for (size_t id = 0; id < c->from->nodes.count; id++)
        for (int i = 0; i < MAX_OPERANDS; i++)
            if (nodes[id]->operands[i])
                c->values[nodes[id]->operands[i]->id].uses++;
    for (size_t id = 0; id < c->from->nodes.count; id++) {
        tensor t = nodes[id];
        bool follows = t->kind == NODE_CONVOLUTION && t->width != t->a->width;
        for (int i = 0; i < MAX_OPERANDS; i++) {
            const value *read = t->operands[i] ? &c->values[t->operands[i]->id] : NULL;
            follows = follows || (read && read->follows_resizing && read->uses == 1);
        }
        c->values[id].follows_resizing = follows;
    }
}

// Attention keeps keys of this size anyway. In a stack of them, each would otherwise compute all
// that comes before it again.
static int64_t largest_kept(const cutter *c) {
    int64_t largest = c->limits.kept;
    for (size_t id = 0; id < c->from->nodes.count; id++)
        if (c->from->nodes.items[id]->kind == NODE_ATTENTION)
            largest = MAX(largest, bytes_of(c->from->nodes.items[id]));
    return largest;
}

static void choose_kept(cutter *c) {
    int64_t limit = largest_kept(c);
    find_resized(c);
    for (size_t id = c->from->nodes.count; id-- > 0;) {
        tensor t = c->from->nodes.items[id];
        value *v = &c->values[id];
        bool is_too_large = t->width && bytes_of(t) > limit;
        bool saves_work = v->sweep == MANY_SWEEPS || (v->follows_resizing && v->uses > 1);
        v->is_kept =
            v->is_kept || v->sweep == NO_SWEEP || !can_be_cut(t) || (saves_work && !is_too_large);
        int sweep = v->is_kept ? t->id + 1 : v->sweep;
        for (int i = 0; i < MAX_OPERANDS; i++) {
            if (!t->operands[i])
                continue;
            value *read = &c->values[t->operands[i]->id];
            read->is_kept = read->is_kept || !reads_by_row(t, i);
            read->sweep = read->sweep == NO_SWEEP || read->sweep == sweep ? sweep : MANY_SWEEPS;
        }
    }
}

static void list_members(cutter *c, tensor target) {
    c->member_count = 0;
    c->values[target->id].listed_in = target->id + 1;
    for (int id = target->id; id >= 0; id--) {
        if (c->values[id].listed_in != target->id + 1)
            continue;
        tensor t = c->members[c->member_count++] = c->from->nodes.items[id];
        for (int i = 0; i < MAX_OPERANDS; i++)
            if (t->operands[i] && !c->values[t->operands[i]->id].is_kept)
                c->values[t->operands[i]->id].listed_in = target->id + 1;
    }
}

// A convolution makes whole lines, and one that doubles its image makes them in pairs.
static int row_unit(tensor t) {
    return t->kind == NODE_CONVOLUTION ? t->width * (t->doubles_first ? 2 : 1) : 1;
}

// The line of a convolution's input on which this row of its result is centred, or starts.
static int line_under(tensor convolution, int row) {
    return row / row_unit(convolution) * convolution->stride;
}

static band band_read_by(tensor t, band made) {
    if (t->kind != NODE_CONVOLUTION)
        return made;
    int first = line_under(t, made.first) - t->pad;
    int end = line_under(t, made.end - 1) - t->pad + t->size;
    return (band){MAX(first, 0) * t->a->width, MIN(end * t->a->width, t->a->rows)};
}

static void find_needs(cutter *c, band wanted) {
    for (int i = 0; i < c->member_count; i++)
        c->values[c->members[i]->id].needed = i ? (band){0} : wanted;
    for (int i = 0; i < c->member_count; i++) {
        tensor t = c->members[i];
        band *own = &c->values[t->id].needed;
        int unit = row_unit(t);
        *own = (band){own->first / unit * unit, (int)round_up(own->end, unit)};
        band read = band_read_by(t, *own);
        for (int j = 0; j < MAX_OPERANDS; j++) {
            if (!t->operands[j] || c->values[t->operands[j]->id].is_kept)
                continue;
            band *theirs = &c->values[t->operands[j]->id].needed;
            *theirs = theirs->end
                          ? (band){MIN(theirs->first, read.first), MAX(theirs->end, read.end)}
                          : read;
        }
    }
}

static tensor rows_from(cutter *c, tensor t, band wanted) {
    value *v = &c->values[t->id];
    tensor source = v->whole ? v->whole : v->part;
    if (wanted.end - wanted.first == source->rows)
        return source;
    if (v->slice && v->slice->a == source && v->sliced.first == wanted.first &&
        v->sliced.end == wanted.end)
        return v->slice;
    v->sliced = wanted;
    v->slice =
        listing_add(&c->to, (node){.kind = NODE_SLICE,
                                   .rows = wanted.end - wanted.first,
                                   .cols = t->cols,
                                   .width = t->width,
                                   .a = source,
                                   .first_row = wanted.first - (v->whole ? 0 : v->needed.first),
                                   .is_normalised = t->is_normalised,
                                   .stored = t->stored});
    return v->slice;
}

static node part_of(cutter *c, tensor t) {
    band made = c->values[t->id].needed, read = band_read_by(t, made);
    node n = *t;
    if (can_be_cut(t))
        n.rows = made.end - made.first;
    if (t->kind == NODE_CONVOLUTION)
        n.first_row = line_under(t, made.first) - read.first / t->a->width;
    if (t->kind == NODE_ATTENTION)
        n.first_row = made.first;
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (t->operands[i])
            n.operands[i] = reads_by_row(t, i) ? rows_from(c, t->operands[i], read)
                                               : c->values[t->operands[i]->id].whole;
    return n;
}

// Returns the target as far as the end of this band. `before` is that of the last band, or NULL.
static tensor add_band(cutter *c, band wanted, tensor before) {
    tensor target = c->members[0];
    find_needs(c, wanted);
    for (int i = c->member_count - 1; i > 0; i--)
        c->values[c->members[i]->id].part = listing_add(&c->to, part_of(c, c->members[i]));

    node n = part_of(c, target);
    if (target->kind == NODE_GROUP_STATISTICS) {
        n.d = before;
        n.first_row = wanted.first;
        if (wanted.end < target->a->rows)
            n.b = n.c = NULL;
        return listing_add(&c->to, n);
    }
    tensor part = listing_add(&c->to, n);
    if (!before)
        return part;
    return listing_add(&c->to, (node){.kind = NODE_JOIN,
                                      .rows = wanted.end,
                                      .cols = target->cols,
                                      .width = target->width,
                                      .a = before,
                                      .b = part,
                                      .first_row = wanted.first,
                                      .is_normalised = target->is_normalised,
                                      .stored = target->stored});
}

static int sweep(cutter *c, tensor target) {
    list_members(c, target);
    tensor cut = target->kind == NODE_GROUP_STATISTICS ? target->a : target;
    int64_t largest = 0;
    bool has_lines = false;
    for (int i = 0; i < c->member_count; i++) {
        largest = MAX(largest, can_be_cut(c->members[i]) ? bytes_of(c->members[i]) : 0);
        has_lines = has_lines || c->members[i]->kind == NODE_CONVOLUTION;
    }
    int bands = (int)MIN(divide_up(largest, c->limits.piece), cut->rows / LEAST_BAND_ROWS);

    int rows = (int)divide_up(cut->rows, MAX(bands, 1));
    has_lines = has_lines && cut->width;
    rows = (int)round_up(rows, has_lines ? 2 * cut->width : rows > TILE_ROWS ? TILE_ROWS : 1);
    tensor made = NULL;
    for (int first = 0; first < cut->rows && !failed(c->to.graph->err); first += rows)
        made = add_band(c, (band){first, MIN(first + rows, cut->rows)}, made);
    c->values[target->id].whole = made;
    return (int)divide_up(cut->rows, rows);
}

int cut_into_pieces(listing *l, piece_limits limits, error *err) {
    if (failed(err) || !limits.piece)
        return 1;
    cutter c = {.from = l, .to = listing_like(l->graph, err), .limits = limits};
    c.values = NEW(value, l->nodes.count, err);
    c.members = NEW(tensor, l->nodes.count, err);
    if (c.members)
        choose_kept(&c);
    int most_bands = 1;
    for (size_t id = 0; id < l->nodes.count && !failed(err); id++) {
        int bands = c.values[id].is_kept ? sweep(&c, l->nodes.items[id]) : 1;
        most_bands = MAX(most_bands, bands);
    }
    free(c.values);
    free(c.members);
    listing_free(l);
    *l = c.to;
    return most_bands;
}
