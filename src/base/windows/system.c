#include "base/windows/posix.h"

#include <windows.h>

#include <bcrypt.h>

void *dlopen(const char *name, int flags) {
    (void)flags;
    // Beside the program and among the system's, but not in the current folder.
    return LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

void *dlsym(void *library, const char *name) {
    return (void *)GetProcAddress(library, name);
}

const char *dlerror(void) {
    static _Thread_local char message[256];
    DWORD flags =
        FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
    FormatMessageA(flags, NULL, GetLastError(), 0, message, sizeof message, NULL);
    return message;
}

int64_t sysconf(int name) {
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    if (name == _SC_PAGESIZE)
        return system.dwPageSize;
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    GlobalMemoryStatusEx(&memory);
    return (int64_t)(memory.ullTotalPhys / system.dwPageSize);
}

ssize_t getrandom(void *bytes, size_t size, unsigned flags) {
    (void)flags;
    NTSTATUS status = BCryptGenRandom(NULL, bytes, (ULONG)size, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
    return BCRYPT_SUCCESS(status) ? (ssize_t)size : -1;
}

int uname(struct utsname *system) {
    OSVERSIONINFOA version = {.dwOSVersionInfoSize = sizeof version};
    if (!GetVersionExA(&version))
        return -1;
    *system = (struct utsname){.sysname = "Windows", .machine = "x86_64"};
    snprintf(system->release, sizeof system->release, "%lu.%lu.%lu", version.dwMajorVersion,
             version.dwMinorVersion, version.dwBuildNumber);
    return 0;
}
