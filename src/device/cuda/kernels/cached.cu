// Cached attention: the store of a run of tokens, and the whole step for single tokens.
#include "device/cuda/kernels/key_reader.cuh"
#include "ptx/arrivals.cuh"

// Stores the keys and values of one sequence's tokens, and prepares their queries if asked.
template <int QUADS> DEVICE void store_tokens(const cached_parameters &p) {
    allow_next_launch();
    await_inputs();
    const cached_attention_step &c = p.step;
    int row = blockIdx.x, size = c.head_size, key_heads = p.pages.key_heads;
    int side_heads = (key_heads + STORED_HEADS - 1) / STORED_HEADS * STORED_HEADS;
    int first = (blockIdx.y * STORE_THREADS / 32 + uniform_warp_index()) * STORED_HEADS;
    bool is_query = first >= 2 * side_heads, is_value = !is_query && first >= side_heads;
    int heads = !is_query ? key_heads : p.queries.rows ? key_heads * p.served : 0;
    first -= is_query ? 2 * side_heads : is_value ? side_heads : 0;
    if (first >= heads)
        return;

    token_place place = *row_at<token_place>(c.places, row);
    const float *from = row_at<float>(is_query ? c.q : is_value ? c.v : c.k, row);
    const step_norm &n = is_query ? c.q_norm : c.k_norm;
    turner<QUADS> turns(c, row);
    paired<QUADS> loaded[STORED_HEADS];
#pragma unroll
    for (int i = 0; i < STORED_HEADS; i++)
        loaded[i] =
            turns.load(from + min(first + i, heads - 1) * size * (is_query && c.is_gated ? 2 : 1));
    paired<QUADS> factors = turns.factors(n);
    bool stores = !is_query && place.position >= 0;
    address page = stores ? page_of(place.pages, place.position) : 0;

#pragma unroll
    for (int i = 0; i < STORED_HEADS; i++) {
        quads<QUADS> h =
            is_value ? loaded[i].own
                     : turns.prepare(loaded[i], factors, n, warp_sum(turns.squares(loaded[i])));
        cached_numbers to = {row_at(p.queries, row) + 2 * (first + i) * size, nullptr};
        if (!is_query)
            to =
                numbers_in(page, p.pages, p.pages.is_q8, size, is_value, first + i, place.position);
        store_head(h, !is_query && p.pages.is_q8, to,
                   (is_query || stores) && first + i < heads ? size : 0);
    }
}

KERNEL(store_tokens_128, cached_parameters, STORE_THREADS, 4) {
    store_tokens<1>(p);
}

KERNEL(store_tokens_256, cached_parameters, STORE_THREADS, 2) {
    store_tokens<2>(p);
}

template <int SIZE, int QUADS>
DEVICE void write_record(uint8_t *record, const quads<QUADS> &values, float level) {
    EACH_QUAD(q)
    if (col_of_quad(q) < SIZE)
        *(uint2 *)(record + 2 * col_of_quad(q)) = quad_as_f16(values.at[q]);
    if (lane_index() == 0)
        *(float *)(record + 2 * SIZE) = level;
}

// One query's records, merged by a warp.
template <int SIZE> struct mixture {
    static constexpr int QUADS = (SIZE + 127) / 128;
    running_softmax softmax; // every lane has the whole total
    quads<QUADS> sums;

    MEMBER void follow(float level) {
        float fade = softmax.follow(level);
        EACH_VALUE(q, i) sums.at[q][i] *= fade;
    }

    template <int AT_ONCE> MEMBER void add(const uint8_t *records, int apart, int count) {
        float levels[AT_ONCE], highest = NO_SCORE;
        uint2 packed[AT_ONCE][QUADS] = {};
#pragma unroll
        for (int r = 0; r < AT_ONCE; r++) {
            const uint8_t *record = records + r * apart;
            levels[r] = r < count ? *(const float *)(record + 2 * SIZE) : -INFINITY;
            EACH_QUAD(q)
            if (r < count)
                packed[r][q] = *(const uint2 *)(record + 2 * (col_of_quad(q) % SIZE));
            highest = fmaxf(highest, levels[r]);
        }
        follow(highest);
#pragma unroll
        for (int r = 0; r < AT_ONCE; r++) {
            float weight = softmax.weigh(levels[r], 1);
            quads<QUADS> values;
            EACH_QUAD(q) quad_from_f16(values.at[q], packed[r][q]);
            EACH_VALUE(q, i) sums.at[q][i] += weight * values.at[q][i];
        }
    }

    MEMBER void normalise() {
        float factor = fast_reciprocal(softmax.total);
        EACH_VALUE(q, i) sums.at[q][i] *= factor;
    }

    MEMBER void leave(uint8_t *record) {
        normalise();
        write_record<SIZE>(record, sums, softmax.top + __log2f(softmax.total));
    }
};

