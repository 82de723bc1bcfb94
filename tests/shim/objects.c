// The objects that exist, so that none can leak unseen.
#include <stdio.h>

#include "state.h"

static object objects[1 << 16];
static size_t object_count;

void remember(object made) {
    pthread_mutex_lock(&shim_lock);
    if (object_count == COUNT(objects))
        shim_stop("there are more than %zu objects", object_count);
    objects[object_count++] = made;
    pthread_mutex_unlock(&shim_lock);
}

static object find(const void *handle, bool removes) {
    object found = {0};
    pthread_mutex_lock(&shim_lock);
    for (size_t i = 0; i < object_count && !found.handle; i++) {
        if (objects[i].handle != handle)
            continue;
        found = objects[i];
        if (removes)
            objects[i] = objects[--object_count];
    }
    pthread_mutex_unlock(&shim_lock);
    return found;
}

object recall(const void *handle) {
    return find(handle, false);
}

object forget(const void *handle) {
    return find(handle, true);
}

void count_leaks(VkDevice owner) {
    pthread_mutex_lock(&shim_lock);
    for (size_t i = object_count; i-- > 0;) {
        if (owner && objects[i].owner != owner)
            continue;
        if (objects[i].kind) {
            fprintf(stderr, "shim: a Vk%s has leaked\n", objects[i].kind);
            report.leaks++;
        }
        objects[i] = objects[--object_count];
    }
    pthread_mutex_unlock(&shim_lock);
}

#define CREATE(name)                                                                               \
    VkResult shim_Create##name(VkDevice device, const Vk##name##CreateInfo *info,                  \
                               const VkAllocationCallbacks *allocator, Vk##name *made) {           \
        VkResult result = real.Create##name(device, info, allocator, made);                        \
        if (result == VK_SUCCESS)                                                                  \
            remember((object){.handle = *made, #name, device});                                    \
        return result;                                                                             \
    }
PLAIN_OBJECTS(CREATE)

#define DESTROY(name)                                                                              \
    void shim_Destroy##name(VkDevice device, Vk##name handle,                                      \
                            const VkAllocationCallbacks *allocator) {                              \
        forget(handle);                                                                            \
        real.Destroy##name(device, handle, allocator);                                             \
    }
PLAIN_OBJECTS(DESTROY)
DESTROY(Buffer)
DESTROY(CommandPool)
