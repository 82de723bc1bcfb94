// The cards that the driver sees, and what each can do.
#include <string.h>
#include <strings.h>

#include "device/cuda/card.h"
#include "device/report.h"

enum { OLDEST_ARCHITECTURE = 80 };

int card_attribute(CUdevice handle, CUdevice_attribute which) {
    int value = 0;
    cuDeviceGetAttribute(&value, which, handle);
    return value;
}

static int driver_version(void) {
    int version = 0;
    cuDriverGetVersion(&version);
    return version;
}

static const char *text_of(CUresult result) {
    const char *text = NULL;
    cuGetErrorString(result, &text);
    return text ? text : "an unknown error";
}

static bool breaks_context(CUresult result) {
    static const CUresult lasting[] = {
        CUDA_ERROR_ECC_UNCORRECTABLE,
        CUDA_ERROR_ILLEGAL_ADDRESS,
        CUDA_ERROR_LAUNCH_TIMEOUT,
        CUDA_ERROR_CONTEXT_IS_DESTROYED,
        CUDA_ERROR_ASSERT,
        CUDA_ERROR_HARDWARE_STACK_ERROR,
        CUDA_ERROR_ILLEGAL_INSTRUCTION,
        CUDA_ERROR_MISALIGNED_ADDRESS,
        CUDA_ERROR_INVALID_ADDRESS_SPACE,
        CUDA_ERROR_INVALID_PC,
        CUDA_ERROR_LAUNCH_FAILED,
        CUDA_ERROR_UNKNOWN,
    };
    for (size_t i = 0; i < COUNT(lasting); i++)
        if (result == lasting[i])
            return true;
    return false;
}

bool card_check(card *c, CUresult result, const char *doing, error *err) {
    if (result == CUDA_SUCCESS)
        return !failed(err);
    c->base.is_lost = c->base.is_lost || breaks_context(result);
    fail_as(err, result == CUDA_ERROR_OUT_OF_MEMORY ? PUMICE_OUT_OF_MEMORY : PUMICE_FAILED,
            "%s while %s on %s (CUDA error %d)", text_of(result), doing, c->base.info.name, result);
    return false;
}

static abilities abilities_of(CUdevice handle, const pumice_device_options *options) {
    abilities a = {
        ~(unsigned)(CAN_FP8 | CAN_DEPENDENT_LAUNCH | CAN_HOPPER | CAN_CLUSTER),
        10 * card_attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
            card_attribute(handle, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        card_attribute(handle, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        card_attribute(handle, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        card_attribute(handle, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE),
    };
    a.features |= a.architecture >= 89 ? CAN_FP8 : 0;
    a.features |= a.architecture >= 90 ? CAN_DEPENDENT_LAUNCH : 0;
    a.features |= a.architecture == 90 ? CAN_HOPPER : 0;
    a.features |= card_attribute(handle, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) ? CAN_CLUSTER : 0;
    for (size_t i = 0; i < COUNT(cuda_features); i++)
        if (is_masked(options, cuda_features[i].name))
            a.features &= ~cuda_features[i].features;
    unsigned left_out = CAN_CUBLAS;
    for (size_t i = 0; options->tier && i < COUNT(cuda_tiers); i++)
        if (strcasecmp(options->tier, cuda_tiers[i].name) == 0)
            left_out = cuda_tiers[i].features;
    a.features &= ~left_out;
    return a;
}

static pumice_device_info info_of(CUdevice handle, int index, const abilities *a) {
    bool is_integrated = card_attribute(handle, CU_DEVICE_ATTRIBUTE_INTEGRATED);
    size_t memory = 0;
    cuDeviceTotalMem(&memory, handle);
    pumice_device_info info = {.kind = is_integrated ? "integrated GPU" : "discrete GPU",
                               .tier = cuda_tiers[a->features & CAN_CUBLAS   ? 0
                                                  : a->features & CAN_HOPPER ? 1
                                                                             : 2]
                                           .name,
                               .memory = memory};
    snprintf(info.name, sizeof info.name, "cuda%d", index);
    cuDeviceGetName(info.description, sizeof info.description, handle);
    return info;
}

static const char *driver_trouble(void) {
    CUresult started = cuInit(0);
    if (started != CUDA_SUCCESS)
        return text_of(started);
    return driver_version() / 1000 < CUDA_VERSION / 1000
               ? "NVIDIA's driver is older than the CUDA that pumice was built with"
               : NULL;
}

// A card keeps the driver's number, even if an older one before it is left out.
size_t cuda_list(pumice_device_info *devices, size_t capacity) {
    int present = 0;
    size_t count = 0;
    if (driver_trouble() || cuDeviceGetCount(&present) != CUDA_SUCCESS)
        return 0;
    for (int i = 0; i < present && count < capacity; i++) {
        CUdevice handle;
        if (cuDeviceGet(&handle, i) != CUDA_SUCCESS)
            continue;
        abilities a = abilities_of(handle, &(pumice_device_options){0});
        if (a.architecture >= OLDEST_ARCHITECTURE)
            devices[count++] = info_of(handle, i, &a);
    }
    return count;
}

const char *cuda_absence(void) {
    pumice_device_info first;
    if (cuda_list(&first, 1))
        return NULL;
    const char *trouble = driver_trouble();
    return trouble ? trouble : "CUDA needs a card of the Ampere generation or later";
}

void card_identify(card *c, size_t index, const pumice_device_options *options, error *err) {
    if (!TRY(c, cuDeviceGet(&c->handle, (int)index), "looking for it", err))
        return;
    const abilities *a = &c->abilities;
    c->abilities = abilities_of(c->handle, options);
    c->base.info = info_of(c->handle, (int)index, a);
    c->base.largest_buffer = (int64_t)c->base.info.memory;
    c->base.narrow_type = TYPE_BF16;
    c->base.gains_from_kept_operands = a->features & CAN_KEEP_OPERANDS;
    c->base.shares_host_memory = card_attribute(c->handle, CU_DEVICE_ATTRIBUTE_INTEGRATED);
    if (options->cache_folder)
        c->base.cache_stem = arena_format(&c->texts, err, "%s/%s-cuda-sm%d-%d-%d-%x",
                                          options->cache_folder, PUMICE_VERSION, a->architecture,
                                          a->multiprocessors, driver_version(), a->features);
}

void card_describe(device *dev, void (*line)(const char *name, const char *value, void *context),
                   void *context) {
    const card *c = (card *)dev;
    const report r = {line, context};
    const abilities *a = &c->abilities;
    int driver = driver_version();
    say(&r, "driver", "for CUDA %d.%d; built with %d.%d", driver / 1000, driver % 1000 / 10,
        CUDA_VERSION / 1000, CUDA_VERSION % 1000 / 10);
    say(&r, "architecture", "sm_%d, %d multiprocessors, %d KiB shared, %.0f MiB of cache",
        a->architecture, a->multiprocessors, a->shared_bytes >> 10, in_mib(a->cache_bytes));
    char list[256] = "";
    for (size_t i = 0; i < COUNT(cuda_features); i++)
        if (a->features & cuda_features[i].features)
            snprintf(list + strlen(list), sizeof list - strlen(list), ", %s",
                     cuda_features[i].name);
    say(&r, "features", "%s", *list ? list + 2 : "none");
    say(&r, "held", "%.0f MiB by the context, %.0f by the driver, %.0f in buffers",
        in_mib(c->context_bytes), in_mib(c->driver_bytes), in_mib(c->buffer_bytes));
}
