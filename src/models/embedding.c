#include "models/embedding.h"

#include <math.h>
#include <string.h>

void embed_timestep(float timestep, int width, float *values) {
    int half = width / 2;
    for (int j = 0; j < half; j++) {
        double angle = timestep * pow(10000, -(double)j / half);
        values[j] = (float)cos(angle);
        values[half + j] = (float)sin(angle);
    }
}

tensor constant_timestep(graph *g, float timestep, int width) {
    float *values;
    tensor embedding = constant(g, 1, width, &values);
    if (values)
        embed_timestep(timestep, width, values);
    return embedding;
}

static void fill_angles(float *pairs, double position, int span, double theta) {
    for (int j = 0; j < span; j += 2) {
        double angle = position * pow(theta, -(double)j / span);
        pairs[j] = (float)cos(angle);
        pairs[j + 1] = (float)sin(angle);
    }
}

// Along one axis, most tokens lie where the one before them or above them does.
static void fill_axis(float *table, int head_size, const token_run *run, int axis, int span,
                      double theta) {
    for (int i = 0; i < run->count; i++) {
        int line = i / run->cols, place = i % run->cols;
        int back = place && run->across[axis] == 0 ? 1
                   : line && run->down[axis] == 0  ? run->cols
                                                   : 0;
        float *pairs = table + (size_t)i * head_size;
        if (back)
            memcpy(pairs, pairs - (size_t)back * head_size, (size_t)span * sizeof(float));
        else
            fill_angles(pairs,
                        run->origin[axis] + line * run->down[axis] + place * run->across[axis],
                        span, theta);
    }
}

tensor rope_angles(graph *g, rope_axes axes, const token_run *runs, int run_count) {
    int head_size = 0, tokens = 0;
    for (int axis = 0; axis < MAX_AXES; axis++)
        head_size += axes.spans[axis];
    for (int i = 0; i < run_count; i++)
        tokens += runs[i].count;

    float *table;
    tensor angles = constant(g, tokens, head_size, &table);
    for (int i = 0; table && i < run_count; i++) {
        for (int axis = 0, first = 0; axis < MAX_AXES; first += axes.spans[axis++])
            fill_axis(table + first, head_size, &runs[i], axis, axes.spans[axis], axes.theta);
        table += (size_t)runs[i].count * head_size;
    }
    return angles;
}
