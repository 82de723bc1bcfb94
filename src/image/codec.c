#include "image/codec.h"

#include <string.h>
#include <strings.h>

#include "base/file.h"

static picture_writer *writer_for(const char *path) {
    static const struct {
        const char *extension;
        picture_writer *write;
    } formats[] = {
        {".jpg", codec_write_jpeg},
        {".jpeg", codec_write_jpeg},
        {".jpe", codec_write_jpeg},
        {".webp", codec_write_webp},
    };
    const char *extension = strrchr(path_base_name(path), '.');
    for (size_t i = 0; extension && i < COUNT(formats); i++)
        if (strcasecmp(extension, formats[i].extension) == 0)
            return formats[i].write;
    return codec_write_png;
}

void pumice_picture_save(const pumice_picture *picture, const char *path, const char *parameters,
                         error *err) {
    if (failed(err))
        return;
    if (!picture || !picture->pixels || picture->width < 1 || picture->height < 1) {
        fail(err, "cannot write %s: the picture is empty", path);
        return;
    }
    new_file file = file_create(path, err);
    if (!failed(err)) {
        writer_for(path)(picture, parameters, file.stream, err);
        error_prefix(err, "cannot write %s", path);
    }
    file_finish(&file, err);
}
