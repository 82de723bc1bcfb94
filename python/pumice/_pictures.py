"""Between Pillow's images and the library's."""

import io
from typing import Any

from PIL import Image, ImageOps

from ._native import Call, PathName, ffi, lib, text

Picture = Image.Image | PathName

_PNG_MODES = {"1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I;16B"}

_libc: Any = type(ffi)()
_libc.cdef("void free(void *);")
_free = _libc.dlopen(None).free


def _owned(picture: Any) -> Any:
    return ffi.gc(picture, lambda pointer: lib.pumice_pictures_free(pointer, 1))


def to_native(picture: Picture) -> Any:
    """An image goes by way of a PNG, so that its mode is read exactly as a file's would be."""
    call = Call()
    if not isinstance(picture, Image.Image):
        return _owned(call.run(lib.pumice_picture_load, call.string(picture, "a path"), ffi.NULL))
    upright = ImageOps.exif_transpose(picture)
    file = io.BytesIO()
    (upright if upright.mode in _PNG_MODES else upright.convert("RGBA")).save(
        file, "png", compress_level=0, icc_profile=None
    )
    return _owned(call.run(lib.pumice_picture_decode, file.getvalue(), file.tell(), 0, ffi.NULL))


def to_pillow(picture: Any) -> Image.Image:
    size, count = (picture.width, picture.height), picture.width * picture.height
    image = Image.frombytes("RGB", size, ffi.buffer(picture.pixels, 3 * count))
    if picture.alpha == picture.pixels + 3 * count:
        image.putalpha(Image.frombytes("L", size, ffi.buffer(picture.alpha, count)))
    return image


def load(path: PathName) -> Image.Image:
    """Reads a PNG, JPEG or WebP file, upright, with its settings in `info["parameters"]`."""
    call = Call()
    parameters = call.new("char **")
    picture = _owned(call.run(lib.pumice_picture_load, call.string(path, "path"), parameters))
    image = to_pillow(picture)
    if parameters[0]:
        image.info["parameters"] = text(parameters[0])
        _free(parameters[0])
    return image


def save(image: Image.Image, path: PathName) -> None:
    """Unlike Pillow's `save`, embeds `info["parameters"]`, and writes all of a file or nothing."""
    call = Call()
    parameters = image.info.get("parameters")
    call.run(
        lib.pumice_picture_save,
        to_native(image),
        call.string(path, "path"),
        call.string(parameters, "parameters") if parameters else ffi.NULL,
    )
