// Small products of F16 matrices that lie in shared memory, with F32 sums, by the workers of
// workers.glsl. The including shader defines POOL_BYTES, and cuts its tiles from that pool.

// In bytes, both multiples of 16.
struct Tile {
    uint at, stride;
};

uint byte_of(Tile t, uint row, uint col, uint element_bytes) {
    return t.at + row * t.stride + col * element_bytes;
}

#ifdef MATRICES

#define NarrowSums coopmat<operand, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>

shared uvec4 pool[POOL_BYTES / 16];

uvec4 get(uint at) {
    return pool[at / 16];
}

void put(uint at, uvec4 bits) {
    pool[at / 16] = bits;
}

uint get_word(uint at) {
    return pool[at / 16][at / 4 % 4];
}

// Threads may write different words of one cell at once.
void put_word(uint at, uint bits) {
    pool[at / 16][at / 4 % 4] = bits;
}

Sums times(Sums a, Sums b) {
    return a * b;
}

// One step of K along the depth. A turned tile holds its operand's transpose.
void add_product(inout Sums sums, Tile a, bool is_a_turned, Tile b, bool is_b_turned, uint row, uint col, uint depth) {
    Left left;
    Right right;
    if (is_a_turned)
        coopMatLoad(left, pool, byte_of(a, depth, row, 2) / 16, a.stride / 16, BY_COLUMNS);
    else
        coopMatLoad(left, pool, byte_of(a, row, depth, 2) / 16, a.stride / 16, BY_ROWS);
    if (is_b_turned)
        coopMatLoad(right, pool, byte_of(b, col, depth, 2) / 16, b.stride / 16, BY_COLUMNS);
    else
        coopMatLoad(right, pool, byte_of(b, depth, col, 2) / 16, b.stride / 16, BY_ROWS);
    sums = coopMatMulAdd(left, right, sums);
}

Sums get_f32(Tile t, uint row, uint col) {
    Sums sums;
    coopMatLoad(sums, pool, byte_of(t, row, col, 4) / 16, t.stride / 16, BY_ROWS);
    return sums;
}

void put_f32(Tile t, uint row, uint col, Sums sums) {
    coopMatStore(sums, pool, byte_of(t, row, col, 4) / 16, t.stride / 16, BY_ROWS);
}

Sums get_f16(Tile t, uint row, uint col) {
    NarrowSums sums;
    coopMatLoad(sums, pool, byte_of(t, row, col, 2) / 16, t.stride / 16, BY_ROWS);
    return Sums(sums);
}

void put_f16(Tile t, uint row, uint col, Sums sums) {
    coopMatStore(NarrowSums(sums), pool, byte_of(t, row, col, 2) / 16, t.stride / 16, BY_ROWS);
}

// From a list of F32 with a number for each row, that number in all the row's columns.
Sums row_factors(uint at, uint row) {
    Sums sums;
    coopMatLoad(sums, pool, at / 16 + row / 4, 0, BY_COLUMNS);
    return sums;
}

#else

// Each vector of a mat4 is a row.
#define Sums mat4

shared uvec2 pool[POOL_BYTES / 8];

uvec4 get(uint at) {
    return uvec4(pool[at / 8], pool[at / 8 + 1]);
}

void put(uint at, uvec4 bits) {
    pool[at / 8] = bits.xy;
    pool[at / 8 + 1] = bits.zw;
}

uint get_word(uint at) {
    return pool[at / 8][at / 4 % 2];
}

void put_word(uint at, uint bits) {
    pool[at / 8][at / 4 % 2] = bits;
}

Sums times(Sums a, Sums b) {
    return matrixCompMult(a, b);
}

Sums get_f32(Tile t, uint row, uint col) {
    Sums sums;
    [[unroll]] for (uint i = 0; i < M; i++)
        sums[i] = uintBitsToFloat(get(byte_of(t, row + i, col, 4)));
    return sums;
}

void put_f32(Tile t, uint row, uint col, Sums sums) {
    [[unroll]] for (uint i = 0; i < M; i++)
        put(byte_of(t, row + i, col, 4), floatBitsToUint(sums[i]));
}

Sums get_f16(Tile t, uint row, uint col) {
    Sums sums;
    [[unroll]] for (uint i = 0; i < M; i++)
        sums[i] = from_f16(pool[byte_of(t, row, col, 2) / 8 + i * (t.stride / 8)]);
    return sums;
}

void put_f16(Tile t, uint row, uint col, Sums sums) {
    [[unroll]] for (uint i = 0; i < M; i++)
        pool[byte_of(t, row + i, col, 2) / 8] = to_f16(sums[i]);
}

void add_product(inout Sums sums, Tile a, bool is_a_turned, Tile b, bool is_b_turned, uint row, uint col, uint depth) {
    mat4 left = is_a_turned ? transpose(get_f16(a, depth, row)) : get_f16(a, row, depth);
    mat4 right = is_b_turned ? transpose(get_f16(b, col, depth)) : get_f16(b, depth, col);
    [[unroll]] for (uint i = 0; i < M; i++)
        [[unroll]] for (uint j = 0; j < K; j++)
            sums[i] = fma(vec4(left[i][j]), right[j], sums[i]);
}

Sums row_factors(uint at, uint row) {
    vec4 four = uintBitsToFloat(get(at + row * 4));
    return mat4(four.xxxx, four.yyyy, four.zzzz, four.wwww);
}

#endif
