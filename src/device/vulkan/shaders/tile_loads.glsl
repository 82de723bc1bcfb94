// Fetches a product's or a convolution's 16-bit operands into registers, TILE_DEPTH columns of a
// tile at a time, while the last ones are being multiplied. A quad is eight values. Bytes count as
// pairs here, in the depth too.

layout(constant_id = 5) const bool IS_CONVOLUTION = false;
layout(constant_id = 6) const bool HAS_RAGGED_DEPTH = false; // TILE_DEPTH does not divide it
layout(constant_id = 7) const uint TILE_ROWS = 128;
layout(constant_id = 8) const uint TILE_COLS = 128; // rows of w; a gated pair's second half is up's
layout(constant_id = 9) const uint TILE_DEPTH = 32;

const uint ROW_QUADS = TILE_DEPTH / 8, ROWS_AT_ONCE = THREADS / ROW_QUADS;
const uint X_LOADS = (TILE_ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
const uint W_LOADS = (TILE_COLS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;
const uint OUT_COLS = IS_GATED ? TILE_COLS / 2 : TILE_COLS;

// Load i of a thread is quad `load_quad` of the tile's row load_row + i * ROWS_AT_ONCE.
uint load_row, load_quad;
uvec4 fetched_x[X_LOADS], fetched_w[W_LOADS];

uvec2 x_base, w_rows[W_LOADS];
int x_offsets[X_LOADS];
uint inside_taps[X_LOADS]; // a bit for each tap that falls within the image
uint next_tap, next_quad;
int tap_offset;

uint depth_steps() {
    return divide_up(depth, TILE_DEPTH) * (IS_CONVOLUTION ? size * size : 1);
}

// Rows past the end repeat the last one, and their sums are dropped.
void start_loads(uvec2 origin) {
    load_row = thread_index() / ROW_QUADS;
    load_quad = thread_index() % ROW_QUADS;
    next_tap = 0;
    next_quad = 0;
    tap_offset = 0;
    uint first = origin.x;
    if (IS_CONVOLUTION)
        first = max(int(origin.x / grid_width * stride - pad_top), 0) * width;
    x_base = row_address(x, first);

    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint row = min(origin.x + load_row + i * ROWS_AT_ONCE, rows - 1);
        if (IS_CONVOLUTION) {
            // Unsigned numbers wrap, so a place before the image is past its end too.
            uint top = row / grid_width * stride - pad_top, left = row % grid_width * stride - pad_left;
            inside_taps[i] = 0;
            for (uint a = 0; a < size; a++)
                for (uint b = 0; b < size; b++)
                    inside_taps[i] |= uint(top + a < height && left + b < width) << (a * size + b);
            row = top * width + left;
        }
        x_offsets[i] = int((row - first) * (x.stride / 16));
    }
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        uint row = load_row + i * ROWS_AT_ONCE;
        uint col = min(origin.y + row % OUT_COLS, cols - 1);
        w_rows[i] = IS_GATED && row >= OUT_COLS ? row_address(up, col) : row_address(w, col);
    }
}

uvec4 within_depth(uvec4 quad, uint index) {
    uvec4 first = uvec4(index * 8) + uvec4(0, 2, 4, 6);
    return quad & (mix(uvec4(0), uvec4(0xFFFFu), lessThan(first, uvec4(depth))) |
                   mix(uvec4(0), uvec4(0xFFFF0000u), lessThan(first + 1, uvec4(depth))));
}

void fetch() {
    uint depth_quads = divide_up(depth, 8), wanted = next_quad + load_quad;
    uint quad = HAS_RAGGED_DEPTH ? min(wanted, depth_quads - 1) : wanted;
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        fetched_x[i] = uvec4(0);
        if (!IS_CONVOLUTION || (inside_taps[i] >> next_tap & 1) != 0)
            fetched_x[i] = Quads(x_base).v[x_offsets[i] + tap_offset + int(quad)];
        if (HAS_RAGGED_DEPTH)
            fetched_x[i] = within_depth(fetched_x[i], wanted);
    }
    [[unroll]] for (uint i = 0; i < W_LOADS; i++) {
        fetched_w[i] = Quads(w_rows[i]).v[next_tap * depth_quads + quad];
        if (HAS_RAGGED_DEPTH)
            fetched_w[i] = within_depth(fetched_w[i], wanted);
    }

    next_quad += ROW_QUADS;
    if (IS_CONVOLUTION && next_quad >= depth_quads) {
        next_quad = 0;
        next_tap++;
        tap_offset = int((next_tap / size * width + next_tap % size) * (x.stride / 16));
    }
}
