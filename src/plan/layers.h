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

// Fills f->where.device_of. The host is the device after the last of `device_count`, and has the
// layers and experts that the fitting gives it. The others share the rest, in order.
void share_layers(const layer_table *t, fitting *f, int device_count);

// `to` is as `from`, but with each layer's experts where the rest of that layer is.
void join_experts_to_layers(const layer_table *t, const uint8_t *from, uint8_t *to);

int expert_layer_count(const layer_table *t);  // up to the last that has any
int64_t largest_experts(const layer_table *t); // the bytes of one layer's
