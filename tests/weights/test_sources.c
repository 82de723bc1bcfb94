// Containers, shards and folders.
#include <stdlib.h>
#include <string.h>

#include "base/float16.h"
#include "drafts.h"

#define FIRST "x_pad_token F32 1x4, layers.0.feed_forward.w1.weight"
#define SECOND "cap_pad_token F32 1x4, layers.1.feed_forward.w1.weight"

static const char *save_model(const char *path, const char *lines) {
    return save(path, as_safetensors(draft_of("", lines)));
}

static void assert_listed(const pumice_tensor_info *listed, const draft_tensor *t) {
    assert_string_equal(listed->name, t->name);
    assert_string_equal(listed->type, t->type);
    assert_int_equal(listed->bytes, t->size);
    assert_int_equal(listed->rank, t->rank);
    assert_memory_equal(listed->shape, t->shape, sizeof listed->shape);
}

static void what_is_written_is_read_back(void **state) {
    (void)state;
    random_source source = {3};
    for (int trial = 0; trial < 100; trial++) {
        bool is_gguf = trial % 2;
        draft *d = draft_of("", "");
        d->alignment = 1 << random_below(&source, 9);
        int layers = 1 + random_below(&source, 9);
        for (int i = 0; i < layers; i++) {
            int type = random_below(&source, is_gguf ? TYPE_I8 : TYPE_Q4_0);
            type = is_gguf && value_types[type].block_bytes == 1 ? TYPE_BF16 : type;
            const type_row *row = &value_types[type];
            int rows = 1 + random_below(&source, 5), blocks = 1 + random_below(&source, 3);
            add(d, "",
                text("layers.%d.feed_forward.w1.weight %s %dx%s%d", i, row->name, rows,
                     &"1x2x1x"[2 * random_below(&source, 4)], blocks * row -> block_values));
        }
        add(d, "", "x_pad_token F16 3");
        buffer contents = is_gguf ? as_gguf(d) : as_safetensors(d);
        if (trial % 4 == 1)
            contents.bytes[4] = 2; // the version

        // The extension says the opposite, and must not matter.
        const network *net =
            must_load(save(is_gguf ? "a.sft" : "a.gguf", contents), ROLE_DIFFUSION);
        const pumice_file_info *info = checkpoint_contents(net->file);
        assert_string_equal(info->format, is_gguf ? "GGUF" : "safetensors");
        assert_int_equal(info->bytes, contents.size);
        assert_int_equal(info->tensor_count, d->count);
        assert_int_equal(network_count(net, "layers"), layers);
        uint64_t parameters = 0;
        for (int i = 0; i < d->count; i++) {
            const draft_tensor *t = &d->tensors[i];
            const weight *w = must_find(net, t->name);
            assert_listed(&info->tensors[i], t);
            assert_int_equal(type_bytes(w->type, (int64_t)w->rows * w->cols), t->size);
            assert_memory_equal(w->bytes, t->bytes, t->size);
            parameters += (uint64_t)w->rows * (uint64_t)w->cols;
        }
        assert_int_equal(info->parameters, parameters);
    }
}

static void gguf_metadata_has_every_kind(void **state) {
    (void)state;
    draft *d = draft_of("", QWEN3_GGUF);
    put_gguf_text(add_metadata(d, "name", 8), "Qwen");
    put_number(add_metadata(d, "small", 3), (uint64_t)-5, 2);
    put_number(add_metadata(d, "large", 10), (uint64_t)1 << 40, 8);
    put(add_metadata(d, "real", 6), &(float){1e6F}, 4);
    buffer *out = add_metadata(d, "kinds", 9);
    put_number(out, 5, 4);
    put_number(out, 2, 8);
    put(out, (int32_t[]){-1, 3}, 8);
    out = add_metadata(d, "tokens", 9);
    put_number(out, 8, 4);
    put_number(out, 3, 8);
    for (int i = 0; i < 3; i++)
        put_gguf_text(out, &"ab"[i]);
    const checkpoint *file = must_open(save("a", as_gguf(d)));

    assert_string_equal(metadata_text(file, "name"), "Qwen");
    assert_null(metadata_text(file, "small"));
    assert_true(metadata_number(file, "small", 0) == -5);
    assert_true(metadata_number(file, "large", 0) == 0x1p40);
    assert_true(metadata_number(file, "real", 0) == 1e6);
    assert_true(metadata_number(file, "name", 7) == 7 && metadata_number(file, "kinds", 7) == 7);
    error err = {0};
    size_t count;
    int32_t *kinds = metadata_integers(file, "kinds", &count, &err);
    assert_true(count == 2 && kinds[0] == -1 && kinds[1] == 3);
    text_span *tokens = metadata_texts(file, "tokens", &count, &err);
    assert_true(count == 3 && tokens[1].length == 1 && *tokens[1].bytes == 'b');
    assert_null(metadata_texts(file, "kinds", &count, &err));
    assert_true(count == 0 && !failed(&err));
    free(kinds);
    free(tokens);
}

