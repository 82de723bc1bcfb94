// Launches of flash attention.
#include <math.h>

#include "device/cuda/launch_attention.h"

// Of the kernel that takes a head of this size.
static int padded_size(const flash_parameters *p, bool is_hopper) {
    if (p->head_size <= 64)
        return 64;
    if (p->places.rows || is_hopper)
        return p->head_size <= 128 ? 128 : 256;
    return (int)round_up(p->head_size, 32);
}

static flash_parameters parameters_of(const attention_step *a) {
    return (flash_parameters){.q = a->q,
                              .out = a->out,
                              .k = a->k,
                              .v = a->v.values,
                              .v_scale = a->v.scale,
                              .bias = a->bias,
                              .head_size = a->head_size,
                              .heads = a->q.cols / a->head_size,
                              .served = a->q.cols / a->k.cols,
                              .bias_origin = a->bias_origin,
                              .scale = a->scale * (float)M_LOG2E,
                              .is_causal = a->is_causal};
}

void launch_flash(launches *list, const flash_parameters *p) {
    int size = padded_size(p, false);
    launch_shape shape = {"flash",
                          {divide_up(p->q.rows, FLASH_QUERIES) * p->heads},
                          FLASH_THREADS,
                          .shared_bytes = 2 * FLASH_KEYS(size) * FLASH_ROW_BYTES(size)};
    LAUNCH(list, shape, *p, "%sflash_%d", p->places.rows ? "paged_" : "", size);
}

void launch_attention(launches *list, const step *s) {
    flash_parameters p = parameters_of(&s->attention);
    launch_flash(list, &p);
}

// Hopper

bool suits_hopper_attention(const abilities *a, const step *s) {
    (void)a;
    return s->attention.head_size <= 128 && !s->attention.bias.rows;
}

// Writing and merging parts takes about as long as LEAST_SAVED blocks of keys, and one thread
// merges all of a tile's.
static hopper_flash_parameters deal_tiles(const abilities *a, const flash_parameters *flash) {
    enum { LEAST_SAVED = 5, MOST_PARTS = 6 };
    hopper_flash_parameters p = {.flash = *flash};
    p.query_tiles = (int)divide_up(flash->q.rows, HOPPER_QUERIES);
    p.whole_tiles = p.query_tiles * flash->heads;
    p.key_blocks = (int)divide_up(flash->k.rows, HOPPER_KEYS(padded_size(flash, true), false));
    int left = p.whole_tiles % a->multiprocessors;
    int sharers = MIN(a->multiprocessors, left * MOST_PARTS);
    int64_t shared_blocks = (int64_t)left * p.key_blocks;
    if (flash->is_causal || !left || shared_blocks * (sharers + 1) > INT32_MAX ||
        p.key_blocks - divide_up(shared_blocks, sharers) < LEAST_SAVED)
        return p;
    p.whole_tiles -= left;
    p.shared_tiles = left;
    p.sharers = sharers;
    return p;
}

int64_t hopper_attention_scratch(const abilities *a, const step *s) {
    flash_parameters flash = parameters_of(&s->attention);
    hopper_flash_parameters p = deal_tiles(a, &flash);
    return (int64_t)(p.sharers + p.shared_tiles) * HOPPER_ATTENDERS *
           type_bytes(TYPE_F32, 4 * HOPPER_PART_QUADS(padded_size(&flash, true)));
}

// A head is a dimension of its own, so that the channels past it read as zero.
static tensor_map map_heads(launches *list, const matrix *m, int head_size, int box_rows) {
    tensor_layout layout = {.at = m->at,
                            .element_bytes = 2,
                            .rank = 3,
                            .sizes = {head_size, m->cols / head_size, m->rows},
                            .strides = {0, type_bytes(m->type, head_size), m->stride},
                            .box = {64, 1, box_rows},
                            .swizzle_bytes = 128};
    return map_tensor(list, &layout);
}

void launch_hopper_flash(launches *list, const flash_parameters *flash, address scratch) {
    hopper_flash_parameters p = deal_tiles(list->abilities, flash);
    bool is_paged = flash->places.rows;
    int size = padded_size(flash, true);
    p.parts = scratch;
    p.q = map_heads(list, &flash->q, flash->head_size, GROUP_QUERIES);
    if (!is_paged) {
        p.k = map_heads(list, &flash->k, flash->head_size, HOPPER_KEYS(size, false));
        p.v = map_heads(list, &flash->v, flash->head_size, HOPPER_KEYS(size, false));
    }
    launch_shape shape = {"flash_hopper",
                          {MIN(MAX(p.whole_tiles, p.sharers), list->abilities->multiprocessors)},
                          HOPPER_THREADS,
                          .shared_bytes = HOPPER_TILE_BYTES(size, is_paged) + HOPPER_BARRIER_BYTES};
    LAUNCH(list, shape, p, "hopper_%sflash_%d", is_paged ? "paged_" : "", size);
    if (!p.sharers)
        return;
    shape = (launch_shape){"flash_hopper",
                           {HOPPER_ATTENDERS / MERGE_THREADS, p.shared_tiles},
                           .threads = MERGE_THREADS};
    LAUNCH(list, shape, p, "merge_parts_%d", size);
}

void launch_hopper_attention(launches *list, const step *s) {
    flash_parameters p = parameters_of(&s->attention);
    launch_hopper_flash(list, &p, s->scratch.at);
}
