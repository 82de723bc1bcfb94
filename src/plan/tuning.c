#include "plan/tuning.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "device/cache_file.h"

// A shape is timed if all its steps together do this much work. One of many rows and few columns
// leaves most of a GPU idle, and takes long for its work. Kernels have just one tile for few rows.
static const double WORTHWHILE_FLOPS = 1e11, NARROW_WORTHWHILE_FLOPS = 5e9;
enum { NARROW_COLS = 1024, FEW_ROWS = 64 };

// An idle GPU is several times slower for its first tenths of a second.
static const double TIMING_SECONDS = 0.4;

// Less than this is noise.
static const double LEAST_GAIN = 0.98;

enum { NAME_BYTES = 96 };

// A line of the cache file.
typedef struct {
    char shape[NAME_BYTES], winner[NAME_BYTES];
} finding;

typedef LIST(finding) findings;

static const kernel *kernel_at(const device *dev, size_t index) {
    bool is_usable;
    return dev->backend->kernel_at(dev, index, &is_usable);
}

// The family's members in turn, from 0; NULL after the last.
static const kernel *member(const device *dev, const step *s, size_t index) {
    const kernel *k = kernel_at(dev, device_kernel_family(dev, s->kernel) + index);
    return k && (!index || k->is_variant) ? k : NULL;
}

static bool has_choice(const device *dev, const step *s) {
    bool is_timed = s->op == OP_PRODUCT || s->op == OP_CONVOLUTION || s->op == OP_ATTENTION;
    const kernel *k;
    for (size_t i = 1; is_timed && (k = member(dev, s, i)); i++)
        if (dev->backend->accepts(dev, k, s))
            return true;
    return false;
}

// Prompts of nearly the same length share a finding.
static finding finding_for(const device *dev, const step *s) {
    const matrix *out = s->op == OP_ATTENTION ? &s->attention.out : &s->product.out;
    double work_per_row = step_flops(s) / out->rows / out->cols;
    finding f = {0};
    snprintf(f.shape, sizeof f.shape, "%s:%lldx%dx%.1e", member(dev, s, 0)->name,
             (long long)round_up(out->rows, 32), out->cols, work_per_row);
    return f;
}

static const finding *look_up(const findings *known, const finding *wanted) {
    for (size_t i = 0; i < known->count; i++)
        if (strcmp(known->items[i].shape, wanted->shape) == 0)
            return &known->items[i];
    return NULL;
}

static const char CACHE_KIND[] = "tuning-1.txt";

static findings read_findings(const device *dev) {
    findings known = {0};
    error ignored = {0};
    FILE *file = cache_file_open(dev, CACHE_KIND);
    for (finding f; file && fscanf(file, "%95s %95s", f.shape, f.winner) == 2;) {
        finding *added = LIST_ADD(&known, &ignored);
        if (added)
            *added = f;
    }
    if (file)
        fclose(file);
    return known;
}

static void write_findings(FILE *stream, const void *content) {
    const findings *known = content;
    for (size_t i = 0; i < known->count; i++)
        fprintf(stream, "%s %s\n", known->items[i].shape, known->items[i].winner);
}

static void apply(const device *dev, const findings *known, step *steps, size_t count) {
    for (step *s = steps; s < steps + count; s++) {
        if (!has_choice(dev, s))
            continue;
        finding shape = finding_for(dev, s);
        const finding *found = look_up(known, &shape);
        const kernel *k;
        for (size_t i = 0; found && (k = member(dev, s, i)); i++)
            if (strcmp(k->name, found->winner) == 0 && dev->backend->accepts(dev, k, s))
                s->kernel = k;
    }
}

void tuning_recall(const device *dev, step *steps, size_t count) {
    if (!dev->cache_stem)
        return;
    findings known = read_findings(dev);
    apply(dev, &known, steps, count);
    free(known.items);
}

typedef LIST(step) trials;

static double flops_of_shape(const device *dev, const finding *shape, const step *steps,
                             size_t count) {
    double flops = 0;
    for (const step *s = steps; s < steps + count; s++)
        if (has_choice(dev, s) && strcmp(finding_for(dev, s).shape, shape->shape) == 0)
            flops += step_flops(s);
    return flops;
}

// Only small convolutions have a choice.
static bool is_narrow(const step *s) {
    const matrix *out = &s->product.out;
    return s->op == OP_CONVOLUTION ||
           (s->op == OP_PRODUCT && out->cols <= NARROW_COLS && out->rows > FEW_ROWS);
}

// Adds a finding without a winner for each new shape, and a trial for each of its kernels.
static trials plan_trials(const device *dev, findings *known, const step *steps, size_t count,
                          error *err) {
    trials list = {0};
    findings too_small = {0};
    for (const step *s = steps; s < steps + count && !failed(err); s++) {
        finding shape = has_choice(dev, s) ? finding_for(dev, s) : (finding){0};
        if (!*shape.shape || look_up(known, &shape) || look_up(&too_small, &shape))
            continue;
        bool is_worthwhile = flops_of_shape(dev, &shape, steps, count) >=
                             (is_narrow(s) ? NARROW_WORTHWHILE_FLOPS : WORTHWHILE_FLOPS);
        findings *kept_in = is_worthwhile ? known : &too_small;
        finding *added = LIST_ADD(kept_in, err);
        if (added)
            *added = shape;
        const kernel *k;
        for (size_t i = 0; is_worthwhile && (k = member(dev, s, i)); i++) {
            step *trial = dev->backend->accepts(dev, k, s) ? LIST_ADD(&list, err) : NULL;
            if (trial) {
                *trial = *s;
                trial->kernel = k;
            }
        }
    }
    free(too_small.items);
    return list;
}

// Each trial's shortest time. Returns an array to free().
static double *time_trials(device *dev, const trials *list, error *err) {
    double *best = NEW(double, 2 * list->count, err);
    program *recorded = device_record(dev, list->items, list->count, err);
    double start = clock_seconds();
    for (int round = 0; !failed(err) && (round < 2 || clock_seconds() - start < TIMING_SECONDS);
         round++) {
        double *seconds = best + list->count;
        device_run(dev, recorded, seconds, err);
        for (size_t i = 0; i < list->count; i++)
            best[i] = round ? MIN(best[i], seconds[i]) : seconds[i];
    }
    device_discard(dev, recorded);
    return best;
}

void tuning_measure(device *dev, step *steps, size_t count, error *err) {
    if (!dev->cache_stem || failed(err))
        return;
    findings known = read_findings(dev);
    trials list = plan_trials(dev, &known, steps, count, err);
    double *seconds = list.count ? time_trials(dev, &list, err) : NULL, to_beat = 0;
    for (size_t i = 0; seconds && i < list.count && !failed(err); i++) {
        finding shape = finding_for(dev, &list.items[i]), *f = (finding *)look_up(&known, &shape);
        log_debug("%s takes %.3f ms with %s", shape.shape, seconds[i] * 1e3,
                  list.items[i].kernel->name);
        if (!f || (*f->winner && seconds[i] >= to_beat))
            continue;
        snprintf(f->winner, sizeof f->winner, "%s", list.items[i].kernel->name);
        to_beat = seconds[i] * LEAST_GAIN;
    }
    if (list.count && !failed(err))
        cache_file_replace(dev, CACHE_KIND, write_findings, &known);
    apply(dev, &known, steps, count);
    free(seconds);
    free(list.items);
    free(known.items);
}
