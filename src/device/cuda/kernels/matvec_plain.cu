// Products of a few tokens with weights of single numbers, all in f32. A block has PLAIN_ROWS
// weight rows, which with a gate are in turn of each matrix, and its threads divide their depth.
#include "device/cuda/kernels/matvec_ends.cuh"
#include "device/cuda/kernels/token_parameters.h"
#include "device/cuda/kernels/weights.cuh"

// A common type has whole runs of eight, on 16 bytes.
template <value_type TYPE>
DEVICE void load_weights(const matrix &w, const uint8_t *row, int col, float (&v)[8]) {
    if constexpr (TYPE == ANY_TYPE) {
        v[0] = element_at(w.type, row, col);
    } else {
        constexpr int BYTES = TYPE == TYPE_F32 ? 4 : TYPE <= TYPE_BF16 ? 2 : 1;
        auto run = ((const aligned_run<uint32_t, 2 * BYTES> *)row)[col / 8];
#pragma unroll
        for (int i = 0; i < 8; i++)
            v[i] = element_value(TYPE, run.items[i * BYTES / 4] >> i * BYTES % 4 * 8);
    }
}

template <value_type TYPE> DEVICE void matvec_plain(const product_step &s) {
    constexpr int RUN = TYPE == ANY_TYPE ? 1 : 8, SUMS = PLAIN_ROWS + 1; // the last is of squares
    int first_row = blockIdx.x * PLAIN_TOKENS;
    int tokens = min((int)PLAIN_TOKENS, s.out.rows - first_row), depth = s.x.values.cols;
    int is_gated = s.up.values.rows > 0, outputs = PLAIN_ROWS >> is_gated;
    int first_output = (blockIdx.z * gridDim.y + blockIdx.y) * outputs;
    allow_next_launch();
    const uint8_t *rows[PLAIN_ROWS];
#pragma unroll
    for (int i = 0; i < PLAIN_ROWS; i++) {
        const matrix &w = i & is_gated ? s.up.values : s.w.values;
        int index = min(first_output + (i >> is_gated), s.out.cols - 1);
        rows[i] = row_at(w, index);
        prefetch_row(w, index, depth * element_bytes(w.type));
    }
    if (first_output == 0)
        prefetch_row(s.x_norm.gain, 0, 4 * depth);
    int own_token = threadIdx.x / PLAIN_ROWS, own = threadIdx.x % PLAIN_ROWS;
    int own_col = first_output + own;
    bool has_result = own_token < tokens && own < outputs && own_col < s.out.cols;
    if (has_result && s.bias.rows)
        prefetch_l2(row_at<float>(s.bias, 0) + own_col);
    await_inputs();

    float sums[PLAIN_TOKENS][SUMS] = {};
#pragma unroll 1
    for (int col = threadIdx.x * RUN; col < depth; col += blockDim.x * RUN) {
        float w[PLAIN_ROWS][8], gains[RUN], x[RUN];
#pragma unroll
        for (int i = 0; i < PLAIN_ROWS; i++)
            load_weights<TYPE>(s.w.values, rows[i], col, w[i]);
        if (s.x_norm.gain.rows)
            load_values(s.x_norm.gain, 0, col, gains);
#pragma unroll
        for (int token = 0; token < PLAIN_TOKENS; token++) {
            if (token >= tokens)
                break;
            load_values(s.x.values, first_row + token, col, x);
#pragma unroll
            for (int k = 0; k < RUN; k++) {
                sums[token][PLAIN_ROWS] += x[k] * x[k];
                float gained = s.x_norm.gain.rows ? x[k] * gains[k] : x[k];
#pragma unroll
                for (int i = 0; i < PLAIN_ROWS; i++)
                    sums[token][i] += gained * w[i][k];
            }
        }
    }

    auto by_warp = shared_as<float[PLAIN_TOKENS][SUMS]>();
#pragma unroll
    for (int token = 0; token < PLAIN_TOKENS; token++) {
        if (token >= tokens)
            break;
#pragma unroll
        for (int i = 0; i < SUMS; i++) {
            float sum = warp_sum(sums[token][i]);
            if (lane_index() == 0)
                by_warp[warp_index()][token][i] = sum;
        }
    }
    __syncthreads();
    if (!has_result)
        return;
    companions c = companions_of(s, first_row + own_token, own_col);
    float sum = 0, up_sum = 0, squares = 0;
    for (int warp = 0; warp < (int)blockDim.x / 32; warp++) {
        sum += by_warp[warp][own_token][own << is_gated];
        up_sum += by_warp[warp][own_token][(own << is_gated) + 1];
        squares += by_warp[warp][own_token][PLAIN_ROWS];
    }
    float factor = norm_factor(s, squares);
    sum *= factor * scale_of(s.w.scale, own_col);
    up_sum *= factor * scale_of(s.up.scale, own_col);
    store_value(s.out, first_row + own_token, own_col, finished(s, c, sum, up_sum));
}

#define MATVEC(name, type)                                                                         \
    KERNEL(matvec_plain_##name, product_step, PLAIN_THREADS, 2) {                                  \
        matvec_plain<type>(p);                                                                     \
    }
#define COMMON_MATVEC(name) MATVEC(name, TYPE_##name)
FOR_COMMON_ELEMENT_TYPES(COMMON_MATVEC)
MATVEC(any, ANY_TYPE)
