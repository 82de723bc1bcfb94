// Products and convolutions with wgmma. A block stays on its multiprocessor and takes one tile
// after another. One thread copies operands into a ring of stages, one warp looks up each tile's
// scales and biases, and two warpgroups multiply. The two blocks of a cluster have neighbouring
// tiles, and each loads half of the operand that they share, for both.
#include <limits.h>

#include "device/cuda/kernels/epilogue.cuh"
#include "device/cuda/kernels/hopper.cuh"

constexpr int SUMMING_WARPS = 8, STEP_PARTS = TILE_ROW_BYTES / 32;

// A tile's first pixel, and its first column in `out`.
struct tile_origin {
    int x, y, col;
};

template <int ROWS_, int COLS_> struct tiling {
    static constexpr int ROWS = ROWS_, COLS = COLS_, STRIPS = ROWS / STRIP_ROWS;
    static constexpr int OWN_STRIPS = STRIPS / SUMMING_WARPS;
    static constexpr int X_BYTES = ROWS * TILE_ROW_BYTES, W_BYTES = COLS * TILE_ROW_BYTES;
    static constexpr int STAGE_BYTES = X_BYTES + W_BYTES, STAGES = (192 << 10) / STAGE_BYTES;

    static constexpr int PIECES = (COLS + 255) / 256; // instructions side by side

    // After the stages, each warp has room for some chunks of results that are on their way out.
    static constexpr int NOTES_AT = (225 - PIECES) << 10, OUTBOXES_AT = STAGES * STAGE_BYTES;
    static constexpr int OUTBOX_BYTES = (NOTES_AT - OUTBOXES_AT) / SUMMING_WARPS / 2048 * 2048;

    struct notes {
        float2 columns[COLS];
        float rows[ROWS];
        tile_origin origin;
        uint64_t is_full[STAGES], is_free[STAGES], are_written, are_read;
    };
    static_assert(NOTES_AT + sizeof(notes) <= WGMMA_SHARED_BYTES);

    static MEMBER notes &shared_notes() {
        return *shared_as<notes>(NOTES_AT);
    }

    static MEMBER tile_origin origin_of(const wgmma_parameters &p, tile_index tile) {
        int line = (unsigned)tile.down / p.tiles_to_a_line;
        return {(tile.down - line * p.tiles_to_a_line) * (p.strip_right ? ROWS : STRIP_ROWS),
                line * STRIPS, tile.across * (is_gated(p.product.step) ? COLS / 2 : COLS)};
    }
};

template <typename T> struct ring {
    int stage = 0, parity = 0;

    MEMBER uint32_t at() const {
        return shared_address(shared_memory()) + stage * T::STAGE_BYTES;
    }
    MEMBER uint32_t is_full() const {
        return shared_address(T::shared_notes().is_full) + 8 * stage;
    }
    MEMBER uint32_t is_free() const {
        return shared_address(T::shared_notes().is_free) + 8 * stage;
    }
    MEMBER void advance() {
        if (++stage == T::STAGES) {
            stage = 0;
            parity ^= 1;
        }
    }
};

// Both blocks of a cluster take as many tiles, so the very last may lie right of the result.
DEVICE bool has_tile(const wgmma_parameters &p, int number) {
    return (number & ~1) < p.product.tiles_down * p.product.tiles_across;
}

// Half of an operand's part of a stage.
struct half_tile {
    const tensor_map *map;
    int offset, col, row, layer;
    uint64_t policy;
};

template <typename T>
DEVICE void load_summand(const wgmma_parameters &p, const wgmma_summand &s, tile_origin origin,
                         bool shares_x, ring<T> &r) {
    const window &v = p.product.step.window;
    int steps_left = p.prefetches_residual && &s == p.summands ? s.steps : INT_MAX;
#pragma unroll 1
    for (int tap = 0, tap_x = 0, tap_y = 0; tap < s.taps; tap++) {
        auto half_of = [&](bool is_x, int half) -> half_tile {
            int strips = half * T::STRIPS / 2;
            if (is_x)
                return {&s.x,
                        half * T::X_BYTES / 2,
                        0,
                        origin.x + tap_x - v.pad_left + strips * p.strip_right,
                        origin.y + tap_y - v.pad_top + strips * p.strip_down,
                        cache_policy(STAY_USUAL)};
            return {&s.w[half],
                    T::X_BYTES + half * T::W_BYTES / 2,
                    tap * s.tap_pitch,
                    origin.col + s.w_offsets[half],
                    0,
                    cache_policy(p.w_stay)};
        };
        const half_tile common = half_of(shares_x, cluster_rank());
        const half_tile own[2] = {half_of(!shares_x, 0), half_of(!shares_x, 1)};
        const int depth = s.depth, step_cols = s.step_cols;
#pragma unroll 1
        for (int col = 0; col < depth; col += step_cols, r.advance()) {
            mbarrier_wait(r.is_free(), r.parity ^ 1);
            mbarrier_arrive_expecting(r.is_full(), T::STAGE_BYTES);
            tma_multicast(3, r.at() + common.offset, common.map, r.is_full(), common.col + col,
                          common.row, common.layer, common.policy);
#pragma unroll
            for (const half_tile &h : own)
                tma_load(r.at() + h.offset, h.map, r.is_full(), h.col + col, h.row, h.layer,
                         h.policy);
            // So late that the operands do not push it out of the cache again.
            if (--steps_left >= T::STRIPS)
                continue;
#pragma unroll 1
            for (int half = 0; half < 2 - is_gated(p.product.step); half++)
                tma_prefetch(&p.residual, origin.col + half * T::COLS / 2,
                             origin.x + steps_left * p.strip_right,
                             origin.y + steps_left * p.strip_down);
        }
        tap_x = tap_x + 1 < v.size ? tap_x + 1 : 0;
        tap_y += !tap_x;
    }
}

