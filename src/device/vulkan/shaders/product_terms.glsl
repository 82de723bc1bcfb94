// Adapters' low-rank terms, as a few more steps of a matrix product's depth. The sums are given their
// scales first, so the steps are 16-bit whatever the product was. In a gated pair, each of the two
// has its own x, and so its own steps.

#if defined(OPERAND_BF16) || defined(TERMS_BF16)
#extension GL_EXT_bfloat16 : require
#define term_operand bfloat16_t
const bool TERMS_HAVE_SCALES = false;
#else
#define term_operand float16_t
const bool TERMS_HAVE_SCALES = true;
#endif

layout(constant_id = 2) const uint TERM_K = 16;

#define TermLeft coopmat<term_operand, gl_ScopeSubgroup, M, TERM_K, gl_MatrixUseA>
#define TermRight coopmat<term_operand, gl_ScopeSubgroup, TERM_K, N, gl_MatrixUseB>

const uint SOURCES = IS_GATED ? 2 : 1, TERM_LOADS = (OUT_COLS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE;

// Unrolled, the next fragments are loaded while the last are multiplied. Past the rank they are zeros.
const uint QUADS_AT_ONCE = TERMS_HAVE_SCALES ? TERM_K / 8 : 4;

void share_scales(Matrix of_x, Matrix of_w, Matrix of_up, uvec2 origin) {
    for (uint i = thread_index() * 4; i < TILE_ROWS + TILE_COLS; i += THREADS * 4) {
        uint col = i - TILE_ROWS;
        vec4 four = i < TILE_ROWS   ? scales_at(of_x, origin.x + i, rows)
                    : col < OUT_COLS ? scales_at(of_w, origin.y + col, cols)
                                     : scales_at(of_up, origin.y + col - OUT_COLS, cols);
        tiles[SCALES_START + i / 4] = floatBitsToUint(four);
    }
}

// With a stride of 0, a line of scales fills a fragment.
Sums row_scales(uint i) {
    Sums scales;
    coopMatLoad(scales, tiles, SCALES_START + (first_row + i * M) / 4, 0, BY_COLUMNS);
    return scales;
}

Sums column_scales(uint j) {
    Sums scales;
    coopMatLoad(scales, tiles, SCALES_START + (TILE_ROWS + w_row_of(j)) / 4, 0, BY_ROWS);
    return scales;
}

uvec4 term_quad(Matrix m, uint row, uint quad, uint rank) {
    uvec4 values = uvec4(0);
    if (quad * 8 < rank)
        values = Quads(row_address(m, row)).v[quad];
    return values;
}

void fetch_term(const uint source, uint first_quad, uvec2 origin) {
    uint quad = first_quad + load_quad;
    [[unroll]] for (uint i = 0; i < X_LOADS; i++)
        fetched_x[i] = term_quad(terms[source].x, min(origin.x + load_row + i * ROWS_AT_ONCE, rows - 1), quad, ranks[source]);
    [[unroll]] for (uint i = 0; i < TERM_LOADS; i++)
        fetched_w[i] = term_quad(terms[source].w, min(origin.y + load_row + i * ROWS_AT_ONCE, cols - 1), quad, ranks[source]);
}

void share_term(const uint source) {
    [[unroll]] for (uint i = 0; i < X_LOADS; i++)
        if (TILE_ROWS % ROWS_AT_ONCE == 0 || load_row + i * ROWS_AT_ONCE < TILE_ROWS)
            tiles[(load_row + i * ROWS_AT_ONCE) * STRIDE + load_quad] = fetched_x[i];
    [[unroll]] for (uint i = 0; i < TERM_LOADS; i++)
        if (OUT_COLS % ROWS_AT_ONCE == 0 || load_row + i * ROWS_AT_ONCE < OUT_COLS)
            tiles[W_START + (source * OUT_COLS + load_row + i * ROWS_AT_ONCE) * STRIDE + load_quad] = fetched_w[i];
}

// Under scales, each fragment's worth of depth is summed alone and then joins the rest.
void multiply_term(const uint source, uint first_quad) {
    [[unroll]] for (uint done = 0; done < QUADS_AT_ONCE; done += TERM_K / 8) {
        uint k = first_quad + done;
        TermLeft left[DOWN];
        [[unroll]] for (uint i = 0; i < DOWN; i++)
            coopMatLoad(left[i], tiles, (first_row + i * M) * STRIDE + k, STRIDE, BY_ROWS);
        [[unroll]] for (uint j = source; j < ACROSS; j += SOURCES) {
            TermRight right;
            coopMatLoad(right, tiles, W_START + w_row_of(j) * STRIDE + k, STRIDE, BY_COLUMNS);
            [[unroll]] for (uint i = 0; i < DOWN; i++)
                if (TERMS_HAVE_SCALES)
                    sums[i][j] = sums[i][j] + coopMatMulAdd(left[i], right, Sums(0)) * (row_scales(i) * column_scales(j));
                else
                    sums[i][j] = coopMatMulAdd(left[i], right, sums[i][j]);
        }
    }
}

// Its first step has been fetched.
void add_term(const uint source, uvec2 origin) {
    uint quads = ranks[source] / 8;
    [[dont_unroll]] for (uint first = 0; first < quads; first += ROW_QUADS) {
        barrier();
        share_term(source);
        if (TERMS_HAVE_SCALES && first == 0)
            share_scales(terms[source].x_scale, terms[source].w_scale, terms[source].w_scale, origin);
        barrier();
        if (first + ROW_QUADS < quads)
            fetch_term(source, first + ROW_QUADS, origin);
        else if (source + 1 < SOURCES)
            fetch_term(1, 0, origin);
        [[dont_unroll]] for (uint k = 0; k < min(quads - first, ROW_QUADS); k += QUADS_AT_ONCE)
            multiply_term(source, k);
    }
}

// The product's own scales are in shared memory.
void add_terms(uvec2 origin) {
    if (is_present(x_scale) || is_present(w_scale) || is_present(up_scale)) {
        Sums of_rows[DOWN];
        [[unroll]] for (uint i = 0; i < DOWN; i++)
            of_rows[i] = row_scales(i);
        [[unroll]] for (uint j = 0; j < ACROSS; j++) {
            Sums of_columns = column_scales(j);
            [[unroll]] for (uint i = 0; i < DOWN; i++)
                sums[i][j] = sums[i][j] * of_rows[i] * of_columns;
        }
    }
    add_term(0, origin);
    if (IS_GATED)
        add_term(1, origin);
    barrier();
}
