// Fits, loads, runs and recovers.
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "plan/runner_parts.h"

// Each failure takes a quarter off the room. A refused kernel is no failure, as it cannot recur.
enum { MOST_FAILURES = 6 };

runner *runner_create(const site *s, const char *name, fit_options options, error *err) {
    runner *r = NEW(runner, 1, err);
    if (!r)
        return NULL;
    *r = (runner){.site = *s, .name = name, .options = options};
    runner_become_tenant(r);
    return r;
}

void runner_unload(runner *r) {
    if (!r)
        return;
    tenancy *among = r->site.claim.among;
    tenancy_leave(among, &r->tenant);
    for (size_t i = 0; i < r->fit.plans.count; i++)
        plan_unload(r->fit.plans.items[i]);
    if (r->home && among && r->site.waits != WAIT_ON_DISK)
        residency_bequeath(r->home, among, &r->tenant, r->site.waits == WAIT_IN_RAM);
    residency_free(r->home);
    r->home = NULL;
}

void runner_make_room(runner *r, int tokens, int sequences) {
    runner_unload(r);
    r->options.remembered_tokens = tokens;
    r->options.sequences = sequences;
    r->is_fitted = false;
}

void runner_free(runner *r) {
    if (!r)
        return;
    runner_unload(r);
    fitting_clear(&r->fit);
    free(r->outputs.items);
    free(r);
}

void runner_add(runner *r, tensor output, error *err) {
    tensor *added = failed(err) ? NULL : LIST_ADD(&r->outputs, err);
    if (added)
        *added = output;
}

static int count_refusals(const runner *r) {
    int count = 0;
    for (int i = 0; i < r->site.device_count; i++)
        count += r->site.devices[i]->refusal_count;
    return count;
}

void runner_fit(runner *r, error *err) {
    if (failed(err))
        return;
    runner_unload(r);
    r->deciding = r->deciding ? r->deciding : r->outputs.count;
    tensor_list deciding = {r->outputs.items, r->deciding, 0};
    fit(&r->fit, &r->site, &deciding, &r->options, r->limits, err);
    r->is_fitted = !failed(err);
    r->refusal_count = count_refusals(r);
    if (err->status != PUMICE_FAILED || !r->refusal_count || !r->site.host)
        return;
    log_warning("running the %s on the CPU, since %s", r->name, err->message);
    *err = (error){0};
    r->site = (site){{r->site.host}, 1, .waits = r->site.waits, .claim = r->site.claim};
    memset(r->limits, 0, sizeof r->limits);
    runner_fit(r, err);
}

const fitting *runner_fitting(const runner *r) {
    return &r->fit;
}

static size_t index_of(const runner *r, tensor output) {
    size_t index = 0;
    while (r->outputs.items[index] != output)
        index++;
    return index;
}

const plan *runner_plan(const runner *r, tensor output) {
    size_t index = index_of(r, output);
    return index < r->fit.plans.count ? r->fit.plans.items[index] : NULL;
}

void runner_foresee(runner *r, error *err) {
    for (size_t i = 0; !failed(err) && i < r->deciding; i++)
        plan_foresee(r->fit.plans.items[i]);
}

static void announce(const runner *r) {
    const fitting *f = &r->fit;
    for (int i = 0; i < f->where.device_count; i++) {
        const device_need *need = &f->needs[i];
        const int64_t *weights = need->weights;
        log_debug("%s on %s: %.0f MiB of weights and %.0f MiB to work in, of %.0f MiB", r->name,
                  f->where.devices[i]->info.name, in_mib(weights[WEIGHT_RESIDENT]),
                  in_mib(need->work), in_mib(need->room));
        if (!r->options.spills_to_host && (weights[WEIGHT_PINNED] || weights[WEIGHT_IN_FILE]))
            log_info("%s: streaming %.0f MiB from RAM and %.0f MiB from disk; %.0f MiB stay on %s",
                     r->name, in_mib(weights[WEIGHT_PINNED]), in_mib(weights[WEIGHT_IN_FILE]),
                     in_mib(weights[WEIGHT_RESIDENT]), f->where.devices[i]->info.name);
    }
    if (f->bands > 1)
        log_info("%s: working in %d pieces", r->name, f->bands);
    if (f->host_layers > r->options.host_layers)
        log_warning("%s has no room for the whole %s: its first %d layers%s run on the CPU",
                    f->where.devices[0]->info.name, r->name, f->host_layers,
                    f->host_expert_layers ? ", and all experts," : "");
    else if (f->host_expert_layers > r->options.host_expert_layers)
        log_warning("%s has no room for the whole %s: the experts of %d layers run on the CPU",
                    f->where.devices[0]->info.name, r->name, f->host_expert_layers);
}

// Other programs come and go, and another network may have met a bad kernel.
static bool is_outdated(const runner *r) {
    return runner_lacks_room(r) || !r->is_fitted || r->refusal_count != count_refusals(r);
}

static void vet(runner *r, const plan *p, error *err) {
    plan_vet(p, err);
    if (r->refusal_count != count_refusals(r))
        fail(err, "a kernel was refused");
}

