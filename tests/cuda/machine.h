// The inside of the emulator.
#pragma once

#include <vector>

#include "emulator.h"

namespace emulator {

enum { MOST_THREADS = 1024, MOST_IN_CLUSTER = 8 };

struct twin_state {
    void *(*make)();
    void (*destroy)(void *);
    void *made;
};

struct async_copy {
    uint32_t shared;
    const uint8_t *global;
    int bytes, inside_bytes, group;
};

struct block;

struct fiber {
    coordinates at;
    block *home;
    void *stack_pointer;
    const char *waits_for; // NULL while it can run
    bool has_ended;
    // What others did before these moments cannot race with it: anyone, and its own warp.
    uint64_t seen, seen_in_warp;
    uint64_t fenced_at;
    int votes, cluster_phase, copy_groups;
    std::vector<async_copy> copies;
    std::vector<twin_state> states;
};

struct meeting {
    int first, size, arrived;
    uint32_t lanes;
    void (*work)(void *const *);
    void *all[128];
};

struct named_barrier {
    int arrived, threads, line, votes;
    std::vector<fiber *> waiting;
};

struct block {
    int rank, alive;
    bool has_awaited, has_allowed_early; // the next launch, before it had awaited
    uint64_t started_at;
    fiber *fibers;
    named_barrier barriers[16];
    std::vector<meeting> meetings;
    std::vector<twin_state> states;
};

struct launch_order {
    const char *name;
    const entry *code;
    const void *parameters;
    unsigned grid[3];
    int threads, shared_bytes, cluster;
    // Launches are numbered as they run. Those from `overlaps_from` on may not yet have ended.
    uint32_t number, overlaps_from;
};

extern const launch_order *running;
extern fiber *current;  // NULL in the work of when_stuck
extern uint64_t moment; // counts each meeting and barrier

// fibers.cpp
// Returns whether all launches before it have ended when the next one may start.
bool run(const launch_order &order);
uint32_t random_below(uint32_t limit);

// memory.cpp
void *map_untouched(size_t bytes);
uint64_t memory_allocate(size_t bytes, bool is_pinned);
size_t memory_free(uint64_t address, bool is_pinned);
bool memory_holds(uint64_t address, size_t bytes, bool is_pinned);
void spoil_shared(int rank);

} // namespace emulator
