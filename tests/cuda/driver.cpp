// The stand-in's device, context, memory and code.
#include "driver.h"

#include <dlfcn.h>

#include <cstring>
#include <list>

struct CUmod_st {
    void *library;
    std::list<CUfunc_st> functions;
};

namespace stand_in {

std::mutex lock;
stand_in_report counts;
std::set<const void *> handles;

namespace {

constexpr size_t CONTEXT_BYTES = 1 << 20;

bool is_started;
int retainers;
thread_local int pushes;
CUresult lasting_error;
size_t used;

int setting(const char *name, int usual) {
    const char *text = getenv(name);
    return text ? atoi(text) : usual;
}

struct injection {
    int calls_left = 0, error = 0;
    injection() {
        if (const char *text = getenv("PUMICE_CUDA_FAIL"))
            sscanf(text, "%d:%d", &calls_left, &error);
    }
} injected;

size_t total_bytes() {
    return (size_t)setting("PUMICE_CUDA_MEMORY", 2048) << 20;
}

size_t held_for(size_t bytes) {
    size_t page = bytes > 1 << 20 ? 2 << 20 : 512;
    return (bytes + page - 1) / page * page;
}

int most_shared_bytes() {
    return (architecture() == 90 ? 227 : architecture() == 80 ? 163 : 99) << 10;
}

} // namespace

int architecture() {
    static int chosen = setting("PUMICE_CUDA_CARD", 90);
    return chosen;
}

CUresult obstacle(const char *call, bool may_fail) {
    if (!pushes || !retainers)
        emulator::fault("%s is called without a context", call);
    if (lasting_error || !may_fail || --injected.calls_left)
        return lasting_error;
    counts.faults++;
    if (injected.error >= CUDA_ERROR_ILLEGAL_ADDRESS && injected.error < CUDA_ERROR_NOT_PERMITTED) {
        lasting_error = (CUresult)injected.error;
        drain(true);
    }
    return (CUresult)injected.error;
}

} // namespace stand_in

using namespace stand_in;

