// What the kernels that read stored weights, and those of the delta net, share with their
// launchers.
#pragma once

#include "device/cuda/kernels/parameters.h"

enum { DECODE_THREADS = 256, MERGE_THREADS = 128, MERGE_ROWS = 2 };

// Products with stored weights

// The types that have kernels of their own. All others share one, which chooses as it runs.
#define FOR_COMMON_BLOCK_TYPES(X) X(Q4_0) X(Q8_0) X(Q4_K) X(Q5_K) X(Q6_K) X(IQ4_XS) X(MXFP4)
#define FOR_COMMON_ELEMENT_TYPES(X) X(F32) X(F16) X(BF16) X(F8_E4M3)

// A row of weights is copied to shared memory a chunk at a time, which is whole blocks of any type,
// and multiplied a slab at a time, which is a run of 32 for each of four lanes.
enum { CHUNK_VALUES = 256, SLAB_VALUES = 128, SLAB_BYTES = 2 * SLAB_VALUES };

typedef struct {
    int chunk_bytes, row_bytes;
    int slot_bytes; // a chunk's room in shared memory; 0 for weights that are read where they lie
} staging;

// Unless its blocks start on 16 bytes, a chunk is copied with up to 15 bytes before it.
#define HAS_ALIGNED_BLOCKS(type) ((type) == TYPE_Q4_K || (type) == TYPE_Q5_K)
#define SLOT_BYTES(type, chunk_bytes) (((chunk_bytes) + (HAS_ALIGNED_BLOCKS(type) ? 15 : 30)) & ~15)

// An expert and its weight in a row's mixture.
typedef struct {
    int expert;
    float weight;
} choice;

// A choice of a row is a pair, numbered row * chosen + rank.
typedef struct {
    matrix logits, shared, shared_logit;
    int chosen, pitch;
    float limit;
} mixture;

enum { ROUTING_BYTES = (MAX_CHOSEN_EXPERTS + MAX_EXPERTS) * sizeof(choice) };

// Each half of a mixture is a product whose weights have `pitch` rows, and whose biases have one
// row, for each expert. Between them lies a row of F32 for each pair.
typedef enum { WHOLE_PRODUCT, EXPERTS_UP, EXPERTS_DOWN } matvec_job;

enum { FRAGMENT_ROWS = 16, FRAGMENT_TOKENS = 8, MATVEC_WARPS = 16 };

// In shared memory the routing comes first, and then `warp_bytes` for each of the `warps` that
// multiply: the squares of its tokens, the sums of each fragment, its chunk of x, and its stages.
typedef struct {
    matvec_job job;
    staging staged;
    int warps, chunks, ranks;        // a block's depth is `ranks` experts of `chunks` each
    int fragments, fragment_outputs; // of a block
    int routing_bytes, warp_bytes, x_offset, stages_offset, stage_bytes;
    bool has_constant_weights, has_scales;
    scaled_matrix halves[2]; // what the upper and lower eight rows of a fragment come from
    mixture mix;
    product_step product;
} matvec_parameters;

enum { SQUARES_BYTES = FRAGMENT_TOKENS * sizeof(float) };
enum { SOURCES_BYTES = FRAGMENT_ROWS * sizeof(address) };

enum { PLAIN_THREADS = 256, PLAIN_ROWS = 4, PLAIN_TOKENS = 4 };

// Some pairs of one expert, which start at `first` in the sorted list.
typedef struct {
    int expert, first, count, unused;
} expert_tile;

typedef struct {
    int pair, row;
} sorted_pair;

// Where a token's results go, and their factor.
typedef struct {
    int pair;
    float scale;
} tile_token;

// In an operand, each half of a slab is a part: 16 values of each of its four runs. They lie in
// eight pieces, each with a pair from every run, which is how the tensor cores take them.
enum { PART_BYTES = SLAB_BYTES / 2 };

enum { TILE_TOKENS = 64, GROUP_TOKENS = 2 * FRAGMENT_TOKENS };
enum { TILE_WARPS = 8, WARP_ROWS = 2 * FRAGMENT_ROWS, WEIGHT_STAGES = 2, PASS_THREADS = 256 };

// For tiles of FRAGMENT_TOKENS: the warps of a multiprocessor, and the fragments that a block
// holds.
enum { THIN_WARPS = 24, THIN_STAGES = 3 };

// With wgmma.
enum { WIDE_TILE_TOKENS = 160, WIDTH_STEP = 32, GATHERED_PARTS = 4 };
enum { WIDE_TILE_THREADS = 32 * (TILE_WARPS + GATHERED_PARTS) };

typedef struct {
    uint64_t is_full[GATHERED_PARTS], is_free[GATHERED_PARTS];
    tile_token tokens[GATHERED_PARTS][WIDE_TILE_TOKENS];
} tile_notes;

// For all passes over many rows. `operand` is the product's x as F16 in whole slabs, under
// `scales`. The second half's `products` are F16 too, under PRODUCT_UNIT times those scales.
typedef struct {
    matvec_job job;
    staging staged;
    int tile_tokens, tile_count; // those in use come first, and an empty one always follows
    int groups;                  // of weight rows in a tile
    uint32_t fragment_stride;    // in bytes
    bool has_constant_weights, has_scales;
    int weights_at, notes_at; // in shared memory
    address choices, sorted, tiles, used_tiles, scales;
    matrix operand, products;
    mixture mix;
    product_step product;
} tile_parameters;

enum { PRODUCT_UNIT = 1 << 14 };

// The delta net

enum { DELTA_THREADS = 256, DELTA_CHUNK = 16, FILTER_TOKENS = 8 };

// What a chunk of one head needs that does not depend on the state. `changes` makes the changes of
// the state from the errors of its predictions, and `reads` the chunk's own share of S^T q from the
// changes. Both are F16. The decays are from the chunk's start through a token, and from there on.
typedef struct {
    uint16_t changes[DELTA_CHUNK][DELTA_CHUNK], reads[DELTA_CHUNK][DELTA_CHUNK];
    float decay_through[DELTA_CHUNK], decay_after[DELTA_CHUNK];
} solved_chunk;

enum { SOLVE_WARPS = 4, DOTS_PITCH = DELTA_CHUNK + 4 };

typedef struct {
    float dots[2][DELTA_CHUNK][DOTS_PITCH]; // of k with k, and of q with k
    float strengths[DELTA_CHUNK], decays[DELTA_CHUNK];
} solve_room;

enum { SCAN_COLUMNS = 32, SCAN_THREADS = 128, SCAN_STAGES = 6 };

// Rows are padded, so that eight of them lie in different banks.
#define SCAN_ROW_BYTES(cols) (2 * (cols) + 16)
#define SCAN_STAGE_BYTES(head_size)                                                                \
    (DELTA_CHUNK * (2 * SCAN_ROW_BYTES(head_size) + SCAN_ROW_BYTES(SCAN_COLUMNS)) +                \
     (int)sizeof(solved_chunk))

typedef struct {
    delta_net_step net;
    int heads;
    bool has_constant_places;
    matrix filtered; // qkv after its filter and norms, as F16; the scan replaces v by S^T q
    address solved;  // a solved_chunk for each head of each chunk
} delta_parameters;