static const char *save_reshaped(int rows, int cols) {
    draft *d = draft_of("", Z_IMAGE ", x_embedder.weight Q8_0 1x256");
    buffer *out = add_metadata(d, "comfy.gguf.orig_shape.x_embedder.weight", 9);
    put_number(out, 5, 4);
    put_number(out, 2, 8);
    put(out, (int32_t[]){rows, cols}, 8);
    return save("reshaped", as_gguf(d));
}

static void reshaped_gguf_tensors_get_their_shape_back(void **state) {
    (void)state;
    const weight *w =
        must_find(must_load(save_reshaped(4, 64), ROLE_DIFFUSION), "x_embedder.weight");
    assert_true(w->rows == 4 && w->cols == 64);
    assert_refused(save_reshaped(4, 128), "orig_shape");
}

static void blocks_may_straddle_the_true_rows(void **state) {
    (void)state;
    enum { ROWS = 64, COLS = 36 };
    static const char *const types[] = {"Q8_0", "Q5_1", "Q4_K"};
    for (size_t i = 0; i < COUNT(types); i++) {
        draft *d = draft_of("", Z_IMAGE);
        const draft_tensor *t = add(d, "", text("x_embedder.weight %s 9x256", types[i]));
        buffer *out = add_metadata(d, "comfy.gguf.orig_shape.x_embedder.weight", 9);
        put_number(out, 5, 4);
        put_number(out, 4, 8);
        put(out, (int32_t[]){ROWS, 4, 3, 3}, 16);
        const network *net = must_load(save(types[i], as_gguf(d)), ROLE_DIFFUSION);
        const weight *w = must_find(net, "x_embedder.weight");
        assert_true(w->rank == 4 && w->rows == ROWS && w->cols == COLS && !w->is_mapped);

        value_type type;
        assert_true(type_by_name(types[i], &type));
        float want[ROWS * COLS], got[COLS];
        value_types[type].decode(t->bytes, want, COUNT(want));
        for (int row = 0; row < ROWS; row++) {
            weight_decode(w, row, 1, got);
            for (int col = 0; col < COLS; col++)
                assert_true(got[col] == from_f16(to_f16(want[row * COLS + col])));
        }
    }
}

static void gguf_names_run_to_127_bytes(void **state) {
    (void)state;
    const char *prefix = text("%0113d.", 0);
    const network *net = must_load(save("a", as_gguf(draft_of(prefix, Z_IMAGE))), ROLE_DIFFUSION);
    assert_int_equal(strlen(must_find(net, "cap_pad_token")->stored_name), 127);
}

static void assert_whole(const char *path) {
    assert_int_equal(must_load(path, ROLE_DIFFUSION)->weight_count, 4);
}

static void shards_open_by_index_folder_or_any_one(void **state) {
    (void)state;
    static const char *const names[][2] = {
        {"model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"},
        {"model.fp16-1-of-2.SFT", "model.fp16-2-of-2.SFT"},
        {"left.safetensors", "right.safetensors"},
    };
    for (size_t i = 0; i < COUNT(names); i++) {
        const char *first = save_model(text("%zu/%s", i, names[i][0]), FIRST);
        const char *second = save_model(text("%zu/%s", i, names[i][1]), SECOND);
        const char *index =
            save_text(text("%zu/model.safetensors.index.json", i),
                      text("{'weight_map':{'x_pad_token':'%s','cap_pad_token':'%s'}}", names[i][0],
                           names[i][1]));
        const char *paths[] = {first, index, text("%zu", i), text("%zu/", i), second};
        for (size_t j = 0; j < COUNT(paths); j++)
            assert_whole(paths[j]);
        remove(second);
        for (size_t j = 0; j + 1 < COUNT(paths); j++)
            assert_refused(paths[j], names[i][1], "missing");
    }
}

