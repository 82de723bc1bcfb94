// The threads of a cluster, and all the ways in which they wait for each other.
#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <deque>

#include "machine.h"

// Saves the registers that a call must keep, and goes on from another stack.
extern "C" void switch_stacks(void **save, void *load);
asm(R"(.pushsection .text
switch_stacks:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret
.popsection)");

namespace emulator {

const launch_order *running;
fiber *current;
uint64_t moment;

namespace {

// Not a power of two, or all would share a few lines of the cache.
constexpr size_t STACK_BYTES = (128 << 10) + 448;

struct sleeper {
    fiber *who;
    bool (*is_ready)(void *);
    void *context;
};

struct chore {
    void (*work)(void *);
    void *context;
};

fiber fibers[MOST_IN_CLUSTER * MOST_THREADS];
block blocks[MOST_IN_CLUSTER];
std::vector<fiber *> ready; // the last runs first, so a warp gets as far ahead as it can
std::vector<sleeper> sleepers;
std::deque<chore> chores;
std::vector<twin_state> cluster_states;
int cluster_arrivals, cluster_phase;
void *scheduler;
bool is_backwards;

void wait(const char *what) {
    fiber *self = current;
    self->waits_for = what;
    if (ready.empty()) {
        switch_stacks(&self->stack_pointer, scheduler);
    } else {
        current = ready.back();
        ready.pop_back();
        switch_stacks(&self->stack_pointer, current->stack_pointer);
    }
    self->waits_for = nullptr;
}

void wake(fiber *const *waiting, size_t count) {
    for (size_t i = 0; i < count; i++)
        ready.push_back(waiting[is_backwards ? i : count - 1 - i]);
}

void release_if_full(named_barrier &b) {
    if (!b.arrived || b.arrived < (b.threads ? b.threads : current->home->alive))
        return;
    moment++;
    for (fiber *f : b.waiting) {
        f->seen = f->seen_in_warp = moment;
        f->votes = b.votes;
    }
    // The last to come would otherwise always be the first to leave.
    std::sort(b.waiting.begin(), b.waiting.end());
    wake(b.waiting.data(), b.waiting.size());
    b.waiting.clear();
    b.arrived = b.votes = 0;
}

void live() {
    running->code->run(running->parameters);
    current->has_ended = true;
    current->home->alive--;
    release_if_full(current->home->barriers[0]);
    wait("nothing");
}

void start_block(int rank, position index) {
    static auto *stacks = (uint8_t *)map_untouched(std::size(fibers) * STACK_BYTES);
    const launch_order &order = *running;
    block &b = blocks[rank];
    b.rank = rank;
    b.started_at = moment;
    b.alive = order.threads;
    b.has_awaited = b.has_allowed_early = false;
    b.fibers = fibers + rank * order.threads;
    for (named_barrier &barrier : b.barriers)
        barrier.arrived = barrier.votes = 0;
    spoil_shared(rank);
    for (int i = 0; i < order.threads; i++) {
        fiber &f = b.fibers[i];
        f.at = {{(unsigned)i, 0, 0},
                index,
                {(unsigned)order.threads, 1, 1},
                {order.grid[0], order.grid[1], order.grid[2]}};
        f.home = &b;
        f.has_ended = false;
        f.seen = f.seen_in_warp = moment;
        f.cluster_phase = f.copy_groups = 0;
        f.copies.clear();
        void **top = (void **)(stacks + (&f - fibers + 1) * STACK_BYTES);
        top[-1] = nullptr;
        top[-2] = (void *)live;
        f.stack_pointer = top - 8;
        ready.push_back(&f);
    }
}

bool wake_sleepers() {
    size_t kept = 0;
    for (const sleeper &s : sleepers)
        if (s.is_ready(s.context))
            ready.push_back(s.who);
        else
            sleepers[kept++] = s;
    sleepers.resize(kept);
    std::sort(ready.begin(), ready.end());
    if (!is_backwards)
        std::reverse(ready.begin(), ready.end());
    return !ready.empty();
}

void report_deadlock(int count) {
    const char *last = nullptr;
    for (fiber *f = fibers; f < fibers + count; f++) {
        if (f->waits_for != last)
            fprintf(stderr, "from thread %u of block %u on, they wait for %s\n", f->at.thread.x,
                    f->at.block.x, f->waits_for);
        last = f->waits_for;
    }
    fault("no thread can go on");
}

void destroy(std::vector<twin_state> &states) {
    for (twin_state &s : states)
        s.destroy(s.made);
    states.clear();
}

void run_cluster(position first) {
    int count = running->cluster * running->threads;
    moment++;
    cluster_arrivals = cluster_phase = 0;
    is_backwards = random_below(2);
    for (int rank = 0; rank < running->cluster; rank++)
        start_block(rank, {first.x + rank, first.y, first.z});
    if (!is_backwards)
        std::reverse(ready.begin(), ready.end());
    for (;;) {
        current = nullptr;
        if (!ready.empty() || wake_sleepers()) {
            current = ready.back();
            ready.pop_back();
            switch_stacks(&scheduler, current->stack_pointer);
        } else if (!chores.empty()) {
            chore next = chores.front();
            chores.pop_front();
            next.work(next.context);
        } else {
            break;
        }
    }
    for (fiber *f = fibers; f < fibers + count; f++)
        if (!f->has_ended)
            report_deadlock(count);
    for (fiber *f = fibers; f < fibers + count; f++)
        destroy(f->states);
    for (block *b = blocks; b < blocks + running->cluster; b++)
        destroy(b->states);
    destroy(cluster_states);
}

} // namespace

uint32_t random_below(uint32_t limit) {
    static const char *seed = getenv("PUMICE_CUDA_ORDER");
    static uint64_t state = seed ? atoi(seed) : 0;
    state = state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)((state >> 32) * limit >> 32);
}

