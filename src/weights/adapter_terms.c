// What the tensors of one module of an adapter add to its weight and its bias.
#include <math.h>
#include <string.h>

#include "weights/adapter_parts.h"

typedef struct {
    patch_list *list;
    const adapter_module *module;
    bool is_used[PART_COUNT];
    error *err;
} reading;

static weight *new_matrix(reading *r, const char *name, int rows, int64_t cols, float **values) {
    arena *pool = &r->list->scratch;
    if (cols > INT32_MAX)
        fail(r->err, "tensor %s is too large", name);
    weight *w = ARENA_NEW(pool, weight, 1, r->err);
    if (!w)
        return NULL;
    *w = made_matrix(TYPE_F32, rows, (int)cols, pool, r->err);
    w->stored_name = name;
    *values = (float *)w->bytes;
    return failed(r->err) ? NULL : w;
}

static weight *as_floats(reading *r, const weight *w) {
    float *values;
    weight *copy = w ? new_matrix(r, w->stored_name, w->rows, w->cols, &values) : NULL;
    if (copy) {
        weight_decode(w, 0, w->rows, values);
        copy->rank = w->rank;
        memcpy(copy->shape, w->shape, sizeof w->shape);
    }
    return copy;
}

// NULL if the module lacks it.
static weight *read_part(reading *r, adapter_part part) {
    const stored_tensor *tensor = r->module->parts[part];
    arena *pool = &r->list->scratch;
    weight *w = tensor ? ARENA_NEW(pool, weight, 1, r->err) : NULL;
    if (!w)
        return NULL;
    r->is_used[part] = true;
    *w = read_weight(NULL, tensor, NULL, 0, pool, r->err);
    if (failed(r->err))
        return NULL;
    return value_types[w->type].block_values > 1 ? as_floats(r, w) : w;
}

static double read_number(reading *r, adapter_part part, double otherwise) {
    const stored_tensor *tensor = r->module->parts[part];
    if (!tensor)
        return otherwise;
    r->is_used[part] = true;
    double number = tensor->count == 1 ? stored_number(tensor) : NAN;
    if (!isfinite(number))
        fail(r->err, "tensor %s is not one finite number", tensor->listed.name);
    return number;
}

static const weight *transposed(reading *r, const weight *w) {
    const weight *source = as_floats(r, w);
    float *values;
    weight *turned = source ? new_matrix(r, w->stored_name, w->cols, w->rows, &values) : NULL;
    for (int64_t i = 0; turned && i < (int64_t)w->rows * w->cols; i++)
        values[i % w->cols * w->rows + i / w->cols] = ((const float *)source->bytes)[i];
    return turned;
}

static void refuse_pair(reading *r, const weight *left, const weight *right) {
    fail(r->err, "tensor %s is %s, which does not fit %s, which is %s", left->stored_name,
         print_shape(left->rank, left->shape).text, right->stored_name,
         print_shape(right->rank, right->shape).text);
}

// A convolution's core [rank, inner, taps...] after a pointwise `down` [inner, channels] is one
// convolution [rank, channels, taps...].
static const weight *through_core(reading *r, const weight *stored_core,
                                  const weight *stored_down) {
    const weight *core = as_floats(r, stored_core), *down = as_floats(r, stored_down);
    if (!core || !down)
        return NULL;
    if (core->rank < 2 || core->shape[1] != down->rows) {
        refuse_pair(r, core, down);
        return NULL;
    }
    int taps = core->cols / down->rows;
    float *values;
    weight *joined =
        new_matrix(r, down->stored_name, core->rows, (int64_t)down->cols * taps, &values);
    const float *outer = (const float *)core->bytes, *inner = (const float *)down->bytes;
    for (int64_t row = 0; joined && row < core->rows; row++)
        for (int64_t j = 0; j < down->rows; j++)
            for (int col = 0; col < joined->cols; col++)
                values[row * joined->cols + col] +=
                    outer[row * core->cols + j * taps + col % taps] *
                    inner[j * down->cols + col / taps];
    return joined;
}

