// One table for each published layout. A file may mix the layouts of its architecture.
#include "weights/layouts.h"

#include <stdlib.h>
#include <string.h>

// clang-format off

// Z-Image

static const naming_row z_image_block[] = {
    SAME("attention.to_q"), SAME("attention.to_k"), SAME("attention.to_v"),
    SAME("attention.to_out.0"), SAME("attention.norm_q"), SAME("attention.norm_k"),
    SAME("feed_forward.w#"), SAME("attention_norm#"), SAME("ffn_norm#"),
    SAME("adaLN_modulation.0"),
    END,
};

static const naming_row z_image_final_layer[] = {
    SAME("adaLN_modulation.1"), SAME("linear"), UNUSED("norm_final"),
    END,
};

static const naming_row z_image_diffusers[] = {
    BLOCK("layers.#", NULL, z_image_block),
    BLOCK("noise_refiner.#", NULL, z_image_block),
    BLOCK("context_refiner.#", NULL, z_image_block),
    BLOCK("all_final_layer.2-1", "final_layer", z_image_final_layer),
    RENAME("all_x_embedder.2-1", "x_embedder"),
    SAME("cap_embedder.#"), SAME("t_embedder.mlp.#"),
    ALONE("x_pad_token"), ALONE("cap_pad_token"), UNUSED("norm_final"),
    END,
};

// Only what differs from diffusers.
static const naming_row z_image_native_block[] = {
    RENAME("attention.qkv",    "attention.to_q|attention.to_k|attention.to_v"),
    RENAME("attention.out",    "attention.to_out.0"),
    RENAME("attention.q_norm", "attention.norm_q"),
    RENAME("attention.k_norm", "attention.norm_k"),
    END,
};

static const naming_row z_image_native[] = {
    BLOCK("layers.#", NULL, z_image_native_block),
    BLOCK("noise_refiner.#", NULL, z_image_native_block),
    BLOCK("context_refiner.#", NULL, z_image_native_block),
    BLOCK("final_layer", NULL, z_image_final_layer),
    SAME("x_embedder"),
    END,
};

// FLUX.2

static const naming_row flux2_double_block[] = {
    SAME("attn.to_q"), SAME("attn.to_k"), SAME("attn.to_v"), SAME("attn.to_out.0"),
    SAME("attn.add_q_proj"), SAME("attn.add_k_proj"), SAME("attn.add_v_proj"),
    SAME("attn.to_add_out"), SAME("attn.norm_q"), SAME("attn.norm_k"),
    SAME("attn.norm_added_q"), SAME("attn.norm_added_k"),
    SAME("ff.linear_in"), SAME("ff.linear_out"),
    SAME("ff_context.linear_in"), SAME("ff_context.linear_out"),
    END,
};

static const naming_row flux2_single_block[] = {
    SAME("attn.to_qkv_mlp_proj"), SAME("attn.to_out"), SAME("attn.norm_q"), SAME("attn.norm_k"),
    END,
};

static const naming_row flux2_diffusers[] = {
    BLOCK("transformer_blocks.#", NULL, flux2_double_block),
    BLOCK("single_transformer_blocks.#", NULL, flux2_single_block),
    SAME("x_embedder"), SAME("context_embedder"), SAME("proj_out"),
    SAME("time_guidance_embed.timestep_embedder.linear_#"),
    SAME("double_stream_modulation_img.linear"), SAME("double_stream_modulation_txt.linear"),
    SAME("single_stream_modulation.linear"),
    RENAME("norm_out.linear", "norm_out.scale|norm_out.shift"),
    END,
};

static const naming_row flux2_bfl_double_block[] = {
    RENAME("img_attn.qkv",             "attn.to_q|attn.to_k|attn.to_v"),
    RENAME("img_attn.proj",            "attn.to_out.0"),
    RENAME("img_attn.norm.query_norm", "attn.norm_q"),
    RENAME("img_attn.norm.key_norm",   "attn.norm_k"),
    RENAME("img_mlp.0",                "ff.linear_in"),
    RENAME("img_mlp.2",                "ff.linear_out"),
    RENAME("txt_attn.qkv",             "attn.add_q_proj|attn.add_k_proj|attn.add_v_proj"),
    RENAME("txt_attn.proj",            "attn.to_add_out"),
    RENAME("txt_attn.norm.query_norm", "attn.norm_added_q"),
    RENAME("txt_attn.norm.key_norm",   "attn.norm_added_k"),
    RENAME("txt_mlp.0",                "ff_context.linear_in"),
    RENAME("txt_mlp.2",                "ff_context.linear_out"),
    END,
};

