#version 450
// The third pass: a workgroup takes COLS columns of one head's state S through the chunks. With g
// and d the decays through and after each token of a chunk,
//
//     U = T (v - g k S),   S^T q = g q S + A U,   S = g_last S + k^T (d U)
//
// S stays in the registers as F32, and only its copy as an operand is F16.
#include "common.glsl"
#include "workers.glsl"
#include "delta.glsl"

layout(constant_id = 4) const uint COLS = 32;

const uint HEAD_STRIDE = 2 * HEAD_SIZE + 16, SQUARE_STRIDE = 2 * CHUNK + 16, STRIDE = 2 * COLS + 16;
const uint SQUARES_AT = 2 * CHUNK * HEAD_STRIDE, DECAYS_AT = SQUARES_AT + 2 * CHUNK * SQUARE_STRIDE;
const uint VALUES_AT = DECAYS_AT + 8 * CHUNK, STATE_AT = VALUES_AT + CHUNK * STRIDE;
const uint LOOP_BYTES = STATE_AT + (HEAD_SIZE > 2 * CHUNK ? HEAD_SIZE : 2 * CHUNK) * STRIDE;
const uint POOL_BYTES = LOOP_BYTES > 4 * HEAD_SIZE * COLS ? LOOP_BYTES : 4 * HEAD_SIZE * COLS;
#include "blocks.glsl"

#define HEADS Tile(0, HEAD_STRIDE) // q, and then k
#define KEYS Tile(CHUNK * HEAD_STRIDE, HEAD_STRIDE)
#define T Tile(SQUARES_AT, SQUARE_STRIDE)
#define A Tile(SQUARES_AT + CHUNK * SQUARE_STRIDE, SQUARE_STRIDE)
#define VALUES Tile(VALUES_AT, STRIDE) // v, then the errors, then S^T q
#define STATE Tile(STATE_AT, STRIDE)
#define CHANGES Tile(STATE_AT, STRIDE) // U, once the state's copy has served
#define FADED_CHANGES Tile(STATE_AT + CHUNK * STRIDE, STRIDE)
#define WIDE_STATE Tile(0, 4 * COLS) // before the first chunk and after the last

const uint ACROSS = COLS / N, CHUNK_JOBS = CHUNK / M * ACROSS, STATE_JOBS = HEAD_SIZE / M * ACROSS;
const uint OWN_READS = (2 * CHUNK_JOBS + WORKERS - 1) / WORKERS, OWN_STATES = (STATE_JOBS + WORKERS - 1) / WORKERS;
const uint HEAD_LOADS = (2 * CHUNK * OCTETS + THREADS - 1) / THREADS;
const uint SOLVED_LOADS = (SOLVED_OCTETS + THREADS - 1) / THREADS;
const uint VALUE_OCTETS = CHUNK * COLS / 8; // at most one for each thread

uint head, first_col, query_octet, key_octet;
Sums state[OWN_STATES], reads[OWN_READS];
uvec4 fetched_heads[HEAD_LOADS], fetched_solved[SOLVED_LOADS], fetched_values;

uint own_job(uint i) {
    return worker_index() + i * WORKERS;
}

uint row_of(uint job) {
    return job / ACROSS * M;
}

uint col_of(uint job) {
    return job % ACROSS * N;
}

Quads own_values(uint chunk) {
    uint item = thread_index() % VALUE_OCTETS, col = column_of(2, head) + first_col + item % (COLS / 8) * 8;
    return Quads(advance(row_address(filtered, chunk * CHUNK + item / (COLS / 8)), 2 * col));
}

void fetch(uint chunk) {
    Quads from = Quads(row_address(filtered, chunk * CHUNK));
    [[unroll]] for (uint i = 0; i < HEAD_LOADS; i++) {
        uint row = (thread_index() + i * THREADS) / OCTETS, octet = thread_index() % OCTETS;
        fetched_heads[i] = from.v[row % CHUNK * (filtered.stride / 16) + (row < CHUNK ? query_octet : key_octet) + octet];
    }
    from = Quads(row_address(solved, chunk * heads + head));
    [[unroll]] for (uint i = 0; i < SOLVED_LOADS; i++)
        fetched_solved[i] = from.v[min(thread_index() + i * THREADS, SOLVED_OCTETS - 1)];
    if (thread_index() < VALUE_OCTETS)
        fetched_values = own_values(chunk).v[0];
}

void share_fetched() {
    [[unroll]] for (uint i = 0; i < HEAD_LOADS; i++) {
        uint row = (thread_index() + i * THREADS) / OCTETS;
        if (2 * CHUNK * OCTETS % THREADS == 0 || row < 2 * CHUNK)
            put(byte_of(HEADS, row, thread_index() % OCTETS * 8, 2), fetched_heads[i]);
    }
    [[unroll]] for (uint i = 0; i < SOLVED_LOADS; i++) {
        uint item = thread_index() + i * THREADS;
        uint in_squares = byte_of(T, item / (CHUNK / 8), item % (CHUNK / 8) * 8, 2);
        if (item < SOLVED_OCTETS)
            put(item < 2 * SQUARE_OCTETS ? in_squares : DECAYS_AT + (item - 2 * SQUARE_OCTETS) * 16, fetched_solved[i]);
    }
}

