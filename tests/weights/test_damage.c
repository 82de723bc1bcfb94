// Files that are damaged, or are not models at all, get one message that names file and cause.
#include <stdlib.h>
#include <string.h>

#include "drafts.h"

#define THREE "first F32 8x8, second F32 8x8, third F32 8x8"

static void half_downloaded_files_name_the_tensor_and_both_sizes(void **state) {
    (void)state;
    buffer whole[] = {as_safetensors(draft_of("", THREE)), as_gguf(draft_of("", THREE))};
    for (size_t i = 0; i < COUNT(whole); i++) {
        buffer cut = whole[i];
        cut.size -= 300;
        assert_refused(save("cut.bin", cut), "cut.bin", "incomplete", "second",
                       text("%zu bytes of %zu", cut.size, whole[i].size));
        cut.size = 40;
        assert_refused(save("cut.bin", cut), "cut.bin", "incomplete", "40 bytes");
    }
}

static void shapes_that_disagree_with_offsets_name_both_sizes(void **state) {
    (void)state;
    static const struct {
        int rows;
        const char *needed;
    } cases[] = {{16, "512 bytes"}, {4, "128 bytes"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        draft *d = draft_of("", THREE);
        d->tensors[1].shape[0] = cases[i].rows;
        assert_refused(save("a", as_safetensors(d)), "a: ", "second", cases[i].needed, "span 256");
        assert_refused(save("b", as_gguf(d)), "b: ", "second", cases[i].needed, "span 256");
    }
}

static void other_kinds_of_file_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "empty"},
        {"<!DOCTYPE html><html><head>", "web page"},
        {"\xEF\xBB\xBF\r\n  <html lang='en'>", "web page"},
        {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS"},
        {"{'error':'Access to this model is restricted'}", "Access to this model is restricted"},
        {"{\n  'error': 'Unauthorized'\n}", "JSON"},
        {"{'data':{'code':401}}", "JSON"}, // has a brace where safetensors has its first
        {"{}", "JSON"},
        {"Entry not found", "Entry not found"},
        {"PK\3\4\x14\x01\x08\x08\x08 archive/data.pkl", "pickle"},
        {"\x80\2\x8A\nl\xFC\x9C\x46\xF9", "pickle"},
        {"\xFE\x01\x02", "only 3 bytes"},
        {"\xFE\x01\x02\x03\x04\x05\x06\x07\x08\x09", "neither"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(save_text("model.safetensors", cases[i][0]), "model.safetensors",
                       cases[i][1]);
    buffer zeros = {0};
    put(&zeros, NULL, 4096);
    assert_refused(save("zeros.gguf", zeros), "zeros.gguf", "incomplete download");
    assert_refused("absent.gguf", "absent.gguf", "No such file");
}

static void a_header_length_may_look_like_another_signature(void **state) {
    (void)state;
    static const int lengths[] = {'{', '<', ' ', 0x280, 0x38B};
    for (size_t i = 0; i < COUNT(lengths); i++)
        must_open(save("a", with_header(text("%-*s", lengths[i], "{}"), 0)));
}

static void damaged_safetensors_headers_are_refused(void **state) {
    (void)state;
#define BYTES(name, shape, offsets)                                                                \
    "'" name "':{'dtype':'U8','shape':" shape ",'data_offsets':" offsets "}"
    static const char *const cases[][2] = {
        {BYTES("a", "[4294967296,4294967296]", "[0,0]"), "impossible shape"},
        {BYTES("a", "[-2,-2]", "[0,4]"), "impossible shape"},
        {BYTES("a", "[1,1,1,1,1,4]", "[0,4]"), "6 dimensions"},
        {BYTES("a", "[4]", "[8,4]"), "data_offsets"},
        {BYTES("a", "[4]", "[9223372036854775803,9223372036854775807]"), "incomplete"},
        {BYTES("a", "4", "[0,4]"), "shape"},
        {BYTES("a", "[4]", "[0,4]") "," BYTES("b", "[4]", "[2,6]"), "b overlaps a"},
        {BYTES("a", "[4]", "[0,4]") "," BYTES("a", "[4]", "[4,8]"), "a is listed twice"},
        {BYTES("ab", "[1]", "[0,1]") "," BYTES("ab", "[1]", "[1,2]") "," BYTES("abc", "[1]",
                                                                               "[2,3]"),
         "ab is listed twice"},
        {"'a':", "invalid JSON"},
        {"'__metadata__':{'_quantization_metadata':'{'}", "_quantization_metadata"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_refused(save("bad", with_header(text("{%s}", cases[i][0]), 8)),
                       "bad: ", cases[i][1]);
    must_open(save("good", with_header("{" BYTES("a\\',{\\u00e9", "[4]",
                                                 "[0,4]") "," BYTES("empty", "[0]", "[4,4]") "}",
                                       4)));

    buffer huge = with_header("{}", 0);
    huge.bytes[5] = 1;
    assert_refused(save("huge", huge), "huge: ", "limit is 32 MiB");
}

static void damaged_gguf_headers_are_refused(void **state) {
    (void)state;
    // The only tensor is called "a": its name's length is at 24 and its sides are at 37.
    static const struct {
        size_t at, size;
        uint64_t value;
        const char *message;
    } cases[] = {
        {4, 4, 1, "version 1"},
        {4, 4, 3 << 24, "big-endian"},
        {8, 8, UINT64_MAX, "limits"},
        {16, 8, (uint64_t)1 << 40, "limits"},
        {24, 8, 128, "limit is 127"},
        {33, 4, 6, "6 dimensions"},
        {37, 8, (uint64_t)1 << 62, "impossible shape"},
        {37, 8, UINT64_MAX, "impossible shape"},
        {37, 8, 33, "whole number of Q8_0 blocks"},
        {57, 8, UINT64_MAX - 31, "impossible offset"},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        buffer file = as_gguf(draft_of("", "a Q8_0 4x32"));
        memcpy(file.bytes + cases[i].at, &cases[i].value, cases[i].size);
        assert_refused(save("bad", file), "bad: ", cases[i].message);
    }
    assert_refused(save("twice", as_gguf(draft_of("", "a, b, a"))), "twice: ", "a is listed twice");

    draft *d = draft_of("", "a");
    put_number(add_metadata(d, "general.alignment", 4), 0, 4);
    assert_refused(save("bad", as_gguf(d)), "general.alignment");
}

// Whatever opens must be safe to use: every weight is read to its end.
static bool opens_soundly(buffer contents) {
    error err = {0};
    checkpoint *file = checkpoint_open(save("mutant", contents), &err);
    assert_true(failed(&err) == (file == NULL));
    for (network_role role = 0; role < ROLE_COUNT; role++) {
        const network *net = checkpoint_network(file, role, &err);
        for (size_t i = 0; net && i < net->weight_count; i++) {
            const weight *w = &net->weights[i];
            static float values[8192];
            assert_true(w->rows > 0 && w->cols > 0);
            assert_true(type_bytes(w->type, (int64_t)w->rows * w->cols) <= (int64_t)contents.size);
            assert_ptr_equal(network_weight(net, w->name), w);
            weight_decode(w, 0, w->rows, values);
        }
    }
    size_t count;
    if (file) {
        free(metadata_texts(file, "tokens", &count, &err));
        free(metadata_integers(file, "comfy.gguf.orig_shape.x_embedder.weight", &count, &err));
    }
    checkpoint_close(file);
    assert_true(!failed(&err) || strstr(err.message, "mutant"));
    return !failed(&err);
}

static void mutate(buffer whole, size_t header_size) {
    static const char likely[] = "0123456789019.,-\"[]{}\0\1\2\x7F\x80\xFF";
    enum { TRIALS = 3000 };
    random_source source = {7};
    buffer copy = {0};
    int opened = 0;
    assert_true(opens_soundly(whole));
    for (int trial = 0; trial < TRIALS; trial++) {
        copy.size = 0;
        put(&copy, whole.bytes, whole.size);
        for (int n = random_below(&source, 3); n >= 0; n--)
            copy.bytes[random_below(&source, (int)header_size)] =
                trial % 4 ? (uint8_t)likely[random_below(&source, sizeof likely - 1)]
                          : (uint8_t)random_bits(&source);
        opened += opens_soundly(copy);
    }
    assert_in_range(opened, 1, TRIALS - 1);
    for (buffer cut = whole; cut.size--;)
        assert_false(opens_soundly(cut));
}

static void mutated_safetensors_open_soundly_or_fail(void **state) {
    (void)state;
    draft *d = draft_of("", Z_IMAGE ", layers.0.attention.qkv.weight U8 6x4, "
                                    "layers.0.attention.qkv.weight_scale F32 6x1, "
                                    "x_embedder.weight I8 2x4, x_embedder.scale_weight BF16 -");
    d->quantization = "{'layers':{'layers.0.attention.qkv':{'format':'float8_e4m3fn'}}}";
    add_note(d, "x_embedder", "{'format':'int8_tensorwise'}");
    buffer whole = as_safetensors(d);
    mutate(whole, whole.size);
}

static void mutated_gguf_opens_soundly_or_fails(void **state) {
    (void)state;
    draft *d = draft_of("", Z_IMAGE ", layers.0.attention.qkv.weight Q4_0 3x32, other TQ2_0 32, "
                                    "x_embedder.weight Q8_0 1x64");
    buffer *out = add_metadata(d, "tokens", 9);
    put_number(out, 8, 4);
    put_number(out, 2, 8);
    put_gguf_text(out, "a");
    put_gguf_text(out, "bc");
    out = add_metadata(d, "comfy.gguf.orig_shape.x_embedder.weight", 9);
    put_number(out, 5, 4);
    put_number(out, 2, 8);
    put_number(out, 2 | (uint64_t)32 << 32, 8);
    put_gguf_text(add_metadata(d, "general.architecture", 8), "lumina2");
    d->alignment = 16;
    buffer whole = as_gguf(d);
    mutate(whole, whole.size - 160);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(half_downloaded_files_name_the_tensor_and_both_sizes),
        FILE_TEST(shapes_that_disagree_with_offsets_name_both_sizes),
        FILE_TEST(other_kinds_of_file_are_named),
        FILE_TEST(a_header_length_may_look_like_another_signature),
        FILE_TEST(damaged_safetensors_headers_are_refused),
        FILE_TEST(damaged_gguf_headers_are_refused),
        FILE_TEST(mutated_safetensors_open_soundly_or_fail),
        FILE_TEST(mutated_gguf_opens_soundly_or_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
