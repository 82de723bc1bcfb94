// The twin of ptx/hopper.cuh. A load spoils its place at once and arrives only when no thread can
// go on, and a store reads its bytes only when it is waited for, so a missing wait shows.
#pragma once

#include "device/cuda/kernels/common.cuh"
#include "ptx/wgmma.cuh"

namespace hopper_twin {

struct mbarrier {
    int32_t bytes;
    uint16_t awaited, arrivals : 15, parity : 1;
};

inline mbarrier *barrier_at(uint32_t address) {
    return (mbarrier *)emulator::shared_at(address, 8, 8);
}

inline void count(uint32_t address, int arrivals, int bytes) {
    mbarrier *b = barrier_at(address);
    if (b->awaited < arrivals)
        emulator::fault("an mbarrier has more arrivals than it awaits");
    b->awaited -= arrivals;
    b->bytes += bytes;
    if (!b->awaited && !b->bytes) {
        b->awaited = b->arrivals;
        b->parity ^= 1;
    }
}

struct box {
    emulator::tensor_description tensor;
    uint32_t shared, barrier;
    int origin[3], group;

    int count(int dimension) const {
        return tensor.box[dimension];
    }
    int bytes() const {
        return count(0) * count(1) * count(2) * (int)tensor.strides[0];
    }
};

inline box box_at(const tensor_map *map, uint32_t shared, int col, int row, int layer) {
    box b = {{}, shared, 0, {col, row, layer}, 0};
    memcpy(&b.tensor, map, sizeof b.tensor);
    const auto &t = b.tensor;
    int row_bytes = b.count(0) * (int)t.strides[0];
    if (t.magic != emulator::TENSOR_MAGIC || t.rank != 3 || (uintptr_t)map % 64)
        emulator::fault("a copy's tensor map is not one of three dimensions on 64 bytes");
    if (t.element_strides[1] > 1 || t.element_strides[2] > 1 ||
        (t.swizzle_bytes && t.swizzle_bytes != row_bytes))
        emulator::fault("only dense boxes that are as wide as their swizzle are emulated");
    if (col * (int)t.strides[0] % 16)
        emulator::fault("a box does not start on 16 bytes");
    emulator::shared_at(shared, b.bytes(), 128);
    return b;
}

inline void copy(const box &b, bool is_store) {
    const auto &t = b.tensor;
    uint32_t at = b.shared;
    for (int64_t z = b.origin[2]; z < b.origin[2] + b.count(2); z++)
        for (int64_t y = b.origin[1]; y < b.origin[1] + b.count(1); y++) {
            int64_t size = t.strides[0], first = b.origin[0] * size;
            bool has_row = y >= 0 && y < t.sizes[1] && z >= 0 && z < t.sizes[2];
            for (int64_t x = first; x < first + b.count(0) * size; x += 16, at += 16) {
                uint8_t *shared = emulator::shared_at(swizzle(at, t.swizzle_bytes), 16, 16);
                int64_t left = has_row && x >= 0 ? t.sizes[0] * size - x : 0;
                size_t inside = left < 0 ? 0 : left < 16 ? left : 16;
                if (!is_store)
                    memset(shared, 0, 16);
                if (!inside)
                    continue;
                uint8_t *global = emulator::global_at(
                    t.at + z * t.strides[2] + y * t.strides[1] + x, inside, 16, is_store);
                memcpy(is_store ? global : shared, is_store ? shared : global, inside);
            }
        }
}

inline void start_load(box b, uint32_t barrier) {
    b.barrier = barrier;
    memset(emulator::shared_at(b.shared, b.bytes(), 16), 0xFF, b.bytes());
    auto land = [](void *context) {
        box *arrived = (box *)context;
        copy(*arrived, false);
        count(arrived->barrier, 0, -arrived->bytes());
        delete arrived;
    };
    emulator::when_stuck(land, new box(b));
}

struct stores {
    std::vector<box> pending;
    int groups = 0;
    ~stores() {
        if (!pending.empty())
            emulator::fault("a block ends while a store may still read its shared memory");
    }
};

inline stores &own_stores() {
    return emulator::state<stores>(emulator::OF_THREAD);
}

} // namespace hopper_twin

template <typename T, int N> DEVICE void pin_registers(T (&)[N]) {
}

template <int COUNT> DEVICE void lower_registers() {
    static_assert(COUNT % 8 == 0 && COUNT >= 24 && COUNT <= 256);
    emulator::together(128, nullptr, [](void *const *) {});
}

