// What comes before, between and after the products of a mixture for many rows.
#include "device/cuda/kernels/matvec_ends.cuh"
#include "device/cuda/kernels/mixture.cuh"
#include "device/cuda/kernels/weight_halves.cuh"

// Zeros past the end.
DEVICE void load_tile_piece(const matrix &x, int row, int piece, float (&v)[8]) {
#pragma unroll
    for (int run = 0; run < 4; run++) {
        int col = piece / 16 * SLAB_VALUES + 32 * run + piece % 16 * 2;
        float pair[2] = {};
        if (col < x.cols)
            load_values(x, row, col, pair);
        v[2 * run] = pair[0];
        v[2 * run + 1] = pair[1];
    }
}

// A block turns a row of x, which it also routes, or of hidden values into an operand.
KERNEL(experts_operand, tile_parameters, PASS_THREADS, 4) {
    allow_next_launch();
    await_inputs();
    const product_step &s = p.product;
    const matrix x = known_as(s.x.values, TYPE_F32), gain = known_as(s.x_norm.gain, TYPE_F32);
    int row = blockIdx.x;
    float values[8], gains[8], peak = 0, squares = 0;
    for (int col = threadIdx.x * 8; col < x.cols; col += blockDim.x * 8) {
        load_piece(gain, 0, col, gains);
        load_piece(x, row, col, values);
        squares += apply_gains(gain, gains, values);
        peak = fmaxf(peak, peak_of(values));
    }
    float scale = fitting_scale(block_max(peak, shared_as<float>()));
    if (gain.rows)
        squares = block_sum(squares, shared_as<float>());
    if (threadIdx.x == 0)
        global_as<float>(p.scales)[row] = scale * norm_factor(s, squares);
    for (int piece = threadIdx.x; piece < p.operand.cols / 8; piece += blockDim.x) {
        load_tile_piece(gain, 0, piece, gains);
        load_tile_piece(x, row, piece, values);
        apply_gains(gain, gains, values);
        row_at<uint4>(p.operand, row)[piece] = packed_piece(values, inverse_power_of_two(scale));
    }
    if (p.job != EXPERTS_UP || warp_index() > 0)
        return;
    route(p.mix, row, shared_as<choice>());
    if (lane_index() < p.mix.chosen)
        global_as<choice>(p.choices)[row * p.mix.chosen + lane_index()] =
            shared_as<choice>()[lane_index()];
}

// Of the threads before this one. `room` is an int for each warp.
DEVICE int sum_before(int own, int *room) {
    int sum = own;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        int earlier = __shfl_up_sync(ALL_LANES, sum, distance);
        sum += lane_index() >= distance ? earlier : 0;
    }
    if (lane_index() == 31)
        room[warp_index()] = sum;
    __syncthreads();
    return sum - own + warp_sum(lane_index() < warp_index() ? room[lane_index()] : 0);
}

// Counts the pairs of each expert in `places`, and if `is_placing` puts each where the count was.
// Loads come many at a time, since one block has little else to hide their time.
DEVICE void visit_pairs(const tile_parameters &p, int *places, bool is_placing) {
    constexpr int LOADS = 8;
    int pairs = p.product.out.rows;
    for (int first = threadIdx.x; first < pairs; first += LOADS * MAX_EXPERTS) {
        int experts[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            experts[i] =
                global_as<choice>(p.choices)[min(first + i * MAX_EXPERTS, pairs - 1)].expert;
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            int pair = first + i * MAX_EXPERTS;
            if (pair >= pairs)
                break;
            int place = atomicAdd(places + experts[i], 1);
            if (is_placing)
                global_as<sorted_pair>(p.sorted)[place] = {pair, pair / p.mix.chosen};
        }
    }
}

// One block, with a thread for each expert, sorts the pairs and cuts them into tiles. Those that
// are left over are empty. The order within an expert varies from run to run; no result depends on
// it.
KERNEL(experts_sort, tile_parameters, MAX_EXPERTS, 1) {
    int *places = shared_as<int>(), expert = threadIdx.x;
    expert_tile *tiles = global_as<expert_tile>(p.tiles);
    places[expert] = 0;
    allow_next_launch();
    await_inputs();
    for (int tile = threadIdx.x; tile < p.tile_count; tile += MAX_EXPERTS)
        tiles[tile] = {};
    __syncthreads();
    visit_pairs(p, places, false);
    __syncthreads();

    int count = places[expert];
    int first = places[expert] = sum_before(count, places + MAX_EXPERTS);
    int tile = sum_before((count + p.tile_tokens - 1) / p.tile_tokens, places + MAX_EXPERTS + 32);
    for (int done = 0; done < count; done += p.tile_tokens)
        tiles[tile++] = {expert, first + done, min(count - done, p.tile_tokens)};
    if (expert == MAX_EXPERTS - 1)
        *global_as<int>(p.used_tiles) = tile;
    visit_pairs(p, places, true);
}

// A thread sums eight columns of a row, in the order of its choices.
KERNEL(experts_combine, tile_parameters, PASS_THREADS, 4) {
    allow_next_launch();
    await_inputs();
    int row = blockIdx.x, col = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
    if (col >= p.product.out.cols)
        return;
    int first = row * p.mix.chosen;
    const choice *choices = global_as<choice>(p.choices) + first;
    float sums[8];
    beside_products(p.mix, p.product, choices, row, col, sums);
#pragma unroll 4
    for (int rank = 0; rank < p.mix.chosen; rank++) {
        float factor =
            choices[rank].weight * global_as<float>(p.scales)[first + rank] * PRODUCT_UNIT;
        words<4> pairs = words_at<16, 4>(row_at(p.products, first + rank) + 2 * col);
#pragma unroll
        for (int i = 0; i < 8; i++)
            sums[i] += factor * half_value(pairs.at[i / 2] >> i % 2 * 16);
    }
    store_values(p.product.out, row, col, sums);
}
