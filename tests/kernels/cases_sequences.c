// Cases for the steps that remember: cached attention and the delta net.
#include <stdio.h>

#include "base/float16.h"
#include "check.h"

enum { POOL_ROW = 256, Q8_RUN = 32, MAX_SEQUENCES = 16 };

// One sequence of `rows` tokens from `position`, or `rows` sequences of which the first is there.
typedef struct {
    int rows, padding, position;
    bool is_one_sequence;
} batch;

static int sequence_count(batch b) {
    return b.is_one_sequence ? 1 : b.rows;
}

static int first_position(batch b, int sequence) {
    static const int others[MAX_SEQUENCES] = {0, 0,  255, 1,   256, 37, 2,  300,
                                              3, 64, 5,   511, 8,   13, 21, 34};
    return sequence ? others[sequence] : b.position;
}

static int last_position(batch b, int sequence) {
    return first_position(b, sequence) + (b.is_one_sequence ? b.rows - 1 : 0);
}

// With NaN in the rows of padding.
static matrix token_rows(check *t, batch b, int cols, layout place, float deviation) {
    matrix m = random_matrix(t, (shape){TYPE_F32, b.rows + b.padding, cols, place}, 0, deviation);
    for (int row = b.rows; row < m.rows; row++)
        for (int col = 0; col < cols; col++)
            set_element(t, &m, row, col, NAN);
    return m;
}

static matrix one_row(check *t, int cols, float mean, float deviation) {
    return random_matrix(t, (shape){TYPE_F32, 1, cols, PADDED}, mean, deviation);
}

// `sequences` holds the addresses of each.
static matrix make_places(check *t, batch b, const token_place *sequences) {
    matrix places = blank_matrix(t, (shape){TYPE_F32, b.rows + b.padding, PLACE_COLUMNS, PADDED});
    const sample *s = sample_at(t, places.at);
    for (int row = 0; s && row < places.rows; row++) {
        token_place place = {.position = -1, .last = -1};
        if (row < b.rows) {
            int sequence = b.is_one_sequence ? 0 : row;
            place = sequences[sequence];
            place.position = first_position(b, sequence) + (b.is_one_sequence ? row : 0);
            place.last = last_position(b, sequence);
        }
        memcpy(bytes_before(s, places.at + row * places.stride), &place, sizeof place);
    }
    return places;
}

// All NaN, or while timing all random.
static sample *make_pool(check *t, value_type type, int64_t bytes, float rms) {
    shape s = {type, (int)(bytes / POOL_ROW), POOL_ROW / value_types[type].block_bytes, PADDED};
    return sample_at(t, t->is_timing ? random_weights(t, s, NO_SCALE, rms).values.at
                                     : blank_matrix(t, s).at);
}

// Cached attention

enum {
    NORMS = 1 << 0,
    PAIRS = 1 << 1,
    PARTIAL = 1 << 2, // a quarter of each head is turned
    GATED = 1 << 3,
    SINKS = 1 << 4,
    Q8 = 1 << 5,
    VIEWS = 1 << 6,
    SHARP = 1 << 7, // scores pass what exp can bear
    QWEN3 = NORMS,
    QWEN35 = NORMS | PARTIAL | GATED | VIEWS,
    LLAMA = PAIRS | VIEWS,
};

typedef struct {
    batch batch;
    int heads, key_heads, head_size, window;
    int options;
} cached_case;

static void store_earlier_tokens(check *t, const cached_attention_step *a, uint8_t *layer,
                                 int tokens) {
    int size = a->head_size;
    for (int block = 0; block < 2 * a->k.cols / size; block++) {
        uint8_t *start = layer + block * type_bytes(a->cache_type, size) * PAGE_TOKENS;
        if (a->cache_type == TYPE_F16) {
            type_randomise(TYPE_F16, start, (int64_t)tokens * size, 1, &t->random);
            continue;
        }
        float unit = type_randomise(TYPE_I8, start, (int64_t)tokens * size, 1, &t->random);
        for (int run = 0; run < tokens * size / Q8_RUN; run++) {
            uint16_t scale = to_f16(unit * (1 + random_bell(&t->random) / 5));
            memcpy(start + PAGE_TOKENS * size + run * sizeof scale, &scale, sizeof scale);
        }
    }
}

