#include "image/names.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

int name_find(const name_table *table, const char *name, error *err) {
    if (failed(err))
        return -1;
    name = name ? name : "";
    char known[512] = "";
    for (size_t row = 0; table->name(row); row++) {
        if (strcasecmp(name, table->name(row)) == 0)
            return (int)row;
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", row ? ", " : "", table->name(row));
    }
    const char *problem = "is unknown";
    for (const char *const *lacking = table->lacking; *lacking; lacking++)
        if (strcasecmp(name, *lacking) == 0)
            problem = table->why_lacking;
    fail(err, "the %s \"%.64s\" %s; choose from %s", table->kind, name, problem, known);
    return -1;
}