static const naming_row flux2_bfl_single_block[] = {
    RENAME("linear1",         "attn.to_qkv_mlp_proj"),
    RENAME("linear2",         "attn.to_out"),
    RENAME("norm.query_norm", "attn.norm_q"),
    RENAME("norm.key_norm",   "attn.norm_k"),
    END,
};

static const naming_row flux2_bfl[] = {
    BLOCK("double_blocks.#", "transformer_blocks.#", flux2_bfl_double_block),
    BLOCK("single_blocks.#", "single_transformer_blocks.#", flux2_bfl_single_block),
    RENAME("img_in",                           "x_embedder"),
    RENAME("txt_in",                           "context_embedder"),
    RENAME("time_in.in_layer",                 "time_guidance_embed.timestep_embedder.linear_1"),
    RENAME("time_in.out_layer",                "time_guidance_embed.timestep_embedder.linear_2"),
    RENAME("double_stream_modulation_img.lin", "double_stream_modulation_img.linear"),
    RENAME("double_stream_modulation_txt.lin", "double_stream_modulation_txt.linear"),
    RENAME("single_stream_modulation.lin",     "single_stream_modulation.linear"),
    RENAME("final_layer.adaLN_modulation.1",   "norm_out.shift|norm_out.scale"),
    RENAME("final_layer.linear",               "proj_out"),
    END,
};

// Qwen3, and what other language models share with it

static const naming_row decoder_layer[] = {
    SAME("self_attn.q_proj"), SAME("self_attn.k_proj"), SAME("self_attn.v_proj"),
    SAME("self_attn.o_proj"), SAME("self_attn.q_norm"), SAME("self_attn.k_norm"),
    SAME("input_layernorm"), SAME("post_attention_layernorm"),
    SAME("mlp.gate_proj"), SAME("mlp.up_proj"), SAME("mlp.down_proj"),
    UNUSED("self_attn.rotary_emb"),
    END,
};

const naming_row decoder_transformers[] = {
    BLOCK("layers.#", NULL, decoder_layer),
    SAME("embed_tokens"), SAME("norm"), UNUSED("rotary_emb"),
    END,
};

static const naming_row decoder_gguf_layer[] = {
    RENAME("attn_q",      "self_attn.q_proj"),
    RENAME("attn_k",      "self_attn.k_proj"),
    RENAME("attn_v",      "self_attn.v_proj"),
    RENAME("attn_output", "self_attn.o_proj"),
    RENAME("attn_q_norm", "self_attn.q_norm"),
    RENAME("attn_k_norm", "self_attn.k_norm"),
    RENAME("attn_norm",   "input_layernorm"),
    RENAME("ffn_norm",    "post_attention_layernorm"),
    RENAME("ffn_gate",    "mlp.gate_proj"),
    RENAME("ffn_up",      "mlp.up_proj"),
    RENAME("ffn_down",    "mlp.down_proj"),
    END,
};

const naming_row decoder_gguf[] = {
    BLOCK("blk.#", "layers.#", decoder_gguf_layer),
    RENAME("token_embd", "embed_tokens"),
    RENAME("output_norm", "norm"),
    UNUSED("output"),
    END,
};

// KL autoencoders

static const naming_row vae_resnet[] = {
    SAME("norm#"), SAME("conv#"), SAME("conv_shortcut"), RENAME("nin_shortcut", "conv_shortcut"),
    END,
};

static const naming_row vae_attention[] = {
    SAME("group_norm"), SAME("to_q"), SAME("to_k"), SAME("to_v"), SAME("to_out.0"),
    // Early diffusers.
    RENAME("query", "to_q"), RENAME("key", "to_k"), RENAME("value", "to_v"),
    RENAME("proj_attn", "to_out.0"),
    END,
};

static const naming_row vae_level[] = {
    BLOCK("resnets.#", NULL, vae_resnet), SAME("upsamplers.0.conv"), SAME("downsamplers.0.conv"),
    END,
};

