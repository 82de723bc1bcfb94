// What /metrics reports, in Prometheus' text format.
#pragma once

#include "exchange.h"

typedef struct {
    const char *name; // a counter's ends in _total; any other is a gauge
    const char *help;
    double value;
} metric;

// From any thread, with or without the server's lock.
void metric_add(metric *m, double amount);
void metric_set(metric *m, double value);

// `row` is NULL for a request that found no route.
void count_answer(const route *row, int status);

route_function metrics_route;
