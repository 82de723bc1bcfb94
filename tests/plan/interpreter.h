// A graph's value, node by node in f64: what a plan must equal, however it is fused and placed.
#pragma once

#include "graph/graph.h"

// `inputs` holds the values of each input node, by id. The result lives in `pool`.
const double *interpret(tensor output, const float *const *inputs, arena *pool, error *err);
