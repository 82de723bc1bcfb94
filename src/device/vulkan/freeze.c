// Turns a shader's specialization constants into plain ones, and takes out the branches that they
// rule out. SwiftShader optimises a shader as if they were unknown, and so would compile every
// weight type's decoder and every stage of a row pass; lavapipe spends most of a short run finding
// them dead.
#include <stdlib.h>
#include <string.h>

#include "device/vulkan/gpu.h"
#include "device/vulkan/spirv.h"

// Each function here writes what takes an instruction's place, and returns its length.

static uint32_t retitle(uint32_t *out, opcode code, uint32_t length) {
    out[0] = length << 16 | code;
    return length;
}

static uint32_t copy(const uint32_t *op, uint32_t *out) {
    memcpy(out, op, length_of(op) * sizeof *op);
    return length_of(op);
}

static uint32_t freeze(const fact *facts, const uint32_t *op, uint32_t *out) {
    opcode code = opcode_of(op);
    if (code == DECORATE && op[2] == SPIRV_SPEC_ID && facts[op[1]].value.is_known)
        return 0;
    uint32_t length = copy(op, out);
    if (code < SPEC_TRUE || code > SPEC_OPERATION)
        return length;
    constant value = facts[op[RESULT]].value;
    if (code == SPEC_COMPOSITE && value.composite)
        return retitle(out, CONSTANT_COMPOSITE, length);
    if (!value.is_known)
        return length;
    if (facts[op[RESULT_TYPE]].is_bool_type)
        return retitle(out, value.bits ? CONSTANT_TRUE : CONSTANT_FALSE, OPERANDS);
    out[OPERANDS] = value.bits;
    return retitle(out, CONSTANT, OPERANDS + 1);
}

static uint32_t prune_phi(const fact *facts, const uint32_t *op, uint32_t block, uint32_t *out) {
    uint32_t length = OPERANDS;
    memcpy(out, op, OPERANDS * sizeof *op);
    for (uint32_t i = OPERANDS; i < length_of(op); i += 2) {
        const fact *from = &facts[op[i + 1]];
        if (from->is_live && (!from->ends_in_switch || from->only_target == block)) {
            out[length++] = op[i];
            out[length++] = op[i + 1];
        }
    }
    return retitle(out, PHI, length);
}

// A dead block that is named stays, empty, so that the nesting of the others needs no repair.
static uint32_t prune(const fact *facts, const uint32_t *op, uint32_t block, uint32_t *out) {
    opcode code = opcode_of(op);
    if (block && !facts[block].is_live) {
        if (code != LABEL || !facts[block].is_named)
            return 0;
        uint32_t length = copy(op, out);
        return length + retitle(out + length, UNREACHABLE, 1);
    }
    if ((code == NAME || code == DECORATE) && facts[op[1]].is_in_dead_block)
        return 0;
    if (code == PHI)
        return prune_phi(facts, op, block, out);
    if (code != SWITCH || !facts[block].ends_in_switch)
        return freeze(facts, op, out);
    out[1] = op[1];
    out[2] = facts[block].only_target;
    return retitle(out, SWITCH, 3);
}

uint32_t *freeze_constants(const pipeline_key *key, size_t *bytes) {
    const uint32_t *words = key->code->words, *end = words + key->code->bytes / sizeof *words;
    error err = {0};
    fact *facts = NEW(fact, words[SPIRV_ID_BOUND], &err);
    uint32_t *frozen = NEW(uint32_t, (size_t)(end - words), &err); // nothing grows
    if (frozen) {
        bool can_prune = spirv_learn(words, end, key->constants, MAX_CONSTANTS, facts);
        uint32_t *out = frozen + SPIRV_HEADER_WORDS, block = 0;
        memcpy(frozen, words, SPIRV_HEADER_WORDS * sizeof *words);
        for (const uint32_t *op = words + SPIRV_HEADER_WORDS; op < end; op += length_of(op)) {
            block = opcode_of(op) == LABEL ? op[1] : opcode_of(op) == FUNCTION_END ? 0 : block;
            out += can_prune ? prune(facts, op, block, out) : freeze(facts, op, out);
        }
        *bytes = (size_t)(out - frozen) * sizeof *out;
    }
    free(facts);
    return frozen;
}