static void shards_must_agree(void **state) {
    (void)state;
    save_model("a-00001-of-00002.sft", FIRST);
    assert_refused(save_model("a-00002-of-00002.sft", FIRST), "listed twice");
    save_model("b", FIRST);
    assert_refused(save_text("index", "{'weight_map':{'cap_pad_token':'b'}}"), "cap_pad_token");
    assert_refused(save_text("index", "{'weight_map':{'x_pad_token':'../b'}}"), "own folder");
    save_text("a-00002-of-00002.sft", "<html><body>");
    assert_refused("a-00001-of-00002.sft", "a-00002-of-00002.sft", "web page");
}

static void split_gguf_takes_its_metadata_from_the_first_file(void **state) {
    (void)state;
    draft *first = draft_of("", FIRST), *second = draft_of("", SECOND);
    put_gguf_text(add_metadata(first, "general.name", 8), "whole");
    put_number(add_metadata(first, "split.count", 2), 2, 2);
    put_number(add_metadata(second, "split.count", 2), 2, 2);
    save("z-00001-of-00002.gguf", as_gguf(first));
    const char *path = save("z-00002-of-00002.gguf", as_gguf(second));
    assert_whole(path);
    assert_string_equal(metadata_text(must_open(path), "general.name"), "whole");
    assert_refused(save("renamed.gguf", as_gguf(first)), "renamed.gguf", "one of 2 shards");
}

static void a_pipeline_prefers_its_components_at_their_usual_precision(void **state) {
    (void)state;
    save_model("p/transformer/diffusion_pytorch_model-00001-of-00002.safetensors", FIRST);
    save_model("p/transformer/diffusion_pytorch_model-00002-of-00002.safetensors", SECOND);
    save_text("p/transformer/diffusion_pytorch_model.fp16.safetensors", "version https://git-lfs");
    save_text("p/transformer/._diffusion_pytorch_model.safetensors", "a resource fork");
    save_model("p/text_encoder/model.fp16.safetensors", QWEN3);
    save_text("p/text_encoder/model.safetensors.index.json", "{'weight_map':{'a':'absent'}}");
    save_model("p/vae/diffusion_pytorch_model.safetensors", VAE);
    save_text("p/vae/diffusion_pytorch_model.bin", "PK\3\4");
    save_text("p/klein.safetensors", "version https://git-lfs");
    assert_whole("p");
    assert_string_equal(must_load("p", ROLE_TEXT_ENCODER)->path, "p/text_encoder");
    assert_string_equal(must_load("p/", ROLE_VAE)->path, "p/vae");
}

static void a_file_at_the_top_stands_in_for_a_missing_component(void **state) {
    (void)state;
    save_text("p/transformer/model.safetensors.index.json", "{'weight_map':{'a':'absent'}}");
    save_model("p/text_encoder/model.safetensors", QWEN3);
    save_model("p/vae/diffusion_pytorch_model.safetensors", VAE);
    assert_refused("p", "absent", "missing");
    save_model("p/ae.safetensors", VAE);
    save_model("p/klein.safetensors", KLEIN);
    assert_string_equal(must_load("p", ROLE_DIFFUSION)->path, "p/klein.safetensors");
    assert_string_equal(must_load("p", ROLE_VAE)->path, "p/vae");
}

static void roles_in_a_folder_come_from_contents(void **state) {
    (void)state;
    save_model("f/vae.safetensors", QWEN3);
    save_model("f/llm.safetensors", VAE);
    assert_string_equal(must_load("f", ROLE_VAE)->path, "f/llm.safetensors");
    save_model("f/ae.sft", VAE);
    assert_refused("f", "two VAEs", "f/ae.sft", "f/llm.safetensors");

    save_model("g/download", VAE);
    must_load("g", ROLE_VAE);
    save_text("h/config.json", "{}");
    assert_refused("h", "h: ", "no safetensors or GGUF");
    save_text("h/pytorch_model.bin", "PK\3\4");
    assert_refused("h", "pytorch_model.bin", "pickle");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(what_is_written_is_read_back),
        FILE_TEST(gguf_metadata_has_every_kind),
        FILE_TEST(reshaped_gguf_tensors_get_their_shape_back),
        FILE_TEST(blocks_may_straddle_the_true_rows),
        FILE_TEST(gguf_names_run_to_127_bytes),
        FILE_TEST(shards_open_by_index_folder_or_any_one),
        FILE_TEST(shards_must_agree),
        FILE_TEST(split_gguf_takes_its_metadata_from_the_first_file),
        FILE_TEST(a_pipeline_prefers_its_components_at_their_usual_precision),
        FILE_TEST(a_file_at_the_top_stands_in_for_a_missing_component),
        FILE_TEST(roles_in_a_folder_come_from_contents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
