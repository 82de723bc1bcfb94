// Real devices. Sizes of heaps and the Adreno's limits are assumptions, on the strict side.
#include <string.h>

#include "state.h"

enum { AMD = 0x1002, QUALCOMM = 0x5143 };

enum {
    OWN = VK_MEMORY_HEAP_DEVICE_LOCAL_BIT,
    LOCAL = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT,
    VISIBLE = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT,
    MAPPED = VISIBLE | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
    CACHED = VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
    PROTECTED = VK_MEMORY_PROPERTY_PROTECTED_BIT,
    // Only for a program that enables deviceCoherentMemory.
    SLOW = VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD | VK_MEMORY_PROPERTY_DEVICE_UNCACHED_BIT_AMD,
};

enum {
    TRANSFER = VK_QUEUE_TRANSFER_BIT,
    COMPUTE = VK_QUEUE_COMPUTE_BIT | TRANSFER,
    GRAPHICS = VK_QUEUE_GRAPHICS_BIT | COMPUTE,
};

static const profile profiles[] = {
    {.name = "lavapipe", .families = {GRAPHICS}},
    {
        .name = "rx470",
        .description = "Radeon RX 470 on RADV (imitated)",
        .type = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
        .vendor = AMD,
        .api_version = VK_API_VERSION_1_3,
        .lacks = LACKS_F16 | LACKS_FAST_DOT | LACKS_MATRIX | LACKS_NVIDIA,
        .shared_bytes = 64 << 10,
        .storage_range = UINT32_MAX,
        .allocation_count = UINT32_MAX,
        .groups_across = UINT32_MAX,
        .largest_allocation = 4 * GIB - 4,
        // Without a resizable BAR, the host reaches 256 MiB of the card.
        .heaps = {{3840 * MIB, OWN}, {8 * GIB, 0}, {256 * MIB, OWN}},
        .type_count = 4,
        .types = {{LOCAL, 0}, {MAPPED, 1}, {LOCAL | MAPPED, 2}, {MAPPED | CACHED, 1}},
        .families = {GRAPHICS, COMPUTE},
    },
    {
        .name = "rx6950xt",
        .description = "Radeon RX 6950 XT on Windows (imitated)",
        .type = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
        .vendor = AMD,
        .api_version = VK_API_VERSION_1_3,
        .lacks = LACKS_MATRIX | LACKS_NVIDIA,
        .shared_bytes = 32 << 10,
        .storage_range = UINT32_MAX,
        .allocation_count = 4096,
        .groups_across = 65535,
        .largest_allocation = 2 * GIB,
        .heaps = {{16 * GIB - 272 * MIB, OWN}, {16 * GIB, 0}, {256 * MIB, OWN}},
        .type_count = 6,
        .types = {{LOCAL, 0},
                  {MAPPED, 1},
                  {LOCAL | MAPPED, 2},
                  {MAPPED | CACHED, 1},
                  {LOCAL | SLOW, 0},
                  {MAPPED | SLOW, 1}},
        .families = {GRAPHICS, COMPUTE, TRANSFER},
    },
    {
        .name = "radeon890m",
        .description = "Radeon 890M on RADV (imitated)",
        .type = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        .vendor = AMD,
        .api_version = VK_API_VERSION_1_3,
        .lacks = LACKS_NVIDIA,
        .shared_bytes = 64 << 10,
        .storage_range = UINT32_MAX,
        .allocation_count = UINT32_MAX,
        .groups_across = UINT32_MAX,
        .largest_allocation = 4 * GIB - 4,
        // The memory that it shares with the host, and a carve-out.
        .heaps = {{14 * GIB, 0}, {4 * GIB, OWN}},
        .type_count = 6,
        .types = {{LOCAL, 1},
                  {MAPPED, 0},
                  {LOCAL | MAPPED, 1},
                  {MAPPED | CACHED, 0},
                  {LOCAL | SLOW, 1},
                  {MAPPED | SLOW, 0}},
        .families = {GRAPHICS, COMPUTE},
    },
    {
        .name = "adreno830",
        .description = "Adreno 830 (imitated)",
        .type = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
        .vendor = QUALCOMM,
        .api_version = VK_API_VERSION_1_3,
        .lacks = LACKS_FAST_DOT | LACKS_MATRIX | LACKS_NVIDIA | LACKS_64_BITS | LACKS_BUDGET |
                 LACKS_HOST_IMPORT,
        .shared_bytes = 32 << 10,
        .storage_range = 128 << 20,
        .allocation_count = 4096,
        .groups_across = 65535,
        .largest_allocation = GIB,
        .heaps = {{11 * GIB, OWN}, {4 * GIB - MIB, OWN}},
        .type_count = 5,
        .types = {{LOCAL, 0},
                  {LOCAL | MAPPED, 0},
                  {LOCAL | VISIBLE | CACHED, 0},
                  {LOCAL | MAPPED | CACHED, 0},
                  {LOCAL | PROTECTED, 1}},
        .families = {GRAPHICS},
    },
};

const profile *find_profile(const char *name) {
    for (size_t i = 0; i < COUNT(profiles); i++)
        if (strcmp(profiles[i].name, name) == 0)
            return &profiles[i];
    shim_stop("there is no device called \"%s\"", name);
}
