// matvec.cuh for one token, in whole numbers: each run of x is rounded to 16 bits under a scale,
// and the codes are multiplied as they are. A lane has one run of a chunk, in four rows of a
// fragment.
#include "device/cuda/kernels/matvec.cuh"

OUT_OF_LINE weight_codes codes_any(value_type type, const uint8_t *chunk, uint32_t run,
                                   uint32_t part) {
    return unpack_codes(type, chunk, run, part);
}

template <value_type TYPE> struct short_slice {
    using block = matvec_block<1>;

    words<4> pieces[4]; // of eight values
    int sums[2];        // of each part
    float scale;

    // A lane rounds a piece of its run, and then gets the other three.
    MEMBER short_slice(const block &b, const unit &u, float &squares) {
        constexpr float LARGEST = 32000, ROUNDER = 0x1.8p23f;
        int run = lane_index() % 8, col = u.chunk * CHUNK_VALUES + run * 32 + lane_index() / 8 * 8;
        float gains[8], values[8];
        load_piece(known_as(b.s.x.values, TYPE_F32), b.x_row(u), col, values);
        load_piece(known_as(b.s.x_norm.gain, TYPE_F32), 0, col, gains);
        float own_squares = apply_gains(b.s.x_norm.gain, gains, values);

        // Compared as bits, a NaN is the peak, and so lives on in the scale.
        uint32_t peak = __float_as_uint(1e-30f);
#pragma unroll
        for (int i = 0; i < 8; i++)
            peak = max(peak, __float_as_uint(values[i]) & 0x7FFFFFFF);
        peak = max(peak, __shfl_xor_sync(ALL_LANES, peak, 8));
        peak = max(peak, __shfl_xor_sync(ALL_LANES, peak, 16));
        float factor = LARGEST * fast_reciprocal(__uint_as_float(peak));
        scale = __uint_as_float(peak) * (1 / LARGEST) * b.weight_of(u);
        words<4> own, *exchanged = (words<4> *)b.x_room();
#pragma unroll
        for (int i = 0; i < 4; i++)
            own.at[i] =
                __byte_perm(__float_as_uint(fmaf(values[2 * i], factor, ROUNDER)),
                            __float_as_uint(fmaf(values[2 * i + 1], factor, ROUNDER)), 0x5410);
        exchanged[lane_index()] = own;
        if (b.s.x_norm.gain.rows)
            squares += warp_sum(own_squares);
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 4; i++)
            pieces[i] = exchanged[8 * i + run];
        if (TYPE == TYPE_MXFP4)
            interleave_parts();
        for (int part = 0; part < 2; part++)
            sums[part] = dot(0, part, {{EACH_BYTE, EACH_BYTE, EACH_BYTE, EACH_BYTE}});
    }

    // To the order of the nibbles of a block of 32: 0, 16, 1, 17...
    MEMBER void interleave_parts() {
        const words<4> before[] = {pieces[0], pieces[1], pieces[2], pieces[3]};
#pragma unroll
        for (int i = 0; i < 16; i++)
            pieces[i / 4].at[i % 4] =
                __byte_perm(before[i / 8].at[i / 2 % 4], before[2 + i / 8].at[i / 2 % 4],
                            i % 2 ? 0x7632 : 0x5410);
    }

    MEMBER int dot(int sum, int part, const words<4> &bytes) const {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t *pairs = pieces[2 * part + i / 2].at + i % 2 * 2;
            sum = dot_shorts(sum, pairs[0], pairs[1], bytes.at[i]);
        }
        return sum;
    }

    // The nibbles pick their sizes as they lie. One with its sign set picks zero. threadIdx.y is 0,
    // and keeps the compiler from making the table anew for each use.
    DEVICE weight_codes interleaved_mxfp4(const uint8_t *block, int part) {
        uint32_t small = 0x03020100 + threadIdx.y, large = 0x0C080604;
        words<4> nibbles = words_at<1, 4>(block + 1), bytes;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            uint32_t word = nibbles.at[2 * part + i / 2], four = word >> i % 2 * 16;
            bytes.at[i] = 12 * EACH_BYTE + permute_bytes(small, large, four) -
                          permute_bytes(small, large, four ^ 0x8888);
        }
        return {bytes, 12, __uint_as_float(block[0] * 0x800000U) / 2, 0};
    }

    MEMBER float times(value_type type, const uint8_t *chunk) const {
        uint32_t run = lane_index() % 8;
        float sum = 0;
#pragma unroll
        for (int part = 0; part < 2; part++) {
            weight_codes c;
            if constexpr (TYPE == ANY_TYPE)
                c = codes_any(type, chunk, run, part);
            else if constexpr (TYPE == TYPE_MXFP4)
                c = interleaved_mxfp4(chunk + 17 * run, part);
            else
                c = unpack_codes(TYPE, chunk, run, part);
            sum += c.scale * (float)dot(-c.centre * sums[part], part, c.bytes);
            if (TYPE == ANY_TYPE || TYPE == TYPE_Q4_K || TYPE == TYPE_Q5_K)
                sum -= c.minimum * (float)sums[part];
        }
        return sum;
    }

    // Each lane keeps the sum of one of the two, with that of the lane `distance` away.
    DEVICE float split_sums(float first, float second, int distance) {
        bool keeps_second = lane_index() & distance;
        return (keeps_second ? second : first) +
               __shfl_xor_sync(ALL_LANES, keeps_second ? first : second, distance);
    }

    MEMBER void multiply(const block &b, const unit &u, const staged_unit<TYPE> &weights,
                         bool is_first) const {
        int lane = lane_index();
        float rows[4] = {};
        if (u.chunk * CHUNK_VALUES + lane % 8 * 32 < b.s.x.values.cols) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                rows[i] = scale * times(b.s.w.values.type, weights.chunk(4 * i + lane / 8));
        }
        float sum = split_sums(split_sums(rows[0], rows[2], 4), split_sums(rows[1], rows[3], 4), 2);
        sum += __shfl_xor_sync(ALL_LANES, sum, 1);
        if (lane % 2 == 0)
            b.keep(u, is_first, lane / 2 % 4 * 4 + lane / 8, 0, sum);
    }
};

// The bound leaves each thread 64 registers, and so room for the next launch beside this one.
KERNEL(matvec_one, matvec_parameters, 1024, 1) {
    matvec<1, short_slice>(p);
}
