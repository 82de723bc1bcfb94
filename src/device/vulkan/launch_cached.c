// Tile sizes and parameters of cached attention.
#include <math.h>
#include <string.h>

#include "device/vulkan/launch_sequences.h"
#include "shader_list.h"

// With more tokens than this, tiles of one head's queries fill a device.
enum { FEW_TOKENS = 64 };

// Prepared queries lie in squares of this side; see cached.glsl.
enum { SQUARE = 16 };

// The constants of cached.glsl, and those that its users have in common.
enum { HEAD_SIZE = 2, TILE_ROWS, TILE_KEYS, IS_Q8 = 6 };

static bool is_prompt(const cached_attention_step *c) {
    return c->is_one_sequence && c->out.rows > FEW_TOKENS;
}

bool has_few_queries(const abilities *a, const step *s) {
    return !is_prompt(&s->cached) && takes_head_size(a, s, s->cached.head_size);
}

bool has_many_queries(const abilities *a, const step *s) {
    return is_prompt(&s->cached) && takes_head_size(a, s, s->cached.head_size);
}

static uint32_t heads_in(const cached_attention_step *c, matrix m) {
    return (uint32_t)(m.cols / c->head_size);
}

static uint32_t sequence_count(const cached_attention_step *c) {
    return c->is_one_sequence ? 1 : (uint32_t)c->out.rows;
}

static void begin_launch(const step *s, shader_matrix workspace, uint32_t splits, launch *out) {
    const cached_attention_step *c = &s->cached;
    uint32_t heads = heads_in(c, c->out), key_heads = heads_in(c, c->k);
    const struct {
        shader_matrix matrices[10];
        int64_t page_offset;
        uint32_t numbers[10];
        float factors[3];
    } parameters = {
        {as_shader_matrix(c->q), as_shader_matrix(c->k), as_shader_matrix(c->v),
         as_shader_matrix(c->angles), as_shader_matrix(c->sinks), as_shader_matrix(c->places),
         as_shader_matrix(c->q_norm.gain), as_shader_matrix(c->k_norm.gain),
         as_shader_matrix(c->out), workspace},
        c->page_offset,
        {c->out.rows, heads, key_heads, heads / key_heads, c->angles.rows ? c->angles.cols : 0,
         c->turns_pairs, c->is_gated, c->window ? c->window : INT32_MAX, sequence_count(c), splits},
        {c->scale * (float)M_LOG2E, c->q_norm.epsilon, c->k_norm.epsilon},
    };
    SET_PARAMETERS(out, parameters);
    out->key.constants[HEAD_SIZE] = (uint32_t)c->head_size;
    out->key.constants[IS_Q8] = c->cache_type == TYPE_Q8_0;
}

// The largest power of two that is at most `limit`, or 1.
static uint32_t power_within(uint32_t limit) {
    uint32_t power = 1;
    while (2 * power <= limit)
        power *= 2;
    return power;
}

// A head has a team of threads: one for each eight channels, rounded up to a power of two.
static void launch_store(const abilities *a, const step *s, shader_matrix queries, launch *out) {
    const cached_attention_step *c = &s->cached;
    uint32_t threads = threads_for(a, 256), team = power_within((uint32_t)c->head_size / 4 - 1);
    int64_t row_heads = 2 * heads_in(c, c->k) + (queries.at ? heads_in(c, c->out) : 0);
    begin_launch(s, queries, 0, out);
    out->key.code = &cached_store_shader;
    out->key.constants[0] = threads;
    int64_t rows = queries.at ? round_up(c->out.rows, SQUARE) : c->out.rows;
    out->groups = divide_up(rows * row_heads * team, threads);
}

// A few tokens

// See cached_split.comp.
typedef struct {
    bool is_decoding;
    uint32_t threads, rows, keys, score_slices, value_slices;
    uint32_t units, splits, fan_in;
    int64_t record_bytes;
} split_shape;

static bool has_large_shared(const abilities *a) {
    return a->limits.maxComputeSharedMemorySize >= 48 << 10;
}

static void choose_split_tile(const abilities *a, const step *s, split_shape *shape) {
    enum { MOST_SCORES = 2048, THREAD_BLOCK = 4 };
    bool by_matrices = uses_matrices(s);
    uint32_t m = by_matrices ? a->m : THREAD_BLOCK, n = by_matrices ? a->n : THREAD_BLOCK;
    uint32_t k = by_matrices ? a->k : THREAD_BLOCK;
    uint32_t workers = shape->threads / (by_matrices ? a->subgroup : 1);
    uint32_t size = (uint32_t)s->cached.head_size, height = (uint32_t)round_up(shape->rows, m);

    // All must fit shared memory, and the softmax has a thread for each four scores.
    uint32_t tile_numbers = size > 128 && height > 8 && !has_large_shared(a) ? 4096 : 8192;
    uint32_t keys = power_within(MIN(tile_numbers / size, 4 * shape->threads / shape->rows));
    shape->keys = keys = MIN(keys, a->is_software ? 16 : has_large_shared(a) ? 128 : 64);

    uint32_t most_scores = has_large_shared(a) ? MOST_SCORES : MOST_SCORES / 2;
    uint32_t slices = power_within(MIN(workers * m * n, most_scores) / (height * keys));
    while (size / k % slices)
        slices /= 2;
    shape->score_slices = slices;
    shape->value_slices = power_within(MIN(workers * m * n / (height * size), keys / k));
}

