// Launches of flash attention.
#include <math.h>

#include "device/cuda/launch_attention.h"

static bool is_paged(const flash_parameters *p) {
    return p->places.rows > 0;
}

static int tile_count(const flash_parameters *p) {
    return p->query_tiles * p->heads;
}

// A short prompt has too few tiles to fill a device, however deep it lies.
void choose_flash_tiles(const abilities *a, const step *s, flash_parameters *p) {
    enum { MOST_SPLITS = 8 };
    bool is_hopper = row_of(s)->needs & CAN_HOPPER;
    p->size = is_paged(p) || is_hopper ? padded_head_size(p->head_size)
                                       : MAX((int)round_up(p->head_size, 32), 64);
    p->tile_queries = is_hopper ? HOPPER_QUERIES : FLASH_QUERIES;
    p->block_keys = is_hopper ? HOPPER_KEYS(p->size, is_paged(p)) : FLASH_KEYS(p->size);
    p->query_tiles = (int)divide_up(p->q.rows, p->tile_queries);
    int splits = a->multiprocessors * (is_hopper ? 1 : 2) / tile_count(p);
    p->splits =
        is_paged(p) ? MAX(MIN(MIN(splits, MOST_SPLITS), p->window / LEAST_PART_KEYS), 1) : 1;
}

static int64_t part_bytes(const flash_parameters *p) {
    return type_bytes(TYPE_F32, 4 * PART_QUADS(p->size)) * 2 * p->tile_queries;
}

int64_t prompt_parts_bytes(const flash_parameters *p) {
    return p->splits > 1 ? part_bytes(p) * tile_count(p) * p->splits : 0;
}

static launch_shape merging(const char *source, const flash_parameters *p, int tiles) {
    return (launch_shape){
        source, {tiles, divide_up(p->head_size, MERGED_COLS)}, .threads = 2 * p->tile_queries};
}

static flash_parameters parameters_of(const abilities *a, const step *s) {
    const attention_step *t = &s->attention;
    flash_parameters p = {.q = t->q,
                          .out = t->out,
                          .k = t->k,
                          .v = t->v.values,
                          .v_scale = t->v.scale,
                          .bias = t->bias,
                          .head_size = t->head_size,
                          .heads = t->q.cols / t->head_size,
                          .served = t->q.cols / t->k.cols,
                          .bias_origin = t->bias_origin,
                          .scale = t->scale * (float)M_LOG2E,
                          .is_causal = t->is_causal,
                          .parts = s->scratch.at};
    choose_flash_tiles(a, s, &p);
    return p;
}

static void launch_mma_flash(launches *list, const flash_parameters *p) {
    launch_shape shape = {"flash",
                          {tile_count(p), p->splits},
                          FLASH_THREADS,
                          .shared_bytes = 2 * p->block_keys * FLASH_ROW_BYTES(p->size)};
    LAUNCH(list, shape, *p, "%sflash_%d", is_paged(p) ? "paged_" : "", p->size);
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
    hopper_flash_parameters p = {.flash = *flash,
                                 .whole_tiles = tile_count(flash),
                                 .key_blocks = (int)divide_up(flash->k.rows, flash->block_keys)};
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
    flash_parameters flash = parameters_of(a, s);
    hopper_flash_parameters p = deal_tiles(a, &flash);
    return (p.sharers + p.shared_tiles) * part_bytes(&flash);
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

static void launch_hopper_flash(launches *list, const flash_parameters *flash) {
    hopper_flash_parameters p = deal_tiles(list->abilities, flash);
    p.q = map_heads(list, &flash->q, flash->head_size, GROUP_QUERIES);
    if (!is_paged(flash)) {
        p.k = map_heads(list, &flash->k, flash->head_size, flash->block_keys);
        p.v = map_heads(list, &flash->v, flash->head_size, flash->block_keys);
    }
    int blocks = MIN(MAX(p.whole_tiles, p.sharers), list->abilities->multiprocessors);
    int bytes = HOPPER_TILE_BYTES(flash->size, is_paged(flash)) + HOPPER_BARRIER_BYTES;
    launch_shape shape = {
        "flash_hopper", {blocks, flash->splits}, HOPPER_THREADS, .shared_bytes = bytes};
    LAUNCH(list, shape, p, "hopper_%sflash_%d", is_paged(flash) ? "paged_" : "", flash->size);
    if (p.sharers)
        LAUNCH(list, merging("flash_hopper", flash, p.shared_tiles), p, "merge_shared_tiles");
}

void launch_flash(launches *list, const step *s, const flash_parameters *p) {
    if (row_of(s)->needs & CAN_HOPPER)
        launch_hopper_flash(list, p);
    else
        launch_mma_flash(list, p);
    if (p->splits > 1)
        LAUNCH(list, merging("flash", p, tile_count(p)), *p, "merge_prompt");
}

void launch_attention(launches *list, const step *s) {
    flash_parameters p = parameters_of(list->abilities, s);
    launch_flash(list, s, &p);
}
