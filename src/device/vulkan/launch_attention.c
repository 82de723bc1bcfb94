// Tile sizes and parameters of attention.
#include <math.h>
#include <string.h>

#include "device/vulkan/launch.h"

typedef struct {
    uint32_t queries, keys, threads;
} tile;

static int launch_tiles(const step *s, tile t, launch *out) {
    enum { HEAD_SIZE = 2, TILE_QUERIES, TILE_KEYS, CHANNELS = 6, HAS_BIAS };
    const attention_step *p = &s->attention;
    int heads = p->q.cols / p->head_size;
    shader_matrix bias = as_shader_matrix(p->bias);
    if (p->bias.rows == 1)
        bias.stride = 0;
    const struct {
        shader_matrix matrices[6];
        int32_t numbers[7];
        float scale;
    } parameters = {
        {as_shader_matrix(p->q), as_shader_matrix(p->k), as_shader_matrix(p->v.values),
         as_shader_scale(p->v.scale), as_shader_matrix(p->out), bias},
        {p->q.rows, p->k.rows, heads, p->q.cols / p->k.cols, p->is_causal, p->bias_origin,
         p->bias.cols - 1},
        p->scale * (float)M_LOG2E,
    };
    SET_PARAMETERS(out, parameters);
    out->key.constants[0] = t.threads;
    out->key.constants[HEAD_SIZE] = (uint32_t)round_up(p->head_size, 16);
    out->key.constants[CHANNELS] = (uint32_t)p->head_size;
    out->key.constants[HAS_BIAS] = p->bias.rows > 0;
    out->key.constants[TILE_QUERIES] = t.queries;
    out->key.constants[TILE_KEYS] = t.keys;
    out->groups = divide_up(p->q.rows, t.queries) * heads;
    return 1;
}

// A row's tile counts the queries that four lanes share.
int launch_plain_attention(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    (void)a;
    enum { OWN = 5, THREADS = 128, LANES = 4 };
    out->key.constants[OWN] = row_of(s)->down;
    return launch_tiles(s, (tile){THREADS / LANES * row_of(s)->down, 16, THREADS}, out);
}

// A row's tile counts the fragments of queries and of keys. It suits heads of 128, which fill a
// processor's registers with one workgroup, and the smallest heads. The others do better with more
// workgroups at once.
int launch_matrix_attention(const abilities *a, const step *s, launch out[MAX_PASSES]) {
    int head_size = s->attention.head_size;
    bool is_full = head_size <= 48 || (head_size > 96 && head_size <= 128);
    uint32_t subgroups = MIN(is_full ? row_of(s)->down : 4, 256 / a->subgroup);
    // Small fragments make long code, which a software driver takes minutes to compile.
    uint32_t keys = (a->is_software ? 1 : is_full ? row_of(s)->across : 2) * MAX(a->n, a->k);
    set_fragment_shape(a, s, out);
    return launch_tiles(s, (tile){subgroups * a->m, keys, subgroups * a->subgroup}, out);
}

// A Radeon, whose subgroups are wide, has too few registers for a third query.
bool has_narrow_subgroups(const abilities *a, const step *s) {
    (void)s;
    return a->subgroup <= 32;
}
