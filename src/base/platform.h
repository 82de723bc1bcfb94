// What systems do each in their own way. All else is written for POSIX, of which windows/posix.h
// adds what Windows lacks. There, a file in a folder windows/ replaces its namesake above.
#pragma once

#include "base/common.h"

#ifdef _WIN32
#define PATH_SEPARATORS "/\\"
#define VULKAN_LOADER "vulkan-1.dll"
#else
#define PATH_SEPARATORS "/"
#define VULKAN_LOADER "libvulkan.so.1"
#endif

// Whether both exist, and are one file.
bool is_same_file(const char *path, const char *other);

// The physical cores that this thread may run on; 0 if that is not known.
int allowed_cores(void);

// Whether the system keeps AMX's registers for this process, once it is asked to.
bool system_allows_amx(void);
