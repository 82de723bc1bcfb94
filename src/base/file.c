#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/platform.h"

mapped_file file_map(const char *path, error *err) {
    mapped_file file = {0};
    if (failed(err))
        return file;
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0) {
        fail(err, "cannot open %s: %s", path, strerror(errno));
    } else if (!S_ISREG(status.st_mode)) {
        fail(err, "%s is not a regular file", path);
    } else if (status.st_size > 0) {
        void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (bytes == MAP_FAILED)
            fail(err, "cannot map %s: %s", path, strerror(errno));
        else
            file = (mapped_file){bytes, (size_t)status.st_size};
    }
    if (descriptor >= 0)
        close(descriptor);
    return file;
}

void file_unmap(mapped_file *file) {
    if (file->bytes)
        munmap((void *)file->bytes, file->size);
    *file = (mapped_file){0};
}

void file_give_back(const uint8_t *bytes, int64_t size) {
    size_t before = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(bytes - before), before + (size_t)size, MADV_DONTNEED);
}

bool is_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

const char *path_base_name(const char *path) {
    for (const char *separator; (separator = strpbrk(path, PATH_SEPARATORS));)
        path = separator + 1;
    return path;
}

void make_parents(const char *path, error *err) {
    arena pool = {0};
    char *prefix = failed(err) ? NULL : arena_text(&pool, path, strlen(path), err);
    for (char *end = prefix;
         end && *end && !failed(err) && (end = strpbrk(end + 1, PATH_SEPARATORS));) {
        *end = '\0';
        if (mkdir(prefix, 0777) != 0 && errno != EEXIST)
            fail(err, "cannot create the folder %s: %s", prefix, strerror(errno));
        *end = '/';
    }
    arena_free(&pool);
}

// Under the lock, the list names exactly the temporary files that exist.
typedef struct temporary {
    struct temporary *next;
    char path[];
} temporary;

static pthread_mutex_t temporaries_lock = PTHREAD_MUTEX_INITIALIZER;
static temporary *temporaries;

void pumice_abandon_files(void) {
    pthread_mutex_lock(&temporaries_lock);
    for (const temporary *t = temporaries; t; t = t->next)
        remove(t->path);
}

new_file file_create(const char *path, error *err) {
    static unsigned serial;
    // A short name of its own, since `path` may already be as long as a name can be.
    int folder_length = (int)(path_base_name(path) - path);
    size_t size = (size_t)folder_length + 64;
    new_file file = {.path = path, .temporary = allocate(1, sizeof(temporary) + size, err)};
    if (!file.temporary)
        return file;
    pthread_mutex_lock(&temporaries_lock);
    snprintf(file.temporary->path, size, "%.*s.pumice-%ld-%u.part", folder_length, path,
             (long)getpid(), serial++);
    file.stream = fopen(file.temporary->path, "wbx");
    if (file.stream) {
        file.temporary->next = temporaries;
        temporaries = file.temporary;
    } else {
        fail(err, "cannot write %s: %s", path, strerror(errno));
    }
    pthread_mutex_unlock(&temporaries_lock);
    return file;
}

static void rename_or_remove(const new_file *file, error *err) {
    pthread_mutex_lock(&temporaries_lock);
    if (!failed(err) && rename(file->temporary->path, file->path) != 0)
        fail(err, "cannot write %s: %s", file->path, strerror(errno));
    if (failed(err))
        remove(file->temporary->path);
    temporary **link = &temporaries;
    while (*link != file->temporary)
        link = &(*link)->next;
    *link = file->temporary->next;
    pthread_mutex_unlock(&temporaries_lock);
}

void file_finish(new_file *file, error *err) {
    if (file->stream) {
        bool is_written = !ferror(file->stream);
        if (fclose(file->stream) != 0 || !is_written)
            fail(err, "cannot write %s: %s", file->path, strerror(errno));
        rename_or_remove(file, err);
    }
    free(file->temporary);
    *file = (new_file){0};
}
