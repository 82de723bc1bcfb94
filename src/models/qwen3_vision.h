// Qwen3-VL's vision tower, which makes tokens of a picture.
#pragma once

#include "models/model.h"

enum { VISION_TOKEN_PIXELS = 32, DEEP_STACK = 3 };

typedef struct {
    token_grid grid;
    tensor tokens;           // line by line, in place of the language model's embeddings
    tensor deep[DEEP_STACK]; // added to those tokens after each of its first layers
} seen_picture;

// `p` over white, in whole tokens that cover between `least` and `most` pixels.
picture vision_fitted(const picture *p, int least, int most, error *err);

// Shows the tower any picture, as transformers' processor does.
seen_picture vision_see(scope w, const picture *p);
