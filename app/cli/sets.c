#include "sets.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define KLEIN_4B "Comfy-Org/vae-text-encorder-for-flux-klein-4b" // spelled so on the hub
#define Z_IMAGE_TURBO "Comfy-Org/z_image_turbo"
#define DIFFUSION_MODELS "split_files/diffusion_models/"

// All downloads share one folder, so no two of them may have the same name.
static const set_file sample_model = {NULL, "diffusion.gguf", 0};
static const set_file sample_encoder = {NULL, "encoder.safetensors", 0};
static const set_file sample_vae = {NULL, "vae.safetensors", 0};
static const set_file klein_4b = {KLEIN_4B, DIFFUSION_MODELS "flux-2-klein-4b.safetensors", 7.75};
static const set_file klein_base_4b = {KLEIN_4B,
                                       DIFFUSION_MODELS "flux-2-klein-base-4b.safetensors", 7.75};
static const set_file klein_9b = {"leejet/FLUX.2-klein-9B-GGUF", "flux-2-klein-9b-Q8_0.gguf", 9.98};
static const set_file z_image_turbo = {Z_IMAGE_TURBO,
                                       DIFFUSION_MODELS "z_image_turbo_bf16.safetensors", 12.31};
static const set_file z_image = {"Comfy-Org/z_image", DIFFUSION_MODELS "z_image_bf16.safetensors",
                                 12.31};
static const set_file qwen3_4b = {Z_IMAGE_TURBO, "split_files/text_encoders/qwen_3_4b.safetensors",
                                  8.04};
static const set_file qwen3_8b = {"unsloth/Qwen3-8B-GGUF", "Qwen3-8B-Q8_0.gguf", 8.71};
static const set_file flux1_vae = {Z_IMAGE_TURBO, "split_files/vae/ae.safetensors", 0.34};
static const set_file flux2_vae = {KLEIN_4B, "split_files/vae/flux2-vae.safetensors", 0.34};

const model_set model_sets[] = {
    {"sample", "A check of the installation", "see sample/",
     .files = {&sample_model, &sample_encoder, &sample_vae}, .side = 128},
    {"klein-4b", "FLUX.2 Klein 4B, bf16", "Apache-2.0",
     .files = {&klein_4b, &qwen3_4b, &flux2_vae}},
    {"klein-base-4b", "FLUX.2 Klein 4B base, bf16", "Apache-2.0",
     .files = {&klein_base_4b, &qwen3_4b, &flux2_vae}},
    {"klein-9b", "FLUX.2 Klein 9B, Q8_0", "FLUX Non-Commercial",
     .files = {&klein_9b, &qwen3_8b, &flux2_vae}},
    {"z-image-turbo", "Z-Image Turbo, bf16", "Apache-2.0",
     .files = {&z_image_turbo, &qwen3_4b, &flux1_vae}},
    {"z-image", "Z-Image base, bf16", "Apache-2.0", .files = {&z_image, &qwen3_4b, &flux1_vae}},
    {0},
};

const model_set *find_set(const char *name) {
    for (const model_set *set = model_sets; set->name; set++)
        if (strcasecmp(name, set->name) == 0)
            return set;
    return NULL;
}

const char *set_names(void) {
    static char names[512];
    names[0] = '\0';
    for (const model_set *set = model_sets; set->name; set++) {
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "", set->name);
    }
    return names;
}

file_path models_folder(pumice_error *err) {
    const char *chosen = environment_value("PUMICE_MODELS");
    file_path folder = chosen ? make_path(err, "%s", chosen) : cache_folder("models");
    if (!*folder.text)
        refuse(err, "there is no folder for models; set PUMICE_MODELS to one");
    return folder;
}

// share/ is beside the program in a build folder, and beside its bin/ once it is installed.
static file_path sample_path(const char *name, pumice_error *err) {
    file_path program = {""};
    if (readlink("/proc/self/exe", program.text, sizeof program.text - 1) < 0)
        refuse(err, "cannot find the program's own folder: %s", strerror(errno));
    file_path folder = folder_of(program.text);
    file_path built = make_path(err, "%s/share/pumice/sample/%s", folder.text, name);
    file_path installed = make_path(err, "%s/../share/pumice/sample/%s", folder.text, name);
    if (path_exists(built.text))
        return built;
    if (!path_exists(installed.text))
        refuse(err, "the sample model is not beside the program: there is no %s", built.text);
    return installed;
}

file_path set_file_path(const set_file *file, pumice_error *err) {
    if (!file->repository)
        return sample_path(file->path, err);
    return make_path(err, "%s/%s", models_folder(err).text, name_of(file->path).text);
}

double gigabytes_missing(const model_set *set, pumice_error *err) {
    double gigabytes = 0;
    for (int i = 0; i < SET_FILES; i++) {
        const set_file *file = set->files[i];
        if (file && file->repository && !path_exists(set_file_path(file, err).text))
            gigabytes += file->gigabytes;
    }
    return gigabytes;
}