template <int COUNT> DEVICE void raise_registers() {
    lower_registers<COUNT>();
}

DEVICE bool elect_one() {
    __syncwarp();
    return lane_index() == 0;
}

DEVICE int cluster_rank() {
    return emulator::cluster_rank();
}

DEVICE void cluster_sync() {
    emulator::cluster_arrive();
    emulator::cluster_wait();
}

DEVICE void mbarrier_init(uint32_t barrier, int arrivals) {
    *hopper_twin::barrier_at(barrier) = {0, (uint16_t)arrivals, (uint16_t)arrivals, 0};
}

DEVICE void mbarrier_publish() {
}

DEVICE void mbarrier_arrive(uint32_t barrier) {
    hopper_twin::count(barrier, 1, 0);
}

DEVICE void mbarrier_arrive_in(int rank, uint32_t barrier) {
    mbarrier_arrive(emulator::in_block(barrier, rank));
}

DEVICE void mbarrier_arrive_expecting(uint32_t barrier, int bytes) {
    hopper_twin::count(barrier, 1, bytes);
}

DEVICE void mbarrier_wait(uint32_t barrier, int parity) {
    struct phase {
        const hopper_twin::mbarrier *barrier;
        int parity;
    } wanted = {hopper_twin::barrier_at(barrier), parity};
    if (parity >> 1)
        emulator::fault("a parity of %d", parity);
    auto has_ended = [](void *p) { return ((phase *)p)->barrier->parity != ((phase *)p)->parity; };
    emulator::wait_until(has_ended, &wanted, "an mbarrier");
}

DEVICE void fence_async_shared() {
}

DEVICE void tma_prefetch_map(const tensor_map *) {
}

DEVICE void tma_load(uint32_t to, const tensor_map *map, uint32_t barrier, int col, int row,
                     int layer = 0) {
    hopper_twin::start_load(hopper_twin::box_at(map, to, col, row, layer), barrier);
}

DEVICE void tma_multicast(uint16_t ranks, uint32_t to, const tensor_map *map, uint32_t barrier,
                          int col, int row, int layer = 0) {
    for (int rank = 0; ranks >> rank; rank++)
        if (ranks >> rank & 1)
            tma_load(emulator::in_block(to, rank), map, emulator::in_block(barrier, rank), col, row,
                     layer);
}

DEVICE void bulk_load(uint32_t to, const void *from, int bytes, uint32_t barrier) {
    if (bytes % 16)
        emulator::fault("a bulk copy of %d bytes", bytes);
    uint16_t pieces = (uint16_t)(bytes / 16);
    emulator::tensor_description run = {
        0, (uint64_t)from, {16}, {pieces, 1, 1}, {pieces, 1, 1}, {}, 3, 0};
    hopper_twin::start_load({run, to, 0, {}, 0}, barrier);
}

DEVICE void bulk_prefetch(const void *from, int bytes) {
    if (bytes % 16 || bytes <= 0)
        emulator::fault("a bulk prefetch of %d bytes", bytes);
    emulator::global_at((uint64_t)from, bytes, 16, false);
}

DEVICE void tma_store(const tensor_map *map, uint32_t from, int col, int row, int layer = 0) {
    if (col < 0 || row < 0 || layer < 0)
        emulator::fault("a stored box starts before its tensor");
    hopper_twin::stores &own = hopper_twin::own_stores();
    own.pending.push_back(hopper_twin::box_at(map, from, col, row, layer));
    own.pending.back().group = own.groups;
}

DEVICE void tma_store_commit() {
    hopper_twin::own_stores().groups++;
}

template <int PENDING> DEVICE void tma_store_wait() {
    hopper_twin::stores &own = hopper_twin::own_stores();
    while (!own.pending.empty() && own.pending[0].group < own.groups - PENDING) {
        hopper_twin::copy(own.pending[0], true);
        own.pending.erase(own.pending.begin());
    }
}

DEVICE void store_matrices(uint32_t row_at, const uint32_t (&m)[4]) {
    struct share {
        uint32_t row_at;
        const uint32_t *words;
    } mine = {row_at, m};
    emulator::together(32, &mine, [](void *const *all) {
        for (int row = 0; row < 32; row++) {
            auto *to = (uint32_t *)emulator::shared_at(((share *)all[row])->row_at, 16, 16);
            for (int i = 0; i < 4; i++)
                to[i] = ((share *)all[row % 8 * 4 + i])->words[row / 8];
        }
    });
}
