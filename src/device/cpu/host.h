// Facts about the machine that this process runs on.
#pragma once

#include "base/common.h"

void host_processor_name(char *name, size_t capacity);
uint64_t host_memory_bytes(void);

// Of those that the process may run on.
int host_physical_cores(void);

#ifdef __x86_64__
bool host_has_avx2(void); // with FMA and F16C
bool host_has_avx512(void);
#endif