// Pages are handed out in a scattered order, and the layer has neighbours on both sides.
static void make_pages(check *t, batch b, cached_attention_step *a, case_extras *extras) {
    int page_count = 0;
    for (int sequence = 0; sequence < sequence_count(b); sequence++)
        page_count += last_position(b, sequence) / PAGE_TOKENS + 1;
    int pool_pages = page_count | 1;
    extras->shift = round_up(cache_bytes(a->cache_type, a->k.cols), POOL_ROW);
    extras->distinct =
        t->is_timing ? MIN(48, copies_past_caches(t, extras->shift * page_count)) : 1;
    a->page_offset = 3 * POOL_ROW;
    int64_t page_bytes = a->page_offset + extras->distinct * extras->shift + POOL_ROW;
    sample *pool = extras->remembered = make_pool(t, TYPE_F16, pool_pages * page_bytes, 1);
    sample *tables = extras->unlisted =
        sample_at(t, blank_matrix(t, (shape){TYPE_F32, 1, 4 * pool_pages, PADDED}).at);
    if (failed(&t->err))
        return;

    token_place sequences[MAX_SEQUENCES] = {0};
    address entry = tables->m.at;
    for (int sequence = 0, used = 0; sequence < sequence_count(b); sequence++) {
        sequences[sequence].pages = entry;
        for (int first = 0; first <= last_position(b, sequence); first += PAGE_TOKENS, used++) {
            address page = pool->m.at + (pool_pages - 1 - 2 * used % pool_pages) * page_bytes;
            memcpy(bytes_before(tables, entry), &page, sizeof page);
            entry += sizeof page;
            int earlier = MIN(PAGE_TOKENS, first_position(b, sequence) - first);
            if (earlier > 0 && !t->is_timing)
                store_earlier_tokens(t, a, bytes_before(pool, page + a->page_offset), earlier);
        }
    }
    a->places = make_places(t, b, sequences);
}

static matrix make_angles(check *t, batch b, int cols) {
    matrix angles = token_rows(t, b, cols, PADDED, 2);
    for (int row = 0; row < b.rows; row++)
        for (int col = 0; col < cols; col += 2) {
            float angle = get_element(t, &angles, row, col);
            set_element(t, &angles, row, col, cosf(angle));
            set_element(t, &angles, row, col + 1, sinf(angle));
        }
    return angles;
}

static void add_cached(check *t, cached_case c, int choice) {
    batch b = c.batch;
    char name[160];
    snprintf(name, sizeof name, "%s%d/%d x %d, %d %s at %d, padding %d, window %d, %s%s%s%s%s%s",
             t->is_timing ? "true size " : "", c.heads, c.key_heads, c.head_size, b.rows,
             b.is_one_sequence ? "tokens" : "sequences", b.position, b.padding, c.window,
             c.options & Q8 ? "Q8_0" : "F16", c.options & NORMS ? " norms" : "",
             c.options & PAIRS ? " pairs" : "", c.options & GATED ? " gated" : "",
             c.options & SINKS ? " sinks" : "", c.options & SHARP ? " sharp" : "");
    if (t->is_timing && !strstr(name, t->only_case))
        return;

    int size = c.head_size;
    layout place = c.options & VIEWS ? VIEW : PADDED;
    cached_attention_step a = {
        .head_size = size, .window = c.window, .is_one_sequence = b.is_one_sequence};
    a.cache_type = c.options & Q8 ? TYPE_Q8_0 : TYPE_F16;
    a.scale = (c.options & SHARP ? 35.0F : 2.0F) / sqrtf((float)size);
    a.turns_pairs = c.options & PAIRS;
    a.is_gated = c.options & GATED;
    float deviation = c.options & NORMS ? 3 : 1;
    a.q = token_rows(t, b, c.heads * size * (a.is_gated ? 2 : 1), place, deviation);
    a.k = token_rows(t, b, c.key_heads * size, place, deviation);
    a.v = token_rows(t, b, c.key_heads * size, PADDED, 1);
    a.angles = make_angles(t, b, c.options & PARTIAL ? size / 4 : size);
    if (c.options & NORMS) {
        a.q_norm = (norm){one_row(t, size, 1, 0.3F), 0.5F};
        a.k_norm = (norm){one_row(t, size, 1, 0.3F), 0.5F};
    }
    if (c.options & SINKS)
        a.sinks = one_row(t, c.heads, 4, 2);
    a.out = blank_matrix(t, (shape){activation_type(t, choice), a.q.rows, c.heads * size, place});

    case_extras extras = {.verify = verify_cached_attention};
    make_pages(t, b, &a, &extras);
    extras.flops = 4.0 * b.rows * (b.position + (b.rows + 1) / 2.0) * a.out.cols;
    extras.bytes = 2.0 * (b.position + b.rows) * (double)type_bytes(a.cache_type, a.k.cols);
    add_case_with(t, (step){.cached = a}, extras, "%s", name);
}

