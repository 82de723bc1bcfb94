#include "sets.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "platform.h"

#define KLEIN_4B "Comfy-Org/vae-text-encorder-for-flux-klein-4b" // spelled so on the hub
#define Z_IMAGE_TURBO "Comfy-Org/z_image_turbo"
#define FLUX_ENCODERS "comfyanonymous/flux_text_encoders"
#define QWEN3_VL_4B "Qwen/Qwen3-VL-4B-Instruct-GGUF"
#define QWEN3_VL_8B "Qwen/Qwen3-VL-8B-Instruct-GGUF"
#define DIFFUSION_MODELS "split_files/diffusion_models/"

// Downloads share one folder unless they name their own, so no two may have the same name.
static const set_file sample_model = {NULL, "diffusion.gguf", .gigabytes = 0};
static const set_file sample_encoder = {NULL, "encoder.safetensors", .gigabytes = 0};
static const set_file sample_vae = {NULL, "vae.safetensors", .gigabytes = 0};
static const set_file klein_4b = {KLEIN_4B, DIFFUSION_MODELS "flux-2-klein-4b.safetensors",
                                  .gigabytes = 7.75};
static const set_file klein_base_4b = {
    KLEIN_4B, DIFFUSION_MODELS "flux-2-klein-base-4b.safetensors", .gigabytes = 7.75};
static const set_file klein_9b = {"leejet/FLUX.2-klein-9B-GGUF", "flux-2-klein-9b-Q8_0.gguf",
                                  .gigabytes = 9.98};
static const set_file z_image_turbo = {
    Z_IMAGE_TURBO, DIFFUSION_MODELS "z_image_turbo_bf16.safetensors", .gigabytes = 12.31};
static const set_file z_image = {"Comfy-Org/z_image", DIFFUSION_MODELS "z_image_bf16.safetensors",
                                 .gigabytes = 12.31};
static const set_file qwen3_4b = {Z_IMAGE_TURBO, "split_files/text_encoders/qwen_3_4b.safetensors",
                                  .gigabytes = 8.04};
static const set_file qwen3_8b = {"unsloth/Qwen3-8B-GGUF", "Qwen3-8B-Q8_0.gguf", .gigabytes = 8.71};
static const set_file flux1_vae = {Z_IMAGE_TURBO, "split_files/vae/ae.safetensors",
                                   .gigabytes = 0.34};
static const set_file flux2_vae = {KLEIN_4B, "split_files/vae/flux2-vae.safetensors",
                                   .gigabytes = 0.34};
static const set_file clip_l = {FLUX_ENCODERS, "clip_l.safetensors", .gigabytes = 0.25};
static const set_file t5_xxl = {FLUX_ENCODERS, "t5xxl_fp16.safetensors", .gigabytes = 9.79};
static const set_file qwen3_vl_4b = {QWEN3_VL_4B, "Qwen3VL-4B-Instruct-Q4_K_M.gguf",
                                     .gigabytes = 2.5};
static const set_file tower_4b = {QWEN3_VL_4B, "mmproj-Qwen3VL-4B-Instruct-F16.gguf",
                                  .gigabytes = 0.84};
static const set_file wan_vae = {"Comfy-Org/Wan_2.1_ComfyUI_repackaged",
                                 "split_files/vae/wan_2.1_vae.safetensors", .gigabytes = 0.25};
static const set_file flux3 = {"black-forest-labs/flux-3-image-klein", "model.safetensors", 11.1,
                               "flux-3-image-klein"};
static const set_file qwen3_vl_8b = {QWEN3_VL_8B, "Qwen3VL-8B-Instruct-Q4_K_M.gguf",
                                     .gigabytes = 5.03};
static const set_file tower_8b = {QWEN3_VL_8B, "mmproj-Qwen3VL-8B-Instruct-F16.gguf",
                                  .gigabytes = 1.16};
static const set_file qwen_image_vae = {
    "Comfy-Org/Qwen-Image-2.1", "vae/qwen_image_2.1_vae_bf16.safetensors", .gigabytes = 0.68};

#define PUBLISHED(repository, path, size)                                                          \
    &(const set_file) {                                                                            \
        repository, path, .gigabytes = (size)                                                      \
    }
#define FLUX1(repository, path)                                                                    \
    .files = {PUBLISHED(repository, path, 12.7), [SET_VAE] = &flux1_vae, [SET_CLIP_L] = &clip_l,   \
              [SET_T5] = &t5_xxl}
#define CHECKPOINT(repository, path, size) .files = {PUBLISHED(repository, path, size)}
#define QWEN35_122B(part, size)                                                                    \
    PUBLISHED("unsloth/Qwen3.5-122B-A10B-GGUF",                                                    \
              "Q4_K_M/Qwen3.5-122B-A10B-Q4_K_M-0000" part "-of-00003.gguf", size)
