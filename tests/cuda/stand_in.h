// A libcuda.so.1 for tests, whose card is the emulator. It ends the process if a call breaks a rule
// of the driver's, and does queued work as late and in as odd an order as the rules allow.
//
// PUMICE_CUDA_CARD             90 (the default), 120, 89, 86, 80, 75, or 0 for none
// PUMICE_CUDA_MULTIPROCESSORS  6 by default
// PUMICE_CUDA_MEMORY           in MiB; 2048 by default
// PUMICE_CUDA_ORDER            seeds the order of streams, blocks and threads
// PUMICE_CUDA_FAIL             N:ERROR makes the Nth call that may fail return that CUresult
#pragma once

typedef struct {
    int faults, leaks, contexts;
    int launches, dependent_launches, graph_launches, side_launches;
} stand_in_report;

// Returns the counts since it was last called, and reads PUMICE_CUDA_FAIL again.
stand_in_report stand_in_restart(void);
