// OP_CACHED_ATTENTION in f64. It first checks what the kernel stored, and then attends to that, so
// a number that lay halfway between two roundings costs no tolerance.
#include <stdlib.h>

#include "base/float16.h"
#include "reference.h"

enum { KEYS, VALUES, SIDES };
enum { Q8_RUN = 32 };

typedef struct {
    check *t;
    const cached_attention_step *step;
    const sample *tables;
    remembered_bytes pages;
    sequence_rows sequence;
    int key_head;
    float *cached[SIDES]; // [position][head size]
    comparison stored[SIDES], out;
} attention_check;

typedef struct {
    address numbers, scales;
} cached_row;

static cached_row cached_row_at(const attention_check *c, int side, int position) {
    const cached_attention_step *a = c->step;
    address page, entry = c->sequence.place.pages + position / PAGE_TOKENS * sizeof page;
    memcpy(&page, bytes_before(c->tables, entry), sizeof page);
    int size = a->head_size, block = side * (a->k.cols / size) + c->key_head;
    address start = page + a->page_offset + block * type_bytes(a->cache_type, size) * PAGE_TOKENS;
    int first = position % PAGE_TOKENS * size;
    if (a->cache_type == TYPE_F16)
        return (cached_row){start + first * sizeof(uint16_t), 0};
    return (cached_row){start + first,
                        start + PAGE_TOKENS * size + first / Q8_RUN * sizeof(uint16_t)};
}

// While timing, the pages are not read back.
static void read_row(const attention_check *c, cached_row row, float *values) {
    int size = c->step->head_size;
    if (c->t->is_timing) {
        for (int i = 0; i < size; i += Q8_RUN)
            value_types[TYPE_F16].decode(
                bytes_before(c->pages.pool, row.numbers + i * sizeof(uint16_t)), values + i,
                Q8_RUN);
        return;
    }
    value_types[row.scales ? TYPE_I8 : TYPE_F16].decode(bytes_after(&c->pages, row.numbers), values,
                                                        size);
    float scales[MAX_CACHED_HEAD_SIZE / Q8_RUN];
    if (row.scales)
        value_types[TYPE_F16].decode(bytes_after(&c->pages, row.scales), scales, size / Q8_RUN);
    for (int i = 0; row.scales && i < size; i++)
        values[i] *= scales[i / Q8_RUN];
}

// Values have no norm, and are not turned.
static void prepare_head(const cached_attention_step *a, const matrix *m, const norm *n, int row,
                         int col, expectation *head) {
    int size = a->head_size;
    for (int i = 0; i < size; i++)
        head[i] = (expectation){.value = row_of(m, row)[col + i]};
    if (!n)
        return;
    if (n->gain.rows)
        normalise(head, size, n->epsilon, false);
    for (int i = 0; n->gain.rows && i < size; i++)
        head[i] = times(head[i], row_of(&n->gain, 0)[i]);
    if (a->angles.rows)
        rotate(head, a->angles.cols, row_of(&a->angles, row), !a->turns_pairs);
}

static void check_stored(attention_check *c, int side, int row, cached_row place, float *got) {
    const cached_attention_step *a = c->step;
    int size = a->head_size, col = c->key_head * size;
    expectation want[MAX_CACHED_HEAD_SIZE];
    prepare_head(a, side == KEYS ? &a->k : &a->v, side == KEYS ? &a->k_norm : NULL, row, col, want);
    if (c->t->is_timing) {
        for (int i = 0; i < size; i++)
            got[i] = from_f16(to_f16((float)want[i].value));
        return;
    }
    own_bytes(&c->pages, place.numbers, type_bytes(place.scales ? TYPE_I8 : TYPE_F16, size));
    if (place.scales)
        own_bytes(&c->pages, place.scales, type_bytes(TYPE_F16, size / Q8_RUN));
    for (int run = 0; run < size; run += Q8_RUN) {
        double peak = 0;
        for (int i = run; place.scales && i < run + Q8_RUN; i++)
            peak = fmax(peak, fabs(want[i].value));
        for (int i = run; i < run + Q8_RUN; i++) {
            want[i].tolerance += peak * (0.5 / 127 + 0x1p-10);
            compare_value(got[i], TYPE_F16, row, col + i, want[i], &c->stored[side]);
        }
    }
}

static void gather_head(attention_check *c) {
    const sequence_rows *s = &c->sequence;
    for (int side = 0; side < SIDES; side++)
        for (int position = 0; position <= s->place.last; position++) {
            cached_row place = cached_row_at(c, side, position);
            float *values = c->cached[side] + (size_t)position * c->step->head_size;
            read_row(c, place, values);
            if (position >= s->place.position)
                check_stored(c, side, s->first_row + position - s->place.position, place, values);
        }
}

