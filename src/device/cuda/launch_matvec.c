// Products of a few tokens with stored weights.
#include "device/cuda/launch_tokens.h"

#define NAME_OF(name)                                                                              \
    case TYPE_##name:                                                                              \
        return #name;

const char *block_kernel_suffix(value_type type) {
    switch (type) {
        FOR_COMMON_BLOCK_TYPES(NAME_OF)
    default:
        return "any";
    }
}

static bool has_blocks(matrix w) {
    return value_types[w.type].block_values > 1;
}

static const char *plain_kernel_suffix(const product_step *p) {
    const matrix *w = &p->w.values, *up = &p->up.values;
    bool is_aligned = (w->at | up->at | (address)w->stride | (address)up->stride) % 16 == 0;
    switch (is_aligned && w->cols % 8 == 0 ? w->type : TYPE_COUNT) {
        FOR_COMMON_ELEMENT_TYPES(NAME_OF)
    default:
        return "any";
    }
}

// Unless its blocks are aligned, a chunk is copied with up to 15 bytes before it.
staging staging_of(matrix w) {
    int chunk_bytes = (int)type_bytes(w.type, CHUNK_VALUES);
    int slack = value_types[w.type].block_bytes % 16 ? 15 : 0;
    return (staging){chunk_bytes, (int)type_bytes(w.type, w.cols),
                     has_blocks(w) ? (int)round_up(chunk_bytes + slack, 16) : 0};
}

static void lay_out_warp(matvec_parameters *p, int tokens, bool has_one_unit) {
    p->x_offset = SQUARES_BYTES + p->fragments * FRAGMENT_BYTES;
    p->stages_offset = p->x_offset + tokens * CHUNK_VALUES / SLAB_VALUES * SLAB_BYTES;
    p->warp_bytes =
        p->stages_offset + (has_one_unit ? 1 : 2) * FRAGMENT_ROWS * p->staged.slot_bytes;
}

// Sixteen warps keep a multiprocessor's share of the memory busy, and leave room for the next
// launch to ask for its weights. So blocks are made as tall as it takes for all to run at once, or
// else in few equal waves.
void launch_staged_matvec(launches *list, matvec_parameters p, int groups) {
    enum { BUSY_WARPS = 16, MOST_FRAGMENTS = 8 };
    const product_step *s = &p.product;
    const abilities *a = list->abilities;
    int tokens = p.job == WHOLE_PRODUCT ? MIN(s->out.rows, FRAGMENT_TOKENS) : 1;
    int ranks = p.job == EXPERTS_UP ? p.mix.chosen : 1;
    int64_t slices = divide_up(s->x.values.cols, CHUNK_VALUES);
    slices *= p.job == EXPERTS_DOWN ? p.mix.chosen : 1;
    int64_t fragments = divide_up(s->out.cols, FRAGMENT_ROWS / (s->up.values.rows ? 2 : 1));
    p.staged = staging_of(s->w.values);
    p.routing_bytes = p.job == WHOLE_PRODUCT ? 0 : ROUTING_BYTES;
    p.has_constant_weights =
        is_constant(list, s->w.values) && (!s->up.values.rows || is_constant(list, s->up.values));

    launch_shape shape = {.source = "matvec"};
    for (int most = BUSY_WARPS; most > 0; most--) {
        int warps = (int)divide_up(slices, divide_up(slices, most));
        int together = (BUSY_WARPS + warps / 2) / warps;
        int64_t each =
            divide_up(fragments * groups * ranks, (int64_t)together * a->multiprocessors);
        each = MIN(each, fragments);
        p.fragments = (int)divide_up(each, divide_up(each, MOST_FRAGMENTS));
        lay_out_warp(&p, tokens, p.fragments == 1 && warps == slices);
        shape.threads = 32 * (warps + 1);
        shape.shared_bytes = p.routing_bytes + warps * p.warp_bytes;
        if (shape.shared_bytes <= a->shared_bytes)
            break;
    }
    shape.grid[0] = groups;
    shape.grid[1] = divide_up(fragments, p.fragments);
    shape.grid[2] = ranks;
    LAUNCH(list, shape, p, "matvec_%s", block_kernel_suffix(s->w.values.type));
}

static void launch_plain_matvec(launches *list, const product_step *p) {
    enum { LONGEST_GRID = 65535 };
    int threads = threads_for_items(divide_up(p->x.values.cols, 8), PLAIN_THREADS);
    int64_t blocks = divide_up(p->out.cols, PLAIN_ROWS / (p->up.values.rows ? 2 : 1));
    int64_t layers = divide_up(blocks, LONGEST_GRID);
    launch_shape shape = {"matvec_plain",
                          {divide_up(p->out.rows, PLAIN_TOKENS), divide_up(blocks, layers), layers},
                          threads,
                          .shared_bytes =
                              threads / 32 * PLAIN_TOKENS * (PLAIN_ROWS + 1) * (int)sizeof(float)};
    LAUNCH(list, shape, *p, "matvec_plain_%s", plain_kernel_suffix(p));
}

void launch_matvec(launches *list, const step *s) {
    const product_step *p = &s->product;
    if (has_blocks(p->w.values))
        launch_staged_matvec(list, (matvec_parameters){.job = WHOLE_PRODUCT, .product = *p},
                             (int)divide_up(p->out.rows, FRAGMENT_TOKENS));
    else
        launch_plain_matvec(list, p);
}

// Up to here, decoding a weight for each eight tokens costs less than writing it out and reading it
// back.
bool has_few_tokens(const abilities *a, const step *s) {
    (void)a;
    return s->product.allows_rounded_x && s->product.out.rows <= 4 * FRAGMENT_TOKENS;
}
