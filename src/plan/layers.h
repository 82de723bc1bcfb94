// A network's weights by layer, and the sharing of layers between devices.
#pragma once

#include "plan/fit.h"

// A layer is the weights whose names agree up to their first number, or a run of those without one.
typedef struct {
    const network *net;
    int count;       // in the order of use
    int *layer_of;   // for each weight; -1 if it is not used
    bool *is_expert; // for each weight
} layer_table;

layer_table find_layers(const tensor_list *outputs, error *err);
void layer_table_free(layer_table *t);

// The host is the device after the last of `device_count`. The layers that are not its own are
// shared between the others in order, as their room is.
void share_layers(const layer_table *t, const device_need *needs, int device_count, int host_layers,
                  int host_expert_layers, uint8_t *device_of);
