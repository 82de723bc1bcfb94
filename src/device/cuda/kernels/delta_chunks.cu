// The delta net of a prompt, in four passes over chunks of tokens: filter, solve, scan and finish.
#include "device/cuda/kernels/delta.cuh"

// Awaits the inputs, and returns how many rows are not padding.
DEVICE int begin_pass(const delta_parameters &p, token_place &first) {
    allow_next_launch();
    await_inputs();
    first = place_of(p, 0);
    return first.last - first.position + 1;
}

DEVICE int chunks_of(int tokens) {
    return (tokens + DELTA_CHUNK - 1) / DELTA_CHUNK;
}

DEVICE solved_chunk *solved_at(const delta_parameters &p, int chunk, int head) {
    return global_as<solved_chunk>(p.solved) + chunk * p.heads + head;
}

// The filter, and the norms of q and k. A thread takes four columns through FILTER_TOKENS. The
// padding of the last chunk becomes zeros.
KERNEL(delta_filter, delta_parameters, DELTA_THREADS, 2) {
    token_place first;
    int tokens = begin_pass(p, first), first_row = blockIdx.x * FILTER_TOKENS;
    if (first_row >= chunks_of(tokens) * DELTA_CHUNK)
        return;
    int own_col = (blockIdx.y * blockDim.x + threadIdx.x) * 4,
        col = min(own_col, p.net.qkv.cols - 4);
    const filter weights(p, col);
    quad inputs[FILTER_TOKENS + CONVOLUTION_TAPS - 1];
#pragma unroll
    for (int i = 0; i < FILTER_TOKENS + CONVOLUTION_TAPS - 1; i++)
        inputs[i] =
            input_at(p, first, 0, min(first_row + i + 1 - CONVOLUTION_TAPS, tokens - 1), col);
#pragma unroll
    for (int i = 0; i < FILTER_TOKENS; i++) {
        quad v = weights.of(inputs + i);
        float squares = head_sum(p.net.head_size, dot(v, v));
        bool is_value = col >= 2 * p.net.key_heads * p.net.head_size;
        float factor = is_value ? 1 : rsqrtf(squares + LENGTH_EPSILON);
        uint2 halves = make_uint2(pack_f16(v.items[0] * factor, v.items[1] * factor),
                                  pack_f16(v.items[2] * factor, v.items[3] * factor));
        if (col == own_col)
            row_at<uint2>(p.filtered, first_row + i)[col / 4] =
                first_row + i < tokens ? halves : make_uint2(0, 0);
    }
}

// Both operands take their channels in one order, which is all that a sum asks.
DEVICE void find_dots(const delta_parameters &p, int first_row, int head, solve_room &room) {
    int row = lane_index() / 4, own = lane_index() % 4;
    float sums[2][2][4] = {};
#pragma unroll 4
    for (int col = 8 * own; col < p.net.head_size; col += 32) {
        aligned_run<uint32_t, 4> pairs[2][2]; // of k and q, in two rows
#pragma unroll
        for (int i = 0; i < 4; i++)
            pairs[i / 2][i % 2] = row_at<aligned_run<uint32_t, 4>>(
                p.filtered,
                first_row + row + i % 2 * 8)[(column_of(p, i / 2 ? QUERY : KEY, head) + col) / 8];
#pragma unroll
        for (int i = 0; i < 8; i++) {
            int part = i % 2, half = i / 2 % 2, at = i / 4 * 2;
            const uint32_t *upper = pairs[part][0].items + at, *lower = pairs[part][1].items + at;
            const uint32_t left[4] = {upper[0], lower[0], upper[1], lower[1]};
            mma_f16(sums[part][half], left, pairs[0][half].items[at], pairs[0][half].items[at + 1]);
        }
    }
#pragma unroll
    for (int i = 0; i < 16; i++)
        room.dots[i / 8][row + i / 2 % 2 * 8][i / 4 % 2 * 8 + 2 * own + i % 2] =
            sums[i / 8][i / 4 % 2][i % 4];
}

// A warp solves a chunk of one head, with a column of `changes` or of `reads` in each lane.
//
// Without decay, `changes` is the inverse of 1 / beta + the part of k k^T under its diagonal. Decay
// only multiplies element (i, j) by that of the tokens after j through i. Such runs are multiplied
// out, never found as ratios, so a decay of any strength is safe.
KERNEL(delta_solve, delta_parameters, 32 * SOLVE_WARPS, 4) {
    token_place first;
    int tokens = begin_pass(p, first), first_row = blockIdx.x * DELTA_CHUNK;
    int head = blockIdx.y * SOLVE_WARPS + warp_index(), j = lane_index() % DELTA_CHUNK;
    if (first_row >= tokens || head >= p.heads)
        return;
    solve_room &room = shared_as<solve_room>()[warp_index()];
    bool is_changes = lane_index() < DELTA_CHUNK;
    find_dots(p, first_row, head, room);
    if (is_changes) {
        gates g = first_row + j < tokens ? gates_of(p, first_row + j, head) : gates{0, 1};
        room.strengths[j] = g.strength;
        room.decays[j] = g.decay;
    }
    __syncwarp();

    solved_chunk *out = solved_at(p, blockIdx.x, head);
    float column[DELTA_CHUNK], through = 1, after = 1;
#pragma unroll
    for (int i = 0; i < DELTA_CHUNK; i++) {
        float rest = i == j;
#pragma unroll
        for (int earlier = 0; earlier < i; earlier++)
            rest -= room.dots[0][i][earlier] * column[earlier];
        column[i] = room.strengths[i] * rest;
        through *= i <= j ? room.decays[i] : 1;
        after *= i > j ? room.decays[i] : 1;
        float value = i < j ? 0 : is_changes ? column[i] : room.dots[1][i][j];
        (is_changes ? out->changes : out->reads)[i][j] = (uint16_t)pack_f16(value * after, 0);
    }
    (is_changes ? out->decay_through : out->decay_after)[j] = is_changes ? through : after;
}

