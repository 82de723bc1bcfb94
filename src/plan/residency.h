// What a network holds on its devices for all of its plans: weights, and memory to work in. The
// plans share that, since they run one at a time.
#pragma once

#include "plan/arrangement.h"
#include "plan/layout.h"

typedef struct residency residency;

typedef struct {
    const weight *stored;
    int device;
    weight_keeping keeping;
    bool is_repeated; // read in every run, not only in hoisted work
} weight_use;

// The arrangement must outlive it.
residency *residency_create(const arrangement *where, const network *net, error *err);
void residency_free(residency *r);

device_share residency_share(const residency *r, int dev_index);

// Takes over the weights that `owner` has left with the tenancy, wherever `uses` want a whole
// buffer just as it is. Buffers of which they want a part are freed.
void residency_adopt(residency *r, tenancy *from, const network *owner, const weight_use *uses,
                     size_t count, error *err);

// After a run that succeeded: what has been written has surely arrived.
void residency_prove(residency *r);

// Before residency_free: leaves the weights with the tenancy, or only the pinned ones.
void residency_bequeath(residency *r, tenancy *to, const tenant *user, bool is_only_pinned);

// Copies those that are not there yet to their device, or to pinned memory, in their stored type.
void residency_bring(residency *r, const weight_use *uses, size_t count, error *err);
address residency_address(const residency *r, int dev_index, const weight *w);
void residency_set_source(const residency *r, int dev_index, const weight *w, fetch_step *fetch);

// Makes a device's work buffers at least this large. If any moves, the generation changes.
void residency_provide_work(residency *r, int dev_index, const buffer_sizes *sizes, error *err);
buffer *residency_work(const residency *r, int dev_index, size_t index);
int residency_generation(const residency *r);

// Takes a weight that has been read out of the process's memory, if the arrangement asks for that.
void spare_host(const arrangement *where, const weight *w);
