#include "plan/layers.h"

#include <stdlib.h>
#include <string.h>

#include "graph/language_words.h"
#include "weights/adapters.h"

// Of "layers.12" in "layers.12.mlp.up_proj.weight"; 0 without a number.
static size_t layer_name_length(const char *name) {
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        size_t digits = strspn(dot + 1, "0123456789");
        if (digits && dot[1 + digits] == '.')
            return (size_t)(dot - name) + 1 + digits;
    }
    return 0;
}

// `names` has the first weight's name of each layer.
static int layer_for(layer_table *t, const char **names, const char *name) {
    size_t length = layer_name_length(name);
    for (int layer = t->count - 1; layer >= (length ? 0 : MAX(t->count - 1, 0)); layer--)
        if (layer_name_length(names[layer]) == length && strncmp(names[layer], name, length) == 0)
            return layer;
    names[t->count] = name;
    return t->count++;
}

static void note_factors(layer_table *t, const weight *w, int layer) {
    for (const weight_delta *term = w->delta; term; term = term->next) {
        const weight *const factors[] = {term->a, term->b, term->c, term->d};
        for (size_t i = 0; i < COUNT(factors); i++)
            if (factors[i])
                t->layer_of[factors[i] - t->net->weights] = layer;
    }
}

static void note_node(layer_table *t, const char **names, tensor n) {
    if (n->kind == NODE_WEIGHT || n->kind == NODE_VECTOR) {
        int *layer = &t->layer_of[n->stored - t->net->weights];
        if (*layer < 0)
            *layer = layer_for(t, names, n->stored->name);
        note_factors(t, n->stored, *layer);
    }
    for (int i = EXPERTS_GATE; n->kind == NODE_EXPERTS && i <= EXPERTS_DOWN_BIAS; i++)
        if (n->operands[i])
            t->is_expert[n->operands[i]->stored - t->net->weights] = true;
}

layer_table find_layers(const tensor_list *outputs, error *err) {
    layer_table t = {.net = outputs->items[0]->graph->net};
    t.layer_of = NEW(int, t.net->weight_count, err);
    t.is_expert = NEW(bool, t.net->weight_count, err);
    const char **names = NEW(const char *, t.net->weight_count, err);
    for (size_t i = 0; names && i < t.net->weight_count; i++)
        t.layer_of[i] = -1;
    for (size_t i = 0; names && i < outputs->count; i++) {
        listing l = list_nodes(outputs->items[i], err);
        for (size_t id = 0; id < l.nodes.count; id++)
            note_node(&t, names, l.nodes.items[id]);
        listing_free(&l);
    }
    free(names);
    return t;
}

void layer_table_free(layer_table *t) {
    free(t->layer_of);
    free(t->is_expert);
}

// GPUs share as their room does. A CPU among them is the slowest by far, and takes a quarter, or
// what would leave them less than a quarter of their room to work in.
static void find_shares(const fitting *f, int device_count, double total, double *shares) {
    double room = 0;
    bool has_cpu = false;
    for (int i = 0; i < device_count; i++)
        if (f->where.devices[i]->reads_host_memory)
            has_cpu = true;
        else
            room += (double)f->needs[i].room;
    double on_gpus = has_cpu ? 0.75 * MIN(total, room) : total;
    for (int i = 0; i < device_count; i++)
        shares[i] = f->where.devices[i]->reads_host_memory
                        ? total - on_gpus
                        : on_gpus * (double)f->needs[i].room / MAX(room, 1);
}

void share_layers(const layer_table *t, fitting *f, int device_count) {
    int host_layers = f->host_layers, host_expert_layers = f->host_expert_layers;
    uint8_t *device_of = f->where.device_of;
    const network *net = t->net;
    double total = 0, shares[MAX_SITE_DEVICES] = {0};
    for (size_t i = 0; i < net->weight_count; i++) {
        int layer = t->layer_of[i];
        bool is_on_host = layer < host_layers || (t->is_expert[i] && layer < host_expert_layers);
        device_of[i] = (uint8_t)(is_on_host && layer >= 0 ? device_count : 0);
        total += is_on_host ? 0 : (double)weight_bytes(&net->weights[i]);
    }
    find_shares(f, device_count, total, shares);

    // A layer goes to the device in whose share its middle falls.
    int dev_index = 0;
    double placed = 0, share_end = shares[0];
    for (int layer = host_layers; layer < t->count; layer++) {
        double bytes = 0;
        for (size_t i = 0; i < net->weight_count; i++)
            if (t->layer_of[i] == layer && device_of[i] != device_count)
                bytes += (double)weight_bytes(&net->weights[i]);
        while (dev_index + 1 < device_count && placed + bytes / 2 > share_end)
            share_end += shares[++dev_index];
        placed += bytes;
        for (size_t i = 0; i < net->weight_count; i++)
            if (t->layer_of[i] == layer && device_of[i] != device_count)
                device_of[i] = (uint8_t)dev_index;
    }
}

void join_experts_to_layers(const layer_table *t, const uint8_t *from, uint8_t *to) {
    size_t count = t->net->weight_count;
    for (size_t i = 0; i < count; i++) {
        to[i] = from[i];
        for (size_t j = 0; t->is_expert[i] && j < count; j++)
            if (t->layer_of[j] == t->layer_of[i] && !t->is_expert[j])
                to[i] = from[j];
    }
}

int expert_layer_count(const layer_table *t) {
    int count = 0;
    for (size_t i = 0; i < t->net->weight_count; i++)
        count = t->is_expert[i] ? MAX(count, t->layer_of[i] + 1) : count;
    return count;
}

int64_t largest_experts(const layer_table *t) {
    int64_t largest = 0;
    for (int layer = 0; layer < t->count; layer++) {
        int64_t bytes = 0;
        for (size_t i = 0; i < t->net->weight_count; i++)
            if (t->is_expert[i] && t->layer_of[i] == layer)
                bytes += weight_bytes(&t->net->weights[i]);
        largest = MAX(largest, bytes);
    }
    return largest;
}
