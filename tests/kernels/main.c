// check_kernels: every kernel row of a device against an f64 reference, and its speed.
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

static const char usage[] =
    "usage: check_kernels [--backend NAME] [--tier TIER] [--mask FEATURES] [--threads N]\n"
    "                     [--only PART_OF_KERNEL_NAME] [--case PART_OF_CASE_NAME]\n"
    "                     [--family KERNEL_NAME] [--list]\n"
    "                     [--all-types] [--brief] [--time] [--seed N]\n";

static void (*const cases_of[OP_COUNT])(check *t) = {
    [OP_PRODUCT] = product_cases,
    [OP_MATVEC] = matvec_cases,
    [OP_CONVOLUTION] = convolution_cases,
    [OP_DECODE] = decode_cases,
    [OP_QUANTISE] = quantise_cases,
    [OP_FILTER] = filter_cases,
    [OP_MERGE] = merge_cases,
    [OP_ROWS] = rows_cases,
    [OP_ATTENTION] = attention_cases,
    [OP_GROUP_NORM] = group_norm_cases,
    [OP_PEAK] = peak_cases,
    [OP_SOFTMAX] = softmax_cases,
    [OP_TRANSPOSE] = transpose_cases,
    [OP_FETCH] = fetch_cases,
    [OP_EXPERTS] = experts_cases,
    [OP_CACHED_ATTENTION] = cached_attention_cases,
    [OP_DELTA_NET] = delta_net_cases,
};

typedef struct {
    const char *program;
    pumice_device_options device;
    const char *only_kernel, *only_case, *family;
    unsigned long long seed;
    bool wants_times, wants_all_types, is_brief, wants_list;
} settings;

typedef enum { PASSED, FAILED, SKIPPED, OUTCOMES } outcome;

timed_sizes sizes_to_time(const check *t) {
    if (is_software_gpu(t))
        return (timed_sizes){160, 256, 768, 32};
    if (strstr(t->kernel->name, "_amx"))
        return (timed_sizes){4128, 3840, 10240, 512};
    if (is_cpu(t))
        return (timed_sizes){288, 3840, 10240, 192};
    return (timed_sizes){4128, 3840, 10240, 1024};
}

static bool read_number(const char *text, unsigned long long *number) {
    char *end;
    *number = strtoull(text, &end, 10);
    return end != text && !*end;
}

static bool read_settings(int argc, char **argv, settings *s) {
    static const struct option options[] = {
        {"backend", required_argument, NULL, 'b'},
        {"tier", required_argument, NULL, 'r'},
        {"mask", required_argument, NULL, 'm'},
        {"threads", required_argument, NULL, 'j'},
        {"only", required_argument, NULL, 'o'},
        {"case", required_argument, NULL, 'c'},
        {"seed", required_argument, NULL, 's'},
        {"time", no_argument, NULL, 't'},
        {"all-types", no_argument, NULL, 'a'},
        {"brief", no_argument, NULL, 'f'},
        {"family", required_argument, NULL, 'F'},
        {"list", no_argument, NULL, 'l'},
        {0},
    };
    *s = (settings){.program = argv[0], .only_kernel = "", .only_case = "", .seed = 1};
    unsigned long long threads = 0;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'b')
            s->device.backend = optarg;
        else if (option == 'r')
            s->device.tier = optarg;
        else if (option == 'm')
            s->device.mask = optarg;
        else if (option == 'o')
            s->only_kernel = optarg;
        else if (option == 'c')
            s->only_case = optarg;
        else if (option == 'F')
            s->family = optarg;
        else if (option == 'l')
            s->wants_list = true;
        else if (option == 't')
            s->wants_times = true;
        else if (option == 'f')
            s->is_brief = true;
        else if (option == 'a')
            s->wants_all_types = true;
        else if (option == '?' || !read_number(optarg, option == 's' ? &s->seed : &threads))
            return false;
    }
    s->device.threads = (int)MIN(threads, INT32_MAX);
    return optind == argc;
}

