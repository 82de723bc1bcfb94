#include "base/host_memory.h"

#include <windows.h>

#include <psapi.h>

host_budget host_budget_now(void) {
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    GlobalMemoryStatusEx(&memory);
    // Windows promises no more than RAM and the page file hold, whether it is touched or not.
    return (host_budget){.free = (int64_t)MIN(memory.ullAvailPhys, memory.ullAvailPageFile)};
}

int64_t host_free_bytes(void) {
    return host_budget_now().free;
}

int64_t host_used_bytes(void) {
    PROCESS_MEMORY_COUNTERS counters = {0};
    GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
    return (int64_t)counters.PagefileUsage;
}
