// Measures an arrangement by compiling it. ladder.c and spill.c choose which to try.

#include <stdlib.h>
#include <string.h>

#include "plan/fitter.h"

// A card maps pinned memory through tables in its own memory, of 8 bytes for a page.
enum { PAGE_TABLE_RATIO = 512 };

// A language model's smaller batches are compiled as they come, each with its constants.
enum { LATER_PLANS = 24 };

// From here on, copying a layer's experts to a GPU is quicker than using them on the CPU.
enum { MANY_ROWS = 256 };

static void free_plans(fitting *f) {
    for (size_t i = 0; i < f->plans.count; i++)
        plan_free(f->plans.items[i]);
    f->plans.count = 0;
}

void fitting_clear(fitting *f) {
    free_plans(f);
    free(f->plans.items);
    free(f->uses.items);
    free(f->where.device_of);
    free(f->where.keeping);
    free(f->for_many_rows.device_of);
    free(f->for_many_rows.keeping);
    memset(f, 0, sizeof *f);
}

const arrangement *arrangement_for(const fitting *f, tensor output) {
    return f->for_many_rows.device_of && output->rows >= MANY_ROWS ? &f->for_many_rows : &f->where;
}

int64_t allocated_bytes(const fitting *f, int dev_index) {
    const device_need *need = &f->needs[dev_index];
    bool is_mapped = f->where.devices[dev_index]->reads_host_memory;
    return need->work + need->cache + (is_mapped ? 0 : need->weights[WEIGHT_RESIDENT]);
}

static void note_uses(fitter *t, const plan *p) {
    size_t known = t->f->uses.count;
    for (const weight_use *use = p->weights.items; use < p->weights.items + p->weights.count;
         use++) {
        size_t i = 0;
        while (i < known && (t->f->uses.items[i].stored != use->stored ||
                             t->f->uses.items[i].device != use->device))
            i++;
        weight_use *added = i == known ? LIST_ADD(&t->f->uses, t->err) : NULL;
        if (added)
            *added = *use;
    }
}

static void measure(fitter *t, int dev_index) {
    fitting *f = t->f;
    device_need *need = &f->needs[dev_index];
    *need = (device_need){need->room, need->held, .allowance = need->allowance};
    buffer_sizes shared = {0}, all = {0};
    for (size_t i = 0; i < f->plans.count; i++) {
        const plan *p = f->plans.items[i];
        remembered memory = p->lowered.memory[dev_index];
        int64_t pages = divide_up(t->options->remembered_tokens, PAGE_TOKENS);
        need->cache = MAX(need->cache,
                          t->options->sequences * memory.state_bytes + pages * memory.page_bytes);
        need->work += total_bytes(&p->on[dev_index].own);
        grow_to_hold(&shared, &p->on[dev_index].shared, t->err);
        grow_to_hold(&all, &p->on[dev_index].own, t->err);
    }
    need->work += total_bytes(&shared);
    grow_to_hold(&all, &shared, t->err);
    for (size_t i = 0; i < all.count; i++)
        need->largest_buffer = MAX(need->largest_buffer, all.items[i]);
    for (const weight_use *use = f->uses.items; use < f->uses.items + f->uses.count; use++)
        if (use->device == dev_index) {
            need->weights[use->keeping] += weight_bytes(use->stored);
            need->largest_buffer = MAX(need->largest_buffer, weight_bytes(use->stored));
        }
    need->work += need->weights[WEIGHT_PINNED] / PAGE_TABLE_RATIO;
    if (t->options->spills_to_host && f->plans.count)
        need->work += LATER_PLANS * total_bytes(&f->plans.items[0]->on[dev_index].own);
    free(shared.items);
    free(all.items);
}

void compile_all(fitter *t) {
    fitting *f = t->f;
    free_plans(f);
    f->uses.count = 0;
    t->flops = f->bands = 0;
    for (size_t i = 0; i < t->outputs->count; i++) {
        plan *p =
            plan_compile(arrangement_for(f, t->outputs->items[i]), t->outputs->items[i], t->err);
        plan **added = LIST_ADD(&f->plans, t->err);
        if (!added) {
            plan_free(p);
            return;
        }
        *added = p;
        note_uses(t, p);
        f->bands = MAX(f->bands, p->bands);
        for (size_t j = 0; j < p->lowered.steps.count; j++)
            t->flops += step_flops(&p->lowered.steps.items[j]);
    }
    for (int dev_index = 0; dev_index < f->where.device_count; dev_index++)
        measure(t, dev_index);
}

int first_overfull(const fitting *f) {
    for (int dev_index = 0; dev_index < f->where.device_count; dev_index++)
        if (allocated_bytes(f, dev_index) > f->needs[dev_index].room ||
            f->needs[dev_index].largest_buffer > f->where.devices[dev_index]->largest_buffer)
            return dev_index;
    return -1;
}

static void add_device(fitting *f, device *dev, const claim *c, const int64_t *limits) {
    int index = f->where.device_count++;
    int64_t yielding = claim_yielding(c, dev);
    int64_t room = device_room_after(dev, yielding), allowance = driver_allowance(room);
    f->where.devices[index] = dev;
    f->where.spares_host = f->where.spares_host || dev->shares_host_memory;
    f->needs[index].room = limits[index] ? MIN(limits[index], room - allowance) : room - allowance;
    f->needs[index].held = MAX(device_memory(dev).used - yielding, 0);
    f->needs[index].allowance = allowance;
}

static void refuse(const fitting *f, error *err) {
    int index = first_overfull(f);
    const device_need *need = &f->needs[index];
    const device *dev = f->where.devices[index];
    int64_t wanted = allocated_bytes(f, index);
    if (wanted <= need->room)
        device_check_size(dev, need->largest_buffer, err);
    fail_as(err, PUMICE_OUT_OF_MEMORY, "no plan fits %s: %.1f MiB wanted and %.1f MiB free%s",
            dev->info.name, in_mib(wanted), in_mib(need->room), dev->cap ? " under the cap" : "");
}

void fit(fitting *f, const site *s, const tensor_list *outputs, const fit_options *options,
         const int64_t *limits, error *err) {
    fitting_clear(f);
    if (failed(err))
        return;
    fitter t = {f, s, outputs, options, outputs->items[0]->graph->net, .err = err};
    f->where.spares_host = s->waits == WAIT_ON_DISK;
    for (int i = 0; i < s->device_count; i++)
        add_device(f, s->devices[i], &s->claim, limits);
    bool can_spill = options->spills_to_host && s->host && s->host != s->devices[0];
    if (can_spill)
        add_device(f, s->host, &s->claim, limits);

    layer_table layers = {0};
    if (f->where.device_count > 1) {
        layers = find_layers(outputs, err);
        f->where.device_of = NEW(uint8_t, t.net->weight_count, err);
    }
    if (can_spill && !failed(err)) {
        spill_to_host(&t, &layers);
    } else if (!failed(err)) {
        if (f->where.device_of)
            share_layers(&layers, f, s->device_count);
        if (options->spills_to_host)
            compile_all(&t);
        else
            climb_down(&t);
    }
    if (!failed(err) && first_overfull(f) >= 0)
        refuse(f, err);
    layer_table_free(&layers);
}
