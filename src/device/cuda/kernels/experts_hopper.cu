// expert_tiles.cuh with wgmma. A block stays on its multiprocessor and takes one job after another,
// which is a tile and a group. Four warps gather the tokens, each into a stage of its own, and two
// warpgroups decode their weights into registers while the tensor cores have the ones before.
#include "device/cuda/kernels/expert_tiles.cuh"
#include "device/cuda/kernels/hopper.cuh"

using strip_sums = float[WIDE_TILE_TOKENS / 2];

struct tile_job {
    int number, group;
    expert_tile tile;

    MEMBER tile_job(const tile_parameters &p, int number) : number(number) {
        int index = (unsigned)number / p.groups;
        group = number - index * p.groups;
        tile = global_as<expert_tile>(p.tiles)[min(index, p.tile_count - 1)];
    }

    MEMBER tile_job next(const tile_parameters &p) const {
        return tile_job(p, number + gridDim.x);
    }
};

// The parts of x take turns in GATHERED_PARTS stages. `part` counts on from job to job.
struct gathered_part {
    const tile_parameters &p;
    unsigned part;

    MEMBER int stage() const {
        return part % GATHERED_PARTS;
    }
    MEMBER int parity() const {
        return part / GATHERED_PARTS % 2;
    }
    MEMBER uint32_t at() const {
        return shared_address(shared_memory()) + stage() * p.tile_tokens * PART_BYTES;
    }
    MEMBER uint32_t is_full() const {
        return shared_address(shared_as<tile_notes>(p.notes_at)->is_full) + 8 * stage();
    }
    MEMBER uint32_t is_free() const {
        return shared_address(shared_as<tile_notes>(p.notes_at)->is_free) + 8 * stage();
    }
};

// A job has two parts or more, so the gathering is never as many jobs ahead as there are stages.
DEVICE tile_token *tokens_of_round(const tile_parameters &p, int round) {
    return shared_as<tile_notes>(p.notes_at)->tokens[round % GATHERED_PARTS];
}

DEVICE int parts_of_job(const tile_parameters &p) {
    return (unsigned)p.operand.cols / (SLAB_VALUES / 2);
}

DEVICE void gather_part(const tile_parameters &p, const expert_tile &tile, int part, uint32_t to) {
    constexpr int AT_ONCE = WIDTH_STEP / 4;
    int piece = lane_index() % 8, offset = part * PART_BYTES + 16 * piece;
#pragma unroll 1
    for (int first = lane_index() / 8; first < tile.count; first += WIDTH_STEP) {
        const uint8_t *rows[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            rows[i] = operand_row(p, tile.first + min(first + 4 * i, tile.count - 1));
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (first + 4 * i < tile.count)
                copy_async(to + tile_piece_offset(first + 4 * i, piece), rows[i] + offset);
    }
    commit_copies();
}

DEVICE void gather_jobs(const tile_parameters &p, int stage) {
    gathered_part x = {p, (unsigned)stage};
    int part = stage, round = 0;
#pragma unroll 1
    for (tile_job job(p, blockIdx.x); job.tile.count; job = job.next(p), round++) {
#pragma unroll 1
        for (; part < parts_of_job(p); part += GATHERED_PARTS, x.part += GATHERED_PARTS) {
            mbarrier_wait(x.is_free(), x.parity() ^ 1);
            gather_part(p, job.tile, part, x.at());
#pragma unroll 1
            for (int i = lane_index(); part == 0 && i < job.tile.count; i += 32)
                tokens_of_round(p, round)[i] = token_at(p, job.tile.first + i);
            await_copies<0>();
            fence_async_shared();
            mbarrier_arrive(x.is_full());
        }
        part -= parts_of_job(p);
    }
}

// With the narrowest instruction that covers the tokens. Those past the last hold anything, which
// reaches only sums that are not stored.
template <int WIDTH = WIDTH_STEP>
DEVICE void multiply_strip(strip_sums &sums, uint32_t (&w)[4][4], uint64_t x, int tokens) {
    if constexpr (WIDTH < WIDE_TILE_TOKENS)
        if (tokens > WIDTH)
            return multiply_strip<WIDTH + WIDTH_STEP>(sums, w, x, tokens);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < 4; i++)
        wgmma<TYPE_F16>(*(float(*)[WIDTH / 2]) sums, w[i], descriptor_plus(x, 32 * i), true);
    wgmma_commit();
}

