// A program is a list of tasks in the order of their submission, each on a lane, cut into segments
// between which a run can be stopped.
#pragma once

#include "device/cuda/card.h"
#include "device/footprint.h"

// A kernel's launch, or a library's call.
typedef struct {
    CUfunction function;
    const library *callee;
    unsigned grid[3], threads, shared_bytes, cluster;
    void *parameters;
} launch;

enum { NO_TASK = -1 };

typedef struct {
    const step *step;
    int lane;
    int after[LANES]; // a task of each other lane to wait for, or NO_TASK
    CUevent done;     // if another lane waits for it
    size_t first_launch, launch_count;
} task;

typedef struct {
    int first, end;
    CUgraphExec graph;
} segment;

typedef struct {
    program base;
    step *steps;
    task *tasks; // one for each step
    LIST(launch) launches;
    LIST(segment) segments;
    arena parameters;
    // Then it is bound by the bus, and its lanes run on from one segment into the next. Else they
    // meet at the end of each, which is replayed as a graph.
    bool has_fetches;
    bool has_run;
    bool makes_tokens; // a few rows of a language model: short kernels, which should overlap

    span habit;             // the read that followed its last run
    uint64_t release_count; // the card's at that run: any release may have freed the habit's memory
} card_program;

// schedule.c: fills in the tasks, all but their launches, and the segments.
void schedule(card *c, card_program *p, error *err);

// record.c
program *card_record(card *c, const step *steps, size_t count, error *err);
void card_discard(card *c, card_program *p);

// run.c
void card_run(card *c, card_program *p, double *seconds, error *err);