// A stage of the scan has a chunk's q, k, its columns of v, and its solved_chunk.
template <int SIZE> struct scan_stage {
    static constexpr int HEAD_PITCH = SCAN_ROW_BYTES(SIZE),
                         VALUE_PITCH = SCAN_ROW_BYTES(SCAN_COLUMNS);
    static constexpr int KEYS = DELTA_CHUNK * HEAD_PITCH, VALUES = 2 * KEYS;
    static constexpr int SOLVED = VALUES + DELTA_CHUNK * VALUE_PITCH;

    DEVICE uint8_t *of(int chunk) {
        return shared_memory() + chunk % SCAN_STAGES * SCAN_STAGE_BYTES(SIZE);
    }
};

constexpr int SCAN_WORKERS = 2 * SCAN_COLUMNS; // threads; the others only load

// Four threads share a token.
template <int SIZE> DEVICE void load_chunks(const delta_parameters &p, int head, int chunks) {
    using stage = scan_stage<SIZE>;
    constexpr int AHEAD = SCAN_STAGES - 1, LOADERS = SCAN_THREADS - SCAN_WORKERS;
    static_assert(LOADERS == 4 * DELTA_CHUNK && SCAN_COLUMNS == 32, "each copies 16 bytes of v");
    int thread = threadIdx.x - SCAN_WORKERS, token = thread / 4, own = thread % 4 * 16;
    int queries = 2 * column_of(p, QUERY, head), keys = 2 * column_of(p, KEY, head);
    int values = 2 * (column_of(p, VALUE, head) + blockIdx.y * SCAN_COLUMNS);
    for (int chunk = 0; chunk < chunks + AHEAD; chunk++) {
        if (chunk >= AHEAD) {
            await_copies<AHEAD - 1>();
            barrier_sync(1, SCAN_THREADS);
        }
        if (chunk < chunks) {
            const uint8_t *from = row_at(p.filtered, chunk * DELTA_CHUNK + token) + own;
            uint32_t to = shared_address(stage::of(chunk)),
                     line = to + token * stage::HEAD_PITCH + own;
#pragma unroll
            for (int at = 0; at < 2 * SIZE; at += 64) {
                copy_async(line + at, from + queries + at);
                copy_async(line + stage::KEYS + at, from + keys + at);
            }
            copy_async(to + stage::VALUES + token * stage::VALUE_PITCH + own, from + values);
            for (int at = 16 * thread; at < (int)sizeof(solved_chunk); at += 16 * LOADERS)
                copy_async(to + stage::SOLVED + at,
                           (const uint8_t *)solved_at(p, chunk, head) + at);
        }
        commit_copies();
    }
}

// Sixteen rows by sixteen columns of sums.
struct square {
    float halves[2][4];

    // Times a factor for each column.
    MEMBER square scaled(const float *factors) const {
        square result;
#pragma unroll
        for (int i = 0; i < 8; i++)
            result.halves[i / 4][i % 4] =
                halves[i / 4][i % 4] * factors[i / 4 * 8 + lane_index() % 4 * 2 + i % 2];
        return result;
    }

    MEMBER void pack(uint32_t (&left)[4]) const {
#pragma unroll
        for (int i = 0; i < 4; i++)
            left[i] = pack_f16(halves[i / 2][i % 2 * 2], halves[i / 2][i % 2 * 2 + 1]);
    }

    // Adds `left` times the transpose of the square at `right`.
    MEMBER void add_product(const uint32_t (&left)[4], uint32_t right) {
        uint32_t m[4];
        load_matrices(m, right);
        mma_f16(halves[0], left, m[0], m[1]);
        mma_f16(halves[1], left, m[2], m[3]);
    }
};

