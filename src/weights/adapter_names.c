// What trainers call a module, and the tensors of its adapter. The module's own name is looked up
// in the tables of names/, so an architecture needs nothing here.
#include <string.h>

#include "weights/adapter_parts.h"
#include "weights/layouts.h"

enum { MAX_NAME_BYTES = 256 };

// clang-format off
static const struct {
    const char *leaf;
    adapter_part part;
} leaves[] = {
    {"lora_up", PART_UP},     {"lora_B", PART_UP},   {"lora_b", PART_UP},   {"up", PART_UP},
    {"lora_down", PART_DOWN}, {"lora_A", PART_DOWN}, {"lora_a", PART_DOWN}, {"down", PART_DOWN},
    {"lora_mid", PART_MID},   {"mid", PART_MID},
    {"lora_B.bias", PART_UP_BIAS}, {"lora_B.default.bias", PART_UP_BIAS},
    {"lora_embedding_A", PART_EMBEDDING_UP}, {"lora_embedding_B", PART_EMBEDDING_DOWN},
    {"hada_w1_a", PART_HADA1_UP}, {"hada_w1_b", PART_HADA1_DOWN}, {"hada_t1", PART_HADA1_CORE},
    {"hada_w2_a", PART_HADA2_UP}, {"hada_w2_b", PART_HADA2_DOWN}, {"hada_t2", PART_HADA2_CORE},
    {"lokr_w1_a", PART_KRON1_UP}, {"lokr_w1_b", PART_KRON1_DOWN}, {"lokr_w1", PART_KRON1},
    {"lokr_w2_a", PART_KRON2_UP}, {"lokr_w2_b", PART_KRON2_DOWN}, {"lokr_w2", PART_KRON2},
    {"lokr_t2", PART_KRON2_CORE},
    {"diff", PART_DIFFERENCE},        {"w_norm", PART_DIFFERENCE},
    {"diff_b", PART_BIAS_DIFFERENCE}, {"b_norm", PART_BIAS_DIFFERENCE},
    {"alpha", PART_ALPHA},            {"scale", PART_SCALE},
    {"dora_scale", PART_MAGNITUDE},   {"lora_magnitude_vector", PART_MAGNITUDE},
};

// What may follow a leaf, in the order in which it is taken off. PEFT adds the adapter's name.
static const char *const afterwords[] = {".weight", ".default", ".default_0"};
// What may stand between a module and the leaves of its matrices, though not before its alpha.
static const char *const links[] = {".lora", "_lora", ".lora_linear_layer", ".weight"};

#define ONLY(role) (1U << (role))
#define ANY_ROLE (ONLY(ROLE_COUNT) - 1)
#define LANGUAGE (ONLY(ROLE_TEXT_ENCODER) | ONLY(ROLE_VISION))

// What may stand before a module, in any order, and the roles that it leaves. The first row that
// fits is taken. '*' is any one part.
static const struct {
    const char *words;
    unsigned roles;
} prefixes[] = {
    {"lora", ANY_ROLE}, {"lycoris", ANY_ROLE}, {"base_model", ANY_ROLE}, {"model", ANY_ROLE},
    {"module", ANY_ROLE}, {"_orig_mod", ANY_ROLE}, {"pipe", ANY_ROLE},
    {"unet",                 ONLY(ROLE_DIFFUSION)},
    {"diffusion_model",      ONLY(ROLE_DIFFUSION)},
    {"transformer",          ONLY(ROLE_DIFFUSION)},
    {"dit",                  ONLY(ROLE_DIFFUSION)},
    {"te2",                  ONLY(ROLE_CLIP_G) | ONLY(ROLE_T5)},
    {"text_encoder_2",       ONLY(ROLE_CLIP_G) | ONLY(ROLE_T5)},
    {"te3",                  ONLY(ROLE_T5)},
    {"text_encoder_3",       ONLY(ROLE_T5)},
    {"te",                   ONLY(ROLE_CLIP_L) | LANGUAGE},
    {"te1",                  ONLY(ROLE_CLIP_L) | LANGUAGE},
    {"text_encoder",         ONLY(ROLE_CLIP_L) | LANGUAGE},
    {"text_encoders.clip_l", ONLY(ROLE_CLIP_L)},
    {"text_encoders.clip_g", ONLY(ROLE_CLIP_G)},
    {"text_encoders.t5xxl",  ONLY(ROLE_T5)},
    {"text_encoders.*",      LANGUAGE},
    {"text_model",           ONLY(ROLE_CLIP_L) | ONLY(ROLE_CLIP_G)},
    {"language_model",       ONLY(ROLE_TEXT_ENCODER)},
    {"visual",               ONLY(ROLE_VISION)},
    {"vae",                  ONLY(ROLE_VAE)},
};

