// A compiled plan on its devices: loading, running, and the values that go in and out.
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "plan/plan.h"
#include "plan/tuning.h"

typedef struct {
    device *dev;
    buffer *memory;
    int64_t offset;
} spot;

static spot spot_of(const plan *p, address at) {
    int dev_index = p->lowered.slots.items[slot_index(at)].device;
    const block *b = &p->blocks[slot_index(at)];
    buffer *memory = is_lasting(b) ? p->on[dev_index].buffers[b->buffer]
                                   : residency_work(p->home, dev_index, b->buffer);
    return (spot){p->where->devices[dev_index], memory, b->offset + slot_offset(at)};
}

// Rows with padding pass through the host this many bytes at a time.
#define PADDED_BYTES (8 * MIB)

static void move_bytes(const plan *p, address at, void *bytes, int64_t size, bool is_write,
                       error *err) {
    spot place = spot_of(p, at);
    if (is_write)
        device_write(place.dev, place.memory, place.offset, bytes, size, err);
    else
        device_read(place.dev, place.memory, place.offset, bytes, size, err);
}

static void copy_rows(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                      int rows) {
#pragma omp parallel for if (rows > MANY_VALUES)
    for (int row = 0; row < rows; row++)
        memcpy(to + row * to_stride, from + row * from_stride, (size_t)MIN(to_stride, from_stride));
}

static void move_matrix(const plan *p, matrix m, char *values, bool is_write, error *err) {
    int64_t row_bytes = m.cols * (int64_t)sizeof(float);
    if (m.rows == 1 || m.stride == row_bytes) {
        move_bytes(p, m.at, values, m.rows * row_bytes, is_write, err);
        return;
    }
    int at_once = (int)MIN(divide_up(PADDED_BYTES, m.stride), m.rows);
    char *padded = allocate((size_t)at_once, (size_t)m.stride, err);
    for (int first = 0; padded && first < m.rows && !failed(err); first += at_once) {
        int rows = MIN(at_once, m.rows - first);
        if (is_write)
            copy_rows(padded, m.stride, values + first * row_bytes, row_bytes, rows);
        move_bytes(p, m.at + (address)(first * m.stride), padded, (rows - 1) * m.stride + row_bytes,
                   is_write, err);
        if (!is_write)
            copy_rows(values + first * row_bytes, row_bytes, padded, m.stride, rows);
    }
    free(padded);
}

static void write_matrix(const plan *p, matrix m, const float *values, error *err) {
    move_matrix(p, m, (char *)values, true, err);
}

static void read_matrix(const plan *p, matrix m, float *values, error *err) {
    move_matrix(p, m, (char *)values, false, err);
}

static void write_constant(const plan *p, size_t index, error *err) {
    const slot *s = &p->lowered.slots.items[index];
    tensor t = s->source;
    address at = (address)index << SLOT_SHIFT;
    if (s->kind == SLOT_CONSTANT) {
        write_matrix(p, p->lowered.places[t->id], t->values, err);
    } else if (s->kind == SLOT_SCALES) {
        write_matrix(p, activation_matrix(at, TYPE_F32, 1, t->rows),
                     t->stored->scales + t->first_row, err);
    } else if (s->kind == SLOT_VECTOR) {
        float *values = NEW(float, (size_t)t->cols, err);
        if (!values)
            return;
        weight_decode(t->stored, 0, t->stored->rows, values);
        spare_host(p->where, t->stored);
        write_matrix(p, p->lowered.places[t->id], values, err);
        free(values);
    }
}

static step with_real_addresses(const plan *p, step s) {
    step_matrices list = matrices_of(&s);
    for (int i = 0; i < list.count; i++) {
        matrix *m = list.items[i].m;
        const slot *in = slot_of(&p->lowered, m);
        if (s.op == OP_FETCH) {
            residency_set_source(p->home, in->device, in->source->stored, &s.fetch);
            s.fetch.is_mapped = s.fetch.is_mapped && p->where->spares_host;
        }
        if (in->kind == SLOT_WEIGHT) {
            m->at = residency_address(p->home, in->device, in->source->stored) +
                    (address)slot_offset(m->at);
        } else {
            spot at = spot_of(p, m->at);
            m->at = at.memory->at + (address)at.offset;
        }
    }
    return s;
}

static void record_part(plan *p, plan_part *part, error *err) {
    device *dev = p->where->devices[part->device];
    step *planned = p->lowered.steps.items + part->first, *steps = NEW(step, part->count, err);
    if (!steps)
        return;
    for (size_t i = 0; i < part->count; i++)
        steps[i] = with_real_addresses(p, planned[i]);
    if (part->first >= p->lowered.hoisted_count)
        tuning_measure(dev, steps, part->count, err);
    else
        tuning_recall(dev, steps, part->count);
    for (size_t i = 0; i < part->count; i++)
        planned[i].kernel = steps[i].kernel;
    part->recorded = device_record(dev, steps, part->count, err);
    free(steps);
}