static const naming_row vae_half[] = {
    SAME("conv_in"), SAME("conv_norm_out"), SAME("conv_out"),
    BLOCK("mid_block.resnets.#", NULL, vae_resnet),
    BLOCK("mid_block.attentions.0", NULL, vae_attention),
    BLOCK("up_blocks.#", NULL, vae_level),
    BLOCK("down_blocks.#", NULL, vae_level),
    END,
};

static const naming_row vae_statistics[] = {
    ALONE("running_mean"), ALONE("running_var"), UNUSED("num_batches_tracked"),
    END,
};

static const naming_row vae_diffusers[] = {
    BLOCK("decoder", NULL, vae_half), BLOCK("encoder", NULL, vae_half),
    BLOCK("bn", NULL, vae_statistics), SAME("quant_conv"), SAME("post_quant_conv"),
    END,
};

static const naming_row vae_ldm_attention[] = {
    RENAME("norm", "group_norm"), RENAME("q", "to_q"), RENAME("k", "to_k"), RENAME("v", "to_v"),
    RENAME("proj_out", "to_out.0"),
    END,
};

static const naming_row vae_ldm_level[] = {
    BLOCK("block.#", "resnets.#", vae_resnet),
    RENAME("upsample.conv", "upsamplers.0.conv"),
    RENAME("downsample.conv", "downsamplers.0.conv"),
    END,
};

static const naming_row vae_ldm_half[] = {
    RENAME("norm_out", "conv_norm_out"),
    BLOCK("mid.block_1", "mid_block.resnets.0", vae_resnet),
    BLOCK("mid.block_2", "mid_block.resnets.1", vae_resnet),
    BLOCK("mid.attn_1", "mid_block.attentions.0", vae_ldm_attention),
    BLOCK("down.#", "down_blocks.#", vae_ldm_level),
    {"up.#", "up_blocks.#", vae_ldm_level, BACKWARDS},
    END,
};

static const naming_row vae_ldm[] = {
    RENAME("decoder.post_quant_conv", "post_quant_conv"),
    RENAME("encoder.quant_conv", "quant_conv"),
    BLOCK("decoder", NULL, vae_ldm_half), BLOCK("encoder", NULL, vae_ldm_half),
    UNUSED("loss"),
    END,
};

// What ComfyUI and the training tools leave beside any network.
static const naming_row leftovers[] = {
    UNUSED("scaled_fp8"), UNUSED("lm_head"), UNUSED("logit_scale"), UNUSED("model_sampling"),
    UNUSED("model_ema"),
    END,
};

// Each layout has at least two markers, so that a file that lacks one tensor is still known.
// Language models have none: their files name their architecture.
static const struct {
    network_role role;
    const naming_row *layouts[MAX_LAYOUTS];
    const char *markers[4];
} architectures[ARCH_COUNT] = {
    [ARCH_Z_IMAGE] = {
        ROLE_DIFFUSION, {z_image_diffusers, z_image_native, leftovers},
        {"cap_pad_token", "x_pad_token"}},
    [ARCH_FLUX2] = {
        ROLE_DIFFUSION, {flux2_diffusers, flux2_bfl, leftovers},
        {"double_stream_modulation_img.linear", "double_stream_modulation_txt.linear",
         "double_stream_modulation_img.lin", "double_stream_modulation_txt.lin"}},
    [ARCH_QWEN3] = {
        ROLE_TEXT_ENCODER, {decoder_transformers, decoder_gguf, leftovers},
        {"layers.#.self_attn.q_norm", "layers.#.self_attn.k_norm",
         "blk.#.attn_q_norm", "blk.#.attn_k_norm"}},
    [ARCH_KL_AUTOENCODER] = {
        ROLE_VAE, {vae_diffusers, vae_ldm, leftovers},
        {"decoder.mid_block.resnets.0.norm1", "decoder.mid_block.resnets.0.norm2",
         "decoder.mid.block_1.norm1", "decoder.mid.block_1.norm2"}},
    [ARCH_LLAMA] = {.role = ROLE_TEXT_ENCODER},
    [ARCH_QWEN3_MOE] = {.role = ROLE_TEXT_ENCODER},
    [ARCH_GPT_OSS] = {.role = ROLE_TEXT_ENCODER},
    [ARCH_QWEN3_NEXT] = {.role = ROLE_TEXT_ENCODER},
    [ARCH_QWEN35] = {.role = ROLE_TEXT_ENCODER},
    [ARCH_QWEN35_MOE] = {.role = ROLE_TEXT_ENCODER},
};
// clang-format on

