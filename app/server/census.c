#include "census.h"

#include <stdlib.h>
#include <string.h>

void census_create(server *s, pumice_error *err) {
    census *c = s->census = failed(err) ? NULL : must_have(calloc(1, sizeof *c), err);
    if (c)
        c->device_count = pumice_list_devices(c->devices, COUNT(c->devices));
}

void census_free(server *s) {
    free(s->census);
}

void census_update(server *s) {
    census *c = s->census;
    pthread_mutex_lock(&s->lock);
    c->holding_count = pumice_engine_holdings(s->engine, c->holdings, COUNT(c->holdings));
    pthread_mutex_unlock(&s->lock);
}

census census_of(server *s) {
    pthread_mutex_lock(&s->lock);
    census copy = *s->census;
    pthread_mutex_unlock(&s->lock);
    return copy;
}

uint64_t bytes_held_on(const census *c, const char *device) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < c->holding_count; i++)
        bytes += strcmp(c->holdings[i].device, device) == 0 ? c->holdings[i].bytes : 0;
    return bytes;
}
