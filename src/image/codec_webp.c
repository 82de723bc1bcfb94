#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <webp/encode.h>
#include <webp/mux.h>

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

void codec_write_webp(const pumice_picture *picture, const char *parameters, FILE *stream,
                      error *err) {
    uint8_t *bytes = NULL;
    size_t size = WebPEncodeRGB(picture->pixels, picture->width, picture->height,
                                picture->width * 3, CODEC_LOSSY_QUALITY, &bytes);
    WebPData file = {bytes, size};
    if (size == 0) {
        fail(err, "libwebp could not encode %dx%d pixels", picture->width, picture->height);
    } else if (parameters) {
        WebPData image = file;
        file = with_exif_comment(&image, parameters, err);
        WebPDataClear(&image);
    }
    if (!failed(err) && fwrite(file.bytes, 1, file.size, stream) != file.size)
        fail(err, "%s", strerror(errno));
    WebPDataClear(&file);
}
