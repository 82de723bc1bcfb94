// What a physical device can do, less what the options and the build leave out.
#pragma once

#include "device/device.h"
#include "device/vulkan/api.h"

// What kernel rows ask for.
enum {
    CAN_DOT = 1,             // fast dot products of four packed bytes
    CAN_MATRIX_F16 = 2,      // KHR cooperative matrices, F16 operands with F32 sums
    CAN_MATRIX_F16_SUMS = 4, // the same shape with F16 sums
    CAN_MATRIX_BF16 = 8,     // the same shape with BF16 operands
    CAN_MATRIX_I8 = 16,      // the same shape of sums from bytes
    CAN_MATRIX2 = 32,        // sums that become operands in registers
    CAN_HALF = 64,           // F16 arithmetic
};

typedef struct {
    uint32_t family, index;
} queue_place;

enum { MAX_QUEUES = 2 };

typedef struct {
    VkPhysicalDevice physical;
    pumice_device_info info;
    char identity[32]; // of the chip and the version of its driver
    VkPhysicalDeviceLimits limits;
    VkPhysicalDeviceMemoryProperties memory;
    int64_t largest_allocation;
    uint32_t device_heaps, host_heaps; // a bit for each that takes work, and staging
    int64_t carve_out;
    queue_place queues[MAX_QUEUES]; // the first computes and the last fetches
    int queue_count;
    uint32_t timestamp_bits;

    unsigned can;
    uint32_t subgroup;        // the size that every pipeline is made for
    uint32_t m, n, k, byte_k; // of a cooperative matrix product
    bool sets_subgroup_size, fills_subgroups;
    bool is_discrete, is_software, is_1_3;
    bool is_unified, has_budget;
} abilities;

// The devices that can run the plain kernels, in the driver's order or in that of
// GGML_VK_VISIBLE_DEVICES.
size_t find_devices(const pumice_device_options *options, abilities *found, size_t capacity);

// resources.c
bool is_ordinary_memory(const VkMemoryType *type);
void choose_heaps(abilities *a, const pumice_device_options *options);
bool choose_queues(abilities *a, const pumice_device_options *options); // false if none computes

bool is_vulkan_tier(const char *name);
bool is_vulkan_feature(const char *name);

// With the extensions and features that `a` promises.
VkDevice create_logical_device(const abilities *a, error *err);