// The results of the chunk before this one leave as its values come.
void exchange_values(uint chunk) {
    uint at = byte_of(VALUES, thread_index() / (COLS / 8), thread_index() % (COLS / 8) * 8, 2);
    if (thread_index() >= VALUE_OCTETS)
        return;
    if (chunk > 0)
        own_values(chunk - 1).v[0] = get(at);
    put(at, fetched_values);
}

void read_state() {
    [[unroll]] for (uint i = 0; i < OWN_READS; i++) {
        uint job = own_job(i), row = row_of(job), col = col_of(job);
        if (job >= 2 * CHUNK_JOBS)
            continue;
        Sums even = Sums(0), odd = Sums(0); // which hide each other's latency
        STEPS for (uint d = 0; d < HEAD_SIZE; d += 2 * K) {
            add_product(even, HEADS, false, STATE, false, row, col, d);
            add_product(odd, HEADS, false, STATE, false, row, col, d + K);
        }
        reads[i] = times(even + odd, row_factors(DECAYS_AT, row % CHUNK));
        if (row >= CHUNK)
            put_f16(VALUES, row - CHUNK, col, get_f16(VALUES, row - CHUNK, col) - reads[i]);
    }
}

void find_changes() {
    for (uint job = worker_index(); job < CHUNK_JOBS; job += WORKERS) {
        uint row = row_of(job), col = col_of(job);
        Sums changes = Sums(0);
        STEPS for (uint d = 0; d < CHUNK; d += K)
            add_product(changes, T, true, VALUES, false, row, col, d);
        put_f16(CHANGES, row, col, changes);
        put_f16(FADED_CHANGES, row, col, times(changes, row_factors(DECAYS_AT + 4 * CHUNK, row)));
    }
}

void apply_changes() {
    float decay = uintBitsToFloat(get_word(DECAYS_AT + 4 * (CHUNK - 1)));
    [[unroll]] for (uint i = 0; i < OWN_STATES; i++) {
        uint job = own_job(i);
        if (STATE_JOBS % WORKERS != 0 && job >= STATE_JOBS)
            continue;
        state[i] = state[i] * decay;
        STEPS for (uint d = 0; d < CHUNK; d += K)
            add_product(state[i], KEYS, true, FADED_CHANGES, false, row_of(job), col_of(job), d);
    }
    [[unroll]] for (uint i = 0; i < OWN_READS; i++) {
        uint job = own_job(i);
        if (job >= CHUNK_JOBS)
            continue;
        STEPS for (uint d = 0; d < CHUNK; d += K)
            add_product(reads[i], A, true, CHANGES, false, row_of(job), col_of(job), d);
        put_f16(VALUES, row_of(job), col_of(job), reads[i]);
    }
}

void main() {
    head = group_index() / (HEAD_SIZE / COLS);
    first_col = group_index() % (HEAD_SIZE / COLS) * COLS;
    if (head >= heads)
        return;
    query_octet = column_of(0, head) / 8;
    key_octet = column_of(1, head) / 8;
    Place first = place_of(places, 0);
    uint chunks = divide_up(tokens_from(first), CHUNK);
    fetch(0);

    Quads stored = Quads(advance(state_of(first, head), 4 * first_col));
    for (uint i = thread_index(); i < HEAD_SIZE * COLS / 4; i += THREADS)
        put(16 * i, first.position == 0 ? uvec4(0) : stored.v[i / (COLS / 4) * QUADS + i % (COLS / 4)]);
    barrier();
    [[unroll]] for (uint i = 0; i < OWN_STATES; i++)
        state[i] = get_f32(WIDE_STATE, row_of(own_job(i) % STATE_JOBS), col_of(own_job(i)));
    barrier();

    [[dont_unroll]] for (uint chunk = 0; chunk < chunks; chunk++) {
        share_fetched();
        exchange_values(chunk);
        [[unroll]] for (uint i = 0; i < OWN_STATES; i++)
            if (STATE_JOBS % WORKERS == 0 || own_job(i) < STATE_JOBS)
                put_f16(STATE, row_of(own_job(i)), col_of(own_job(i)), state[i]);
        barrier();
        fetch(min(chunk + 1, chunks - 1));
        read_state();
        barrier();
        find_changes();
        barrier();
        apply_changes();
        barrier();
    }
    exchange_values(chunks);
    barrier();

    [[unroll]] for (uint i = 0; i < OWN_STATES; i++)
        if (own_job(i) < STATE_JOBS)
            put_f32(WIDE_STATE, row_of(own_job(i)), col_of(own_job(i)), state[i]);
    barrier();
    for (uint i = thread_index(); i < HEAD_SIZE * COLS / 4; i += THREADS)
        stored.v[i / (COLS / 4) * QUADS + i % (COLS / 4)] = get(16 * i);
}
