#version 450
// Cached attention for a few tokens. A unit is up to ROWS queries that share a key head, and its
// keys are split between as many workgroups as their number deserves. The last of these to finish
// merges the parts in a fixed order, so that a decoding step is this one launch.
#include "common.glsl"
#include "workers.glsl"
#include "cached.glsl"
#include "cached_heads.glsl"
#include "cached_merge.glsl"

layout(constant_id = 3) const uint ROWS = 8;
layout(constant_id = 4) const uint TILE_KEYS = 64;
// Each sequence has one token, whose key and value are still to be stored.
layout(constant_id = 5) const bool IS_DECODING = true;
// Workers that would be idle take a slice of a product's depth.
layout(constant_id = 7) const uint SCORE_SLICES = 1;
layout(constant_id = 8) const uint VALUE_SLICES = 1;
// A merge takes about as long as this many tiles.
layout(constant_id = 13) const uint MERGE_TILES = 3;

const uint HEIGHT = (ROWS + M - 1) / M * M, QUADS = HEAD_SIZE / 4;
const uint HEAD_STRIDE = 2 * HEAD_SIZE + 16, SUM_STRIDE = 4 * HEAD_SIZE + 16;
const uint SCORE_STRIDE = 4 * TILE_KEYS + 16, SHARE_STRIDE = 2 * TILE_KEYS + 16;

const uint QUERIES_AT = TILE_KEYS * HEAD_STRIDE, FRESH_AT = QUERIES_AT + HEIGHT * HEAD_STRIDE;
const uint SCORES_AT = FRESH_AT + 2 * HEAD_STRIDE, SHARES_AT = SCORES_AT + SCORE_SLICES * HEIGHT * SCORE_STRIDE;
const uint FADES_AT = SHARES_AT + HEIGHT * SHARE_STRIDE, LOOP_BYTES = FADES_AT + 4 * HEIGHT;
const uint SUM_BYTES = VALUE_SLICES * HEIGHT * SUM_STRIDE;
const uint POOL_BYTES = LOOP_BYTES > SUM_BYTES ? LOOP_BYTES : SUM_BYTES;
#include "blocks.glsl"

// The first tile holds keys and values in turn. At the end the sums take the whole pool.
#define CACHED Tile(0, HEAD_STRIDE)
#define QUERIES Tile(QUERIES_AT, HEAD_STRIDE)
#define FRESH Tile(FRESH_AT, HEAD_STRIDE)
#define SCORES Tile(SCORES_AT, SCORE_STRIDE)
#define SHARES Tile(SHARES_AT, SHARE_STRIDE)
#define SUMS Tile(0, SUM_STRIDE)

const uint LOADS = (TILE_KEYS * OCTETS + THREADS - 1) / THREADS;
const uint SCORE_JOBS = SCORE_SLICES * (HEIGHT / M) * (TILE_KEYS / N);
const uint VALUE_JOBS = VALUE_SLICES * (HEIGHT / M) * (HEAD_SIZE / N), OWN_JOBS = (VALUE_JOBS + WORKERS - 1) / WORKERS;
const uint ROW_LANES = TILE_KEYS / 4; // in the softmax
const uint OWN_QUADS = (ROWS * QUADS + THREADS - 1) / THREADS;

shared vec2 row_totals[ROWS]; // the highest score, and the sum of the shares under it

Place place;
uint unit, key_head, first_row, first_query, unit_queries, tokens, latest_key;
uvec4 fetched[2][LOADS];
Sums sums[OWN_JOBS];
float highest, total;
vec4 means[OWN_QUADS];
float weights[OWN_QUADS]; // log2 of the softmax's denominator

// A key head's queries are counted token by token. Rows past them repeat the last.
uint token_of(uint row) {
    return IS_DECODING ? 0 : (first_query + min(row, unit_queries - 1)) / heads_per_key;
}

uint head_of(uint row) {
    return key_head * heads_per_key + first_query + min(row, unit_queries - 1) - token_of(row) * heads_per_key;
}

uint position_of(uint row) {
    return place.position + min(token_of(row), tokens - 1);
}

