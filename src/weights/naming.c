// Translates names by the tables in names/. A file may mix the layouts of its architecture.
#include "weights/layouts.h"

#include <stdlib.h>
#include <string.h>

// What ComfyUI and the training tools leave beside any network.
static const naming_row leftovers[] = {
    UNUSED("scaled_fp8"),     UNUSED("lm_head"),   UNUSED("logit_scale"),
    UNUSED("model_sampling"), UNUSED("model_ema"), END,
};

// Their files name their architecture.
static const naming language_naming = {.role = ROLE_TEXT_ENCODER};

const naming *naming_of(architecture arch) {
    static const naming *const namings[ARCH_COUNT] = {
        [ARCH_Z_IMAGE] = &z_image_naming,
        [ARCH_FLUX2] = &flux2_naming,
        [ARCH_QWEN3] = &qwen3_naming,
        [ARCH_KL_AUTOENCODER] = &kl_autoencoder_naming,
        [ARCH_WAN_AUTOENCODER] = &wan_autoencoder_naming,
        [ARCH_FLUX1] = &flux1_naming,
        [ARCH_FLUX3] = &flux3_naming,
        [ARCH_KREA2] = &krea2_naming,
        [ARCH_QWEN_IMAGE] = &qwen_image_naming,
        [ARCH_UNET] = &unet_naming,
        [ARCH_CLIP_L] = &clip_l_naming,
        [ARCH_CLIP_G] = &clip_g_naming,
        [ARCH_T5] = &t5_naming,
        [ARCH_QWEN3_VISION] = &vision_naming,
    };
    return namings[arch] ? namings[arch] : &language_naming;
}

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
    return naming_of(arch)->role;
}

int marker_prefix(architecture arch, const char *name) {
    const char *const *markers = naming_of(arch)->markers;
    for (const char *part = name; part; part = strchr(part, '.') ? strchr(part, '.') + 1 : NULL) {
        for (size_t i = 0; i < MAX_MARKERS && markers[i]; i++) {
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
            size_t length = strcspn(canonical, "|"), named = strcspn(canonical, "|*");
            result.extra_shares[result.piece_count] =
                named < length ? canonical[named + 1] - '1' : 0;
            char *piece = memcpy(result.pieces[result.piece_count++], block, sizeof block);
            append_pattern(piece, canonical, named, number);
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
    translation found = translate_by(naming_of(arch)->layouts, name, levels);
    return found.kind == NAME_FOREIGN ? translate_with(leftovers, name, levels) : found;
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