static void time_cached(check *t) {
    static const cached_case models[] = {
        {{0}, 32, 4, 128, 0, QWEN3}, {{0}, 64, 8, 64, 0, SINKS}, {{0}, 16, 2, 256, 0, QWEN35}};
    static const batch batches[] = {{1, 0, 64, true},     {1, 0, 32768, true},
                                    {512, 0, 0, true},    {2048, 0, 0, true},
                                    {512, 0, 8192, true}, {2048, 0, 8192, true}};
    for (size_t model = 0; model < COUNT(models); model++)
        for (size_t i = 0; i < (is_software_gpu(t) ? 1 : COUNT(batches)); i++) {
            cached_case c = models[model];
            c.batch = batches[i];
            add_cached(t, c, c.batch.rows > 1);
        }
}

// There are few kinds of layer, each in many batches, since a kind may be a pipeline of its own.
void cached_attention_cases(check *t) {
    static const cached_case cases[] = {
        {{1, 0, 0, true}, 16, 2, 128, 0, QWEN3},
        {{1, 0, 1301, true}, 16, 2, 128, 0, QWEN3},
        {{2, 0, 255, true}, 16, 2, 128, 0, QWEN3 | SHARP},
        {{5, 3, 700, false}, 16, 2, 128, 0, QWEN3},
        {{9, 7, 509, true}, 16, 2, 128, 0, QWEN3},
        {{70, 2, 0, true}, 16, 2, 128, 0, QWEN3 | SHARP},

        {{1, 0, 127, true}, 16, 1, 64, 128, SINKS},
        {{1, 0, 2100, true}, 16, 1, 64, 128, SINKS},
        {{9, 2, 600, false}, 16, 1, 64, 128, SINKS},
        {{8, 0, 300, true}, 16, 1, 64, 5, SINKS},
        {{70, 0, 461, true}, 16, 1, 64, 128, SINKS},
        {{300, 20, 0, true}, 16, 1, 64, 19, SINKS},

        {{1, 0, 333, true}, 2, 2, 256, 0, QWEN35},
        {{2, 0, 256, false}, 2, 2, 256, 0, QWEN35},
        {{70, 58, 219, true}, 2, 2, 256, 0, QWEN35},

        {{1, 0, 777, true}, 6, 2, 64, 0, LLAMA | Q8},
        {{8, 0, 41, false}, 6, 2, 64, 0, LLAMA | Q8},
        {{3, 5, 0, true}, 6, 2, 64, 0, LLAMA | Q8},
        {{300, 0, 243, true}, 6, 2, 64, 0, LLAMA | Q8},
    };
    static const cached_case rarer[] = {
        {{1, 0, 40, true}, 40, 1, 32, 0, QWEN3},
        {{33, 0, 250, true}, 5, 1, 96, 0, QWEN3 | Q8},
        {{1, 0, 270, true}, 8, 1, 256, 0, QWEN35 | Q8},
        {{20, 0, 30, true}, 8, 1, 256, 0, QWEN35 | Q8},
        {{1, 0, 4400, true}, 4, 1, 128, 0, QWEN3 | SINKS},
        {{2, 1, 900, false}, 3, 1, 96, 500, LLAMA | Q8},
        {{140, 0, 500, true}, 4, 2, 128, 0, QWEN3 | SINKS},
        // So short and so deep that a kernel may cut the keys.
        {{70, 2, 900, true}, 2, 1, 128, 0, QWEN3 | SINKS},
        {{20, 0, 1300, true}, 2, 1, 256, 700, QWEN35},
        {{20, 0, 600, true}, 2, 1, 96, 0, LLAMA | Q8},
    };
    if (t->is_timing) {
        time_cached(t);
        return;
    }
    for (size_t i = 0; i < COUNT(cases); i++)
        add_cached(t, cases[i], cases[i].options & GATED ? 1 : cases[i].options & SINKS ? 2 : 0);
    for (size_t i = 0; i < COUNT(rarer) && (t->wants_all_types || !is_software_gpu(t)); i++)
        add_cached(t, rarer[i], 0);
}

// The delta net

typedef struct {
    batch batch;
    int heads, key_heads, head_size;
    bool is_joined;     // beta holds alpha too, and key heads serve runs; else they are cyclic
    bool is_repetitive; // tokens are much alike, as are their keys
} delta_case;

static void make_states(check *t, batch b, delta_net_step *d, case_extras *extras) {
    int64_t matrices = (int64_t)d->head_size * d->out.cols;
    extras->shift = round_up(delta_state_bytes(d->head_size, d->out.cols, d->qkv.cols), POOL_ROW);
    extras->distinct = t->is_timing ? MIN(48, copies_past_caches(t, extras->shift)) : 1;
    d->state_offset = 3 * POOL_ROW;
    int64_t state_bytes = d->state_offset + extras->distinct * extras->shift + POOL_ROW;
    int count = sequence_count(b);
    sample *pool = extras->remembered = make_pool(t, TYPE_F32, count * state_bytes, 0.1F);
    token_place sequences[MAX_SEQUENCES] = {0};
    for (int sequence = 0; pool && sequence < count; sequence++) {
        sequences[sequence].state = pool->m.at + (count - 1 - sequence) * state_bytes;
        int rows = MIN(CONVOLUTION_TAPS, first_position(b, sequence));
        if (!rows || t->is_timing)
            continue;
        uint8_t *bytes = bytes_before(pool, sequences[sequence].state + d->state_offset);
        type_randomise(TYPE_F32, bytes, matrices, 0.1F, &t->random);
        type_randomise(TYPE_F32, bytes + matrices * sizeof(float), (int64_t)rows * d->qkv.cols, 1,
                       &t->random);
    }
    d->places = make_places(t, b, sequences);
}

