// The rows of which a published layout's table is made. Private to this folder.
#pragma once

#include "weights/naming.h"

typedef struct naming_row {
    const char *stored;             // NULL ends a table
    const char *canonical;          // NULL if the same; "a|b*3" cuts the rows 1 to 3
    const struct naming_row *parts; // of a block
    enum { MODULE, TENSOR, HARMLESS, BACKWARDS } kind;
} naming_row;

// clang-format off
#define SAME(name)                    {name, NULL, NULL, MODULE}
#define RENAME(name, canonical)       {name, canonical, NULL, MODULE}
#define BLOCK(name, canonical, rows)  {name, canonical, rows, MODULE}
#define ALONE(name)                   {name, NULL, NULL, TENSOR}
#define RENAME_ALONE(name, canonical) {name, canonical, NULL, TENSOR}
#define UNUSED(name)                  {name, NULL, NULL, HARMLESS}
#define END                           {NULL, NULL, NULL, MODULE}
// clang-format on

enum { MAX_LAYOUTS = 4, MAX_MARKERS = 8 };

// All that is known of an architecture's files.
typedef struct {
    network_role role;
    const naming_row *layouts[MAX_LAYOUTS];
    // Names that only it has. Each layout has at least two, so that a file that lacks one tensor is
    // still known.
    const char *markers[MAX_MARKERS];
    const char *gain_leaf; // what its norms' weights may be called, as in "scale"
    // Tells apart architectures that have the same markers, under `prefix`. May be NULL.
    bool (*is_meant)(const tensor_set *set, const char *prefix);
    // Brings a named weight that is stored in another order to the canonical one. May be NULL.
    void (*rearrange)(weight *w, const tensor_set *set, arena *pool, error *err);
    // Refuses a network that differs from those that run only in its shapes. May be NULL.
    void (*check)(const network *net, error *err);
} naming;

extern const naming z_image_naming, flux1_naming, flux2_naming, flux3_naming, krea2_naming,
    qwen_image_naming, unet_naming, qwen3_naming, clip_l_naming, clip_g_naming, t5_naming,
    vision_naming, kl_autoencoder_naming, wan_autoencoder_naming;

const naming *naming_of(architecture arch);

// The first of the layouts that knows the name decides. A NULL ends them early.
translation translate_by(const naming_row *const layouts[MAX_LAYOUTS], const char *name,
                         int levels);

// A dense decoder without its output, as a text encoder is.
extern const naming_row decoder_transformers[], decoder_gguf[];
