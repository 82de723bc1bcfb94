// CLIP's text towers. There is no "text_model." in front.
#include <string.h>

#include "weights/layouts.h"

enum { L_WIDTH = 768, G_WIDTH = 1280 };

// clang-format off
static const naming_row clip_layer[] = {
    SAME("self_attn.q_proj"), SAME("self_attn.k_proj"), SAME("self_attn.v_proj"),
    SAME("self_attn.out_proj"), SAME("layer_norm1"), SAME("layer_norm2"),
    SAME("mlp.fc1"), SAME("mlp.fc2"),
    RENAME("self_attn.in_proj", "self_attn.q_proj|self_attn.k_proj|self_attn.v_proj"),
    END,
};

static const naming_row clip_tower[] = {
    BLOCK("encoder.layers.#", NULL, clip_layer),
    SAME("embeddings.token_embedding"), SAME("embeddings.position_embedding"),
    SAME("final_layer_norm"), UNUSED("embeddings.position_ids"),
    ALONE("text_projection.weight"),
    RENAME_ALONE("text_projection", "text_projection.weight"),
    END,
};

static const naming_row clip_transformers[] = {
    BLOCK("text_model", "", clip_tower),
    UNUSED("vision_model"), UNUSED("visual_projection"),
    END,
};

static const naming_row open_clip_layer[] = {
    RENAME_ALONE("attn.in_proj_weight",
                 "self_attn.q_proj.weight|self_attn.k_proj.weight|self_attn.v_proj.weight"),
    RENAME_ALONE("attn.in_proj_bias",
                 "self_attn.q_proj.bias|self_attn.k_proj.bias|self_attn.v_proj.bias"),
    RENAME("attn.out_proj", "self_attn.out_proj"),
    RENAME("ln_1",          "layer_norm1"),
    RENAME("ln_2",          "layer_norm2"),
    RENAME("mlp.c_fc",      "mlp.fc1"),
    RENAME("mlp.c_proj",    "mlp.fc2"),
    END,
};

static const naming_row open_clip[] = {
    BLOCK("transformer.resblocks.#", "encoder.layers.#", open_clip_layer),
    RENAME("token_embedding",            "embeddings.token_embedding"),
    RENAME_ALONE("positional_embedding", "embeddings.position_embedding.weight"),
    RENAME("ln_final",                   "final_layer_norm"),
    UNUSED("attn_mask"), UNUSED("visual"),
    END,
};
// clang-format on

// The tensor of that canonical name, whatever the layout; or NULL.
static const stored_tensor *stored_as(const tensor_set *set, const char *prefix,
                                      const char *module) {
    size_t length = strlen(prefix);
    for (size_t i = 0; i < set->tensors.count; i++) {
        const stored_tensor *tensor = &set->tensors.items[i];
        if (strncmp(tensor->listed.name, prefix, length) != 0)
            continue;
        translation found = translate_name(ARCH_CLIP_L, tensor->listed.name + length, 0);
        if (found.kind >= NAME_TENSOR && strcmp(found.pieces[0], module) == 0)
            return tensor;
    }
    return NULL;
}

// The published towers differ in width, and others, such as SD 2's, are neither. Of towers that are
// narrower than both, G is the one with a projection.
static architecture tower_under(const tensor_set *set, const char *prefix) {
    const stored_tensor *norm = stored_as(set, prefix, "encoder.layers.0.layer_norm1");
    int64_t width = norm ? norm->count : 0;
    if (width > 0 && width < L_WIDTH)
        return stored_as(set, prefix, "text_projection.weight") ? ARCH_CLIP_G : ARCH_CLIP_L;
    return width == L_WIDTH ? ARCH_CLIP_L : width == G_WIDTH ? ARCH_CLIP_G : ARCH_COUNT;
}

static bool is_clip_l(const tensor_set *set, const char *prefix) {
    return tower_under(set, prefix) == ARCH_CLIP_L;
}

static bool is_clip_g(const tensor_set *set, const char *prefix) {
    return tower_under(set, prefix) == ARCH_CLIP_G;
}

// OpenCLIP's projection is a bare parameter, [in, out].
static void transpose_projection(weight *w, const tensor_set *set, arena *pool, error *err) {
    (void)set;
    if (strcmp(w->name, "text_projection.weight") != 0 ||
        strstr(w->stored_name, "text_projection.weight"))
        return;
    float *row = ARENA_NEW(pool, float, (size_t)w->cols, err);
    float *values = ARENA_NEW(pool, float, (size_t)w->rows *(size_t)w->cols, err);
    if (failed(err))
        return;
    for (int in = 0; in < w->rows; in++) {
        weight_decode(w, in, 1, row);
        for (int out = 0; out < w->cols; out++)
            values[(size_t)out * (size_t)w->rows + (size_t)in] = row[out];
    }
    *w = (weight){w->name,
                  w->stored_name,
                  TYPE_F32,
                  .rank = 2,
                  .shape = {w->cols, w->rows},
                  .rows = w->cols,
                  .cols = w->rows,
                  .bytes = (const uint8_t *)values};
}

// The projection lies beside "text_model", so the markers that name it come first.
#define CLIP_TABLES                                                                                \
    .layouts = {clip_tower, clip_transformers, open_clip},                                         \
    .markers = {"text_model.embeddings.token_embedding",                                           \
                "text_model.final_layer_norm",                                                     \
                "embeddings.token_embedding",                                                      \
                "final_layer_norm",                                                                \
                "token_embedding",                                                                 \
                "ln_final"},                                                                       \
    .rearrange = transpose_projection

const naming clip_l_naming = {ROLE_CLIP_L, CLIP_TABLES, .is_meant = is_clip_l};
const naming clip_g_naming = {ROLE_CLIP_G, CLIP_TABLES, .is_meant = is_clip_g};
