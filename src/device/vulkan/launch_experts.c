// Mixtures of experts. A few rows take two passes of matrix-vector products. Many rows are sorted
// by expert and multiplied in tiles. shaders/experts.glsl has the words.
#include <string.h>

#include "device/vulkan/launch.h"
#include "shader_list.h"

enum { THREADS = 256 };
enum { IS_GATED = 4, FIRST_OWN_CONSTANT };

typedef struct {
    shader_matrix source, result, w, up, w_scale, up_scale, w_bias, up_bias;
    shader_matrix shared, logits, residual;
    address gain, source_scales, choices, order, tiles;
    int32_t rows, cols, depth, expert_count, chosen, pitch, tile_count;
    float limit, epsilon;
} parameters;

static int pair_count(const experts_step *e) {
    return e->x.rows * e->chosen;
}

// The scratch is handed out from its start.
static shader_matrix take_rows(address *next, int64_t rows, int64_t row_bytes, value_type type) {
    shader_matrix taken = {*next, (uint32_t)row_bytes, type};
    *next += (address)round_up(rows * row_bytes, 256);
    return taken;
}

static address take(address *next, int64_t count, int64_t item_bytes) {
    return take_rows(next, count, item_bytes, TYPE_F32).at;
}

// From x to the hidden values.
static parameters first_half(const experts_step *e) {
    return (parameters){.source = as_shader_matrix(e->x),
                        .w = as_shader_matrix(e->gate.values),
                        .up = as_shader_matrix(e->up.values),
                        .w_scale = as_shader_scale(e->gate.scale),
                        .up_scale = as_shader_scale(e->up.scale),
                        .w_bias = as_shader_matrix(e->gate_bias),
                        .up_bias = as_shader_matrix(e->up_bias),
                        .logits = as_shader_matrix(e->logits),
                        .gain = as_shader_matrix(e->x_norm.gain).at,
                        .rows = e->x.rows,
                        .cols = e->hidden,
                        .depth = e->x.cols,
                        .expert_count = e->logits.cols,
                        .chosen = e->chosen,
                        .pitch = e->pitch,
                        .limit = e->limit,
                        .epsilon = e->x_norm.epsilon};
}

// From there to `out`.
static parameters second_half(const experts_step *e) {
    return (parameters){.result = as_shader_matrix(e->out),
                        .w = as_shader_matrix(e->down.values),
                        .w_scale = as_shader_scale(e->down.scale),
                        .w_bias = as_shader_matrix(e->down_bias),
                        .shared = as_shader_matrix(e->shared),
                        .logits = as_shader_matrix(e->shared_logit),
                        .residual = as_shader_matrix(e->residual),
                        .rows = e->x.rows,
                        .cols = e->out.cols,
                        .depth = e->hidden,
                        .chosen = e->chosen,
                        .pitch = e->out.cols};
}

static void set_pass(launch *out, const shader *code, parameters p, int64_t groups) {
    out->key.code = code;
    SET_PARAMETERS(out, p);
    out->groups = groups;
}

// A few rows

typedef struct {
    shader_matrix hidden;
    address choices, end;
} few_scratch;

static few_scratch lay_out_few(const experts_step *e, address next) {
    few_scratch at;
    at.hidden = take_rows(&next, pair_count(e), type_bytes(TYPE_F32, e->hidden), TYPE_F32);
    at.choices = take(&next, pair_count(e), 8);
    at.end = next;
    return at;
}

static int64_t few_scratch_bytes(const abilities *a, const step *s) {
    (void)a;
    return (int64_t)lay_out_few(&s->experts, 0).end;
}

// Each pair reads its expert's weights anew, which is quicker than sorting while few share one.
static bool has_few_pairs(const abilities *a, const step *s) {
    const experts_step *e = &s->experts;
    return e->x.rows <= 2 || (!a->is_software && 2 * pair_count(e) <= 3 * e->logits.cols);
}

static int launch_few(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    const experts_step *e = &s->experts;
    few_scratch at = lay_out_few(e, s->scratch.at);
    parameters up = first_half(e), down = second_half(e);
    up.result = down.source = at.hidden;
    up.choices = down.choices = at.choices;

    matvec_shape shape = {.w = e->gate.values,
                          .rows = 1,
                          .depth = e->x.cols,
                          .weight_rows = 2 * (int64_t)pair_count(e) * e->hidden,
                          .is_gated = true,
                          .is_aligned = true,
                          .uses_dot = uses_dot(s, e->gate.values)};
    const shader *code = shape.uses_dot ? &experts_few_up_int16_shader : &experts_few_up_shader;
    int cols = set_matvec_shape(a, shape, &out[0]);
    set_pass(&out[0], code, up, pair_count(e) * divide_up(e->hidden, cols));

    shape = (matvec_shape){.w = e->down.values,
                           .rows = 1,
                           .depth = e->chosen * e->hidden,
                           .weight_rows = (int64_t)e->x.rows * e->out.cols,
                           .is_aligned = true,
                           .uses_dot = uses_dot(s, e->down.values)};
    code = shape.uses_dot ? &experts_few_down_int16_shader : &experts_few_down_shader;
    cols = set_matvec_shape(a, shape, &out[1]);
    set_pass(&out[1], code, down, e->x.rows * divide_up(e->out.cols, cols));
    return 2;
}

