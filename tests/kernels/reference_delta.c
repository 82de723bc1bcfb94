// OP_DELTA_NET in f64, token by token. Errors are judged by the size of the state.
#include <stdlib.h>

#include "reference.h"

// A chunked kernel rounds operands in half a dozen products, one after another.
static const double ROUNDINGS = 16;

typedef struct {
    check *t;
    const delta_net_step *step;
    remembered_bytes states;
    sequence_rows sequence;
    double roundoff;
    double state[MAX_DELTA_HEAD_SIZE][MAX_DELTA_HEAD_SIZE];
    double column_rms[MAX_DELTA_HEAD_SIZE]; // of the state, but no less than that of the whole
    comparison out, states_kept, inputs_kept;
} delta_check;

static address state_at(const delta_check *c, int64_t index) {
    return c->sequence.place.state + c->step->state_offset + index * sizeof(float);
}

static address input_at(const delta_check *c, int position, int col) {
    const delta_net_step *d = c->step;
    return state_at(c,
                    d->head_size * d->out.cols + position % CONVOLUTION_TAPS * d->qkv.cols + col);
}

static float float_at(const uint8_t *bytes) {
    float value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static float input_of(const delta_check *c, int position, int col) {
    int first = c->sequence.place.position;
    if (position >= first)
        return row_of(&c->step->qkv, c->sequence.first_row + position - first)[col];
    return position < 0 ? 0 : float_at(bytes_before(c->states.pool, input_at(c, position, col)));
}

// Returns the sum of squares.
static double filter_head(const delta_check *c, int position, int first_col, double *head) {
    double squares = 0;
    for (int i = 0; i < c->step->head_size; i++) {
        const float *taps = row_of(&c->step->taps, first_col + i);
        double sum = 0;
        for (int tap = 0; tap < CONVOLUTION_TAPS; tap++)
            sum += (double)taps[tap] *
                   input_of(c, position + tap + 1 - CONVOLUTION_TAPS, first_col + i);
        head[i] = sum * sigmoid(sum);
        squares += head[i] * head[i];
    }
    return squares;
}

static void unit_head(const delta_check *c, int position, int first_col, double *head) {
    double length = sqrt(filter_head(c, position, first_col, head) + 1e-6);
    for (int i = 0; i < c->step->head_size; i++)
        head[i] /= length;
}

static void learn(delta_check *c, const double *k, double *v, double decay, double strength) {
    int size = c->step->head_size;
    double squares[MAX_DELTA_HEAD_SIZE] = {0}, all_squares = 0;
    for (int i = 0; i < size; i++)
#pragma omp simd
        for (int j = 0; j < size; j++)
            v[j] -= decay * c->state[i][j] * k[i];
    for (int i = 0; i < size; i++)
#pragma omp simd
        for (int j = 0; j < size; j++) {
            c->state[i][j] = decay * c->state[i][j] + k[i] * strength * v[j];
            squares[j] += c->state[i][j] * c->state[i][j] / size;
        }
    for (int j = 0; j < size; j++)
        all_squares += squares[j] / size;
    for (int j = 0; j < size; j++)
        c->column_rms[j] = sqrt(fmax(squares[j], all_squares));
}

static void check_output(delta_check *c, int row, int head, const double *q) {
    const delta_net_step *d = c->step;
    int size = d->head_size;
    double read[MAX_DELTA_HEAD_SIZE] = {0}, squares = 0;
    for (int i = 0; i < size; i++)
#pragma omp simd
        for (int j = 0; j < size; j++)
            read[j] += c->state[i][j] * q[i];
    for (int j = 0; j < size; j++)
        squares += read[j] * read[j] / size / size;
    bool has_norm = d->out_norm.gain.rows;
    double factor = (has_norm ? 1 / sqrt(squares + d->out_norm.epsilon) : 1) / sqrt(size);
    for (int j = 0; j < size; j++) {
        double value = read[j] * factor, z = row_of(&d->z, row)[head * size + j];
        double tolerance =
            c->roundoff * (c->column_rms[j] * factor * (1 + fabs(value) / 4) + fabs(value) / 2);
        double gain = has_norm ? row_of(&d->out_norm.gain, 0)[j] : 1;
        expectation want = times((expectation){value, tolerance, false}, gain * z * sigmoid(z));
        compare_element(sample_of(&d->out), row, head * size + j, want, &c->out);
    }
}

static void take_token(delta_check *c, int row, int head) {
    const delta_net_step *d = c->step;
    int size = d->head_size, served = d->out.cols / size / d->key_heads;
    int key_head = d->is_key_cyclic ? head % d->key_heads : head / served;
    int position = c->sequence.place.position + row - c->sequence.first_row;
    double q[MAX_DELTA_HEAD_SIZE], k[MAX_DELTA_HEAD_SIZE], v[MAX_DELTA_HEAD_SIZE];
    unit_head(c, position, key_head * size, q);
    unit_head(c, position, (d->key_heads + key_head) * size, k);
    filter_head(c, position, (2 * d->key_heads + head) * size, v);

    int joined = head / served * 2 * served + head % served;
    double beta = row_of(&d->beta, row)[d->alpha.rows ? head : joined];
    double alpha =
        d->alpha.rows ? row_of(&d->alpha, row)[head] : row_of(&d->beta, row)[joined + served];
    double softplus = log1p(exp(alpha + row_of(&d->alpha_bias, 0)[head]));
    learn(c, k, v, exp(row_of(&d->rate, 0)[head] * softplus), sigmoid(beta));
    check_output(c, row, head, q);
}

static void check_head(delta_check *c, int head) {
    int size = c->step->head_size, first = head * size * size;
    for (int i = 0; i < size * size; i++)
        c->state[i / size][i % size] =
            c->sequence.place.position
                ? float_at(bytes_before(c->states.pool, state_at(c, first + i)))
                : 0;
    for (int row = 0; row < c->sequence.rows; row++)
        take_token(c, c->sequence.first_row + row, head);
    for (int i = 0; i < size * size && !c->t->is_timing; i++) {
        double value = c->state[i / size][i % size];
        expectation want = {value, c->roundoff * (c->column_rms[i % size] + fabs(value) / 2),
                            false};
        compare_value(float_at(bytes_after(&c->states, state_at(c, first + i))), TYPE_F32,
                      head * size + i / size, i % size, want, &c->states_kept);
    }
}

static void check_kept_inputs(delta_check *c) {
    const delta_net_step *d = c->step;
    int last = c->sequence.place.last;
    for (int position = MAX(0, last + 1 - CONVOLUTION_TAPS); position <= last; position++)
        for (int col = 0; col < d->qkv.cols; col++)
            compare_value(float_at(bytes_after(&c->states, input_at(c, position, col))), TYPE_F32,
                          position, col, (expectation){.value = input_of(c, position, col)},
                          &c->inputs_kept);
    own_bytes(&c->states, state_at(c, 0),
              delta_state_bytes(d->head_size, d->out.cols, d->qkv.cols));
}

// While timing, it checks the last head's output alone.
bool verify_delta_net(check *t, const check_case *c) {
    const delta_net_step *d = &c->on_host.delta;
    delta_check *state = NEW(delta_check, 1, &t->err);
    if (!state)
        return false;
    state->t = t;
    state->step = d;
    state->states = open_remembered(t, c);
    state->roundoff = ROUNDINGS * fmax(operand_roundoff(t->kernel), 0x1p-16);
    int heads = d->out.cols / d->head_size;
    while (!failed(&t->err) && next_sequence(&d->places, d->is_one_sequence, &state->sequence)) {
        for (int head = t->is_timing ? heads - 1 : 0; head < heads; head++)
            check_head(state, head);
        if (!t->is_timing)
            check_kept_inputs(state);
    }
    compare_padding(&d->places, &d->out, &state->out);
    bool is_good =
        close_remembered(t, c, &state->states) && is_within_tolerance(t, c, &state->out, "out") &&
        is_within_tolerance(t, c, &state->states_kept, "the states") &&
        is_within_tolerance(t, c, &state->inputs_kept, "the kept rows of qkv, by position,");
    free(state);
    return is_good;
}
