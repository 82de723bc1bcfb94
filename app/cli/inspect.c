#include <inttypes.h>
#include <string.h>

#include "commands.h"
#include "console.h"

enum { MAX_TYPES = 64 };

typedef struct {
    const char *name;
    size_t tensors;
    uint64_t bytes;
} type_total;

static void print_types(const pumice_file_info *info) {
    type_total totals[MAX_TYPES] = {0};
    for (size_t i = 0; i < info->tensor_count; i++) {
        const pumice_tensor_info *tensor = &info->tensors[i];
        type_total *total = totals;
        while (total < totals + MAX_TYPES - 1 && total->name &&
               strcmp(total->name, tensor->type) != 0)
            total++;
        *total = (type_total){tensor->type, total->tensors + 1, total->bytes + tensor->bytes};
    }
    for (size_t i = 0; i < MAX_TYPES && totals[i].name; i++)
        printf("  %-10s %6zu tensors %10.1f MB\n", totals[i].name, totals[i].tensors,
               (double)totals[i].bytes / 1e6);
}

static void print_tensor(const pumice_tensor_info *tensor) {
    int column = printf("%-10s [", tensor->type);
    for (int axis = 0; axis < tensor->rank; axis++)
        column += printf("%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    printf("]%*s", column < 33 ? 34 - column : 1, "");
    print_harmless(tensor->name, stdout);
    putchar('\n');
}

void inspect_command(settings *chosen, pumice_error *err) {
    if (!chosen->operand)
        refuse(err, "inspect needs a file or a folder");
    pumice_file_info *info = pumice_inspect(chosen->operand, err);
    if (!info)
        return;
    for (size_t i = 0; i < info->network_count; i++)
        printf("%s: %s\n", info->networks[i].role, info->networks[i].description);
    if (info->network_count == 0)
        puts("unknown: no model that pumice can run");
    printf("%s, %.1f MB, %zu tensors, %" PRIu64 " parameters\n", info->format,
           (double)info->bytes / 1e6, info->tensor_count, info->parameters);
    print_types(info);
    if (chosen->is_verbose) {
        putchar('\n');
        for (size_t i = 0; i < info->tensor_count; i++)
            print_tensor(&info->tensors[i]);
    }
    pumice_file_info_free(info);
}
