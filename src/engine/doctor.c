// Facts and checks for the report of a fault.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/host_memory.h"
#include "base/memory.h"
#include "device/vet.h"
#include "engine/placement.h"

// The copy ends off any round size.
enum { MAX_DEVICES = 32, COPY_WORDS = (1 << 20) + 3 };

typedef struct {
    pumice_finding_function *report;
    void *context;
    const char *device_name;
    int checks, failures;
} examination;

PRINTF_LIKE(3) static void state(const examination *e, const char *name, const char *format, ...) {
    char value[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(value, sizeof value, format, arguments);
    va_end(arguments);
    e->report(&(pumice_finding){PUMICE_FACT, e->device_name, name, value}, e->context);
}

static void pass_on_fact(const char *name, const char *value, void *context) {
    state(context, name, "%s", value);
}

static void conclude(examination *e, const char *name, const char *remark, const error *problem) {
    e->checks++;
    e->failures += failed(problem);
    pumice_finding finding = {failed(problem) ? PUMICE_CHECK_FAILED : PUMICE_CHECK_PASSED,
                              e->device_name, name, failed(problem) ? problem->message : remark};
    e->report(&finding, e->context);
}

static void describe_machine(const examination *e) {
    state(e, "pumice", PUMICE_VERSION);
    struct utsname system;
    if (uname(&system) == 0)
        state(e, "system", "%s %s, %s", system.sysname, system.release, system.machine);
    pumice_device_info cpu;
    cpu_backend.list(&cpu, 1);
    state(e, "processor", "%s, tier %s", cpu.description, cpu.tier);
    host_budget budget = host_budget_now();
    state(e, "memory", "%.0f MiB, %.0f MiB free for pumice", in_mib((int64_t)cpu.memory),
          in_mib(budget.free));
    if (budget.limited_by)
        state(e, "memory limit", "%.0f MiB, by %s", in_mib(budget.limit), budget.limited_by);
    else
        state(e, "memory limit", "none");
}

static void describe_device(examination *e, device *dev) {
    state(e, "description", "%s (%s)", dev->info.description, dev->info.kind);
    state(e, "tier in use", "%s", dev->info.tier);
    state(e, "memory", "%.0f MiB, room for %.0f MiB%s", in_mib((int64_t)dev->info.memory),
          in_mib(device_room(dev)), dev->shares_host_memory ? ", shared with the host" : "");
    if (dev->backend->describe)
        dev->backend->describe(dev, pass_on_fact, e);
}

static void check_copies(examination *e, device *dev, buffer *memory) {
    error problem = {0};
    uint32_t *sent = NEW(uint32_t, COPY_WORDS, &problem);
    uint32_t *returned = NEW(uint32_t, COPY_WORDS, &problem);
    random_source source = {1};
    for (size_t i = 0; sent && i < COPY_WORDS; i++)
        sent[i] = (uint32_t)random_bits(&source);
    device_write(dev, memory, 0, sent, COPY_WORDS * sizeof *sent, &problem);
    conclude(e, "copy to the device", "", &problem);
    if (sent && returned && !failed(&problem)) {
        device_read(dev, memory, 0, returned, COPY_WORDS * sizeof *sent, &problem);
        if (memcmp(sent, returned, COPY_WORDS * sizeof *sent) != 0)
            fail(&problem, "other bytes came back than were sent");
        conclude(e, "copy from the device", "", &problem);
    }
    free(sent);
    free(returned);
}

static void check_memory(examination *e, device *dev) {
    error problem = {0};
    buffer *memory = device_allocate(dev, COPY_WORDS * sizeof(uint32_t), &problem);
    conclude(e, "allocation", "", &problem);
    if (memory)
        check_copies(e, dev, memory);
    device_release(dev, memory);
}

static bool usual_trial(const device *dev, const kernel *k, trial *t) {
    step s;
    return specimen_for(dev, k, &s) && trial_of(dev, &s, t);
}

static void check_kernel(examination *e, device *dev, device *referee, const trial *t) {
    error problem = {0};
    verdict result = trial_run(dev, referee, t, &problem);
    if (*result.fault)
        fail(&problem, "%s", result.fault);
    char remark[64];
    snprintf(remark, sizeof remark, "relative error %.0e", result.error);
    conclude(e, t->s.kernel->name, remark, &problem);
}

static void check_kernels(examination *e, device *dev, error *err) {
    bool is_usable;
    const kernel *k;
    trial t;
    for (size_t i = 0; (k = dev->backend->kernel_at(dev, i, &is_usable)); i++)
        if (is_usable && usual_trial(dev, k, &t))
            device_foresee(dev, &t.s, 1);

    device *referee = open_referee(dev, err);
    for (size_t i = 0; !failed(err) && (k = dev->backend->kernel_at(dev, i, &is_usable)); i++) {
        if (!is_usable || k->op == OP_FETCH)
            continue;
        if (dev->is_lost) {
            error problem = {0};
            device_rebuild(dev, &problem);
            conclude(e, "restart after a reset", "", &problem);
            if (failed(&problem))
                break;
        }
        if (usual_trial(dev, k, &t))
            check_kernel(e, dev, referee, &t);
        else
            state(e, k->name, "not checked, since it takes no usual shape on this device");
    }
    device_close(referee);
}

static void examine(examination *e, device *dev, error *err) {
    e->device_name = dev->info.name;
    describe_device(e, dev);
    forget_verdicts(dev);
    check_memory(e, dev);
    check_kernels(e, dev, err);
}

static void examine_all(examination *e, const pumice_device_options *options, error *err) {
    pumice_device_info devices[MAX_DEVICES];
    size_t count = device_list(devices, COUNT(devices));
    for (size_t i = 0; i < count && !failed(err); i++) {
        error problem = {0};
        device *dev = device_open(devices[i].name, options, &problem);
        e->device_name = devices[i].name;
        if (dev)
            examine(e, dev, err);
        else
            conclude(e, "opening", "", &problem);
        device_close(dev);
    }
    e->device_name = NULL;
}

static bool is_named(const placement *p, const device *dev) {
    for (int role = 0; role < MODULE_COUNT; role++)
        for (int i = 0; i < p->of[role].device_count; i++)
            if (p->of[role].devices[i] == dev)
                return true;
    return false;
}

static void examine_named(examination *e, const pumice_device_options *options, error *err) {
    placement p = placement_open(options, err);
    for (int i = 0; i < p.device_count && !failed(err); i++)
        if (is_named(&p, p.devices[i]))
            examine(e, p.devices[i], err);
    placement_close(&p);
}

void pumice_doctor(const pumice_device_options *options, pumice_finding_function *report,
                   void *context, error *err) {
    // A mistake in the options is the user's, and no finding.
    device_close(failed(err) ? NULL : device_open("cpu", options, err));
    if (failed(err))
        return;
    examination e = {.report = report, .context = context};
    describe_machine(&e);
    if (options->backend && *options->backend)
        examine_named(&e, options, err);
    else
        examine_all(&e, options, err);
    if (e.failures)
        fail(err, "%d of %d checks failed", e.failures, e.checks);
}
