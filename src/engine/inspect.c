#include <stdio.h>
#include <stdlib.h>

#include "engine/placement.h"
#include "models/model.h"
#include "weights/language.h"

typedef struct {
    pumice_file_info info; // first, so that the caller's pointer leads back here
    checkpoint *file;
    pumice_network_info networks[ROLE_COUNT];
    char descriptions[ROLE_COUNT][sizeof(error)];
} inspection;

pumice_file_info *pumice_inspect(const char *path, error *err) {
    inspection *result = NEW(inspection, 1, err);
    checkpoint *file = checkpoint_open(path, err);
    if (!result || !file) {
        free(result);
        return NULL;
    }
    result->file = file;
    result->info = *checkpoint_contents(file);
    result->info.networks = result->networks;
    for (int role = 0; role < ROLE_COUNT; role++) {
        // A network that cannot be run is still worth a line, which says why.
        error refusal = {0};
        const network *net = checkpoint_network(file, role, &refusal);
        bool is_language_model = role == ROLE_TEXT_ENCODER && !net && !failed(&refusal) &&
                                 checkpoint_language_title(file);
        if (is_language_model)
            net = checkpoint_language_model(file, &refusal);
        char *text = result->descriptions[role];
        if (net)
            describe_network(net, text, sizeof result->descriptions[role]);
        else if (failed(&refusal))
            snprintf(text, sizeof result->descriptions[role], "%s", refusal.message);
        else
            continue;
        result->networks[result->info.network_count++] =
            (pumice_network_info){is_language_model ? "language model" : role_name(role), text};
    }
    return &result->info;
}

void pumice_file_info_free(pumice_file_info *info) {
    if (info)
        checkpoint_close(((inspection *)info)->file);
    free(info);
}