static outcome check_row(check *t, const settings *s, const kernel *row) {
    const char *mask = s->device.mask;
    snprintf(t->command, sizeof t->command, "%s --backend %s --tier %s%s%s%s --seed %llu --only %s",
             s->program, t->dev->info.name, t->dev->info.tier, mask ? " --mask " : "",
             mask ? mask : "", s->wants_all_types ? " --all-types" : "", s->seed, row->name);
    t->kernel = row;
    t->err = (error){0};
    t->cases_run = t->cases_failed = 0;
    t->worst_error = t->worst_share = 0;
    for (int pass = 0; pass <= s->wants_times; pass++) {
        t->random = (random_source){s->seed};
        t->is_timing = pass;
        cases_of[row->op](t);
        run_cases(t);
    }

    if (!t->cases_run && !failed(&t->err) && (*s->only_case || row->is_variant)) {
        printf("skip %-24s it declines these cases on this device\n", row->name);
        return SKIPPED;
    }
    if (!t->cases_run)
        fail(&t->err, "it accepts none of the cases");
    if (failed(&t->err)) {
        printf("FAIL %s: %s\n     repeat: %s\n", row->name, t->err.message, t->command);
        return FAILED;
    }
    printf("%-4s %-24s %2d of %2d cases, worst relative error %.1e, %.0f%% of the tolerance\n",
           t->cases_failed ? "FAIL" : "ok", row->name, t->cases_run - t->cases_failed, t->cases_run,
           t->worst_error, 100 * t->worst_share);
    return t->cases_failed ? FAILED : PASSED;
}

// The tile that is odd both ways stands for the others.
static const char *reason_to_leave(const check *t, const settings *s, const kernel *row) {
    if (s->is_brief && !is_cpu(t) && row->is_variant && !*s->only_kernel && !s->family)
        return "--brief takes one tiling of each family; name it with --family";
    bool is_costly = is_software_gpu(t) && row->is_variant && strstr(row->name, "matrix");
    return is_costly && !*s->only_kernel && !strstr(row->name, "3x5")
               ? "a software GPU compiles each tile for many seconds; name it with --only"
               : NULL;
}

static bool check_rows(check *t, const settings *s) {
    printf("%s: %s, tier %s\n", t->dev->info.name, t->dev->info.description, t->dev->info.tier);
    int counts[OUTCOMES] = {0};
    const kernel *row;
    bool is_usable;
    for (size_t i = 0; (row = t->dev->backend->kernel_at(t->dev, i, &is_usable)); i++) {
        t->usual_kernel = row->is_variant ? t->usual_kernel : row;
        if (!strstr(row->name, s->only_kernel) ||
            (s->family && strcmp(t->usual_kernel->name, s->family) != 0))
            continue;
        const char *reason = is_usable ? reason_to_leave(t, s, row)
                                       : "this device, tier and mask do not meet its needs";
        if (reason)
            printf("skip %-24s %s\n", row->name, reason);
        counts[reason ? SKIPPED : check_row(t, s, row)]++;
    }
    if (!counts[PASSED] && !counts[FAILED])
        printf("nothing was checked\n");
    printf("%d passed, %d failed, %d skipped\n", counts[PASSED], counts[FAILED], counts[SKIPPED]);
    return counts[PASSED] && !counts[FAILED];
}

// A family is a row and its variants.
static void list_families(const device *dev) {
    const kernel *row;
    bool is_usable;
    for (size_t i = 0; (row = dev->backend->kernel_at(dev, i, &is_usable)); i++)
        if (is_usable && !row->is_variant)
            puts(row->name);
}

int main(int argc, char **argv) {
    settings s;
    if (!read_settings(argc, argv, &s)) {
        fputs(usage, stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);

    check t = {
        .only_case = s.only_case, .wants_all_types = s.wants_all_types, .is_brief = s.is_brief};
    t.dev = device_open(s.device.backend, &s.device, &t.err);
    if (t.dev && is_cpu(&t)) {
        pumice_device_options other = s.device;
        other.threads = s.device.threads == 1 ? 7 : 1;
        t.counts_thread_time = s.device.threads == 1;
        t.twin = device_open(t.dev->info.name, &other, &t.err);
    }
    bool is_good = t.dev && !failed(&t.err);
    if (is_good && s.wants_list)
        list_families(t.dev);
    else if (is_good)
        is_good = check_rows(&t, &s);
    else
        fprintf(stderr, "check_kernels: %s\n", t.err.message);

    free(t.samples.items);
    free(t.cases.items);
    device_close(t.twin);
    device_close(t.dev);
    return !is_good;
}
