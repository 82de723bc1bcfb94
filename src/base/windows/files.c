// Paths are UTF-8, since the program's manifest makes that its code page.
#include "base/windows/posix.h"

#include <errno.h>
#include <windows.h>

#include "base/platform.h"

#undef fopen
#undef fclose

static HANDLE handle_of(int descriptor) {
    return (HANDLE)_get_osfhandle(descriptor);
}

// 0, or -1 with errno set.
static int outcome(BOOL has_succeeded) {
    static const struct {
        DWORD code;
        int number;
    } causes[] = {{ERROR_FILE_NOT_FOUND, ENOENT},
                  {ERROR_PATH_NOT_FOUND, ENOENT},
                  {ERROR_ACCESS_DENIED, EACCES},
                  {ERROR_SHARING_VIOLATION, EBUSY},
                  {ERROR_USER_MAPPED_FILE, EBUSY},
                  {ERROR_DISK_FULL, ENOSPC},
                  {ERROR_NOT_ENOUGH_MEMORY, ENOMEM},
                  {ERROR_INVALID_NAME, EINVAL},
                  {ERROR_FILENAME_EXCED_RANGE, ENAMETOOLONG}};
    if (has_succeeded)
        return 0;
    DWORD code = GetLastError();
    errno = EIO;
    for (size_t i = 0; i < COUNT(causes); i++)
        if (causes[i].code == code)
            errno = causes[i].number;
    return -1;
}

int posix_rename(const char *from, const char *to) {
    return outcome(MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING));
}

int posix_mkdir(const char *path, int permissions) {
    (void)permissions;
    int separators = 0;
    for (const char *next = path; (next = strpbrk(next, PATH_SEPARATORS)); next++)
        separators++;
    bool is_drive = strlen(path) == 2 && path[1] == ':';
    if (!is_drive && !(strspn(path, PATH_SEPARATORS) >= MIN(strlen(path), 2) && separators <= 3))
        return _mkdir(path);
    errno = EEXIST;
    return -1;
}

int posix_isatty(int descriptor) {
    return GetConsoleMode(handle_of(descriptor), &(DWORD){0}) != 0;
}

FILE *posix_fopen(const char *path, const char *mode) {
    char own[8];
    snprintf(own, sizeof own, "%c%sb%sN", *mode, strchr(mode, '+') ? "+" : "",
             strchr(mode, 'x') ? "x" : "");
    return fopen(path, own);
}

// A stream in memory is a temporary file, which is read back as it closes.
typedef struct memory_stream {
    struct memory_stream *next;
    FILE *stream;
    char **text;
    size_t *size;
} memory_stream;

static SRWLOCK memory_streams_lock = SRWLOCK_INIT;
static memory_stream *memory_streams;

FILE *open_memstream(char **text, size_t *size) {
    memory_stream *added = malloc(sizeof *added);
    FILE *stream = added ? tmpfile() : NULL;
    if (!stream) {
        free(added);
        return NULL;
    }
    AcquireSRWLockExclusive(&memory_streams_lock);
    *added = (memory_stream){memory_streams, stream, text, size};
    memory_streams = added;
    ReleaseSRWLockExclusive(&memory_streams_lock);
    return stream;
}

static bool read_back(const memory_stream *m) {
    bool is_written = fflush(m->stream) == 0 && !ferror(m->stream);
    *m->size = (size_t)MAX(ftello(m->stream), 0);
    *m->text = calloc(*m->size + 1, 1);
    rewind(m->stream);
    return is_written && *m->text && fread(*m->text, 1, *m->size, m->stream) == *m->size;
}

int posix_fclose(FILE *stream) {
    AcquireSRWLockExclusive(&memory_streams_lock);
    memory_stream **link = &memory_streams;
    while (*link && (*link)->stream != stream)
        link = &(*link)->next;
    memory_stream *found = *link;
    if (found)
        *link = found->next;
    ReleaseSRWLockExclusive(&memory_streams_lock);
    bool is_whole = !found || read_back(found);
    free(found);
    return fclose(stream) == 0 && is_whole ? 0 : EOF;
}

ssize_t pread(int descriptor, void *bytes, size_t size, off_t at) {
    return lseek(descriptor, at, SEEK_SET) < 0 ? -1 : read(descriptor, bytes, MIN(size, INT_MAX));
}

ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t at) {
    return lseek(descriptor, at, SEEK_SET) < 0 ? -1 : write(descriptor, bytes, MIN(size, INT_MAX));
}

int flock(int descriptor, int operation) {
    DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | (operation & LOCK_NB ? LOCKFILE_FAIL_IMMEDIATELY : 0);
    return outcome(LockFileEx(handle_of(descriptor), flags, 0, 1, 0, &(OVERLAPPED){0}));
}

int statvfs(const char *folder, struct statvfs *disk) {
    ULARGE_INTEGER available = {0};
    int result = outcome(GetDiskFreeSpaceExA(folder, &available, NULL, NULL));
    *disk = (struct statvfs){available.QuadPart, 1};
    return result;
}

void *mmap(void *wish, size_t size, int protection, int flags, int descriptor, off_t at) {
    (void)wish, (void)protection, (void)flags;
    HANDLE mapping = CreateFileMappingA(handle_of(descriptor), NULL, PAGE_READONLY, 0, 0, NULL);
    void *bytes = mapping ? MapViewOfFile(mapping, FILE_MAP_READ, at >> 32, (DWORD)at, size) : NULL;
    outcome(bytes != NULL);
    if (mapping)
        CloseHandle(mapping);
    return bytes;
}

int munmap(void *bytes, size_t size) {
    (void)size;
    return outcome(UnmapViewOfFile(bytes));
}

int madvise(void *bytes, size_t size, int advice) {
    // Unlocking pages that are not locked takes them out of the working set.
    if (advice == MADV_DONTNEED)
        VirtualUnlock(bytes, size);
    return 0;
}