static void add_delta(check *t, delta_case c, int choice) {
    static const float rates[] = {-0.003F, -1, -0.05F, -12};
    batch b = c.batch;
    int size = c.head_size, cols = (2 * c.key_heads + c.heads) * size;
    layout place = c.is_joined ? VIEW : PADDED;
    delta_net_step d = {.head_size = size,
                        .key_heads = c.key_heads,
                        .is_key_cyclic = !c.is_joined,
                        .is_one_sequence = b.is_one_sequence};
    d.qkv = token_rows(t, b, cols, place, 1);
    for (int row = 1; c.is_repetitive && row < b.rows; row++)
        for (int col = 0; col < cols; col++)
            set_element(t, &d.qkv, row, col,
                        get_element(t, &d.qkv, 0, col) + get_element(t, &d.qkv, row, col) / 3);
    d.z = token_rows(t, b, c.heads * size, place, 1.5F);
    d.beta = token_rows(t, b, c.heads * (c.is_joined ? 2 : 1), place, 1.5F);
    if (!c.is_joined) {
        d.alpha = token_rows(t, b, c.heads, place, 1);
        set_element(t, &d.alpha, b.rows / 2, 0, 100); // its exponential is not finite
    }
    d.taps =
        random_weights(t, (shape){TYPE_F32, cols, CONVOLUTION_TAPS, STORED}, NO_SCALE, 0.6F).values;
    d.rate = one_row(t, c.heads, 0, 0);
    for (int head = 0; head < c.heads; head++)
        set_element(t, &d.rate, 0, head, rates[head % COUNT(rates)]);
    d.alpha_bias = one_row(t, c.heads, -1, 1);
    d.out_norm = (norm){one_row(t, size, 1, 0.3F), 1e-5F};
    d.out = blank_matrix(t, (shape){activation_type(t, choice), d.z.rows, d.z.cols, place});

    case_extras extras = {.verify = verify_delta_net};
    make_states(t, b, &d, &extras);
    step s = {.op = OP_DELTA_NET, .delta = d};
    extras.bytes = step_bytes(&s) + 2.0 * (double)extras.shift;
    add_case_with(t, s, extras, "%s%d/%d x %d, %d %s at %d, padding %d%s%s",
                  t->is_timing ? "true size " : "", c.heads, c.key_heads, size, b.rows,
                  b.is_one_sequence ? "tokens" : "sequences", b.position, b.padding,
                  c.is_joined ? ", joined" : "", c.is_repetitive ? ", repetitive" : "");
}

void delta_net_cases(check *t) {
    static const delta_case cases[] = {
        {{1, 0, 0, true}, 4, 2, 128, false, false},
        {{1, 0, 77, true}, 4, 2, 128, false, false},
        {{2, 0, 1, true}, 4, 2, 128, false, false},
        {{5, 3, 6, false}, 4, 2, 128, false, false},
        {{8, 0, 0, true}, 4, 2, 128, false, false},
        {{9, 7, 2, true}, 4, 2, 128, false, false},
        {{70, 0, 0, true}, 4, 2, 128, false, true},
        {{300, 0, 131, true}, 4, 2, 128, false, false},
        {{1, 0, 3, true}, 6, 2, 32, true, false},
        {{9, 2, 1000, false}, 6, 2, 32, true, false},
        {{2, 70, 5, true}, 6, 2, 32, true, false},
        {{70, 90, 7, true}, 6, 2, 32, true, false},
        {{300, 20, 0, true}, 6, 2, 32, true, true},
        {{2, 0, 9, false}, 3, 3, 64, false, false},
        {{128, 0, 10, true}, 3, 3, 64, false, false},
    };
    static const int timed_rows[] = {1, 512, 2048};
    for (size_t i = 0; t->is_timing && i < (is_software_gpu(t) ? 1 : COUNT(timed_rows)); i++)
        add_delta(t, (delta_case){{timed_rows[i], 0, 64, true}, 32, 16, 128, false, false}, i > 0);
    for (size_t i = 0; !t->is_timing && i < COUNT(cases); i++)
        add_delta(t, cases[i], cases[i].head_size == 32 ? 1 : cases[i].head_size == 64 ? 2 : 0);
}
