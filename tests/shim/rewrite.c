// Changes to SPIR-V that make up for the wrapped driver.
#include <stdlib.h>
#include <string.h>

#include "state.h"

enum { HEADER = 5, BOUND = 3, SUBGROUP_SCOPE = 3, DONT_UNROLL = 2, MATRICES = 6022 };
enum { NOP = 0, CAPABILITY = 17, CONSTANT = 43, FUNCTION = 54 };
enum { CONTROL_BARRIER = 224, MEMORY_BARRIER = 225, LOOP_MERGE = 246 };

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

bool uses_matrices(spirv code) {
    for (const uint32_t *op = code.words + HEADER; *op == (2 << 16 | CAPABILITY); op += 2)
        if (op[1] == MATRICES)
            return true;
    return false;
}

void keep_loops_rolled(spirv code) {
    for (uint32_t *op = code.words + HEADER; op < end_of(code); op += *op >> 16)
        if (*op == (4 << 16 | LOOP_MERGE))
            op[3] = DONT_UNROLL;
}

size_t first_function(const uint32_t *words) {
    size_t at = HEADER;
    while ((words[at] & 0xFFFF) != FUNCTION)
        at += words[at] >> 16;
    return at;
}
