#version 450
// Stores the keys and values of one sequence's tokens. If there is a workspace, the prepared
// queries go there.
#include "common.glsl"
#include "cached.glsl"
#include "cached_heads.glsl"

void main() {
    Place first = place_of(places, 0);
    uint blocks = 2 * key_heads, row_heads = blocks + (is_present(workspace) ? heads : 0);
    uint item = (group_index() * THREADS + thread_index()) / TEAM, lane = thread_index() % TEAM;
    uint row = item / row_heads, index = item % row_heads;
    uint kind = index < key_heads ? KEY : index < blocks ? VALUE : QUERY;
    uint head = index - (kind == KEY ? 0 : kind == VALUE ? key_heads : blocks);

    mat2x4 octet = prepared_octet(kind, min(row, rows - 1), head, lane);
    uvec4 rounded = rounded_for_cache(octet);
    if (lane >= OCTETS)
        return;
    uint position = first.position + row;
    bool is_token = row < tokens_from(first);
    if (kind == QUERY && row < divide_up(rows, SQUARE) * SQUARE)
        Quads(query_address(row, head * HEAD_SIZE + lane * 8)).v[0] = is_token ? to_nearest_f16(octet) : uvec4(0);
    else if (kind != QUERY && is_token)
        store_octet(block_in(page_of(first.pages, position), index), position, lane, rounded);
}
