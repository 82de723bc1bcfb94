// Time and place as sines and cosines.
#pragma once

#include "graph/graph.h"

enum { TIME_WIDTH = 256, MAX_AXES = 4 };

// Cosines, then sines.
void embed_timestep(float timestep, int width, float *values);
tensor constant_timestep(graph *g, float timestep, int width);

// A head's channels are cut into one span for each axis of a token's position.
typedef struct {
    int spans[MAX_AXES]; // 0 for an axis that there is not
    double theta;
} rope_axes;

// Token i of a run is at origin + (i / cols) * down + (i % cols) * across.
typedef struct {
    int count, cols;
    double origin[MAX_AXES], down[MAX_AXES], across[MAX_AXES];
} token_run;

// The table that the RoPE words take, for runs of tokens that follow each other.
tensor rope_angles(graph *g, rope_axes axes, const token_run *runs, int run_count);
