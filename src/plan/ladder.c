// How a picture's network steps down: in pieces, streamed, and both.
#include <string.h>

#include "base/host_memory.h"
#include "plan/fitter.h"
#include "plan/streaming.h"

enum { MOST_PIECES = 128, STREAMING_TRIES = 8 };

// Each rung divides the largest value into pieces, and the largest image into what may be kept.
static const struct {
    int pieces, kept;
} rungs[] = {{0, 1}, {4, 1}, {8, 2}, {16, 4}, {32, 4}, {64, 8}, {64, 16}};

// Scripts ask for tiles out of habit, so only small ones are taken to be worth computing images
// anew.
static size_t first_rung(int least_pieces) {
    return least_pieces > rungs[3].pieces ? 3 : least_pieces > 1 ? 2 : 0;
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
    compile_all(t);
    for (int dev_index = 0; dev_index < where->device_count; dev_index++)
        if (keeps_no_weights(t, dev_index))
            return false;
    return fits(t);
}

// Pinned memory cannot be paged out, so the system keeps a good part of what is free.
static int64_t pinnable_bytes(const fitter *t) {
    if (!t->options->runs_often || t->site->waits == WAIT_ON_DISK)
        return 0;
    const device *host = t->site->host;
    int64_t free_bytes = host_free_bytes() + (host ? claim_yielding(&t->site->claim, host) : 0);
    return free_bytes - MIN(free_bytes / 4, 4 * GIB);
}

// `resident` has the bytes that may stay on each device, or -1 where all do.
static void compile_streamed(fitter *t, const int64_t *resident) {
    arrangement *where = &t->f->where;
    if (!where->keeping)
        where->keeping = NEW(uint8_t, t->net->weight_count, t->err);
    int64_t pinnable = pinnable_bytes(t), none = 0;
    for (int i = 0; where->keeping && i < where->device_count; i++) {
        const device *dev = where->devices[i];
        bool can_pin = dev->backend->pin && !dev->shares_host_memory;
        if (resident[i] >= 0)
            choose_streamed(t->f->uses.items, t->f->uses.count, t->net, i, resident[i],
                            can_pin ? &pinnable : &none, where->keeping);
    }
    compile_all(t);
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
        int64_t lead = MIN(useful_lead(f->uses.items, f->uses.count, i), spare / 2);
        f->where.fetched_ahead[i] = f->where.devices[i]->reads_host_memory ? 0 : lead;
        bool is_short = allocated_bytes(f, i) > f->needs[i].room;
        resident[i] = keeps_no_weights(t, i) ? 0 : is_short ? spare - lead : -1;
    }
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

// So that a refusal names the least that would do.
static void stream_everything(fitter *t) {
    arrangement *where = &t->f->where;
    memset(where->fetched_ahead, 0, sizeof where->fetched_ahead);
    compile_streamed(t, (const int64_t[MAX_PLAN_DEVICES]){0});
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

// Cutting alone costs little, so one more rung of it is better than streaming.
static bool is_cheap(const fitter *t, size_t rung) {
    return !t->largest_image || rungs[rung].kept <= 2;
}

// It saves only a few percent of a step, so it may take half of what nobody else is using.
static bool fits_with_operands(fitter *t) {
    fitting *f = t->f;
    const device *dev = f->where.devices[0];
    if (!t->options->runs_often || !dev->gains_from_kept_operands || f->where.device_count > 1 ||
        t->options->least_pieces > 1 || t->site->waits == WAIT_ON_DISK)
        return false;
    f->where.keeps_operands = true;
    const device_need *need = &f->needs[0];
    f->where.keeps_operands = fits_resident(t, 0) && allocated_bytes(f, 0) <= need->room / 2 &&
                              need->work <= (need->room - claim_yielding(&t->site->claim, dev)) / 2;
    return f->where.keeps_operands;
}

void climb_down(fitter *t) {
    find_largest(t);
    if (fits_with_operands(t))
        return;
    bool is_resident = fits_resident(t, 0);
    double whole_flops = t->flops;
    size_t rung = first_rung(t->options->least_pieces);
    size_t last = t->site->never_steps_down ? rung : COUNT(rungs) - 1;
    for (; !failed(t->err); rung++) {
        if (rung ? fits_resident(t, rung) : is_resident)
            break;
        if (may_stream(t) && rung < last && is_cheap(t, rung + 1) && weights_fit_alone(t->f) &&
            (fits_resident(t, rung + 1) || fits_resident(t, rung)))
            break;
        if ((may_stream(t) && fits_streamed(t)) || rung == last)
            break;
    }
    if (may_stream(t) && !failed(t->err) && !fits(t))
        stream_everything(t);
    t->f->extra_arithmetic = whole_flops > 0 ? t->flops / whole_flops - 1 : 0;
}
