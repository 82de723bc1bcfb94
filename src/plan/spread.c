// From the devices of the weights to the devices of all nodes.
#include <stdlib.h>

#include "plan/arrangement.h"

enum { UNPLACED = -1 };

typedef struct {
    int device;
    tensor copies[MAX_PLAN_DEVICES];
} spread_value;

static int device_of_weight(tensor t, node_kind kind, const uint8_t *device_of) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (t->operands[i] && t->operands[i]->kind == kind)
            return device_of[t->operands[i]->stored - t->graph->net->weights];
    return UNPLACED;
}

// A node goes with its weights, or else with the latest of the values that it works on. A norm
// opens a layer, and so goes with its reader.
static int device_from_operands(tensor t, const spread_value *values, const uint8_t *device_of) {
    int dev_index = device_of_weight(t, NODE_WEIGHT, device_of);
    if (dev_index == UNPLACED)
        dev_index = device_of_weight(t, NODE_VECTOR, device_of);
    if (dev_index != UNPLACED || t->kind == NODE_RMS_NORM || t->kind == NODE_LAYER_NORM)
        return dev_index;
    tensor latest = NULL;
    for (int i = 0; i < MAX_OPERANDS; i++) {
        tensor operand = t->operands[i];
        if (operand && (operand->rows > 1 || t->rows == 1) && !is_given(operand) &&
            (!latest || operand->id > latest->id))
            latest = operand;
    }
    return latest ? values[latest->id].device : UNPLACED;
}

static void place_nodes(const listing *l, spread_value *values, const uint8_t *device_of) {
    int last = 0;
    for (size_t id = 0; id < l->nodes.count; id++) {
        values[id].device = device_from_operands(l->nodes.items[id], values, device_of);
        last = values[id].device == UNPLACED ? last : values[id].device;
    }
    // The order is depth first, so the next node that has a device is a reader, or close to one.
    for (size_t id = l->nodes.count; id-- > 0;)
        last = values[id].device = values[id].device == UNPLACED ? last : values[id].device;
}

// The host writes what is given to each device that reads it.
static tensor on_device(listing *to, spread_value *v, tensor t, int dev_index) {
    if (v->copies[dev_index])
        return v->copies[dev_index];
    node n = is_given(t) ? *t
                         : (node){.kind = NODE_TRANSFER,
                                  .rows = t->rows,
                                  .cols = t->cols,
                                  .width = t->width,
                                  .a = v->copies[v->device],
                                  .is_normalised = t->is_normalised,
                                  .stored = t->stored};
    n.device = dev_index;
    return v->copies[dev_index] = listing_add(to, n);
}

void spread_over_devices(listing *l, const uint8_t *device_of, error *err) {
    if (failed(err) || !device_of)
        return;
    listing to = listing_like(l->graph, err);
    spread_value *values = NEW(spread_value, l->nodes.count, err);
    if (values)
        place_nodes(l, values, device_of);
    for (size_t id = 0; values && id < l->nodes.count && !failed(err); id++) {
        node n = *l->nodes.items[id];
        if (is_given(&n) && id + 1 < l->nodes.count)
            continue;
        n.device = values[id].device;
        for (int i = 0; i < MAX_OPERANDS; i++)
            if (n.operands[i])
                n.operands[i] = on_device(&to, &values[n.operands[i]->id], n.operands[i], n.device);
        values[id].copies[n.device] = listing_add(&to, n);
    }
    free(values);
    listing_free(l);
    *l = to;
}
