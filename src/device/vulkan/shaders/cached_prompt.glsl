// Stands in for attention.glsl when the keys and values are a sequence's pages, and the queries
// those that cached_store.comp prepared.
#include "cached.glsl"

layout(constant_id = 3) const uint TILE_QUERIES = 64;
layout(constant_id = 4) const uint TILE_KEYS = 32;
// A head whose sums would not fit the registers is cut, and each part scores the keys anew.
layout(constant_id = 7) const uint VALUE_SIZE = 128;
layout(constant_id = 8) const bool HAS_WINDOW = false;

uint first_query, keys_from, keys_seen;
uint head, value_col, key_head, tokens, start, earliest_key;
uvec2 pages;

uint last_key_of(uint query) {
    return start + min(query, tokens - 1);
}

// The last queries see the most keys, and so go first.
bool find_tile() {
    const uint PARTS = HEAD_SIZE / VALUE_SIZE;
    uint tiles = divide_up(rows, TILE_QUERIES), rank = group_index() / PARTS / heads;
    if (rank >= tiles)
        return false;
    Place first = place_of(places, 0);
    pages = first.pages;
    start = first.position;
    tokens = tokens_from(first);
    head = group_index() / PARTS % heads;
    key_head = head / heads_per_key;
    value_col = group_index() % PARTS * VALUE_SIZE;
    first_query = (tiles - 1 - rank) * TILE_QUERIES;
    earliest_key = HAS_WINDOW ? first_in_window(last_key_of(first_query)) : 0;
    keys_from = earliest_key / TILE_KEYS * TILE_KEYS;
    keys_seen = first_query < tokens ? last_key_of(first_query + TILE_QUERIES - 1) + 1 : keys_from;
    return true;
}

bool is_hidden(uint query, uint key) {
    return key > last_key_of(query) || (HAS_WINDOW && key + window <= last_key_of(query));
}

bool has_sink() {
    return is_present(sinks);
}

float sink() {
    return sink_of(head);
}

uvec4 query_octet(uint query, uint octet) {
    return Quads(row_address(workspace, min(query, tokens - 1))).v[head * OCTETS + octet];
}

uvec4 cached_octet(uint block, uint key, uint octet) {
    key = clamp(key, earliest_key, start + tokens - 1);
    return fetch_octet(block_in(page_of(pages, key), block), key, octet);
}

uvec4 key_octet(uint key, uint octet) {
    return cached_octet(key_head, key, octet);
}

uvec4 value_octet(uint key, uint octet) {
    return cached_octet(key_heads + key_head, key, value_col / 8 + octet);
}

vec4 query_quad(uint query, uint quad) {
    return load4(row_address(workspace, min(query, tokens - 1)), F16, head * HEAD_SIZE + quad * 4);
}

vec4 key_quad(uint key, uint quad) {
    mat2x4 octet = numbers_of(key_octet(key, quad / 2));
    return quad % 2 == 0 ? octet[0] : octet[1];
}

vec4 value_quad(uint key, uint quad) {
    mat2x4 octet = numbers_of(value_octet(key, quad / 2));
    return quad % 2 == 0 ? octet[0] : octet[1];
}

float value_scale() {
    return 1;
}

void store_result(uint query, uint col, vec4 values) {
    if (query < rows)
        store_attended(query, head, value_col + col, values, query >= tokens);
}
