// A workgroup multiplies the pairs of one tile by some rows of its expert, TILE_RUNS runs of them at a
// time. The pairs' operands are fetched into registers while the last ones are being multiplied.
// The shader defines RUN_QUADS, the size of a run of the operand.

layout(constant_id = 5) const uint TILE_ROWS = 64;
layout(constant_id = 6) const uint TILE_COLS = 128; // rows of weights; half of a gated tile's are up's
layout(constant_id = 7) const uint TILE_RUNS = 2;

const uint OUT_COLS = IS_GATED ? TILE_COLS / 2 : TILE_COLS;
const uint ROW_QUADS = TILE_RUNS * RUN_QUADS, X_LOADS = (TILE_ROWS * ROW_QUADS + THREADS - 1) / THREADS;

shared uint tile_pairs[TILE_ROWS];
shared float tile_scales[TILE_ROWS];

uint expert, first_place, pair_count, first_col;
uint x_quads[X_LOADS];
uvec4 fetched_x[X_LOADS];

bool find_tile() {
    uint across = divide_up(cols, OUT_COLS), index = group_index() / across;
    uvec4 tile = index < tile_count ? Quads(tiles).v[index] : uvec4(0);
    expert = tile.x;
    first_place = tile.y;
    pair_count = tile.z;
    first_col = group_index() % across * OUT_COLS;
    return pair_count > 0;
}

// Columns past the end repeat the last one, and their sums are dropped.
uvec2 weight_row(uint col, bool is_up) {
    uint row = expert * pitch + min(first_col + col, cols - 1);
    return is_up ? row_address(up, row) : row_address(w, row);
}

// Load i of a thread is this quad of the tile's operand, counted along its rows.
uint load_index(uint i) {
    return thread_index() + i * THREADS;
}

bool is_live_load(uint i) {
    return load_index(i) < pair_count * ROW_QUADS;
}

uint pair_at(uint row) {
    return Words(order).v[first_place + min(row, pair_count - 1)];
}

uint source_row(uint pair) {
    return IS_GATED ? pair / chosen : pair;
}

void start_loads() {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        x_quads[i] = source_row(pair_at(load_index(i) / ROW_QUADS)) * (source.stride / 16) + load_index(i) % ROW_QUADS;
        fetched_x[i] = uvec4(0);
    }
}

void share_pairs() {
    for (uint row = thread_index(); row < pair_count; row += THREADS) {
        uint pair = pair_at(row);
        tile_pairs[row] = pair;
        if (IS_GATED)
            tile_scales[row] = uintBitsToFloat(Words(source_scales).v[source_row(pair)]);
    }
}

void fetch_x(uint run) {
    Quads from = Quads(advance(source.at, run * RUN_QUADS * 16));
    [[unroll]] for (uint i = 0; i < X_LOADS; i++)
        if (is_live_load(i))
            fetched_x[i] = from.v[x_quads[i]];
}
