// Gathers the terms of all adapters by weight, and makes networks that have them as deltas.
#include "weights/adapters.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/float16.h"
#include "weights/adapter_parts.h"

struct adapted {
    arena pool;
    const network *networks[ROLE_COUNT];
};

// The patches of one weight.
typedef struct {
    const patch *first, *end;
} patch_run;

typedef struct {
    arena *pool;
    weight_list weights; // the network's own, then the factors
    const weight *owner; // of the factors that are being made
    error *err;
} builder;

static weight *new_factor(builder *b, int rows, int cols, bool has_values) {
    weight *factor = ARENA_NEW(b->pool, weight, 1, b->err);
    if (!factor)
        return NULL;
    *factor = made_matrix(TYPE_BF16, has_values ? rows : 0, cols, b->pool, b->err);
    factor->shape[0] = factor->rows = rows;
    factor->name = arena_format(b->pool, b->err, "%s.delta%zu", b->owner->name, b->weights.count);
    factor->stored_name = factor->name;
    return failed(b->err) ? NULL : factor;
}

// A factor whose columns are its owner's has its owner's dimensions too, as a convolution needs.
static const weight *keep_factor(builder *b, weight *factor, bool is_wide) {
    weight *slot = factor ? LIST_ADD(&b->weights, b->err) : NULL;
    if (!slot)
        return NULL;
    if (is_wide) {
        factor->rank = b->owner->rank;
        memcpy(factor->shape + 1, b->owner->shape + 1, (MAX_RANK - 1) * sizeof *factor->shape);
    }
    factor->is_passing = true;
    *slot = *factor;
    return factor;
}

static float times_of(const term *t, int row) {
    return t->strength * t->factor * (t->gains ? t->gains[row] : 1);
}

// Rounds rows of one of a term's factors into a new one, from the column `col` on.
static void copy_rows(builder *b, const term *t, const weight *from, span rows, bool has_strength,
                      weight *to, int col) {
    enum { RUN = 256 };
    if (!to || failed(b->err))
        return;
    int faults = 0;
#pragma omp parallel for reduction(| : faults) if ((int64_t)rows.rows * from->cols > MANY_VALUES)
    for (int i = 0; i < rows.rows; i++) {
        int64_t row = rows.first_in_term + i;
        float times = has_strength ? times_of(t, (int)row) : 1;
        uint16_t *out = (uint16_t *)to->bytes + (int64_t)(rows.first + i) * to->cols + col;
        for (int done = 0; done < from->cols; done += RUN) {
            float run[RUN];
            int count = MIN(RUN, from->cols - done);
            value_types[from->type].decode(
                from->bytes + type_bytes(from->type, row * from->cols + done), run, count);
            for (int j = 0; j < count; j++) {
                out[done + j] = to_bf16(times * run[j]);
                faults |= (out[done + j] & 0x7F80) == 0x7F80;
            }
        }
    }
    if (faults)
        fail(b->err, "%s: tensor %s holds a number that is not finite", t->path, from->stored_name);
}

static span all_rows(const weight *w, int first) {
    return (span){.first = first, .rows = w->rows};
}

static bool is_stacked(const patch *p) {
    return p->adds->product.kind == DELTA_LOW_RANK;
}

static const patch *next_stacked(const patch *p, const patch *end) {
    while (p < end && !is_stacked(p))
        p++;
    return p;
}

static bool have_one_stack(patch_run x, patch_run y) {
    for (;; x.first++, y.first++) {
        x.first = next_stacked(x.first, x.end);
        y.first = next_stacked(y.first, y.end);
        if (x.first == x.end || y.first == y.end)
            return x.first == x.end && y.first == y.end;
        if (x.first->adds != y.first->adds)
            return false;
    }
}

static int padded_rank(builder *b, int64_t rank) {
    if (rank > MAX_STACKED_RANK)
        fail(b->err, "the adapters of %s have a rank of %lld together; the limit is %d",
             b->owner->name, (long long)rank, MAX_STACKED_RANK);
    return failed(b->err) ? 0 : (int)round_up(rank, RANK_MULTIPLE);
}

