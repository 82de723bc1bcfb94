// Stands in for attention.glsl when the keys and values are a sequence's pages, and the queries
// those that cached_store.comp prepared.
#include "cached.glsl"

layout(constant_id = 3) const uint TILE_QUERIES = 64;
layout(constant_id = 4) const uint TILE_KEYS = 32;
// A head whose sums would not fit the registers is cut, and each part scores the keys anew.
layout(constant_id = 7) const uint VALUE_SIZE = 128;
layout(constant_id = 8) const bool HAS_WINDOW = false;
// In registers. Otherwise they are read again for each tile of keys.
layout(constant_id = 9) const bool KEEPS_QUERIES = true;

uint first_query, keys_from, keys_seen;
uint head, value_col, key_head, tokens, start;
uvec2 pages, key_block, value_block, key_page, next_page;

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
    keys_from = HAS_WINDOW ? first_in_window(last_key_of(first_query)) / TILE_KEYS * TILE_KEYS : 0;
    key_page = next_page = page_of(pages, keys_from);
    keys_seen = first_query < tokens ? last_key_of(first_query + TILE_QUERIES - 1) + 1 : keys_from;
    return true;
}

bool is_hidden(uint query, uint key) {
    return key > last_key_of(query) || (HAS_WINDOW && key + window <= last_key_of(query));
}

const bool HAS_BIAS = false;

float bias_at(int distance) {
    return 0;
}

bool has_sink() {
    return is_present(sinks);
}

float sink() {
    return sink_of(head);
}

#ifdef Left
Left load_queries(uint first, uint col) {
    Left fragment;
    Quads from = Quads(query_address(min(first, (rows - 1) / M * M), head * HEAD_SIZE + col));
    coopMatLoad(fragment, from.v, 0, SQUARE / 8, BY_ROWS);
    return fragment;
}
#endif

// Each call is one tile on, with the values at most one behind. A tile lies in one page, which is
// looked up a call ahead.
void seek(uint first_key, uint first_value) {
    value_block = block_in(first_value == first_key ? next_page : key_page, key_heads + key_head);
    key_page = next_page;
    key_block = block_in(key_page, key_head);
    next_page = page_of(pages, min(first_key + TILE_KEYS, start + tokens - 1));
}

uvec4 key_octet(uint key, uint octet) {
    return fetch_octet(key_block, min(key, start + tokens - 1), octet);
}

uvec4 value_octet(uint key, uint octet) {
    return fetch_octet(value_block, min(key, start + tokens - 1), value_col / 8 + octet);
}

vec4 query_quad(uint query, uint quad) {
    return load4(query_address(min(query, rows - 1), head * HEAD_SIZE + quad * 4), F16, 0);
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
