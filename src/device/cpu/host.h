// Facts about the machine that this process runs on.
#pragma once

#include "base/common.h"

void host_processor_name(char *name, size_t capacity);
uint64_t host_memory_bytes(void);

// Of those that the process may run on.
int host_physical_cores(void);

// Each includes those that its kernels are also compiled for.
#ifdef __x86_64__
bool host_has_avx2(void); // with FMA and F16C
bool host_has_avx_vnni(void);
bool host_has_avx512(void);
bool host_has_avx512_vnni(void);
bool host_has_fast_avx512_bf16(void);
bool host_has_amx(void); // asks the system to let this process use it
#elif defined(__aarch64__)
bool host_has_dotprod(void);
bool host_has_i8mm(void);
#endif