template <typename T> DEVICE void load_tiles(const wgmma_parameters &p) {
    ring<T> r;
    for (int number = blockIdx.x; has_tile(p, number); number += gridDim.x) {
        tile_index tile = tile_at(p.product, number);
        bool shares_x = tile.down == tile_at(p.product, number ^ 1).down;
#pragma unroll 1
        for (const wgmma_summand &s : p.summands)
            load_summand(p, s, T::origin_of(p, tile), shares_x, r);
    }
    // The other block still arrives at these barriers, so this one may not end before.
#pragma unroll 1
    for (int i = 0; i < T::STAGES; i++, r.advance())
        mbarrier_wait(r.is_free(), r.parity ^ 1);
}

template <typename T> DEVICE void write_notes(const wgmma_parameters &p) {
    auto &notes = T::shared_notes();
    int parity = 1;
    for (int number = blockIdx.x; has_tile(p, number); number += gridDim.x, parity ^= 1) {
        tile_origin origin = T::origin_of(p, tile_at(p.product, number));
        mbarrier_wait(shared_address(&notes.are_read), parity);
        if (lane_index() == 0)
            notes.origin = origin;
#pragma unroll 1
        for (int i = lane_index(); p.has_factors && i < max(T::ROWS, T::COLS); i += 32) {
            bool is_up = is_gated(p.product.step) && i >= T::COLS / 2;
            int col = origin.col + i - (is_up ? T::COLS / 2 : 0);
            float2 of_column = column_factors(p.product, is_up, col);
            float of_row = row_factor(p.product.step, origin.x + i);
            if (i < T::COLS)
                notes.columns[i] = of_column;
            if (i < T::ROWS)
                notes.rows[i] = of_row;
        }
        mbarrier_arrive(shared_address(&notes.are_written));
    }
}

DEVICE void release(uint32_t is_free) {
    if (lane_index() < WGMMA_CLUSTER)
        mbarrier_arrive_in(lane_index(), is_free);
}

// `first_strip` is the warpgroup's. One step's instructions run while the next are issued.
template <value_type TYPE, typename T, typename Sum>
DEVICE void multiply(Sum (&sums)[T::OWN_STRIPS][T::COLS / 2], int first_strip, int steps,
                     ring<T> &r) {
    constexpr int PIECE_COLS = T::COLS / T::PIECES;
    uint32_t last_stage = 0;
    int i = 0;
#pragma unroll 1
    do {
        uint64_t x = tile_descriptor(r.at() + first_strip * STRIP_ROWS * TILE_ROW_BYTES);
        uint64_t w = tile_descriptor(r.at() + T::X_BYTES);
        mbarrier_wait(r.is_full(), r.parity);
        wgmma_fence();
#pragma unroll
        for (int part = 0; part < STEP_PARTS; part++)
#pragma unroll
            for (int j = 0; j < T::OWN_STRIPS * T::PIECES; j++) {
                int strip = j / T::PIECES, piece = j % T::PIECES;
                wgmma<TYPE>(*(Sum(*)[PIECE_COLS / 2])(sums[strip] + piece * PIECE_COLS / 2),
                            descriptor_plus(x, strip * 64 * TILE_ROW_BYTES + 32 * part),
                            descriptor_plus(w, piece * PIECE_COLS * TILE_ROW_BYTES + 32 * part),
                            true);
            }
        wgmma_commit();
        wgmma_wait<1>();
        if (i)
            release(last_stage);
        last_stage = r.is_free();
        r.advance();
    } while (++i < steps);
    wgmma_wait<0>();
    release(last_stage);
#pragma unroll
    for (auto &strip : sums)
        pin_registers(strip);
}

