// Hopper's copies of boxes, and their barriers. A load spoils its place at once and arrives only
// when no thread can go on, and a store reads its bytes only when it is waited for, so a missing
// wait shows.
#include <cstring>
#include <vector>

#include "hopper.h"

namespace emulator {
namespace {

struct mbarrier {
    int32_t bytes;
    uint16_t awaited, arrivals : 15, parity : 1;
};

mbarrier *barrier_at(uint32_t address) {
    return (mbarrier *)shared_at(address, 8, 8);
}

struct box {
    tensor_description tensor;
    uint32_t shared, barrier;
    int origin[3], group;

    int count(int dimension) const {
        return tensor.box[dimension];
    }
    int bytes() const {
        return count(0) * count(1) * count(2) * (int)tensor.strides[0];
    }
};

box box_at(const void *map, uint32_t shared, int col, int row, int layer) {
    box b = {{}, shared, 0, {col, row, layer}, 0};
    memcpy(&b.tensor, map, sizeof b.tensor);
    const auto &t = b.tensor;
    int row_bytes = b.count(0) * (int)t.strides[0];
    if (t.magic != TENSOR_MAGIC || t.rank != 3 || (uintptr_t)map % 64)
        fault("a copy's tensor map is not one of three dimensions on 64 bytes");
    if (t.element_strides[1] > 1 || t.element_strides[2] > 1 ||
        (t.swizzle_bytes && t.swizzle_bytes != row_bytes))
        fault("only dense boxes that are as wide as their swizzle are emulated");
    if (col * (int)t.strides[0] % 16)
        fault("a box does not start on 16 bytes");
    shared_at(shared, b.bytes(), 128);
    // A kernel must have awaited its inputs by now, though the bytes move later.
    global_at(t.at, 1, 16, false);
    return b;
}

void copy(const box &b, bool is_store) {
    const auto &t = b.tensor;
    uint32_t at = b.shared;
    for (int64_t z = b.origin[2]; z < b.origin[2] + b.count(2); z++)
        for (int64_t y = b.origin[1]; y < b.origin[1] + b.count(1); y++) {
            int64_t size = t.strides[0], first = b.origin[0] * size;
            bool has_row = y >= 0 && y < t.sizes[1] && z >= 0 && z < t.sizes[2];
            for (int64_t x = first; x < first + b.count(0) * size; x += 16, at += 16) {
                uint8_t *shared = shared_at(swizzle(at, t.swizzle_bytes), 16, 16);
                int64_t left = has_row && x >= 0 ? t.sizes[0] * size - x : 0;
                size_t inside = left < 0 ? 0 : left < 16 ? left : 16;
                if (!is_store)
                    memset(shared, 0, 16);
                if (!inside)
                    continue;
                uint8_t *global =
                    global_at(t.at + z * t.strides[2] + y * t.strides[1] + x, inside, 16, is_store);
                memcpy(is_store ? global : shared, is_store ? shared : global, inside);
            }
        }
}

struct stores {
    std::vector<box> pending;
    int groups = 0;
    ~stores() {
        if (!pending.empty())
            fault("a block ends while a store may still read its shared memory");
    }
};

stores &own_stores() {
    return state<stores>(OF_THREAD);
}

} // namespace

void mbarrier_init(uint32_t barrier, int arrivals) {
    *barrier_at(barrier) = {0, (uint16_t)arrivals, (uint16_t)arrivals, 0};
}

void mbarrier_count(uint32_t address, int arrivals, int bytes) {
    mbarrier *b = barrier_at(address);
    if (b->awaited < arrivals)
        fault("an mbarrier has more arrivals than it awaits");
    b->awaited -= arrivals;
    b->bytes += bytes;
    if (!b->awaited && !b->bytes) {
        b->awaited = b->arrivals;
        b->parity ^= 1;
    }
}

void mbarrier_wait(uint32_t barrier, int parity) {
    struct phase {
        const mbarrier *barrier;
        int parity;
    } wanted = {barrier_at(barrier), parity};
    if (parity >> 1)
        fault("a parity of %d", parity);
    auto has_ended = [](void *p) { return ((phase *)p)->barrier->parity != ((phase *)p)->parity; };
    wait_until(has_ended, &wanted, "an mbarrier");
}

void tma_load(uint32_t to, const void *map, uint32_t barrier, int col, int row, int layer) {
    box b = box_at(map, to, col, row, layer);
    b.barrier = barrier;
    memset(shared_at(b.shared, b.bytes(), 16), 0xFF, b.bytes());
    forget_writes(b.shared, b.bytes());
    auto land = [](void *context) {
        box *arrived = (box *)context;
        copy(*arrived, false);
        mbarrier_count(arrived->barrier, 0, -arrived->bytes());
        delete arrived;
    };
    when_stuck(land, new box(b));
}

void tma_store(const void *map, uint32_t from, int col, int row, int layer) {
    if (col < 0 || row < 0 || layer < 0)
        fault("a stored box starts before its tensor");
    stores &own = own_stores();
    own.pending.push_back(box_at(map, from, col, row, layer));
    own.pending.back().group = own.groups;
    require_fenced(from, own.pending.back().bytes());
}

void tma_store_commit() {
    own_stores().groups++;
}

void await_stores(int pending) {
    stores &own = own_stores();
    while (!own.pending.empty() && own.pending[0].group < own.groups - pending) {
        copy(own.pending[0], true);
        own.pending.erase(own.pending.begin());
    }
}

void store_matrices(uint32_t row_at, const uint32_t (&m)[4]) {
    struct share {
        uint32_t row_at;
        const uint32_t *words;
    } mine = {row_at, m};
    together(32, &mine, [](void *const *all) {
        for (int row = 0; row < 32; row++) {
            note_shared(((share *)all[row])->row_at, 16, true);
            auto *to = (uint32_t *)shared_at(((share *)all[row])->row_at, 16, 16);
            for (int i = 0; i < 4; i++)
                to[i] = ((share *)all[row % 8 * 4 + i])->words[row / 8];
        }
    });
}

} // namespace emulator