// The first of the terms remembers the stack's `b`, for the other weights that it reaches.
static weight_delta stack_low_ranks(builder *b, patch_run run) {
    const patch *lead = next_stacked(run.first, run.end);
    int64_t total = 0;
    for (const patch *p = lead; p < run.end; p = next_stacked(p + 1, run.end))
        total += p->adds->product.a->cols;
    if (total == 0)
        return (weight_delta){0};
    term *t = lead->adds;
    bool is_made = t->shared[0] && have_one_stack(run, (patch_run){t->stack, t->stack_end});
    int rank = padded_rank(b, total), used = 0;
    weight *up = new_factor(b, b->owner->rows, rank, true);
    const weight *a = keep_factor(b, up, false);
    weight *down = is_made ? NULL : new_factor(b, rank, b->owner->cols, true);
    for (const patch *p = lead; up && p < run.end; p = next_stacked(p + 1, run.end)) {
        const weight_delta *pair = &p->adds->product;
        copy_rows(b, p->adds, pair->a, p->at, true, up, used);
        copy_rows(b, p->adds, pair->b, all_rows(pair->b, used), false, down, 0);
        used += pair->a->cols;
    }
    if (!is_made) {
        t->shared[0] = keep_factor(b, down, true);
        t->stack = run.first;
        t->stack_end = run.end;
    }
    return (weight_delta){.kind = DELTA_LOW_RANK, .a = a, .b = t->shared[0]};
}

// The rows of `from` that go to the weight.
static const weight *own_factor(builder *b, const patch *p, const weight *from, int cols,
                                bool has_strength) {
    weight *factor = new_factor(b, b->owner->rows, cols, true);
    copy_rows(b, p->adds, from, p->at, has_strength, factor, 0);
    return keep_factor(b, factor, p->adds->product.kind == DELTA_DENSE);
}

static const weight *shared_factor(builder *b, term *t, int index, const weight *from, int rows) {
    bool is_kronecker = t->product.kind == DELTA_KRONECKER;
    if (!t->shared[index]) {
        weight *factor = new_factor(b, rows, from->cols, true);
        copy_rows(b, t, from, all_rows(from, 0), is_kronecker && index == 0, factor, 0);
        t->shared[index] = keep_factor(b, factor, !is_kronecker);
    }
    return t->shared[index];
}

static weight_delta hadamard_delta(builder *b, const patch *p) {
    const weight_delta *from = &p->adds->product;
    int left = padded_rank(b, from->a->cols), right = padded_rank(b, from->c->cols);
    weight_delta delta = {.kind = DELTA_HADAMARD, .a = own_factor(b, p, from->a, left, true)};
    delta.b = shared_factor(b, p->adds, 0, from->b, left);
    delta.c = own_factor(b, p, from->c, right, false);
    delta.d = shared_factor(b, p->adds, 1, from->d, right);
    return delta;
}

// Multiplies out a Kronecker product that has only some of the weight's rows.
static weight_delta partial_delta(builder *b, const patch *p) {
    arena scratch = {0};
    weight rows = made_matrix(TYPE_F32, p->at.rows, b->owner->cols, &scratch, b->err);
    rows.stored_name = p->adds->product.a->stored_name;
    for (int i = 0; rows.bytes && i < rows.rows; i++)
        add_term_row(&p->adds->product, p->at.first_in_term + i, 1,
                     (float *)rows.bytes + (int64_t)i * rows.cols);
    weight *factor = new_factor(b, b->owner->rows, rows.cols, true);
    copy_rows(b, p->adds, &rows, all_rows(&rows, p->at.first), true, factor, 0);
    arena_free(&scratch);
    return (weight_delta){.kind = DELTA_DENSE, .a = keep_factor(b, factor, true)};
}

static weight_delta kronecker_delta(builder *b, const patch *p) {
    const weight_delta *from = &p->adds->product;
    if (p->at.rows < b->owner->rows)
        return partial_delta(b, p);
    weight_delta delta = {.kind = DELTA_KRONECKER, .first_row = p->at.first_in_term};
    delta.a = shared_factor(b, p->adds, 0, from->a, from->a->rows);
    delta.b = shared_factor(b, p->adds, 1, from->b, from->b->rows);
    return delta;
}

