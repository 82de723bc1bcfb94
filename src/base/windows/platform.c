#include "base/platform.h"

#include <windows.h>

static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *identity) {
    HANDLE file = CreateFileA(path, 0, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE, NULL,
                              OPEN_EXISTING, 0, NULL);
    if (file == INVALID_HANDLE_VALUE)
        return false;
    bool is_known = GetFileInformationByHandle(file, identity);
    CloseHandle(file);
    return is_known;
}

bool is_same_file(const char *path, const char *other) {
    BY_HANDLE_FILE_INFORMATION a, b;
    return identify(path, &a) && identify(other, &b) &&
           a.dwVolumeSerialNumber == b.dwVolumeSerialNumber &&
           a.nFileIndexHigh == b.nFileIndexHigh && a.nFileIndexLow == b.nFileIndexLow;
}

// Of one group of processors, which has at most 64.
int allowed_cores(void) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[512];
    DWORD size = sizeof parts;
    DWORD_PTR allowed, existing;
    int cores = 0;
    if (GetLogicalProcessorInformation(parts, &size) &&
        GetProcessAffinityMask(GetCurrentProcess(), &allowed, &existing))
        for (size_t i = 0; i < size / sizeof *parts; i++)
            cores +=
                parts[i].Relationship == RelationProcessorCore && parts[i].ProcessorMask & allowed;
    return cores;
}

bool system_allows_amx(void) {
    enum { TILE_CONFIGURATION_AND_DATA = 1 << 17 | 1 << 18 };
    return (GetEnabledXStateFeatures() & TILE_CONFIGURATION_AND_DATA) ==
           TILE_CONFIGURATION_AND_DATA;
}
