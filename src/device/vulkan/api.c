#include "device/vulkan/api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "base/log.h"
#include "base/platform.h"

vulkan_api vk;

static void start_once(void) {
    void *library = dlopen(VULKAN_LOADER, RTLD_NOW | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, "vkGetInstanceProcAddr") : NULL;
    if (!symbol) {
        log_debug("no Vulkan: %s", dlerror());
        return;
    }
    PFN_vkGetInstanceProcAddr find;
    memcpy(&find, &symbol, sizeof find);
    PFN_vkCreateInstance create = (PFN_vkCreateInstance)find(NULL, "vkCreateInstance");

    VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "pumice",
                                     .apiVersion = VK_API_VERSION_1_3};
    VkInstanceCreateInfo info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                 .pApplicationInfo = &application};
    VkInstance instance;
    VkResult result = create(&info, NULL, &instance);
    if (result != VK_SUCCESS) {
        log_debug("no Vulkan: no driver could start (error %d)", (int)result);
        return;
    }
#define LOAD(name) vk.name = (PFN_vk##name)find(instance, "vk" #name);
    VULKAN_FUNCTIONS(LOAD)
#undef LOAD
    if (vk.GetBufferDeviceAddress)
        vk.instance = instance;
    else
        log_debug("no Vulkan: the loader is older than 1.2");
}

bool vulkan_start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_once);
    return vk.instance != VK_NULL_HANDLE;
}

bool is_out_of_memory(VkResult result) {
    return result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
           result == VK_ERROR_TOO_MANY_OBJECTS || result == VK_ERROR_MEMORY_MAP_FAILED ||
           result == VK_ERROR_OUT_OF_POOL_MEMORY;
}

bool vulkan_check(VkResult result, const char *doing, error *err) {
    if (is_out_of_memory(result))
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of %s memory while %s",
                result == VK_ERROR_OUT_OF_HOST_MEMORY ? "host" : "device", doing);
    else if (result == VK_ERROR_DEVICE_LOST)
        fail(err, "the driver reset the device while %s", doing);
    else if (result < 0)
        fail(err, "Vulkan error %d while %s", (int)result, doing);
    return !failed(err);
}
