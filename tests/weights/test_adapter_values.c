// Each kind of adapter adds what its definition says, alone and with others.
#include <math.h>
#include <string.h>

#include "adapting.h"

#define LAYER "layers.0.attention."
#define FILTER "decoder.conv_in"

static random_source source = {7};

typedef struct {
    draft *d;
    const char *module;
    int outputs, inputs, side; // of the filter; 0 for a matrix
} subject;

static int taps_of(subject s) {
    return s.side ? s.side * s.side : 1;
}

static matrix part(subject s, const char *leaf, int rows, int cols, int side) {
    static const char *const types[] = {"F32", "F16", "BF16"};
    const char *taps = side ? text("x%dx%d", side, side) : "";
    return matrix_of(
        add(s.d, s.module,
            text(".%s %s %dx%d%s", leaf, types[random_below(&source, 3)], rows, cols, taps)));
}

// out[o][i][tap] = up[o][a] core[a][b][tap] down[b][i]
static matrix tucker(matrix up, matrix core, matrix down, int taps) {
    matrix identity = zeros(taps, taps);
    for (int i = 0; i < taps; i++)
        identity.at[i * taps + i] = 1;
    return times(times(up, core), kronecker(down, identity));
}

static matrix factored(subject s, const char *stem, const char *core, int rows, int cols,
                       int rank) {
    if (!s.side || random_below(&source, 2)) {
        matrix up = part(s, text("%s_a", stem), rows, rank, 0);
        return times(up, part(s, text("%s_b", stem), rank, cols * taps_of(s), 0));
    }
    matrix up = transposed(part(s, text("%s_a", stem), rank, rows, 0));
    matrix down = part(s, text("%s_b", stem), rank, cols, 0);
    return tucker(up, part(s, core, rank, rank, s.side), down, taps_of(s));
}

static matrix with_alpha(subject s, matrix m, int rank) {
    if (random_below(&source, 3) == 0)
        return m;
    add_number(s.d, text("%s.alpha", s.module), 0.75F);
    return scaled(m, 0.75 / rank);
}

static matrix add_low_rank(subject s, int rank) {
    matrix up = part(s, "lora_up.weight", s.outputs, rank, s.side > 0);
    if (!s.side || random_below(&source, 2))
        return with_alpha(s, times(up, part(s, "lora_down.weight", rank, s.inputs, s.side)), rank);
    matrix down = part(s, "lora_down.weight", rank, s.inputs, 1);
    matrix core = part(s, "lora_mid.weight", rank, rank, s.side);
    return with_alpha(s, tucker(up, core, down, taps_of(s)), rank);
}

static matrix add_hadamard(subject s, int rank) {
    matrix left = factored(s, "hada_w1", "hada_t1", s.outputs, s.inputs, rank);
    matrix right = factored(s, "hada_w2", "hada_t2", s.outputs, s.inputs, rank);
    return with_alpha(s, elementwise(left, right), rank);
}

static matrix add_kronecker(subject s, int rank) {
    int form = random_below(&source, 4), rows = s.outputs / 2, cols = s.inputs / 4;
    subject outer = {s.d, s.module, 0, 0, 0};
    matrix a =
        form & 1 ? factored(outer, "lokr_w1", NULL, 2, 4, rank) : part(s, "lokr_w1", 2, 4, 0);
    matrix b = form & 2 ? factored(s, "lokr_w2", "lokr_t2", rows, cols, rank)
                        : part(s, "lokr_w2", rows, cols, s.side);
    if (form == 0)
        add_number(s.d, text("%s.alpha", s.module), INFINITY);
    return form ? with_alpha(s, kronecker(a, b), rank) : kronecker(a, b);
}

static matrix add_dense(subject s, int rank) {
    (void)rank;
    return part(s, "diff", s.outputs, s.inputs, s.side);
}

static matrix add_magnitude(subject s, matrix own, matrix change, bool is_by_rows) {
    matrix lengths =
        part(s, "dora_scale", is_by_rows ? s.outputs : 1, is_by_rows ? 1 : s.inputs, 0);
    matrix changed = sum(own, change), squares = zeros(lengths.rows, lengths.cols);
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < own.rows * own.cols; i++) {
            int group = is_by_rows ? i / own.cols : i % own.cols / taps_of(s);
            if (pass == 0)
                squares.at[group] += changed.at[i] * changed.at[i];
            else
                changed.at[i] *= lengths.at[group] / sqrt(squares.at[group]);
        }
    }
    return sum(changed, scaled(own, -1));
}

// Returns what it adds to `own` at a strength of 1.
static matrix add_any(subject s, matrix own) {
    static matrix (*const kinds[])(subject, int) = {add_low_rank, add_low_rank, add_hadamard,
                                                    add_kronecker, add_dense};
    matrix change = kinds[random_below(&source, COUNT(kinds))](s, 1 + random_below(&source, 20));
    int dora = random_below(&source, 5);
    return dora < 2 ? add_magnitude(s, own, change, dora) : change;
}

