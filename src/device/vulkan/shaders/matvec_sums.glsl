// A workgroup's sums of a few F32 rows times some rows of stored weights, which are decoded in
// registers. A team takes TEAM_COLS rows of weights, and each of its threads a piece of them at a time.
// x passes through shared memory a chunk at a time, where a piece is followed by the sums of its parts.

layout(constant_id = 5) const uint ROWS = 1;
layout(constant_id = 6) const uint TEAM = 32; // a power of two, or a multiple of the subgroup
layout(constant_id = 7) const uint TEAM_COLS = 2;
layout(constant_id = 8) const uint PIECE_RUNS = 1;    // or 2
layout(constant_id = 9) const uint CHUNK_PIECES = 64; // a multiple of TEAM
layout(constant_id = 10) const bool HAS_RAGGED_DEPTH = false; // a piece does not divide it

const uint COLS = THREADS / TEAM * TEAM_COLS, PARTS = 2 * PIECE_RUNS;
const uint PIECE_QUADS = 4 * PARTS, PIECE_STRIDE = PIECE_QUADS + 1, CHUNK_QUADS = CHUNK_PIECES * PIECE_QUADS;
const uint X_LOADS = (CHUNK_QUADS + THREADS - 1) / THREADS, SHARES = (TEAM + SUBGROUP - 1) / SUBGROUP;

shared vec4 x_chunk[ROWS * CHUNK_PIECES * PIECE_STRIDE];
shared float shares[ROWS * COLS * SHARES], square_shares[ROWS * (THREADS / SUBGROUP)];

struct Piece {
    uvec2 row;
    uint index; // within the row
    float factor;
};

// The shader says where a piece of each of the workgroup's COLS rows of weights lies.
Piece locate(uint col, uint piece);

struct Input {
    Matrix x, gain;
    uint first_row, last_row, depth;
};

Piece pieces[TEAM_COLS];
Packed fetched[TEAM_COLS * PARTS];
float sums[TEAM_COLS * ROWS], squares[ROWS];

void fetch_pieces(uint piece) {
    [[unroll]] for (uint c = 0; c < TEAM_COLS; c++) {
        pieces[c] = locate(thread_index() / TEAM * TEAM_COLS + c, piece);
        [[unroll]] for (uint i = 0; i < PARTS; i++)
            fetched[c * PARTS + i] = fetch(pieces[c].row, pieces[c].index * PIECE_RUNS + i / 2, i % 2);
    }
}

void share_chunk(Input from, uint first_piece) {
    vec4 values[X_LOADS * ROWS], gains[X_LOADS];
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint k = min(first_piece * PIECE_QUADS + thread_index() + i * THREADS, (from.depth - 1) / 4) * 4;
        gains[i] = is_present(from.gain) ? load4(from.gain.at, F32, k) : vec4(1);
        [[unroll]] for (uint r = 0; r < ROWS; r++)
            values[i * ROWS + r] = load4(row_address(from.x, min(from.first_row + r, from.last_row)), F32, k);
    }
    [[unroll]] for (uint i = 0; i < X_LOADS; i++) {
        uint quad = thread_index() + i * THREADS, k = (first_piece * PIECE_QUADS + quad) * 4;
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            vec4 value = values[i * ROWS + r], gained = value * gains[i];
            if (HAS_RAGGED_DEPTH) {
                value = or_past_end(value, k, from.depth, 0);
                gained = or_past_end(gained, k, from.depth, 0);
            }
            float sum = sum_of(gained);
            sum += subgroupShuffleXor(sum, 1);
            sum += subgroupShuffleXor(sum, 2);
            if (CHUNK_QUADS % THREADS != 0 && quad >= CHUNK_QUADS)
                continue;
            squares[r] += k < from.depth ? dot(value, value) : 0;
            uint at = (r * CHUNK_PIECES + quad / PIECE_QUADS) * PIECE_STRIDE;
            x_chunk[at + quad % PIECE_QUADS] = gained;
            if (!IS_FLOAT && quad % 4 == 0)
                x_chunk[at + PIECE_QUADS][quad % PIECE_QUADS / 4] = sum;
        }
    }
}

