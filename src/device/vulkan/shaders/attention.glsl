// What all attention kernels share. A workgroup takes a run of one head's queries through all the
// keys, keeping a running maximum and sum, so that the scores are never stored.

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
