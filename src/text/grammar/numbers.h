// JSON's numbers between two bounds.
#pragma once

#include "text/grammar/grammar.h"

typedef struct {
    double value; // may be infinite
    bool is_exclusive;
} number_bound;

typedef struct {
    number_bound low, high;
} number_range;

bool is_in_range(double value, number_range range);

// They have no exponent and at most 18 digits before the point, or 15 if they may have a fraction.
// Each is still in the range once it is read as a double. DONE follows.
track track_number(grammar *g, number_range range, bool is_whole);
