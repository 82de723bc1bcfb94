// The loader's way in, and instances. Handles are the wrapped driver's own, but for queues.
#include <dlfcn.h>
#include <jansson.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "state.h"

// Later versions add only functions that this file would have to pass on.
enum { LOADER_INTERFACE = 5 };

// vk_icd.h declares these only together with all of Vulkan.
EXPORTED VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version);
EXPORTED PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name);
EXPORTED PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name);

driver_functions real;
static void *library;
static PFN_vkGetInstanceProcAddr real_find;

static PFN_vkVoidFunction find_export(const char *name) {
    void *symbol = dlsym(library, name);
    if (!symbol)
        shim_stop("%s", dlerror());
    PFN_vkVoidFunction function;
    memcpy(&function, &symbol, sizeof function);
    return function;
}

// Compiling takes nearly all of a test's time on lavapipe, and a third less without these passes.
static void hurry_llvm(void) {
    static const char *const words[] = {"shim",
                                        "-fast-isel",
                                        "-regalloc=fast",
                                        "-optimize-regalloc=false",
                                        "-enable-misched=false",
                                        "-disable-cgp",
                                        "-disable-lsr",
                                        "-disable-machine-cse",
                                        "-disable-machine-licm",
                                        "-disable-machine-sink",
                                        "-disable-peephole",
                                        "-disable-block-placement",
                                        "-disable-branch-fold",
                                        "-disable-early-taildup",
                                        "-disable-tail-duplicate",
                                        "-disable-copyprop",
                                        "-disable-post-ra"};
    static const char name[] = "LLVMParseCommandLineOptions";
    if (dlsym(library, name))
        ((void (*)(int, const char *const *, const char *))find_export(name))(COUNT(words), words,
                                                                              "");
}

static void load_driver(void) {
    const char *path = getenv("PUMICE_SHIM_DRIVER");
    json_t *manifest = path ? json_load_file(path, 0, NULL) : NULL;
    const char *name;
    if (!path || json_unpack(manifest, "{s:{s:s}}", "ICD", "library_path", &name) != 0)
        shim_stop("PUMICE_SHIM_DRIVER must name a driver's manifest");
    // A relative path starts at the manifest, unless it is a bare name.
    char beside[4096];
    snprintf(beside, sizeof beside, "%s/%s", dirname(strdupa(path)), name);
    library = dlopen(name[0] != '/' && strchr(name, '/') ? beside : name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        shim_stop("%s", dlerror());
    json_decref(manifest);
    real_find = (PFN_vkGetInstanceProcAddr)find_export("vk_icdGetInstanceProcAddr");
    hurry_llvm();
    read_faults();
}

// With `offered` NULL the wrapped driver lacks the function, and so does the shim.
static PFN_vkVoidFunction wrapped(const char *name, PFN_vkVoidFunction offered) {
#define ROW(name) {"vk" #name, "vk" #name "KHR", (PFN_vkVoidFunction)shim_##name},
    static const struct {
        const char *name, *alias;
        PFN_vkVoidFunction function;
    } rows[] = {WRAPPED_FUNCTIONS(ROW)};
#undef ROW
    for (size_t i = 0; offered && i < COUNT(rows); i++)
        if (strcmp(name, rows[i].name) == 0 || strcmp(name, rows[i].alias) == 0)
            return rows[i].function;
    return offered;
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    *version = MIN(*version, LOADER_INTERFACE);
    return ((PFN_vkNegotiateLoaderICDInterfaceVersion)find_export(__func__))(version);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
    // Without groups, the loader makes one of each device.
    if (strstr(name, "vkEnumeratePhysicalDeviceGroups"))
        return NULL;
    return wrapped(name, real_find(instance, name));
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name) {
    return wrapped(name, ((PFN_vkGetInstanceProcAddr)find_export(__func__))(instance, name));
}

PFN_vkVoidFunction shim_GetDeviceProcAddr(VkDevice device, const char *name) {
    return wrapped(name, real.GetDeviceProcAddr(device, name));
}

static void add_physical(const VkInstanceCreateInfo *info, const char *profile_name) {
    if (physical_count == SHIM_MAX_DEVICES)
        shim_stop("there can be at most %d devices", SHIM_MAX_DEVICES);
    physical_device *p = &physicals[physical_count++];
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)real_find(NULL, "vkCreateInstance");
    if (create(info, NULL, &p->instance) != VK_SUCCESS)
        shim_stop("the wrapped driver cannot start");
#define LOAD(name) real.name = (PFN_vk##name)real_find(p->instance, "vk" #name);
    WRAPPED_FUNCTIONS(LOAD)
#undef LOAD
    if (real.EnumeratePhysicalDevices(p->instance, &(uint32_t){1}, &p->handle) < 0 || !p->handle)
        shim_stop("the wrapped driver has no device");
    adopt_physical(p, profile_name);
}

VkResult shim_CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *unused,
                             VkInstance *made) {
    (void)unused;
    if (physical_count)
        shim_stop("there can be only one instance at a time");
    const char *wanted = getenv("PUMICE_SHIM_DEVICES");
    char list[256], *rest = list;
    snprintf(list, sizeof list, "%s", wanted ? wanted : "lavapipe");
    while (rest)
        add_physical(info, strsep(&rest, ","));
    *made = physicals[0].instance;
    return VK_SUCCESS;
}

void shim_DestroyInstance(VkInstance instance, const VkAllocationCallbacks *unused) {
    (void)unused;
    while (instance && physical_count)
        real.DestroyInstance(physicals[--physical_count].instance, NULL);
}

VkResult shim_EnumeratePhysicalDevices(VkInstance instance, uint32_t *count,
                                       VkPhysicalDevice *out) {
    (void)instance;
    *count = out ? MIN(*count, physical_count) : physical_count;
    for (uint32_t i = 0; out && i < *count; i++)
        out[i] = physicals[i].handle;
    return *count < physical_count ? VK_INCOMPLETE : VK_SUCCESS;
}
