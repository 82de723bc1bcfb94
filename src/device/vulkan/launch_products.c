// Tile sizes and parameters of products and convolutions.
#include <string.h>

#include "device/vulkan/launch.h"
#include "shader_list.h"

// The constants of product.glsl and tile_loads.glsl.
enum { IS_GATED = 4, IS_CONVOLUTION, HAS_RAGGED_DEPTH, TILE_ROWS, TILE_COLS, TILE_DEPTH };
enum { ACTIVATION = 14, TERM_OPERANDS = 16 };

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

typedef struct {
    shader_matrix values, scale;
} shader_operand;

static shader_operand as_shader_operand(scaled_matrix m) {
    return (shader_operand){as_shader_matrix(m.values), as_shader_scale(m.scale)};
}

// One row serves all.
static shader_matrix as_shader_rows(matrix m) {
    m.stride = m.rows > 1 ? m.stride : 0;
    return as_shader_matrix(m);
}

static void set_parameters(const step *s, launch *out) {
    const product_step *p = &s->product;
    const window view = s->op == OP_CONVOLUTION ? p->window : (window){0};
    const struct {
        shader_operand operands[7];
        shader_matrix matrices[6];
        int32_t ranks[2], numbers[13];
        float epsilon;
    } parameters = {
        {as_shader_operand(p->x), as_shader_operand(p->w), as_shader_operand(p->up),
         as_shader_operand(p->term.x), as_shader_operand(p->term.w),
         as_shader_operand(p->up_term.x), as_shader_operand(p->up_term.w)},
        {as_shader_matrix(p->bias), as_shader_matrix(p->up_bias), as_shader_rows(p->gate),
         as_shader_rows(p->residual), as_shader_matrix(p->out), as_shader_matrix(p->x_norm.gain)},
        {p->term.w.values.cols, p->up_term.w.values.cols},
        {result_rows(s), p->out.cols, depth_of(s), view.height, view.width, view.size, view.stride,
         view.pad_top, view.pad_left, view.grid_width, view.out_step, view.out_top, view.out_left},
        p->x_norm.epsilon,
    };
    SET_PARAMETERS(out, parameters);
    out->key.constants[IS_GATED] = p->up.values.rows > 0;
    out->key.constants[ACTIVATION] = p->activation;
    out->key.constants[TERM_OPERANDS] = (p->term.x.values.rows > 0) + (p->term.w.values.rows > 0);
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

static int launch_plain_tiles(const step *s, uint32_t rows, uint32_t cols, uint32_t own_rows,
                              launch *out) {
    enum { OWN_ROWS = 10, OWN_COLS = 8 };
    tile t = {rows, cols, s->kernel->operand == TYPE_BF16 ? 16 : 32,
              rows * cols / (own_rows * OWN_COLS)};
    out->key.constants[OWN_ROWS] = own_rows;
    return launch_tiles(s, t, out);
}

// A row's tile counts in 64s.
int launch_plain_product(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    uint32_t rows = 64 * (result_rows(s) <= 64 ? 1 : row_of(s)->down);
    uint32_t cols = 64 * (weight_rows(s) <= 64 ? 1 : row_of(s)->across);
    return launch_plain_tiles(s, rows * cols / 64 < a->subgroup ? 128 : rows, cols, 8, out);
}

// For products that would not fill a GPU. A row's tile is the rows of one thread, and 64s across.
int launch_fine_product(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    return launch_plain_tiles(s, 64, 64 * row_of(s)->across, row_of(s)->down, out);
}

static uint32_t shared_bytes(const step *s, tile t) {
    return (t.rows + t.cols) * ((t.depth + 8) * 2 + (s->product.term.w.values.rows ? 4 : 0));
}

// A row's tile counts the fragments that one subgroup sums.
static int launch_matrix_tiles(const abilities *a, const step *s, uint32_t deepest, launch *out) {
    enum { TERM_K = 2, NARROWS_F16, SUBGROUPS_ACROSS = 13, SHALLOWEST = 32 };
    bool is_short = result_rows(s) <= 64;
    uint32_t block_rows = MIN(is_short ? 2 : UINT32_MAX, row_of(s)->down) * a->m;
    uint32_t fragments = MIN(is_short || weight_rows(s) <= 64 ? 2 : UINT32_MAX, row_of(s)->across);
    uint32_t block_cols = (s->product.up.values.rows ? fragments / 2 * 2 : fragments) * a->n;
    uint32_t down = 2, across = weight_rows(s) <= 32 || a->subgroup > 64 ? 1 : 2;
    tile t = {down * block_rows, across * block_cols, deepest, down * across * a->subgroup};
    // Reading whole cache lines is a quarter faster, where there is room. A software driver would
    // only compile for longer.
    while (t.depth > SHALLOWEST && (shared_bytes(s, t) > a->limits.maxComputeSharedMemorySize ||
                                    depth_of(s) % t.depth || a->is_software))
        t.depth /= 2;
    set_fragment_shape(a, s, out);
    out->key.constants[TERM_K] = a->k;
    out->key.constants[NARROWS_F16] =
        s->kernel->narrows_f16 && s->product.w.values.type == TYPE_F16;
    out->key.constants[SUBGROUPS_ACROSS] = across;
    return launch_tiles(s, t, out);
}

int launch_matrix_product(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    return launch_matrix_tiles(a, s, 64, out);
}

// A product with few results waits for memory at each step, so its small tiles take longer steps.
int launch_deep_product(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    return launch_matrix_tiles(a, s, 256, out);
}

bool has_few_results(const abilities *a, const step *s) {
    (void)a;
    return (int64_t)result_rows(s) * weight_rows(s) <= 1 << 21;
}

// The U-Nets' widths of 320, 640 and 1280 are whole tiles of five fragments.
bool has_few_fifths(const abilities *a, const step *s) {
    enum { WIDEST = 1280 };
    return weight_rows(s) % (10 * a->n) == 0 && weight_rows(s) <= WIDEST;
}

// As is x times an adapter's first factor.
bool is_thin(const abilities *a, const step *s) {
    enum { WIDEST = 256 };
    return has_few_results(a, s) && weight_rows(s) <= WIDEST && !s->product.up.values.rows;
}

// The widest team whose workgroups a large card still runs all at once. Wide teams leave few steps
// to wait for one after another; narrow ones share each workgroup's x among more weights.
static uint32_t matvec_team(matvec_shape shape, uint32_t threads) {
    enum { WIDEST = 64, NARROWEST = 8, MOST_GROUPS = 400 };
    uint32_t team = WIDEST;
    while (team > NARROWEST && (shape.weight_rows * team / (2 * threads) > MOST_GROUPS ||
                                team / 2 >= divide_up(shape.depth, 32)))
        team /= 2;
    return team;
}

int set_matvec_shape(const abilities *a, matvec_shape shape, launch *out) {
    enum { ROWS = 5, TEAM, TEAM_COLS, CHUNK_RUNS, IS_RAGGED, FEW_WEIGHT_ROWS = 1024 };
    uint32_t rows = 1;
    while (rows < (uint32_t)shape.rows)
        rows *= 2;
    // Runs of x take 20 KiB of shared memory at most, or less where there may be routing too.
    uint32_t most_runs = (!shape.uses_dot ? 128 : rows == 1 ? 192 : 256) / rows;
    uint32_t threads = 256, team = MIN(matvec_team(shape, threads), most_runs);
    bool is_small = shape.weight_rows <= FEW_WEIGHT_ROWS && !shape.is_gated;
    bool is_short_of_registers = rows == MATVEC_ROWS && !shape.uses_dot;
    uint32_t team_cols = is_small || is_short_of_registers ? 1 : 2;
    uint32_t chunk_runs = MIN(most_runs, (uint32_t)round_up(divide_up(shape.depth, 32), team));
    if (a->is_software) { // one small pipeline for all shapes
        threads = 32;
        team = 4;
        team_cols = 1;
        chunk_runs = 8;
    }
    uint32_t *constants = out->key.constants;
    constants[0] = threads;
    constants[CONSTANT_STORED] = shape.w.type;
    constants[CONSTANT_ROWS_ARE_ALIGNED] = shape.is_aligned && !has_blocks(shape.w);
    constants[IS_GATED] = shape.is_gated;
    constants[ROWS] = rows;
    constants[TEAM] = team;
    constants[TEAM_COLS] = team_cols;
    constants[CHUNK_RUNS] = chunk_runs;
    constants[IS_RAGGED] = shape.depth % 32 != 0;
    return (int)(threads / team * team_cols) / (shape.is_gated ? 2 : 1);
}

int launch_matvec(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    const product_step *p = &s->product;
    set_parameters(s, out);
    matvec_shape shape = {.w = p->w.values,
                          .rows = p->out.rows,
                          .depth = depth_of(s),
                          .weight_rows = weight_rows(s),
                          .is_gated = p->up.values.rows > 0,
                          .is_aligned =
                              has_aligned_rows(p->w.values) && has_aligned_rows(p->up.values),
                          .uses_dot = uses_dot(s, p->w.values)};
    out->key.code = shape.uses_dot ? &matvec_int16_shader : &matvec_shader;
    out->groups = divide_up(p->out.cols, set_matvec_shape(a, shape, out));
    return 1;
}

int launch_merge(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    enum { IS_HADAMARD = 4, HAS_WHOLE_QUADS, OWN_ROWS, THREADS = 256, ACROSS = 64 };
    const merge_step *m = &s->merge;
    const struct {
        shader_operand in;
        shader_matrix matrices[5];
        int32_t numbers[6];
    } parameters = {
        as_shader_operand(m->in),
        {as_shader_matrix(m->out), as_shader_matrix(m->a), as_shader_matrix(m->b),
         as_shader_matrix(m->c), as_shader_matrix(m->d)},
        {m->out.rows, m->out.cols, m->first_row, m->b.rows, m->b.cols, m->d.rows},
    };
    SET_PARAMETERS(out, parameters);
    // A software driver would only compile for longer.
    uint32_t *constants = out->key.constants, own_rows = a->is_software ? 2 : m->c.rows ? 8 : 4;
    set_stored_type(m->in.values, out);
    constants[0] = THREADS;
    constants[IS_HADAMARD] = m->c.rows > 0;
    constants[HAS_WHOLE_QUADS] =
        m->b.cols % 8 == 0 && has_aligned_rows(m->b) && has_aligned_rows(m->d);
    constants[OWN_ROWS] = own_rows;
    out->groups = divide_up(m->out.rows, (int64_t)own_rows * (THREADS / ACROSS)) *
                  divide_up(m->out.cols, (int64_t)ACROSS * 8);
    return 1;
}
