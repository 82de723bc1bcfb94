// The ways in which files store a matrix as codes under a scale.
#include <math.h>
#include <string.h>

#include "weights/naming.h"

static const char *const scale_leaves[] = {"weight_scale", "scale_weight", "_weight_scale"};

// In safetensors this leaf is a norm's gain.
static const char GGUF_SCALE_LEAF[] = "scale";

// Input scales serve engines that quantise activations by calibration.
static const char *const note_leaves[] = {"comfy_quant", "input_scale", "scale_input"};

// ComfyUI's names for the formats that are a code times a plain scale.
static const struct {
    const char *name;
    value_type type;
} formats[] = {
    {"float8_e4m3fn", TYPE_F8_E4M3},
    {"float8_e5m2", TYPE_F8_E5M2},
    {"int8_tensorwise", TYPE_I8},
};

static bool is_among(const char *leaf, const char *const *leaves, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(leaf, leaves[i]) == 0)
            return true;
    return false;
}

bool is_weight_leaf(const char *leaf) {
    return strcmp(leaf, "weight") == 0 || strcmp(leaf, "_weight_qdata") == 0;
}

bool is_companion(const tensor_set *set, const char *leaf) {
    return (set->is_gguf && strcmp(leaf, GGUF_SCALE_LEAF) == 0) ||
           is_among(leaf, scale_leaves, COUNT(scale_leaves)) ||
           is_among(leaf, note_leaves, COUNT(note_leaves));
}

static const stored_tensor *find_beside(const tensor_set *set, const char *module, const char *leaf,
                                        arena *pool, error *err) {
    return find_tensor(set, arena_format(pool, err, "%s.%s", module, leaf));
}

// The header may name a layer with more or less of a prefix than its tensors have.
static const json *find_declaration(const tensor_set *set, const char *module, size_t prefix_length,
                                    arena *pool, error *err) {
    static const char *const prefixes[] = {"model.diffusion_model.", "diffusion_model.", "model."};
    const json *found = NULL;
    for (size_t i = 0; i < set->layer_formats.count; i++) {
        const json *layers = json_member(set->layer_formats.items[i].root, "layers");
        for (size_t start = 0; start <= prefix_length && !found; start++)
            if (start == 0 || module[start - 1] == '.')
                found = json_member(layers, module + start);
        for (size_t j = 0; j < COUNT(prefixes) && !found; j++) {
            const char *key = arena_format(pool, err, "%s%s", prefixes[j], module + prefix_length);
            found = key ? json_member(layers, key) : NULL;
        }
    }
    return found;
}

// TYPE_OTHER if the declaration names no format.
static value_type declared_type(const json *declaration, const char *name, error *err) {
    const char *format = json_text(json_member(declaration, "format"));
    format = format ? format : json_text(declaration);
    const json *places[] = {declaration, json_member(declaration, "params")};
    for (size_t i = 0; i < COUNT(places); i++) {
        const json *rotation = json_member(places[i], "convrot");
        if (json_flag(rotation, json_any_number(rotation, 0) != 0))
            fail(err, "tensor %s is in the format convrot, which pumice does not implement", name);
    }
    if (!format)
        return TYPE_OTHER;
    for (size_t i = 0; i < COUNT(formats); i++)
        if (strcmp(format, formats[i].name) == 0)
            return formats[i].type;
    fail(err, "tensor %s is in the format %s, which pumice does not implement", name, format);
    return TYPE_OTHER;
}

static value_type find_declared_type(const tensor_set *set, const char *name, const char *module,
                                     size_t prefix_length, arena *pool, error *err) {
    value_type type =
        declared_type(find_declaration(set, module, prefix_length, pool, err), name, err);
    const stored_tensor *note = find_beside(set, module, "comfy_quant", pool, err);
    if (!note || failed(err))
        return type;
    json *declaration = json_parse(note->bytes, (size_t)MIN(note->listed.bytes, 1 << 16), err);
    error_prefix(err, "tensor %s", note->listed.name);
    value_type noted = declared_type(declaration, name, err);
    json_free(declaration);
    return noted == TYPE_OTHER ? type : noted;
}

static const stored_tensor *find_scale(const tensor_set *set, const stored_tensor *tensor,
                                       const char *module, arena *pool, error *err) {
    const stored_tensor *found =
        set->is_gguf ? find_beside(set, module, GGUF_SCALE_LEAF, pool, err) : NULL;
    found = found == tensor ? NULL : found; // a gain that kept its name
    for (size_t i = 0; i < COUNT(scale_leaves); i++) {
        const stored_tensor *scale = find_beside(set, module, scale_leaves[i], pool, err);
        if (scale && found)
            fail(err, "%s has two scales, %s and %s", module, found->listed.name,
                 scale->listed.name);
        found = scale ? scale : found;
    }
    return found;
}

static const float *read_scales(const stored_tensor *scale, const weight *w, arena *pool,
                                error *err) {
    const char *name = scale->listed.name;
    bool is_per_row = scale->count == w->rows && scale->shape[0] == w->rows;
    if (scale->type != TYPE_F32 && scale->type != TYPE_F16 && scale->type != TYPE_BF16)
        fail(err, "the scale %s is %s, as in mxfp8 or nvfp4, which pumice does not implement", name,
             scale->listed.type);
    else if (scale->count != 1 && !is_per_row)
        fail(err, "the scale %s is %s; pumice implements one scale, or one for each of the %d rows",
             name, print_shape(scale->rank, scale->shape).text, w->rows);
    float *scales = ARENA_NEW(pool, float, (size_t)w->rows, err);
    if (!scales)
        return NULL;
    value_types[scale->type].decode(scale->bytes, scales, scale->count);
    for (int row = 0; row < w->rows; row++) {
        scales[row] = scales[is_per_row ? row : 0];
        if (!isfinite(scales[row]))
            fail(err, "the scale %s is not a finite number", name);
    }
    return scales;
}

