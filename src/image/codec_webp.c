#include <stdlib.h>
#include <string.h>
#include <webp/demux.h>
#include <webp/encode.h>
#include <webp/mux.h>

#include "base/memory.h"
#include "image/codec.h"

static WebPData with_exif_comment(const WebPData *image, const char *text, error *err) {
    WebPData exif = {0}, file = {0};
    exif.bytes = codec_exif_comment(text, &exif.size, err);
    if (failed(err))
        return file;
    WebPMux *mux = WebPMuxCreate(image, false);
    if (!mux || WebPMuxSetChunk(mux, "EXIF", &exif, false) != WEBP_MUX_OK ||
        WebPMuxAssemble(mux, &file) != WEBP_MUX_OK)
        fail(err, "libwebp could not add the parameters");
    WebPMuxDelete(mux);
    free((void *)exif.bytes);
    return file;
}

uint8_t *codec_write_webp(const picture *p, int quality, const char *parameters, size_t *size,
                          error *err) {
    uint8_t *bytes = NULL, *rgba = p->alpha ? codec_interleaved(p, err) : NULL;
    if (failed(err))
        return NULL;
    size_t count =
        rgba ? WebPEncodeRGBA(rgba, p->width, p->height, p->width * 4, (float)quality, &bytes)
             : WebPEncodeRGB(p->pixels, p->width, p->height, p->width * 3, (float)quality, &bytes);
    free(rgba);
    WebPData file = {bytes, count};
    if (count == 0) {
        fail(err, "libwebp could not encode %dx%d pixels", p->width, p->height);
    } else if (parameters) {
        WebPData image = file;
        file = with_exif_comment(&image, parameters, err);
        WebPDataClear(&image);
    }
    uint8_t *copy = NEW(uint8_t, *size = file.size, err); // libwebp has its own allocator
    if (copy && file.bytes)
        memcpy(copy, file.bytes, file.size);
    WebPDataClear(&file);
    return copy;
}

// This decoder takes still pictures too; of an animation it gives the first frame.
void codec_read_webp(mapped_file file, decoded *out, error *err) {
    const WebPData data = {file.bytes, file.size};
    int width, height, time;
    if (WebPGetInfo(file.bytes, file.size, &width, &height))
        codec_make_room(out, width, height, true, err);
    WebPAnimDecoder *decoder = out->stored.pixels ? WebPAnimDecoderNew(&data, NULL) : NULL;
    WebPAnimInfo info;
    uint8_t *rgba;
    if (!decoder || !WebPAnimDecoderGetInfo(decoder, &info) || (int)info.canvas_width != width ||
        (int)info.canvas_height != height || !WebPAnimDecoderGetNext(decoder, &rgba, &time)) {
        fail(err, "the WebP is damaged, or ends too early");
    } else {
        codec_separate(rgba, &out->stored);
        WebPChunkIterator exif;
        if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder), "EXIF", 1, &exif))
            codec_read_exif(exif.chunk.bytes, exif.chunk.size, out, err);
        WebPDemuxReleaseChunkIterator(&exif);
    }
    WebPAnimDecoderDelete(decoder);
}