const char *match_pattern(const char *pattern, const char *name, int *number) {
    for (; *pattern; pattern++) {
        if (*pattern != '#') {
            if (*name++ != *pattern)
                return NULL;
            continue;
        }
        size_t digits = strspn(name, "0123456789");
        if (digits == 0 || digits > 4 || (digits > 1 && *name == '0'))
            return NULL;
        if (number)
            *number = (int)strtol(name, NULL, 10);
        name += digits;
    }
    return *name == '.' ? name + 1 : *name ? NULL : name;
}

network_role role_of(architecture arch) {
    return architectures[arch].role;
}

int marker_prefix(architecture arch, const char *name) {
    const char *const *markers = architectures[arch].markers;
    for (const char *part = name; part; part = strchr(part, '.') ? strchr(part, '.') + 1 : NULL) {
        for (size_t i = 0; i < COUNT(architectures[arch].markers) && markers[i]; i++) {
            const char *leaf = match_pattern(markers[i], part, NULL);
            if (leaf && (!*leaf || is_weight_leaf(leaf)))
                return (int)(part - name);
        }
    }
    return -1;
}

// Adds `length` bytes of a pattern to a name, as one more part.
static void append_pattern(char *name, const char *pattern, size_t length, int number) {
    size_t used = strlen(name), before = MIN(strcspn(pattern, "#"), length);
    char digits[16] = "";
    if (before < length)
        snprintf(digits, sizeof digits, "%d", number);
    size_t after = MIN(before + 1, length);
    snprintf(name + used, MAX_MODULE_BYTES - used, "%s%.*s%s%.*s", used ? "." : "", (int)before,
             pattern, digits, (int)(length - after), pattern + after);
}

static translation translate_with(const naming_row *rows, const char *name, int levels) {
    char block[MAX_MODULE_BYTES] = "";
    for (const naming_row *row = rows; row->stored;) {
        int number = 0;
        const char *rest = match_pattern(row->stored, name, &number);
        if (!rest) {
            row++;
            continue;
        }
        const char *canonical = row->canonical ? row->canonical : row->stored;
        if (row->parts) {
            number = row->kind == BACKWARDS ? levels - 1 - number : number;
            append_pattern(block, canonical, strlen(canonical), number);
            row = row->parts;
            name = rest;
            continue;
        }

        static const name_kind kinds[] = {
            [MODULE] = NAME_MODULE, [TENSOR] = NAME_TENSOR, [HARMLESS] = NAME_HARMLESS};
        translation result = {.kind = kinds[row->kind], .leaf = rest};
        while (*canonical) {
            size_t length = strcspn(canonical, "|");
            char *piece = memcpy(result.pieces[result.piece_count++], block, sizeof block);
            append_pattern(piece, canonical, length, number);
            canonical += length + (canonical[length] == '|');
        }
        return result;
    }
    return (translation){.kind = block[0] ? NAME_UNKNOWN : NAME_FOREIGN};
}

translation translate_by(const naming_row *const layouts[MAX_LAYOUTS], const char *name,
                         int levels) {
    translation best = {.kind = NAME_FOREIGN};
    for (size_t i = 0; i < MAX_LAYOUTS && layouts[i] && best.kind <= NAME_UNKNOWN; i++) {
        translation next = translate_with(layouts[i], name, levels);
        if (next.kind > best.kind)
            best = next;
    }
    return best;
}

translation translate_name(architecture arch, const char *name, int levels) {
    return translate_by(architectures[arch].layouts, name, levels);
}

int backward_levels(const tensor_set *set, const char *prefix) {
    int levels = 0;
    size_t length = strlen(prefix);
    for (size_t i = 0; i < set->tensors.count; i++) {
        const char *name = set->tensors.items[i].listed.name;
        int level = 0;
        if (strncmp(name, prefix, length) == 0 &&
            match_pattern("decoder.up.#", name + length, &level))
            levels = MAX(levels, level + 1);
    }
    return levels;
}
