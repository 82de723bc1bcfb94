#include "dry_run.h"

#include <jansson.h>
#include <stdio.h>

enum { MAX_PLANS = 64 };

static const char *const stage_names[] = {[PUMICE_ENCODING] = "encode",
                                          [PUMICE_SAMPLING] = "sample",
                                          [PUMICE_DECODING] = "decode",
                                          [PUMICE_ENCODING_PICTURES] = "input"};

static double in_mebibytes(uint64_t bytes) {
    return (double)bytes / (1 << 20);
}

static void print_table(const pumice_image_request *request, const pumice_stage_plan *plans,
                        size_t count) {
    printf("\nThe plan for %dx%d, in MiB. The peak is driver + work + resident.\n", request->width,
           request->height);
    printf("%-7s %-9s %9s %9s %8s %9s %9s %9s %9s  %s\n", "stage", "device", "peak", "room",
           "driver", "work", "resident", "from RAM", "from disk", "pieces");
    for (const pumice_stage_plan *p = plans; p < plans + count; p++) {
        printf("%-7s %-9s %9.1f %9.1f %8.1f %9.1f %9.1f %9.1f %9.1f  %d", stage_names[p->stage],
               p->device, in_mebibytes(p->peak), in_mebibytes(p->room), in_mebibytes(p->driver),
               in_mebibytes(p->work), in_mebibytes(p->resident), in_mebibytes(p->from_ram),
               in_mebibytes(p->from_disk), p->pieces);
        if (p->extra_arithmetic >= 0.005)
            printf(" (%.0f%% more arithmetic)", 100 * p->extra_arithmetic);
        putchar('\n');
    }
}

static json_t *stage_object(const pumice_stage_plan *p) {
    return json_pack("{ss ss sI sI sI sI sI sI sI si sf}", "stage", stage_names[p->stage], "device",
                     p->device, "peak", (json_int_t)p->peak, "room", (json_int_t)p->room, "driver",
                     (json_int_t)p->driver, "work", (json_int_t)p->work, "resident",
                     (json_int_t)p->resident, "from_ram", (json_int_t)p->from_ram, "from_disk",
                     (json_int_t)p->from_disk, "pieces", p->pieces, "extra_arithmetic",
                     p->extra_arithmetic);
}

static void print_json(const pumice_image_request *request, const pumice_stage_plan *plans,
                       size_t count, pumice_error *err) {
    json_t *stages = json_array();
    for (size_t i = 0; i < count; i++)
        if (json_array_append_new(stages, stage_object(&plans[i])) != 0)
            refuse(err, "out of memory");
    json_t *whole =
        must_have(json_pack("{ss si si so}", "schema", "pumice.plan/v1", "width", request->width,
                            "height", request->height, "stages", stages),
                  err);
    if (!failed(err)) {
        json_dumpf(whole, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
        putchar('\n');
    }
    json_decref(whole);
}

void print_plan(pumice_image_model *model, const pumice_image_request *request, bool as_json,
                pumice_error *err) {
    pumice_stage_plan plans[MAX_PLANS];
    size_t count = pumice_image_plan(model, request, plans, COUNT(plans), err);
    if (failed(err))
        return;
    if (as_json)
        print_json(request, plans, count, err);
    else
        print_table(request, plans, count);
}
