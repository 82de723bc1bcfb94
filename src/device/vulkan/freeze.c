// Turns a shader's specialization constants into plain ones. SwiftShader optimises a shader as if
// they were unknown, and so compiles every weight type's decoder and every stage of a row pass.
#include <stdlib.h>
#include <string.h>

#include "device/vulkan/gpu.h"

// The numbers of the SPIR-V specification.
enum { HEADER_WORDS = 5, ID_BOUND = 3, SPEC_ID = 1 };
typedef enum {
    BOOL_TYPE = 20,
    INTEGER_TYPE = 21,
    CONSTANT_TRUE = 41,
    CONSTANT_FALSE = 42,
    CONSTANT = 43,
    CONSTANT_COMPOSITE = 44,
    SPEC_TRUE = 48,
    SPEC_FALSE = 49,
    SPEC_CONSTANT = 50,
    SPEC_COMPOSITE = 51,
    SPEC_OPERATION = 52,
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
} opcode;

// The words of an instruction that defines a constant.
enum { RESULT_TYPE = 1, RESULT, VALUE, OPERATION = VALUE, FIRST_PART = VALUE, FIRST_OPERAND };

// What is known of an id.
typedef struct {
    bool is_bool_type, is_word_type;
    bool has_value; // it is a scalar constant of one word or less
    uint32_t value;
    const uint32_t *parts; // of a composite, if each has a value
} fact;

static opcode opcode_of(const uint32_t *op) {
    return (opcode)(op[0] & 0xFFFF);
}

static uint32_t length_of(const uint32_t *op) {
    return op[0] >> 16;
}

static uint32_t first_word(opcode code, uint32_t length) {
    return length << 16 | code;
}

static fact known(uint32_t value) {
    return (fact){.has_value = true, .value = value};
}

static bool have_values(const fact *facts, const uint32_t *op, uint32_t first) {
    for (uint32_t i = first; i < length_of(op); i++)
        if (!facts[op[i]].has_value)
            return false;
    return true;
}

// SPIR-V leaves a division by zero or too long a shift undefined, and a branch not taken may hold
// one.
static fact calculate(opcode operation, uint32_t a, uint32_t b) {
    // clang-format off
    switch (operation) {
    case ADD:              return known(a + b);
    case SUBTRACT:         return known(a - b);
    case MULTIPLY:         return known(a * b);
    case DIVIDE:           return known(b ? a / b : 0);
    case REMAINDER:        return known(b ? a % b : 0);
    case SHIFT_RIGHT:      return known(a >> b % 32);
    case SHIFT_LEFT:       return known(a << b % 32);
    case LOGICAL_OR:
    case BITWISE_OR:       return known(a | b);
    case LOGICAL_AND:
    case BITWISE_AND:      return known(a & b);
    case LOGICAL_NOT:      return known(!a);
    case EQUAL:            return known(a == b);
    case NOT_EQUAL:        return known(a != b);
    case GREATER:          return known(a > b);
    case GREATER_OR_EQUAL: return known(a >= b);
    case LESS:             return known(a < b);
    case LESS_OR_EQUAL:    return known(a <= b);
    default:               return (fact){0};
    }
    // clang-format on
}

// An operation that is not known here stays as it is, for the driver.
static fact evaluate(const fact *facts, const uint32_t *op) {
    const uint32_t *operands = op + FIRST_OPERAND;
    const fact *first = &facts[operands[0]], *type = &facts[op[RESULT_TYPE]];
    if (op[OPERATION] == EXTRACT)
        return first->parts ? facts[first->parts[operands[1]]] : (fact){0};
    if (op[OPERATION] == SELECT)
        return first->has_value ? facts[operands[first->value ? 1 : 2]] : (fact){0};
    if (!(type->is_bool_type || type->is_word_type) || !have_values(facts, op, FIRST_OPERAND))
        return (fact){0};
    return calculate((opcode)op[OPERATION], first->value, facts[op[length_of(op) - 1]].value);
}

static void learn(fact *facts, const uint32_t *op) {
    opcode code = opcode_of(op);
    if (code == BOOL_TYPE)
        facts[op[1]].is_bool_type = true;
    else if (code == INTEGER_TYPE)
        facts[op[1]].is_word_type = op[2] == 32;
    else if (code == CONSTANT_TRUE || code == CONSTANT_FALSE)
        facts[op[RESULT]] = known(code == CONSTANT_TRUE);
    else if (code == SPEC_TRUE || code == SPEC_FALSE)
        facts[op[RESULT]].value = facts[op[RESULT]].value != 0;
    else if (code == CONSTANT && length_of(op) == VALUE + 1)
        facts[op[RESULT]] = known(op[VALUE]);
    else if (code == SPEC_COMPOSITE && have_values(facts, op, FIRST_PART))
        facts[op[RESULT]].parts = op + FIRST_PART;
    else if (code == SPEC_OPERATION)
        facts[op[RESULT]] = evaluate(facts, op);
}

// Writes what takes an instruction's place, which is never longer, and returns its length.
static uint32_t rewrite(const fact *facts, const uint32_t *op, uint32_t *out) {
    opcode code = opcode_of(op);
    memcpy(out, op, length_of(op) * sizeof *op);
    if (code < SPEC_TRUE || code > SPEC_OPERATION)
        return length_of(op);
    const fact *result = &facts[op[RESULT]];
    if (code == SPEC_COMPOSITE && result->parts) {
        out[0] = first_word(CONSTANT_COMPOSITE, length_of(op));
    } else if (result->has_value && facts[op[RESULT_TYPE]].is_bool_type) {
        out[0] = first_word(result->value ? CONSTANT_TRUE : CONSTANT_FALSE, VALUE);
    } else if (result->has_value) {
        out[0] = first_word(CONSTANT, VALUE + 1);
        out[VALUE] = result->value;
    }
    return length_of(out);
}

uint32_t *freeze_constants(const pipeline_key *key, size_t *bytes) {
    const uint32_t *words = key->code->words, *end = words + key->code->bytes / sizeof *words;
    error err = {0};
    fact *facts = NEW(fact, words[ID_BOUND], &err);
    uint32_t *frozen = NEW(uint32_t, (size_t)(end - words), &err);
    if (frozen) {
        uint32_t *out = frozen + HEADER_WORDS;
        memcpy(frozen, words, HEADER_WORDS * sizeof *words);
        // Decorations come before all constants, and each constant before its uses.
        for (const uint32_t *op = words + HEADER_WORDS; op < end; op += length_of(op)) {
            if (opcode_of(op) == DECORATE && op[2] == SPEC_ID && op[3] < MAX_CONSTANTS) {
                facts[op[1]] = known(key->constants[op[3]]);
                continue;
            }
            learn(facts, op);
            out += rewrite(facts, op, out);
        }
        *bytes = (size_t)(out - frozen) * sizeof *out;
    }
    free(facts);
    return frozen;
}