// A warp asks for its own weights, a chunk ahead, and from one job into the next.
template <value_type TYPE> struct weight_feed {
    const tile_parameters &p;
    tile_job job;
    int chunk = 0, stage = 0;

    MEMBER own_weights<TYPE> weights_of(const tile_job &j) const {
        return own_weights<TYPE>::at(p, j.tile.expert, j.group * 8 * TILE_WARPS + threadIdx.x / 4);
    }

    MEMBER void ask() {
        if (job.tile.count)
            weights_of(job).fill(stage, chunk);
        commit_copies();
        if (++chunk * CHUNK_VALUES >= p.operand.cols) {
            chunk = 0;
            job = job.next(p);
        }
        stage ^= 1;
    }

    // Returns the stage of the next chunk.
    MEMBER int take() {
        await_copies<0>();
        __syncwarp();
        ask();
        return stage;
    }
};

template <value_type TYPE>
DEVICE void store_job(const own_weights<TYPE> &w, const strip_sums (&sums)[2],
                      const tile_token *tokens, int count) {
    const row_factors factors = w.factors();
#pragma unroll
    for (int i = 0; i < WIDE_TILE_TOKENS / 4; i++) {
        if (i % 2 == 0 && 4 * i >= count)
            break;
        int at = i / 2 * 4 + i % 2, token = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
        float own[] = {sums[0][at], sums[0][at + 2], sums[1][at], sums[1][at + 2]};
        if (token < count)
            w.store(tokens[token], own, factors);
    }
}

DEVICE void release(const gathered_part &x) {
    if (lane_index() == 0)
        mbarrier_arrive(x.is_free());
}

template <value_type TYPE> DEVICE void multiply_jobs(const tile_parameters &p) {
    weight_feed<TYPE> feed = {p, tile_job(p, blockIdx.x)};
    feed.ask();
    gathered_part x = {p, 0};
    int round = 0, stage = 0;
#pragma unroll 1
    for (tile_job job(p, blockIdx.x); job.tile.count; job = job.next(p), round++) {
        const own_weights<TYPE> w = feed.weights_of(job);
        uint32_t skips = w.misalignments();
        int tokens = __shfl_sync(ALL_LANES, job.tile.count, 0);
        strip_sums sums[2] = {};
#pragma unroll 1
        for (int slab = 0; 2 * slab < parts_of_job(p); slab++) {
            if (slab % 2 == 0)
                stage = feed.take();
#pragma unroll
            for (int i = 0; i < 4; i++) {
                int part = i / 2, strip = i % 2;
                words<8> upper = w.decode(stage, skips, 2 * strip, slab, part);
                words<8> lower = w.decode(stage, skips, 2 * strip + 1, slab, part);
                uint32_t decoded[4][4];
#pragma unroll
                for (int j = 0; j < 16; j++)
                    decoded[j / 4][j % 4] = (j % 2 ? lower : upper).at[j / 2];
#pragma unroll
                for (auto &step : decoded)
                    pin_registers(step);
                if (strip == 0)
                    mbarrier_wait(x.is_full(), x.parity());
                multiply_strip(sums[strip], decoded, tile_descriptor(x.at()), tokens);
                wgmma_wait<1>();
                if (strip == 0 && (slab || part))
                    release({p, x.part - 1});
                x.part += strip;
            }
        }
        wgmma_wait<0>();
        release({p, x.part - 1});
        pin_registers(sums[0]);
        pin_registers(sums[1]);
        if (w.has_outputs())
            store_job(w, sums, tokens_of_round(p, round), tokens);
    }
}

template <value_type TYPE> DEVICE void run_jobs(const tile_parameters &p) {
    int warp = uniform_warp_index();
    if (threadIdx.x == 0) {
        for (unsigned i = 0; i < GATHERED_PARTS; i++) {
            mbarrier_init(gathered_part{p, i}.is_full(), 32);
            mbarrier_init(gathered_part{p, i}.is_free(), TILE_WARPS);
        }
        mbarrier_publish();
    }
    __syncthreads();
    allow_next_launch();
    await_inputs();
    if (warp < TILE_WARPS) {
        raise_registers<232>();
        multiply_jobs<TYPE>(p);
    } else {
        lower_registers<40>();
        gather_jobs(p, warp - TILE_WARPS);
    }
}

#define WIDE_TILES(name)                                                                           \
    KERNEL(wide_experts_##name, tile_parameters, WIDE_TILE_THREADS, 1) {                           \
        run_jobs<TYPE_##name>(p);                                                                  \
    }
FOR_COMMON_BLOCK_TYPES(WIDE_TILES)
