// A real device, seen through a back end that has `capacity` bytes and counts them.
// PUMICE_TEST_BACKEND and PUMICE_TEST_TIER choose another than the CPU.
#pragma once

#include "device/device.h"

extern device *counted;
extern int64_t capacity, held, peak, written;
extern int failures_due; // of allocations

int counting_open(void);
int counting_close(void **state);
