// Runs kernels on the CPU, with a fiber for each thread. This is what the twins in ptx/ build on.
//
// A thread runs until it must wait, so one that lacks a barrier sees stale or poisoned memory in
// one order of the threads or another. The blocks of a cluster run together, and no others do.
#pragma once

#include <cstddef>
#include <cstdint>

// Every load and store of a kernel is checked, but for those of functions that say this.
#define UNCHECKED __attribute__((no_sanitize("thread", "alignment")))

namespace emulator {

struct position {
    unsigned x, y, z;
};

struct coordinates {
    position thread, block, threads, blocks;
};
__attribute__((const)) const coordinates *here();

// What KERNEL exports.
struct entry {
    void (*run)(const void *parameters);
    size_t parameter_bytes;
    int most_threads;
};

// Ends the process with a message that names the kernel, the block and the thread.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char *format, ...);

// Waits for the `size` threads (32 or 128) of this thread's warp or warpgroup, which must all come
// with the same `work`. It then runs once, on each thread's `mine` in their order.
void together(int size, void *mine, void (*work)(void *const *all), uint32_t lanes = 0xffffffff);

uint64_t exchange(uint32_t lanes, uint64_t mine, int source_lane);
uint32_t reduce(uint32_t lanes, uint32_t mine, uint32_t (*combine)(uint32_t, uint32_t));

// The instructions of ptx/core.cuh that several threads or a later moment take part in.
enum operand { F16, BF16, TF32, I8 };
void multiply(operand type, void *sums, const uint32_t *a, uint32_t b0, uint32_t b1);
void load_matrices(uint32_t *m, int count, bool is_transposed, uint32_t shared);
void copy_async(uint32_t shared, const void *global, int bytes, int inside_bytes);
void commit_copies();
void await_copies(int pending);

// Lets others run until `is_ready`. If no thread can go on, the fault names `what`.
void wait_until(bool (*is_ready)(void *context), void *context, const char *what);

// When no thread can go on, the oldest of these runs: work that ends as late as it may.
void when_stuck(void (*work)(void *context), void *context);

// Checked pointers. A shared address names its block of the cluster in its high byte, as
// shared_address() gives it, so it may be used by any thread or by when_stuck.
uint8_t *shared_at(uint32_t address, size_t bytes, size_t alignment);
uint32_t in_block(uint32_t address, int rank);
uint8_t *global_at(uint64_t address, size_t bytes, size_t alignment, bool is_written);

__attribute__((const)) uint8_t *shared_memory();
__attribute__((const)) uint32_t shared_address(const void *in_shared);
// Counts as this thread's in the search for races, which does not see through shared_at.
void note_shared(uint32_t address, size_t bytes, bool is_written);

// What a thread has written is seen by wgmma and tensor copies only after that thread's fence.
void fence_async_shared();
void require_fenced(uint32_t address, size_t bytes);
void forget_writes(uint32_t address, size_t bytes);

void check_atomic(const void *place, size_t bytes);
void await_inputs();
void allow_next_launch();

// `threads` is 0 for all that have not ended, which must then come from the same `line`. Returns
// how many of them voted.
int barrier(int id, int threads, bool waits, int line = 0, bool vote = false);

int cluster_rank();
int cluster_size();
void cluster_arrive();
void cluster_wait();

// An object of a twin's own, made at first use and deleted when the cluster has ended. Its
// destructor may call fault().
enum scope { OF_THREAD, OF_BLOCK, OF_CLUSTER };
void *state(scope owner, void *(*make)(), void (*destroy)(void *));
template <typename T> T &state(scope owner) {
    return *(T *)state(
        owner, []() -> void * { return new T(); }, [](void *made) { delete (T *)made; });
}

// What the stand-in for cuTensorMapEncodeTiled puts in a tensor_map, after checking its rules.
struct tensor_description {
    uint64_t magic, at;
    uint64_t strides[5]; // in bytes, with the element's size first
    uint32_t sizes[5];
    uint16_t box[5];
    uint8_t element_strides[5], rank, swizzle_bytes;
};
constexpr uint64_t TENSOR_MAGIC = 0x70616d726f736e65;

} // namespace emulator