// Keys past the latest repeat it, since the rest of a page may be NaN.
void fetch(uint kind, uvec2 page, uint tile) {
    uvec2 block = block_in(page, kind == KEY ? key_head : key_heads + key_head);
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint item = thread_index() + i * THREADS;
        uint key = min(tile * TILE_KEYS + min(item / OCTETS, TILE_KEYS - 1), latest_key);
        fetched[kind - KEY][i] = fetch_octet(block, key, item % OCTETS);
    }
}

void share_fetched(uint kind, uint tile) {
    [[unroll]] for (uint i = 0; i < LOADS; i++) {
        uint item = thread_index() + i * THREADS, row = item / OCTETS, col = item % OCTETS * 8;
        uvec4 octet = f16_of(fetched[kind - KEY][i]);
        if (IS_DECODING && tile * TILE_KEYS + row >= latest_key)
            octet = get(byte_of(FRESH, kind - KEY, col, 2));
        if (TILE_KEYS * OCTETS % THREADS == 0 || row < TILE_KEYS)
            put(byte_of(CACHED, row, col, 2), octet);
    }
}

void prepare_heads(bool stores) {
    const uint HEADS = IS_DECODING ? ROWS + 2 : ROWS;
    uvec2 page = page_of(place.pages, latest_key);
    [[unroll]] for (uint i = 0; i < (HEADS * TEAM + THREADS - 1) / THREADS; i++) {
        uint row = (thread_index() + i * THREADS) / TEAM, lane = thread_index() % TEAM;
        uint kind = !IS_DECODING || row < ROWS ? QUERY : row == ROWS ? KEY : VALUE;
        mat2x4 octet = prepared_octet(kind, first_row + token_of(row), kind == QUERY ? head_of(row) : key_head, lane);
        uvec4 rounded = IS_DECODING ? rounded_for_cache(octet) : uvec4(0);
        if (row >= HEADS || lane >= OCTETS)
            continue;
        if (kind == QUERY) {
            put(byte_of(QUERIES, row, lane * 8, 2), to_nearest_f16(octet));
            continue;
        }
        put(byte_of(FRESH, kind - KEY, lane * 8, 2), f16_of(rounded));
        if (stores)
            store_octet(block_in(page, (kind - KEY) * key_heads + key_head), latest_key, lane, rounded);
    }
}

// Job j of a product is this block. Slices lie under each other.
uvec3 slice_row_col(uint job, uint cols) {
    uint down = job / (cols / N);
    return uvec3(down / (HEIGHT / M), down % (HEIGHT / M) * M, job % (cols / N) * N);
}

void score() {
    const uint DEPTH = HEAD_SIZE / SCORE_SLICES;
    for (uint job = worker_index(); job < SCORE_JOBS; job += WORKERS) {
        uvec3 at = slice_row_col(job, TILE_KEYS);
        Sums scores = Sums(0);
        STEPS for (uint d = 0; d < DEPTH; d += K)
            add_product(scores, QUERIES, false, CACHED, true, at.y, at.z, at.x * DEPTH + d);
        put_f32(SCORES, at.x * HEIGHT + at.y, at.z, scores);
    }
}

void find_shares(uint tile, uint position) {
    uint row = thread_index() / ROW_LANES, col = thread_index() % ROW_LANES * 4;
    vec4 scores = vec4(0);
    [[unroll]] for (uint slice = 0; slice < SCORE_SLICES; slice++)
        scores += uintBitsToFloat(get(byte_of(SCORES, slice * HEIGHT + min(row, ROWS - 1), col, 4)));
    // A later key's age wraps round, to past any window.
    uvec4 ages = position - (tile * TILE_KEYS + col + uvec4(0, 1, 2, 3));
    bvec4 is_seen = lessThan(ages, uvec4(window));
    scores = mix(vec4(LOWEST), scores * scale, is_seen);

    float top = max(highest, team_max(max_of(scores), ROW_LANES)), fade = exp2(highest - top);
    vec4 shares = mix(vec4(0), exp2(scores - top), is_seen);
    highest = top;
    total = total * fade + sum_of(shares);
    if (row >= ROWS)
        return;
    uvec2 halves = to_f16(shares);
    put_word(byte_of(SHARES, row, col, 2), halves.x);
    put_word(byte_of(SHARES, row, col + 2, 2), halves.y);
    if (col == 0)
        put_word(FADES_AT + 4 * row, floatBitsToUint(fade));
}

