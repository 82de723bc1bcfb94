#include "plan/streaming.h"

// A weight this many times smaller than the largest is not worth a fetch of its own.
enum { SMALL_RATIO = 16, LEAD_IN_WEIGHTS = 4 };

static int64_t largest_weight(const weight_use *uses, size_t count, int dev_index) {
    int64_t largest = 0;
    for (size_t i = 0; i < count; i++)
        if (uses[i].device == dev_index)
            largest = MAX(largest, weight_bytes(uses[i].stored));
    return largest;
}

int64_t useful_lead(const weight_use *uses, size_t count, int dev_index) {
    return LEAD_IN_WEIGHTS * largest_weight(uses, count, dev_index);
}

// What only hoisted work reads is fetched once, from its file. Of the rest, the resident weights
// are spread evenly through a run, so that the bus and the arithmetic are both busy all the time.
void choose_streamed(const weight_use *uses, size_t count, const network *net, int dev_index,
                     int64_t resident, int64_t *pinnable, uint8_t *keeping) {
    int64_t small = largest_weight(uses, count, dev_index) / SMALL_RATIO, undecided = 0;
    for (const weight_use *use = uses; use < uses + count; use++) {
        if (use->device != dev_index)
            continue;
        int64_t bytes = weight_bytes(use->stored);
        bool stays = use->is_repeated && bytes <= MIN(small, resident);
        keeping[use->stored - net->weights] = stays ? WEIGHT_RESIDENT : WEIGHT_IN_FILE;
        resident -= stays ? bytes : 0;
        undecided += use->is_repeated && !stays ? bytes : 0;
    }

    double share = (double)resident / (double)MAX(undecided, 1), credit = 0;
    for (const weight_use *use = uses; use < uses + count; use++) {
        uint8_t *kept = &keeping[use->stored - net->weights];
        if (use->device != dev_index || !use->is_repeated || *kept == WEIGHT_RESIDENT)
            continue;
        int64_t bytes = weight_bytes(use->stored);
        if (credit >= 0 && bytes <= resident) {
            *kept = WEIGHT_RESIDENT;
            resident -= bytes;
            credit -= (double)bytes;
        } else if (bytes <= *pinnable) {
            *kept = WEIGHT_PINNED;
            *pinnable -= bytes;
        }
        credit += share * (double)bytes;
    }
}
