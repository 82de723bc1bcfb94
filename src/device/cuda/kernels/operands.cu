// The operands of 8-bit products, and of convolutions.
#include "device/cuda/kernels/product.h"
#include "device/cuda/kernels/weights.cuh"

constexpr int PARTS = QUANTISED_BY_THREAD / 16;

DEVICE void reflect(float &a, float &b, float &c, float &d) {
    float sum = (a + b) + (c + d);
    a = fmaf(sum, 0.5f, -a);
    b = fmaf(sum, 0.5f, -b);
    c = fmaf(sum, 0.5f, -c);
    d = fmaf(sum, 0.5f, -d);
}

// One reflection for each base-4 digit of a column. Four lanes share a block, and differ in the
// third.
DEVICE void rotate(weight_part (&parts)[PARTS]) {
#pragma unroll
    for (weight_part &part : parts) {
        float *v = part.values;
#pragma unroll
        for (int i = 0; i < 16; i += 4)
            reflect(v[i], v[i + 1], v[i + 2], v[i + 3]);
#pragma unroll
        for (int i = 0; i < 4; i++)
            reflect(v[i], v[i + 4], v[i + 8], v[i + 12]);
#pragma unroll
        for (int i = 0; i < 16; i++)
            v[i] = fmaf(warp_sum<4>(v[i]), 0.5f, -v[i]);
    }
#pragma unroll
    for (int i = 0; i < 16; i++)
        reflect(parts[0].values[i], parts[1].values[i], parts[2].values[i], parts[3].values[i]);
}

// Without the choices of decode16, so that all of a thread's loads are under way at once.
DEVICE weight_part load_bf16(const uint8_t *row, int col) {
    return aligned_elements<2>(TYPE_BF16, row + 2 * col, 16);
}

template <value_type OUT> DEVICE uint32_t four_bytes(const float *v, float factor) {
    if constexpr (OUT == TYPE_F8_E4M3)
        return pack_e4m3(v[0] * factor, v[1] * factor) | pack_e4m3(v[2] * factor, v[3] * factor)
                                                             << 16;
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits.
    auto whole = [&](int i) { return __float_as_uint(fmaf(v[i], factor, 0x1.8p23f)); };
    return __byte_perm(__byte_perm(whole(0), whole(1), 0x40), __byte_perm(whole(2), whole(3), 0x40),
                       0x5410);
}

// A block takes a row, and holds all of it in registers.
template <value_type IN, value_type OUT> DEVICE void quantise_row(const unary_step &u) {
    constexpr float LARGEST = OUT == TYPE_I8 ? 127 : 448;
    const matrix &in = u.in.values;
    // A thread without work repeats another's, which leaves the peak as it is.
    int row = blockIdx.x, start = threadIdx.x / 4 * ROTATION_BLOCK;
    int col = min(start, in.cols - ROTATION_BLOCK) + threadIdx.x % 4 * 16;
    allow_next_launch();
    await_inputs();
    weight_part parts[PARTS];
#pragma unroll
    for (int i = 0; i < PARTS; i++)
        parts[i] = IN == TYPE_BF16 ? load_bf16(row_at(in, row), col + 64 * i)
                                   : decode16<IN>(in.type, row_at(in, row), col + 64 * i, in.cols);
    float scale = scale_of(u.in.scale, row), peak = 1e-30f;
    if (OUT == TYPE_I8)
        rotate(parts);
#pragma unroll
    for (int i = 0; i < QUANTISED_BY_THREAD; i++)
        peak = fmaxf(peak, fabsf(parts[i / 16].values[i % 16]));
    // A NaN has spread over its block. Whole numbers cannot hold it, so it lives on in the scale.
    if (OUT == TYPE_I8 && !(fabsf(parts[0].values[0]) < INFINITY))
        peak = INFINITY;
    peak = block_max(peak, shared_as<float>());
    if (threadIdx.x == 0)
        row_at<float>(u.out_scale, 0)[row] = peak / LARGEST * scale;
    if (start >= in.cols)
        return;
    float factor = LARGEST / peak;
#pragma unroll
    for (int i = 0; i < PARTS; i++) {
        const float *v = parts[i].values;
        *(uint4 *)(row_at(u.out, row) + col + 64 * i) =
            make_uint4(four_bytes<OUT>(v, factor), four_bytes<OUT>(v + 4, factor),
                       four_bytes<OUT>(v + 8, factor), four_bytes<OUT>(v + 12, factor));
    }
}

#define QUANTISE_KERNEL(name, in, out)                                                             \
    KERNEL(quantise_##name, unary_step, MAX_ROW_SPAN / QUANTISED_BY_THREAD,                        \
           in == TYPE_BF16 ? 3 : 2) {                                                              \
        quantise_row<in, out>(p);                                                                  \
    }

QUANTISE_KERNEL(bf16_i8, TYPE_BF16, TYPE_I8)
QUANTISE_KERNEL(any_i8, ANY_TYPE, TYPE_I8)
QUANTISE_KERNEL(bf16_fp8, TYPE_BF16, TYPE_F8_E4M3)
QUANTISE_KERNEL(any_fp8, ANY_TYPE, TYPE_F8_E4M3)

// The stored taps from `first` to `last` that make up one tap of the result, down or across.
struct tap_run {
    int first, last;
};

DEVICE tap_run stored_taps(const filter_step &f, int tap, int phase) {
    if (!f.is_phase)
        return {tap, tap};
    return {max(2 * tap + phase - 1, 0), min(2 * tap + phase, f.size - 1)};
}

// A block takes a run of the channels of one output, and turns their taps over in shared memory.
KERNEL(filter, filter_parameters, FILTER_THREADS, 4) {
    const filter_step &f = p.step;
    const matrix &in = f.in.values;
    int row = blockIdx.x, taps = f.size * f.size, side = f.is_phase ? 2 : f.size;
    int first = blockIdx.y * p.run, padded = f.out.cols / (side * side);
    int count = min(p.run, padded - first);
    float *stored = shared_as<float>();
    allow_next_launch();
    await_inputs();
    float scale = scale_of(f.in.scale, row);
    for (int i = 16 * threadIdx.x; i < count * taps; i += 16 * FILTER_THREADS) {
        int col = first * taps + i;
        weight_part part =
            col < in.cols ? decode16(in.type, row_at(in, row), col, in.cols) : weight_part{};
#pragma unroll
        for (int j = 0; j < 16; j += 4)
            *(float4 *)(stored + i + j) = make_float4(part.values[j], part.values[j + 1],
                                                      part.values[j + 2], part.values[j + 3]);
    }
    __syncthreads();
    for (int tap = warp_index(); tap < side * side; tap += FILTER_THREADS / 32) {
        tap_run down = stored_taps(f, tap / side, f.top),
                across = stored_taps(f, tap % side, f.left);
        for (int channel = 2 * lane_index(); channel < count; channel += 64) {
            float sums[2] = {};
#pragma unroll 1
            for (int a = down.first; a <= down.last; a++)
#pragma unroll 1
                for (int b = across.first; b <= across.last; b++) {
                    sums[0] += stored[channel * taps + a * f.size + b];
                    sums[1] += stored[(channel + 1) * taps + a * f.size + b];
                }
            store_values<2>(f.out, row, tap * padded + first + channel,
                            {sums[0] * scale, sums[1] * scale});
        }
    }
}