void add_values() {
    const uint DEPTH = TILE_KEYS / VALUE_SLICES;
    [[unroll]] for (uint i = 0; i < OWN_JOBS; i++) {
        uint job = worker_index() + i * WORKERS;
        if (VALUE_JOBS % WORKERS != 0 && job >= VALUE_JOBS)
            continue;
        uvec3 at = slice_row_col(job, HEAD_SIZE);
        sums[i] = times(sums[i], row_factors(FADES_AT, at.y));
        STEPS for (uint d = 0; d < DEPTH; d += K)
            add_product(sums[i], SHARES, false, CACHED, false, at.y, at.z, at.x * DEPTH + d);
    }
}

// The row and the column of one of a thread's quads. Rows past the last repeat it.
uvec2 own_quad(uint i) {
    uint item = thread_index() + i * THREADS;
    return uvec2(min(item / QUADS, ROWS - 1), item % QUADS * 4);
}

bool is_own(uint i) {
    return thread_index() + i * THREADS < unit_queries * QUADS;
}

void find_means() {
    total = team_sum(total, ROW_LANES);
    if (thread_index() % ROW_LANES == 0 && thread_index() / ROW_LANES < ROWS)
        row_totals[thread_index() / ROW_LANES] = vec2(highest, total);
    [[unroll]] for (uint i = 0; i < OWN_JOBS; i++) {
        uint job = worker_index() + i * WORKERS;
        uvec3 at = slice_row_col(job, HEAD_SIZE);
        if (job < VALUE_JOBS)
            put_f32(SUMS, at.x * HEIGHT + at.y, at.z, sums[i]);
    }
    barrier();
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        uvec2 at = own_quad(i);
        vec4 sum = vec4(0);
        [[unroll]] for (uint slice = 0; slice < VALUE_SLICES; slice++)
            sum += uintBitsToFloat(get(byte_of(SUMS, slice * HEIGHT + at.x, at.y, 4)));
        // A row that saw none of these keys has no total, and keeps the lowest weight.
        vec2 found = row_totals[at.x];
        means[i] = sum / max(found.y, 1e-30);
        weights[i] = found.x + log2(max(found.y, 1e-30));
    }
}

// A record of the workspace is a board, the means of each row as F16, and then their weights.
const uint MEANS_AT = BOARD_BYTES / 8, WEIGHTS_AT = BOARD_BYTES / 4 + ROWS * HEAD_SIZE / 2;
const uint RECORD_BYTES = (4 * (WEIGHTS_AT + ROWS) + 255) / 256 * 256;

uvec2 record(uint index) {
    return row_address(workspace, unit * (most_splits + divide_up(most_splits, FAN_IN / 2)) + index);
}

void write_record(uvec2 to) {
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        uvec2 at = own_quad(i);
        if (is_own(i))
            CoherentPairs(to).v[MEANS_AT + at.x * QUADS + at.y / 4] = to_f16(nearest_f16(means[i]));
        if (is_own(i) && at.y == 0)
            CoherentWords(to).v[WEIGHTS_AT + at.x] = floatBitsToUint(weights[i]);
    }
}

void merge_records(uvec2 first, uint count) {
    const uint BURST = FAN_IN < 32 ? FAN_IN / 2 : 16;
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        if (!is_own(i))
            continue;
        uvec2 at = own_quad(i);
        vec4 sum = vec4(0);
        float top = LOWEST, shares = 0;
        [[dont_unroll]] for (uint start = 0; start < count; start += BURST) {
            uvec2 parts[BURST];
            float logs[BURST];
            [[unroll]] for (uint j = 0; j < BURST; j++) {
                uint offset = min(start + j, count - 1) * RECORD_BYTES;
                parts[j] = CoherentPairs(first).v[offset / 8 + MEANS_AT + at.x * QUADS + at.y / 4];
                logs[j] = uintBitsToFloat(CoherentWords(first).v[offset / 4 + WEIGHTS_AT + at.x]);
            }
            float before = top;
            [[unroll]] for (uint j = 0; j < BURST; j++)
                top = max(top, logs[j]);
            sum *= exp2(before - top);
            shares *= exp2(before - top);
            [[unroll]] for (uint j = 0; j < BURST; j++) {
                float share = start + j < count ? exp2(logs[j] - top) : 0;
                sum += from_f16(parts[j]) * share;
                shares += share;
            }
        }
        means[i] = sum / shares;
        weights[i] = top + log2(shares);
    }
}

