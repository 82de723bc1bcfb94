#include "plan/fit.h"

#include <stdlib.h>
#include <string.h>

#include "base/host_memory.h"
#include "plan/layers.h"
#include "plan/streaming.h"

enum { MOST_PIECES = 128, STREAMING_TRIES = 8 };

// A card maps pinned memory through tables in its own memory, of 8 bytes for a page.
enum { PAGE_TABLE_RATIO = 512 };

// A language model's smaller batches are compiled as they come, each with its constants.
enum { LATER_PLANS = 24 };

// From here on, copying a layer's experts to a GPU is quicker than using them on the CPU.
enum { MANY_ROWS = 256 };

// Each rung divides the largest value into pieces, and the largest image into what may be kept.
static const struct {
    int pieces, kept;
} rungs[] = {{0, 1}, {4, 1}, {8, 2}, {16, 4}, {32, 4}, {64, 8}};

// Scripts ask for tiles out of habit, so only small ones are taken to be worth computing images
// anew.
static size_t first_rung(int least_pieces) {
    return least_pieces > rungs[3].pieces ? 3 : least_pieces > 1 ? 2 : 0;
}

typedef struct {
    fitting *f;
    const site *site;
    const tensor_list *outputs;
    const fit_options *options;
    const network *net;
    int64_t largest_value, largest_image;
    LIST(weight_use) uses; // of all plans, each once
    double flops;
    error *err;
} fitter;

static void free_plans(fitting *f) {
    for (size_t i = 0; i < f->plans.count; i++)
        plan_free(f->plans.items[i]);
    f->plans.count = 0;
}

