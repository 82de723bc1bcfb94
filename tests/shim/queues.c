// Devices, their queues, and their loss. One real queue serves every family, in the order of
// submission, so work that waits for a later submission never ends.
#include <stdlib.h>
#include <string.h>

#include "state.h"

static logical_device *devices;

// The loader gives a device and its command buffers the same first word.
logical_device *device_of(const void *handle) {
    pthread_mutex_lock(&shim_lock);
    logical_device *d = devices;
    while (d && memcmp(d->handle, handle, sizeof(VK_LOADER_DATA)) != 0)
        d = d->next;
    pthread_mutex_unlock(&shim_lock);
    if (!d)
        shim_stop("a device was used after its end");
    return d;
}

VkResult shim_CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *asked,
                           const VkAllocationCallbacks *allocator, VkDevice *made) {
    (void)allocator;
    VkDeviceQueueCreateInfo only = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                    .pQueuePriorities = &(float){1}};
    VkDeviceCreateInfo info = *asked;
    info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &only;
    VkResult result = check_features(physical_of(physical), asked);
    if (result == VK_SUCCESS)
        result = provide_device(physical_of(physical), &info, made);
    if (result != VK_SUCCESS)
        return result;

    logical_device *d = malloc(sizeof *d);
    if (!d)
        shim_stop("out of memory");
    *d = (logical_device){*made, physical_of(physical), .queue_lock = PTHREAD_MUTEX_INITIALIZER};
    real.GetDeviceQueue(*made, 0, 0, &d->real_queue);
    for (int i = 0; i < MAX_FAMILIES; i++)
        d->queues[i] = (queue){{ICD_LOADER_MAGIC}, d};
    remember((object){.handle = *made, "Device", *made});
    pthread_mutex_lock(&shim_lock);
    d->next = devices;
    devices = d;
    pthread_mutex_unlock(&shim_lock);
    return VK_SUCCESS;
}

void shim_DestroyDevice(VkDevice device, const VkAllocationCallbacks *allocator) {
    (void)allocator;
    if (!device)
        return;
    logical_device *d = device_of(device), **link = &devices;
    forget(device);
    count_leaks(device);
    pthread_mutex_lock(&shim_lock);
    while (*link != d)
        link = &(*link)->next;
    *link = d->next;
    pthread_mutex_unlock(&shim_lock);
    retire_device(d->physical, device);
    free(d);
}

void shim_GetDeviceQueue(VkDevice device, uint32_t family, uint32_t index, VkQueue *out) {
    logical_device *d = device_of(device);
    if (family >= MAX_FAMILIES || !d->physical->is.families[family] || index)
        shim_stop("there is no queue %u in family %u", index, family);
    *out = (VkQueue)&d->queues[family];
}

void shim_GetDeviceQueue2(VkDevice device, const VkDeviceQueueInfo2 *info, VkQueue *out) {
    shim_GetDeviceQueue(device, info->queueFamilyIndex, info->queueIndex, out);
}

VkResult shim_CreateCommandPool(VkDevice device, const VkCommandPoolCreateInfo *asked,
                                const VkAllocationCallbacks *allocator, VkCommandPool *made) {
    VkCommandPoolCreateInfo info = *asked;
    info.queueFamilyIndex = 0;
    VkResult result = real.CreateCommandPool(device, &info, allocator, made);
    if (result == VK_SUCCESS)
        remember((object){.handle = *made, "CommandPool", device});
    return result;
}

static VkResult wait_until_idle(logical_device *d) {
    pthread_mutex_lock(&d->queue_lock);
    VkResult result = real.QueueWaitIdle(d->real_queue);
    pthread_mutex_unlock(&d->queue_lock);
    return result;
}

// Work under way ends first, since the program may now free its memory.
void lose_device(logical_device *d) {
    wait_until_idle(d);
    d->is_lost = true;
}

#define SUBMIT(name, info_type)                                                                    \
    VkResult shim_##name(VkQueue handle, uint32_t count, const info_type *work, VkFence done) {    \
        logical_device *d = ((queue *)handle)->owner;                                              \
        if (d->is_lost)                                                                            \
            return VK_ERROR_DEVICE_LOST;                                                           \
        VkResult result = next_call(CALL_SUBMIT, d);                                               \
        if (result != VK_SUCCESS || d->is_lost)                                                    \
            return result;                                                                         \
        pthread_mutex_lock(&d->queue_lock);                                                        \
        result = real.name(d->real_queue, count, work, done);                                      \
        pthread_mutex_unlock(&d->queue_lock);                                                      \
        return result;                                                                             \
    }
SUBMIT(QueueSubmit, VkSubmitInfo)
SUBMIT(QueueSubmit2, VkSubmitInfo2)

#define UNLESS_LOST(device, call) (device_of(device)->is_lost ? VK_ERROR_DEVICE_LOST : (call))

VkResult shim_DeviceWaitIdle(VkDevice device) {
    return UNLESS_LOST(device, wait_until_idle(device_of(device)));
}

VkResult shim_QueueWaitIdle(VkQueue handle) {
    return shim_DeviceWaitIdle(((queue *)handle)->owner->handle);
}

VkResult shim_WaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                            uint64_t timeout) {
    return UNLESS_LOST(device, real.WaitForFences(device, count, fences, all, timeout));
}

VkResult shim_GetFenceStatus(VkDevice device, VkFence fence) {
    return UNLESS_LOST(device, real.GetFenceStatus(device, fence));
}

VkResult shim_WaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *info, uint64_t timeout) {
    return UNLESS_LOST(device, real.WaitSemaphores(device, info, timeout));
}

VkResult shim_GetSemaphoreCounterValue(VkDevice device, VkSemaphore semaphore, uint64_t *value) {
    return UNLESS_LOST(device, real.GetSemaphoreCounterValue(device, semaphore, value));
}

VkResult shim_GetQueryPoolResults(VkDevice device, VkQueryPool pool, uint32_t first, uint32_t count,
                                  size_t size, void *out, VkDeviceSize stride,
                                  VkQueryResultFlags flags) {
    return UNLESS_LOST(
        device, real.GetQueryPoolResults(device, pool, first, count, size, out, stride, flags));
}