static weight_delta dense_delta(builder *b, const patch *p) {
    const weight *from = p->adds->product.a;
    if (!p->adds->is_lasting || p->at.rows < b->owner->rows)
        return (weight_delta){.kind = DELTA_DENSE, .a = own_factor(b, p, from, from->cols, true)};
    weight *view = new_factor(b, p->at.rows, from->cols, false);
    if (view)
        view->bytes =
            from->bytes + type_bytes(TYPE_BF16, (int64_t)p->at.first_in_term * from->cols);
    return (weight_delta){.kind = DELTA_DENSE, .a = keep_factor(b, view, true)};
}

// What DoRA multiplies each of the weight's own rows by; NULL if there is none.
static float *find_growth(builder *b, patch_run run) {
    float *growth = NULL;
    for (const patch *p = run.first; p < run.end; p++) {
        const term *t = p->adds;
        if (t->gains && !growth) {
            growth = ARENA_NEW(b->pool, float, (size_t)rows_of(b->owner), b->err);
            for (int row = 0; growth && row < rows_of(b->owner); row++)
                growth[row] = 1;
        }
        for (int i = 0; growth && t->gains && i < p->at.rows; i++)
            growth[p->at.first + i] += t->strength * (t->gains[p->at.first_in_term + i] - 1);
    }
    return growth;
}

static weight with_deltas(builder *b, patch_run run) {
    static weight_delta (*const makers[])(builder *,
                                          const patch *) = {[DELTA_HADAMARD] = hadamard_delta,
                                                            [DELTA_KRONECKER] = kronecker_delta,
                                                            [DELTA_DENSE] = dense_delta};
    weight w = *b->owner;
    size_t count = 0;
    weight_delta *deltas = ARENA_NEW(b->pool, weight_delta, (size_t)(run.end - run.first), b->err);
    if (!deltas)
        return w;
    deltas[0] = stack_low_ranks(b, run);
    count += deltas[0].a != NULL;
    for (const patch *p = run.first; p < run.end; p++)
        if (!is_stacked(p))
            deltas[count++] = makers[p->adds->product.kind](b, p);
    for (size_t i = 1; i < count; i++)
        deltas[i - 1].next = &deltas[i];
    w.delta = deltas;

    float *growth = find_growth(b, run);
    for (int row = 0; growth && w.scales && row < w.rows; row++)
        growth[row] *= w.scales[row];
    w.scales = growth ? growth : w.scales;
    return w;
}

// A vector is too small to need a delta.
static weight with_new_values(builder *b, patch_run run) {
    weight w = *b->owner;
    int rows = rows_of(&w), cols = cols_of(&w);
    const float *growth = find_growth(b, run);
    float *values = ARENA_NEW(b->pool, float, (size_t)rows *(size_t)cols, b->err);
    if (!values)
        return w;
    weight_decode(&w, 0, w.rows, values);
    for (int i = 0; growth && i < rows * cols; i++)
        values[i] *= growth[i / cols];
    for (const patch *p = run.first; p < run.end; p++) {
        for (int i = 0, row = p->at.first_in_term; i < p->at.rows; i++, row++)
            add_term_row(&p->adds->product, row, times_of(p->adds, row),
                         values + (p->at.first + i) * cols);
        for (int i = 0; i < rows * cols; i++)
            if (!isfinite(values[i]))
                fail(b->err, "%s: tensor %s gives a number that is not finite", p->adds->path,
                     p->adds->product.a->stored_name);
    }
    w.type = TYPE_F32;
    w.bytes = (const uint8_t *)values;
    w.is_passing = true;
    w.scales = NULL;
    w.is_mapped = false;
    return w;
}

// A file that has a module under two names would have it applied twice.
static void refuse_repeats(patch_run run, error *err) {
    for (const patch *p = run.first; p < run.end && !failed(err); p++)
        for (const patch *q = p + 1; q < run.end && q->adds->file == p->adds->file; q++)
            if (q->adds->module != p->adds->module &&
                q->adds->product.kind == p->adds->product.kind &&
                q->at.first < p->at.first + p->at.rows && p->at.first < q->at.first + q->at.rows)
                fail(err, "%s: %s and %s are two names for one weight", p->adds->path,
                     p->adds->module, q->adds->module);
}

