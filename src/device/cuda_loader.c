// CUDA's back end is a module, so that the library runs where there is no driver for it to link to.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "device/cuda/feature_names.h"
#include "device/cuda/module.h"

static const device_backend *loaded;
static char trouble[256];

static void pass_on(pumice_log_level level, const char *line, void *context) {
    (void)context;
    log_line(level, "%s", line);
}

static void load(void) {
    void *file = dlopen("libpumice-cuda.so", RTLD_NOW | RTLD_LOCAL);
    const backend_module *module = file ? dlsym(file, "cuda_module") : NULL;
    if (!module) {
        snprintf(trouble, sizeof trouble, "%s", dlerror());
    } else if (strcmp(module->version, PUMICE_VERSION) != 0 || module->layout != MODULE_LAYOUT) {
        snprintf(trouble, sizeof trouble, "libpumice-cuda.so is of another build of pumice");
    } else {
        module->set_log(pass_on, NULL);
        loaded = module->backend;
    }
}

static size_t list_devices(pumice_device_info *devices, size_t capacity) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return loaded ? loaded->list(devices, capacity) : 0;
}

static device *open_device(size_t index, const pumice_device_options *options, error *err) {
    return loaded->open(index, options, err);
}

static const char *absence(void) {
    return loaded ? loaded->absence() : trouble;
}

static bool is_among(const char *name, const feature_set *sets, size_t count) {
    while (count && strcasecmp(name, sets[count - 1].name) != 0)
        count--;
    return count;
}

static bool knows_tier(const char *name) {
    return is_among(name, cuda_tiers, COUNT(cuda_tiers));
}

static bool knows_feature(const char *name) {
    return is_among(name, cuda_features, COUNT(cuda_features));
}

const device_backend cuda_loader = {
    .list = list_devices,
    .knows_tier = knows_tier,
    .knows_feature = knows_feature,
    .open = open_device,
    .absence = absence,
};