// Many rows

static value_type operand_for(const step *s, matrix w) {
    return s->kernel->operand == TYPE_I8 && !uses_dot(s, w) ? TYPE_F32 : s->kernel->operand;
}

static int64_t operand_bytes(value_type operand, int cols) {
    return operand == TYPE_I8 ? cols / 32 * 48 : type_bytes(operand, cols);
}

static bool uses_matrices(const step *s) {
    return s->kernel->operand == TYPE_F16;
}

// A tile costs its decoding however empty it is, and its registers however full. So it has room for
// what most experts get, as far as registers and shared memory allow.
static uint32_t tile_rows(const abilities *a, const step *s) {
    enum { MOST_FRAGMENTS = 8, SMALL_SHARED_ROWS = 80, MOST_PLAIN_ROWS = 48 };
    if (a->is_software)
        return uses_matrices(s) ? 2 * a->m : 4;
    uint32_t mean = (uint32_t)divide_up(pair_count(&s->experts), s->experts.logits.cols);
    uint32_t wanted = mean <= 20 ? 32 : mean <= 40 ? 48 : mean <= 80 ? 96 : 128;
    if (!uses_matrices(s))
        return MIN(wanted, MOST_PLAIN_ROWS);
    if (a->limits.maxComputeSharedMemorySize < 48 << 10)
        wanted = MIN(wanted, SMALL_SHARED_ROWS);
    return MIN(wanted, MOST_FRAGMENTS * a->m);
}

// Each expert that has pairs may leave one tile part empty.
static int most_tiles(const abilities *a, const step *s) {
    int pairs = pair_count(&s->experts), used = MIN(pairs, s->experts.logits.cols);
    return used + (pairs - used) / (int)tile_rows(a, s);
}

typedef struct {
    address choices, order, tiles, x_scales, hidden_scales, end;
    shader_matrix x_operand, hidden, hidden_operand, products;
} tile_scratch;

static tile_scratch lay_out_tiles(const abilities *a, const step *s, address next) {
    const experts_step *e = &s->experts;
    int pairs = pair_count(e);
    tile_scratch at;
    at.choices = take(&next, pairs, 8);
    at.order = take(&next, pairs, 4);
    at.tiles = take(&next, most_tiles(a, s), 16);
    at.x_scales = take(&next, e->x.rows, 4);
    at.hidden_scales = take(&next, pairs, 4);
    value_type type = operand_for(s, e->down.values);
    at.hidden_operand = take_rows(&next, pairs, operand_bytes(type, e->hidden), type);

    // The products of down take the place of what the first half used.
    at.end = next;
    type = uses_matrices(s) ? TYPE_F16 : TYPE_F32;
    at.products =
        take_rows(&at.end, pairs, type_bytes(type, round_up(e->out.cols, MATRIX_PAD)), type);
    type = operand_for(s, e->gate.values);
    at.x_operand = take_rows(&next, e->x.rows, operand_bytes(type, e->x.cols), type);
    at.hidden = take_rows(&next, pairs, type_bytes(TYPE_F32, e->hidden), TYPE_F32);
    at.end = MAX(at.end, next);
    return at;
}

static int64_t tile_scratch_bytes(const abilities *a, const step *s) {
    return (int64_t)lay_out_tiles(a, s, 0).end;
}

static void set_simple_pass(launch *out, uint32_t threads, uint32_t own_constant) {
    out->key.constants[0] = threads;
    out->key.constants[FIRST_OWN_CONSTANT] = own_constant;
}

static void launch_operand(const abilities *a, parameters p, shader_matrix operand, bool is_x,
                           launch *out) {
    p.result = operand;
    set_simple_pass(out, MAX(a->subgroup, a->is_software ? 32 : is_x ? THREADS : 64), operand.type);
    out->key.constants[IS_GATED] = is_x;
    set_pass(out, &experts_operand_shader, p, is_x ? p.rows : p.rows * p.chosen);
}

enum {
    TILE_ROWS = FIRST_OWN_CONSTANT,
    TILE_COLS,
    TILE_RUNS,
    HELD_STEPS,
    ROWS_AT_ONCE = HELD_STEPS
};

