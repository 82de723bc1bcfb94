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

// The shaders count bytes in pairs.
static int depth_of(const step *s) {
    return s->product.x.values.cols / (s->kernel->operand == TYPE_I8 ? 2 : 1);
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
        {result_rows(s), p->out.cols, depth_of(s), view.height, view.width, view.size, view.stride,
         view.pad_top, view.pad_left, view.grid_width, view.out_step, view.out_top, view.out_left},
    };
    SET_PARAMETERS(out, parameters);
    out->key.constants[IS_GATED] = p->up.values.rows > 0;
}

static int launch_tiles(const step *s, tile t, launch *out) {
    set_parameters(s, out);
    uint32_t *constants = out->key.constants;
    constants[0] = t.threads;
    constants[IS_CONVOLUTION] = s->op == OP_CONVOLUTION;
    constants[HAS_RAGGED_DEPTH] = depth_of(s) % t.depth != 0;
    constants[TILE_ROWS] = t.rows;
    constants[TILE_COLS] = t.cols;
    constants[TILE_DEPTH] = t.depth;
    uint32_t out_cols = constants[IS_GATED] ? t.cols / 2 : t.cols;
    out->groups = divide_up(result_rows(s), t.rows) * divide_up(s->product.out.cols, out_cols);
    return 1;
}

bool fits_bytes(const abilities *a, const step *s) {
    (void)a;
    int depth = s->product.x.values.cols;
    return depth % ROTATION_BLOCK == 0 && depth <= MAX_ROW_SPAN;
}

// A row's tile counts in 64s.
int launch_plain_product(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    tile t = {.rows = 64 * (result_rows(s) <= 64 ? 1 : row_of(s)->down),
              .cols = 64 * (weight_rows(s) <= 64 ? 1 : row_of(s)->across),
              .depth = s->kernel->operand == TYPE_BF16 ? 16 : 32};
    if (t.rows * t.cols / 64 < a->subgroup)
        t.rows = 128;
    t.threads = t.rows * t.cols / 64;
    return launch_tiles(s, t, out);
}

// A row's tile counts the fragments that one subgroup sums.
int launch_matrix_product(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    enum { SUBGROUPS_ACROSS = 13, DEEP = 64 };
    bool is_short = result_rows(s) <= 64;
    uint32_t block_rows = (is_short ? 2 : row_of(s)->down) * a->m;
    uint32_t fragments = is_short || weight_rows(s) <= 64 ? 2 : row_of(s)->across;
    uint32_t block_cols = (s->product.up.values.rows ? fragments / 2 * 2 : fragments) * a->n;
    uint32_t down = 2, across = weight_rows(s) <= 32 || a->subgroup > 64 ? 1 : 2;
    tile t = {down * block_rows, across * block_cols, DEEP, down * across * a->subgroup};
    // Reading whole cache lines is a quarter faster, where there is room. A software driver would
    // only compile for longer.
    uint32_t shared_bytes = (t.rows + t.cols) * (DEEP + 8) * 2;
    if (shared_bytes > a->limits.maxComputeSharedMemorySize || depth_of(s) % DEEP || a->is_software)
        t.depth = DEEP / 2;
    set_fragment_shape(a, s, out);
    out->key.constants[SUBGROUPS_ACROSS] = across;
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
