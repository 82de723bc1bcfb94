#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>
#undef fail

#include "engine/placement.h"

static placement must_open(pumice_device_options options) {
    error err = {0};
    placement p = placement_open(&options, &err);
    assert_string_equal(err.message, "");
    return p;
}

static void expect_refusal(pumice_device_options options, const char *words) {
    error err = {0};
    placement p = placement_open(&options, &err);
    assert_int_equal(p.device_count, 0);
    if (!strstr(err.message, words))
        assert_string_equal(err.message, words);
}

static void skip_without_gpu(void) {
    error err = {0};
    device_find("vulkan0", &err);
    if (failed(&err)) {
        print_message("there is no Vulkan device\n");
        skip();
    }
}

static void spellings_share_one_device(void **state) {
    (void)state;
    placement p = must_open((pumice_device_options){.backend = " CPU ,, Text_Encoder = cp,vae=c"});
    assert_int_equal(p.device_count, 1);
    for (int role = 0; role < MODULE_COUNT; role++) {
        assert_int_equal(p.of[role].device_count, 1);
        assert_ptr_equal(p.of[role].devices[0], p.of[role].host);
        assert_int_equal(p.of[role].waits, WAIT_ANYWHERE);
    }
    placement_close(&p);
}

static void a_module_beats_the_default_and_the_last_entry_wins(void **state) {
    (void)state;
    placement p = must_open((pumice_device_options){
        .backend = "cpu",
        .params_backend = "te=cpu,LLM=Disk,*=disk,cpu,vae=auto,controlnet=cuda0",
        .never_steps_down = true,
    });
    assert_int_equal(p.of[ROLE_DIFFUSION].waits, WAIT_IN_RAM);
    assert_int_equal(p.of[ROLE_TEXT_ENCODER].waits, WAIT_ON_DISK);
    assert_int_equal(p.of[ROLE_VAE].waits, WAIT_ANYWHERE);
    assert_true(p.of[ROLE_VAE].never_steps_down);
    placement_close(&p);
}

static void the_cpu_is_capped_only_by_name(void **state) {
    (void)state;
    static const struct {
        const char *max_vram;
        int64_t cap, reserve;
    } cases[] = {
        {"4", 0, 0},           {"cpu=0.5,4", GIB / 2, 0}, {"cpu=3,CPU=-1", 0, GIB},
        {"cpu=1,cpu=0", 0, 0}, {"cpu=1e-20", 1, 0},
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        placement p =
            must_open((pumice_device_options){.backend = "cpu", .max_vram = cases[i].max_vram});
        assert_int_equal(p.devices[0]->cap, cases[i].cap);
        assert_int_equal(p.devices[0]->reserve, cases[i].reserve);
        placement_close(&p);
    }
}

static void errors_name_the_entry(void **state) {
    (void)state;
    static const struct {
        const char *backend, *params_backend, *max_vram, *words;
    } cases[] = {
        {"cpu,te=ROCm0", "", "",
         "--backend te=ROCm0: there is no device 'rocm0'; this machine has"},
        {"cpu,tee=cpu", "", "", "--backend tee=cpu: there is no module 'tee'"},
        {"cpu,te=", "", "", "--backend te=: there is no device ''"},
        {"cpu&", "", "", "there is no device ''"},
        {"disk", "", "", "--backend disk: a disk cannot compute"},
        {"cpu&CP", "", "", "cpu is named twice"},
        {"cpu", "te=tape", "", "--params-backend te=tape: there is no device 'tape'"},
        {"cpu", "tape", "", "on cpu, on disk or on their own device"},
        {"cpu", "cpu&disk", "", "only --backend splits"},
        {"cpu", "=cpu", "", "there is no module ''"},
        {"cpu", "", "4GB", "--max-vram 4GB: '4gb' is not a number"},
        {"cpu", "", "nan", "not a number"},
        {"cpu", "", "1e30", "not a number"},
        {"cpu", "", "cpu=", "not a number"},
        {"cpu", "", "cuda0=4", "--max-vram cuda0=4: there is no device 'cuda0'"},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        expect_refusal((pumice_device_options){.backend = cases[i].backend,
                                               .params_backend = cases[i].params_backend,
                                               .max_vram = cases[i].max_vram},
                       cases[i].words);
}

static void a_gpu_shares_a_model_and_keeps_its_weights(void **state) {
    (void)state;
    skip_without_gpu();
    placement p = must_open((pumice_device_options){.backend = "Vulkan0&cpu,te=cpu,vae=vulkan0",
                                                    .params_backend = "dit=vulkan0,vae=cpu",
                                                    .max_vram = "vulkan0=2,6"});
    const site *s = &p.of[ROLE_DIFFUSION];
    assert_int_equal(p.device_count, 2);
    assert_int_equal(s->device_count, 2);
    assert_ptr_equal(s->devices[0], p.of[ROLE_VAE].devices[0]);
    assert_ptr_equal(s->devices[1], s->host);
    assert_int_equal(s->waits, WAIT_NOWHERE);
    assert_int_equal(p.of[ROLE_VAE].waits, WAIT_IN_RAM);
    assert_int_equal(s->devices[0]->cap, 2 * GIB);
    assert_int_equal(s->host->cap, 0);
    placement_close(&p);

    p = must_open(
        (pumice_device_options){.backend = "te=cpu,vulkan0", .params_backend = "vulkan0"});
    assert_int_equal(p.of[ROLE_TEXT_ENCODER].waits, WAIT_IN_RAM);
    assert_int_equal(p.of[ROLE_DIFFUSION].waits, WAIT_NOWHERE);
    placement_close(&p);
}

static void one_module_opens_no_other_device(void **state) {
    (void)state;
    error err = {0};
    pumice_device_options options = {.backend = "absent,llm=cpu"};
    placement p = placement_open_one(&options, ROLE_TEXT_ENCODER, &err);
    assert_string_equal(err.message, "");
    assert_int_equal(p.of[ROLE_TEXT_ENCODER].device_count, 1);
    assert_int_equal(p.of[ROLE_DIFFUSION].device_count, 0);
    placement_close(&p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spellings_share_one_device),
        cmocka_unit_test(a_module_beats_the_default_and_the_last_entry_wins),
        cmocka_unit_test(the_cpu_is_capped_only_by_name),
        cmocka_unit_test(errors_name_the_entry),
        cmocka_unit_test(a_gpu_shares_a_model_and_keeps_its_weights),
        cmocka_unit_test(one_module_opens_no_other_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
