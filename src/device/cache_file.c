#include "device/cache_file.h"

#include <limits.h>

#include "base/log.h"

typedef struct {
    char text[PATH_MAX]; // empty if there is no cache
} cache_path;

static cache_path path_of(const device *dev, const char *kind) {
    cache_path path = {""};
    if (dev->cache_stem &&
        snprintf(path.text, sizeof path.text, "%s.%s", dev->cache_stem, kind) >= PATH_MAX)
        path.text[0] = '\0';
    return path;
}

FILE *cache_file_open(const device *dev, const char *kind) {
    cache_path path = path_of(dev, kind);
    return fopen(path.text, "re");
}

mapped_file cache_file_map(const device *dev, const char *kind) {
    cache_path path = path_of(dev, kind);
    return file_map(path.text, &(error){0});
}

void cache_file_remove(const device *dev, const char *kind) {
    cache_path path = path_of(dev, kind);
    remove(path.text);
}

void cache_file_replace(const device *dev, const char *kind,
                        void (*write)(FILE *stream, const void *content), const void *content) {
    cache_path path = path_of(dev, kind);
    if (!*path.text)
        return;
    error problem = {0};
    make_parents(path.text, &problem);
    new_file file = file_create(path.text, &problem);
    if (!failed(&problem))
        write(file.stream, content);
    file_finish(&file, &problem);
    if (failed(&problem))
        log_debug("%s", problem.message);
}
