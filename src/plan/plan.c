#include "plan/plan.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "plan/layout.h"
#include "plan/lower.h"
#include "plan/tuning.h"

enum { HOISTED, REPEATED, PHASES };

struct plan {
    device *dev;
    lowering lowered;
    block *blocks; // for each slot
    buffer_sizes sizes;
    LIST(const weight *) weights; // each once

    // While loaded
    buffer **buffers;
    program *programs[PHASES];
    bool is_hoisted_stale;
};

static void find_lifetimes(plan *p) {
    const lowering *l = &p->lowered;
    for (size_t i = 0; i < l->slots.count; i++) {
        const slot *s = &l->slots.items[i];
        p->blocks[i] = s->kind == SLOT_WORK ? (block){.bytes = s->bytes, .first = INT_MAX}
                                            : (block){.bytes = s->bytes, .last = INT_MAX};
        if (s->kind == SLOT_WEIGHT)
            p->blocks[i].bytes = 0;
    }
    int hoisted = (int)l->hoisted_count;
    for (int i = 0; i < (int)l->steps.count; i++) {
        step_matrices list = matrices_of(&l->steps.items[i]);
        // Weights are decoded into memory that the product before does not use, so as to overlap
        // it.
        bool is_decoding = l->slots.items[slot_index(list.items[0].m->at)].kind == SLOT_WEIGHT;
        int start = is_decoding ? MAX(i - 1, i < hoisted ? 0 : hoisted) : i;
        for (int j = 0; j < list.count; j++) {
            block *b = &p->blocks[slot_index(list.items[j].m->at)];
            b->first = MIN(b->first, start);
            // A hoisted result is read again in every run.
            b->last = b->first < hoisted && i >= hoisted ? INT_MAX : MAX(b->last, i);
        }
    }
    p->blocks[slot_index(l->output.at)].last = INT_MAX;
}

static void list_weights(plan *p, const network *net, error *err) {
    bool *is_listed = NEW(bool, net->weight_count, err);
    for (size_t i = 0; is_listed && i < p->lowered.slots.count; i++) {
        const slot *s = &p->lowered.slots.items[i];
        if (s->kind != SLOT_WEIGHT || is_listed[s->source->stored - net->weights])
            continue;
        is_listed[s->source->stored - net->weights] = true;
        const weight **added = LIST_ADD(&p->weights, err);
        if (added)
            *added = s->source->stored;
    }
    free(is_listed);
}

static void check_fit(const plan *p, error *err) {
    const device *dev = p->dev;
    int64_t weights = dev->reads_host_memory ? 0 : plan_weight_bytes(p);
    if ((uint64_t)(plan_work_bytes(p) + weights) > dev->info.memory)
        fail_as(err, PUMICE_OUT_OF_MEMORY,
                "%.0f MiB are needed, %.0f of them for weights, and %s has %.0f MiB",
                in_mib(plan_work_bytes(p) + weights), in_mib(weights), dev->info.name,
                in_mib((int64_t)dev->info.memory));
    for (size_t i = 0; i < p->sizes.count; i++)
        device_check_size(dev, p->sizes.items[i], err);
}

plan *plan_compile(device *dev, tensor output, error *err) {
    plan *p = NEW(plan, 1, err);
    if (!p)
        return NULL;
    p->dev = dev;
    analysis a = analyse(dev, output, err);
    p->lowered = lower(&a, err);
    analysis_free(&a);

    p->blocks = NEW(block, p->lowered.slots.count, err);
    if (p->blocks)
        find_lifetimes(p);
    p->sizes = layout_blocks(p->blocks, p->lowered.slots.count, dev->largest_buffer, err);
    list_weights(p, output->graph->net, err);
    check_fit(p, err);
    if (failed(err)) {
        plan_free(p);
        return NULL;
    }
    tuning_recall(dev, p->lowered.steps.items, p->lowered.steps.count);
    device_foresee(dev, p->lowered.steps.items, p->lowered.steps.count);
    return p;
}

void plan_free(plan *p) {
    if (!p)
        return;
    plan_unload(p);
    lowering_free(&p->lowered);
    free(p->blocks);
    free(p->sizes.items);
    free(p->weights.items);
    free(p);
}

int64_t plan_work_bytes(const plan *p) {
    int64_t bytes = 0;
    for (size_t i = 0; i < p->sizes.count; i++)
        bytes += p->sizes.items[i];
    return bytes;
}

int64_t plan_weight_bytes(const plan *p) {
    int64_t bytes = 0;
    for (size_t i = 0; i < p->weights.count; i++)
        bytes += weight_bytes(p->weights.items[i]);
    return bytes;
}

static void copy_rows(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                      matrix shape) {
    for (int row = 0; row < shape.rows; row++)
        memcpy((char *)to + row * to_stride, (const char *)from + row * from_stride,
               (size_t)shape.cols * sizeof(float));
}

