// Parameters of the kernels that prepare, store and attend for single tokens.
#pragma once

#include "device/cuda/kernels/flash.h"

// A warp prepares STORED_HEADS heads of one token.
enum { STORE_THREADS = 128, STORED_HEADS = 4 };

// A unit is up to eight queries of one token and key head. Each warp of a block has 16 of a round's
// keys, and each block of a unit has some of its rounds.
enum { UNIT_QUERIES = 8, SPLIT_THREADS = 32 * UNIT_QUERIES, ROUND_KEYS = 16 * UNIT_QUERIES };

// Merging blocks takes as long as a few rounds.
enum { ROUNDS_ALONE = 2, MERGED_AT_ONCE = 16 };

// What some keys give one query: a mixture of their values in F16, and then its level.
#define RECORD_BYTES(size) (2 * (size) + 16)

// Shared memory has the queries, the records of the token's own key, gates and sinks, and a room
// for each warp: for the keys and values that it stages, and then for its records.
#define STAGES_KEYS(size, is_q8) ((size) <= 128 && !(is_q8))
#define QUERY_BYTES(size) (2 * (size) + 64)
#define SPLIT_GATES_AT(size) (UNIT_QUERIES * (QUERY_BYTES(size) + RECORD_BYTES(size)))
#define SPLIT_ROOMS_AT(size) (SPLIT_GATES_AT(size) + UNIT_QUERIES * 4 * (MAX(size, 128) + 32))
#define SPLIT_ROOM_BYTES(size, is_q8)                                                              \
    (STAGES_KEYS(size, is_q8) ? 64 * (size) : UNIT_QUERIES * RECORD_BYTES(size))

typedef struct {
    cached_attention_step step; // whose window has an end, however far
    page_layout pages;
    matrix queries; // F16, if the store prepares them
    address records, counters;
    int served, units_of_key_head;
    int least_rounds; // of a block that shares its unit
    float scale;      // times log2(e)
    bool is_stored;   // by an earlier launch
    bool reads_early; // all but q, k and v, while the kernel before it still runs
} cached_parameters;