// Codes are multiplied as they come from raised_pairs. The sum of x then takes away what is too much.
void multiply_pieces(uint piece, uint depth) {
    [[unroll]] for (uint i = 0; i < PARTS; i++)
        [[unroll]] for (uint c = 0; c < TEAM_COLS; c++) {
            Codes codes = Codes(uvec4(0), 1, 0);
            mat4 values;
            if (IS_FLOAT) {
                values = float_values(fetched[c * PARTS + i]);
                [[unroll]] for (uint j = 0; j < 4; j++)
                    if (HAS_RAGGED_DEPTH)
                        values[j] = or_past_end(values[j], (piece * PIECE_QUADS + i * 4 + j) * 4, depth, 0);
            } else {
                codes = unpack(fetched[c * PARTS + i], pieces[c].index * PIECE_RUNS + i / 2, i % 2);
                [[unroll]] for (uint j = 0; j < 4; j++)
                    values[j] = from_f16(raised_pairs(codes.bytes[j], format().bits)).xzyw;
            }
            float scale = codes.scale * pieces[c].factor;
            float excess = scale * float((1 << format().bits) + format().centre) + codes.minimum * pieces[c].factor;
            [[unroll]] for (uint r = 0; r < ROWS; r++) {
                uint at = (r * CHUNK_PIECES + piece % CHUNK_PIECES) * PIECE_STRIDE;
                float sum = 0;
                [[unroll]] for (uint j = 0; j < 4; j++) {
                    vec4 x = x_chunk[at + i * 4 + j], w = values[j];
                    sum = fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sum))));
                }
                sums[c * ROWS + r] += sum * scale;
                if (!IS_FLOAT)
                    sums[c * ROWS + r] -= excess * x_chunk[at + PIECE_QUADS][i];
            }
        }
}

float lanes_sum(float value, uint lanes) {
    [[unroll]] for (uint distance = 1; distance < lanes; distance *= 2)
        value += subgroupShuffleXor(value, distance);
    return value;
}

// By the whole workgroup.
void find_sums(Input from) {
    uint member = thread_index() % TEAM, count = divide_up(from.depth, 32 * PIECE_RUNS);
    fetch_pieces(min(member, count - 1));
    load_book();
    [[unroll]] for (uint i = 0; i < TEAM_COLS * ROWS; i++)
        sums[i] = squares[i % ROWS] = 0;
    [[dont_unroll]] for (uint first = 0; first < count; first += CHUNK_PIECES) {
        if (first > 0)
            barrier();
        share_chunk(from, first);
        barrier();
        [[dont_unroll]] for (uint piece = first + member; piece < min(first + CHUNK_PIECES, count); piece += TEAM) {
            multiply_pieces(piece, from.depth);
            if (piece + TEAM < count)
                fetch_pieces(piece + TEAM);
        }
    }

    [[unroll]] for (uint i = 0; i < TEAM_COLS * ROWS; i++) {
        float sum = lanes_sum(sums[i], TEAM < SUBGROUP ? TEAM : SUBGROUP);
        if (member % SUBGROUP == 0)
            shares[(thread_index() / TEAM * TEAM_COLS * ROWS + i) * SHARES + member / SUBGROUP] = sum;
    }
    if (is_present(from.gain))
        [[unroll]] for (uint r = 0; r < ROWS; r++) {
            float sum = lanes_sum(squares[r], SUBGROUP);
            if (gl_SubgroupInvocationID == 0)
                square_shares[gl_SubgroupID * ROWS + r] = sum;
        }
    barrier();
}

// Of the workgroup's rows of weights col, col + step, and so on.
vec4 sums_at(uint row, uint col, uint step) {
    vec4 total = vec4(0);
    [[unroll]] for (uint i = 0; i < SHARES; i++)
        [[unroll]] for (uint j = 0; j < 4; j++)
            total[j] += shares[((col + j * step) * ROWS + row) * SHARES + i];
    return total;
}

// What is left of the norm of a row, whose values stand for `scale` times as much.
float norm_factor(Input from, uint row, float scale, float epsilon) {
    if (!is_present(from.gain))
        return 1;
    float total = 0;
    [[unroll]] for (uint i = 0; i < THREADS / SUBGROUP; i++)
        total += square_shares[i * ROWS + row];
    return inversesqrt(total / float(from.depth) * scale * scale + epsilon);
}