static void shape_matrix_tile(const abilities *a, const step *s, matrix w, launch *out) {
    enum { ROW_BYTES = 144 }; // of a tile two runs deep
    uint32_t *constants = out->key.constants, subgroups = MIN(4, THREADS / a->subgroup);
    constants[0] = subgroups * a->subgroup;
    constants[TILE_COLS] = subgroups * 2 * a->n;
    uint32_t shared_bytes = constants[TILE_ROWS] * (ROW_BYTES + 8) +
                            constants[TILE_COLS] * ROW_BYTES + code_book_bytes(w.type);
    if (shared_bytes > a->limits.maxComputeSharedMemorySize)
        constants[TILE_RUNS] = 1;
    constants[HELD_STEPS] = a->is_software ? 1 : 32 * constants[TILE_RUNS] / a->k;
    set_fragment_shape(a, s, out);
}

static void shape_plain_tile(const abilities *a, parameters p, launch *out) {
    uint32_t *constants = out->key.constants;
    constants[0] = MAX(a->subgroup, a->is_software ? 16 : 128);
    constants[TILE_COLS] = 2 * constants[0];
    constants[ROWS_AT_ONCE] = a->is_software ? 2 : p.source.type == TYPE_I8 ? 4 : 8;
}

static void launch_product(const abilities *a, const step *s, parameters p, matrix w, launch *out) {
    uint32_t *constants = out->key.constants;
    constants[CONSTANT_STORED] = w.type;
    constants[CONSTANT_ROWS_ARE_ALIGNED] = !has_blocks(w);
    constants[IS_GATED] = p.up.stride > 0;
    constants[TILE_ROWS] = tile_rows(a, s);
    constants[TILE_RUNS] = w.cols % 64 || a->is_software ? 1 : 2;
    if (uses_matrices(s))
        shape_matrix_tile(a, s, w, out);
    else
        shape_plain_tile(a, p, out);
    int64_t across = divide_up(p.cols, constants[TILE_COLS] / (constants[IS_GATED] ? 2 : 1));
    const shader *code = p.source.type == TYPE_F32 ? &experts_plain_shader : row_of(s)->code;
    set_pass(out, code, p, p.tile_count * across);
}

// Six passes: route and prepare x, sort, gate and up, prepare the hidden values, down, combine.
static int launch_tiles(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    const experts_step *e = &s->experts;
    tile_scratch at = lay_out_tiles(a, s, s->scratch.at);
    parameters up = first_half(e), down = second_half(e);
    up.choices = down.choices = at.choices;
    up.order = down.order = at.order;
    up.tiles = down.tiles = at.tiles;
    up.tile_count = down.tile_count = most_tiles(a, s);
    up.source_scales = at.x_scales;
    down.source_scales = at.hidden_scales;

    launch_operand(a, up, at.x_operand, true, &out[0]);
    set_simple_pass(&out[1], THREADS, tile_rows(a, s));
    set_pass(&out[1], &experts_sort_shader, up, 1);
    up.source = at.x_operand;
    up.result = down.source = at.hidden;
    launch_product(a, s, up, e->gate.values, &out[2]);

    launch_operand(a, down, at.hidden_operand, false, &out[3]);
    parameters product = down;
    product.source = at.hidden_operand;
    product.result = down.source = at.products;
    launch_product(a, s, product, e->down.values, &out[4]);
    set_simple_pass(&out[5], THREADS, at.products.type);
    set_pass(&out[5], &experts_combine_shader, down, down.rows * divide_up(down.cols, 4 * THREADS));
    return 6;
}

// clang-format off
#define KERNEL(name, operand, needs, code, launcher, accepts, scratch)                             \
    {{name, OP_EXPERTS, operand, true, .is_8_bit = (operand) == TYPE_I8}, needs, &code##_shader,   \
     launcher, accepts, 0, 0, scratch}

const gpu_kernel expert_kernels[] = {
    KERNEL("experts_few_int16", TYPE_F32, CAN_DOT,        experts_few_up_int16, launch_few,   has_few_pairs, few_scratch_bytes),
    KERNEL("experts_few",       TYPE_F32, 0,              experts_few_up,       launch_few,   has_few_pairs, few_scratch_bytes),
    KERNEL("experts_matrix",    TYPE_F16, CAN_MATRIX_F16, experts_matrix,       launch_tiles, NULL,          tile_scratch_bytes),
    KERNEL("experts_dot",       TYPE_I8,  CAN_DOT,        experts_dot,          launch_tiles, NULL,          tile_scratch_bytes),
    KERNEL("experts_plain",     TYPE_F32, 0,              experts_plain,        launch_tiles, NULL,          tile_scratch_bytes),
    {.base.name = NULL},
};
// clang-format on
