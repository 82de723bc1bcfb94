// A row pass. Its stages are applied to values in registers, either in a loop that reads them from
// the step or, for KNOWN_PASSES, in straight code.
#include "device/cuda/kernels/passes.cuh"
#include "device/cuda/kernels/rows.h"

constexpr int QUADS = ROW_QUADS;
using values = quads<QUADS>;

// A thread's share of a span.
struct share {
    unsigned row, span;
    unsigned offsets[ROW_QUADS]; // within the span, even for a quad past its end
    int counts[ROW_QUADS];       // of each quad's values, four or more meaning all
};

template <bool IS_EVEN> DEVICE share find_share(const rows_parameters &p) {
    bool is_small = p.team <= 32;
    int first = 4 * (is_small ? threadIdx.x & (p.team - 1) : threadIdx.x);
    unsigned row = blockIdx.x, span = 0;
    if (is_small)
        row = row * (blockDim.x >> p.team_shift) + (threadIdx.x >> p.team_shift);
    if (p.spans > 1) {
        span = row % p.spans;
        row /= p.spans;
    }
    bool has_work = (int)row < p.rows && first < p.quarter;
    share s = {min(row, p.rows - 1u), span};
    EACH_QUAD(q) {
        if (IS_EVEN) {
            s.counts[q] = has_work ? 4 : 0;
            s.offsets[q] = (has_work ? first : 0) + q * p.quarter;
            continue;
        }
        int in_half = q % 2 * p.quarter + first;
        int offset = (2 * blockIdx.y + q / 2) * p.half + in_half;
        s.counts[q] = has_work && in_half < p.half ? p.span - offset : 0;
        s.offsets[q] = s.counts[q] > 0 ? offset : 0;
    }
    return s;
}

// The thread's span of a stage's matrix, as row 0.
DEVICE matrix span_in(const share &s, const pass_stage &stage, value_type type) {
    address at =
        stage.at + (uint64_t)s.row * stage.row_stride + (uint64_t)s.span * stage.span_stride;
    return {at, 0, 1, 1, type};
}

// Each branch on the type holds all its loads, so that they are in flight together.
DEVICE values load_quads(const matrix &span, const share &s) {
    values v;
    with_type(span, [&](const matrix &typed) {
        EACH_QUAD(q) load_values(typed, 0, s.offsets[q], v.at[q]);
    });
    return v;
}

DEVICE void store_quads(const matrix &span, const share &s, const values &v) {
    with_type(span, [&](const matrix &typed) {
        EACH_QUAD(q) if (s.counts[q] > 0) store_values(typed, 0, s.offsets[q], v.at[q]);
    });
}

template <typename Join> DEVICE float across_team(const rows_parameters &p, float v, Join join) {
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        if (distance < p.team)
            v = join(v, __shfl_xor_sync(ALL_LANES, v, distance));
    if (p.team <= 32)
        return v;
    v = across_warps(v, 0, shared_as<float>());
#pragma unroll
    for (int distance = 16; distance; distance /= 2)
        v = join(v, __shfl_xor_sync(ALL_LANES, v, distance));
    return v;
}

template <bool IS_SQUARED>
DEVICE float mean_of(const rows_parameters &p, const share &s, const values &v) {
    float sum = 0;
    EACH_VALUE(q, i) if (i < s.counts[q]) sum += IS_SQUARED ? v.at[q][i] * v.at[q][i] : v.at[q][i];
    return across_team(p, sum, [](float a, float b) { return a + b; }) * p.inverse_span;
}

DEVICE void scale(values &v, float factor) {
    EACH_VALUE(q, i) v.at[q][i] *= factor;
}

DEVICE void turn(float &a, float &b, float cosine, float sine) {
    float turned = a * cosine - b * sine;
    b = a * sine + b * cosine;
    a = turned;
}

DEVICE void turn_halves(const matrix &angles, const share &s, values &v) {
#pragma unroll
    for (int q = 0; q < ROW_QUADS / 2; q++) {
        float turns[8];
        load_values(angles, 0, 2 * s.offsets[q], turns);
#pragma unroll
        for (int i = 0; i < 4; i++)
            turn(v.at[q][i], v.at[q + ROW_QUADS / 2][i], turns[2 * i], turns[2 * i + 1]);
    }
}

DEVICE void fit(const rows_parameters &p, const share &s, float *scales, values &v) {
    float peak = 0;
    EACH_VALUE(q, i) if (i < s.counts[q]) peak = fmaxf(peak, fabsf(v.at[q][i]));
    float found = fitting_scale(across_team(p, peak, [](float a, float b) { return fmaxf(a, b); }));
    if (s.counts[0] > 0 && s.offsets[0] == 0)
        scales[s.row] = found;
    scale(v, inverse_power_of_two(found));
}