// A warp's results go out through a ring of its own, while it begins the next tile.
template <typename T> struct outbox {
    int start, used = 0;

    template <int BYTES> MEMBER int next_place() {
        tma_store_wait<T::OUTBOX_BYTES / BYTES - 1>();
        __syncwarp();
        int place = start + used;
        used = used + BYTES < T::OUTBOX_BYTES ? used + BYTES : 0;
        return place;
    }

    MEMBER int put_floats(const chunk &v) {
        int place = next_place<STRIP_ROWS * CHUNK_COLS * 4>(), lane = lane_index();
#pragma unroll
        for (int i = 0; i < CHUNK_SUMS; i += 2) {
            int offset = (lane / 4 + i / 2 % 2 * 8) * 128 + i / 4 * 32 + lane % 4 * 8;
            *shared_as<float2>(place + swizzled(offset)) = make_float2(v[i], v[i + 1]);
        }
        return place;
    }

    template <value_type TYPE> MEMBER int put_halves(const chunk &v) {
        int place = next_place<STRIP_ROWS * CHUNK_COLS * 2>(), lane = lane_index();
#pragma unroll
        for (int half = 0; half < 2; half++) {
            uint32_t words[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                words[i] = pack_pair(TYPE, v[8 * half + 2 * i], v[8 * half + 2 * i + 1]);
            int offset = lane % 16 * 64 + half * 32 + lane / 16 * 16;
            store_matrices(shared_address(shared_memory()) + place + swizzled<64>(offset), words);
        }
        return place;
    }

    MEMBER void send(const wgmma_parameters &p, value_type type, const chunk &v, int col, int x,
                     int y) {
        int place = type == TYPE_BF16  ? put_halves<TYPE_BF16>(v)
                    : type == TYPE_F16 ? put_halves<TYPE_F16>(v)
                                       : put_floats(v);
        fence_async_shared();
        __syncwarp();
        if (elect_one()) {
            tma_store(&p.out, shared_address(shared_memory()) + place, col, x, y);
            tma_store_commit();
        }
    }
};

// Chunks right of the result read its last one again, so that all loads can be under way at once.
template <value_type TYPE, int N>
DEVICE void add_residual(const matrix &m, const int (&rows)[2], int col, float (&sums)[N]) {
    using pair = std::conditional_t<TYPE == TYPE_F32, float2, uint32_t>;
    const pair *starts[2] = {row_at<pair>(m, max(rows[0], 0)) + lane_index() % 4,
                             row_at<pair>(m, max(rows[1], 0)) + lane_index() % 4};
#pragma unroll
    for (int i = 0; i < N; i += 2) {
        unsigned chunk_col = min(col + i / CHUNK_SUMS * CHUNK_COLS, m.cols - CHUNK_COLS);
        pair loaded = (starts[i / 2 % 2] + chunk_col / 2)[i % CHUNK_SUMS / 4 * 4];
        float2 v;
        if constexpr (TYPE == TYPE_F32)
            v = loaded;
        else
            v = unpack_bf16(loaded);
        sums[i] += v.x;
        sums[i + 1] += v.y;
    }
}

// What finish_strips does, for the steps that take nearly all of a model's time. Its branches would
// take a tenth as long as the sums, and nothing else runs meanwhile.
template <typename T>
DEVICE void finish_usual_strip(const wgmma_parameters &p, float (&sums)[T::COLS / 2], int col,
                               int x, int y, outbox<T> &box) {
    constexpr int N = T::COLS / 2, CHUNKS = N / CHUNK_SUMS;
    const product_step &s = p.product.step;
    int cols = s.out.cols - col, row = lane_index() / 4;
    const int rows[2] = {out_row_of(s.window, y, x + row), out_row_of(s.window, y, x + row + 8)};
    auto send_all = [&](value_type type, int chunks) {
#pragma unroll
        for (int i = 0; i < CHUNKS; i++) {
            if (i >= chunks || i * CHUNK_COLS >= cols)
                break;
            box.send(p, type, *(const chunk *)&sums[i * CHUNK_SUMS], col + i * CHUNK_COLS, x, y);
        }
    };
    if (CHUNKS % 2 == 0 && is_gated(s)) {
#pragma unroll
        for (int i = 0; i < N / 2; i++)
            sums[i] = silu(sums[i]) * sums[N / 2 + i];
        send_all(TYPE_BF16, CHUNKS / 2);
    } else if (s.out.type == TYPE_F32) {
        if (s.residual.rows)
            add_residual<TYPE_F32>(s.residual, rows, col, sums);
        send_all(TYPE_F32, CHUNKS);
    } else {
        if (s.residual.rows)
            add_residual<TYPE_BF16>(s.residual, rows, col, sums);
        send_all(TYPE_BF16, CHUNKS);
    }
}

template <value_type TYPE, typename T> DEVICE void sum_tiles(const wgmma_parameters &p, int warp) {
    auto &notes = T::shared_notes();
    // A warpgroup's instruction covers four strips, one for each warp.
    int first_strip = warp / 4 * 4 * T::OWN_STRIPS, own_strip = first_strip + warp % 4, parity = 0;
    ring<T> r;
    outbox<T> box = {T::OUTBOXES_AT + warp * T::OUTBOX_BYTES};
    for (int number = blockIdx.x; has_tile(p, number); number += gridDim.x, parity ^= 1) {
        sum_type<TYPE> raw[T::OWN_STRIPS][T::COLS / 2] = {};
        float sums[T::OWN_STRIPS][T::COLS / 2];
        multiply<TYPE>(raw, first_strip, p.summands[0].steps, r);

        mbarrier_wait(shared_address(&notes.are_written), parity);
        tile_origin origin = notes.origin;
#pragma unroll
        for (int j = 0; j < T::OWN_STRIPS; j++) {
            if (TYPE != TYPE_BF16 || p.has_factors)
                scale_strip(sums[j], raw[j], notes.rows + (own_strip + 4 * j) * STRIP_ROWS,
                            notes.columns);
            else
                memcpy(sums[j], raw[j], sizeof sums[j]);
            pin_registers(sums[j]);
        }
        mbarrier_arrive(shared_address(&notes.are_read));
        if (int steps = p.summands[1].steps + p.summands[2].steps)
            multiply<TYPE_BF16>(sums, first_strip, steps, r);

        auto x_of = [&](int j) { return origin.x + (own_strip + 4 * j) * p.strip_right; };
        auto y_of = [&](int j) { return origin.y + (own_strip + 4 * j) * p.strip_down; };
        if (p.is_usual) {
#pragma unroll
            for (int j = 0; j < T::OWN_STRIPS; j++)
                finish_usual_strip(p, sums[j], origin.col, x_of(j), y_of(j), box);
            continue;
        }
        finish_strips(
            p.product.step, sums, origin.col,
            [&](int j, int row) {
                return out_row_of(p.product.step.window, y_of(j), x_of(j) + row);
            },
            [&](int j, const chunk_place &at, const chunk &v) {
                box.send(p, p.product.step.out.type, v, at.col, x_of(j), y_of(j));
            });
    }
    tma_store_wait<0>();
}

template <value_type TYPE, typename T> DEVICE void run_tiles(const wgmma_parameters &p) {
    auto &notes = T::shared_notes();
    int warp = uniform_warp_index();
    if (warp == 0 && elect_one()) {
        for (int i = 0; i < T::STAGES; i++) {
            mbarrier_init(shared_address(&notes.is_full[i]), 1);
            mbarrier_init(shared_address(&notes.is_free[i]), WGMMA_CLUSTER * SUMMING_WARPS);
        }
        mbarrier_init(shared_address(&notes.are_written), 32);
        mbarrier_init(shared_address(&notes.are_read), 32 * SUMMING_WARPS);
        mbarrier_publish();
    } else if (warp == 1 && elect_one()) {
        tma_prefetch_map(&p.summands[0].x);
        tma_prefetch_map(&p.summands[0].w[0]);
        tma_prefetch_map(&p.summands[0].w[1]);
        tma_prefetch_map(&p.out);
    }
    cluster_sync();
    allow_next_launch();
    await_inputs();
    if (warp < SUMMING_WARPS) {
        raise_registers<232>();
        sum_tiles<TYPE, T>(p, warp);
    } else {
        lower_registers<40>();
        if (warp == SUMMING_WARPS + 1)
            write_notes<T>(p);
        else if (warp == SUMMING_WARPS && elect_one())
            load_tiles<T>(p);
    }
}

#define WGMMA_KERNEL(name, type, rows, cols)                                                       \
    KERNEL(wgmma_##name##_##rows##x##cols, wgmma_parameters, WGMMA_THREADS, 1) {                   \
        run_tiles<type, tiling<rows, cols>>(p);                                                    \
    }

#define WGMMA_KERNELS(name, type)                                                                  \
    WGMMA_KERNEL(name, type, 128, 288)                                                             \
    WGMMA_KERNEL(name, type, 128, 256)                                                             \
    WGMMA_KERNEL(name, type, 128, 192)                                                             \
    WGMMA_KERNEL(name, type, 128, 128)

WGMMA_KERNELS(fp8, TYPE_F8_E4M3)
WGMMA_KERNELS(i8, TYPE_I8)
WGMMA_KERNELS(bf16, TYPE_BF16)
WGMMA_KERNEL(bf16, TYPE_BF16, 128, 320)
WGMMA_KERNEL(bf16, TYPE_BF16, 256, 128)
WGMMA_KERNEL(bf16, TYPE_BF16, 128, 64)
