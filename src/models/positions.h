// The RoPE angles of a language model's positions, worked out as far as they are needed.
#pragma once

#include "base/memory.h"
#include "weights/language.h"

typedef struct {
    int width;           // of a row: cosine and sine of each turned pair
    double *frequencies; // of each pair
    double gain;
    LIST(float) rows;
} position_table;

position_table position_table_of(const network *net, const language_settings *settings, error *err);
void position_table_free(position_table *t);

// The row of `position`, which those before it precede. It lasts until the next call.
const float *position_angles(position_table *t, int position, error *err);