// Ends of names that mean another, for a name that is not known as it stands.
static const struct {
    const char *ending, *meaning;
} respellings[] = {
    {"scale", ""},
    // diffusers' attention processors
    {"processor.to_q", "to_q"}, {"processor.to_k", "to_k"}, {"processor.to_v", "to_v"},
    {"processor.to_out", "to_out.0"}, {"to_out", "to_out.0"},
    // XLabs
    {"processor.qkv_lora1", "img_attn.qkv"}, {"processor.proj_lora1", "img_attn.proj"},
    {"processor.qkv_lora2", "txt_attn.qkv"}, {"processor.proj_lora2", "txt_attn.proj"},
};

// Names for rows of a matrix that every layout keeps whole, counted in its own width.
static const struct {
    const char *ending, *whole;
    int first;
    bool takes_the_rest;
} insides[] = {
    {"attn.to_q", "attn.to_qkv_mlp_proj", 0, false},
    {"attn.to_k", "attn.to_qkv_mlp_proj", 1, false},
    {"attn.to_v", "attn.to_qkv_mlp_proj", 2, false},
    {"proj_mlp",  "attn.to_qkv_mlp_proj", 3, true},
};
// clang-format on

// Shortens the first `length` bytes of a name if they end so.
static bool take_ending(const char *name, size_t *length, const char *ending) {
    size_t size = strlen(ending);
    if (*length <= size || strncmp(name + *length - size, ending, size) != 0)
        return false;
    *length -= size;
    return true;
}

adapter_part part_named(const char *name, size_t *module_length) {
    *module_length = strlen(name);
    for (size_t i = 0; i < COUNT(afterwords); i++)
        take_ending(name, module_length, afterwords[i]);
    for (size_t i = 0; i < COUNT(leaves); i++) {
        size_t length = *module_length;
        if (!take_ending(name, &length, leaves[i].leaf) || !take_ending(name, &length, "."))
            continue;
        for (size_t j = 0; j < COUNT(links); j++)
            take_ending(name, &length, links[j]);
        *module_length = length;
        return leaves[i].part;
    }
    return PART_COUNT;
}

// kohya writes underscores for dots, so both are taken as the same.
static bool is_separator(char c) {
    return c == '.' || c == '_';
}

// How many bytes of `name` a pattern takes, with the separator after it; 0 if it does not fit.
// `spelt` gets them with the pattern's separators.
static size_t match_loosely(const char *pattern, const char *name, char *spelt) {
    size_t at = 0;
    for (; *pattern; pattern++) {
        size_t length = *pattern == '#'          ? strspn(name + at, "0123456789")
                        : *pattern == '*'        ? strcspn(name + at, ".")
                        : is_separator(*pattern) ? is_separator(name[at])
                                                 : name[at] == *pattern;
        if (length == 0)
            return 0;
        memcpy(spelt + at, is_separator(*pattern) ? pattern : name + at, length);
        at += length;
    }
    spelt[at] = name[at] ? '.' : '\0';
    return !name[at] ? at : is_separator(name[at]) ? at + 1 : 0;
}

// Whether a table has a module or tensor of just this name, which `spelt` then gets.
static bool spell(const naming_row *rows, const char *name, char *spelt) {
    for (const naming_row *row = rows; row->stored; row++) {
        size_t taken = match_loosely(row->stored, name, spelt);
        if (taken && (row->parts ? name[taken] && spell(row->parts, name + taken, spelt + taken)
                                 : !name[taken] && spelt[taken - 1] != '.'))
            return true;
    }
    return false;
}

