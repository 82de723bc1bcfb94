// What the targets for both model formats share.
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "weights/language.h"
#include "weights/retype.h"

static const struct {
    const char *prefix, *tensors;
} networks[] = {
    {"", Z_IMAGE ", layers.0.attention.qkv.weight, layers.0.attention.out.weight BF16 2x4, "
                 "final_layer.linear.bias F16 4"},
    {"model.diffusion_model.", Z_IMAGE ", all_x_embedder.2-1.weight, norm_final.weight"},
    {"", KLEIN ", double_blocks.0.img_attn.qkv.weight, final_layer.adaLN_modulation.1.weight, "
               "single_blocks.1.norm.key_norm.scale F32 4"},
    {"model.", QWEN3 ", embed_tokens.weight, layers.1.mlp.up_proj.weight"},
    {"", QWEN3_GGUF ", token_embd.weight, output.weight"},
    {"first_stage_model.", VAE ", decoder.up.1.block.0.conv1.weight F16 2x2x3x3, "
                               "decoder.mid.attn_1.q.weight F32 2x2x1x1, bn.running_mean F32 4"},
    {"", "lora_unet_a.lora_down.weight, lora_unet_a.lora_up.weight, lora_unet_a.alpha F32 -"},
};

buffer *add_array(draft *d, const char *key, uint32_t kind, size_t count) {
    buffer *out = add_metadata(d, key, KIND_ARRAY);
    put_number(out, kind, 4);
    put_number(out, count, 8);
    return out;
}

void add_network_seeds(buffer (*write)(const draft *d)) {
    for (size_t i = 0; i < COUNT(networks); i++)
        add_seed(write(draft_of(networks[i].prefix, networks[i].tensors)));
}

void use_network(const network *net) {
    for (size_t i = 0; net && i < net->weight_count; i++) {
        const weight *w = &net->weights[i];
        REQUIRE(w->rows > 0 && w->cols > 0 && w->type < TYPE_COUNT);
        REQUIRE(w->cols % value_types[w->type].block_values == 0);
        REQUIRE(network_weight(net, w->name) == w && w->stored_name[0]);
        float *values = malloc((size_t)w->rows * (size_t)w->cols * sizeof *values);
        weight_decode(w, 0, w->rows, values);
        free(values);
    }
    if (net)
        REQUIRE(network_count(net, "layers") >= 0);
}

static void use_contents(const checkpoint *file) {
    const pumice_file_info *contents = checkpoint_contents(file);
    for (size_t i = 0; i < contents->tensor_count; i++) {
        const pumice_tensor_info *tensor = &contents->tensors[i];
        REQUIRE(strlen(tensor->name) + strlen(tensor->type) < MIB && tensor->rank <= MAX_RANK);
    }
    const char *guess = checkpoint_guess(file);
    REQUIRE(!guess || guess[0]);
}

static void use_metadata(const checkpoint *file, const char *key) {
    error err = {0};
    size_t count = 0;
    const char *single = metadata_text(file, key);
    REQUIRE(!single || strlen(single) < MIB);
    metadata_number(file, key, 0);
    free(metadata_integers(file, key, &count, &err));
    text_span *texts = metadata_texts(file, key, &count, &err);
    for (size_t i = 0; texts && i < count; i++)
        free(strndup(texts[i].bytes, texts[i].length));
    free(texts);
}

static void use_language_model(const checkpoint *file) {
    error err = {0};
    const network *net = checkpoint_language_model(file, &err);
    if (!net)
        return;
    use_network(net);
    language_settings settings = language_settings_of(net, &err);
    REQUIRE(failed(&err) || (settings.layers > 0 && settings.head_size > 0 &&
                             settings.turned_channels <= settings.head_size));
}

// What is converted opens again.
static void convert(checkpoint *file) {
    error err = {0};
    conversion job = {.whole = file, .type = "q4_1", .rules = "w1=f16"};
    for (network_role role = 0; role < ROLE_COUNT; role++)
        job.files[role] = checkpoint_network(file, role, &err) ? file : NULL;
    write_converted(&job, "converted", &err);
    if (!failed(&err)) {
        checkpoint *again = checkpoint_open("converted", &err);
        REQUIRE(again);
        checkpoint_close(again);
        remove("converted"); // replacing it would make the file system write it to disk
    }
    checkpoint_retype(file, job.type, job.rules, &err);
    checkpoint_fill(file, NULL, NULL, &err);
    for (network_role role = 0; role < ROLE_COUNT; role++)
        use_network(checkpoint_network(file, role, &err));
}

void use_checkpoint(const char *path) {
    error err = {0};
    checkpoint *file = checkpoint_open(path, &err);
    REQUIRE(failed(&err) == !file);
    if (!file) {
        REQUIRE(strstr(err.message, path));
        return;
    }
    use_contents(file);
    use_metadata(file, "any");
    for (network_role role = 0; role < ROLE_COUNT; role++)
        use_network(checkpoint_network(file, role, &(error){0}));
    use_language_model(file);
    convert(file);
    checkpoint_close(file);
}
