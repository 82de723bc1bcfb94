#include "plan/plan.h"

#include <limits.h>
#include <stdlib.h>

#include "plan/tuning.h"

// Weights are decoded into memory that the step before does not use, so as to overlap it.
static int start_of(const lowering *l, int index) {
    int first = index < (int)l->hoisted_count ? 0 : (int)l->hoisted_count;
    while (index > first && is_decoding(l, &l->steps.items[index]))
        index--;
    return index;
}

static void find_lifetimes(plan *p) {
    const lowering *l = &p->lowered;
    for (size_t i = 0; i < l->slots.count; i++) {
        slot_kind kind = l->slots.items[i].kind;
        p->blocks[i].bytes = kind == SLOT_WEIGHT ? 0 : l->slots.items[i].bytes;
        p->blocks[i].first = kind == SLOT_WORK || kind == SLOT_FETCHED ? INT_MAX : -1;
        if (kind == SLOT_INPUT && l->slots.items[i].source->varies)
            p->blocks[i].first = 0;
    }
    int count = (int)l->steps.count, hoisted = (int)l->hoisted_count;
    for (int i = 0; i < count; i++) {
        step_matrices list = matrices_of(&l->steps.items[i]);
        for (int j = 0; j < list.count; j++) {
            block *b = &p->blocks[slot_index(list.items[j].m->at)];
            b->first = MIN(b->first, start_of(l, i));
            b->last = i;
        }
    }
    p->blocks[slot_index(l->output.at)].last = count;
    // A hoisted result is read again in every run.
    for (size_t i = 0; i < l->slots.count; i++)
        if (l->slots.items[i].kind == SLOT_WORK && p->blocks[i].first < hoisted &&
            p->blocks[i].last >= hoisted)
            p->blocks[i].first = -1;
}

static buffer_sizes lay_out(plan *p, int dev_index, bool lasting, error *err) {
    size_t count = p->lowered.slots.count;
    block *chosen = NEW(block, count, err);
    for (size_t i = 0; chosen && i < count; i++)
        if (p->lowered.slots.items[i].device == dev_index && is_lasting(&p->blocks[i]) == lasting)
            chosen[i] = lasting ? (block){.bytes = p->blocks[i].bytes} : p->blocks[i];
    buffer_sizes sizes = layout_blocks(chosen, chosen ? count : 0,
                                       p->where->devices[dev_index]->largest_buffer, err);
    for (size_t i = 0; chosen && i < count; i++)
        if (chosen[i].bytes) {
            p->blocks[i].buffer = chosen[i].buffer;
            p->blocks[i].offset = chosen[i].offset;
        }
    free(chosen);
    return sizes;
}

static void list_weights(plan *p, const network *net, error *err) {
    const lowering *l = &p->lowered;
    size_t *entries = NEW(size_t, net->weight_count * MAX_PLAN_DEVICES, err); // from 1
    for (size_t i = 0; entries && i < l->steps.count; i++) {
        step_matrices list = matrices_of(&l->steps.items[i]);
        for (int j = 0; j < list.count; j++) {
            const slot *s = slot_of(l, list.items[j].m);
            if (!is_weight_slot(s))
                continue;
            size_t *entry =
                &entries[(s->source->stored - net->weights) * MAX_PLAN_DEVICES + s->device];
            weight_use *use = *entry ? &p->weights.items[*entry - 1] : LIST_ADD(&p->weights, err);
            *entry = *entry ? *entry : p->weights.count;
            if (use)
                *use = (weight_use){s->source->stored, s->device,
                                    keeping_of(p->where, net, s->source->stored),
                                    i >= l->hoisted_count};
        }
    }
    free(entries);
}

plan *plan_compile(const arrangement *where, tensor output, error *err) {
    plan *p = NEW(plan, 1, err);
    if (!p)
        return NULL;
    p->where = where;
    p->listed = list_nodes(output, err);
    add_low_rank_terms(&p->listed, err);
    p->bands = cut_into_pieces(&p->listed, where->pieces, err);
    spread_over_devices(&p->listed, where->device_of, err);
    analysis a = analyse(where->devices, &p->listed, err);
    p->lowered = lower(&a, err);
    analysis_free(&a);
    if (where->keeps_operands)
        hoist_operands(&p->lowered, err);
    if (!failed(err))
        overlap_small_products(&p->lowered);
    add_fetches(&p->lowered, where, output->graph->net, err);
    list_weights(p, output->graph->net, err);

    p->blocks = NEW(block, p->lowered.slots.count, err);
    if (p->blocks)
        find_lifetimes(p);
    for (int dev_index = 0; dev_index < where->device_count; dev_index++) {
        p->on[dev_index].own = lay_out(p, dev_index, true, err);
        p->on[dev_index].shared = lay_out(p, dev_index, false, err);
    }
    if (!failed(err))
        return p;
    plan_free(p);
    return NULL;
}

void plan_free(plan *p) {
    if (!p)
        return;
    plan_unload(p);
    lowering_free(&p->lowered);
    listing_free(&p->listed);
    free(p->blocks);
    for (int dev_index = 0; dev_index < MAX_PLAN_DEVICES; dev_index++) {
        free(p->on[dev_index].own.items);
        free(p->on[dev_index].shared.items);
    }
    free(p->weights.items);
    free(p);
}

// Returns an array to free().
static step *steps_on(const plan *p, int dev_index, size_t *count, error *err) {
    const lowering *l = &p->lowered;
    step *steps = NEW(step, l->steps.count, err);
    *count = 0;
    for (size_t i = 0; steps && i < l->steps.count; i++)
        if (l->steps.items[i].kernel && device_of_step(l, &l->steps.items[i]) == dev_index)
            steps[(*count)++] = l->steps.items[i];
    return steps;
}

void plan_foresee(plan *p) {
    error ignored = {0}; // loading meets the same trouble, and reports it
    for (int dev_index = 0; dev_index < p->where->device_count; dev_index++) {
        size_t count;
        step *steps = steps_on(p, dev_index, &count, &ignored);
        tuning_recall(p->where->devices[dev_index], steps, count);
        device_foresee(p->where->devices[dev_index], steps, count);
        free(steps);
    }
}

void plan_vet(const plan *p, error *err) {
    for (int dev_index = 0; !failed(err) && dev_index < p->where->device_count; dev_index++) {
        size_t count;
        step *steps = steps_on(p, dev_index, &count, err);
        device_vet(p->where->devices[dev_index], steps, count, err);
        free(steps);
    }
}

const step *plan_repeated_steps(const plan *p, size_t *count) {
    *count = p->lowered.steps.count - p->lowered.hoisted_count;
    return p->lowered.steps.items + p->lowered.hoisted_count;
}