static split_shape split_shape_of(const abilities *a, const step *s) {
    enum { LEAST_SPLITS = 4, BOARD_BYTES_EACH = 16 };
    const cached_attention_step *c = &s->cached;
    split_shape shape = {.is_decoding = !c->is_one_sequence || c->out.rows == 1,
                         .threads = threads_for(a, 256),
                         .fan_in = a->is_software ? 4 : 32};
    uint32_t key_heads = heads_in(c, c->k), served = heads_in(c, c->out) / key_heads;
    uint32_t queries = shape.is_decoding ? served : served * (uint32_t)c->out.rows;
    uint32_t most_rows = a->is_software ? 4 : 16;
    shape.rows = shape.is_decoding ? MIN(served, most_rows) : most_rows;
    choose_split_tile(a, s, &shape);

    // Vulkan does not count a device's cores. One workgroup for each of a large one's is enough.
    uint32_t wanted = a->is_discrete ? 128 : a->is_software ? 16 : 64;
    shape.units = sequence_count(c) * key_heads * (uint32_t)divide_up(queries, shape.rows);
    shape.splits = MIN(MAX(wanted / shape.units, LEAST_SPLITS), shape.fan_in * shape.fan_in / 2);
    if (c->window)
        shape.splits = MIN(shape.splits, (uint32_t)divide_up(c->window, shape.keys) + 1);
    int64_t row_bytes = type_bytes(TYPE_F16, c->head_size) + type_bytes(TYPE_F32, 1);
    shape.record_bytes =
        round_up((int64_t)BOARD_BYTES_EACH * shape.fan_in + shape.rows * row_bytes, 256);
    return shape;
}

int64_t cached_split_scratch(const abilities *a, const step *s) {
    split_shape shape = split_shape_of(a, s);
    return shape.units * (shape.splits + divide_up(shape.splits, shape.fan_in / 2)) *
           shape.record_bytes;
}

int launch_cached_split(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    enum { IS_DECODING = 5, SCORE_SLICES = 7, VALUE_SLICES, FAN_IN, MERGE_TILES = 13 };
    split_shape shape = split_shape_of(a, s);
    launch *attend = out;
    if (!shape.is_decoding)
        launch_store(a, s, (shader_matrix){0}, attend++);
    begin_launch(s, scratch_rows(s, 0, shape.record_bytes), shape.splits, attend);
    if (uses_matrices(s))
        set_fragment_shape(a, s, attend);
    uint32_t *constants = attend->key.constants;
    constants[0] = shape.threads;
    constants[TILE_ROWS] = shape.rows;
    constants[TILE_KEYS] = shape.keys;
    constants[IS_DECODING] = shape.is_decoding;
    constants[SCORE_SLICES] = shape.score_slices;
    constants[VALUE_SLICES] = shape.value_slices;
    constants[FAN_IN] = shape.fan_in;
    constants[MERGE_TILES] = uses_matrices(s) ? 3 : 2;
    attend->groups = (int64_t)shape.units * shape.splits;
    return (int)(attend - out) + 1;
}

// A prompt

int64_t cached_prompt_scratch(const abilities *a, const step *s) {
    (void)a;
    return round_up(s->cached.out.rows, SQUARE) * type_bytes(TYPE_F16, s->cached.out.cols);
}

// These two return the number of value channels that a workgroup sums.
static uint32_t choose_plain_tile(const abilities *a, const step *s, uint32_t *constants) {
    enum { OWN = 5, IS_SOFTWARE = 15, THREADS = 128, LANES = 4 };
    uint32_t size = (uint32_t)s->cached.head_size;
    constants[IS_SOFTWARE] = a->is_software;
    constants[0] = THREADS;
    constants[OWN] = size > 128 || a->is_software ? 1 : 2;
    constants[TILE_ROWS] = THREADS / LANES * constants[OWN];
    constants[TILE_KEYS] = 16;
    return size;
}

static uint32_t choose_matrix_tile(const abilities *a, const step *s, uint32_t *constants) {
    uint32_t size = (uint32_t)s->cached.head_size, subgroups = 4, fragments = 2, parts = 1;
    if (a->is_software) {
        subgroups = 8;
        fragments = 1;
        parts = size / 16;
    } else if (size > 128) {
        subgroups = 8;
        fragments = has_large_shared(a) ? 2 : 1;
        parts = 2;
    } else if (size <= 64) {
        fragments = 4;
    }
    subgroups = MIN(subgroups, 256 / a->subgroup);
    constants[0] = subgroups * a->subgroup;
    constants[TILE_ROWS] = subgroups * a->m;
    constants[TILE_KEYS] = fragments * MAX(a->n, a->k);
    return size / parts;
}

int launch_cached_prompt(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    enum { VALUE_SIZE = 7, HAS_WINDOW, KEEPS_QUERIES };
    const cached_attention_step *c = &s->cached;
    shader_matrix queries = scratch_rows(s, 0, SQUARE * type_bytes(TYPE_F16, c->out.cols));
    launch_store(a, s, queries, &out[0]);

    uint32_t *constants = out[1].key.constants;
    begin_launch(s, queries, 0, &out[1]);
    if (uses_matrices(s))
        set_fragment_shape(a, s, &out[1]);
    constants[VALUE_SIZE] =
        uses_matrices(s) ? choose_matrix_tile(a, s, constants) : choose_plain_tile(a, s, constants);
    constants[HAS_WINDOW] = c->window > 0;
    constants[KEEPS_QUERIES] = c->head_size <= (a->is_software ? 32 : 128);
    out[1].groups =
        divide_up(c->out.rows, constants[TILE_ROWS]) * (c->out.cols / constants[VALUE_SIZE]);
    return 2;
}
