// The U-Net of Stable Diffusion. Its levels, widths and depths are read from the weights.
#pragma once

#include "graph/words.h"

// One of the two is 0, and follows from each level's width.
typedef struct {
    int count, size;
} unet_heads;

typedef struct {
    tensor time;    // the timestep's sines and cosines
    tensor label;   // NULL, or a row that is embedded beside the time
    tensor context; // the rows that it attends to
    unet_heads heads;
} unet_conditions;

tensor unet(scope w, tensor image, unet_conditions c);
