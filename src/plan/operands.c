// Hoists the steps that turn weights into products' operands. Their results then last from run to
// run, which takes as much memory again as the weights, or more.
#include <stdlib.h>
#include <string.h>

#include "plan/lower.h"

// `is_operand` has an entry for each slot.
static bool reads_only_weights(const lowering *l, step *s, const bool *is_operand) {
    if (!makes_operand(s))
        return false;
    step_matrices list = matrices_of(s);
    for (int i = 0; i < list.count; i++) {
        slot_kind kind = slot_of(l, list.items[i].m)->kind;
        if (!list.items[i].is_written && kind != SLOT_WEIGHT && kind != SLOT_SCALES &&
            !is_operand[slot_index(list.items[i].m->at)])
            return false;
    }
    return true;
}

void hoist_operands(lowering *l, error *err) {
    bool *is_operand = NEW(bool, l->slots.count, err);
    step *repeated = NEW(step, l->steps.count, err);
    size_t repeated_count = 0;
    for (size_t i = l->hoisted_count; repeated && i < l->steps.count; i++) {
        step s = l->steps.items[i];
        if (!reads_only_weights(l, &s, is_operand)) {
            repeated[repeated_count++] = s;
            continue;
        }
        l->steps.items[l->hoisted_count++] = s;
        step_matrices list = matrices_of(&s);
        for (int j = 0; j < list.count; j++)
            is_operand[slot_index(list.items[j].m->at)] |= list.items[j].is_written;
    }
    if (repeated_count)
        memcpy(l->steps.items + l->hoisted_count, repeated, repeated_count * sizeof(step));
    free(is_operand);
    free(repeated);
}
