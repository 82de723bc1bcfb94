// Products of a few tokens with stored weights.
#include <string.h>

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

bool has_own_kernels(value_type type) {
    return strcmp(block_kernel_suffix(type), "any") != 0;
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

staging staging_of(matrix w) {
    int chunk_bytes = (int)type_bytes(w.type, CHUNK_VALUES);
    return (staging){chunk_bytes, (int)type_bytes(w.type, w.cols),
                     has_blocks(w) ? SLOT_BYTES(w.type, chunk_bytes) : 0};
}

// Blocks are made as tall as it takes for all to run at once, or else in few equal waves.
static void shape_blocks(const abilities *a, int64_t all_fragments, int most_warps,
                         matvec_parameters *p) {
    enum { MOST_FRAGMENTS = 8 };
    int64_t slices = (int64_t)p->ranks * p->chunks;
    p->warps = (int)divide_up(slices, divide_up(slices, most_warps));
    int64_t together = (int64_t)(MATVEC_WARPS + p->warps / 2) / p->warps * a->multiprocessors;
    int64_t each = MIN(divide_up(all_fragments, together),
                       divide_up(p->product.out.cols, p->fragment_outputs));
    p->fragments = (int)divide_up(each, divide_up(each, MOST_FRAGMENTS));
}

// Returns the bytes of a block.
static int lay_out_shared(matvec_parameters *p, int tokens, int sums_across) {
    bool has_one_unit = p->fragments == 1 && p->warps == p->ranks * p->chunks;
    p->routing_bytes = p->job == WHOLE_PRODUCT ? 0 : ROUTING_BYTES;
    p->x_offset = SQUARES_BYTES + p->fragments * FRAGMENT_ROWS * sums_across * (int)sizeof(float);
    p->stages_offset = p->x_offset + tokens * CHUNK_VALUES * (int)sizeof(uint16_t);
    p->stage_bytes = SOURCES_BYTES + FRAGMENT_ROWS * p->staged.slot_bytes;
    p->warp_bytes = p->stages_offset + (has_one_unit ? 1 : 2) * p->stage_bytes;
    return p->routing_bytes + p->warps * p->warp_bytes;
}

// MATVEC_WARPS keep a multiprocessor's share of the memory busy, and leave room for the next launch
// to ask for its weights.
void launch_staged_matvec(launches *list, matvec_parameters p, int groups) {
    const product_step *s = &p.product;
    bool is_gated = s->up.values.rows > 0;
    p.halves[0] = s->w;
    p.halves[1] = is_gated ? s->up : s->w;
    p.has_scales = s->w.scale.rows || s->up.scale.rows;
    p.has_constant_weights =
        is_constant(list, s->w.values) && is_constant(list, p.halves[1].values);
    p.staged = staging_of(s->w.values);
    p.chunks = (int)divide_up(s->x.values.cols, CHUNK_VALUES);
    p.ranks = p.job == EXPERTS_DOWN ? p.mix.chosen : 1;
    p.fragment_outputs = FRAGMENT_ROWS / (is_gated ? 2 : 1);

    int tokens = p.job == WHOLE_PRODUCT ? MIN(s->out.rows, FRAGMENT_TOKENS) : 1;
    int layers = p.job == EXPERTS_UP ? p.mix.chosen : 1;
    bool is_one = tokens == 1 && s->x.values.type == TYPE_F32 && has_blocks(s->w.values);
    int64_t fragments = divide_up(s->out.cols, p.fragment_outputs);
    launch_shape shape = {.source = is_one ? "matvec_one" : "matvec_several"};
    for (int most = MATVEC_WARPS; most > 0; most--) {
        shape_blocks(list->abilities, fragments * groups * layers, most, &p);
        shape.shared_bytes = lay_out_shared(&p, tokens, is_one ? 1 : FRAGMENT_TOKENS);
        if (shape.shared_bytes <= list->abilities->shared_bytes)
            break;
    }
    shape.threads = 32 * (p.warps + 1);
    shape.grid[0] = groups;
    shape.grid[1] = divide_up(fragments, p.fragments);
    shape.grid[2] = layers;
    LAUNCH(list, shape, p, "%s", shape.source);
}

static void launch_plain_matvec(launches *list, const product_step *p) {
    enum { LONGEST_GRID = 65535 };
    int64_t blocks = divide_up(p->out.cols, PLAIN_ROWS / (p->up.values.rows ? 2 : 1));
    // Wide blocks end soonest, but narrow ones spend less on their sums, and more of them fit.
    int most = PLAIN_THREADS / (blocks > 2 * list->abilities->multiprocessors ? 2 : 1);
    int threads = threads_for_items(divide_up(p->x.values.cols, 8), most);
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

bool has_one_token(const abilities *a, const step *s) {
    (void)a;
    return s->product.out.rows == 1;
}

// Decoding a weight for each eight tokens costs less than writing it out and reading it back. And a
// narrow, deep matrix, such as a router's, has too few tiles for a card.
bool has_few_tokens(const abilities *a, const step *s) {
    enum { NARROW = 512, DEEP = 1024 };
    (void)a;
    const product_step *p = &s->product;
    bool is_narrow = p->out.cols <= NARROW && p->x.values.cols >= DEEP;
    return p->out.rows <= FEW_ROWS && (p->allows_rounded_x || is_narrow);
}
