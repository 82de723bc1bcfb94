// Streamed weights. Each thread has only one piece of a mapped file in memory at a time.
#include <string.h>

#include "base/file.h"
#include "device/cpu/cpu.h"

enum { PIECE_BYTES = 2 << 20 };

static void run_fetch(const step *s, const workspace *space) {
    const fetch_step *f = &s->fetch;
    int64_t size = f->out.rows * f->out.stride;
#pragma omp for schedule(dynamic)
    for (int64_t start = 0; start < size; start += PIECE_BYTES) {
        if (is_stopping(space))
            continue;
        int64_t count = MIN(PIECE_BYTES, size - start);
        memcpy((uint8_t *)(uintptr_t)f->out.at + start, f->bytes + start, count);
        if (f->is_mapped)
            file_give_back(f->bytes + start, count);
    }
}

const cpu_kernel kernels_fetch[] = {
    {.base = {.name = "fetch_c", .op = OP_FETCH}, .run = run_fetch},
    {.run = NULL},
};
