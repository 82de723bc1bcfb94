#version 450
// A row pass. A team holds one span in registers, four values at a time; the list of stages is a set
// of constants, so the driver compiles straight code for it.
#include "common.glsl"
#include "activation.glsl"
#include "team.glsl"

// In the order of row_action, after END.
const uint END = 0, LOAD = 1, ADD = 2, MULTIPLY = 3, MODULATE = 4, SCALE = 5, ACTIVATE = 6,
           RMS_NORM = 7, LAYER_NORM = 8, ROPE_PAIRS = 9, ROPE_HALVES = 10, FIT = 11, UNSCALE = 12,
           STORE = 13;

layout(constant_id = 2) const uint TEAM = 256;
layout(constant_id = 3) const uint CHUNKS = 4;
// With 2, a thread holds the same places in both halves of the span.
layout(constant_id = 4) const uint HALVES = 1;

// A stage is its action, 16 times its matrix's type, 256 if that matrix is one span wide, and 512
// times its activation.
#define STAGE(index, id) layout(constant_id = id) const uint STAGE_##index = END;
STAGE(0, 5) STAGE(1, 6) STAGE(2, 7) STAGE(3, 8) STAGE(4, 9) STAGE(5, 10)
STAGE(6, 11) STAGE(7, 12) STAGE(8, 13) STAGE(9, 14) STAGE(10, 15) STAGE(11, 16)

struct Stage {
    uvec2 at;
    uint stride; // 0 if one row serves all
    float number;
};

layout(binding = 0) uniform Parameters {
    Stage stages[12];
    uint rows, cols, span, spans_in_row;
};

vec4 values[CHUNKS];
uint offsets[CHUNKS]; // within the span
uint row, first_col;
uint end; // of this team's values within the span; 0 if it has none

void turn(inout vec2 a, inout vec2 b, vec4 angles) {
    vec2 turned = a * angles.xz - b * angles.yw;
    b = a * angles.yw + b * angles.xz;
    a = turned;
}

float mean_of(bool is_squared) {
    float sum = 0;
    [[unroll]] for (uint c = 0; c < CHUNKS; c++)
        sum += sum_of(or_past_end(is_squared ? values[c] * values[c] : values[c], offsets[c], end, 0));
    return team_sum(sum, TEAM) / span;
}

// The number that a stage adds or multiplies by, where that is the same for the whole span.
float number_for(uint action, Stage stage) {
    if (action == LAYER_NORM) {
        float mean = mean_of(false);
        [[unroll]] for (uint c = 0; c < CHUNKS; c++)
            values[c] -= mean;
    }
    if (action == RMS_NORM || action == LAYER_NORM)
        return inversesqrt(mean_of(true) + stage.number);
    if (action == UNSCALE)
        return inverse_power_of_two(uintBitsToFloat(Words(stage.at).v[0]));
    if (action != FIT)
        return stage.number;

    float peak = 0;
    [[unroll]] for (uint c = 0; c < CHUNKS; c++)
        peak = max(peak, max_of(or_past_end(abs(values[c]), offsets[c], end, 0)));
    float scale = fitting_scale(team_max(peak, TEAM));
    if (end != 0 && thread_index() % TEAM == 0)
        Words(stage.at).v[row] = floatBitsToUint(scale);
    return inverse_power_of_two(scale);
}

void apply(const uint code, Stage stage) {
    const uint action = code % 16, type = code / 16 % 16;
    if (action == END)
        return;
    uvec2 address = row_address(Matrix(stage.at, stage.stride, type), row);
    float number = number_for(action, stage);
    uint first = code / 256 % 2 == 1 ? 0 : first_col;

    [[unroll]] for (uint c = 0; c < CHUNKS; c++) {
        // A place past the end reads the span's first values, so that loads need no branch.
        uint offset = offsets[c] < end ? offsets[c] : 0, col = first + offset;
        if (action == LOAD)
            values[c] = load4(address, type, col);
        else if (action == ADD)
            values[c] += load4(address, type, col);
        else if (action == MULTIPLY)
            values[c] *= load4(address, type, col);
        else if (action == MODULATE)
            values[c] *= 1 + load4(address, type, col);
        else if (action == ACTIVATE)
            values[c] = activate(code / 512, values[c]);
        else if (action == ROPE_PAIRS)
            turn(values[c].xz, values[c].yw, load4(address, F32, offset));
        else if (action == ROPE_HALVES && c < CHUNKS / 2) {
            turn(values[c].xy, values[c + CHUNKS / 2].xy, load4(address, F32, offset * 2));
            turn(values[c].zw, values[c + CHUNKS / 2].zw, load4(address, F32, offset * 2 + 4));
        } else if (action == STORE && offsets[c] < end)
            store4(address, type, col, values[c]);
        else if (action != STORE && action != ROPE_HALVES)
            values[c] *= number;
    }
}

void main() {
    uint index = group_index() * (THREADS / TEAM) + thread_index() / TEAM;
    row = min(index / spans_in_row, rows - 1);
    first_col = index % spans_in_row * span;
    end = index / spans_in_row < rows ? min(span, cols - first_col) : 0;
    [[unroll]] for (uint c = 0; c < CHUNKS; c++) {
        const uint IN_HALF = CHUNKS / HALVES;
        uint offset = (c % IN_HALF * TEAM + thread_index() % TEAM) * 4;
        offsets[c] = offset < span / HALVES ? offset + c / IN_HALF * (span / HALVES) : span;
    }

    apply(STAGE_0, stages[0]);
    apply(STAGE_1, stages[1]);
    apply(STAGE_2, stages[2]);
    apply(STAGE_3, stages[3]);
    apply(STAGE_4, stages[4]);
    apply(STAGE_5, stages[5]);
    apply(STAGE_6, stages[6]);
    apply(STAGE_7, stages[7]);
    apply(STAGE_8, stages[8]);
    apply(STAGE_9, stages[9]);
    apply(STAGE_10, stages[10]);
    apply(STAGE_11, stages[11]);
}
