// The memory that steps touch, and the order in which a GPU is given them.
#pragma once

#include "base/error.h"
#include "device/step.h"

enum { MAX_SPANS = 64 + MAX_STEP_MATRICES };

typedef struct {
    int count;
    struct {
        address start, end;
        bool is_written;
    } spans[MAX_SPANS];
} footprint;

static inline int64_t fetch_bytes(const fetch_step *f) {
    return f->out.rows * f->out.stride;
}

void footprint_add(footprint *f, const step *s);

// Whether one writes what the other touches.
bool footprints_meet(const footprint *a, const footprint *b);
bool footprint_meets(const footprint *f, const step *s);

// The indices of all steps, as an array to free(). A fetch is submitted as late as it can be, so
// that the device has work while the host copies. On the device it may still start early.
size_t *submission_order(const step *steps, size_t count, error *err);
