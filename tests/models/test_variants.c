#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "models/model.h"

#include <cmocka.h>

static void base_models_are_told_by_name(void **state) {
    (void)state;
    static const struct {
        const diffusion_family *family;
        const char *path;
        bool is_base;
    } cases[] = {
        {&z_image_family, "z_image_turbo_bf16.safetensors", false},
        {&z_image_family, "models/Z-Image-Turbo-Q4_K.gguf", false},
        {&z_image_family, "z_image_bf16.safetensors", true},
        {&z_image_family, "turbo/z-image-Q4_K_M.gguf", true},
        {&z_image_family, "Z-IMAGE-BASE.SAFETENSORS", true},
        {&z_image_family, "Z-Image/transformer/", true},
        {&z_image_family, "Z-Image-Turbo/transformer/diffusion_pytorch_model.safetensors", false},
        {&z_image_family, "models--Tongyi-MAI--Z-Image/snapshots/04cc4abb/transformer", true},
        {&z_image_family, "z_image/my_merge_v2.safetensors", false},
        {&z_image_family, "zImageRealism.safetensors", false},
        {&z_image_family, "", false},
        {&flux2_klein_family, "flux-2-klein-4b.safetensors", false},
        {&flux2_klein_family, "database/flux-2-klein-9b-Q4_0.gguf", false},
        {&flux2_klein_family, "flux-2-klein-base-4b-fp8.safetensors", true},
        {&flux2_klein_family, "/FLUX.2-klein-base-9B/transformer", true},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        const network net = {.path = cases[i].path, .arch = cases[i].family->arch};
        if ((strstr(variant_of(&net)->name, "(base)") != NULL) != cases[i].is_base)
            fail_msg("%s", cases[i].path);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(base_models_are_told_by_name)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
