// device_vet, on a pretended GPU: the CPU back end, with faults on demand.
#include <ftw.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>
#undef fail

#include "base/float16.h"
#include "device/vet.h"

typedef enum {
    NO_FAULT,
    DOES_NOTHING,
    ONE_NAN,
    ONE_WRONG,
    ALL_A_LITTLE_WRONG,
    WILL_NOT_COMPILE,
    RUNS_OUT_OF_MEMORY,
    IS_LOST,
} fault;

static fault current;
static int runs, warnings;
static step recorded;
static char folder[64], stem[96];
static device_backend pretended;

static program *record(device *dev, const step *steps, size_t count, error *err) {
    recorded = *steps;
    if (current == WILL_NOT_COMPILE) {
        device_refuse(dev, steps->kernel, "it does not compile");
        fail(err, "it does not compile");
        return NULL;
    }
    return cpu_backend.record(dev, steps, count, err);
}

static void spoil_value(const matrix *m, int row, int col, float factor, float shift) {
    uint8_t *bytes = (uint8_t *)(uintptr_t)m->at + row * m->stride + type_bytes(m->type, col);
    float value;
    value_types[m->type].decode(bytes, &value, 1);
    value = value * factor + shift;
    uint16_t narrow = to_bf16(value);
    memcpy(bytes, m->type == TYPE_BF16 ? (void *)&narrow : &value, (size_t)type_bytes(m->type, 1));
}

static void spoil(const matrix *m) {
    if (current == ONE_NAN || current == ONE_WRONG)
        spoil_value(m, m->rows - 1, m->cols - 1, 2, current == ONE_NAN ? NAN : 5);
    for (int i = 0; current == ALL_A_LITTLE_WRONG && i < m->rows * m->cols; i++)
        spoil_value(m, i / m->cols, i % m->cols, 1.1F, 0);
}

static void run(device *dev, program *steps, double *seconds, error *err) {
    runs++;
    dev->is_lost = current == IS_LOST;
    if (current == RUNS_OUT_OF_MEMORY || current == IS_LOST)
        fail_as(err, dev->is_lost ? PUMICE_FAILED : PUMICE_OUT_OF_MEMORY, "not the kernel's fault");
    if (current == DOES_NOTHING || failed(err))
        return;
    cpu_backend.run(dev, steps, seconds, err);
    step_matrices list = matrices_of(&recorded);
    for (int i = 0; i < list.count; i++)
        if (list.items[i].is_written)
            spoil(list.items[i].m);
}

static void count_warning(pumice_log_level level, const char *line, void *context) {
    (void)line, (void)context;
    warnings += level == PUMICE_LOG_WARNING;
}

static device *open_pretended(fault wanted, bool has_cache) {
    error err = {0};
    device *dev = device_open("cpu", &(pumice_device_options){.threads = 1}, &err);
    assert_non_null(dev);
    pretended = cpu_backend;
    pretended.record = record;
    pretended.run = run;
    dev->backend = &pretended;
    dev->cache_stem = has_cache ? stem : NULL;
    current = wanted;
    runs = warnings = 0;
    return dev;
}

// The step of the device's fastest kernel for `op`; without a kernel if it has none.
static step specimen(const device *dev, op_kind op) {
    bool is_usable;
    const kernel *k;
    step s;
    for (size_t i = 0; (k = dev->backend->kernel_at(dev, i, &is_usable)); i++)
        if (is_usable && k->op == op && specimen_for(dev, k, &s))
            return s;
    return (step){.op = op};
}

static void vet(device *dev, step s) {
    error err = {0};
    device_vet(dev, (step[]){s, s}, 2, &err);
    assert_string_equal(err.message, "");
}

