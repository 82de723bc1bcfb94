// A Vulkan driver that wraps another, to make it fail and to give it the limits of a real device.
// Being a driver, it lies below the validation layer, which holds the program to those limits.
//
//   PUMICE_SHIM_FAIL=submit:3:lost scripts/on-lavapipe.sh --shim build/pumice image ...
//
// PUMICE_SHIM_DEVICES     A device for each name: lavapipe (the default), rx470, rx6950xt,
//                         radeon890m, adreno830. "lavapipe,lavapipe" makes two.
// PUMICE_SHIM_HEAP        Bytes, or a number and K, M or G. Shrinks a discrete card's own heaps,
//                         and every heap of other devices.
// PUMICE_SHIM_ALLOCATION  Likewise, the largest allocation and buffer.
// PUMICE_SHIM_FAIL        CALL:N[+][:ERROR] fails the Nth call, from 1; with + also all later ones.
//                         CALL is allocation, pipeline or submit. ERROR is memory (the default),
//                         host-memory, unknown, lost, or lost-later: the call seems to succeed, and
//                         the next wait tells. A VkDevice stays lost; a new one works.
// PUMICE_SHIM_REFUSE      Shaders, as vulkan.cmake names them, of which no pipeline can be made.
// PUMICE_SHIM_BREAK       Shaders whose dispatches are dropped.
// PUMICE_SHIM_ROLL        If set, no shader's loops are unrolled; by default, none with matrices.
// PUMICE_SHIM_REPORT      A file that gets a shim_report as JSON at exit.
// PUMICE_SHIM_DRIVER      The wrapped driver's manifest. on-lavapipe.sh sets it.
//
// Passing a limit aborts with a message. Leaked objects are named on stderr.
#pragma once

#include <stdint.h>

enum { SHIM_MAX_DEVICES = 4, SHIM_MAX_HEAPS = 3 };

typedef enum { CALL_ALLOCATION, CALL_PIPELINE, CALL_SUBMIT, CALL_KINDS } call_kind;

typedef struct {
    int64_t calls[CALL_KINDS];
    int64_t faults; // calls failed, pipelines refused and dispatches dropped, as asked
    int64_t leaks;
    int64_t peak[SHIM_MAX_DEVICES][SHIM_MAX_HEAPS]; // bytes
} shim_report;

// For many runs in one process, through dlsym: returns the report so far and starts another, with
// the faults that the environment now names. Objects that still exist count as leaks.
// From then on the wrapped driver's pipelines are kept for later runs.
shim_report shim_restart(void);