static void any_adapters_together_add_their_sum(void **state) {
    (void)state;
    static const char *const types[] = {"F32", "BF16", "Q4_0", "Q8_0", "F8_E4M3"};
    enum { ROWS = 6 };
    for (int round = 0; round < 150; round++) {
        const char *type = types[round % COUNT(types)];
        int cols = round % 7 ? 32 : 288;
        draft *model = draft_of("model.diffusion_model.", Z_IMAGE);
        const draft_tensor *qkv =
            add(model, "model.diffusion_model." LAYER, text("qkv.weight %s 18x%d", type, cols));
        matrix own = matrix_of(qkv);
        if (*type != 'Q') {
            add_number(model, "model.diffusion_model." LAYER "qkv.weight_scale", 0x1p-4F);
            own = scaled(own, 0x1p-4);
        }
        matrix filter = matrix_of(add(model, "vae.", VAE ", " FILTER ".weight F16 6x8x3x3"));
        trial t = begin_trial(save("model", *type == 'Q' ? as_gguf(model) : as_safetensors(model)));

        pumice_lora loras[3];
        int count = 1 + random_below(&source, COUNT(loras));
        matrix want = zeros(3 * ROWS, cols), filter_want = zeros(ROWS, filter.cols);
        for (int i = 0; i < count; i++) {
            draft *d = draft_of("", "");
            float strength = (float)(random_below(&source, 8) - 3) - 0.5F;
            int piece = random_below(&source, 6), first = piece < 3 ? piece * ROWS : 0;
            subject s = {d, piece < 3 ? text(LAYER "to_%c", "qkv"[piece]) : LAYER "qkv",
                         piece < 3 ? ROWS : 3 * ROWS, cols, 0};
            matrix change = add_any(s, rows_from(own, first, s.outputs));
            for (int j = 0; j < s.outputs * cols; j++)
                want.at[first * cols + j] += strength * change.at[j];
            change = add_any((subject){d, "lora_vae_decoder_conv_in", ROWS, 8, 3}, filter);
            filter_want = sum(filter_want, scaled(change, strength));
            loras[i] = (pumice_lora){save(text("%d", i), i % 2 ? as_gguf(d) : as_safetensors(d)),
                                     strength};
        }
        apply_all(&t, loras, count);
        for (int i = 0; i < 3; i++)
            assert_change(&t, ROLE_DIFFUSION, text(LAYER "to_%c.weight", "qkv"[i]),
                          rows_from(want, i * ROWS, ROWS));
        assert_change(&t, ROLE_VAE, FILTER ".weight", filter_want);
        end_trial(&t);
    }
    assert_null(strstr(logged(), "leaving out"));
}

static void a_change_below_a_quantisation_step_is_kept_whole(void **state) {
    (void)state;
    draft *model = draft_of("", Z_IMAGE ", " LAYER "out.weight Q4_K 64x256");
    trial t = begin_trial(save("model", as_gguf(model)));
    draft *d = draft_of(LAYER, "out.lora_B Q8_0 64x32, out.lora_A Q8_0 32x256");
    matrix want = times(matrix_of(&d->tensors[0]), matrix_of(&d->tensors[1]));
    apply_all(&t, &(pumice_lora){save("lora", as_gguf(d)), 1e-4F}, 1);
    assert_change(&t, 0, LAYER "to_out.0.weight", scaled(want, 1e-4));
    assert_ptr_equal(must_find(t.after[0], LAYER "to_out.0.weight")->bytes,
                     must_find(t.before[0], LAYER "to_out.0.weight")->bytes);
    end_trial(&t);
}

static void vectors_get_new_values_and_embeddings_a_delta(void **state) {
    (void)state;
    draft *model = draft_of("model.diffusion_model.", Z_IMAGE
                            ", " LAYER "qkv.weight F32 12x4, " LAYER "qkv.bias F16 12, " LAYER
                            "q_norm.weight Q8_0 32, x_embedder.weight, x_embedder.bias F32 6");
    add(model, "llm.", QWEN3 ", embed_tokens.weight Q4_0 10x32");
    trial t = begin_trial(save("model", as_gguf(model)));

    draft *d =
        draft_of("", LAYER "qkv.diff_b F32 12, " LAYER "norm_q.diff F16 32, "
                           "x_pad_token.diff F32 4, x_embedder.lora_B.bias F32 6, "
                           "x_embedder.lora_B.weight F32 6x2, x_embedder.lora_A.weight F32 2x4, "
                           "te.embed_tokens.lora_embedding_A F32 2x10, "
                           "te.embed_tokens.lora_embedding_B F32 32x2");
    add_number(d, "x_embedder.alpha", 1);
    apply(&t, d, 2);
    matrix m[8];
    for (size_t i = 0; i < COUNT(m); i++)
        m[i] = matrix_of(&d->tensors[i]);
    assert_change(&t, 0, LAYER "to_v.bias", scaled(rows_from(transposed(m[0]), 8, 4), 2));
    assert_change(&t, 0, LAYER "norm_q.weight", scaled(m[1], 2));
    assert_change(&t, 0, "x_pad_token", scaled(m[2], 2));
    assert_change(&t, 0, "x_embedder.bias", m[3]);
    assert_change(&t, 1, "embed_tokens.weight", scaled(transposed(times(m[7], m[6])), 2));
    assert_says(logged(), "all 9 tensors");

    // Tokens are looked up one at a time.
    const weight *table = must_find(t.after[1], "embed_tokens.weight");
    float row[32];
    weight_decode(table, 7, 1, row);
    assert_memory_equal(row, values_of(table) + 7 * COUNT(row), sizeof row);
    end_trial(&t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(any_adapters_together_add_their_sum),
        FILE_TEST(a_change_below_a_quantisation_step_is_kept_whole),
        FILE_TEST(vectors_get_new_values_and_embeddings_a_delta),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
