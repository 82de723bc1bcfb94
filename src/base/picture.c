#include "base/picture.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

static size_t pixel_count(const picture *p) {
    return (size_t)p->width * (size_t)p->height;
}

picture picture_create(int width, int height, bool has_alpha, error *err) {
    if (width < 1 || height < 1 || (int64_t)width * height > PUMICE_MAX_INPUT_PIXELS)
        fail(err, "a picture of %dx%d is outside the limits of 1 to %d pixels", width, height,
             PUMICE_MAX_INPUT_PIXELS);
    picture p = {.width = width, .height = height};
    p.pixels = NEW(uint8_t, (3 + has_alpha) * pixel_count(&p), err);
    if (!p.pixels)
        return (picture){0};
    p.alpha = has_alpha ? p.pixels + 3 * pixel_count(&p) : NULL;
    return p;
}

picture picture_view(const pumice_picture *given) {
    picture p = *given;
    p.alpha = p.alpha == p.pixels + 3 * pixel_count(&p) ? p.alpha : NULL;
    return p;
}

picture picture_copy(const picture *p, error *err) {
    return picture_window(p, 0, 0, p->width, p->height, err);
}

void picture_free(picture *p) {
    free(p->pixels);
    *p = (picture){0};
}

void picture_replace(picture *p, picture next) {
    picture_free(p);
    *p = next;
}

void pumice_pictures_free(pumice_picture *pictures, int count) {
    for (int i = 0; pictures && i < count; i++)
        picture_free(&pictures[i]);
    free(pictures);
}

static int mirrored(int place, int size) {
    int period = MAX(2 * (size - 1), 1);
    place = abs(place) % period;
    return place < size ? place : period - place;
}

picture picture_window(const picture *p, int left, int top, int width, int height, error *err) {
    picture cut = picture_create(width, height, p->alpha, err);
    for (int y = 0; y < cut.height; y++)
        for (int x = 0; x < cut.width; x++) {
            size_t to = (size_t)y * width + x;
            size_t from =
                (size_t)mirrored(top + y, p->height) * p->width + mirrored(left + x, p->width);
            memcpy(cut.pixels + 3 * to, p->pixels + 3 * from, 3);
            if (cut.alpha && p->alpha)
                cut.alpha[to] = p->alpha[from];
        }
    return cut;
}

picture picture_centre(const picture *p, int width, int height, error *err) {
    return picture_window(p, (p->width - width) / 2, (p->height - height) / 2, width, height, err);
}

picture picture_covering(const picture *p, int width, int height, resampling filter, error *err) {
    if (failed(err))
        return (picture){0};
    int64_t fitting_width = MAX((int64_t)p->height * width / height, 1);
    int64_t fitting_height = MAX((int64_t)p->width * height / width, 1);
    picture cut = picture_centre(p, (int)MIN(p->width, fitting_width),
                                 (int)MIN(p->height, fitting_height), err);
    picture_replace(&cut, picture_resized(&cut, width, height, filter, err));
    return cut;
}

// a b / 255, rounded.
static uint8_t share_of(int a, int b) {
    return (uint8_t)((a * b + 127) / 255);
}

picture picture_over_white(const picture *p, error *err) {
    picture flat = picture_create(p->width, p->height, false, err);
    for (size_t i = 0; i < 3 * pixel_count(&flat); i++)
        flat.pixels[i] = 255 - share_of(255 - p->pixels[i], p->alpha ? p->alpha[i / 3] : 255);
    return flat;
}

// Colours are mixed in proportion to their opacity, so that hidden ones do not bleed.
picture picture_resized(const picture *p, int width, int height, resampling filter, error *err) {
    if (width == p->width && height == p->height)
        return picture_copy(p, err);
    bool is_weighed = p->alpha && filter != FILTER_NEAREST;
    picture weighed = is_weighed ? picture_copy(p, err) : (picture){0};
    for (size_t i = 0; is_weighed && i < 3 * pixel_count(&weighed); i++)
        weighed.pixels[i] = share_of(p->pixels[i], p->alpha[i / 3]);

    picture resized = picture_create(width, height, p->alpha, err);
    resizing sizes = {p->width, p->height, width, height, filter};
    resample_bytes(sizes, 3, is_weighed ? weighed.pixels : p->pixels, resized.pixels, err);
    if (p->alpha)
        resample_bytes(sizes, 1, p->alpha, resized.alpha, err);
    picture_free(&weighed);
    if (failed(err))
        picture_free(&resized);
    for (size_t i = 0; is_weighed && resized.alpha && i < 3 * pixel_count(&resized); i++)
        if (resized.alpha[i / 3])
            resized.pixels[i] = (uint8_t)MIN(255 * resized.pixels[i] / resized.alpha[i / 3], 255);
    return resized;
}

void picture_to_values(const picture *p, int colours, float *values) {
    for (size_t i = 0; i < pixel_count(p); i++)
        for (int c = 0; c < colours; c++) {
            int level = c < 3 ? p->pixels[3 * i + c] : p->alpha ? p->alpha[i] : 255;
            *values++ = (float)level / 127.5F - 1;
        }
}

static uint8_t level_of(float value) {
    float level = (value + 1) * 127.5F + 0.5F;
    return (uint8_t)MIN(MAX(level, 0), 255);
}

void picture_from_values(picture *p, int colours, const float *values) {
    uint8_t *pixels = p->pixels, *alpha = p->alpha;
    size_t count = pixel_count(p);
#pragma omp parallel for if (count > MANY_VALUES)
    for (size_t i = 0; i < count; i++) {
        for (size_t c = 0; c < 3; c++)
            pixels[3 * i + c] = level_of(values[i * colours + c]);
        if (colours == 4)
            alpha[i] = level_of(values[i * colours + 3]);
    }
}