void fitting_clear(fitting *f) {
    free_plans(f);
    free(f->plans.items);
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
    size_t known = t->uses.count;
    for (const weight_use *use = p->weights.items; use < p->weights.items + p->weights.count;
         use++) {
        size_t i = 0;
        while (i < known &&
               (t->uses.items[i].stored != use->stored || t->uses.items[i].device != use->device))
            i++;
        weight_use *added = i == known ? LIST_ADD(&t->uses, t->err) : NULL;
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
    for (const weight_use *use = t->uses.items; use < t->uses.items + t->uses.count; use++)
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

// Compiles every graph under the present arrangement.
static void compile(fitter *t) {
    fitting *f = t->f;
    free_plans(f);
    t->uses.count = 0;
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

// The first device that lacks room, or -1.
static int first_overfull(const fitting *f) {
    for (int dev_index = 0; dev_index < f->where.device_count; dev_index++)
        if (allocated_bytes(f, dev_index) > f->needs[dev_index].room ||
            f->needs[dev_index].largest_buffer > f->where.devices[dev_index]->largest_buffer)
            return dev_index;
    return -1;
}

static bool fits(const fitter *t) {
    return !failed(t->err) && first_overfull(t->f) < 0;
}

static bool keeps_no_weights(const fitter *t, int dev_index) {
    return t->site->waits == WAIT_ON_DISK && t->f->where.devices[dev_index]->shares_host_memory;
}

static bool may_stream(const fitter *t) {
    waiting_place waits = t->site->waits;
    return waits != WAIT_NOWHERE && (waits != WAIT_ANYWHERE || !t->site->never_steps_down);
}

static bool fits_resident(fitter *t, size_t rung) {
    arrangement *where = &t->f->where;
    if (where->keeping)
        memset(where->keeping, WEIGHT_RESIDENT, t->net->weight_count);
    int pieces = MAX(rungs[rung].pieces, MIN(t->options->least_pieces, MOST_PIECES));
    where->pieces = (piece_limits){rung ? divide_up(t->largest_value, pieces) : 0,
                                   t->largest_image / rungs[rung].kept};
    compile(t);
    for (int dev_index = 0; dev_index < where->device_count; dev_index++)
        if (keeps_no_weights(t, dev_index))
            return false;
    return fits(t);
}

// Pinned memory cannot be paged out, so the system keeps a good part of what is free.
static int64_t pinnable_bytes(const fitter *t) {
    if (!t->options->runs_often || t->site->waits == WAIT_ON_DISK)
        return 0;
    int64_t free_bytes = host_free_bytes();
    return free_bytes - MIN(free_bytes / 4, 4 * GIB);
}

// `resident` has the bytes that may stay on each device, or -1 where all do.
static void compile_streamed(fitter *t, const int64_t *resident) {
    arrangement *where = &t->f->where;
    int64_t pinnable = pinnable_bytes(t), none = 0;
    for (int i = 0; where->keeping && i < where->device_count; i++) {
        const device *dev = where->devices[i];
        bool can_pin = dev->backend->pin && !dev->shares_host_memory;
        if (resident[i] >= 0)
            choose_streamed(t->uses.items, t->uses.count, t->net, i, resident[i],
                            can_pin ? &pinnable : &none, where->keeping);
    }
    compile(t);
}

// Follows fits_resident. The layout decides how much room fetched weights take, so each try gives
// up what the one before was short of.
static bool fits_streamed(fitter *t) {
    fitting *f = t->f;
    int64_t resident[MAX_PLAN_DEVICES];
    for (int i = 0; i < f->where.device_count; i++) {
        int64_t spare = f->needs[i].room - f->needs[i].work;
        if (spare < 0 || f->needs[i].largest_buffer > f->where.devices[i]->largest_buffer)
            return false;
        int64_t lead = MIN(useful_lead(t->uses.items, t->uses.count, i), spare / 2);
        f->where.fetched_ahead[i] = f->where.devices[i]->reads_host_memory ? 0 : lead;
        bool is_short = allocated_bytes(f, i) > f->needs[i].room;
        resident[i] = keeps_no_weights(t, i) ? 0 : is_short ? spare - lead : -1;
    }
    if (!f->where.keeping)
        f->where.keeping = NEW(uint8_t, t->net->weight_count, t->err);
    for (int tries = STREAMING_TRIES; tries-- > 0;) {
        compile_streamed(t, resident);
        int i = first_overfull(f);
        if (i < 0 || failed(t->err) || (resident[i] <= 0 && !f->where.fetched_ahead[i]))
            break;
        int64_t kept = f->needs[i].weights[WEIGHT_RESIDENT];
        if (resident[i] <= 0 || tries == 1)
            f->where.fetched_ahead[i] = 0;
        resident[i] = tries == 1 ? 0 : MAX(kept - (allocated_bytes(f, i) - f->needs[i].room), 0);
    }
    return fits(t);
}

static void find_largest(fitter *t) {
    for (size_t i = 0; i < t->outputs->count; i++) {
        listing l = list_nodes(t->outputs->items[i], t->err);
        t->largest_value = MAX(t->largest_value, largest_value(&l, false));
        t->largest_image = MAX(t->largest_image, largest_value(&l, true));
        listing_free(&l);
    }
}

static bool weights_fit_alone(const fitting *f) {
    for (int dev_index = 0; dev_index < f->where.device_count; dev_index++)
        if (allocated_bytes(f, dev_index) - f->needs[dev_index].work > f->needs[dev_index].room)
            return false;
    return true;
}

// Cutting costs little, so one more rung of it is better than streaming.
static void climb_down(fitter *t) {
    find_largest(t);
    bool is_resident = fits_resident(t, 0);
    double whole_flops = t->flops;
    size_t rung = first_rung(t->options->least_pieces);
    size_t last = t->site->never_steps_down ? rung : COUNT(rungs) - 1;
    for (; !failed(t->err); rung++) {
        if (rung ? fits_resident(t, rung) : is_resident)
            break;
        if (may_stream(t) && rung < last && weights_fit_alone(t->f) &&
            (fits_resident(t, rung + 1) || fits_resident(t, rung)))
            break;
        if ((may_stream(t) && fits_streamed(t)) || rung == last)
            break;
    }
    t->f->extra_arithmetic = whole_flops > 0 ? t->flops / whole_flops - 1 : 0;
}

// Two layers' experts are on a device at a time, one in use and one arriving, if that takes no more
// than a quarter of its room.
static void lend_experts(fitter *t, const layer_table *layers) {
    fitting *f = t->f;
    arrangement *lent = &f->for_many_rows;
    free(lent->device_of);
    free(lent->keeping);
    *lent = f->where;
    lent->device_of = lent->keeping = NULL;
    lent->spares_host = false; // the CPU goes on reading them
    int64_t lead = 2 * largest_experts(layers);
    bool has_room = f->host_expert_layers > f->host_layers;
    for (int i = 0; i < t->site->device_count; i++) {
        has_room = has_room && lead <= f->needs[i].room / 4;
        lent->fetched_ahead[i] = lead;
    }
    if (!has_room)
        return;
    lent->device_of = NEW(uint8_t, t->net->weight_count, t->err);
    lent->keeping = NEW(uint8_t, t->net->weight_count, t->err);
    if (!lent->keeping)
        return;
    join_experts_to_layers(layers, f->where.device_of, lent->device_of);
    for (size_t i = 0; i < t->net->weight_count; i++)
        lent->keeping[i] =
            lent->device_of[i] == f->where.device_of[i] ? WEIGHT_RESIDENT : WEIGHT_IN_FILE;
}

static void spill(fitter *t, const layer_table *layers) {
    fitting *f = t->f;
    int host = t->site->device_count, expert_layers = expert_layer_count(layers);
    f->host_layers = MIN(t->options->host_layers, layers->count);
    f->host_expert_layers = MIN(t->options->host_expert_layers, expert_layers);
    while (!failed(t->err)) {
        share_layers(layers, f, host);
        lend_experts(t, layers);
        compile(t);
        int overfull = first_overfull(f);
        if (overfull < 0 || overfull == host || t->site->never_steps_down ||
            f->host_layers == layers->count)
            break;
        if (f->host_expert_layers < expert_layers)
            f->host_expert_layers++;
        else
            f->host_layers++;
    }
}

static void add_device(fitting *f, device *dev, const int64_t *limits) {
    int index = f->where.device_count++;
    int64_t room = device_room(dev), allowance = driver_allowance(room);
    f->where.devices[index] = dev;
    f->where.spares_host = f->where.spares_host || dev->shares_host_memory;
    f->needs[index].room = limits[index] ? MIN(limits[index], room - allowance) : room - allowance;
    f->needs[index].held = device_memory(dev).used;
    f->needs[index].allowance = allowance;
}

static void refuse(const fitting *f, error *err) {
    int index = first_overfull(f);
    const device_need *need = &f->needs[index];
    const device *dev = f->where.devices[index];
    int64_t wanted = allocated_bytes(f, index);
    if (wanted <= need->room)
        device_check_size(dev, need->largest_buffer, err);
    fail_as(err, PUMICE_OUT_OF_MEMORY,
            "no plan fits %s: %.1f MiB wanted, %.1f of them for weights, and %.1f MiB free%s",
            dev->info.name, in_mib(wanted), in_mib(wanted - need->work - need->cache),
            in_mib(need->room), dev->cap ? " under the cap" : "");
}

void fit(fitting *f, const site *s, const tensor_list *outputs, const fit_options *options,
         const int64_t *limits, error *err) {
    fitting_clear(f);
    if (failed(err))
        return;
    fitter t = {f, s, outputs, options, outputs->items[0]->graph->net, .err = err};
    f->where.spares_host = s->waits == WAIT_ON_DISK;
    for (int i = 0; i < s->device_count; i++)
        add_device(f, s->devices[i], limits);
    bool can_spill = options->spills_to_host && s->host && s->host != s->devices[0];
    if (can_spill)
        add_device(f, s->host, limits);

    layer_table layers = {0};
    if (f->where.device_count > 1) {
        layers = find_layers(outputs, err);
        f->where.device_of = NEW(uint8_t, t.net->weight_count, err);
    }
    if (can_spill && !failed(err)) {
        spill(&t, &layers);
    } else if (!failed(err)) {
        if (f->where.device_of)
            share_layers(&layers, f, s->device_count);
        if (options->spills_to_host)
            compile(&t);
        else
            climb_down(&t);
    }
    if (!failed(err) && first_overfull(f) >= 0)
        refuse(f, err);
    layer_table_free(&layers);
    free(t.uses.items);
}