// Where a warp stands in the step.
struct token_head {
    int row, key_head, head;
    bool is_real; // a unit may have fewer queries than warps
};

// The warp's own query, key and value. What can be known of them before they exist is found first.
template <int SIZE, bool IS_Q8> struct own_token {
    static constexpr int QUADS = mixture<SIZE>::QUADS;
    const cached_parameters &p;
    const float *query, *key, *value;
    turner<QUADS> turns;
    paired<QUADS> query_factors, key_factors;

    MEMBER own_token(const cached_parameters &p, token_head at) : p(p), turns(p.step, at.row) {
        const cached_attention_step &c = p.step;
        query = row_at<float>(c.q, at.row) + at.head * c.head_size * (c.is_gated ? 2 : 1);
        key = row_at<float>(c.k, at.row) + at.key_head * c.head_size;
        value = row_at<float>(c.v, at.row) + at.key_head * c.head_size;
        query_factors = turns.factors(c.q_norm);
        key_factors = turns.factors(c.k_norm);
    }

    // Leaves the query in `prepared`, and a record of the token's own key, so that no block reads
    // what this launch stores. A `page` of 0 leaves the storing to another warp.
    MEMBER void begin(uint8_t *prepared, uint8_t *record, float *gates, address page, int key_head,
                      int position) const {
        const cached_attention_step &c = p.step;
        int size = c.head_size;
        paired<QUADS> raw_query = turns.load(query), raw_key = turns.load(key);
        quads<QUADS> v = load_head<QUADS>(value, size);
        quads<QUADS> gate = load_head<QUADS>(query + size, c.is_gated ? size : 0);
        // The branch also keeps ptxas from putting off some of those loads.
        float2 squares = {};
        if (c.q_norm.gain.rows || c.k_norm.gain.rows)
            squares =
                make_float2(warp_sum(turns.squares(raw_query)), warp_sum(turns.squares(raw_key)));
        quads<QUADS> turned = turns.prepare(raw_query, query_factors, c.q_norm, squares.x);
        quads<QUADS> k = turns.prepare(raw_key, key_factors, c.k_norm, squares.y);
        EACH_QUAD(q) if (col_of_quad(q) < SIZE) {
            uint32_t *octet = (uint32_t *)prepared + col_of_quad(q) / 8 * 4 + lane_index() % 2;
            uint2 packed = quad_as_f16(turned.at[q]);
            octet[0] = packed.x, octet[2] = packed.y;
        }
#pragma unroll
        for (int side = KEYS; side <= VALUES; side++)
            store_head(side == KEYS ? k : v, IS_Q8,
                       numbers_in(page, p.pages, IS_Q8, size, side, key_head, position),
                       page ? size : 0);
        float score = 0;
        EACH_VALUE(q, i) score += turned.at[q][i] * k.at[q][i];
        write_record<SIZE>(record, v, warp_sum(score) * p.scale);
        EACH_VALUE(q, i) gates[(4 * q + i) * SPLIT_THREADS] = gate.at[q][i];
    }
};

template <int QUADS>
DEVICE void store_attended(const cached_attention_step &c, token_head at, const quads<QUADS> &h) {
    EACH_QUAD(q)
    if (at.is_real && col_of_quad(q) < c.head_size)
        store_values(c.out, at.row, at.head * c.head_size + col_of_quad(q), h.at[q]);
}

