// Gives stored tensors other types in memory, and makes the networks again from them.
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "weights/recode.h"

struct unfilled {
    const char *path;
    weight source;
    value_type type;
    uint8_t *bytes;
    struct unfilled *next;
};

static void fill(const struct unfilled *job, stop_test stop, error *err) {
    if (failed(err))
        return;
    const weight *w = &job->source;
    for (int64_t row = 0; row < w->rows && !failed(err); row += band_rows(w))
        recode_rows(w, (int)row, (int)MIN(band_rows(w), w->rows - row), job->type,
                    job->bytes + row * type_bytes(job->type, w->cols), stop, err);
    if (err->status != PUMICE_CANCELLED)
        error_prefix(err, "%s", job->path);
}

// A weight that its naming rearranges is a copy, which is made as soon as its network is.
static bool is_view(const weight *w, const stored_tensor *tensor) {
    return (uintptr_t)w->bytes - (uintptr_t)tensor->bytes < tensor->listed.bytes;
}

static void retype_tensor(checkpoint *file, location at, stored_tensor *tensor, bool can_wait,
                          type_rules *rules, error *err) {
    weight source = read_whole(at.set, tensor, at.prefix, &file->pool, err);
    const char *usual = arena_format(&file->pool, err, "%s%s", usual_prefix(role_of(at.arch)),
                                     tensor->listed.name + strlen(at.prefix));
    value_type type = type_for(rules, &source, usual, true, err);
    if (type == source.type && (!source.scales || !value_types[type].encode))
        return;
    struct unfilled *job = ARENA_NEW(&file->pool, struct unfilled, 1, err);
    uint8_t *bytes = arena_allocate(&file->pool, 1, (size_t)type_bytes(type, tensor->count), err);
    if (!job || !bytes)
        return;
    *job = (struct unfilled){at.set->path, source, type, bytes, file->unfilled};
    if (can_wait)
        file->unfilled = job;
    else
        fill(job, (stop_test){0}, err);
    tensor->type = type;
    tensor->bytes = bytes;
    tensor->is_remade = true;
}

static void retype_network(checkpoint *file, network_role role, type_rules *rules, error *err) {
    location at = locate_network(file, role, &file->pool, err);
    enum { IS_USED = 1, IS_COPIED = 2 };
    uint8_t *marks = at.set ? NEW(uint8_t, at.set->tensors.count, err) : NULL;
    if (!marks)
        return;
    stored_tensor *tensors = at.set->tensors.items;
    const network *net = &file->networks[role];
    for (size_t i = 0; i < net->weight_count; i++) {
        const stored_tensor *tensor = find_tensor(at.set, net->weights[i].stored_name);
        if (tensor)
            marks[tensor - tensors] |=
                IS_USED | (is_view(&net->weights[i], tensor) ? 0 : IS_COPIED);
    }
    for (size_t i = 0; i < at.set->tensors.count && !failed(err); i++)
        if (marks[i])
            retype_tensor(file, at, &tensors[i], !(marks[i] & IS_COPIED), rules, err);
    free(marks);
}

void checkpoint_retype(checkpoint *file, const char *type, const char *rules, error *err) {
    if (!file || (!type && !rules))
        return;
    type_rules *parsed = type_rules_parse(type, rules, err);
    for (network_role role = 0; parsed && role < ROLE_COUNT; role++)
        retype_network(file, role, parsed, err);
    if (!failed(err))
        type_rules_report(parsed);
    type_rules_free(parsed);
    find_networks(file, err);
}

void checkpoint_fill(checkpoint *file, pumice_stop_function *should_stop, void *context,
                     error *err) {
    if (!file || !file->unfilled)
        return;
    const char *path = file->unfilled->path;
    double start = clock_seconds();
    while (file->unfilled && !failed(err)) {
        fill(file->unfilled, (stop_test){should_stop, context}, err);
        if (!failed(err))
            file->unfilled = file->unfilled->next;
    }
    if (!failed(err))
        log_info("%s: stored its weights anew in %.2f s", path, clock_seconds() - start);
}
