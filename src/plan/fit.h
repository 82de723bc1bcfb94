// Finds the first arrangement under which a network's graphs fit their devices.
#pragma once

#include "plan/plan.h"

typedef struct {
    bool runs_often;  // so that streamed weights are worth a pinned copy
    int least_pieces; // of the largest image, even if it would fit whole

    // A language model reads few of its weights for a token, so streaming them would be slower than
    // computing on the CPU. There go the first layers' experts, and then the first layers.
    bool spills_to_host;
    int host_layers, host_expert_layers; // at least
    int remembered_tokens, sequences;    // to leave room for
} fit_options;

// Bytes of one device.
typedef struct {
    int64_t room;
    int64_t held, allowance; // already; for the driver. Neither is part of `room`
    int64_t work, cache;
    int64_t weights[WEIGHT_IN_FILE + 1]; // by their keeping
    int64_t largest_buffer;
} device_need;

typedef LIST(tensor) tensor_list;

typedef struct {
    arrangement where;
    // For many rows, if it has a `device_of`: experts that lie on the host are streamed to their
    // layer's device, where they take less time than the CPU would.
    arrangement for_many_rows;
    LIST(plan *) plans;    // one for each output
    LIST(weight_use) uses; // of all plans, each once
    device_need needs[MAX_PLAN_DEVICES];
    int bands;
    double extra_arithmetic;
    int host_layers, host_expert_layers;
} fitting;

// `limits` has a bound on the room of each device, or 0. What fits nowhere is an error that gives
// the numbers. The fitting must not move, since its plans point into it.
void fit(fitting *f, const site *s, const tensor_list *outputs, const fit_options *options,
         const int64_t *limits, error *err);
void fitting_clear(fitting *f);

const arrangement *arrangement_for(const fitting *f, tensor output);

// For what a driver holds and may not report: its context, pipelines and recorded commands.
// NVIDIA's takes 60 to 70 MiB. A device with very little room is granted less.
static inline int64_t driver_allowance(int64_t room) {
    return MIN(96 * MIB, MAX(room / 24, room - 256 * MIB));
}

// What the stage itself allocates on a device. The CPU reads resident weights where they lie.
int64_t allocated_bytes(const fitting *f, int dev_index);
