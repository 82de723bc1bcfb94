// A device's facts, for a report of a fault.
#include <stdio.h>
#include <string.h>

#include "device/report.h"
#include "device/vulkan/gpu.h"

static void describe_driver(const abilities *a, const report *r) {
    VkPhysicalDeviceDriverProperties driver = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &driver};
    vk.GetPhysicalDeviceProperties2(a->physical, &all);
    uint32_t api = all.properties.apiVersion;
    say(r, "driver", "%s, %s", driver.driverName, driver.driverInfo);
    say(r, "identity", "%s", a->identity);
    say(r, "Vulkan", "%u.%u.%u", VK_API_VERSION_MAJOR(api), VK_API_VERSION_MINOR(api),
        VK_API_VERSION_PATCH(api));
}

static void describe_abilities(const abilities *a, const report *r) {
    static const struct {
        unsigned can;
        const char *name;
    } names[] = {
        {CAN_HALF, "f16 arithmetic"},        {CAN_DOT, "int8 dot products"},
        {CAN_MATRIX_F16, "f16 matrices"},    {CAN_MATRIX_F16_SUMS, "f16 sums"},
        {CAN_MATRIX_BF16, "bf16 matrices"},  {CAN_MATRIX_I8, "int8 matrices"},
        {CAN_MATRIX2, "matrix conversions"},
    };
    char list[256] = "f32 arithmetic";
    for (size_t i = 0; i < COUNT(names); i++)
        if (a->can & names[i].can)
            snprintf(list + strlen(list), sizeof list - strlen(list), ", %s", names[i].name);
    say(r, "abilities", "%s", list);
    if (a->can & CAN_MATRIX_F16)
        say(r, "matrix shape", "%u x %u x %u", a->m, a->n, a->k);
    say(r, "subgroup", "%u%s", a->subgroup, a->sets_subgroup_size ? ", on request" : "");
}

static void describe_limits(const gpu *g, const report *r) {
    const VkPhysicalDeviceLimits *l = &g->abilities.limits;
    say(r, "workgroup", "%u threads, %u KiB shared", l->maxComputeWorkGroupInvocations,
        l->maxComputeSharedMemorySize >> 10);
    say(r, "workgroups", "%u x %u x %u", l->maxComputeWorkGroupCount[0],
        l->maxComputeWorkGroupCount[1], l->maxComputeWorkGroupCount[2]);
    say(r, "buffers", "at most %u, of at most %.0f MiB", l->maxMemoryAllocationCount,
        in_mib(g->base.largest_buffer));
}

static void describe_resources(const gpu *g, const report *r) {
    const abilities *a = &g->abilities;
    say(r, "memory", "%s, %s", a->is_unified ? "shared with the host" : "its own",
        a->has_budget ? "with a live budget" : "without a live budget");
    memory_state heaps[VK_MAX_MEMORY_HEAPS] = {0};
    measure_heaps(g, heaps);
    for (uint32_t i = 0; i < a->memory.memoryHeapCount; i++) {
        char name[16];
        snprintf(name, sizeof name, "heap %u", i);
        say(r, name, "%.0f MiB, %.0f used, %.0f free%s%s",
            in_mib((int64_t)a->memory.memoryHeaps[i].size), in_mib(heaps[i].used),
            in_mib(heaps[i].free), a->device_heaps >> i & 1 ? ", for work" : "",
            a->host_heaps >> i & 1 ? ", for staging" : "");
    }
    for (int i = 0; i < a->queue_count; i++)
        say(r, i ? "queue for fetching" : "queue for computing", "number %u of family %u",
            a->queues[i].index, a->queues[i].family);
}

void gpu_describe(device *dev, void (*line)(const char *name, const char *value, void *context),
                  void *context) {
    const gpu *g = (gpu *)dev;
    const report r = {line, context};
    describe_driver(&g->abilities, &r);
    describe_abilities(&g->abilities, &r);
    describe_limits(g, &r);
    describe_resources(g, &r);
}
