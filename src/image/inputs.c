#include "image/inputs.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "image/names.h"

// A model without alpha must not see the colours that transparency hides.
static picture visible_part(const picture *given, int colours, error *err) {
    picture p = picture_view(given);
    return colours == 3 ? picture_over_white(&p, err) : picture_copy(&p, err);
}

picture prepared_reference(const diffusion_family *family, const picture *given, int index,
                           int colours, reference_options options, error *err) {
    picture p = visible_part(given, colours, err);
    if (!failed(err))
        picture_replace(&p, family->prepare_reference(&p, options, err));
    error_prefix(err, "reference %d, of %dx%d", index + 1, given->width, given->height);
    if (!failed(err) && (p.width != given->width || p.height != given->height))
        log_info("reference %d: %dx%d becomes %dx%d for %s", index + 1, given->width, given->height,
                 p.width, p.height, family->name);
    return p;
}

picture fitted_start(const picture *given, int width, int height, int colours, error *err) {
    picture p = visible_part(given, colours, err);
    picture_replace(&p, picture_covering(&p, width, height, FILTER_LANCZOS, err));
    return p;
}

static bool has_clear_pixel(const picture *p) {
    for (size_t i = 0; p->alpha && i < (size_t)p->width * (size_t)p->height; i++)
        if (p->alpha[i] < 128)
            return true;
    return false;
}

// A mask is drawn in white, or rubbed out of the picture; in white on nothing, it is still white.
static bool is_rubbed_out(const picture *mask) {
    size_t count = (size_t)mask->width * (size_t)mask->height;
    bool has_opaque = false, has_other = false;
    if (!has_clear_pixel(mask))
        return false;
    for (size_t i = 0; i < count; i++) {
        const uint8_t *rgb = mask->pixels + 3 * i;
        has_opaque |= mask->alpha[i] >= 128;
        has_other |= mask->alpha[i] >= 128 && MIN(MIN(rgb[0], rgb[1]), rgb[2]) < 224;
    }
    return has_other || !has_opaque;
}

bool *repainted_pixels(const picture *mask, int width, int height, error *err) {
    picture whole = picture_view(mask);
    picture fitted = picture_covering(&whole, width, height, FILTER_NEAREST, err);
    size_t count = (size_t)width * (size_t)height;
    bool *is_repainted = NEW(bool, count, err);
    bool by_alpha = is_rubbed_out(&whole);
    for (size_t i = 0; is_repainted && i < count; i++) {
        const uint8_t *rgb = fitted.pixels + 3 * i;
        bool is_clear = fitted.alpha && fitted.alpha[i] < 128;
        bool is_white = 299 * rgb[0] + 587 * rgb[1] + 114 * rgb[2] >= 1000 * 128;
        is_repainted[i] = by_alpha ? is_clear : is_white && !is_clear;
    }
    picture_free(&fitted);
    return is_repainted;
}

bool *repainted_cells(const picture *mask, latent_shape shape, int cell_pixels, error *err) {
    int width = shape.width * cell_pixels, height = shape.height * cell_pixels;
    bool *pixels = repainted_pixels(mask, width, height, err);
    bool *cells = NEW(bool, (size_t)shape.width *(size_t)shape.height, err);
    for (int y = 0; cells && y < height; y++)
        for (int x = 0; x < width; x++)
            cells[(size_t)(y / cell_pixels) * shape.width + x / cell_pixels] |=
                pixels[(size_t)y * width + x];
    free(pixels);
    return cells;
}

void restore_kept(picture *drawn, const picture *start, const picture *mask, error *err) {
    picture kept = fitted_start(start, drawn->width, drawn->height, drawn->alpha ? 4 : 3, err);
    bool *is_repainted = repainted_pixels(mask, drawn->width, drawn->height, err);
    for (size_t i = 0; is_repainted && i < (size_t)drawn->width * (size_t)drawn->height; i++) {
        if (is_repainted[i])
            continue;
        memcpy(drawn->pixels + 3 * i, kept.pixels + 3 * i, 3);
        if (drawn->alpha)
            drawn->alpha[i] = kept.alpha ? kept.alpha[i] : 255;
    }
    free(is_repainted);
    picture_free(&kept);
}

// A1111's names. When a picture grows, antialiasing changes nothing.
static const upscaler upscalers[] = {
    {"Latent", true, FILTER_BILINEAR},
    {"Latent (nearest)", true, FILTER_NEAREST},
    {"Latent (nearest-exact)", true, FILTER_NEAREST},
    {"Latent (antialiased)", true, FILTER_BILINEAR},
    {"Latent (bicubic)", true, FILTER_BICUBIC},
    {"Latent (bicubic antialiased)", true, FILTER_BICUBIC},
    {"Lanczos", false, FILTER_LANCZOS},
    {"Nearest", false, FILTER_NEAREST},
};

const char *pumice_upscaler_name(size_t index) {
    return index < COUNT(upscalers) ? upscalers[index].name : NULL;
}

static const name_table names = {
    .kind = "upscaler",
    .name = pumice_upscaler_name,
    .lacking = (const char *const[]){"Model", NULL},
    .why_lacking = "needs an upscaling network, and pumice runs none",
};

const char *upscaler_name(const char *name, error *err) {
    int index = name_find(&names, name, err);
    return index < 0 ? NULL : upscalers[index].name;
}

const upscaler *upscaler_named(const char *name) {
    int index = name_find(&names, name, &(error){0});
    return &upscalers[MAX(index, 0)];
}