// `scores` has room for each key.
static void check_head(attention_check *c, int row, int head, expectation *scores) {
    const cached_attention_step *a = c->step;
    int size = a->head_size, q_col = head * size * (a->is_gated ? 2 : 1);
    int last = c->sequence.place.position + row - c->sequence.first_row;
    int first = a->window ? MAX(0, last - a->window + 1) : 0;
    double roundoff = fmax(operand_roundoff(c->t->kernel), c->t->is_timing ? 0x1p-11 : 0);

    expectation prepared[MAX_CACHED_HEAD_SIZE];
    prepare_head(a, &a->q, &a->q_norm, row, q_col, prepared);
    float q[MAX_CACHED_HEAD_SIZE];
    for (int i = 0; i < size; i++)
        q[i] = (float)(prepared[i].value * a->scale);
    double sink = a->sinks.rows ? row_of(&a->sinks, 0)[head] : -INFINITY, top = sink;
    for (int key = first; key <= last; key++) {
        dot d = {0};
        add_dot(&d, q, c->cached[KEYS] + (size_t)key * size, size);
        // The 1 is for the rounding of the probability and the value.
        scores[key] = (expectation){d.sum, expm1(6 * roundoff * (sqrt(d.squares) + 1)), false};
        top = fmax(top, d.sum);
    }

    // Timed pages repeat, and the copies of a key err alike.
    double repeats = c->t->is_timing ? 1 + (double)(last - first) / c->pages.pool->period : 1;
    double total = exp(sink - top), total_variance = 0;
    double sums[MAX_CACHED_HEAD_SIZE] = {0}, variances[MAX_CACHED_HEAD_SIZE] = {0};
    for (int key = first; key <= last; key++) {
        double weight = exp(scores[key].value - top), slip = weight * scores[key].tolerance;
        const float *value = c->cached[VALUES] + (size_t)key * size;
        total += weight;
        total_variance += slip * slip;
#pragma omp simd
        for (int i = 0; i < size; i++) {
            sums[i] += weight * value[i];
            variances[i] += slip * slip * value[i] * value[i];
        }
    }
    for (int i = 0; i < size; i++) {
        double value = sums[i] / total;
        double tolerance = (sqrt(variances[i]) + sqrt(total_variance) * fabs(value)) / total;
        tolerance *= sqrt(repeats);
        tolerance += (roundoff + sum_error(last - first + 1)) * fabs(value) + roundoff / 64;
        double gate = a->is_gated ? sigmoid(row_of(&a->q, row)[q_col + size + i]) : 1;
        expectation want = times((expectation){value, tolerance, false}, gate);
        compare_element(sample_of(&a->out), row, head * size + i, want, &c->out);
    }
}

// While timing, it checks a few rows of the last key head.
static void check_sequence(attention_check *c) {
    const cached_attention_step *a = c->step;
    const sequence_rows *s = &c->sequence;
    int key_heads = a->k.cols / a->head_size, served = a->out.cols / a->k.cols;
    bool is_timing = c->t->is_timing;
    size_t keys = s->place.last + 1;
    expectation *scores = NEW(expectation, keys, &c->t->err);
    for (int side = 0; side < SIDES; side++)
        c->cached[side] = NEW(float, keys * a->head_size, &c->t->err);
    for (int head = is_timing ? key_heads - 1 : 0; head < key_heads && !failed(&c->t->err);
         head++) {
        c->key_head = head;
        gather_head(c);
        for (int row = s->rows - 1; row >= 0; row -= is_timing ? s->rows / 3 + 1 : 1)
            for (int i = is_timing ? served - 1 : 0; i < served; i++)
                check_head(c, s->first_row + row, head * served + i, scores);
    }
    free(scores);
    for (int side = 0; side < SIDES; side++)
        free(c->cached[side]);
}

bool verify_cached_attention(check *t, const check_case *c) {
    const cached_attention_step *a = &c->on_host.cached;
    attention_check state = {
        .t = t, .step = a, .tables = c->extras.unlisted, .pages = open_remembered(t, c)};
    while (next_sequence(&a->places, a->is_one_sequence, &state.sequence))
        check_sequence(&state);
    compare_padding(&a->places, &a->out, &state.out);
    return close_remembered(t, c, &state.pages) &&
           is_within_tolerance(t, c, &state.stored[KEYS], "the stored keys") &&
           is_within_tolerance(t, c, &state.stored[VALUES], "the stored values") &&
           is_within_tolerance(t, c, &state.out, "out");
}