DEVICE void activate_all(activation_kind kind, values &v) {
#pragma unroll
    for (int each = ACTIVATION_SILU; each < ACTIVATION_COUNT; each++)
        if (each == kind)
            EACH_VALUE(q, i) v.at[q][i] = activate((activation_kind)each, v.at[q][i]);
}

DEVICE bool has_operand(int action) {
    return action <= ROW_MODULATE || action == ROW_ROPE_PAIRS;
}

DEVICE void apply(const rows_parameters &p, const share &s, const pass_stage &stage, int action,
                  activation_kind activation, const values &m, values &v) {
    switch (action) {
    case ROW_LOAD:
        v = m;
        break;
    case ROW_ADD:
        EACH_VALUE(q, i) v.at[q][i] += m.at[q][i];
        break;
    case ROW_MULTIPLY:
        EACH_VALUE(q, i) v.at[q][i] *= m.at[q][i];
        break;
    case ROW_MODULATE:
        EACH_VALUE(q, i) v.at[q][i] += v.at[q][i] * m.at[q][i];
        break;
    case ROW_SCALE:
        scale(v, stage.number);
        break;
    case ROW_ACTIVATE:
        activate_all(activation, v);
        break;
    case ROW_LAYER_NORM: {
        float mean = mean_of<false>(p, s, v);
        EACH_VALUE(q, i) v.at[q][i] -= mean;
        [[fallthrough]];
    }
    case ROW_RMS_NORM:
        scale(v, rsqrtf(mean_of<true>(p, s, v) + stage.number));
        break;
    case ROW_ROPE_PAIRS:
        EACH_VALUE(q, i) if (i % 2) turn(v.at[q][i - 1], v.at[q][i], m.at[q][i - 1], m.at[q][i]);
        break;
    case ROW_ROPE_HALVES:
        turn_halves(span_in(s, stage, TYPE_F32), s, v);
        break;
    case ROW_FIT:
        fit(p, s, global_as<float>(stage.at), v);
        break;
    case ROW_UNSCALE:
        scale(v, inverse_power_of_two(*global_as<float>(stage.at)));
        break;
    case ROW_STORE:
        store_quads(span_in(s, stage, stage.type), s, v);
        break;
    }
}

KERNEL(rows_any, rows_parameters, MOST_ROW_THREADS, 1) {
    allow_next_launch();
    share s = find_share<false>(p);
    // A stage's loads wait for the stages before it, so their way from memory starts now.
    for (int i = 1; i < p.stage_count; i++) {
        const pass_stage &stage = p.stages[i];
        if (!has_operand(stage.action) || (!stage.row_stride && blockIdx.x))
            continue;
        const uint8_t *span = row_at(span_in(s, stage, stage.type), 0);
        EACH_QUAD(q) prefetch_l2(span + s.offsets[q] * (stage.type == TYPE_F32 ? 4 : 2));
    }
    await_inputs();
    values v = {};
    for (int i = 0; i < p.stage_count; i++) {
        const pass_stage &stage = p.stages[i];
        values m = {};
        if (has_operand(stage.action))
            m = load_quads(span_in(s, stage, stage.type), s);
        apply(p, s, stage, stage.action, stage.activation, m, v);
    }
}

template <int... FORMS> DEVICE void run_known_pass(const rows_parameters &p) {
    allow_next_launch();
    share s = find_share<true>(p);
    await_inputs();
    const pass_stage *stages = p.stages;
    auto operand = [&](int i) { return load_quads(span_in(s, stages[i], TYPE_F32), s); };

    values early = {}; // for the one stage that has FORM_BY_ROW
    int i = 0;
    ((i++, FORMS & FORM_BY_ROW ? (void)(early = operand(i)) : (void)0), ...);
    values v = load_quads(span_in(s, stages[0], stages[0].type), s);

    auto run_stage = [&](int form) {
        int action = form % FORM_ACTIVATION;
        values m = has_operand(action) && !(form & FORM_BY_ROW) ? operand(i) : early;
        apply(p, s, stages[i], action, (activation_kind)(form % FORM_BY_ROW / FORM_ACTIVATION), m,
              v);
    };
    i = 0;
    ((i++, run_stage(FORMS)), ...);
}

#define KNOWN_PASS(name, ...)                                                                      \
    KERNEL(rows_##name, rows_parameters, MOST_ROW_THREADS, 1) {                                    \
        run_known_pass<__VA_ARGS__>(p);                                                            \
    }
KNOWN_PASSES(KNOWN_PASS)