// Files with scales may hold plain FP8 matrices too. Those have the size of trained weights, a few
// at most, where codes that lost their scale run into the hundreds.
static bool has_lost_its_scale(const tensor_set *set, const weight *w, const char *module,
                               size_t prefix_length, arena *pool, error *err) {
    enum { SAMPLE = 256, LARGEST_TRAINED_WEIGHT = 64 };
    const char *marker = arena_format(pool, err, "%.*sscaled_fp8", (int)prefix_length, module);
    if ((w->type != TYPE_F8_E4M3 && w->type != TYPE_F8_E5M2) || w->rank < 2 ||
        !(find_tensor(set, marker) || find_tensor(set, "scaled_fp8")))
        return false;
    float values[SAMPLE];
    int count = (int)MIN((int64_t)w->rows * w->cols, SAMPLE);
    value_types[w->type].decode(w->bytes, values, count);
    for (int i = 0; i < count; i++)
        if (fabsf(values[i]) > LARGEST_TRAINED_WEIGHT)
            return true;
    return false;
}

// Bytes that nothing declares are packed 4-bit codes, which their neighbours give away.
static void refuse_packed(const tensor_set *set, const char *module, arena *pool, error *err) {
    static const char *const signs[][2] = {{"weight_scale_2", "nvfp4"},
                                           {"weight.absmax", "bitsandbytes NF4 or FP4"}};
    for (size_t i = 0; i < COUNT(signs); i++)
        if (find_beside(set, module, signs[i][0], pool, err))
            fail(err, "tensor %s.%s belongs to the format %s, which pumice does not implement",
                 module, signs[i][0], signs[i][1]);
}

// ComfyUI's converter quantises a tensor in another shape, so that blocks straddle its true rows.
// No kernel reads that, and F16 holds the values to a small part of their step.
static void unpack(weight *w, int64_t count, arena *pool, error *err) {
    enum { RUN = 1024 }; // a multiple of every type's block
    uint8_t *halves = arena_allocate(pool, (size_t)count, sizeof(uint16_t), err);
    if (!halves)
        return;
#pragma omp parallel for if (count > MANY_VALUES)
    for (int64_t first = 0; first < count; first += RUN) {
        float values[RUN];
        int64_t length = MIN(RUN, count - first);
        value_types[w->type].decode(w->bytes + type_bytes(w->type, first), values, length);
        value_types[TYPE_F16].encode(values, halves + type_bytes(TYPE_F16, first), length);
    }
    w->type = TYPE_F16;
    w->bytes = halves;
    w->is_mapped = false;
}

static weight plain_weight(const stored_tensor *tensor, value_type type, arena *pool, error *err) {
    const char *name = tensor->listed.name;
    shape_text shape = print_shape(tensor->rank, tensor->shape);
    int64_t rows = tensor->rank > 1 ? tensor->shape[0] : 1;
    int64_t cols = tensor->count ? tensor->count / rows : 0;
    if (type == TYPE_OTHER)
        fail(err, "tensor %s has the type %s, which pumice does not implement", name,
             tensor->listed.type);
    else if (cols == 0 || rows > INT32_MAX || cols > INT32_MAX)
        fail(err, "tensor %s has the impossible shape %s", name, shape.text);
    weight w = {.stored_name = name,
                .type = type,
                .rank = tensor->rank,
                .rows = (int)rows,
                .cols = (int)cols,
                .bytes = tensor->bytes,
                .is_mapped = !tensor->is_remade};
    memcpy(w.shape, tensor->shape, sizeof w.shape);
    if (!failed(err) && cols % value_types[type].block_values)
        unpack(&w, tensor->count, pool, err);
    return w;
}

weight read_weight(const tensor_set *set, const stored_tensor *tensor, const char *module,
                   size_t prefix_length, arena *pool, error *err) {
    if (tensor->is_remade)
        return plain_weight(tensor, tensor->type, pool, err);
    const char *name = tensor->listed.name;
    value_type declared =
        module ? find_declared_type(set, name, module, prefix_length, pool, err) : TYPE_OTHER;
    bool is_raw_fp8 = strcmp(tensor->listed.type, "U8") == 0 && declared != TYPE_I8;
    value_type type = is_raw_fp8 ? declared : tensor->type;
    if (module && type == TYPE_OTHER)
        refuse_packed(set, module, pool, err);
    weight w = plain_weight(tensor, type, pool, err);
    const stored_tensor *scale = module ? find_scale(set, tensor, module, pool, err) : NULL;
    if (failed(err))
        return w;

    bool is_code = value_types[w.type].block_bytes == 1;
    if (scale)
        w.scales = read_scales(scale, &w, pool, err);
    else if (w.type == TYPE_I8 ||
             (is_code && (declared != TYPE_OTHER || strstr(name, "._weight_qdata"))) ||
             (module && has_lost_its_scale(set, &w, module, prefix_length, pool, err)))
        fail(err, "tensor %s holds %s codes, and their scale is missing", name,
             value_types[w.type].name);
    return w;
}
