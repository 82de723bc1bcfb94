// A fitting being made, as fit.c, ladder.c and spill.c share it.
#pragma once

#include "plan/layers.h"

typedef struct {
    fitting *f;
    const site *site;
    const tensor_list *outputs;
    const fit_options *options;
    const network *net;
    int64_t largest_value, largest_image;
    double flops;
    error *err;
} fitter;

// Compiles every graph under the present arrangement, and notes what each device needs.
void compile_all(fitter *t);

// The first device that lacks room, or -1.
int first_overfull(const fitting *f);

// Each leaves the first arrangement that fits, or else the last that it tried.
void climb_down(fitter *t);
void spill_to_host(fitter *t, const layer_table *layers);