static void record(plan *p, error *err) {
    const lowering *l = &p->lowered;
    const step *steps = l->steps.items;
    for (size_t first = 0, end; first < l->steps.count && !failed(err); first = end) {
        int dev_index = device_of_step(l, &steps[first]);
        end = first + 1;
        while (steps[first].kernel && end < l->steps.count && end != l->hoisted_count &&
               steps[end].kernel && device_of_step(l, &steps[end]) == dev_index)
            end++;
        plan_part *part = LIST_ADD(&p->parts, err);
        if (!part)
            return;
        *part = (plan_part){first, end - first, dev_index, NULL};
        if (steps[first].kernel)
            record_part(p, part, err);
    }
}

void plan_load(plan *p, residency *home, error *err) {
    if (failed(err))
        return;
    plan_unload(p);
    p->home = home;
    for (int dev_index = 0; dev_index < p->where->device_count; dev_index++) {
        plan_memory *m = &p->on[dev_index];
        residency_provide_work(home, dev_index, &m->shared, err);
        m->buffers = NEW(buffer *, m->own.count, err);
        for (size_t i = 0; m->buffers && i < m->own.count; i++)
            m->buffers[i] = device_allocate(p->where->devices[dev_index], m->own.items[i], err);
    }
    residency_bring(home, p->weights.items, p->weights.count, err);
    for (size_t i = 0; i < p->lowered.slots.count && !failed(err); i++)
        write_constant(p, i, err);
    record(p, err);
    p->generation = residency_generation(home);
    p->is_hoisted_stale = true;
    if (failed(err))
        plan_unload(p);
}

bool plan_is_loaded(const plan *p) {
    return p->home && p->generation == residency_generation(p->home);
}

void plan_unload(plan *p) {
    if (!p)
        return;
    for (size_t i = 0; i < p->parts.count; i++)
        device_discard(p->where->devices[p->parts.items[i].device], p->parts.items[i].recorded);
    free(p->parts.items);
    memset(&p->parts, 0, sizeof p->parts);
    for (int dev_index = 0; dev_index < MAX_PLAN_DEVICES; dev_index++) {
        plan_memory *m = &p->on[dev_index];
        for (size_t i = 0; m->buffers && i < m->own.count; i++)
            device_release(p->where->devices[dev_index], m->buffers[i]);
        free(m->buffers);
        m->buffers = NULL;
    }
    p->home = NULL;
}

void plan_write(plan *p, tensor input, int dev_index, const float *values, error *err) {
    for (size_t i = 0; !failed(err) && i < p->lowered.slots.count; i++) {
        const slot *s = &p->lowered.slots.items[i];
        if (s->kind != SLOT_INPUT || s->source->origin != input ||
            (dev_index != EVERY_DEVICE && s->device != dev_index))
            continue;
        write_matrix(p, p->lowered.places[s->source->id], values, err);
        p->is_hoisted_stale = p->is_hoisted_stale || !input->varies;
    }
}

void plan_read(plan *p, int first_row, int rows, float *output, error *err) {
    if (failed(err))
        return;
    matrix m = p->lowered.output;
    m.at += (address)(first_row * m.stride);
    m.rows = rows;
    read_matrix(p, m, output, err);
}

static void transfer(const plan *p, const rows_step *copy, error *err) {
    float *values = NEW(float, (size_t)copy->rows *(size_t)copy->cols, err);
    if (!values)
        return;
    read_matrix(p, copy->stages[0].m, values, err);
    write_matrix(p, copy->stages[1].m, values, err);
    free(values);
}

void plan_run(plan *p, double *seconds, error *err) {
    if (failed(err))
        return;
    size_t hoisted = p->lowered.hoisted_count;
    for (const plan_part *part = p->parts.items; part < p->parts.items + p->parts.count; part++) {
        if (part->first < hoisted && !p->is_hoisted_stale)
            continue;
        double *times =
            seconds && part->first >= hoisted ? seconds + (part->first - hoisted) : NULL;
        if (part->recorded) {
            device_run(p->where->devices[part->device], part->recorded, times, err);
            continue;
        }
        double start = clock_seconds();
        transfer(p, &p->lowered.steps.items[part->first].rows, err);
        if (times)
            *times = clock_seconds() - start;
    }
    p->is_hoisted_stale = failed(err);
}
