#include "device/cpu/host.h"

#include <omp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/platform.h"

#ifdef __x86_64__
#include <cpuid.h>

void host_processor_name(char *name, size_t capacity) {
    unsigned words[13] = {0};
    for (unsigned leaf = 0; leaf < 3; leaf++) {
        unsigned *part = words + 4 * leaf;
        __get_cpuid(0x80000002 + leaf, part, part + 1, part + 2, part + 3);
    }
    const char *brand = (const char *)words;
    brand += strspn(brand, " ");
    int length = (int)strlen(brand);
    while (length > 0 && brand[length - 1] == ' ')
        length--;
    snprintf(name, capacity, "%.*s", length, brand);
}

bool host_has_avx2(void) {
    unsigned a, b, c, d;
    bool has_f16c = __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
    return has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

bool host_has_avx512(void) {
    return host_has_avx2() && __builtin_cpu_supports("avx512f") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
}

typedef struct {
    unsigned a, b, c, d;
} registers;

static registers extended_features(unsigned subleaf) {
    registers r = {0};
    __get_cpuid_count(7, subleaf, &r.a, &r.b, &r.c, &r.d);
    return r;
}

bool host_has_avx_vnni(void) {
    enum { AVX_VNNI = 1 << 4 };
    return host_has_avx2() && (extended_features(1).a & AVX_VNNI);
}

bool host_has_avx512_vnni(void) {
    return host_has_avx512() && __builtin_cpu_supports("avx512vnni");
}

static bool has_avx512_bf16(void) {
    return host_has_avx512() && __builtin_cpu_supports("avx512bf16");
}

// Intel's cores multiply no more bf16 than f32 in a cycle.
bool host_has_fast_avx512_bf16(void) {
    return has_avx512_bf16() && __builtin_cpu_is("amd");
}

bool host_has_amx(void) {
    enum { AMX = 1 << 22 | 1 << 24 | 1 << 25 };
    return has_avx512_bf16() && (extended_features(0).d & AMX) == AMX && system_allows_amx();
}
#else
void host_processor_name(char *name, size_t capacity) {
    snprintf(name, capacity, "this machine's processor");
}
#endif

#ifdef __aarch64__
#include <sys/auxv.h>

bool host_has_dotprod(void) {
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}

bool host_has_i8mm(void) {
    return host_has_dotprod() && (getauxval(AT_HWCAP2) & HWCAP2_I8MM);
}
#endif

uint64_t host_memory_bytes(void) {
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

int host_physical_cores(void) {
    // With places set, OpenMP has already narrowed this thread's mask to one of them.
    int cores = omp_get_num_places() > 0 ? omp_get_num_places() : allowed_cores();
    return cores > 0 ? cores : omp_get_num_procs();
}
