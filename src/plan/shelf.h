// One buffer of weights. Under a tenancy it may outlast the plans that read it, and serve later
// ones.
#pragma once

#include "plan/arrangement.h"

// A weight is known by its bytes, since networks are joined and adapted anew for each picture.
typedef struct {
    const uint8_t *bytes;
    int64_t size, offset;
    bool is_mapped;
} shelved;

typedef struct {
    tenant tenant;
    tenancy *among; // while it is kept
    device *dev;
    weight_keeping keeping;
    buffer *memory; // NULL if the device reads the weights where they lie
    LIST(shelved) weights;
    bool is_whole;  // it was filled to the end, with weights that last as long as their file
    bool is_proven; // and a run has succeeded since
} shelf;

void shelf_free(shelf *s);
device_share shelf_share(const shelf *s);

// Hands it to the tenancy, as something that `last_user` has left behind.
void shelf_keep(shelf *s, tenancy *among, const tenant *last_user);

// The tenant as a shelf, or NULL if it is none.
shelf *shelf_of(tenant *t);
