// Takes a head of q, k or v through its norm and RoPE, and into the cache. A warp has a head, and
// each lane a quad of every 128 channels. Loading is apart from using, so that all loads are in
// flight together.
#pragma once

#include "device/cuda/kernels/cached.h"
#include "device/cuda/kernels/pages.cuh"
#include "device/cuda/kernels/passes.cuh"

DEVICE int col_of_quad(int q) {
    return 128 * q + 4 * lane_index();
}

DEVICE void load_quad(float (&to)[4], const float *from, bool is_there, float otherwise) {
    float4 quad = make_float4(otherwise, otherwise, otherwise, otherwise);
    if (is_there)
        quad = *(const float4 *)from;
    to[0] = quad.x, to[1] = quad.y, to[2] = quad.z, to[3] = quad.w;
}

// Channels past `size` are zero.
template <int QUADS> DEVICE quads<QUADS> load_head(const float *from, int size) {
    quads<QUADS> h;
    EACH_QUAD(q) load_quad(h.at[q], from + col_of_quad(q), col_of_quad(q) < size, 0);
    return h;
}

// A head's channels, and beside each the one that it is turned with.
template <int QUADS> struct paired { quads<QUADS> own, partner; };

// A token's angles.
template <int QUADS> struct turner {
    const cached_attention_step &c;
    int partner_cols[QUADS]; // the quad's own, unless halves are turned
    paired<QUADS> turns;     // the factor of each

    MEMBER turner(const cached_attention_step &c, int row) : c(c) {
        int turned = c.angles.rows ? c.angles.cols : 0, half = turned / 2;
        bool pairs = c.turns_pairs;
        EACH_QUAD(q) {
            int col = col_of_quad(q);
            bool in_halves = col < turned && !pairs;
            partner_cols[q] = !in_halves ? col : col < half ? col + half : col - half;
            const float *from = row_at<float>(c.angles, row);
            from += in_halves ? 2 * min(col, partner_cols[q]) : col;
            float angles[2][4];
            load_quad(angles[0], from, col < turned, 0);
            load_quad(angles[1], from + 4, in_halves, 0);
#pragma unroll
            for (int i = 0; i < 4; i++) {
                float cosine = pairs ? angles[0][i & 2] : angles[i / 2][i % 2 * 2];
                float sine = pairs ? angles[0][i | 1] : angles[i / 2][i % 2 * 2 + 1];
                turns.own.at[q][i] = col < turned ? cosine : 1;
                turns.partner.at[q][i] = (pairs ? i % 2 == 0 : col < half) ? -sine : sine;
            }
        }
    }

    // Lanes past the head's end read its start, and have factors of zero.
    MEMBER paired<QUADS> load(const float *from, bool is_there = true) const {
        paired<QUADS> x;
        EACH_QUAD(q) {
            bool is_inside = col_of_quad(q) < c.head_size;
            load_quad(x.own.at[q], from + (is_inside ? col_of_quad(q) : 0), is_there, 1);
            load_quad(x.partner.at[q], from + (is_inside ? partner_cols[q] : 0), is_there, 1);
        }
        return x;
    }

    MEMBER float partner(const paired<QUADS> &x, int q, int i) const {
        return c.turns_pairs ? x.own.at[q][i ^ 1] : x.partner.at[q][i];
    }

    // The turn and the gain in one.
    MEMBER paired<QUADS> factors(const step_norm &n) const {
        paired<QUADS> gain = load(row_at<float>(n.gain, 0), n.gain.rows), both;
        EACH_VALUE(q, i) {
            both.own.at[q][i] =
                col_of_quad(q) < c.head_size ? turns.own.at[q][i] * gain.own.at[q][i] : 0;
            both.partner.at[q][i] = turns.partner.at[q][i] * partner(gain, q, i);
        }
        return both;
    }

    // Of the lane's own channels.
    MEMBER float squares(const paired<QUADS> &x) const {
        float sum = 0;
        EACH_VALUE(q, i) if (col_of_quad(q) < c.head_size) sum += x.own.at[q][i] * x.own.at[q][i];
        return sum;
    }

    MEMBER quads<QUADS> prepare(const paired<QUADS> &x, const paired<QUADS> &factors,
                                const step_norm &n, float all_squares) const {
        float inverse = rsqrtf(all_squares * fast_reciprocal((float)c.head_size) + n.epsilon);
        inverse = n.gain.rows ? inverse : 1;
        quads<QUADS> h;
        EACH_VALUE(q, i)
        h.at[q][i] = inverse * (x.own.at[q][i] * factors.own.at[q][i] +
                                partner(x, q, i) * factors.partner.at[q][i]);
        return h;
    }
};

DEVICE uint2 quad_as_f16(const float (&quad)[4]) {
    return make_uint2(pack_f16(quad[0], quad[1]), pack_f16(quad[2], quad[3]));
}

DEVICE void quad_from_f16(float (&quad)[4], uint2 packed) {
    float2 low = unpack_f16(packed.x), high = unpack_f16(packed.y);
    quad[0] = low.x, quad[1] = low.y, quad[2] = high.x, quad[3] = high.y;
}

// Rounds `h` to what the cache holds, and stores its first `size` channels.
template <int QUADS>
DEVICE void store_head(quads<QUADS> &h, bool is_q8, cached_numbers to, int size) {
    EACH_QUAD(q) {
        int col = col_of_quad(q);
        float(&quad)[4] = h.at[q];
        if (!is_q8) {
            uint2 packed = quad_as_f16(quad);
            quad_from_f16(quad, packed);
            if (col < size)
                *(uint2 *)(to.numbers + 2 * col) = packed;
            continue;
        }
        float peak = warp_max<Q8_RUN / 4>(
            fmaxf(fmaxf(fabsf(quad[0]), fabsf(quad[1])), fmaxf(fabsf(quad[2]), fabsf(quad[3]))));
        float factor = peak > 1e-30f ? 127 * fast_reciprocal(peak) : 0;
        uint32_t scale = pack_f16(peak * (1.0f / 127), 0), bytes = 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int code = __float2int_rn(quad[i] * factor);
            bytes |= (code & 0xFFu) << 8 * i;
            quad[i] = (float)code * unpack_f16(scale).x;
        }
        if (col < size)
            *(uint32_t *)(to.numbers + col) = bytes;
        if (col < size && col % Q8_RUN == 0)
            to.scales[col / Q8_RUN] = (uint16_t)scale;
    }
}
