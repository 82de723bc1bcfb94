// What is loaded where, as the worker last saw it, so that other threads need not wait for it.
#pragma once

#include "server.h"

typedef struct census {
    pumice_device_info devices[16];
    pumice_holding holdings[64];
    size_t device_count, holding_count;
} census;

void census_create(server *s, pumice_error *err);
void census_free(server *s);

// Both without the lock, and the first on the worker.
void census_update(server *s);
census census_of(server *s);

uint64_t bytes_held_on(const census *c, const char *device);