// The whole step in one launch. As many blocks share a unit as its depth deserves, and the last to
// finish merges their records in a fixed order, so that none waits for another.
template <int SIZE, bool IS_Q8> DEVICE void attend_token(const cached_parameters &p) {
    constexpr int QUADS = mixture<SIZE>::QUADS;
    allow_next_launch();
    const cached_attention_step &c = p.step;
    int warp = uniform_warp_index(), split = blockIdx.z,
        key_head = blockIdx.x / p.units_of_key_head;
    int member = (blockIdx.x - key_head * p.units_of_key_head) * UNIT_QUERIES + warp;
    token_head at = {(int)blockIdx.y, key_head, key_head * p.served + min(member, p.served - 1),
                     member < p.served};
    if (!p.reads_early)
        await_inputs();

    token_place place = *row_at<token_place>(c.places, at.row);
    int position = place.position, first = max(position + 1 - c.window, 0);
    int rounds = (position - first / 16 * 16 + ROUND_KEYS - 1) / ROUND_KEYS;
    int splits =
        rounds <= ROUNDS_ALONE ? 1 : min((rounds - 1) / p.least_rounds + 1, (int)gridDim.z);
    if (split >= splits)
        return;
    if (position < 0) {
        await_inputs();
        return store_attended(c, at, quads<QUADS>{});
    }

    constexpr int ROOM = SPLIT_ROOM_BYTES(SIZE, IS_Q8), RECORD = RECORD_BYTES(SIZE);
    uint8_t *queries = shared_memory(), *rooms = queries + SPLIT_ROOMS_AT(SIZE);
    key_reader<SIZE, IS_Q8> reader(rooms + warp * ROOM);
    int start = first / 16 * 16 + split * ROUND_KEYS + 16 * warp, stride = splits * ROUND_KEYS;
    address own_page = p.is_stored || split || member ? 0 : page_of(place.pages, position);
    address page = page_of(place.pages, min(start, position));
    address next_page = page_of(place.pages, min(start + stride, position));
    reader.keys.fetch(p, page, key_head, start, position);
    reader.values.fetch(p, page, key_head, start, position);
    own_token<SIZE, IS_Q8> token(p, at);
    float *sink = shared_as<float>(SPLIT_GATES_AT(SIZE)) + 4 * QUADS * SPLIT_THREADS + threadIdx.x;
    *sink = c.sinks.rows ? row_at<float>(c.sinks, 0)[at.head] * LOG2_E : -INFINITY;
    // Without the branch, ptxas would start those loads after the wait.
    if (p.reads_early)
        await_inputs();

    uint8_t *own_record = queries + UNIT_QUERIES * QUERY_BYTES(SIZE) + warp * RECORD;
    float *gates = shared_as<float>(SPLIT_GATES_AT(SIZE)) + threadIdx.x;
    token.begin(queries + warp * QUERY_BYTES(SIZE), own_record, gates, own_page, key_head,
                position);
    __syncthreads();
#pragma unroll 1
    for (; start < position; start += stride) {
        float scores[4];
        reader.score(scores, queries);
        page = next_page;
        reader.keys.fetch(p, page, key_head, start + stride, position);
        reader.add(reader.weigh(scores, first - start, position - start, p.scale));
        reader.values.fetch(p, page, key_head, start + stride, position);
        next_page = page_of(place.pages, min(start + 2 * stride, position));
    }
    __syncwarp();
    reader.leave(rooms + warp * ROOM);
    __syncthreads();

    mixture<SIZE> all = {};
    all.template add<UNIT_QUERIES>(rooms + warp * RECORD, ROOM, UNIT_QUERIES);
    if (splits > 1) {
        constexpr int SPACING = UNIT_QUERIES * RECORD;
        unsigned unit = blockIdx.y * gridDim.x + blockIdx.x;
        uint8_t *left =
            global_as<uint8_t>(p.records) + (size_t)unit * gridDim.z * SPACING + warp * RECORD;
        all.leave(left + split * SPACING);
        __syncthreads();
        if (!__syncthreads_or(!threadIdx.x &&
                              count_arrival(global_as<unsigned>(p.counters) + unit, splits)))
            return;
        all = {};
#pragma unroll 1
        for (int r = 0; r < splits; r += MERGED_AT_ONCE)
            all.template add<MERGED_AT_ONCE>(left + r * SPACING, SPACING, splits - r);
    }
    all.template add<1>(own_record, 0, 1);
    all.follow(*sink);
    all.softmax.weigh(*sink, 1);
    all.normalise();
    if (c.is_gated)
        EACH_VALUE(q, i) all.sums.at[q][i] *= sigmoid(gates[(4 * q + i) * SPLIT_THREADS]);
    store_attended(c, at, all.sums);
}

// Two blocks of 320 threads would leave each 96 registers, which fit beside a matrix-vector
// product.
#define ATTEND_TOKEN(name, size, is_q8, threads, blocks)                                           \
    KERNEL(name##_##size, cached_parameters, threads, blocks) {                                    \
        attend_token<size, is_q8>(p);                                                              \
    }
ATTEND_TOKEN(attend_f16, 64, false, 320, 2)
ATTEND_TOKEN(attend_f16, 128, false, 320, 2)
ATTEND_TOKEN(attend_f16, 256, false, SPLIT_THREADS, 1)
ATTEND_TOKEN(attend_q8, 64, true, SPLIT_THREADS, 2)
ATTEND_TOKEN(attend_q8, 128, true, SPLIT_THREADS, 1)
ATTEND_TOKEN(attend_q8, 256, true, SPLIT_THREADS, 1)
