// Reads a stored tensor whole, and stores its values in another type.
#include "weights/recode.h"

#include <math.h>
#include <string.h>

#include "base/float16.h"

enum { RUN = 2048, BAND_VALUES = 1 << 23 }; // a run is a multiple of every type's block

location locate_network(const checkpoint *file, network_role role, arena *pool, error *err) {
    const network *net = &file->networks[role];
    for (size_t i = 0; net->file && !failed(&file->problems[role]) && i < net->weight_count; i++) {
        const char *name = net->weights[i].stored_name;
        int length = marker_prefix(net->arch, name);
        for (size_t j = 0; length >= 0 && j < file->sets.count; j++) {
            // Two sets may have the same names, but not at the same address.
            const stored_tensor *tensor = find_tensor(&file->sets.items[j], name);
            const char *prefix = tensor && tensor->listed.name == name
                                     ? arena_text(pool, name, (size_t)length, err)
                                     : NULL;
            if (prefix)
                return (location){&file->sets.items[j], net->arch, prefix};
        }
    }
    return (location){0};
}

const char *usual_prefix(network_role role) {
    static const char *const prefixes[ROLE_COUNT] = {
        [ROLE_DIFFUSION] = "model.diffusion_model.",
        [ROLE_TEXT_ENCODER] = "text_encoders.llm.",
        [ROLE_VAE] = "vae.",
        [ROLE_CLIP_L] = "text_encoders.clip_l.transformer.",
        [ROLE_CLIP_G] = "text_encoders.clip_g.transformer.",
        [ROLE_T5] = "text_encoders.t5xxl.transformer.",
        [ROLE_VISION] = "text_encoders.llm.visual.",
    };
    return prefixes[role];
}

weight read_whole(const tensor_set *set, const stored_tensor *tensor, const char *prefix,
                  arena *pool, error *err) {
    const char *name = tensor->listed.name, *dot = strrchr(name, '.');
    const char *module =
        dot && is_weight_leaf(dot + 1) ? arena_text(pool, name, (size_t)(dot - name), err) : NULL;
    size_t length = module && strncmp(module, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
    return read_weight(set, tensor, module, length, pool, err);
}

int band_rows(const weight *w) {
    return MAX(1, BAND_VALUES / w->cols);
}

// Floats of one sign are ordered as their bits are, and NaN comes after infinity.
static float peak_of(const float *values, int count) {
    int32_t peak = 0;
#pragma omp simd reduction(max : peak)
    for (int i = 0; i < count; i++) {
        int32_t magnitude = (int32_t)(bits_of_float(values[i]) & 0x7FFFFFFF);
        peak = MAX(peak, magnitude);
    }
    return float_from_bits((uint32_t)peak);
}

enum { NOT_FINITE = 1, TOO_LARGE = 2 };

static int recode_run(const weight *w, int row, int col, value_type type, uint8_t *out) {
    enum { SAFE_PEAK = 1 << 14 };
    float values[RUN];
    int count = MIN(RUN, w->cols - col);
    const uint8_t *bytes = w->bytes + type_bytes(w->type, (int64_t)row * w->cols + col);
    value_types[w->type].decode(bytes, values, count);
    for (int i = 0; w->scales && i < count; i++)
        values[i] *= w->scales[row];
    float peak = peak_of(values, count);
    if (!isfinite(peak))
        return NOT_FINITE;
    if (type == w->type && !w->scales) {
        memcpy(out, bytes, (size_t)type_bytes(type, count));
        return 0;
    }
    value_types[type].encode(values, out, count);
    if (peak < SAFE_PEAK)
        return 0;
    value_types[type].decode(out, values, count);
    return isfinite(peak_of(values, count)) ? 0 : TOO_LARGE;
}

void recode_rows(const weight *w, int first, int rows, value_type type, uint8_t *out,
                 stop_test stop, error *err) {
    if (!failed(err) && stop.should_stop && stop.should_stop(stop.context))
        fail_as(err, PUMICE_CANCELLED, "cancelled");
    if (failed(err))
        return;
    int faults = 0;
#pragma omp parallel for schedule(dynamic, 8) reduction(| : faults) if (rows > 8)
    for (int i = 0; i < rows; i++)
        for (int64_t col = 0; col < w->cols; col += RUN)
            faults |= recode_run(w, first + i, (int)col, type,
                                 out + type_bytes(type, (int64_t)i * w->cols + col));
    if (faults & NOT_FINITE)
        fail(err, "tensor %s holds NaN or infinity; the file is damaged", w->stored_name);
    else if (faults)
        fail(err, "tensor %s holds values that are too large for %s", w->stored_name,
             value_types[type].name);
    if (w->is_mapped) {
        int64_t row_bytes = type_bytes(w->type, w->cols);
        file_give_back(w->bytes + first * row_bytes, rows * row_bytes);
    }
}
