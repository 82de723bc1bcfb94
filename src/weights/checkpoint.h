// Model files of any format and naming, seen as networks of canonically named weights.
#pragma once

#include "base/memory.h"
#include "weights/types.h"

// The first three are also the modules that can be placed. The rest go with the text encoder, which
// as a role is a language model.
typedef enum {
    ROLE_DIFFUSION,
    ROLE_TEXT_ENCODER,
    ROLE_VAE,
    ROLE_CLIP_L,
    ROLE_CLIP_G,
    ROLE_T5,
    ROLE_VISION,
    ROLE_COUNT,
} network_role;

enum { MODULE_COUNT = ROLE_VAE + 1 };

// "diffusion model", "text encoder", "VAE", "CLIP-L encoder", ...
const char *role_name(network_role role);

// Canonical names are those of diffusers and transformers, but for what the tables in names/ say.
// A fused matrix that diffusers keeps apart is cut into its rows, which copies nothing.
// language.h has the names of language models.
typedef enum {
    ARCH_Z_IMAGE,
    ARCH_FLUX2,
    ARCH_QWEN3,
    ARCH_LLAMA,
    ARCH_QWEN3_MOE,
    ARCH_GPT_OSS,
    ARCH_QWEN3_NEXT,
    ARCH_QWEN35,
    ARCH_QWEN35_MOE,
    ARCH_KL_AUTOENCODER,
    ARCH_WAN_AUTOENCODER,
    ARCH_FLUX1,
    ARCH_FLUX3,
    ARCH_KREA2,
    ARCH_QWEN_IMAGE,
    ARCH_UNET,
    ARCH_CLIP_L,
    ARCH_CLIP_G,
    ARCH_T5,
    ARCH_QWEN3_VISION,
    ARCH_COUNT,
} architecture;

enum { MAX_RANK = 5 };

// A matrix of `rows` by `cols`: the outermost dimension by the product of the others. A tensor of
// rank 0 or 1 is one row. Every count is positive and below 2^31.
typedef struct {
    const char *name;        // canonical, with its suffix: "layers.0.attention.to_q.weight"
    const char *stored_name; // in the file, for messages
    value_type type;
    int rank;
    int64_t shape[MAX_RANK]; // outermost first
    int rows, cols;
    const uint8_t *bytes; // mapped, of any alignment; rows follow each other without gaps
    const float *scales;  // value = code * scale: NULL, or one for each row
    bool is_mapped;       // `bytes` lie in a file, so file_give_back may be used on them
    bool is_passing;      // `bytes` are an adapter's, and go with it
    const struct weight_delta *delta; // NULL, or what adapters add to it (adapters.h)
} weight;

static inline int64_t weight_bytes(const weight *w) {
    return w->rows * type_bytes(w->type, w->cols);
}

// Decodes whole rows, scale applied.
void weight_decode(const weight *w, int first_row, int rows, float *values);

typedef struct checkpoint checkpoint;

typedef struct {
    const checkpoint *file;
    const char *path; // of its file or folder; a pipeline folder's networks each have their own
    architecture arch;
    network_role role;
    size_t weight_count;
    const weight *weights; // sorted by name
} network;

// NULL if there is none of that name.
const weight *network_weight(const network *net, const char *name);

// How many of "<prefix>.0.", "<prefix>.1.", ... there are: the highest index, plus one.
int network_count(const network *net, const char *prefix);

// The weights of several networks as those of one, so that one graph can read them all. Each part's
// names follow its prefix. Parts may be NULL; the first that is not gives the role and the file.
network network_join(const network *const *parts, const char *const *prefixes, int count,
                     arena *pool, error *err);

// Opens a safetensors or GGUF file, any one of its shards, a shard index, a folder of one network
// or a diffusers pipeline folder, and checks every header against its file's size. Errors name the
// file. A sound file that holds no known network opens.
checkpoint *checkpoint_open(const char *path, error *err);
void checkpoint_close(checkpoint *file);

// The file's network for `role`, or NULL if it has none. One that is there but cannot be run (a
// weight type or scale that is not implemented, a stray tensor beside a weight) is an error.
const network *checkpoint_network(const checkpoint *file, network_role role, error *err);

// For a file without known networks, what it seems to be ("a LoRA", "FLUX.1"); else NULL.
const char *checkpoint_guess(const checkpoint *file);

// What the headers say, untouched: everything but `networks`, which is left empty.
const pumice_file_info *checkpoint_contents(const checkpoint *file);

// GGUF metadata. A value that is absent or of another kind gives NULL, `otherwise` or no items.
typedef struct {
    const char *bytes; // not terminated
    size_t length;
} text_span;

const char *metadata_text(const checkpoint *file, const char *key);
double metadata_number(const checkpoint *file, const char *key, double otherwise);
// These return an array to free(), and its length in `count`.
float *metadata_reals(const checkpoint *file, const char *key, size_t *count, error *err);
text_span *metadata_texts(const checkpoint *file, const char *key, size_t *count, error *err);
int32_t *metadata_integers(const checkpoint *file, const char *key, size_t *count, error *err);