// What a lane gives to load_matrices for the sixteen rows and columns of F16 at `at`.
DEVICE uint32_t square_address(const void *at, int pitch) {
    int lane = lane_index();
    return shared_address(at) + (lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 16;
}

// With g and d the decays through and after each token,
//
//     U = changes (v - g k S),   S^T q = g q S + reads U,   S = g_last S + k^T (d U)
//
// All is transposed, so that each result is the next product's left operand as it lies in
// registers.
template <int SIZE> DEVICE square scan_chunk(const uint8_t *at, square (&state)[SIZE / 16]) {
    using stage = scan_stage<SIZE>;
    const solved_chunk &solved = *(const solved_chunk *)(at + stage::SOLVED);
    uint32_t queries = square_address(at, stage::HEAD_PITCH), keys = queries + stage::KEYS;
    uint32_t left[4], right[4];
    square errors = {}, reads = {}, changes = {};
#pragma unroll
    for (int i = 0; i < SIZE / 16; i++) {
        state[i].pack(left);
        errors.add_product(left, keys + 32 * i);
        reads.add_product(left, queries + 32 * i);
    }
    errors = errors.scaled(solved.decay_through);
    reads = reads.scaled(solved.decay_through);
    load_matrices_transposed(
        right, square_address(at + stage::VALUES + 32 * warp_index(), stage::VALUE_PITCH));
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float2 v = unpack_f16(right[i]);
        const float *predicted = errors.halves[i / 2] + i % 2 * 2;
        left[i] = pack_f16(v.x - predicted[0], v.y - predicted[1]);
    }
    changes.add_product(left, square_address(solved.changes, sizeof solved.changes[0]));

    changes.scaled(solved.decay_after).pack(left);
    float decay = solved.decay_through[DELTA_CHUNK - 1];
#pragma unroll
    for (int i = 0; i < SIZE / 16; i++) {
#pragma unroll
        for (int j = 0; j < 8; j++)
            state[i].halves[j / 4][j % 4] *= decay;
        load_matrices_transposed(right, keys + 32 * i);
        mma_f16(state[i].halves[0], left, right[0], right[2]);
        mma_f16(state[i].halves[1], left, right[1], right[3]);
    }
    changes.pack(left);
    reads.add_product(left, square_address(solved.reads, sizeof solved.reads[0]));
    return reads;
}

// How far element i of a lane's part of a square lies from its first, in a matrix that is not
// transposed.
DEVICE int offset_in_square(int i, int pitch) {
    return (i / 4 * 8 + i % 2) * pitch + i / 2 % 2 * 8;
}

// A warp takes sixteen columns of one head's state through the chunks, as F32 in its registers.
template <int SIZE> DEVICE void scan(const delta_parameters &p) {
    token_place first;
    int chunks = chunks_of(begin_pass(p, first)), head = blockIdx.x;
    if (threadIdx.x >= SCAN_WORKERS) {
        load_chunks<SIZE>(p, head, chunks);
        return;
    }
    int col = blockIdx.y * SCAN_COLUMNS + 16 * warp_index() + lane_index() / 4;
    int row = lane_index() % 4 * 2, pitch = p.filtered.cols;
    float *stored = state_of(p, first, head) + row * SIZE + col;
    square state[SIZE / 16];
#pragma unroll
    for (int i = 0; i < SIZE / 2; i++)
        state[i / 8].halves[i / 4 % 2][i % 4] =
            first.position ? stored[offset_in_square(i, SIZE)] : 0;

    uint16_t *out = row_at<uint16_t>(p.filtered, row) + column_of(p, VALUE, head) + col;
#pragma unroll 1
    for (int chunk = 0; chunk < chunks; chunk++, out += DELTA_CHUNK * pitch) {
        barrier_sync(1, SCAN_THREADS);
        square reads = scan_chunk<SIZE>(scan_stage<SIZE>::of(chunk), state);
#pragma unroll
        for (int i = 0; i < 8; i++)
            out[offset_in_square(i, pitch)] = (uint16_t)pack_f16(reads.halves[i / 4][i % 4], 0);
    }
#pragma unroll
    for (int i = 0; i < SIZE / 2; i++)
        stored[offset_in_square(i, SIZE)] = state[i / 8].halves[i / 4 % 2][i % 4];
}

#define SCAN(size)                                                                                 \
    KERNEL(delta_scan_##size, delta_parameters, SCAN_THREADS, 2) {                                 \
        scan<size>(p);                                                                             \
    }
FOR_DELTA_HEAD_SIZES(SCAN)

// The norm and the gate, with four columns for each thread. The last rows of qkv are remembered
// only now, when the filter has done with those before.
KERNEL(delta_finish, delta_parameters, DELTA_THREADS, 4) {
    token_place first;
    const delta_net_step &d = p.net;
    int tokens = begin_pass(p, first), row = blockIdx.x;
    int own_col = (blockIdx.y * blockDim.x + threadIdx.x) * 4, col = min(own_col, d.out.cols - 4);
    quad read = {};
    if (row < tokens) {
        const output_gate gate(d, row, col);
        load_values(p.filtered, row, column_of(p, VALUE, 0) + col, read.items);
        // q has a length of 1 so far, which keeps F16 clear of its smallest numbers.
#pragma unroll
        for (int i = 0; i < 4; i++)
            read.items[i] *= rsqrtf((float)d.head_size);
        read = gate.of(d, read);
    }
    if (col != own_col)
        return;
    store_values(d.out, row, col, read.items);
    for (; row < tokens && row + CONVOLUTION_TAPS >= tokens && col < d.qkv.cols; col += d.out.cols)
        *(quad *)(remembered_row(p, first, first.position + row) + col) =
            input_at(p, first, 0, row, col);
}
