#include "language.h"

#include <string.h>

#include "console.h"

file_path language_model_path(const char *name, const settings *chosen, pumice_error *err) {
    (void)chosen;
    if (!path_exists(name))
        refuse(err, "-m %s is not a file or a folder, nor z-image-turbo, klein-4b or klein-9b",
               name);
    return make_path(err, "%s", name);
}

int micro_batch_of(int batch, int micro_batch) {
    enum { PEER_MICRO_BATCH = 512 };
    if (!micro_batch && batch >= USUAL_BATCH)
        return 0;
    if (micro_batch > batch)
        say(SAY_WARNING, "-b %d limits the micro-batch, so -ub %d is not reached", batch,
            micro_batch);
    micro_batch = micro_batch ? micro_batch : PEER_MICRO_BATCH;
    return micro_batch < batch ? micro_batch : batch;
}

const char *cache_type_of(const char *keys, const char *values) {
    if (strcmp(keys, values) == 0)
        return keys;
    say(SAY_WARNING, "-ctk %s and -ctv %s differ, so keys and values are both kept as f16", keys,
        values);
    return "f16";
}

backend_name backend_of(const char *devices) {
    backend_name name;
    snprintf(name.text, sizeof name.text, "%s", strcmp(devices, "none") == 0 ? "cpu" : devices);
    for (char *separator; (separator = strpbrk(name.text, "/,"));)
        *separator = '&';
    return name;
}
