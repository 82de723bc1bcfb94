// A device's files in the kernel cache. `kind` ends a file's name, and holds its format's version.
// A cache is disposable, so nothing here fails: what is lost is worked out again.
#pragma once

#include "base/file.h"
#include "device/device.h"

FILE *cache_file_open(const device *dev, const char *kind); // or NULL
mapped_file cache_file_map(const device *dev, const char *kind);
void cache_file_remove(const device *dev, const char *kind);

void cache_file_replace(const device *dev, const char *kind,
                        void (*write)(FILE *stream, const void *content), const void *content);
