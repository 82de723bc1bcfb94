// One pass through a shader, in which a value comes before its uses and a block after those that
// branch forward to it.
#include "device/vulkan/spirv.h"

static const constant UNKNOWN;

static constant known(uint32_t bits) {
    return (constant){.is_known = true, .bits = bits};
}

// SPIR-V leaves a division by zero or too long a shift undefined, and a dead branch may hold one.
static constant calculate(opcode operation, uint32_t a, uint32_t b) {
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
    default:               return UNKNOWN;
    }
    // clang-format on
}

static bool is_evaluated(opcode operation) {
    return operation == EXTRACT || operation == SELECT || calculate(operation, 0, 0).is_known;
}

// The operands are the words of `op` from `first`. Any other operation is left to the driver.
static constant evaluate(const fact *facts, opcode operation, const uint32_t *op, uint32_t first) {
    if (!is_evaluated(operation))
        return UNKNOWN;
    constant a = facts[op[first]].value;
    if (operation == EXTRACT) {
        uint32_t part = OPERANDS + op[first + 1];
        bool is_listed = a.composite && length_of(op) == first + 2 && part < length_of(a.composite);
        return is_listed ? facts[a.composite[part]].value : UNKNOWN;
    }
    if (operation == SELECT)
        return a.is_known ? facts[op[first + (a.bits ? 1 : 2)]].value : UNKNOWN;
    constant b = facts[op[length_of(op) - 1]].value;
    const fact *type = &facts[op[RESULT_TYPE]];
    bool is_decided = a.is_known && b.is_known && (type->is_bool_type || type->is_word_type);
    return is_decided ? calculate(operation, a.bits, b.bits) : UNKNOWN;
}

// Known if control can come from one block only.
static constant evaluate_phi(const fact *facts, const uint32_t *op, uint32_t block) {
    constant value = UNKNOWN;
    int ways = 0;
    for (uint32_t i = OPERANDS; i < length_of(op); i += 2) {
        const fact *from = &facts[op[i + 1]];
        if (!from->is_seen || op[i + 1] == block)
            return UNKNOWN;
        if (from->is_live && (!from->only_target || from->only_target == block)) {
            value = facts[op[i]].value;
            ways++;
        }
    }
    return ways == 1 ? value : UNKNOWN;
}

static bool has_known_parts(const fact *facts, const uint32_t *op) {
    for (uint32_t i = OPERANDS; i < length_of(op); i++)
        if (!facts[op[i]].value.is_known)
            return false;
    return true;
}

static void learn_value(fact *facts, const uint32_t *op, uint32_t block) {
    opcode code = opcode_of(op);
    if (code == CONSTANT_TRUE || code == CONSTANT_FALSE)
        facts[op[RESULT]].value = known(code == CONSTANT_TRUE);
    else if (code == SPEC_TRUE || code == SPEC_FALSE)
        facts[op[RESULT]].value.bits = facts[op[RESULT]].value.bits != 0;
    else if (code == CONSTANT && length_of(op) == OPERANDS + 1)
        facts[op[RESULT]].value = known(op[OPERANDS]);
    else if (code == CONSTANT_COMPOSITE || (code == SPEC_COMPOSITE && has_known_parts(facts, op)))
        facts[op[RESULT]].value.composite = op;
    else if (code == SPEC_OPERATION)
        facts[op[RESULT]].value = evaluate(facts, (opcode)op[OPERANDS], op, OPERANDS + 1);
    else if (code == PHI)
        facts[op[RESULT]].value = evaluate_phi(facts, op, block);
    else if (is_evaluated(code))
        facts[op[RESULT]].value = evaluate(facts, code, op, OPERANDS);
}

// Returns false if the target has already been taken for dead.
static bool reach(fact *target) {
    bool is_in_time = target->is_live || !target->is_seen;
    target->is_live = true;
    return is_in_time;
}

static bool follow_switch(fact *facts, const uint32_t *op, fact *block) {
    enum { SELECTOR = 1, DEFAULT, CASES };
    constant selector = facts[op[SELECTOR]].value;
    uint32_t target = op[DEFAULT];
    bool is_sound = true;
    for (uint32_t i = CASES; i < length_of(op); i += 2)
        if (!selector.is_known)
            is_sound &= reach(&facts[op[i + 1]]);
        else if (op[i] == selector.bits)
            target = op[i + 1];
    block->ends_in_switch = selector.is_known;
    block->only_target = selector.is_known ? target : 0;
    return reach(&facts[target]) && is_sound;
}

static bool follow(fact *facts, const uint32_t *op, fact *block) {
    opcode code = opcode_of(op);
    if (code == LOOP_MERGE || code == SELECTION_MERGE)
        facts[op[1]].is_named = true;
    if (code == SWITCH)
        return follow_switch(facts, op, block);
    if (code != BRANCH_IF)
        return code != BRANCH || reach(&facts[op[1]]);
    constant condition = facts[op[1]].value;
    facts[op[2]].is_named = facts[op[3]].is_named = true;
    if (!condition.is_known)
        return reach(&facts[op[2]]) && reach(&facts[op[3]]);
    block->only_target = op[condition.bits ? 2 : 3];
    return reach(&facts[block->only_target]);
}

// A loop must keep its branch back, even if it never repeats.
static bool do_loops_repeat(const uint32_t *words, const uint32_t *end, const fact *facts) {
    bool is_live = false;
    for (const uint32_t *op = words + SPIRV_HEADER_WORDS; op < end; op += length_of(op))
        if (opcode_of(op) == LABEL)
            is_live = facts[op[1]].is_live;
        else if (opcode_of(op) == LOOP_MERGE && is_live && !facts[op[2]].is_live)
            return false;
    return true;
}

bool spirv_learn(const uint32_t *words, const uint32_t *end, const uint32_t *constants,
                 uint32_t constant_count, fact *facts) {
    bool is_sound = true;
    uint32_t block = 0; // none before a function's first
    for (const uint32_t *op = words + SPIRV_HEADER_WORDS; op < end; op += length_of(op)) {
        opcode code = opcode_of(op);
        if (code == DECORATE && op[2] == SPIRV_SPEC_ID && op[3] < constant_count) {
            facts[op[1]].value = known(constants[op[3]]);
        } else if ((code >= VOID_TYPE && code <= POINTER_TYPE) || code == MATRIX_TYPE) {
            facts[op[1]].is_type = true;
            facts[op[1]].is_bool_type = code == BOOL_TYPE;
            facts[op[1]].is_word_type = code == INTEGER_TYPE && op[2] == 32;
        } else if (code == FUNCTION_END) {
            block = 0;
        } else if (code == LABEL) {
            facts[op[1]].is_live |= !block;
            block = op[1];
            facts[block].is_seen = true;
        } else if (!block || facts[block].is_live) {
            learn_value(facts, op, block);
            is_sound &= follow(facts, op, &facts[block]);
        } else if (length_of(op) > RESULT && facts[op[RESULT_TYPE]].is_type) {
            facts[op[RESULT]].is_in_dead_block = true;
        }
    }
    return is_sound && do_loops_repeat(words, end, facts);
}
