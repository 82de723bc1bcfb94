// A runner among others that share its devices.
#include <assert.h>

#include "base/log.h"
#include "plan/runner_parts.h"

static_assert((int)MAX_PLAN_DEVICES <= MAX_SHARES, "a runner has a share of each of its devices");

static int shares(const tenant *t, device_share held[MAX_SHARES]) {
    const runner *r = (const runner *)t;
    for (int i = 0; i < r->fit.where.device_count; i++) {
        held[i] = residency_share(r->home, i);
        held[i].allocated += r->guest.bytes_on ? r->guest.bytes_on(r->guest.context, i) : 0;
        for (plan **p = r->fit.plans.items; p < r->fit.plans.items + r->fit.plans.count; p++)
            held[i].allocated += *p && (*p)->home ? total_bytes(&(*p)->on[i].own) : 0;
    }
    return r->fit.where.device_count;
}

static void give_way(tenant *t) {
    runner *r = (runner *)t;
    log_debug("%s: giving way", r->name);
    if (r->guest.leave)
        r->guest.leave(r->guest.context);
    runner_unload(r);
}

static const tenant_kind loaded_runner = {shares, give_way, .is_at_work = true};

void runner_mark_use(runner *r) {
    if (r->site.claim.among)
        r->tenant.used_at = ++r->site.claim.among->clock;
}

void runner_become_tenant(runner *r) {
    r->tenant = (tenant){&loaded_runner, r->site.claim.owner, r->name, 0};
    r->site.claim.self = &r->tenant;
    runner_mark_use(r);
    r->created_at = r->tenant.used_at;
}

void runner_host(runner *r, runner_guest guest) {
    r->guest = guest;
}

const claim *runner_claim(const runner *r) {
    return &r->site.claim;
}

bool runner_lacks_room(const runner *r) {
    for (int i = 0; i < r->fit.where.device_count; i++)
        if (allocated_bytes(&r->fit, i) > claim_reach(&r->site.claim, r->fit.where.devices[i]))
            return true;
    return false;
}

// A chat that goes on between a picture's steps would swap places with it at each. So the picture
// streams its weights through the room that the chat leaves, less a quarter for its cache to grow
// in. It is not cut into pieces for that, which would change its pixels.
void runner_make_do_with_less(runner *r, error *err) {
    claim *c = &r->site.claim;
    c->spares_since = r->created_at;
    if (!runner_lacks_room(r))
        return;
    site uncut = r->site;
    uncut.waits =
        uncut.waits == WAIT_ANYWHERE && !uncut.never_steps_down ? WAIT_IN_RAM : uncut.waits;
    uncut.never_steps_down = true;
    int64_t limits[MAX_PLAN_DEVICES] = {0};
    for (int i = 0; i < r->fit.where.device_count; i++)
        limits[i] = MAX(claim_reach(&r->site.claim, r->fit.where.devices[i]) / 4 * 3, 1);
    error too_small = {0};
    if (r->fit.bands > 1)
        too_small.status = PUMICE_OUT_OF_MEMORY;
    else
        fit(&r->fit, &uncut, &(tensor_list){r->outputs.items, r->deciding, 0}, &r->options, limits,
            &too_small);
    if (!failed(&too_small))
        return;
    c->spares_since = 0;
    runner_fit(r, err);
}

void runner_move_in(runner *r, error *err) {
    const claim *c = &r->site.claim;
    const fitting *f = &r->fit;
    if (failed(err) || !c->among)
        return;
    residency_adopt(r->home, c->among, c->owner, f->uses.items, f->uses.count, err);
    for (int i = 0; i < f->where.device_count; i++) {
        device_share held = residency_share(r->home, i);
        int64_t pinned = f->needs[i].weights[WEIGHT_PINNED] - held.pinned;
        if (pinned > 0 && r->site.host)
            claim_room(c, r->site.host, pinned);
        claim_room(c, f->where.devices[i],
                   allocated_bytes(f, i) + f->needs[i].allowance - held.allocated);
    }
    if (!tenancy_enter(c->among, &r->tenant))
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of host memory");
}

// Others' memory may have been in the way, though the device seemed to have room.
bool runner_evicts_others(runner *r) {
    claim all = {r->site.claim.among, .self = &r->tenant};
    bool has_evicted = false;
    for (int i = 0; i < r->site.device_count; i++)
        has_evicted = claim_room(&all, r->site.devices[i], INT64_MAX) || has_evicted;
    return has_evicted;
}
