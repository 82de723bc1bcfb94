#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/float16.h"
#include "base/memory.h"

#include <cmocka.h>
#undef fail // the library has its own

static void the_first_error_sticks(void **state) {
    (void)state;
    error err = {0};
    error_prefix(&err, "unused");
    fail_as(&err, PUMICE_OUT_OF_MEMORY, "first");
    fail(&err, "second");
    error_prefix(&err, "step %d", 3);
    assert_int_equal(err.status, PUMICE_OUT_OF_MEMORY);
    assert_string_equal(err.message, "step 3: first");
    assert_null(allocate(1, 1, &err));
}

static void a_message_is_one_line_of_utf8(void **state) {
    (void)state;
    error err = {0};
    fail(&err, "%s", "猫\n\x1b[2J \xff \xe7\x8c é");
    assert_string_equal(err.message, "猫??[2J ? ?? é");

    char long_name[sizeof err.message + 2] = "";
    for (size_t i = 0; i + 2 < sizeof long_name; i += 2)
        memcpy(long_name + i, "é", 3);
    err = (error){0};
    fail(&err, "%s", long_name);
    assert_string_equal(err.message + sizeof err.message - 4, "é?");
}

static void halves_round_to_nearest_even(void **state) {
    (void)state;
    for (uint16_t bits = 0; bits < 0x7BFF; bits++) {
        float low = from_f16(bits), middle = (low + from_f16(bits + 1)) / 2;
        assert_int_equal(to_f16(-low), bits | 0x8000);
        assert_int_equal(to_f16(middle), bits + bits % 2);
        assert_int_equal(to_f16(nextafterf(middle, 0)), bits);
    }
    assert_true(from_f16(0x7BFF) == 65504 && from_f16(1) == 0x1p-24F);
    assert_true(isinf(from_f16(to_f16(65520))) && isnan(from_f16(to_f16(NAN))));
    assert_int_equal(to_bf16(1 + 0x1p-8F), 0x3F80);
    assert_int_equal(to_bf16(1 + 0x3p-8F), 0x3F82);
    assert_true(isnan(from_bf16(to_bf16(float_from_bits(0x7FFFFFFF)))));
}

static void write_text(const char *path, const char *text, bool is_abandoned) {
    error err = {0};
    new_file file = file_create(path, &err);
    fputs(text, file.stream);
    if (is_abandoned)
        fail(&err, "abandoned");
    file_finish(&file, &err);
    assert_int_equal(failed(&err), is_abandoned);
}

static void a_failed_write_leaves_the_old_file_alone(void **state) {
    (void)state;
    char folder[] = "/tmp/pumice-XXXXXX", path[64];
    assert_non_null(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/a", folder);
    write_text(path, "old", false);
    write_text(path, "newer", true);

    error err = {0};
    mapped_file file = file_map(path, &err);
    assert_int_equal(file.size, 3);
    assert_memory_equal(file.bytes, "old", 3);
    file_unmap(&file);
    assert_int_equal(remove(path), 0);
    assert_int_equal(rmdir(folder), 0); // so no temporary file is left
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_error_sticks),
        cmocka_unit_test(a_message_is_one_line_of_utf8),
        cmocka_unit_test(halves_round_to_nearest_even),
        cmocka_unit_test(a_failed_write_leaves_the_old_file_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