// The product of the parts `first` and the one after it, with `core` between them if it is there.
// Its factors are NULL if the module has neither.
static weight_delta read_pair(reading *r, adapter_part first, adapter_part core_part) {
    const weight *up = read_part(r, first), *down = read_part(r, first + 1);
    if (!up != !down)
        fail(r->err, "tensor %s lacks its other half", (up ? up : down)->stored_name);
    const weight *core = up && core_part != PART_COUNT ? read_part(r, core_part) : NULL;
    if (first == PART_EMBEDDING_UP || (core && first != PART_UP))
        up = transposed(r, up);
    if (first == PART_EMBEDDING_UP)
        down = transposed(r, down);
    if (core)
        down = through_core(r, core, down);
    if (!up || !down || failed(r->err))
        return (weight_delta){0};
    if (up->cols != down->rows) {
        refuse_pair(r, up, down);
        return (weight_delta){0};
    }
    return (weight_delta){.kind = DELTA_LOW_RANK, .a = up, .b = down};
}

static float factor_for(reading *r, int rank) {
    double alpha = read_number(r, PART_ALPHA, r->module->alpha);
    double factor = isnan(alpha) ? 1 : alpha / (r->module->is_stabilised ? sqrt(rank) : rank);
    return (float)read_number(r, PART_SCALE, factor);
}

// Each of these gives a term without `product.a` if the module has none of its kind.

static term read_low_rank(reading *r, const target *to) {
    (void)to;
    weight_delta pair = read_pair(r, PART_UP, PART_MID);
    if (!pair.a)
        pair = read_pair(r, PART_EMBEDDING_UP, PART_COUNT);
    return (term){.product = pair, .factor = pair.a ? factor_for(r, pair.a->cols) : 1};
}

static term read_hadamard(reading *r, const target *to) {
    (void)to;
    weight_delta left = read_pair(r, PART_HADA1_UP, PART_HADA1_CORE);
    weight_delta right = read_pair(r, PART_HADA2_UP, PART_HADA2_CORE);
    if (!left.a != !right.a)
        fail(r->err, "tensor %s lacks the other half of its LoHa",
             (left.a ? left.a : right.a)->stored_name);
    if (!left.a || !right.a)
        return (term){0};
    if (left.a->rows != right.a->rows)
        refuse_pair(r, left.a, right.a);
    if (left.b->cols != right.b->cols)
        refuse_pair(r, left.b, right.b);
    return (term){.product = {DELTA_HADAMARD, left.a, left.b, right.a, right.b, 0, NULL},
                  .factor = factor_for(r, left.a->cols)};
}

// Sets `rank` if the side is stored as a product.
static const weight *read_side(reading *r, const target *to, adapter_part whole, adapter_part first,
                               adapter_part core, int *rank) {
    if (r->module->parts[whole])
        return read_part(r, whole);
    weight_delta pair = read_pair(r, first, core);
    if (!pair.a || !pair.b)
        return NULL;
    if (to->rows % pair.a->rows || to->cols % pair.b->cols)
        fail(r->err, "tensor %s makes a matrix of %d by %d, which does not divide %s, %d by %d",
             pair.a->stored_name, pair.a->rows, pair.b->cols, to->spans[0].w->stored_name, to->rows,
             to->cols);
    float *values;
    weight *side = new_matrix(r, pair.a->stored_name, pair.a->rows, pair.b->cols, &values);
    for (int row = 0; side && row < side->rows; row++)
        add_term_row(&pair, row, 1, values + (int64_t)row * side->cols);
    *rank = pair.a->cols;
    return side;
}

static term read_kronecker(reading *r, const target *to) {
    int rank = 0;
    const weight *a = read_side(r, to, PART_KRON1, PART_KRON1_UP, PART_COUNT, &rank);
    const weight *b = read_side(r, to, PART_KRON2, PART_KRON2_UP, PART_KRON2_CORE, &rank);
    if (!a != !b)
        fail(r->err, "tensor %s lacks the other half of its LoKr", (a ? a : b)->stored_name);
    if (!a || !b)
        return (term){0};
    // Two whole sides have no rank, and their alpha means nothing; it may even be infinite.
    r->is_used[PART_ALPHA] = true;
    return (term){.product = {.kind = DELTA_KRONECKER, .a = a, .b = b},
                  .factor = rank ? factor_for(r, rank) : 1};
}