// Returns whether this workgroup is left with the whole result.
bool merge(uint own, uint count) {
    for (uint level = 0; count > 1;) {
        uint fan = count <= FAN_IN ? FAN_IN : FAN_IN / 2, first = own / fan * fan, siblings = min(fan, count - first);
        CoherentWords board = CoherentWords(record(level + first));
        write_record(record(level + own));
        if (!have_all_arrived(board, own - first, siblings))
            return false;
        uint taken = start_claim(board);
        merge_records(record(level + first), siblings);
        if (!finish_claim(board, siblings, taken))
            return false;
        level += count;
        count = divide_up(count, fan);
        own /= fan;
    }
    return true;
}

void store(bool is_padding) {
    [[unroll]] for (uint i = 0; i < OWN_QUADS; i++) {
        uvec2 at = own_quad(i);
        uint token = token_of(at.x);
        if (is_own(i))
            store_attended(first_row + token, head_of(at.x), at.y, means[i], is_padding || token >= tokens);
    }
}

void attend(uint first_tile, uint end_tile, bool has_sink, bool stores) {
    uvec2 page = page_of(place.pages, first_tile * TILE_KEYS);
    fetch(KEY, page, first_tile);
    fetch(VALUE, page, first_tile);
    uint own_row = thread_index() / ROW_LANES, position = position_of(own_row);
    highest = has_sink ? sink_of(head_of(own_row)) : LOWEST;
    total = has_sink && thread_index() % ROW_LANES == 0 ? 1 : 0;
    page = page_of(place.pages, min(first_tile + 1, end_tile - 1) * TILE_KEYS);
    prepare_heads(stores);
    [[unroll]] for (uint i = 0; i < OWN_JOBS; i++)
        sums[i] = Sums(0);
    barrier();

    [[dont_unroll]] for (uint tile = first_tile; tile < end_tile; tile++) {
        share_fetched(KEY, tile);
        if (tile + 1 < end_tile)
            fetch(KEY, page, tile + 1);
        barrier();
        score();
        barrier();
        share_fetched(VALUE, tile);
        if (tile + 1 < end_tile)
            fetch(VALUE, page, tile + 1);
        page = page_of(place.pages, min(tile + 2, end_tile - 1) * TILE_KEYS);
        find_shares(tile, position);
        barrier();
        add_values();
        barrier();
    }
    find_means();
}

void main() {
    uint queries = IS_DECODING ? heads_per_key : rows * heads_per_key, head_units = divide_up(queries, ROWS);
    uint units = sequences * key_heads * head_units, split = group_index() / units;
    unit = group_index() % units;
    first_query = unit % head_units * ROWS;
    unit_queries = min(ROWS, queries - first_query);
    key_head = unit / head_units % key_heads;
    first_row = unit / head_units / key_heads;
    place = place_of(places, first_row);
    tokens = IS_DECODING ? 1 : tokens_from(place);
    if (place.position < 0 || token_of(0) >= tokens) {
        if (split == 0)
            store(true);
        return;
    }

    latest_key = position_of(ROWS - 1);
    uint first_tile = first_in_window(position_of(0)) / TILE_KEYS, tiles = latest_key / TILE_KEYS + 1 - first_tile;
    uint splits = min(most_splits, tiles <= MERGE_TILES ? 1 : tiles <= MERGE_TILES * FAN_IN ? FAN_IN : tiles);
    uint run = divide_up(tiles, splits);
    splits = divide_up(tiles, run);
    if (split >= splits)
        return;
    attend(first_tile + split * run, first_tile + min((split + 1) * run, tiles), split == 0 && is_present(sinks),
           split == splits - 1 && first_query == 0);
    if (merge(split, splits))
        store(false);
}