static target target_in(const network *net, const char *name, bool is_bias) {
    const naming_row *const *layouts = naming_of(net->arch)->layouts;
    char spelt[MAX_NAME_BYTES];
    bool is_known = false;
    for (size_t i = 0; i < MAX_LAYOUTS && layouts[i] && !is_known; i++)
        is_known = spell(layouts[i], name, spelt);
    if (!is_known)
        return (target){0};

    translation found = translate_name(net->arch, spelt, network_count(net, "decoder.up_blocks"));
    const char *suffix = is_bias ? ".bias" : found.kind == NAME_MODULE ? ".weight" : "";
    target to = {0};
    for (int i = 0; found.kind >= NAME_TENSOR && !*found.leaf && i < found.piece_count; i++) {
        char canonical[MAX_MODULE_BYTES + 8];
        snprintf(canonical, sizeof canonical, "%s%s", found.pieces[i], suffix);
        const weight *w = network_weight(net, canonical);
        if (!w || (i > 0 && cols_of(w) != to.cols) || rows_of(w) > INT32_MAX - to.rows)
            return (target){0};
        to.spans[to.count++] = (span){net->role, w, 0, to.rows, rows_of(w)};
        to.rows += rows_of(w);
        to.cols = cols_of(w);
    }
    return to;
}

static target target_as_spelt(const network *const networks[ROLE_COUNT], const char *name,
                              bool is_bias) {
    char unused[MAX_NAME_BYTES];
    for (unsigned roles = ANY_ROLE;;) {
        for (network_role role = 0; role < ROLE_COUNT; role++) {
            bool is_meant = networks[role] && (roles & ONLY(role));
            target to = is_meant ? target_in(networks[role], name, is_bias) : (target){0};
            if (to.count)
                return to;
        }
        size_t row = 0, taken = 0;
        while (row < COUNT(prefixes) && !(taken = match_loosely(prefixes[row].words, name, unused)))
            row++;
        if (!taken)
            return (target){0};
        name += taken;
        // An encoder has a "transformer" too.
        if (roles & prefixes[row].roles)
            roles &= prefixes[row].roles;
    }
}

static bool respell(char name[MAX_NAME_BYTES], const char *ending, const char *meaning) {
    char unused[MAX_NAME_BYTES];
    size_t length = strlen(name), size = strlen(ending);
    if (length <= size || length + strlen(meaning) >= MAX_NAME_BYTES)
        return false;
    char *separator = name + length - size - 1;
    if (!is_separator(*separator) || !match_loosely(ending, separator + 1, unused))
        return false;
    snprintf(separator, strlen(meaning) + 2, "%s%s", *meaning ? "." : "", meaning);
    return true;
}

static target target_inside(const network *const networks[ROLE_COUNT], char name[MAX_NAME_BYTES]) {
    for (size_t i = 0; i < COUNT(insides); i++) {
        if (!respell(name, insides[i].ending, insides[i].whole))
            continue;
        target to = target_as_spelt(networks, name, false);
        if (to.count != 1 || to.rows / to.cols < 3 || to.rows <= insides[i].first * to.cols)
            break;
        to.spans[0].first = insides[i].first * to.cols;
        to.rows = insides[i].takes_the_rest ? to.rows - to.spans[0].first : to.cols;
        to.spans[0].rows = to.rows;
        return to;
    }
    return (target){0};
}

target find_target(const network *const networks[ROLE_COUNT], const char *module, bool is_bias) {
    char name[MAX_NAME_BYTES];
    if (snprintf(name, sizeof name, "%s", module) >= MAX_NAME_BYTES)
        return (target){0};
    target to = target_as_spelt(networks, name, is_bias);
    for (size_t i = 0; i < COUNT(respellings) && !to.count; i++)
        if (respell(name, respellings[i].ending, respellings[i].meaning))
            to = target_as_spelt(networks, name, is_bias);
    return to.count || is_bias ? to : target_inside(networks, name);
}
