// Storing anew: which tensor gets which type, and that loading and converting agree.
#include <dirent.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "drafts.h"
#include "weights/retype.h"

#define QKV "layers.0.attention.qkv"
#define TO_K "layers.0.attention.to_k.weight"
#define W1 "layers.0.feed_forward.w1.weight"
#define W2 "layers.0.feed_forward.w2.weight"
#define NORM "layers.0.ffn_norm1.weight"

static draft *transformer(const char *prefix) {
    draft *d =
        draft_of(prefix, Z_IMAGE ", " QKV ".weight F8_E4M3 6x256, " QKV ".weight_scale F32 6, " QKV
                                 ".input_scale F32 -, " QKV ".bias F32 6, " W1 " BF16 20x512, " W2
                                 " F32 4x96, " NORM " F32 256, x_embedder.weight BF16 4x256, "
                                 "final_layer.linear._weight_qdata F8_E5M2 4x256, "
                                 "final_layer.linear._weight_scale F32 -");
    memcpy(d->tensors[d->count - 1].bytes, &(float){0.01F}, sizeof(float));
    return d;
}

static conversion of_file(const char *path, const char *type, const char *rules) {
    conversion job = {.whole = must_open(path), .type = type, .rules = rules};
    for (network_role role = 0; role < ROLE_COUNT; role++)
        job.files[role] = checkpoint_network(job.whole, role, &(error){0}) ? job.whole : NULL;
    return job;
}

static error convert(conversion job, const char *path) {
    error err = {0};
    write_converted(&job, path, &err);
    return err;
}

static const char *converted(conversion job) {
    assert_string_equal(convert(job, "new/file.gguf").message, "");
    return "new/file.gguf";
}

static const network *retyped(const char *path, network_role role, const char *type,
                              const char *rules) {
    error err = {0};
    checkpoint *file = must_open(path);
    checkpoint_retype(file, type, rules, &err);
    const network *net = checkpoint_network(file, role, &err);
    checkpoint_fill(file, NULL, NULL, &err);
    assert_string_equal(err.message, "");
    return net;
}

static void assert_same(const network *a, const network *b) {
    assert_int_equal(a->weight_count, b->weight_count);
    for (size_t i = 0; i < a->weight_count; i++) {
        const weight *x = &a->weights[i], *y = must_find(b, x->name);
        assert_true(x->type == y->type && x->rank == y->rank && !x->scales && !y->scales);
        assert_memory_equal(x->shape, y->shape, sizeof x->shape);
        assert_memory_equal(x->bytes, y->bytes, (size_t)weight_bytes(x));
    }
}

static void assert_types(const network *net, const char *types) {
    static const char *const names[] = {TO_K,
                                        W1,
                                        W2,
                                        NORM,
                                        "layers.0.attention.to_k.bias",
                                        "x_embedder.weight",
                                        "final_layer.linear.weight"};
    const char *found = "";
    for (size_t i = 0; i < COUNT(names); i++)
        found = text("%s %s", found, value_types[must_find(net, names[i])->type].name);
    assert_string_equal(found + 1, types);
}

static void loading_gives_the_bytes_of_converting(void **state) {
    (void)state;
    save("old", as_safetensors(transformer("")));
    const network *old = must_load("old", ROLE_DIFFUSION);
    for (value_type type = 0; type < TYPE_COUNT; type++) {
        if (!value_types[type].encode)
            continue;
        const char *name = value_types[type].name;
        const network *net = must_load(converted(of_file("old", name, NULL)), ROLE_DIFFUSION);
        assert_same(net, retyped("old", ROLE_DIFFUSION, name, NULL));
        assert_int_equal(must_find(net, TO_K)->type, type);
        for (size_t i = 0; i < net->weight_count; i++) {
            const weight *w = &net->weights[i];
            const float *got = values_of(w), *want = values_of(must_find(old, w->name));
            double wrong = 0, whole = 0;
            for (int j = 0; j < w->rows * w->cols; j++) {
                wrong += pow(got[j] - want[j], 2);
                whole += pow(want[j], 2);
            }
            assert_true(wrong <= whole * (value_types[w->type].block_values > 1 ? 0.1 : 1e-5));
        }
    }
}

