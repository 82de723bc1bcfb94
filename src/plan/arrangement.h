// The choices that make a network fit. All of its plans are compiled under one arrangement.
#pragma once

#include "plan/listing.h"
#include "plan/site.h"

enum { MAX_PLAN_DEVICES = MAX_SITE_DEVICES + 1 };

typedef enum {
    WEIGHT_RESIDENT,
    WEIGHT_PINNED, // fetched in every run from a copy in host memory
    WEIGHT_IN_FILE,
} weight_keeping;

typedef struct {
    device *devices[MAX_PLAN_DEVICES];
    int device_count;
    // These have an entry for each of the network's weights. NULL is all zeros.
    uint8_t *device_of;
    uint8_t *keeping;
    int64_t fetched_ahead[MAX_PLAN_DEVICES]; // bytes, at most
    piece_limits pieces;
    bool keeps_operands; // weights are decoded or rounded once for a prompt, not in every run
    bool spares_host;    // mapped weights leave the process's memory once they are read
} arrangement;

static inline weight_keeping keeping_of(const arrangement *a, const network *net, const weight *w) {
    return a->keeping ? (weight_keeping)a->keeping[w - net->weights] : WEIGHT_RESIDENT;
}