static term read_dense(reading *r, adapter_part part, const target *to) {
    weight *w = read_part(r, part);
    // What is a vector in one layout may have more dimensions in another.
    bool is_vector = w && (w->rank < 2 || to->rows == 1 || to->cols == 1);
    if (is_vector && (int64_t)w->rows * w->cols == (int64_t)to->rows * to->cols) {
        w->rows = to->rows;
        w->cols = to->cols;
    }
    return (term){.product = {.kind = DELTA_DENSE, .a = w}, .factor = 1};
}

static term read_difference(reading *r, const target *to) {
    return read_dense(r, PART_DIFFERENCE, to);
}

static void check_shape(reading *r, const weight_delta *d, const target *to) {
    const weight *wide = d->b ? d->b : d->a, *w = to->spans[0].w;
    bool is_kronecker = d->kind == DELTA_KRONECKER;
    int64_t rows = (int64_t)d->a->rows * (is_kronecker ? wide->rows : 1);
    int64_t cols = (int64_t)wide->cols * (is_kronecker ? d->a->cols : 1);
    if (rows != to->rows || cols != to->cols)
        fail(r->err,
             "tensor %s changes a matrix of %lld by %lld, but the %s's %s is %d by %d; the adapter "
             "was made for another model",
             (rows != to->rows ? d->a : wide)->stored_name, (long long)rows, (long long)cols,
             role_name(to->spans[0].role), w->name, to->rows, to->cols);
}

static void add_term(reading *r, term found, const target *to, bool may_decompose) {
    if (!found.product.a || failed(r->err))
        return;
    check_shape(r, &found.product, to);
    const weight *magnitude =
        may_decompose && !r->is_used[PART_MAGNITUDE] ? read_part(r, PART_MAGNITUDE) : NULL;
    term *t = ARENA_NEW(&r->list->scratch, term, 1, r->err);
    if (!t || r->module->strength == 0)
        return;
    *t = found;
    t->path = r->module->path;
    t->file = r->list->file;
    t->module = r->module->name;
    t->strength = r->module->strength;
    if (magnitude) {
        // They are read again for every row.
        t->product.b = as_floats(r, t->product.b);
        t->product.d = as_floats(r, t->product.d);
        decompose(r->list, t, to, magnitude);
    }
    for (int i = 0; i < to->count; i++) {
        patch *p = LIST_ADD(&r->list->patches, r->err);
        if (p)
            *p = (patch){to->spans[i], t, r->list->patches.count};
    }
}

static void add_bias_terms(reading *r) {
    const stored_tensor *const *parts = r->module->parts;
    if (!parts[PART_BIAS_DIFFERENCE] && !parts[PART_UP_BIAS])
        return;
    target to = find_target(r->list->networks, r->module->name, true);
    if (!to.count)
        return;
    add_term(r, read_dense(r, PART_BIAS_DIFFERENCE, &to), &to, false);
    const weight *down = parts[PART_UP_BIAS] ? read_part(r, PART_DOWN) : NULL;
    if (down) {
        term bias = read_dense(r, PART_UP_BIAS, &to);
        bias.factor = factor_for(r, down->rows);
        add_term(r, bias, &to, false);
    }
}

int add_patches(patch_list *list, const adapter_module *module) {
    static term (*const readers[])(reading *, const target *) = {read_low_rank, read_hadamard,
                                                                 read_kronecker, read_difference};
    reading r = {.list = list, .module = module, .err = list->err};
    target to = find_target(list->networks, module->name, false);
    for (size_t i = 0; to.count && i < COUNT(readers); i++)
        add_term(&r, readers[i](&r, &to), &to, true);
    add_bias_terms(&r);

    int used = 0;
    for (adapter_part part = 0; part < PART_COUNT; part++)
        used += r.is_used[part] && module->parts[part];
    return used;
}
