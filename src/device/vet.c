// Tries each kind of step once on each device and driver. Verdicts are kept in a file that is
// disposable: what cannot be read or written is tried again another day.
#include "device/vet.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "device/cache_file.h"

enum { MOST_LINES = 4096 };

// A line of the file: the fingerprint, a space, and PASSED or the fault.
typedef struct {
    uint64_t fingerprint;
    verdict result;
} finding;

typedef LIST(finding) findings;
typedef LIST(trial) trials;

static const char PASSED[] = "passed", CACHE_KIND[] = "trials-1.txt";

static bool parse_finding(char *line, finding *f) {
    char *text, *end = strchr(line, '\n');
    *f = (finding){.fingerprint = strtoull(line, &text, 16)};
    if (!end || text != line + 16 || *text++ != ' ' || text == end)
        return false;
    *end = '\0';
    if (strcmp(text, PASSED) != 0)
        snprintf(f->result.fault, sizeof f->result.fault, "%.95s", text);
    // Damage must not turn into a refusal.
    return !*f->result.fault || strstr(text, "of a trial");
}

static findings read_findings(const device *dev) {
    findings known = {0};
    error ignored = {0};
    FILE *file = cache_file_open(dev, CACHE_KIND);
    for (char line[256]; file && known.count < MOST_LINES && fgets(line, sizeof line, file);) {
        finding f, *added = parse_finding(line, &f) ? LIST_ADD(&known, &ignored) : NULL;
        if (added)
            *added = f;
    }
    if (file)
        fclose(file);
    return known;
}

static void write_findings(FILE *stream, const void *content) {
    const findings *known = content;
    for (size_t i = known->count - MIN(known->count, MOST_LINES); i < known->count; i++) {
        const finding *f = &known->items[i];
        fprintf(stream, "%016" PRIx64 " %s\n", f->fingerprint,
                *f->result.fault ? f->result.fault : PASSED);
    }
}

void forget_verdicts(device *dev) {
    cache_file_remove(dev, CACHE_KIND);
    dev->vetted_count = 0;
}

static const finding *look_up(const findings *known, uint64_t fingerprint) {
    for (size_t i = 0; i < known->count; i++)
        if (known->items[i].fingerprint == fingerprint)
            return &known->items[i];
    return NULL;
}

static bool is_among(uint64_t fingerprint, const uint64_t *others, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (others[i] == fingerprint)
            return true;
    return false;
}

static bool is_refused(const device *dev, const kernel *k) {
    bool is_usable;
    size_t index = 0;
    while (dev->backend->kernel_at(dev, index, &is_usable) != k)
        index++;
    return dev->is_refused[index];
}

// One of each kind that this process has not seen pass.
static trials new_trials(const device *dev, const step *steps, size_t count, error *err) {
    trials list = {0};
    uint64_t *listed = NEW(uint64_t, count, err);
    for (size_t i = 0; listed && i < count; i++) {
        trial t;
        if (!trial_of(dev, &steps[i], &t))
            continue;
        uint64_t fingerprint = trial_fingerprint(&t);
        if (is_among(fingerprint, dev->vetted, MIN(dev->vetted_count, MAX_VETTED)) ||
            is_among(fingerprint, listed, list.count))
            continue;
        listed[list.count] = fingerprint;
        trial *added = LIST_ADD(&list, err);
        if (added)
            *added = t;
    }
    free(listed);
    return list;
}

static void act_on(device *dev, const kernel *k, const finding *f, const char *remark) {
    char why[2 * sizeof f->result.fault];
    snprintf(why, sizeof why, "%s%s", f->result.fault, remark);
    if (*f->result.fault)
        device_refuse(dev, k, why);
    else
        dev->vetted[dev->vetted_count++ % MAX_VETTED] = f->fingerprint;
}

// Leaves in the list those that the file knows nothing of.
static void recall(device *dev, const findings *known, trials *list) {
    size_t left = 0;
    for (size_t i = 0; i < list->count; i++) {
        const finding *f = look_up(known, trial_fingerprint(&list->items[i]));
        if (f)
            act_on(dev, list->items[i].s.kernel, f, " (in an earlier run; see pumice doctor)");
        else
            list->items[left++] = list->items[i];
    }
    list->count = left;
}

static void try_one(device *dev, device *referee, const trial *t, findings *known, error *err) {
    int refusals = dev->refusal_count;
    finding f = {trial_fingerprint(t), trial_run(dev, referee, t, err)};
    // The driver would not compile it, and the back end has refused it already.
    if (err->status == PUMICE_FAILED && !dev->is_lost && dev->refusal_count > refusals) {
        *err = (error){0};
        return;
    }
    error_prefix(err, "trying the kernel %s", t->s.kernel->name);
    finding *added = failed(err) ? NULL : LIST_ADD(known, err);
    if (added) {
        *added = f;
        act_on(dev, t->s.kernel, &f, "");
    }
}

static void try_all(device *dev, const trials *list, findings *known, error *err) {
    double start = clock_seconds();
    size_t known_before = known->count;
    for (size_t i = 0; i < list->count; i++)
        device_foresee(dev, &list->items[i].s, 1);
    device *referee = open_referee(dev, err);
    for (size_t i = 0; i < list->count && !device_is_stopped(dev, err); i++)
        if (!is_refused(dev, list->items[i].s.kernel))
            try_one(dev, referee, &list->items[i], known, err);
    device_close(referee);
    if (known->count > known_before)
        cache_file_replace(dev, CACHE_KIND, write_findings, known);
    log_debug("%s: %zu kernel trials took %.3f s, compiling included", dev->info.name,
              known->count - known_before, clock_seconds() - start);
}

void device_vet(device *dev, const step *steps, size_t count, error *err) {
    if (failed(err) || dev->backend == &cpu_backend)
        return;
    trials list = new_trials(dev, steps, count, err);
    findings known = list.count ? read_findings(dev) : (findings){0};
    recall(dev, &known, &list);
    if (list.count && !failed(err))
        try_all(dev, &list, &known, err);
    free(known.items);
    free(list.items);
}
