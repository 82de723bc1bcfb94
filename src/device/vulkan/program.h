// A program is a list of tasks in the order of their submission. It is cut into segments while it
// first runs, since only then is it known how much work the device does in a submission's time.
#pragma once

#include "device/footprint.h"
#include "device/vulkan/gpu.h"

#define FETCH_UNIT MIB

enum { NO_TASK = -1 };

// A launch or a fetch. It may be cut between any two of its units: workgroups, lines of `across`
// workgroups, or FETCH_UNIT bytes.
typedef struct {
    step *step;
    const launch *launch; // NULL for a fetch
    int64_t units, across;
    double unit_work;
    double unit_seconds;    // its share of the time that its batch took; 0 before it has run
    double seconds;         // of its slices so far, in this run
    int pace;               // its index in the device's
    bool is_first, is_last; // of its step's passes

    gpu_buffer *target; // of a fetch
    int after;          // the last launch before a fetch that touches its bytes
    bool is_awaited;    // a fetch comes `after` it
    ticket done;        // in this run, if it is awaited
} task;

typedef struct {
    size_t task;
    int64_t unit;
} cursor;

// One submission: launches, or all or part of one fetch.
typedef struct {
    cursor start, end;
    queue *queue;
    VkCommandBuffer commands; // none for a fetch that the host copies
    double seconds;           // as expected when it was cut
    bool is_full;             // it ends only because it is long enough
} segment;

typedef struct {
    LIST(segment) segments;
    VkQueryPool clock; // with one, steps run one by one, each between two timestamps
} recording;

typedef LIST(launch) launch_list;

typedef struct {
    program base;
    step *steps;
    launch_list launches;
    LIST(task) tasks;
    bool has_fetches;
    gpu_buffer *parameters; // of all launches
    VkDescriptorPool pool;
    VkDescriptorSet set;
    recording replay;

    double seconds;         // of its last run
    staged_copy habit;      // the read that followed that run
    uint64_t release_count; // the device's at that run: any release may have freed habit.buffer
} gpu_program;

// The units of a task that lie between two cursors.
typedef struct {
    int64_t first, count;
} unit_range;

static inline unit_range units_between(const gpu_program *p, size_t index, cursor start,
                                       cursor end) {
    int64_t first = index == start.task ? start.unit : 0;
    return (unit_range){first,
                        (index == end.task ? end.unit : p->tasks.items[index].units) - first};
}

// The index past the last task that has units before a cursor.
static inline size_t tasks_before(cursor end) {
    return end.task + (end.unit > 0);
}

// tasks.c

void tasks_arrange(gpu *g, gpu_program *p, error *err);

// pace.c

int pace_index(const gpu *g, const step *s, int pass);
double step_work(const step *s);
double expected_seconds(const gpu *g, const gpu_program *p, cursor start, cursor end);
// The tasks took between `least` and `most` seconds.
void paces_learn(gpu *g, gpu_program *p, cursor start, cursor end, double least, double most);
// The next segment, without commands.
segment segment_cut(const gpu *g, const gpu_program *p, cursor start);
// Whether it was cut for paces that have since proved far off.
bool segment_is_stale(const gpu *g, const gpu_program *p, const segment *s);

// What a submission should take. Drivers reset a device after two seconds, a desktop stutters long
// before that, and two submissions must end before a run can stop.
#define SUBMISSION_SECONDS 0.1

// recording.c

// The segment that follows the first `index` ones, recorded if need be; NULL after an error.
const segment *recording_segment(gpu *g, const gpu_program *p, recording *r, size_t index,
                                 error *err);
void recording_free(gpu *g, recording *r);
