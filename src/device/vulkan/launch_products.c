// Tile sizes and parameters of products and convolutions.
#include <string.h>

#include "device/vulkan/launch.h"

// The constants of product.glsl and tile_loads.glsl.
enum { IS_GATED = 4, IS_CONVOLUTION, HAS_RAGGED_DEPTH, TILE_ROWS, TILE_COLS, TILE_DEPTH };

typedef struct {
    uint32_t rows, cols, depth, threads;
} tile;

static int result_rows(const step *s) {
    const window *view = &s->product.window;
    return s->op == OP_CONVOLUTION ? view->grid_height * view->grid_width : s->product.out.rows;
}

static int weight_rows(const step *s) {
    return s->product.w.values.rows + s->product.up.values.rows;
}

static void set_parameters(const step *s, launch *out) {
    const product_step *p = &s->product;
    const window view = s->op == OP_CONVOLUTION ? p->window : (window){0};
    const struct {
        shader_matrix matrices[10];
        int32_t numbers[13];
    } parameters = {
        {as_shader_matrix(p->x.values), as_shader_scale(p->x.scale), as_shader_matrix(p->w.values),
         as_shader_scale(p->w.scale), as_shader_matrix(p->up.values), as_shader_scale(p->up.scale),
         as_shader_matrix(p->bias), as_shader_matrix(p->gate), as_shader_matrix(p->residual),
         as_shader_matrix(p->out)},
        {result_rows(s), p->out.cols, p->x.values.cols, view.height, view.width, view.size,
         view.stride, view.pad_top, view.pad_left, view.grid_width, view.out_step, view.out_top,
         view.out_left},
    };
    SET_PARAMETERS(out, parameters);
    out->key.constants[IS_GATED] = p->up.values.rows > 0;
}

static int launch_tiles(const step *s, tile t, launch *out) {
    set_parameters(s, out);
    uint32_t *constants = out->key.constants;
    constants[0] = t.threads;
    constants[IS_CONVOLUTION] = s->op == OP_CONVOLUTION;
    constants[HAS_RAGGED_DEPTH] = s->product.x.values.cols % t.depth != 0;
    constants[TILE_ROWS] = t.rows;
    constants[TILE_COLS] = t.cols;
    constants[TILE_DEPTH] = t.depth;
    uint32_t out_cols = constants[IS_GATED] ? t.cols / 2 : t.cols;
    out->groups = divide_up(result_rows(s), t.rows) * divide_up(s->product.out.cols, out_cols);
    return 1;
}

int launch_plain_product(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    tile t = {.rows = result_rows(s) <= 64 ? 64 : 128,
              .cols = weight_rows(s) <= 64 ? 64 : 128,
              .depth = 16};
    if (t.rows * t.cols / 64 < a->subgroup)
        t.rows = 128;
    t.threads = t.rows * t.cols / 64;
    return launch_tiles(s, t, out);
}

int launch_matrix_product(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    enum { SUBGROUPS_ACROSS = 13, BUFFERS };
    // A subgroup sums up to 4 x 4 fragments, which is what its registers hold.
    uint32_t block_rows = (result_rows(s) <= 64 ? 2 : 4) * a->m;
    uint32_t block_cols = (weight_rows(s) <= 64 || result_rows(s) <= 64 ? 2 : 4) * a->n;
    uint32_t down = 2, across = weight_rows(s) <= 32 || a->subgroup > 64 ? 1 : 2;
    tile t = {down * block_rows, across * block_cols, 32, down * across * a->subgroup};
    uint32_t double_bytes = (t.rows + t.cols) * (2 * t.depth + 8) * 2;

    uint32_t *constants = out->key.constants;
    set_fragment_shape(a, out);
    constants[SUBGROUPS_ACROSS] = across;
    constants[BUFFERS] = double_bytes <= a->limits.maxComputeSharedMemorySize ? 2 : 1;
    return launch_tiles(s, t, out);
}

static const tile MATRIX2_TILE = {128, 256, 64, 256};

bool fits_matrix2_product(const abilities *a, const step *s) {
    (void)a;
    const product_step *p = &s->product;
    return p->out.rows >= (int)MATRIX2_TILE.rows && weight_rows(s) >= (int)MATRIX2_TILE.cols &&
           p->out.cols % MATRIX_PAD == 0 && p->x.values.cols % MATRIX2_TILE.depth == 0;
}

int launch_matrix2_product(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    enum { RESULT_TYPE = 2, HAS_EPILOGUE, UNROLL = 10 };
    const product_step *p = &s->product;
    tile t = MATRIX2_TILE;
    out->key.constants[RESULT_TYPE] = p->out.type;
    out->key.constants[HAS_EPILOGUE] = p->bias.rows || p->gate.rows || p->residual.rows;
    out->key.constants[UNROLL] = p->x.values.cols % (4 * t.depth) ? 1 : 4;
    return launch_tiles(s, t, out);
}

int launch_matvec(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    enum { ROWS = 5, THREADS = 256, COLS = THREADS / 32 };
    const product_step *p = &s->product;
    set_parameters(s, out);
    uint32_t *constants = out->key.constants;
    constants[0] = THREADS;
    constants[CONSTANT_STORED] = p->w.values.type;
    constants[CONSTANT_ROWS_ARE_ALIGNED] =
        has_aligned_rows(p->w.values) && has_aligned_rows(p->up.values);
    constants[ROWS] = p->out.rows == 1 ? 1 : MATVEC_ROWS;
    out->groups = divide_up(p->out.cols, COLS);
    return 1;
}
