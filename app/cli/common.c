#include "common.h"

#include <errno.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform.h"

void refuse(pumice_error *err, const char *format, ...) {
    if (failed(err))
        return;
    err->status = PUMICE_FAILED;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
}

void add_advice(pumice_error *err, const char *advice) {
    size_t used = strlen(err->message);
    snprintf(err->message + used, sizeof err->message - used, "; %s", advice);
}

file_use use_of_file(const char *path) {
    pumice_error unreadable = {0};
    pumice_file_info *info = path ? pumice_inspect(path, &unreadable) : NULL;
    file_use use = info && info->network_count > 0 ? USE_LANGUAGE : USE_UNKNOWN;
    for (size_t i = 0; info && i < info->network_count; i++)
        if (strcmp(info->networks[i].role, "language model") != 0 &&
            strcmp(info->networks[i].role, "text encoder") != 0)
            use = USE_PICTURES;
    pumice_file_info_free(info);
    return use;
}

void *must_have(void *memory, pumice_error *err) {
    if (!memory)
        refuse(err, "out of memory");
    return memory;
}

const char *environment_value(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

file_path make_path(pumice_error *err, const char *format, ...) {
    file_path path;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof path.text)
        refuse(err, "the path %.80s... is too long", path.text);
    return path;
}

static file_path part_of(const char *path, char *(*cut)(char *)) {
    file_path copy, part;
    snprintf(copy.text, sizeof copy.text, "%s", path);
    snprintf(part.text, sizeof part.text, "%s", cut(copy.text));
    return part;
}

file_path folder_of(const char *path) {
    return part_of(path, dirname);
}

file_path name_of(const char *path) {
    return part_of(path, basename);
}

bool path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

file_path cache_folder(const char *below) {
    pumice_error too_long = {0};
    const char *cache = environment_value("XDG_CACHE_HOME"),
               *home = environment_value(HOME_VARIABLE);
    file_path path = make_path(&too_long, "%s%s/pumice/%s",
                               cache  ? cache
                               : home ? home
                                      : "",
                               cache ? "" : "/.cache", below);
    return (cache || home) && !failed(&too_long) ? path : (file_path){""};
}

void make_folders(const char *folder, pumice_error *err) {
    file_path path = make_path(err, "%s/", folder);
    for (char *end = path.text; !failed(err) && (end = strpbrk(end + 1, PATH_SEPARATORS));) {
        *end = '\0';
        if (mkdir(path.text, 0777) != 0 && errno != EEXIST)
            refuse(err, "cannot create the folder %s: %s", path.text, strerror(errno));
        *end = '/';
    }
}
