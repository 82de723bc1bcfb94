// Changes to SPIR-V that make up for the wrapped driver.
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "state.h"

enum { HEADER = 5, BOUND = 3, SUBGROUP_SCOPE = 3, SPEC_ID = 1 };
enum {
    NOP = 0,
    CONSTANT = 43,
    SPEC_TRUE = 48,
    SPEC_FALSE = 49,
    SPEC_CONSTANT = 50,
    DECORATE = 71,
    CONTROL_BARRIER = 224,
    MEMORY_BARRIER = 225,
};

static void *zeros(size_t count, size_t size) {
    void *bytes = calloc(count, size);
    if (!bytes)
        shim_stop("out of memory");
    return bytes;
}

spirv copy_code(const uint32_t *words, size_t bytes) {
    return (spirv){memcpy(zeros(bytes, 1), words, bytes), bytes};
}

static const uint32_t *end_of(spirv code) {
    return code.words + code.bytes / sizeof *code.words;
}

void weaken_subgroup_barriers(spirv code) {
    bool *is_subgroup = zeros(code.words[BOUND], sizeof(bool));
    for (uint32_t *op = code.words + HEADER; op < end_of(code); op += *op >> 16) {
        if (*op == (4 << 16 | CONSTANT))
            is_subgroup[op[2]] = op[3] == SUBGROUP_SCOPE;
        if (*op == (4 << 16 | CONTROL_BARRIER) && is_subgroup[op[1]]) {
            op[0] = 1 << 16 | NOP;
            op[1] = 3 << 16 | MEMORY_BARRIER;
        }
    }
    free(is_subgroup);
}

static void set_defaults(spirv code, const VkSpecializationInfo *constants) {
    const char **values = zeros(code.words[BOUND], sizeof *values);
    for (uint32_t *op = code.words + HEADER; op < end_of(code); op += *op >> 16) {
        uint32_t kind = *op & 0xFFFF, value;
        for (uint32_t i = 0; kind == DECORATE && op[2] == SPEC_ID && i < constants->mapEntryCount;
             i++)
            if (constants->pMapEntries[i].constantID == op[3])
                values[op[1]] = (const char *)constants->pData + constants->pMapEntries[i].offset;
        if (kind < SPEC_TRUE || kind > SPEC_CONSTANT || !values[op[2]])
            continue;
        memcpy(&value, values[op[2]], sizeof value);
        if (kind == SPEC_CONSTANT)
            op[3] = value;
        else
            op[0] = 3 << 16 | (value ? SPEC_TRUE : SPEC_FALSE);
    }
    free(values);
}

spirv fold_constants(spirv code, const VkSpecializationInfo *constants) {
    spirv set = copy_code(code.words, code.bytes);
    set_defaults(set, constants);
    int file = memfd_create("shader", MFD_CLOEXEC), status = 1;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    char *words[] = {SPIRV_OPT,
                     "--freeze-spec-const",
                     "--fold-spec-const-op-composite",
                     "--ccp",
                     "--eliminate-dead-branches",
                     "--eliminate-dead-code-aggressive",
                     "--skip-validation",
                     path,
                     "-o",
                     path,
                     NULL};
    pid_t child;
    if (write(file, set.words, set.bytes) != (ssize_t)set.bytes ||
        posix_spawn(&child, SPIRV_OPT, NULL, NULL, words, environ) != 0 ||
        waitpid(child, &status, 0) != child || status != 0)
        shim_stop("%s failed", SPIRV_OPT);
    free(set.words);

    size_t bytes = (size_t)lseek(file, 0, SEEK_END);
    spirv folded = {zeros(bytes, 1), bytes};
    if (pread(file, folded.words, bytes, 0) != (ssize_t)bytes)
        shim_stop("cannot read what %s wrote", SPIRV_OPT);
    close(file);
    return folded;
}
