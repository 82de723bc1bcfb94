// Parameters of flash attention, among a step's own rows or over a sequence's pages.
#pragma once

#include "device/cuda/kernels/parameters.h"

// A layer's share of each page; see cached_attention_step.
typedef struct {
    int64_t offset;
    int block_bytes, key_heads;
    bool is_q8;
} page_layout;

typedef struct {
    matrix q, out;
    matrix k, v, v_scale, bias;  // without pages
    matrix places, sinks, gates; // with them; a head's gates start at twice its column
    page_layout pages;
    int head_size, heads, served; // the last by each key head
    int bias_origin, window;
    float scale; // times log2(e), since scores are powers of two
    bool is_causal;

    // A tile is some queries of one head, with two threads for each. If blocks share its
    // keys, each leaves a part, and another launch merges them.
    int size; // of a head in the kernel that takes it
    int tile_queries, query_tiles, block_keys;
    int splits; // the most blocks that share each tile of a prompt
    address parts;
} flash_parameters;

// In a part, each thread has a quad with the levels of its two rows, and then its sums.
#define PART_QUADS(size) (1 + (size) / 8)
enum { MERGED_COLS = 64, LEAST_PART_KEYS = 256 };

// With mma.sync, each warp has 16 queries. Rows in shared memory are padded by 16 bytes.
enum { FLASH_THREADS = 128, FLASH_QUERIES = 64 };
#define FLASH_KEYS(size) ((size) > 128 ? 32 : 64)
#define FLASH_ROW_BYTES(size) (2 * (size) + 16)

// With wgmma, two warpgroups have 64 queries each, and a third copies. Blocks of 160 keys waste
// little of the usual lengths, but those of a page must divide it.
enum { HOPPER_THREADS = 384, HOPPER_ATTENDERS = 256, GROUP_QUERIES = 64, HOPPER_QUERIES = 128 };
enum { HOPPER_BARRIER_BYTES = 256 };
#define HOPPER_KEYS(size, is_paged) ((size) > 128 ? 64 : (is_paged) ? 128 : 160)
#define HOPPER_STAGES(size, is_paged) (HOPPER_KEYS(size, is_paged) == 128 || (size) == 64 ? 3 : 2)
#define HOPPER_TILE_BYTES(size, is_paged)                                                          \
    (2 * (size) *                                                                                  \
     (HOPPER_QUERIES + 2 * HOPPER_STAGES(size, is_paged) * HOPPER_KEYS(size, is_paged)))

// Without pages, tiles that would leave most multiprocessors idle in the last round are laid end to
// end, and `sharers` blocks each take an equal run of their keys.
typedef struct {
    tensor_map q, k, v; // the last two without pages
    flash_parameters flash;
    int whole_tiles, shared_tiles, sharers;
    int key_blocks; // of a shared tile
} hopper_flash_parameters;
