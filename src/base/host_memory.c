#include "base/host_memory.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

// Version 1 writes "no limit" as a number near 2^63.
#define NO_LIMIT ((int64_t)1 << 60)

// A machine may have both versions of control groups at once.
enum { VERSIONS = 2, LIMIT_FILES = 2 };

static const struct {
    const char *file_system, *controller; // version 2 names no controller
    const char *limits[LIMIT_FILES], *usage;
    // Keys of memory.stat. Shared memory is on neither list of files.
    const char *active_files, *inactive_files, *inherited_limit;
} versions[VERSIONS] = {
    {"cgroup2",
     "",
     {"memory.max", "memory.high"},
     "memory.current",
     "active_file ",
     "inactive_file ",
     NULL},
    {"cgroup",
     "memory",
     {"memory.limit_in_bytes"},
     "memory.usage_in_bytes",
     "total_active_file ",
     "total_inactive_file ",
     "hierarchical_memory_limit "},
};

// The folder of this process's group. Its first `top_length` bytes name the highest one in sight.
typedef struct {
    char folder[PATH_MAX];
    size_t top_length;
} group;

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

// The number after `key` at the start of a line, or -1.
static int64_t number_after(const char *folder, const char *name, const char *key) {
    FILE *file = name && key ? open_in(folder, name) : NULL;
    int64_t found = -1;
    for (char line[256], *end; file && found < 0 && fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0) {
            int64_t number = strtoll(line + strlen(key), &end, 10);
            found = end == line + strlen(key) ? -1 : number;
        }
    if (file)
        fclose(file);
    return found;
}

// Whether a comma-separated list has `item`. The empty list has the empty item.
static bool lists(char *list, const char *item) {
    for (const char *next; (next = strsep(&list, ","));)
        if (strcmp(next, item) == 0)
            return true;
    return false;
}

