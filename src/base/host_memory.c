#include "base/host_memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The number after `key` in a file of such lines, or -1.
static int64_t number_after(const char *path, const char *key) {
    FILE *file = fopen(path, "re");
    int64_t found = -1;
    for (char line[256]; file && found < 0 && fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            found = strtoll(line + strlen(key), NULL, 10);
    if (file)
        fclose(file);
    return found;
}

int64_t host_free_bytes(void) {
    return number_after("/proc/meminfo", "MemAvailable:") * 1024;
}

int64_t host_used_bytes(void) {
    return number_after("/proc/self/status", "RssAnon:") * 1024;
}
