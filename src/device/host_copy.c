#include "device/host_copy.h"

#include <string.h>

void copy_in_parallel(uint8_t *to, const uint8_t *from, int64_t size) {
    const int64_t share = MIB / 2;
    if (size <= 2 * share) {
        memcpy(to, from, (size_t)size);
        return;
    }
#pragma omp parallel for schedule(dynamic)
    for (int64_t done = 0; done < size; done += share)
        memcpy(to + done, from + done, (size_t)MIN(share, size - done));
}
