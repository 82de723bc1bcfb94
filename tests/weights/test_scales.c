// Each layout of scales gives code times scale, and every other is refused by name.
#include <math.h>
#include <string.h>

#include "drafts.h"

#define PREFIX "model.diffusion_model."
#define QKV "layers.0.attention.qkv"

enum { ROWS = 6, COLS = 6, FIRST = 2 }; // the case's tensors follow the two markers

typedef struct {
    const char *tensors;
    const char *declaration; // of the layer's format, or NULL
} layout;

typedef enum { IN_TENSOR, IN_HEADER, IN_HEADER_WITHOUT_PREFIX, PLACES } place;

static draft *draft_layout(layout case_, place where) {
    draft *d = draft_of(PREFIX, Z_IMAGE);
    add(d, PREFIX QKV ".", case_.tensors);
    if (case_.declaration && where == IN_TENSOR)
        add_note(d, PREFIX QKV, case_.declaration);
    else if (case_.declaration)
        d->quantization = text("{'format_version':'1.0','layers':{'%s" QKV "':%s}}",
                               where == IN_HEADER ? PREFIX : "", case_.declaration);
    return d;
}

static void assert_scaled(const draft *d, value_type type) {
    const draft_tensor *scale = &d->tensors[FIRST + 1];
    float want[ROWS * COLS], got[ROWS * COLS], scales[ROWS];
    value_type scale_type;
    assert_true(type_by_name(scale->type, &scale_type));
    int count = (int)scale->size / value_types[scale_type].block_bytes;
    value_types[scale_type].decode(scale->bytes, scales, count);
    value_types[type].decode(d->tensors[FIRST].bytes, want, COUNT(want));
    for (int i = 0; i < ROWS * COLS; i++)
        want[i] *= scales[i / COLS % count];

    const network *net = must_load(save("a", as_safetensors(d)), ROLE_DIFFUSION);
    assert_int_equal(net->weight_count, FIRST + 3);
    for (int row = 0; row < ROWS; row++) {
        const weight *w = must_find(net, text("layers.0.attention.to_%c.weight", "qkv"[row / 2]));
        assert_int_equal(w->type, type);
        weight_decode(w, row % 2, 1, got + row * COLS);
    }
    assert_memory_equal(got, want, sizeof want);
}

static void every_published_layout_is_applied(void **state) {
    (void)state;
    static const struct {
        value_type type;
        layout stored;
    } cases[] = {
        {TYPE_F8_E4M3, {"weight F8_E4M3 6x6, scale_weight F32 1, scale_input F32 1", NULL}},
        {TYPE_F8_E5M2, {"weight F8_E5M2 6x6, scale_weight BF16 -", NULL}},
        {TYPE_F8_E4M3,
         {"weight F8_E4M3 6x6, weight_scale F32 -, input_scale F32 -",
          "{'format':'float8_e4m3fn'}"}},
        {TYPE_F8_E4M3, {"weight F8_E4M3 6x6, weight_scale F32 6", NULL}},
        {TYPE_F8_E4M3, {"_weight_qdata F8_E4M3 6x6, _weight_scale F32 6x1", NULL}},
        {TYPE_F8_E4M3, {"weight U8 6x6, weight_scale F32 -", "{'format':'float8_e4m3fn'}"}},
        {TYPE_F8_E5M2, {"weight U8 6x6, weight_scale F32 -", "{'format':'float8_e5m2'}"}},
        {TYPE_I8, {"weight I8 6x6, weight_scale F16 6x1", NULL}},
        {TYPE_I8,
         {"weight I8 6x6, weight_scale F32 -", "{'format':'int8_tensorwise','convrot':false}"}},
        {TYPE_BF16, {"weight BF16 6x6, scale_weight F32 1", NULL}},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        for (place where = 0; where < PLACES; where++) {
            draft *d = draft_layout(cases[i].stored, where);
            type_randomise(cases[i].type, d->tensors[FIRST].bytes, (int64_t)ROWS * COLS, 1,
                           &(random_source){i});
            assert_scaled(d, cases[i].type);
        }
    }
}

static void other_layouts_are_refused_by_name(void **state) {
    (void)state;
    static const struct {
        const char *word;
        layout stored;
    } cases[] = {
        {"nvfp4",
         {"weight U8, weight_scale F8_E4M3 6x1, weight_scale_2 F32 -", "{'format':'nvfp4'}"}},
        {"mxfp8", {"weight F8_E4M3, weight_scale U8 6x1", "{'format':'mxfp8'}"}},
        {"mxfp8", {"weight F8_E4M3, weight_scale F8_E8M0 6x1", NULL}},
        {"convrot",
         {"weight I8, weight_scale F32 6x1", "{'format':'int8_tensorwise','convrot':true}"}},
        {"weight_scale_2", {"weight F8_E4M3, weight_scale F32 -, weight_scale_2 F32 -", NULL}},
        {"weight_scale_2", {"weight U8, weight_scale F8_E4M3 6x1, weight_scale_2 F32 -", NULL}},
        {"pre_quant_scale", {"weight F8_E4M3, weight_scale F32 -, pre_quant_scale F32 4", NULL}},
        {"weight_scale_inv", {"weight F8_E4M3, weight_scale_inv F32 1x1", NULL}},
        {"weight.absmax", {"weight U8, weight.absmax F32 1", NULL}},
        {"qkv.scale", {"weight F8_E4M3, scale F32 1", NULL}},
        {"[1, 6]", {"weight F8_E4M3 6x6, weight_scale F32 1x6", NULL}},
        {"[6, 2]", {"weight F8_E4M3, weight_scale F32 6x2", NULL}},
        {"two scales", {"weight F8_E4M3, weight_scale F32 1, scale_weight F32 1", NULL}},
        {"U8", {"weight U8, weight_scale F32 1", NULL}},
        {"scale is missing", {"weight I8", NULL}},
        {"scale is missing", {"_weight_qdata F8_E4M3", NULL}},
        {"scale is missing", {"weight F8_E4M3", "{'format':'float8_e4m3fn'}"}},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        for (place where = 0; where < PLACES; where++)
            assert_refused(save("odd", as_safetensors(draft_layout(cases[i].stored, where))),
                           "odd: ", QKV, cases[i].word);
}

static void a_scale_must_be_finite(void **state) {
    (void)state;
    draft *d = draft_layout((layout){"weight F8_E4M3, weight_scale F32 6", NULL}, IN_TENSOR);
    memcpy(d->tensors[FIRST + 1].bytes + 8, &(float){NAN}, sizeof(float));
    assert_refused(save("a", as_safetensors(d)), "weight_scale", "finite");
}

static void a_scaled_file_may_have_plain_fp8_but_not_bare_codes(void **state) {
    (void)state;
    draft *d = draft_layout((layout){"weight F8_E4M3", NULL}, IN_TENSOR);
    const network *net = must_load(save("plain", as_safetensors(d)), ROLE_DIFFUSION);
    assert_null(must_find(net, "layers.0.attention.to_q.weight")->scales);
    add(d, PREFIX, "scaled_fp8 F8_E4M3 2");
    assert_refused(save("lost", as_safetensors(d)), QKV, "scale is missing");
    memset(d->tensors[FIRST].bytes, 0x38, d->tensors[FIRST].size); // ones
    must_load(save("mixed", as_safetensors(d)), ROLE_DIFFUSION);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FILE_TEST(every_published_layout_is_applied),
        FILE_TEST(other_layouts_are_refused_by_name),
        FILE_TEST(a_scale_must_be_finite),
        FILE_TEST(a_scaled_file_may_have_plain_fp8_but_not_bare_codes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
