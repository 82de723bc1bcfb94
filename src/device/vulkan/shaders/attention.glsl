// Where the flash attention kernels find their operands. A workgroup takes a run of one head's
// queries through all the keys, keeping a running maximum and sum, so that the scores are never
// stored. An octet is eight channels of F16, and a quad four of any type.

layout(constant_id = 2) const uint HEAD_SIZE = 128; // CHANNELS, padded to a multiple of 16
layout(constant_id = 3) const uint TILE_QUERIES = 64;
layout(constant_id = 4) const uint TILE_KEYS = 32;
layout(constant_id = 6) const uint CHANNELS = 128;
layout(constant_id = 7) const bool HAS_BIAS = false;

layout(binding = 0) uniform Parameters {
    Matrix q, k, v, v_scale, result, bias;
    uint queries, keys, heads, heads_per_key, is_causal;
    int bias_origin, last_bias;
    float scale; // times log2(e), for exp2
};

// Finite, so that a row with nothing seen yet does not subtract infinity from itself.
const float LOWEST = -1e38;

const uint VALUE_SIZE = HEAD_SIZE, keys_from = 0, window = 0;
const bool HAS_WINDOW = false, KEEPS_QUERIES = true;

uint first_query, head, head_col, key_col, keys_seen;

// Returns false for a workgroup that has no work.
bool find_tile() {
    uint tiles = divide_up(queries, TILE_QUERIES);
    head = group_index() / tiles;
    first_query = group_index() % tiles * TILE_QUERIES;
    head_col = head * CHANNELS;
    key_col = head / heads_per_key * CHANNELS;
    keys_seen = is_causal != 0 ? min(keys, first_query + TILE_QUERIES) : keys;
    return head < heads;
}

bool is_hidden(uint query, uint key) {
    return key >= keys || (is_causal != 0 && key > query);
}

uint last_key_of(uint query) {
    return is_causal != 0 ? min(query, keys - 1) : keys - 1;
}

// Times log2(e). `distance` is the key less the query, either of which may be past the end.
float bias_at(int distance) {
    return 1.44269504 * load1(row_address(bias, head), F32, clamp(bias_origin + distance, 0, last_bias));
}

bool has_sink() {
    return false;
}

float sink() {
    return 0;
}

void seek(uint first_key, uint first_value) {}

bool is_padding(uint col) {
    return CHANNELS < HEAD_SIZE && col >= CHANNELS;
}

// Padding repeats the head's first channels, and is zero in queries.
uint within_head(uint index, uint channels_each) {
    return is_padding(index * channels_each) ? 0 : index;
}

// Queries and keys past the end repeat the last one.
uvec4 query_octet(uint query, uint octet) {
    uvec4 stored = Quads(row_address(q, min(query, queries - 1))).v[head_col / 8 + within_head(octet, 8)];
    return is_padding(octet * 8) ? uvec4(0) : stored;
}

uvec4 key_octet(uint key, uint octet) {
    return Quads(k.at).v[min(key, keys - 1) * (k.stride / 16) + (key_col / 8 + within_head(octet, 8))];
}

uvec4 value_octet(uint key, uint octet) {
    return Quads(v.at).v[min(key, keys - 1) * (v.stride / 16) + (key_col / 8 + within_head(octet, 8))];
}

uvec4 f16_of(uvec4 fetched) {
    return fetched;
}

vec4 query_quad(uint query, uint quad) {
    vec4 stored = load4(row_address(q, min(query, queries - 1)), BF16, head_col + within_head(quad, 4) * 4);
    return is_padding(quad * 4) ? vec4(0) : stored;
}

vec4 key_quad(uint key, uint quad) {
    return load4(row_address(k, min(key, keys - 1)), BF16, key_col + within_head(quad, 4) * 4);
}

vec4 value_quad(uint key, uint quad) {
    return load4(row_address(v, min(key, keys - 1)), BF16, key_col + within_head(quad, 4) * 4);
}

// lavapipe makes this uniform load even if there is no scale, so its address must be a real one.
float value_scale() {
    float stored = uintBitsToFloat(Words(is_present(v_scale) ? v_scale.at : v.at).v[0]);
    return is_present(v_scale) ? stored : 1;
}

void store_result(uint query, uint col, vec4 values) {
    if (query < queries && !is_padding(col))
        store4(result, query, head_col + col, values);
}