static void the_type_and_the_first_rule_that_finds_a_name_decide(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"q4_k", NULL, "Q4_K Q4_K F32 F32 F32 BF16 F16"},
        {"Q8_0", "", "Q8_0 Q8_0 Q8_0 F32 F32 BF16 F16"},
        {"f16", NULL, "F16 F16 F16 F16 F32 BF16 F16"},
        {"q4_0", "^vae\\.=f32, w\\d{1,2}\\.=Q5_1,w1=f32,embedder=q8_0,",
         "Q4_0 Q5_1 Q5_1 F32 F32 BF16 F16"},
        {"q4_0", "^model\\.diffusion_model\\.layers.*(?=qkv)=q6_K",
         "Q6_K Q4_0 Q4_0 F32 F32 BF16 F16"},
        {NULL, "^layers.*w2=bf16", "F16 BF16 BF16 F32 F32 BF16 F16"},
        {NULL, NULL, "F16 BF16 F32 F32 F32 BF16 F16"},
    };
    save("old", as_safetensors(transformer("")));
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_types(must_load(converted(of_file("old", cases[i][0], cases[i][1])), 0),
                     cases[i][2]);
        if (cases[i][0])
            assert_types(retyped("old", 0, cases[i][0], cases[i][1]), cases[i][2]);
    }
    assert_says(logged(), W2 " is [4, 96], and Q4_K has blocks of 256");
    assert_types(retyped("old", 0, NULL, "w2=bf16"), "F8_E4M3 BF16 BF16 F32 F32 BF16 F8_E5M2");
}

static void assert_only_file(const char *name) {
    DIR *folder = opendir(".");
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (entry->d_name[strspn(entry->d_name, ".")])
            assert_string_equal(entry->d_name, name);
    assert_true(folder && closedir(folder) == 0);
}

static void what_cannot_be_done_leaves_no_file(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"q4", NULL, "Q4_K"},
        {"iq4_nl", NULL, "iq4_nl"},
        {NULL, "w1", "REGEX=TYPE"},
        {NULL, "w1=q9", "q9"},
        {NULL, "w(1=f16", "w(1=f16"},
        {"f16", NULL, "old: tensor " W2 " holds values that are too large"},
    };
    draft *d = transformer("");
    draft_tensor *w2 = &d->tensors[7];
    memcpy(w2->bytes + 40, &(float){1e6F}, 4);
    save("old", as_safetensors(d));
    for (size_t i = 0; i < COUNT(cases); i++)
        assert_says(convert(of_file("old", cases[i][0], cases[i][1]), "new").message, cases[i][2]);

    memcpy(w2->bytes + 40, &(float){NAN}, 4);
    save("old", as_safetensors(d));
    assert_says(convert(of_file("old", NULL, NULL), "new").message, "old: ", W2, "NaN");
    assert_only_file("old");

    error err = {0};
    checkpoint *file = must_open("old");
    checkpoint_retype(file, "q8_0", NULL, &err);
    assert_false(failed(&err)); // it has read no values yet
    checkpoint_fill(file, NULL, NULL, &err);
    assert_says(err.message, "old: ", W2, "NaN");

    assert_true(symlink("old", "soft") == 0 && link("old", "hard") == 0);
    static const char *const inputs[][2] = {{"old", "./old"}, {"soft", "old"}, {"old", "hard"}};
    for (size_t i = 0; i < COUNT(inputs); i++)
        assert_says(convert(of_file(inputs[i][0], NULL, NULL), inputs[i][1]).message,
                    "one of the files to convert");
}

static bool stops_later(void *calls_left) {
    return --*(int *)calls_left < 0;
}

