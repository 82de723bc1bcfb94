// Making a program, and what launchers may call meanwhile.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/cuda/program.h"

typedef struct {
    launches base;
    card *c;
    card_program *p;
    bool is_unfit; // the driver cannot take one of the step's kernels
    LIST(span) written;
} recorder;

static void add(recorder *r, launch made, const void *parameters, size_t bytes) {
    error *err = r->base.err;
    made.parameters = arena_allocate(&r->p->parameters, 1, bytes, err);
    launch *added = made.parameters ? LIST_ADD(&r->p->launches, err) : NULL;
    if (!added)
        return;
    memcpy(made.parameters, parameters, bytes);
    *added = made;
}

void add_launch(launches *list, launch_shape shape, const void *parameters, size_t bytes,
                const char *format, ...) {
    recorder *r = (recorder *)list;
    if (failed(list->err) || !shape.grid[0])
        return;
    char name[sizeof r->c->functions.items->name];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);

    launch made = {.threads = (unsigned)shape.threads,
                   .shared_bytes = (unsigned)shape.shared_bytes,
                   .cluster = (unsigned)shape.cluster};
    for (int axis = 0; axis < 3; axis++) {
        if (shape.grid[axis] > (axis ? UINT16_MAX : INT32_MAX))
            fail(list->err, "%s would need %lld blocks along one axis", name,
                 (long long)shape.grid[axis]);
        made.grid[axis] = (unsigned)MAX(shape.grid[axis], 1);
    }
    made.function =
        card_function(r->c, shape.source, name, shape.shared_bytes, &r->is_unfit, list->err);
    add(r, made, parameters, bytes);
}

void add_library_call(launches *list, const library *callee, const void *parameters, size_t bytes) {
    recorder *r = (recorder *)list;
    if (failed(list->err))
        return;
    r->is_unfit = !card_library(r->c, callee, list->err) && list->err->status == PUMICE_FAILED;
    add(r, (launch){.callee = callee}, parameters, bytes);
}

bool is_constant(const launches *list, matrix m) {
    const recorder *r = (const recorder *)list;
    span read = {m.at, m.rows ? matrix_extent(&m) : 0};
    for (size_t i = 0; i < r->written.count; i++)
        if (spans_overlap(r->written.items[i], read))
            return false;
    return true;
}

address constant_table(launches *list, const void *table, size_t bytes) {
    return card_table(((recorder *)list)->c, table, bytes, list->err);
}

tensor_map map_tensor(launches *list, const tensor_layout *layout) {
    cuuint64_t sizes[5], strides[5];
    cuuint32_t box[5], element_strides[5];
    for (int i = 0; i < 5; i++) {
        sizes[i] = (cuuint64_t)layout->sizes[i];
        strides[i] = (cuuint64_t)layout->strides[i];
        box[i] = (cuuint32_t)layout->box[i];
        element_strides[i] = (cuuint32_t)MAX(layout->element_strides[i], 1);
    }
    CUtensorMapDataType type = layout->element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                               : layout->element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                            : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    CUtensorMapSwizzle swizzle = layout->swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                 : layout->swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                 : layout->swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                               : CU_TENSOR_MAP_SWIZZLE_NONE;
    union {
        CUtensorMap driver;
        tensor_map ours;
    } map = {0};
    recorder *r = (recorder *)list;
    if (failed(list->err))
        return map.ours;
    CUresult result = cuTensorMapEncodeTiled(
        &map.driver, type, (cuuint32_t)layout->rank, (void *)(uintptr_t)layout->at, sizes,
        strides + 1, box, element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    r->is_unfit = result == CUDA_ERROR_INVALID_VALUE;
    card_check(r->c, result, "describing a tensor", list->err);
    return map.ours;
}

static void note_writes(recorder *r, const step *s) {
    footprint touched = {0};
    footprint_add(&touched, s);
    for (int i = 0; i < touched.count; i++) {
        span *added = touched.spans[i].is_written ? LIST_ADD(&r->written, r->base.err) : NULL;
        if (added)
            *added = (span){touched.spans[i].start,
                            (int64_t)(touched.spans[i].end - touched.spans[i].start)};
    }
}

static void add_launches(recorder *r, task *t) {
    const step *s = t->step;
    error *err = r->base.err;
    if (s->op == OP_FETCH) {
        const fetch_step *f = &s->fetch;
        if (f->pinned && (f->offset < 0 || f->offset + fetch_bytes(f) > f->pinned->size))
            fail(err, "a fetch of %.0f MiB passes the end of its buffer", in_mib(fetch_bytes(f)));
        return;
    }
    r->base.counters = r->c->counters->at + sizeof(uint32_t) * MAX_COUNTERS * (address)t->lane;
    t->first_launch = r->p->launches.count;
    row_of(s)->launch(&r->base, s);
    t->launch_count = r->p->launches.count - t->first_launch;
    if (r->is_unfit)
        device_refuse(&r->c->base, s->kernel, err->message);
}

program *card_record(card *c, const step *steps, size_t count, error *err) {
    card_program *p = NEW(card_program, 1, err);
    if (!p)
        return NULL;
    int64_t free_before = free_bytes();
    p->steps = NEW(step, count, err);
    p->tasks = NEW(task, count, err);
    if (p->steps && p->tasks) {
        memcpy(p->steps, steps, count * sizeof *steps);
        p->base.step_count = count;
        schedule(c, p, err);
    }
    recorder r = {{&c->abilities, .err = err}, c, .p = p};
    for (size_t i = 0; i < p->base.step_count && !failed(err); i++) {
        note_writes(&r, p->tasks[i].step);
        add_launches(&r, &p->tasks[i]);
    }
    free(r.written.items);
    charge_driver(c, free_before);
    if (!failed(err))
        return &p->base;
    card_discard(c, p);
    return NULL;
}

void card_discard(card *c, card_program *p) {
    int64_t free_before = free_bytes();
    if (c->copies.habit == &p->habit)
        c->copies.habit = NULL;
    for (size_t i = 0; i < p->segments.count; i++)
        if (p->segments.items[i].graph)
            cuGraphExecDestroy(p->segments.items[i].graph);
    for (size_t i = 0; i < p->base.step_count; i++)
        if (p->tasks[i].done)
            cuEventDestroy(p->tasks[i].done);
    charge_driver(c, free_before);
    arena_free(&p->parameters);
    free(p->segments.items);
    free(p->launches.items);
    free(p->tasks);
    free(p->steps);
    free(p);
}