static void every_kind_of_fault_shows_in_every_operation(void **state) {
    (void)state;
    for (fault f = NO_FAULT; f <= WILL_NOT_COMPILE; f++) {
        device *dev = open_pretended(f, false);
        int kernels = 0;
        for (op_kind op = 0; op < OP_COUNT; op++) {
            step s = specimen(dev, op);
            if (!s.kernel)
                continue;
            kernels++;
            vet(dev, s);
            assert_int_equal(dev->refusal_count, f == NO_FAULT ? 0 : kernels);
        }
        assert_true(kernels >= 9);
        assert_int_equal(warnings, dev->refusal_count);
        device_close(dev);
    }
}

static void other_errors_are_passed_on_and_refuse_nothing(void **state) {
    (void)state;
    for (fault f = RUNS_OUT_OF_MEMORY; f <= IS_LOST; f++) {
        device *dev = open_pretended(f, true);
        step s = specimen(dev, OP_ROWS);
        error err = {0};
        device_vet(dev, &s, 1, &err);
        assert_int_equal(err.status, f == IS_LOST ? PUMICE_FAILED : PUMICE_OUT_OF_MEMORY);
        assert_int_equal(dev->refusal_count, 0);
        device_close(dev);
    }
    device *dev = open_pretended(NO_FAULT, true);
    vet(dev, specimen(dev, OP_ROWS));
    assert_int_equal(runs, 1);
    device_close(dev);
}

static void a_pass_is_remembered_for_its_types_and_stages(void **state) {
    (void)state;
    for (int process = 0; process < 3; process++) {
        device *dev = open_pretended(NO_FAULT, process > 0);
        step s = specimen(dev, OP_ROWS), longer = s, other = s;
        longer.rows.rows *= 2;
        other.rows.stages[1].action = ROW_LAYER_NORM;
        vet(dev, s);
        vet(dev, longer);
        vet(dev, other);
        vet(dev, s);
        assert_int_equal(runs, process < 2 ? 2 : 0);
        device_close(dev);
    }
}

static void a_failure_is_remembered_until_it_is_forgotten(void **state) {
    (void)state;
    static const struct {
        fault fault;
        bool forgets;
        int runs, warnings;
    } processes[] = {{ONE_NAN, false, 1, 1}, {NO_FAULT, false, 0, 1}, {NO_FAULT, true, 1, 0}};
    for (size_t i = 0; i < COUNT(processes); i++) {
        device *dev = open_pretended(processes[i].fault, true);
        if (processes[i].forgets)
            forget_verdicts(dev);
        step s = specimen(dev, OP_ATTENTION);
        vet(dev, s);
        vet(dev, s);
        assert_int_equal(runs, processes[i].runs);
        assert_int_equal(warnings, processes[i].warnings);
        assert_int_equal(device_kernel_for(dev, &s) == s.kernel, !warnings);
        device_close(dev);
    }
}

static void a_damaged_file_refuses_nothing(void **state) {
    (void)state;
    device *dev = open_pretended(NO_FAULT, true);
    step s = specimen(dev, OP_SOFTMAX);
    trial t;
    assert_true(trial_of(dev, &s, &t));
    char path[128];
    snprintf(path, sizeof path, "%s.trials-1.txt", stem);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    unsigned long long number = trial_fingerprint(&t);
    fprintf(file, "\n\xff\n%016llx\n%016llx pa$$ed\n%016llx pass", number, number, number);
    fclose(file);
    vet(dev, s);
    assert_int_equal(runs, 1);
    assert_int_equal(warnings, 0);
    device_close(dev);
}

static int make_folder(void **state) {
    (void)state;
    snprintf(folder, sizeof folder, "/tmp/pumice-test-XXXXXX");
    assert_non_null(mkdtemp(folder));
    snprintf(stem, sizeof stem, "%s/gpu", folder);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_folder(void **state) {
    (void)state;
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void) {
#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_fault_shows_in_every_operation),
        IN_FOLDER(other_errors_are_passed_on_and_refuse_nothing),
        IN_FOLDER(a_pass_is_remembered_for_its_types_and_stages),
        IN_FOLDER(a_failure_is_remembered_until_it_is_forgotten),
        IN_FOLDER(a_damaged_file_refuses_nothing),
    };
    pumice_set_log(count_warning, NULL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
