#include "base/resample.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"

enum { FRACTION_BITS = 22 }; // of a weight that multiplies bytes

static double sinc(double x) {
    return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x);
}

static const double REACH[] = {[FILTER_BILINEAR] = 1, [FILTER_BICUBIC] = 2, [FILTER_LANCZOS] = 3};

static double response(resampling filter, double x) {
    if (x >= REACH[filter])
        return 0;
    if (filter == FILTER_BILINEAR)
        return 1 - x;
    if (filter == FILTER_BICUBIC)
        return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
    return sinc(x) * sinc(x / 3);
}

// One side's resizing, of lines whose values are `inner` apart.
typedef struct {
    size_t outer, inner;
    int from, to;
    resampling filter;
} axis;

// What one new value is made of.
typedef struct {
    int first, count;
    double *weights;
} blend;

static blend new_blend(axis a, error *err) {
    double most = 2 * ceil(REACH[a.filter] * MAX((double)a.from / a.to, 1)) + 1;
    return (blend){.weights = NEW(double, (size_t)most, err)};
}

static void aim(blend *b, axis a, int place) {
    double scale = (double)a.from / a.to, widening = MAX(scale, 1), sum = 0;
    double centre = (place + 0.5) * scale, reach = REACH[a.filter] * widening;
    if (a.filter == FILTER_NEAREST) {
        *b = (blend){(int)centre, 1, b->weights};
        b->weights[0] = 1;
        return;
    }
    b->first = MAX((int)(centre - reach + 0.5), 0);
    b->count = MIN((int)(centre + reach + 0.5), a.from) - b->first;
    for (int i = 0; i < b->count; i++)
        sum += b->weights[i] = response(a.filter, fabs(b->first + i + 0.5 - centre) / widening);
    for (int i = 0; i < b->count; i++)
        b->weights[i] /= sum;
}

static void resample_byte_axis(axis a, const uint8_t *from, uint8_t *to, error *err) {
    blend b = new_blend(a, err);
    for (int place = 0; b.weights && place < a.to; place++) {
        aim(&b, a, place);
        for (int i = 0; i < b.count; i++)
            b.weights[i] = round(ldexp(b.weights[i], FRACTION_BITS));
        for (size_t line = 0; line < a.outer; line++)
            for (size_t j = 0; j < a.inner; j++) {
                const uint8_t *source = from + (line * a.from + b.first) * a.inner + j;
                int64_t sum = 1 << (FRACTION_BITS - 1);
                for (int i = 0; i < b.count; i++)
                    sum += (int64_t)b.weights[i] * source[i * a.inner];
                to[(line * a.to + place) * a.inner + j] =
                    (uint8_t)MIN(MAX(sum, 0) >> FRACTION_BITS, 255);
            }
    }
    free(b.weights);
}

static void resample_real_axis(axis a, const float *from, float *to, error *err) {
    blend b = new_blend(a, err);
    for (int place = 0; b.weights && place < a.to; place++) {
        aim(&b, a, place);
        for (size_t line = 0; line < a.outer; line++)
            for (size_t j = 0; j < a.inner; j++) {
                const float *source = from + (line * a.from + b.first) * a.inner + j;
                double sum = 0;
                for (int i = 0; i < b.count; i++)
                    sum += b.weights[i] * source[i * a.inner];
                to[(line * a.to + place) * a.inner + j] = (float)sum;
            }
    }
    free(b.weights);
}

void resample_bytes(resizing r, int channels, const uint8_t *from, uint8_t *to, error *err) {
    size_t line = (size_t)r.width * (size_t)channels;
    uint8_t *between = NEW(uint8_t, line * (size_t)r.from_height, err);
    axis across = {(size_t)r.from_height, (size_t)channels, r.from_width, r.width, r.filter};
    if (between) {
        resample_byte_axis(across, from, between, err);
        resample_byte_axis((axis){1, line, r.from_height, r.height, r.filter}, between, to, err);
    }
    free(between);
}

void resample_planes(resizing r, int count, const float *from, float *to, error *err) {
    size_t lines = (size_t)count * (size_t)r.from_height;
    float *between = NEW(float, lines *(size_t)r.width, err);
    axis down = {(size_t)count, (size_t)r.width, r.from_height, r.height, r.filter};
    if (between) {
        resample_real_axis((axis){lines, 1, r.from_width, r.width, r.filter}, from, between, err);
        resample_real_axis(down, between, to, err);
    }
    free(between);
}
