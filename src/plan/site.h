// Where a network may run, and what it may do to fit.
#pragma once

#include "plan/tenancy.h"

enum { MAX_SITE_DEVICES = 5 };

// Where the weights wait that are not on their device.
typedef enum {
    WAIT_ANYWHERE, // in RAM while there is room, else on disk
    WAIT_NOWHERE,  // all stay on the device
    WAIT_IN_RAM,
    WAIT_ON_DISK, // and host memory keeps none, even if it is the device's
} waiting_place;

typedef struct {
    device *devices[MAX_SITE_DEVICES]; // which share its layers, in order
    int device_count;
    // The CPU, or NULL. It takes over if a device has no kernel left for some step, and it holds
    // the parts of a language model that the devices have no room for.
    device *host;
    waiting_place waits;
    bool never_steps_down; // nothing is cut into pieces, and WAIT_ANYWHERE is WAIT_NOWHERE
    claim claim;
} site;

// Sets what its devices ask, while they work, whether to stop.
static inline void site_watch(const site *s, pumice_stop_function *should_stop, void *context) {
    for (int i = 0; i <= s->device_count; i++) {
        device *dev = i < s->device_count ? s->devices[i] : s->host;
        if (dev) {
            dev->should_stop = should_stop;
            dev->stop_context = context;
        }
    }
}