// Deltas were made before the weights had their places.
static void point_at_factors(const network *net) {
    for (size_t i = 0; i < net->weight_count; i++) {
        for (weight_delta *d = (weight_delta *)net->weights[i].delta; d;
             d = (weight_delta *)d->next) {
            const weight **factors[] = {&d->a, &d->b, &d->c, &d->d};
            for (size_t j = 0; j < COUNT(factors) && *factors[j]; j++)
                *factors[j] = network_weight(net, (*factors[j])->name);
        }
    }
}

static const network *patched(const network *net, patch_run all, arena *pool, error *err) {
    builder b = {.pool = pool, .err = err};
    for (size_t i = 0; i < net->weight_count; i++) {
        weight *w = LIST_ADD(&b.weights, err);
        if (w)
            *w = net->weights[i];
    }
    for (patch_run run = {all.first, all.first}; run.end < all.end && !failed(err);
         run.first = run.end) {
        b.owner = run.first->at.w;
        while (run.end < all.end && run.end->at.w == b.owner)
            run.end++;
        refuse_repeats(run, err);
        bool is_vector = b.owner->rows == 1 || b.owner->cols == 1;
        weight changed = is_vector ? with_new_values(&b, run) : with_deltas(&b, run);
        if (b.weights.items)
            b.weights.items[b.owner - net->weights] = changed;
    }

    network *made = ARENA_NEW(pool, network, 1, err);
    weight *weights = ARENA_NEW(pool, weight, b.weights.count, err);
    if (made && weights && b.weights.items) {
        memcpy(weights, b.weights.items, b.weights.count * sizeof *weights);
        sort_weights(weights, b.weights.count);
        *made = *net;
        made->weights = weights;
        made->weight_count = b.weights.count;
        point_at_factors(made);
    }
    free(b.weights.items);
    return made;
}

static int compare_patches(const void *left, const void *right) {
    const patch *a = left, *b = right;
    if (a->at.role != b->at.role)
        return a->at.role < b->at.role ? -1 : 1;
    if (a->at.w != b->at.w)
        return a->at.w < b->at.w ? -1 : 1;
    return (a->order > b->order) - (a->order < b->order);
}

static void patch_networks(adapted *a, patch *patches, size_t count, error *err) {
    qsort(patches, count, sizeof *patches, compare_patches);
    for (patch_run run = {patches, patches}; run.end < patches + count; run.first = run.end) {
        network_role role = run.first->at.role;
        while (run.end < patches + count && run.end->at.role == role)
            run.end++;
        a->networks[role] = patched(a->networks[role], run, &a->pool, err);
    }
}

adapted *adapted_create(const network *const networks[ROLE_COUNT], const pumice_lora *loras,
                        int count, error *err) {
    require_range("the number of LoRAs", count, 0, PUMICE_MAX_LORAS, err);
    adapted *a = NEW(adapted, 1, err);
    if (!a)
        return NULL;
    for (network_role role = 0; role < ROLE_COUNT; role++)
        a->networks[role] = networks[role];
    patch_list list = {.networks = networks, .lasting = &a->pool, .err = err};
    checkpoint *files[PUMICE_MAX_LORAS] = {0};
    for (; list.file < count; list.file++)
        files[list.file] = read_adapter(&list, loras[list.file]);
    if (list.patches.items && !failed(err))
        patch_networks(a, list.patches.items, list.patches.count, err);

    for (int i = 0; i < count; i++)
        checkpoint_close(files[i]);
    free(list.patches.items);
    arena_free(&list.scratch);
    if (!failed(err))
        return a;
    adapted_free(a);
    return NULL;
}

void adapted_free(adapted *a) {
    if (!a)
        return;
    arena_free(&a->pool);
    free(a);
}

const network *adapted_network(const adapted *a, network_role role) {
    return a->networks[role];
}
