// A PNG is written in strips of rows, each compressed by itself into a chunk of its own. Through
// libpng, a picture would take a tenth as long to write as a fast GPU takes to draw it.
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/memory.h"
#include "image/codec.h"
#include "image/codec_deflate.h"

enum { STRIP_BYTES = 1 << 17, MOST_THREADS = 8, CHUNK_HEAD = 8, FILTER_UP = 2 };

typedef struct {
    const uint8_t *pixels;
    size_t row_bytes, height;
    size_t strip_rows;
} raster;

typedef struct {
    size_t size, filtered_size;
    uint32_t checksum; // Adler's, of the filtered rows
} strip;

static uint8_t *put_bytes(uint8_t *to, const void *bytes, size_t size) {
    memcpy(to, bytes, size);
    return to + size;
}

static uint8_t *put_number(uint8_t *to, uint32_t value) {
    return put_bytes(to, (uint8_t[]){value >> 24, value >> 16, value >> 8, value}, 4);
}

// Its data lies between CHUNK_HEAD and `end` already.
static uint8_t *finish_chunk(uint8_t *chunk, const char *type, uint8_t *end) {
    uint32_t size = (uint32_t)(end - chunk - CHUNK_HEAD);
    put_bytes(put_number(chunk, size), type, 4);
    return put_number(end, (uint32_t)crc32(0, chunk + 4, size + 4));
}

static bool is_ascii(const char *text) {
    for (; *text; text++)
        if ((unsigned char)*text >= 0x80)
            return false;
    return true;
}

static uint8_t *put_opening(uint8_t *to, const picture *p, const char *parameters) {
    enum { RGB = 2, RGBA = 6 };
    to = put_bytes(to, "\x89PNG\r\n\x1A\n", 8);
    uint8_t *end = put_number(put_number(to + CHUNK_HEAD, (uint32_t)p->width), (uint32_t)p->height);
    to = finish_chunk(to, "IHDR", put_bytes(end, (uint8_t[5]){8, p->alpha ? RGBA : RGB}, 5));
    if (!parameters)
        return to;
    // tEXt is Latin-1, so readers would garble any other UTF-8 in it. iTXt has four more fields.
    static const char label[] = "parameters\0\0\0\0";
    bool is_plain = is_ascii(parameters);
    end = put_bytes(to + CHUNK_HEAD, label, sizeof label - (is_plain ? 4 : 0));
    return finish_chunk(to, is_plain ? "tEXt" : "iTXt",
                        put_bytes(end, parameters, strlen(parameters)));
}

static void subtract(uint8_t *restrict to, const uint8_t *row, const uint8_t *above, size_t size) {
    for (size_t i = 0; i < size; i++)
        to[i] = row[i] - above[i];
}

static strip put_strip(const raster *r, size_t top, uint8_t *filtered, uint8_t *chunk) {
    size_t bottom = MIN(top + r->strip_rows, r->height), size = 0;
    for (size_t y = top; y < bottom; y++, size += r->row_bytes) {
        const uint8_t *row = r->pixels + y * r->row_bytes;
        filtered[size++] = FILTER_UP;
        if (y)
            subtract(filtered + size, row, row - r->row_bytes, r->row_bytes);
        else
            memcpy(filtered + size, row, r->row_bytes);
    }
    uint8_t *end = put_bytes(chunk + CHUNK_HEAD, "\x78\x01", top ? 0 : 2); // zlib's header
    end = finish_chunk(chunk, "IDAT", deflate_literals(filtered, size, bottom == r->height, end));
    return (strip){(size_t)(end - chunk), size, (uint32_t)adler32_z(1, filtered, size)};
}

// Each strip is in a slot of its own, and moves down to the one before.
static uint8_t *join_strips(uint8_t *slots, size_t slot_bytes, const strip *strips, size_t count) {
    uint8_t *to = slots;
    uLong checksum = 1;
    for (size_t i = 0; i < count; to += strips[i++].size) {
        memmove(to, slots + i * slot_bytes, strips[i].size);
        checksum = adler32_combine(checksum, strips[i].checksum, (z_off_t)strips[i].filtered_size);
    }
    to = finish_chunk(to, "IDAT", put_number(to + CHUNK_HEAD, (uint32_t)checksum));
    return finish_chunk(to, "IEND", to + CHUNK_HEAD);
}

uint8_t *codec_write_png(const picture *p, int quality, const char *parameters, size_t *size,
                         error *err) {
    (void)quality;
    uint8_t *rgba = p->alpha ? codec_interleaved(p, err) : NULL;
    raster r = {rgba ? rgba : p->pixels, (size_t)p->width * (rgba ? 4 : 3), (size_t)p->height, 0};
    r.strip_rows = MIN(STRIP_BYTES / r.row_bytes + 1, r.height);
    size_t count = (r.height + r.strip_rows - 1) / r.strip_rows;
    size_t strip_bytes = r.strip_rows * (r.row_bytes + 1);
    size_t slot_bytes = deflate_bound(strip_bytes) + 16;
    int threads = (int)MIN(count / 2 + 1, (size_t)MIN(omp_get_max_threads(), MOST_THREADS));

    strip *strips = NEW(strip, count, err);
    uint8_t *filtered = allocate((size_t)threads, strip_bytes, err);
    // Not zeroed, as most of it is never touched.
    uint8_t *bytes = malloc(count * slot_bytes + (parameters ? strlen(parameters) : 0) + 128);
    if (!bytes)
        fail_as(err, PUMICE_OUT_OF_MEMORY, "out of memory");
    if (bytes && !failed(err)) {
        uint8_t *slots = put_opening(bytes, p, parameters);
#pragma omp parallel for schedule(dynamic) num_threads(threads)
        for (size_t i = 0; i < count; i++)
            strips[i] = put_strip(&r, i * r.strip_rows,
                                  filtered + (size_t)omp_get_thread_num() * strip_bytes,
                                  slots + i * slot_bytes);
        *size = (size_t)(join_strips(slots, slot_bytes, strips, count) - bytes);
        uint8_t *shrunk = realloc(bytes, *size);
        bytes = shrunk ? shrunk : bytes;
    }
    free(filtered);
    free(strips);
    free(rgba);
    return bytes;
}
