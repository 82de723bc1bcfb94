// Stored weights to operands.
#include "device/cuda/launch_tokens.h"

enum { THREAD_COLUMNS = 16 };

void launch_decode(launches *list, const step *s) {
    const matrix *out = &s->unary.out;
    int threads = threads_for_items(divide_up(out->cols, THREAD_COLUMNS), DECODE_THREADS);
    launch_shape shape = {"decode", {out->rows}, threads, .shared_bytes = 32 * sizeof(float)};
    LAUNCH(list, shape, s->unary, "decode");
}

void launch_merge(launches *list, const step *s) {
    const merge_step *m = &s->merge;
    bool is_hadamard = m->c.rows > 0;
    launch_shape shape = {"decode",
                          {divide_up(m->out.rows, is_hadamard ? MERGE_ROWS : 1),
                           divide_up(divide_up(m->out.cols, THREAD_COLUMNS), MERGE_THREADS)},
                          .threads = MERGE_THREADS};
    LAUNCH(list, shape, *m, "merge_%s", is_hadamard ? "hadamard" : "kronecker");
}