#define SMOLLM2(path, size)                                                                        \
    &(const set_file) {                                                                            \
        "HuggingFaceTB/SmolLM2-135M-Instruct", path, size, "SmolLM2-135M-Instruct"                 \
    }
#define LANGUAGE_MODEL(...) "Apache-2.0", .files = {__VA_ARGS__}, .is_language_model = true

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
    {"flux1-schnell", "FLUX.1 schnell, Q8_0", "Apache-2.0",
     FLUX1("city96/FLUX.1-schnell-gguf", "flux1-schnell-Q8_0.gguf")},
    {"flux1-dev", "FLUX.1 dev, Q8_0", "FLUX Non-Commercial",
     FLUX1("city96/FLUX.1-dev-gguf", "flux1-dev-Q8_0.gguf")},
    {"flux1-kontext", "FLUX.1 Kontext dev, Q8_0", "FLUX Non-Commercial",
     FLUX1("QuantStack/FLUX.1-Kontext-dev-GGUF", "flux1-kontext-dev-Q8_0.gguf")},
    {"flux3", "FLUX.3 Image Klein, bf16", "FLUX Kommunity",
     .files = {&flux3, &qwen3_vl_4b, &flux2_vae}, .side = 1024},
    {"krea2-turbo", "Krea 2 Turbo, MXFP4", "Krea 2 Community",
     .files = {PUBLISHED("gguf-org/krea-2-gguf", "krea2_turbo-mxfp4_moe.gguf", 6.84), &qwen3_vl_4b,
               &wan_vae, &tower_4b},
     .side = 1024},
    {"qwen-image-2.1", "Qwen Image 2.1, Q8_0", "Qwen Research",
     .files = {PUBLISHED("leejet/Qwen-Image-2.1-GGUF", "qwen_image_2.1-Q8_0.gguf", 7.69),
               &qwen3_vl_8b, &qwen_image_vae, &tower_8b},
     .side = 1024},
    {"sdxl", "SDXL 1.0, F16", "Open RAIL++-M",
     CHECKPOINT("stabilityai/stable-diffusion-xl-base-1.0", "sd_xl_base_1.0.safetensors", 6.94),
     .side = 1024},
    {"sdxl-lightning", "SDXL Lightning, 4 steps, F16", "Open RAIL++-M",
     CHECKPOINT("ByteDance/SDXL-Lightning", "sdxl_lightning_4step.safetensors", 6.94),
     .side = 1024},
    {"sd-1.5", "SD 1.5, F32", "Open RAIL-M",
     CHECKPOINT("stable-diffusion-v1-5/stable-diffusion-v1-5", "v1-5-pruned-emaonly.safetensors",
                4.27)},

    {"smollm2-135m", "SmolLM2 135M Instruct, bf16",
     LANGUAGE_MODEL(SMOLLM2("model.safetensors", 0.27), SMOLLM2("config.json", 1e-6),
                    SMOLLM2("generation_config.json", 1e-6), SMOLLM2("tokenizer.json", 2e-3),
                    SMOLLM2("tokenizer_config.json", 4e-6))},
    {"qwen3-4b", "Qwen3 4B, Q4_K_M",
     LANGUAGE_MODEL(PUBLISHED("Qwen/Qwen3-4B-GGUF", "Qwen3-4B-Q4_K_M.gguf", 2.5))},
    {"qwen3-30b-a3b", "Qwen3 30B-A3B, Q4_K_M",
     LANGUAGE_MODEL(PUBLISHED("Qwen/Qwen3-30B-A3B-GGUF", "Qwen3-30B-A3B-Q4_K_M.gguf", 18.56))},
    {"gpt-oss-20b", "gpt-oss 20B, MXFP4",
     LANGUAGE_MODEL(PUBLISHED("ggml-org/gpt-oss-20b-GGUF", "gpt-oss-20b-MXFP4.gguf", 12.11))},
    {"qwen3-next-80b-a3b", "Qwen3-Next 80B-A3B, Q4_K_M",
     LANGUAGE_MODEL(PUBLISHED("Qwen/Qwen3-Next-80B-A3B-Instruct-GGUF",
                              "Qwen3-Next-80B-A3B-Instruct-Q4_K_M.gguf", 48.4))},
    {"qwen3.5-35b-a3b", "Qwen3.5 35B-A3B, Q4_K_M",
     LANGUAGE_MODEL(
         PUBLISHED("unsloth/Qwen3.5-35B-A3B-GGUF", "Qwen3.5-35B-A3B-Q4_K_M.gguf", 22.02))},
    {"qwen3.5-122b-a10b", "Qwen3.5 122B-A10B, Q4_K_M",
     LANGUAGE_MODEL(QWEN35_122B("1", 0.01), QWEN35_122B("2", 49.9), QWEN35_122B("3", 26.6))},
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
    file_path folder = folder_of(program_path(err).text);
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
    if (file->folder)
        return make_path(err, "%s/%s/%s", models_folder(err).text, file->folder,
                         name_of(file->path).text);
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
