// Global and shared memory, and the checks of each access. Kernels are compiled as for the thread
// and alignment sanitizers, whose calls come here instead.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "machine.h"

namespace emulator {

void *map_untouched(size_t bytes) {
    void *made = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (made == MAP_FAILED)
        fault("no room for %zu bytes of addresses", bytes);
    return made;
}

namespace {

// An allocation starts a slot, and an empty one follows it. No address is used twice.
constexpr uint64_t GLOBAL_BYTES = 1ull << 38, SLOT_BYTES = 1 << 16, GRAIN = 16;

struct slot {
    uint64_t end; // of its allocation, or 0
    bool is_pinned, is_first;
};

const auto global = (uint64_t)map_untouched(GLOBAL_BYTES);
const auto slots = (slot *)map_untouched(GLOBAL_BYTES / SLOT_BYTES * sizeof(slot));
const auto last_writers = (uint32_t *)map_untouched(GLOBAL_BYTES / GRAIN * sizeof(uint32_t));
uint64_t allocated = SLOT_BYTES;

// As on sm_90, the first KiB of a block's shared memory is the system's.
constexpr uint32_t BLOCK_BYTES = 1 << 24, SHARED_BYTES = MOST_IN_CLUSTER * BLOCK_BYTES;
constexpr uint32_t SHARED_START = 1024;

// Twins see the same bytes at other addresses, which are not checked again.
const auto shared = (uint8_t *)mmap(nullptr, SHARED_BYTES, PROT_READ | PROT_WRITE,
                                    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
const auto shared_for_twins = (uint8_t *)mremap(shared, 0, SHARED_BYTES, MREMAP_MAYMOVE);

struct touch {
    uint64_t moment : 48, thread : 12, bytes : 4;
};

struct word_history {
    touch write, read;
};

const auto histories = (word_history *)map_untouched(SHARED_BYTES / 4 * sizeof(word_history));

const char *verb(bool is_written) {
    return is_written ? "writes" : "reads";
}

void check_global(uint64_t address, size_t bytes, bool is_written) {
    uint64_t offset = address - global;
    if (offset >= GLOBAL_BYTES || address + bytes > slots[offset / SLOT_BYTES].end)
        fault("it %s %zu bytes at %#lx, outside any buffer", verb(is_written), bytes, address);
    bool is_early = current && !current->home->has_awaited;
    if (is_early && is_written)
        fault("it writes global memory before await_inputs()");
    for (uint64_t i = offset / GRAIN; (is_written || is_early) && i * GRAIN < offset + bytes; i++)
        if (is_written)
            last_writers[i] = running->number;
        else if (last_writers[i] >= running->overlaps_from && last_writers[i] != running->number)
            fault("before await_inputs(), it reads what a kernel that may still run writes");
}

void check_shared(uint32_t address, size_t bytes, const char *doing) {
    int64_t offset = (int64_t)(address % BLOCK_BYTES) - SHARED_START;
    if (offset < 0 || offset + (int64_t)bytes > running->shared_bytes ||
        (int)(address / BLOCK_BYTES) >= running->cluster)
        fault("it %s %zu bytes at %ld of its %d bytes of shared memory", doing, bytes, offset,
              running->shared_bytes);
}

void check_race(touch earlier, unsigned bytes, uint32_t address, bool is_written,
                bool was_written) {
    unsigned thread = current->at.thread.x;
    uint64_t seen = earlier.thread / 32 == thread / 32 ? current->seen_in_warp : current->seen;
    if (earlier.moment >= seen && earlier.bytes & bytes && earlier.thread != thread)
        fault("it %s byte %u of shared memory, which thread %u %s with no barrier between",
              verb(is_written), address % BLOCK_BYTES - SHARED_START, (unsigned)earlier.thread,
              verb(was_written));
}

inline void check(const void *place, size_t bytes, bool is_written) {
    if ((uint64_t)place - global < GLOBAL_BYTES)
        check_global((uint64_t)place, bytes, is_written);
    else if (uint64_t offset = (uint64_t)place - (uint64_t)shared; offset < SHARED_BYTES)
        note_shared((uint32_t)offset, bytes, is_written);
    else if ((uint64_t)place < 1 << 22)
        fault("it %s the address %p", verb(is_written), place);
}

} // namespace

uint64_t memory_allocate(size_t bytes, bool is_pinned) {
    uint64_t start = allocated, count = (bytes + SLOT_BYTES - 1) / SLOT_BYTES;
    allocated += (count + 1) * SLOT_BYTES;
    if (allocated > GLOBAL_BYTES)
        fault("all addresses have been used");
    for (uint64_t i = 0; i < count; i++)
        slots[start / SLOT_BYTES + i] = {global + start + bytes, is_pinned, i == 0};
    if (!is_pinned)
        memset((void *)(global + start), 0xFF, std::min<size_t>(bytes, 64 << 20));
    return global + start;
}

size_t memory_free(uint64_t address, bool is_pinned) {
    uint64_t start = address - global;
    if (!memory_holds(address, 1, is_pinned) || start % SLOT_BYTES ||
        !slots[start / SLOT_BYTES].is_first)
        fault("%#lx is freed, and is no such allocation", address);
    size_t bytes = slots[start / SLOT_BYTES].end - address;
    std::fill_n(slots + start / SLOT_BYTES, (bytes + SLOT_BYTES - 1) / SLOT_BYTES, slot{});
    madvise((void *)address, bytes, MADV_DONTNEED);
    madvise(last_writers + start / GRAIN, bytes / GRAIN * sizeof(uint32_t), MADV_DONTNEED);
    return bytes;
}

bool memory_holds(uint64_t address, size_t bytes, bool is_pinned) {
    uint64_t offset = address - global;
    return offset < GLOBAL_BYTES && address + bytes <= slots[offset / SLOT_BYTES].end &&
           slots[offset / SLOT_BYTES].is_pinned == is_pinned;
}

void spoil_shared(int rank) {
    memset(shared + rank * BLOCK_BYTES + SHARED_START, 0xFF, running->shared_bytes);
}

uint8_t *shared_memory() {
    return shared + current->home->rank * BLOCK_BYTES + SHARED_START;
}

uint32_t shared_address(const void *in_shared) {
    return (uint32_t)((const uint8_t *)in_shared - shared);
}

// Two writes of one place are let pass, since they are often of the same value.
void note_shared(uint32_t address, size_t bytes, bool is_written) {
    check_shared(address, bytes, verb(is_written));
    if (!current || (int)(address / BLOCK_BYTES) != current->home->rank)
        return;
    for (uint32_t at = address, end = address + (uint32_t)bytes; at < end; at = (at | 3) + 1) {
        unsigned mask = (15u << at % 4) & (15u >> std::max<int>((at | 3) + 1 - end, 0));
        word_history &h = histories[at / 4];
        check_race(is_written ? h.read : h.write, mask, at, is_written, !is_written);
        (is_written ? h.write : h.read) = {moment, current->at.thread.x, mask};
    }
}

uint8_t *shared_at(uint32_t address, size_t bytes, size_t alignment) {
    check_shared(address, bytes, "uses");
    if (address % alignment)
        fault("the shared address %#x is not a multiple of %zu", address, alignment);
    return shared_for_twins + address;
}

uint8_t *global_at(uint64_t address, size_t bytes, size_t alignment, bool is_written) {
    check_global(address, bytes, is_written);
    if (address % alignment)
        fault("the address %#lx is not a multiple of %zu", address, alignment);
    return (uint8_t *)address;
}

void fence_async_shared() {
    current->fenced_at = ++moment;
}

void require_fenced(uint32_t address, size_t bytes) {
    const block &b = *current->home;
    for (uint32_t at = address; at < address + bytes; at += 4)
        if (touch write = histories[at / 4].write;
            write.moment >= b.started_at && write.moment >= b.fibers[write.thread].fenced_at)
            fault("wgmma or a copy reads byte %u of shared memory, which thread %u has written "
                  "with no fence_async_shared() after it",
                  at % BLOCK_BYTES - SHARED_START, (unsigned)write.thread);
}

void forget_writes(uint32_t address, size_t bytes) {
    std::fill_n(histories + address / 4, bytes / 4, word_history{});
}

void check_atomic(const void *place, size_t bytes) {
    if ((uint64_t)place - (uint64_t)shared < SHARED_BYTES)
        shared_at(shared_address(place), bytes, bytes);
    else
        global_at((uint64_t)place, bytes, bytes, true);
}

void await_inputs() {
    current->home->has_awaited = true;
}

void allow_next_launch() {
    current->home->has_allowed_early |= !current->home->has_awaited;
}

extern "C" {

#define DEFINE_ACCESSES(kind, bytes)                                                               \
    void __tsan_##kind##read##bytes(const void *place) {                                           \
        check(place, bytes, false);                                                                \
    }                                                                                              \
    void __tsan_##kind##write##bytes(const void *place) {                                          \
        check(place, bytes, true);                                                                 \
    }
DEFINE_ACCESSES(, 1)
DEFINE_ACCESSES(, 2)
DEFINE_ACCESSES(, 4)
DEFINE_ACCESSES(, 8)
DEFINE_ACCESSES(, 16)

void __tsan_read_range(const void *place, size_t bytes) {
    check(place, bytes, false);
}

void __tsan_write_range(const void *place, size_t bytes) {
    check(place, bytes, true);
}

void __tsan_init() {
}

void __tsan_vptr_update(void *, void *) {
}

struct source_line {
    const char *file;
    uint32_t line;
};

void __ubsan_handle_type_mismatch_v1_abort(const source_line *where, const void *place) {
    fault("%s:%u: %p is misaligned", where->file, where->line, place);
}
}

} // namespace emulator