bool run(const launch_order &order) {
    running = &order;
    uint64_t across = order.grid[0] / order.cluster, count = across * order.grid[1] * order.grid[2];
    uint64_t start = random_below((uint32_t)count), step = random_below(2) ? 1 : count - 1;
    bool has_awaited = false, holds_back = false;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t n = (start + i * step) % count;
        run_cluster({(unsigned)(n % across * order.cluster), (unsigned)(n / across % order.grid[1]),
                     (unsigned)(n / across / order.grid[1])});
        for (const block *b = blocks; b < blocks + order.cluster; b++) {
            has_awaited |= b->has_awaited;
            holds_back |= b->has_awaited && !b->has_allowed_early;
        }
    }
    if (!has_awaited)
        fault("no thread calls await_inputs(), so the next kernel could overtake the one before");
    running = nullptr;
    return holds_back;
}

void fault(const char *format, ...) {
    fflush(stdout);
    fprintf(stderr, "emulated CUDA: ");
    if (running)
        fprintf(stderr, "%s: ", running->name);
    if (current)
        fprintf(stderr, "block (%u, %u, %u), thread %u: ", current->at.block.x, current->at.block.y,
                current->at.block.z, current->at.thread.x);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

const coordinates *here() {
    return &current->at;
}

void together(int size, void *mine, void (*work)(void *const *all), uint32_t lanes) {
    block &b = *current->home;
    int index = (int)current->at.thread.x, first = index / size * size;
    if (!(lanes >> index % 32 & 1))
        fault("it is not among the lanes %08x that it names", lanes);
    meeting *m = nullptr, *unused = nullptr;
    for (meeting &other : b.meetings)
        if (!other.arrived)
            unused = &other;
        else if (other.first == first && other.size == size && other.lanes == lanes)
            m = &other;
    if (!m) {
        m = unused ? unused : &b.meetings.emplace_back();
        m->first = first, m->size = size, m->lanes = lanes, m->work = work;
    }
    if (m->work != work)
        fault("the lanes of a warp meet in different instructions");
    m->all[index - first] = mine;
    if (++m->arrived < size / 32 * __builtin_popcount(lanes)) {
        wait("the other lanes of their warp or warpgroup");
        return;
    }
    fiber *others[128];
    size_t count = 0;
    for (int i = 0; i < size; i++) {
        if (!(lanes >> i % 32 & 1))
            m->all[i] = nullptr;
        else if (first + i != index)
            others[count++] = &b.fibers[first + i];
    }
    for (size_t i = 0; i < count; i++)
        current->seen = std::max(current->seen, others[i]->seen);
    current->seen_in_warp = ++moment;
    work(m->all);
    m->arrived = 0;
    current->seen_in_warp = ++moment;
    for (size_t i = 0; i < count; i++) {
        others[i]->seen = current->seen;
        others[i]->seen_in_warp = moment;
    }
    wake(others, count);
}

int barrier(int id, int threads, bool waits, int line, bool vote) {
    if (id < 0 || id > 15 || threads % 32 || threads > running->threads)
        fault("barrier %d of %d threads", id, threads);
    named_barrier &b = current->home->barriers[id];
    if (b.arrived && (b.threads != threads || b.line != line))
        fault("barrier %d is met from line %d for %d threads, and from line %d for %d", id, b.line,
              b.threads, line, threads);
    b.threads = threads;
    b.line = line;
    b.arrived++;
    b.votes += vote;
    if (waits)
        b.waiting.push_back(current);
    release_if_full(b);
    if (waits && !ready.empty() && ready.back() == current)
        ready.pop_back();
    else if (waits)
        wait(id ? "a named barrier" : "__syncthreads");
    return current->votes;
}

void wait_until(bool (*is_ready)(void *context), void *context, const char *what) {
    // It may have ceased to be ready again by the time that this thread has its turn.
    while (!is_ready(context)) {
        sleepers.push_back({current, is_ready, context});
        wait(what);
    }
    current->seen = current->seen_in_warp = ++moment;
}

void when_stuck(void (*work)(void *context), void *context) {
    chores.push_back({work, context});
}

int cluster_rank() {
    return current->home->rank;
}

int cluster_size() {
    return running->cluster;
}

void cluster_arrive() {
    current->cluster_phase++;
    cluster_arrivals++;
}

void cluster_wait() {
    auto has_ended = [](void *waiter) {
        int alive = 0;
        for (int rank = 0; rank < running->cluster; rank++)
            alive += blocks[rank].alive;
        if (cluster_arrivals >= alive) {
            cluster_arrivals = 0;
            cluster_phase++;
        }
        return cluster_phase >= ((fiber *)waiter)->cluster_phase;
    };
    wait_until(has_ended, current, "the cluster's barrier");
}

uint32_t in_block(uint32_t address, int rank) {
    if (rank < 0 || rank >= running->cluster || !blocks[rank].alive)
        if (!current || rank != cluster_rank())
            fault("it reaches into block %d of its cluster, which is not running", rank);
    return (address & 0xFFFFFF) | (uint32_t)rank << 24;
}

void *state(scope owner, void *(*make)(), void (*destroy)(void *)) {
    auto &states = owner == OF_THREAD  ? current->states
                   : owner == OF_BLOCK ? current->home->states
                                       : cluster_states;
    for (twin_state &s : states)
        if (s.make == make)
            return s.made;
    states.push_back({make, destroy, make()});
    return states.back().made;
}

} // namespace emulator