stand_in_report stand_in_restart(void) {
    stand_in_report report = counts;
    report.contexts = retainers;
    counts = {};
    injected = {};
    return report;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    is_started = architecture();
    return is_started ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
            : error == CUDA_ERROR_NO_DEVICE   ? "no CUDA-capable device is detected"
                                              : "an emulated failure";
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    REQUIRE(is_started);
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int index) {
    REQUIRE(is_started);
    *device = 0;
    return index ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
    snprintf(name, length, "Emulated sm_%d, a software GPU", architecture());
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) {
    *bytes = total_bytes();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice) {
    const std::pair<CUdevice_attribute, int> known[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, architecture() / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, architecture() % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, setting("PUMICE_CUDA_MULTIPROCESSORS", 6)},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, 2048},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, most_shared_bytes()},
        {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 50 << 20},
        {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, architecture() >= 90},
        {CU_DEVICE_ATTRIBUTE_INTEGRATED, 0},
    };
    for (auto [attribute, answer] : known) {
        *value = answer;
        if (attribute == which)
            return CUDA_SUCCESS;
    }
    emulator::fault("the attribute %d is not emulated", which);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) {
    std::lock_guard<std::mutex> guard(lock);
    REQUIRE(is_started);
    retainers++;
    *context = (CUcontext)&retainers;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
    std::lock_guard<std::mutex> guard(lock);
    REQUIRE(retainers > 0 && !pushes);
    if (--retainers == 0) {
        counts.leaks += (int)handles.size();
        handles.clear();
        lasting_error = CUDA_SUCCESS;
        used = 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    REQUIRE(context == (CUcontext)&retainers);
    pushes++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(pushes-- > 0);
    *context = (CUcontext)&retainers;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    ENTER(false);
    *total = total_bytes();
    *free = *total - std::min(*total, CONTEXT_BYTES + used);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *at, size_t bytes) {
    ENTER(true);
    REQUIRE(bytes > 0);
    if (CONTEXT_BYTES + used + held_for(bytes) > total_bytes())
        return CUDA_ERROR_OUT_OF_MEMORY;
    used += held_for(bytes);
    *at = emulator::memory_allocate(bytes, false);
    handles.insert((void *)*at);
    return CUDA_SUCCESS;
}

// Queued work is left queued, so that it is caught if it uses the memory.
CUresult cuMemFree(CUdeviceptr at) {
    ENTER_TO_DESTROY();
    used -= held_for(emulator::memory_free(at, false));
    handles.erase((void *)at);
    return result;
}

CUresult cuMemHostAlloc(void **host, size_t bytes, unsigned) {
    ENTER(true);
    REQUIRE(bytes > 0);
    *host = (void *)emulator::memory_allocate(bytes, true);
    handles.insert(*host);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *at, void *host, unsigned flags) {
    ENTER(true);
    REQUIRE(flags == 0 && emulator::memory_holds((uint64_t)host, 1, true));
    *at = (CUdeviceptr)host;
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *host) {
    ENTER_TO_DESTROY();
    emulator::memory_free((uint64_t)host, true);
    handles.erase(host);
    return result;
}

// An image is the name of a file of kernels, which has been compiled for the CPU beside this one.
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER(true);
    std::string name = (const char *)image;
    if (name.find("_hopper") != name.npos && architecture() != 90)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    Dl_info self;
    dladdr((void *)stand_in_restart, &self);
    std::string folder(self.dli_fname, strrchr(self.dli_fname, '/'));
    void *library = dlopen((folder + "/emulated_" + name + ".so").c_str(), RTLD_NOW);
    if (!library)
        emulator::fault("%s", dlerror());
    *module = make<CUmod_st>();
    (*module)->library = library;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER_TO_DESTROY();
    for (CUfunc_st &f : module->functions)
        handles.erase(&f);
    destroy(module);
    return result;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER(true);
    REQUIRE(handles.count(module));
    auto *code = (emulator::entry *)dlsym(module->library, (std::string(name) + "_entry").c_str());
    if (!code)
        emulator::fault("there is no kernel %s", name);
    *function = &module->functions.emplace_back(CUfunc_st{name, code});
    handles.insert(*function);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    ENTER(true);
    REQUIRE(handles.count(function) && which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    if (value > most_shared_bytes())
        emulator::fault("%s asks for %d bytes of shared memory", function->name.c_str(), value);
    function->shared_bytes = value;
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *at, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *element_strides,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
    ENTER(true);
    REQUIRE(architecture() >= 90 && (uintptr_t)map % 64 == 0 && rank >= 1 && rank <= 5);
    REQUIRE((uintptr_t)at % 16 == 0 && emulator::memory_holds((uint64_t)at, 1, false));
    REQUIRE(type <= CU_TENSOR_MAP_DATA_TYPE_UINT32 && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B);
    REQUIRE(interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && !fill);
    emulator::tensor_description t = {};
    t.magic = emulator::TENSOR_MAGIC;
    t.at = (uint64_t)at;
    t.strides[0] = 1u << type;
    t.rank = (uint8_t)rank;
    t.swizzle_bytes = (uint8_t)(swizzle ? 16 << swizzle : 0);
    for (unsigned i = 0; i < rank; i++) {
        REQUIRE(sizes[i] >= 1 && sizes[i] <= UINT32_MAX && box[i] >= 1 && box[i] <= 256);
        REQUIRE(element_strides[i] >= 1 && element_strides[i] <= 8);
        REQUIRE(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] >> 40 == 0));
        t.strides[i] = i ? strides[i - 1] : t.strides[0];
        t.sizes[i] = (uint32_t)sizes[i];
        t.box[i] = (uint16_t)box[i];
        t.element_strides[i] = (uint8_t)element_strides[i];
    }
    REQUIRE(box[0] * t.strides[0] % 16 == 0);
    REQUIRE(!swizzle || box[0] * t.strides[0] <= t.swizzle_bytes);
    static_assert(sizeof t <= sizeof *map);
    memcpy(map, &t, sizeof t);
    return CUDA_SUCCESS;
}
