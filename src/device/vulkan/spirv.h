// As much of SPIR-V as it takes to work out a shader's constants and the branches they rule out.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The numbers of the specification.
enum { SPIRV_HEADER_WORDS = 5, SPIRV_ID_BOUND = 3, SPIRV_SPEC_ID = 1 };
typedef enum {
    NAME = 5,
    VOID_TYPE = 19,
    BOOL_TYPE = 20,
    INTEGER_TYPE = 21,
    POINTER_TYPE = 32,
    CONSTANT_TRUE = 41,
    CONSTANT_FALSE = 42,
    CONSTANT = 43,
    CONSTANT_COMPOSITE = 44,
    SPEC_TRUE = 48,
    SPEC_FALSE = 49,
    SPEC_CONSTANT = 50,
    SPEC_COMPOSITE = 51,
    SPEC_OPERATION = 52,
    FUNCTION_END = 56,
    DECORATE = 71,
    EXTRACT = 81,
    ADD = 128,
    SUBTRACT = 130,
    MULTIPLY = 132,
    DIVIDE = 134,
    REMAINDER = 137,
    LOGICAL_OR = 166,
    LOGICAL_AND = 167,
    LOGICAL_NOT = 168,
    SELECT = 169,
    EQUAL = 170,
    NOT_EQUAL = 171,
    GREATER = 172,
    GREATER_OR_EQUAL = 174,
    LESS = 176,
    LESS_OR_EQUAL = 178,
    SHIFT_RIGHT = 194,
    SHIFT_LEFT = 196,
    BITWISE_OR = 197,
    BITWISE_AND = 199,
    PHI = 245,
    LOOP_MERGE = 246,
    SELECTION_MERGE = 247,
    LABEL = 248,
    BRANCH = 249,
    BRANCH_IF = 250,
    SWITCH = 251,
    UNREACHABLE = 255,
    MATRIX_TYPE = 4456,
} opcode;

// The words of an instruction that gives a value.
enum { RESULT_TYPE = 1, RESULT, OPERANDS };

static inline opcode opcode_of(const uint32_t *op) {
    return (opcode)(op[0] & 0xFFFF);
}

static inline uint32_t length_of(const uint32_t *op) {
    return op[0] >> 16;
}

typedef struct {
    bool is_known; // it is a scalar of one word or less
    uint32_t bits;
    const uint32_t *composite; // the instruction that lists its parts, if they are constants
} constant;

// What is known of an id.
typedef struct {
    bool is_type, is_bool_type, is_word_type;
    constant value;
    bool is_in_dead_block;
    // Of a block.
    bool is_seen, is_live;
    bool is_named;        // by a live block, so that it must exist
    bool ends_in_switch;  // whose other cases go
    uint32_t only_target; // if its branch is decided
} fact;

// Fills in a fact for each id, given the values of the specialization constants. Returns whether
// the blocks that are not live can be taken out.
bool spirv_learn(const uint32_t *words, const uint32_t *end, const uint32_t *constants,
                 uint32_t constant_count, fact *facts);
