// dump_weights PATH [VALUES [LORA]]
// Prints a line for each weight of each network in PATH: its role, canonical name, type, rows and
// columns. The file VALUES gets their decoded values as f32, in the same order, with LORA added.
#include <stdlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "weights/adapters.h"

static void dump_network(const network *net, const network *changed, FILE *out, error *err) {
    for (size_t i = 0; i < net->weight_count && !failed(err); i++) {
        const weight *w = network_weight(changed, net->weights[i].name);
        printf("%d %s %s %d %d\n", net->role, w->name, value_types[w->type].name, w->rows, w->cols);
        float *row = out ? NEW(float, (size_t)w->cols, err) : NULL;
        for (int r = 0; row && r < w->rows; r++) {
            weight_decode(w, r, 1, row);
            fwrite(row, sizeof *row, (size_t)w->cols, out);
        }
        free(row);
    }
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 4) {
        fprintf(stderr, "usage: dump_weights PATH [VALUES [LORA]]\n");
        return 2;
    }
    error err = {0};
    checkpoint *file = checkpoint_open(argv[1], &err);
    if (file && checkpoint_guess(file))
        fail(&err, "%s seems to be %s", argv[1], checkpoint_guess(file));
    new_file values = argc > 2 ? file_create(argv[2], &err) : (new_file){0};
    const network *nets[ROLE_COUNT];
    for (network_role role = 0; role < ROLE_COUNT; role++)
        nets[role] = checkpoint_network(file, role, &err);
    adapted *changed = adapted_create(nets, &(pumice_lora){argv[argc - 1], 1}, argc == 4, &err);
    for (network_role role = 0; changed && role < ROLE_COUNT; role++)
        if (nets[role])
            dump_network(nets[role], adapted_network(changed, role), values.stream, &err);
    adapted_free(changed);
    file_finish(&values, &err);
    checkpoint_close(file);
    if (failed(&err))
        fprintf(stderr, "%s\n", err.message);
    return failed(&err);
}
