// Where the flash attention kernels find their operands. A workgroup takes a run of one head's
// queries through all the keys, keeping a running maximum and sum, so that the scores are never
// stored. An octet is eight channels of F16, and a quad four of any type.

layout(constant_id = 2) const uint HEAD_SIZE = 128;
layout(constant_id = 3) const uint TILE_QUERIES = 64;
layout(constant_id = 4) const uint TILE_KEYS = 32;

layout(binding = 0) uniform Parameters {
    Matrix q, k, v, v_scale, result;
    uint queries, keys, heads, heads_per_key, is_causal;
    float scale; // times log2(e), for exp2
};

// Finite, so that a row with nothing seen yet does not subtract infinity from itself.
const float LOWEST = -1e38;

const uint VALUE_SIZE = HEAD_SIZE, keys_from = 0, window = 0;
const bool HAS_WINDOW = false, KEEPS_QUERIES = true;

uint first_query, head_col, key_col, keys_seen;

// Returns false for a workgroup that has no work.
bool find_tile() {
    uint tiles = divide_up(queries, TILE_QUERIES), head = group_index() / tiles;
    first_query = group_index() % tiles * TILE_QUERIES;
    head_col = head * HEAD_SIZE;
    key_col = head / heads_per_key * HEAD_SIZE;
    keys_seen = is_causal != 0 ? min(keys, first_query + TILE_QUERIES) : keys;
    return head < heads;
}

bool is_hidden(uint query, uint key) {
    return key >= keys || (is_causal != 0 && key > query);
}

uint last_key_of(uint query) {
    return is_causal != 0 ? min(query, keys - 1) : keys - 1;
}

bool has_sink() {
    return false;
}

float sink() {
    return 0;
}

void seek(uint first_key, uint first_value) {}

// Queries and keys past the end repeat the last one.
uvec4 query_octet(uint query, uint octet) {
    return Quads(row_address(q, min(query, queries - 1))).v[head_col / 8 + octet];
}

uvec4 key_octet(uint key, uint octet) {
    return Quads(k.at).v[min(key, keys - 1) * (k.stride / 16) + (key_col / 8 + octet)];
}

uvec4 value_octet(uint key, uint octet) {
    return Quads(v.at).v[min(key, keys - 1) * (v.stride / 16) + (key_col / 8 + octet)];
}

uvec4 f16_of(uvec4 fetched) {
    return fetched;
}

vec4 query_quad(uint query, uint quad) {
    return load4(row_address(q, min(query, queries - 1)), BF16, head_col + quad * 4);
}

vec4 key_quad(uint key, uint quad) {
    return load4(row_address(k, min(key, keys - 1)), BF16, key_col + quad * 4);
}

vec4 value_quad(uint key, uint quad) {
    return load4(row_address(v, min(key, keys - 1)), BF16, key_col + quad * 4);
}

// lavapipe makes this uniform load even if there is no scale, so its address must be a real one.
float value_scale() {
    float stored = uintBitsToFloat(Words(is_present(v_scale) ? v_scale.at : v.at).v[0]);
    return is_present(v_scale) ? stored : 1;
}

void store_result(uint query, uint col, vec4 values) {
    if (query < queries)
        store4(result, query, head_col + col, values);
}