static void both_can_be_stopped(void **state) {
    (void)state;
    save("old", as_safetensors(transformer("")));
    conversion job = of_file("old", "q8_0", NULL);
    job.should_stop = stops_later;
    job.context = &(int){3};
    assert_int_equal(convert(job, "new").status, PUMICE_CANCELLED);
    assert_only_file("old");

    error err = {0}, stopped = {0};
    checkpoint *file = must_open("old");
    checkpoint_retype(file, "q8_0", NULL, &err);
    checkpoint_fill(file, stops_later, &(int){1}, &stopped);
    assert_int_equal(stopped.status, PUMICE_CANCELLED);
    checkpoint_fill(file, NULL, NULL, &err);
    assert_same(checkpoint_network(file, 0, &err), retyped("old", 0, "q8_0", NULL));
}

static const char *listing_of(const char *path) {
    const pumice_file_info *info = checkpoint_contents(must_open(path));
    buffer names = {0};
    for (size_t i = 0; i < info->tensor_count; i++) {
        put(&names, " ", 1);
        put(&names, info->tensors[i].name, strlen(info->tensors[i].name));
    }
    put(&names, " ", 2);
    return (const char *)names.bytes;
}

static void several_files_become_one(void **state) {
    (void)state;
    draft *all = transformer("model.diffusion_model."), *encoder = draft_of("", QWEN3_GGUF);
    add(all, "first_stage_model.", VAE ", decoder.conv_out.weight");
    add(all, "", "v_pred F32 0, position_ids I64 1x77, steps I64 -");
    add(encoder, "", "token_embd.weight Q4_0 8x32");
    put_gguf_text(add_metadata(encoder, "general.architecture", 8), "qwen3");
    put_number(add_metadata(encoder, "qwen3.attention.head_count", 4), 7, 4);
    encoder->alignment = 256;
    save("all", as_safetensors(all));
    save("encoder", as_gguf(encoder));
    save("vae", as_safetensors(draft_of("", VAE ", decoder.conv_in.weight F32 4x2x3x3x3")));

    conversion job = of_file("all", "bf16", NULL);
    const char *names = listing_of(converted(job));
    assert_says(names, " v_pred ", " steps ", " first_stage_model.decoder.conv_out.weight ");
    assert_true(!strstr(names, "_scale") && !strstr(names, "position_ids"));

    job.files[ROLE_TEXT_ENCODER] = must_open("encoder");
    job.files[ROLE_VAE] = must_open("vae");
    const char *path = converted(job);
    assert_says(listing_of(path), " v_pred ", " model.diffusion_model.x_embedder.weight ",
                " text_encoders.llm.token_embd.weight ", " vae.decoder.conv_in.weight ");
    static const char *const sources[] = {"all", "encoder", "vae"};
    for (network_role role = 0; role <= ROLE_VAE; role++)
        assert_same(must_load(path, role), retyped(sources[role], role, "bf16", NULL));
    assert_true(metadata_number(must_open(path), "qwen3.attention.head_count", 0) == 7);
}

static void a_lone_file_keeps_names_that_its_flag_takes(void **state) {
    (void)state;
    conversion job = of_file(save("old", as_safetensors(transformer(""))), NULL, NULL);
    assert_says(listing_of(converted(job)), " x_pad_token ");
    job.whole = NULL;
    assert_says(listing_of(converted(job)), " model.diffusion_model.x_pad_token ");

    job = of_file(save("vae", as_safetensors(draft_of("", VAE))), NULL, NULL);
    job.whole = NULL;
    assert_says(listing_of(converted(job)), " decoder.mid.block_1.norm1.weight ");

    save("lora", as_safetensors(draft_of("a.", "lora_A.weight, lora_B.weight, alpha F32 -")));
    assert_string_equal(listing_of(converted(of_file("lora", "f16", NULL))),
                        " a.alpha a.lora_A.weight a.lora_B.weight ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(loading_gives_the_bytes_of_converting),
        FILE_TEST(the_type_and_the_first_rule_that_finds_a_name_decide),
        FILE_TEST(what_cannot_be_done_leaves_no_file),
        FILE_TEST(both_can_be_stopped),
        FILE_TEST(several_files_become_one),
        FILE_TEST(a_lone_file_keeps_names_that_its_flag_takes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
