// Products that read the same x can run at once, and small ones fill a GPU only together. But each
// waits for its weight to be decoded, which would wait for the product before. So the decoding of a
// small product's weight moves ahead of its siblings.
#include <string.h>

#include "plan/lower.h"

// Results. Above this a product fills a large GPU alone, and its decoding is better hidden behind
// the product before. Wide ones would hold too many decoded weights at once.
enum { SMALL_PRODUCT = 1 << 22, MOST_COLUMNS = 8192 };

bool is_decoding(const lowering *l, const step *s) {
    if (!makes_operand(s))
        return false;
    if (s->op == OP_MERGE)
        return is_weight_slot(slot_of(l, &s->merge.in.values));
    return is_weight_slot(
        slot_of(l, s->op == OP_FILTER ? &s->filter.in.values : &s->unary.in.values));
}

static void move_up(step *steps, size_t from, size_t to) {
    step moved = steps[from];
    memmove(&steps[to + 1], &steps[to], (from - to) * sizeof(step));
    steps[to] = moved;
}

void overlap_small_products(lowering *l) {
    step *steps = l->steps.items;
    for (size_t i = l->hoisted_count; i < l->steps.count; i++) {
        const product_step *own = &steps[i].product;
        if (steps[i].op != OP_PRODUCT || (int64_t)own->out.rows * own->out.cols > SMALL_PRODUCT ||
            own->out.cols > MOST_COLUMNS)
            continue;
        size_t decoding = i;
        while (decoding > l->hoisted_count && is_decoding(l, &steps[decoding - 1]))
            decoding--;
        size_t sibling = decoding;
        while (sibling > l->hoisted_count && steps[sibling - 1].op == OP_PRODUCT &&
               steps[sibling - 1].product.x.values.at == own->x.values.at)
            sibling--;
        for (; decoding < i; decoding++, sibling++)
            move_up(steps, decoding, sibling);
    }
}