void runner_load(runner *r, error *err) {
    if (failed(err) || r->home)
        return;
    double start = clock_seconds();
    for (int i = 0; i < r->site.device_count; i++)
        if (r->site.devices[i]->is_lost) {
            claim_device(&r->site.claim, r->site.devices[i]);
            device_rebuild(r->site.devices[i], err);
        }
    r->site.claim.spares_since = 0;
    if (!failed(err) && is_outdated(r))
        runner_fit(r, err);
    if (!failed(err) && r->options.runs_often && r->site.claim.among)
        runner_make_do_with_less(r, err);
    const fitting *f = &r->fit;
    r->home =
        failed(err) ? NULL : residency_create(&f->where, r->outputs.items[0]->graph->net, err);
    runner_mark_use(r);
    runner_move_in(r, err);
    for (size_t i = 0; i < r->deciding && !failed(err); i++)
        for (int dev_index = 0; dev_index < f->where.device_count; dev_index++)
            residency_provide_work(r->home, dev_index, &f->plans.items[i]->on[dev_index].shared,
                                   err);
    // Kernels compile while weights are copied, so they are vetted afterwards.
    for (size_t i = 0; i < r->deciding && !failed(err); i++)
        residency_bring(r->home, f->plans.items[i]->weights.items, f->plans.items[i]->weights.count,
                        err);
    if (failed(err)) {
        runner_unload(r); // or the next call would take it for loaded
        return;
    }
    announce(r);
    log_debug("%s: loaded in %.2f s", r->name, clock_seconds() - start);
}

static plan *loaded_plan(runner *r, size_t index, error *err) {
    runner_load(r, err);
    while (!failed(err) && r->fit.plans.count <= index)
        (void)LIST_ADD(&r->fit.plans, err);
    if (failed(err))
        return NULL;
    plan **p = &r->fit.plans.items[index];
    if (!*p)
        *p = plan_compile(arrangement_for(&r->fit, r->outputs.items[index]),
                          r->outputs.items[index], err);
    if (*p && !plan_is_loaded(*p)) {
        for (int i = 0; index >= r->deciding && i < r->fit.where.device_count; i++)
            claim_room(&r->site.claim, r->fit.where.devices[i],
                       total_bytes(&(*p)->on[i].own) + r->fit.needs[i].allowance);
        plan_foresee(*p);
        vet(r, *p, err);
        plan_load(*p, r->home, err);
        vet(r, *p, err); // tuning may have chosen other tiles
        device *first = r->fit.where.devices[0];
        log_debug("%s: the process holds %.0f MiB of %s", r->name,
                  in_mib(device_memory(first).used), first->info.name);
    }
    return failed(err) ? NULL : *p;
}

void runner_attempt(runner *r, const run_order *order, error *err) {
    plan *p = failed(err) ? NULL : loaded_plan(r, index_of(r, order->output), err);
    if (!p)
        return;
    bool is_fresh = p->is_hoisted_stale;
    for (size_t i = 0; i < order->feed_count; i++)
        if (is_fresh || !order->feeds[i].is_unchanged)
            plan_write(p, order->feeds[i].input, order->feeds[i].device, order->feeds[i].values,
                       err);
    plan_run(p, order->seconds, err);
    if (order->result)
        plan_read(p, order->first_row, order->rows ? order->rows : order->output->rows,
                  order->result, err);
    runner_mark_use(r);
    if (!failed(err))
        residency_prove(r->home);
}

// If no smaller plan exists, the same one gets another chance.
static void fit_smaller(runner *r) {
    int64_t before[MAX_PLAN_DEVICES];
    memcpy(before, r->limits, sizeof before);
    int shrunk = MIN(r->fit.where.device_count, r->site.device_count);
    for (int i = 0; i < shrunk; i++)
        r->limits[i] = allocated_bytes(&r->fit, i) / 4 * 3;
    error too_small = {0};
    runner_fit(r, &too_small);
    if (failed(&too_small))
        memcpy(r->limits, before, sizeof before);
}

static bool is_any_lost(const runner *r) {
    bool is_lost = false;
    for (int i = 0; i < r->site.device_count; i++)
        is_lost = is_lost || r->site.devices[i]->is_lost;
    return is_lost;
}

static void give_up(runner *r, error *trouble) {
    device *dev = r->site.devices[0];
    if (strstr(trouble->message, "MiB wanted") || !r->fit.where.device_count)
        error_prefix(trouble, "running the %s", r->name);
    else
        error_prefix(trouble, "running the %s on %s, with %.1f MiB wanted and %.1f MiB free",
                     r->name, dev->info.name, in_mib(allocated_bytes(&r->fit, 0)),
                     in_mib(device_room(dev)));
}

bool runner_recover(runner *r, int attempt, error *trouble) {
    runner_unload(r);
    if (trouble->status == PUMICE_CANCELLED)
        return false;
    bool was_refused = r->refusal_count != count_refusals(r);
    r->forgiven = (attempt > 1 ? r->forgiven : 0) + was_refused;
    bool was_lost = is_any_lost(r);
    if (attempt - r->forgiven > MOST_FAILURES) {
        give_up(r, trouble);
        return false;
    }
    if (!was_refused && attempt - r->forgiven == 1)
        log_warning("%s; %s the %s again", trouble->message,
                    was_lost ? "restarting it and loading" : "taking less memory and loading",
                    r->name);
    if (!was_refused && !was_lost && r->is_fitted && !runner_evicts_others(r))
        fit_smaller(r);
    *trouble = (error){0};
    return true;
}

void runner_prepare(runner *r, error *err) {
    for (int attempt = 1; !failed(err); attempt++) {
        for (size_t i = 0; i < r->deciding; i++)
            loaded_plan(r, i, err);
        if (!failed(err) || !runner_recover(r, attempt, err))
            return;
    }
}

void runner_run(runner *r, const run_order *order, error *err) {
    for (int attempt = 1; !failed(err); attempt++) {
        runner_attempt(r, order, err);
        if (!failed(err) || !runner_recover(r, attempt, err))
            return;
    }
}
