// The parts of POSIX and glibc that pumice uses and MinGW lacks, or has in another meaning. The
// build puts this before each file. They do as much as pumice asks of them, and no more.
#pragma once

#include <direct.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// Plain `printf` would mean the formats of the old C runtime.
#define PRINTF_LIKE(index) __attribute__((format(gnu_printf, index, (index) + 1)))

// strings.c

void *memmem(const void *bytes, size_t size, const void *part, size_t part_size);
void *memrchr(const void *bytes, int byte, size_t size);
char *strndup(const char *text, size_t most);
char *strsep(char **rest, const char *separators);

// files.c

#undef PATH_MAX // 260 characters, which in UTF-8 are more bytes
#define PATH_MAX 4096

// Each open() has O_CLOEXEC, and none is meant to change line ends.
#define O_CLOEXEC (O_NOINHERIT | O_BINARY)
#define O_NONBLOCK 0

#define flockfile _lock_file
#define funlockfile _unlock_file
#define fsync _commit

int posix_rename(const char *from, const char *to); // replaces `to`
int posix_mkdir(const char *path, int permissions); // a drive, a server or a share exists
int posix_isatty(int descriptor);                   // NUL is none
FILE *posix_fopen(const char *path, const char *mode);
int posix_fclose(FILE *stream);
#define rename posix_rename
#define mkdir posix_mkdir
#define isatty posix_isatty
#define fopen posix_fopen
#define fclose posix_fclose

FILE *open_memstream(char **text, size_t *size); // which are set by fclose alone

// They move the descriptor's position.
ssize_t pread(int descriptor, void *bytes, size_t size, off_t at);
ssize_t pwrite(int descriptor, const void *bytes, size_t size, off_t at);

enum { LOCK_EX = 1, LOCK_NB = 2 };
int flock(int descriptor, int operation);

struct statvfs {
    uint64_t f_bavail, f_frsize;
};
int statvfs(const char *folder, struct statvfs *disk);

// For reading whole files.
enum { PROT_READ, MAP_PRIVATE, MADV_DONTNEED, MADV_HUGEPAGE };
#define MAP_FAILED NULL
void *mmap(void *wish, size_t size, int protection, int flags, int descriptor, off_t at);
int munmap(void *bytes, size_t size);
int madvise(void *bytes, size_t size, int advice);

// system.c

enum { RTLD_NOW = 1, RTLD_LOCAL = 2 };
void *dlopen(const char *name, int flags);
void *dlsym(void *library, const char *name);
const char *dlerror(void);

enum { _SC_PAGESIZE, _SC_PHYS_PAGES };
int64_t sysconf(int name);

ssize_t getrandom(void *bytes, size_t size, unsigned flags);

struct utsname {
    char sysname[16], release[40], machine[16];
};
int uname(struct utsname *system);
