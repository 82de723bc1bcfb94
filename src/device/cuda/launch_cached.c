// Launches of cached attention.
#include <math.h>

#include "device/cuda/kernels/cached.h"
#include "device/cuda/launch_attention.h"

// Up to this many tokens of one sequence each read the keys by themselves, since tiles of queries
// would leave most of a device idle.
enum { FEW_TOKENS = 16 };

bool has_many_queries(const abilities *a, const step *s) {
    (void)a;
    return s->cached.is_one_sequence && s->cached.out.rows > FEW_TOKENS;
}

bool has_few_queries(const abilities *a, const step *s) {
    return !has_many_queries(a, s);
}

bool suits_hopper_prompt(const abilities *a, const step *s) {
    const cached_attention_step *c = &s->cached;
    return has_many_queries(a, s) && c->cache_type == TYPE_F16 &&
           c->head_size == padded_head_size(c->head_size);
}

static cached_parameters parameters_of(const cached_attention_step *c) {
    cached_parameters p = {.step = *c, .scale = c->scale * (float)M_LOG2E};
    p.step.window = c->window ? c->window : INT32_MAX;
    p.pages = (page_layout){c->page_offset, (int)cache_bytes(c->cache_type, c->head_size) / 2,
                            c->k.cols / c->head_size, c->cache_type == TYPE_Q8_0};
    p.served = c->out.cols / c->k.cols;
    p.units_of_key_head = (int)divide_up(p.served, UNIT_QUERIES);
    return p;
}

static void launch_store(launches *list, const cached_parameters *p) {
    const cached_attention_step *c = &p->step;
    int64_t warps = 2 * divide_up(p->pages.key_heads, STORED_HEADS) +
                    divide_up(p->queries.cols / c->head_size, STORED_HEADS);
    launch_shape shape = {
        "cached", {c->out.rows, divide_up(warps, STORE_THREADS / 32)}, .threads = STORE_THREADS};
    LAUNCH(list, shape, *p, "store_tokens_%d", MAX(padded_head_size(c->head_size), 128));
}

// A few tokens

static int64_t unit_count(const cached_parameters *p) {
    return (int64_t)p->step.out.rows * p->pages.key_heads * p->units_of_key_head;
}

// With 128 channels or more, one block keeps a multiprocessor's share of the memory's bus busy.
static int blocks_at_once(const abilities *a, const cached_parameters *p) {
    return a->multiprocessors * (p->step.head_size <= 64 ? 2 : 1);
}

// Even among many units, one deep sequence must not be left to one block. But those that a shallow
// one does not need take time to start and leave.
static int most_splits(const abilities *a, const cached_parameters *p) {
    enum { LEAST = 8, MOST = 4 * MERGED_AT_ONCE };
    int64_t at_once = blocks_at_once(a, p), units = unit_count(p);
    int64_t splits = MIN(MAX(at_once / units, MIN(LEAST, divide_up(LEAST * at_once, units))), MOST);
    if (splits > MERGED_AT_ONCE && splits % MERGED_AT_ONCE < MERGED_AT_ONCE / 4)
        splits -= splits % MERGED_AT_ONCE;
    int64_t rounds = divide_up((int64_t)p->step.window + 14, ROUND_KEYS);
    return units > MAX_COUNTERS || rounds <= ROUNDS_ALONE ? 1 : (int)MIN(splits, rounds);
}

int64_t cached_split_scratch(const abilities *a, const step *s) {
    cached_parameters p = parameters_of(&s->cached);
    return unit_count(&p) * most_splits(a, &p) * UNIT_QUERIES *
           RECORD_BYTES(padded_head_size(p.step.head_size));
}

void launch_cached_split(launches *list, const step *s) {
    const cached_attention_step *c = &s->cached;
    cached_parameters p = parameters_of(c);
    int splits = most_splits(list->abilities, &p), size = padded_head_size(c->head_size);
    p.records = s->scratch.at;
    p.counters = list->counters;
    p.least_rounds = (int)divide_up(unit_count(&p) * splits, blocks_at_once(list->abilities, &p));
    p.is_stored = c->is_one_sequence && c->out.rows > 1;
    p.reads_early = !p.is_stored;
    const matrix early[] = {c->places, c->angles, c->q_norm.gain, c->k_norm.gain, c->sinks};
    for (size_t i = 0; i < COUNT(early); i++)
        p.reads_early &= !early[i].rows || is_constant(list, early[i]);
    if (p.is_stored)
        launch_store(list, &p);
    launch_shape shape = {"cached",
                          {(int64_t)p.pages.key_heads * p.units_of_key_head, c->out.rows, splits},
                          SPLIT_THREADS,
                          .shared_bytes = SPLIT_ROOMS_AT(size) +
                                          UNIT_QUERIES * SPLIT_ROOM_BYTES(size, p.pages.is_q8)};
    LAUNCH(list, shape, p, "attend_%s_%d", p.pages.is_q8 ? "q8" : "f16", size);
}

// A prompt

static int64_t query_bytes(const flash_parameters *p) {
    return p->q.rows * p->q.stride;
}

// The scratch has the prepared queries, and then the parts.
static flash_parameters prompt_parameters(const abilities *a, const step *s) {
    const cached_attention_step *c = &s->cached;
    cached_parameters p = parameters_of(c);
    flash_parameters flash = {
        .q = activation_matrix(s->scratch.at, TYPE_F16, c->out.rows, c->out.cols),
        .out = c->out,
        .places = c->places,
        .sinks = c->sinks,
        .pages = p.pages,
        .head_size = c->head_size,
        .heads = c->out.cols / c->head_size,
        .served = p.served,
        .window = p.step.window,
        .scale = p.scale,
        .is_causal = true};
    flash.parts = s->scratch.at + (address)query_bytes(&flash);
    if (c->is_gated) {
        flash.gates = c->q;
        flash.gates.at += (address)type_bytes(TYPE_F32, c->head_size);
    }
    choose_flash_tiles(a, s, &flash);
    return flash;
}

int64_t cached_prompt_scratch(const abilities *a, const step *s) {
    flash_parameters flash = prompt_parameters(a, s);
    return query_bytes(&flash) + prompt_parts_bytes(&flash);
}

void launch_cached_prompt(launches *list, const step *s) {
    flash_parameters flash = prompt_parameters(list->abilities, s);
    cached_parameters p = parameters_of(&s->cached);
    p.queries = flash.q;
    launch_store(list, &p);
    launch_flash(list, s, &flash);
}
