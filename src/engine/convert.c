// Gives each role its file, as opening a model does, and writes them into one.
#include <string.h>
#include <strings.h>

#include "engine/image_model.h"
#include "weights/retype.h"

static void refuse_other_format(const char *path, error *err) {
    const char *ending = strrchr(path, '.');
    if (ending && strcasecmp(ending, ".safetensors") == 0)
        fail(err, "%s: converted files are GGUF; give it a name that ends in .gguf", path);
}

static const checkpoint *file_for(checkpoint *const files[FIELD_COUNT], network_role role,
                                  error *err) {
    if (files[role] && checkpoint_network(files[role], role, err))
        return files[role];
    for (int field = 0; field < FIELD_COUNT; field++)
        if (files[field] && checkpoint_network(files[field], role, err))
            return files[field];
    return NULL;
}

static bool is_in_use(const conversion *job, const checkpoint *file) {
    for (network_role role = 0; role < ROLE_COUNT; role++)
        if (job->files[role] == file)
            return true;
    return false;
}

void pumice_convert(const pumice_model_options *files, const char *path,
                    pumice_stop_function *should_stop, void *context, pumice_error *err) {
    const char *const paths[FIELD_COUNT] = {files->diffusion_model, files->text_encoder, files->vae,
                                            files->clip_l,          files->clip_g,       files->t5,
                                            files->vision,          files->checkpoint};
    checkpoint *opened[FIELD_COUNT] = {0};
    int count = 0;
    refuse_other_format(path, err);
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (paths[field] && *paths[field]) {
            opened[field] = checkpoint_open(paths[field], err);
            count++;
        }
    }
    if (count == 0)
        fail(err, "there is no file to convert");

    conversion job = {.whole = opened[ANY_ROLE],
                      .type = files->type,
                      .rules = files->type_rules,
                      .should_stop = should_stop,
                      .context = context};
    for (network_role role = 0; role < ROLE_COUNT; role++)
        job.files[role] = file_for(opened, role, err);
    for (int field = 0; field < FIELD_COUNT; field++) {
        if (!opened[field] || is_in_use(&job, opened[field]))
            continue;
        if (count > 1)
            fail(err,
                 "%s holds no network that pumice knows and the other files lack; convert it "
                 "by itself",
                 paths[field]);
        job.whole = opened[field];
    }
    write_converted(&job, path, err);
    for (int field = 0; field < FIELD_COUNT; field++)
        checkpoint_close(opened[field]);
}
