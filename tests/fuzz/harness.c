// What libFuzzer calls. Seeds go into the folder that the last argument names.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuzz.h"

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static char *corpus;

void report_broken(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

void add_seed(buffer contents) {
    static int count;
    save(text("%s/seed-%d", corpus, count++), contents);
}

const char *as_file(const void *bytes, size_t size) {
    // Emptying the file each time would make the file system write it to disk.
    static int file = -1;
    if (file < 0)
        file = open("input", O_WRONLY | O_CREAT, 0600);
    REQUIRE(pwrite(file, bytes, size, 0) == (ssize_t)size && ftruncate(file, (off_t)size) == 0);
    return "input";
}

// The linker puts these in place of file_map and file_unmap, since ASan sees a read past the end of
// an allocation but not one past the end of a mapped file.
// NOLINTBEGIN(*-reserved-identifier): the linker chooses the names.
__typeof__(file_map) __wrap_file_map, __real_file_map;
__typeof__(file_unmap) __wrap_file_unmap, __real_file_unmap;
__typeof__(file_give_back) __wrap_file_give_back;

mapped_file __wrap_file_map(const char *path, error *err) {
    mapped_file map = __real_file_map(path, err), copy = map;
    if (map.bytes) {
        uint8_t *bytes = malloc(map.size);
        REQUIRE(bytes);
        copy.bytes = memcpy(bytes, map.bytes, map.size);
    }
    __real_file_unmap(&map);
    return copy;
}

void __wrap_file_unmap(mapped_file *file) {
    free((void *)file->bytes);
    *file = (mapped_file){0};
}

void __wrap_file_give_back(const uint8_t *bytes, int64_t size) {
    (void)bytes, (void)size;
}
// NOLINTEND(*-reserved-identifier)

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    corpus = (*arguments)[*count - 1];
    if (is_folder(corpus))
        add_seeds();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    try_input(bytes, size);
    return 0;
}

void add_text_seeds(const char *const *texts, size_t count) {
    for (size_t i = 0; i < count; i++) {
        buffer seed = {0};
        put(&seed, texts[i], strlen(texts[i]));
        add_seed(seed);
    }
}
