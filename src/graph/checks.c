#include "graph/checks.h"

const char *origin(tensor x) {
    return x->stored ? x->stored->stored_name : "the input";
}

void require_fit(bool fits, tensor x, tensor y) {
    if (!fits)
        fail(x->graph->err, "the shapes do not fit: [%d, %d] from %s against [%d, %d] from %s",
             x->rows, x->cols, origin(x), y->rows, y->cols, origin(y));
}

void require_multiple(tensor x, int count, int multiple) {
    if (multiple <= 0 || count % multiple)
        fail(x->graph->err, "the width %d, from %s, is not a multiple of %d", count, origin(x),
             multiple);
}