static void write_matrix(plan *p, matrix m, const float *values, error *err) {
    const block *b = &p->blocks[slot_index(m.at)];
    int64_t row_bytes = m.cols * (int64_t)sizeof(float);
    int64_t size = (m.rows - 1) * m.stride + row_bytes;
    void *padded = m.rows > 1 && m.stride != row_bytes ? allocate((size_t)size, 1, err) : NULL;
    if (padded)
        copy_rows(padded, m.stride, values, row_bytes, m);
    device_write(p->dev, p->buffers[b->buffer], b->offset + slot_offset(m.at),
                 padded ? padded : values, size, err);
    free(padded);
}

static void write_constant(plan *p, size_t index, error *err) {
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
        write_matrix(p, p->lowered.places[t->id], values, err);
        free(values);
    }
}

static address real_address(const plan *p, const residency *weights, address at) {
    const slot *s = &p->lowered.slots.items[slot_index(at)];
    const block *b = &p->blocks[slot_index(at)];
    address base = s->kind == SLOT_WEIGHT ? residency_address(weights, s->source->stored)
                                          : p->buffers[b->buffer]->at + (address)b->offset;
    return base + (address)slot_offset(at);
}

static void record(plan *p, const residency *weights, error *err) {
    size_t count = p->lowered.steps.count, hoisted = p->lowered.hoisted_count;
    step *steps = NEW(step, count, err);
    if (!steps)
        return;
    for (size_t i = 0; i < count; i++) {
        steps[i] = p->lowered.steps.items[i];
        step_matrices list = matrices_of(&steps[i]);
        for (int j = 0; j < list.count; j++)
            list.items[j].m->at = real_address(p, weights, list.items[j].m->at);
    }
    tuning_measure(p->dev, steps + hoisted, count - hoisted, err);
    for (size_t i = 0; i < count; i++)
        p->lowered.steps.items[i].kernel = steps[i].kernel;
    if (hoisted)
        p->programs[HOISTED] = device_record(p->dev, steps, hoisted, err);
    if (count > hoisted)
        p->programs[REPEATED] = device_record(p->dev, steps + hoisted, count - hoisted, err);
    free(steps);
}

void plan_load(plan *p, residency *weights, error *err) {
    if (failed(err) || !(p->buffers = NEW(buffer *, p->sizes.count, err)))
        return;
    for (size_t i = 0; i < p->sizes.count; i++)
        p->buffers[i] = device_allocate(p->dev, p->sizes.items[i], err);
    residency_bring(weights, p->weights.items, p->weights.count, err);
    for (size_t i = 0; i < p->lowered.slots.count && !failed(err); i++)
        write_constant(p, i, err);
    record(p, weights, err);
    p->is_hoisted_stale = true;
}

void plan_unload(plan *p) {
    if (!p || !p->buffers)
        return;
    for (int i = 0; i < PHASES; i++) {
        device_discard(p->dev, p->programs[i]);
        p->programs[i] = NULL;
    }
    for (size_t i = 0; i < p->sizes.count; i++)
        device_release(p->dev, p->buffers[i]);
    free(p->buffers);
    p->buffers = NULL;
}

void plan_write(plan *p, tensor input, const float *values, error *err) {
    if (failed(err) || !p->lowered.places[input->id].rows)
        return;
    write_matrix(p, p->lowered.places[input->id], values, err);
    p->is_hoisted_stale = p->is_hoisted_stale || !input->varies;
}

void plan_read(plan *p, float *output, error *err) {
    if (failed(err))
        return;
    matrix m = p->lowered.output;
    const block *b = &p->blocks[slot_index(m.at)];
    int64_t row_bytes = m.cols * (int64_t)sizeof(float);
    int64_t size = (m.rows - 1) * m.stride + row_bytes;
    void *padded = m.stride != row_bytes ? allocate((size_t)size, 1, err) : NULL;
    device_read(p->dev, p->buffers[b->buffer], b->offset + slot_offset(m.at),
                padded ? padded : output, size, err);
    if (padded)
        copy_rows(output, row_bytes, padded, m.stride, m);
    free(padded);
}

void plan_run_timed(plan *p, double *seconds, error *err) {
    if (failed(err))
        return;
    if (p->is_hoisted_stale && p->programs[HOISTED])
        device_run(p->dev, p->programs[HOISTED], NULL, err);
    p->is_hoisted_stale = failed(err);
    if (p->programs[REPEATED])
        device_run(p->dev, p->programs[REPEATED], seconds, err);
}

void plan_run(plan *p, error *err) {
    plan_run_timed(p, NULL, err);
}

const step *plan_repeated_steps(const plan *p, size_t *count) {
    *count = p->lowered.steps.count - p->lowered.hoisted_count;
    return p->lowered.steps.items + p->lowered.hoisted_count;
}