// Lines are NUMBER:CONTROLLERS:PATH.
static bool find_membership(const char *root, int version, char path[static PATH_MAX]) {
    FILE *file = open_in(root, "proc/self/cgroup");
    bool is_found = false;
    for (char line[PATH_MAX]; file && !is_found && fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        is_found = lists(strsep(&rest, ":"), versions[version].controller) && rest;
        if (is_found)
            snprintf(path, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    if (file)
        fclose(file);
    return is_found;
}

// mountinfo writes a blank as \040, and so on.
static char *unescaped(char *text) {
    char *out = text;
    for (const char *in = text; *in; in++) {
        bool is_escape = *in == '\\' && strspn(in + 1, "01234567") >= 3;
        *out++ = (char)(is_escape ? (in[1] - '0') * 64 + (in[2] - '0') * 8 + in[3] - '0' : *in);
        in += is_escape ? 3 : 0;
    }
    *out = '\0';
    return text;
}

// A line is ID PARENT DEVICE SUBTREE MOUNT_POINT ... - FILE_SYSTEM SOURCE OPTIONS.
static bool is_mount_of(char *line, int version, const char **subtree, const char **point) {
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    tail += strlen(" - ");
    const char *file_system = strsep(&tail, " ");
    strsep(&tail, " ");
    const char *controller = versions[version].controller;
    if (strcmp(file_system, versions[version].file_system) != 0 ||
        (*controller && !lists(strsep(&tail, "\n"), controller)))
        return false;
    char *fields[5];
    for (size_t i = 0; i < COUNT(fields); i++)
        if (!(fields[i] = strsep(&line, " ")))
            return false;
    *subtree = unescaped(fields[3]);
    *point = unescaped(fields[4]);
    return true;
}

// The rest of `path` below `subtree`, or NULL if it lies elsewhere.
static const char *path_below(const char *path, const char *subtree) {
    size_t length = strcmp(subtree, "/") == 0 ? 0 : strlen(subtree);
    if (strncmp(path, subtree, length) != 0 || strstr(path + length, "/../"))
        return NULL;
    const char *rest = path + length;
    return strcmp(rest, "/") == 0 ? "" : !*rest || *rest == '/' ? rest : NULL;
}

// A container mounts only its own subtree, and may not know it by the name that its group has.
static void find_group(const char *root, int version, group *found) {
    char path[PATH_MAX];
    FILE *file = find_membership(root, version, path) ? open_in(root, "proc/self/mountinfo") : NULL;
    const char *rest = NULL, *subtree, *point;
    for (char line[PATH_MAX]; file && !rest && fgets(line, sizeof line, file);) {
        if (!is_mount_of(line, version, &subtree, &point))
            continue;
        rest = path_below(path, subtree);
        if (rest || !*found->folder) {
            snprintf(found->folder, sizeof found->folder, "%s%s%s", root, point, rest ? rest : "");
            found->top_length = strlen(root) + strlen(point);
        }
    }
    if (file)
        fclose(file);
}

static void impose(host_budget *budget, const char *name, int64_t limit, int64_t used) {
    budget->free = MIN(budget->free, MAX(limit - MAX(used, 0), 0));
    if (!budget->limited_by || limit < budget->limit) {
        budget->limit = limit;
        budget->limited_by = name;
    }
}

static void impose_folder(host_budget *budget, int version, const char *folder, bool is_top) {
    int64_t limit = NO_LIMIT;
    for (int i = 0; i < LIMIT_FILES; i++) {
        int64_t written = number_after(folder, versions[version].limits[i], "");
        limit = written < 0 ? limit : MIN(limit, written);
    }
    int64_t inherited =
        is_top ? number_after(folder, "memory.stat", versions[version].inherited_limit) : -1;
    limit = inherited < 0 ? limit : MIN(limit, inherited);
    if (limit == NO_LIMIT)
        return;
    int64_t active = number_after(folder, "memory.stat", versions[version].active_files);
    int64_t inactive = number_after(folder, "memory.stat", versions[version].inactive_files);
    int64_t used = number_after(folder, versions[version].usage, "");
    impose(budget, "a control group", limit, used - MAX(active, 0) - MAX(inactive, 0));
}

static void impose_group(host_budget *budget, int version, const group *g) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", g->folder);
    for (bool is_top = !*folder; !is_top;) {
        char *separator = strrchr(folder, '/');
        is_top = !separator || strlen(folder) <= g->top_length;
        impose_folder(budget, version, folder, is_top);
        if (separator)
            *separator = '\0';
    }
}

static void impose_resource_limits(host_budget *budget, const char *root) {
    static const struct {
        int resource;
        const char *name, *usage;
    } resources[] = {{RLIMIT_AS, "ulimit -v", "VmSize:"}, {RLIMIT_DATA, "ulimit -d", "VmData:"}};
    for (size_t i = 0; i < COUNT(resources); i++) {
        struct rlimit limit;
        if (getrlimit(resources[i].resource, &limit) == 0 && limit.rlim_cur < (rlim_t)NO_LIMIT)
            impose(budget, resources[i].name, (int64_t)limit.rlim_cur,
                   number_after(root, "proc/self/status", resources[i].usage) * 1024);
    }
}

static host_budget budget_of(const char *root, const group groups[VERSIONS]) {
    host_budget budget = {.free = number_after(root, "proc/meminfo", "MemAvailable:") * 1024};
    if (budget.free < 0) // as in a chroot without /proc
        budget.free = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    for (int version = 0; version < VERSIONS; version++)
        impose_group(&budget, version, &groups[version]);
    impose_resource_limits(&budget, root);
    return budget;
}

host_budget host_budget_under(const char *root) {
    group groups[VERSIONS] = {0};
    for (int version = 0; version < VERSIONS; version++)
        find_group(root, version, &groups[version]);
    return budget_of(root, groups);
}

// The table of mounts is slow to read, and a process seldom moves. Limits are read each time.
static group own_groups[VERSIONS];

static void find_own_groups(void) {
    for (int version = 0; version < VERSIONS; version++)
        find_group("", version, &own_groups[version]);
}

host_budget host_budget_now(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_own_groups);
    return budget_of("", own_groups);
}

int64_t host_free_bytes(void) {
    return host_budget_now().free;
}

int64_t host_used_bytes(void) {
    int64_t kibibytes = number_after("", "proc/self/status", "RssAnon:");
    return MAX(kibibytes, 0) * 1024;
}
