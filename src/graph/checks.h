// For words: errors that name the weights behind the shapes.
#pragma once

#include "graph/graph.h"

const char *origin(tensor x); // the weight that gave it its width
void require_fit(bool fits, tensor x, tensor y);
void require_multiple(tensor x, int count, int multiple);
