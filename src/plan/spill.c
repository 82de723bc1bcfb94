// How a language model steps down: its first experts move to the CPU, and then its first layers.
#include <stdlib.h>

#include "plan/fitter.h"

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

void spill_to_host(fitter *t, const layer_table *layers) {
    fitting *f = t->f;
    int host = t->site->device_count, expert_layers = expert_layer_count(layers);
    f->host_layers = MIN(t->options->host_layers, layers->count);
    f->host_expert_layers = MIN(t->options->host_expert_layers, expert_layers);
    while (!failed(t->err)) {
        share_layers(layers, f, host);
        lend_experts(t, layers);
        compile_all(t);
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
