"""Pictures as people have them. A black mask shows exactly what was read."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from oracles.pictures import scene
from programs import BUILD, read_picture, run

RGB, RGBA = Image.fromarray(scene(48, 32)), Image.fromarray(scene(48, 32, colours=4))
ORIENTATION = 0x0112


@pytest.fixture
def read(small_files, tmp_path):
    """Returns the pixels, or the message."""
    Image.new("L", (1, 1)).save(tmp_path / "mask.png")

    def through_pumice(content, name="in.png"):
        (tmp_path / name).write_bytes(content)
        output = tmp_path / "out.png"
        output.unlink(missing_ok=True)
        flags = ["-i", tmp_path / name, "--mask", tmp_path / "mask.png", "--steps", 1, "-o", output]
        files = small_files("z-image-turbo").flags()
        result = run(BUILD / "pumice", "image", *files, *flags, "--backend", "cpu", timeout=30)
        assert result.returncode == (0 if output.exists() else 1), result.stderr
        return read_picture(output) if output.exists() else result.stderr.splitlines()[-1]

    return through_pumice


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def as_seen(content):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGBA")
    white = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(white, image).convert("RGB"))


def png(width, height, depth, colour_type, rows, interlaced=False):
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")
    )


def interlaced_png():
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    parts = [np.asarray(RGB)[y::down, x::across] for y, x, down, across in passes]
    return png(48, 32, 8, 2, [row.tobytes() for part in parts for row in part], interlaced=True)


FILES = {
    "png": encoded(RGB, "PNG"),
    "png-alpha": encoded(RGBA, "PNG"),
    "png-grey": encoded(RGB.convert("L"), "PNG"),
    "png-grey-alpha": encoded(RGBA.convert("LA"), "PNG"),
    "png-1-bit": encoded(RGB.convert("1"), "PNG"),
    "png-palette": encoded(RGB.quantize(200), "PNG"),
    "png-4-bit-palette-with-a-clear-colour": encoded(RGB.quantize(16), "PNG", transparency=3),
    "png-interlaced": interlaced_png(),
    "png-animated": encoded(RGB, "PNG", save_all=True, append_images=[RGB.rotate(180)]),
    "jpeg": encoded(RGB, "JPEG"),
    "jpeg-progressive": encoded(RGB, "JPEG", progressive=True),
    "jpeg-grey": encoded(RGB.convert("L"), "JPEG"),
    "jpeg-cmyk": encoded(Image.frombytes("CMYK", RGBA.size, RGBA.tobytes()), "JPEG"),
    "jpeg-with-a-trailer": encoded(RGB, "JPEG") + b"a phone's video" * 9,
    "webp": encoded(RGB, "WEBP"),
    "webp-lossless-alpha": encoded(RGBA, "WEBP", lossless=True),
    "webp-animated": encoded(RGB, "WEBP", save_all=True, append_images=[RGB.rotate(180)]),
}


@pytest.mark.parametrize("name", FILES)
def test_is_read_as_pillow_reads_it(read, name):
    """Each is called .png, as downloads often are. Pillow rounds inks and alpha in its own way."""
    difference = np.abs(read(FILES[name]).astype(int) - as_seen(FILES[name]))
    assert difference.max() <= ("alpha" in name or "cmyk" in name)


@pytest.mark.parametrize(("colour_type", "channels"), [(0, 1), (2, 3)])
def test_16_bits_are_rounded(read, colour_type, channels):
    levels = np.random.default_rng(0).integers(0, 65536, (32, 48, channels))
    content = png(48, 32, 16, colour_type, [row.astype(">u2").tobytes() for row in levels])
    assert np.array_equal(read(content), np.broadcast_to(np.round(levels / 257), (32, 48, 3)))


@pytest.mark.parametrize(
    ("kind", "turn"), [*(("JPEG", i) for i in range(10)), ("PNG", 6), ("WEBP", 8)]
)
def test_is_turned_upright(read, kind, turn):
    exif = Image.Exif()
    exif[ORIENTATION] = turn
    content = encoded(RGB, kind, exif=exif)
    assert np.array_equal(read(content, "写真 é.JPG"), as_seen(content))


def resized_jpeg(side):
    content = bytearray(FILES["jpeg"])
    struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, side, side)
    return bytes(content)


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :]


BAD = {
    "the file is empty": b"",
    "it is not a PNG, JPEG or WebP picture": b"<!DOCTYPE html>",
    "it is a GIF file; convert it": encoded(RGB, "GIF"),
    "it is a TIFF file; convert it": encoded(RGB, "TIFF"),
    "the PNG is damaged: the file ends too early": FILES["png"][:-200],
    "the PNG is damaged": flipped(FILES["png"], 900),
    "the JPEG is damaged: Premature end": FILES["jpeg"][:-200],
    "the JPEG is damaged": FILES["jpeg-progressive"][:-100],
    "the WebP is damaged": FILES["webp"][:-100],
    "a picture of 100000x100000 is outside the limits": png(100000, 100000, 8, 2, []),
    "a picture of 2000000000x1 is outside the limits": png(2000000000, 1, 8, 2, []),
    "a picture of 60000x60000 is outside the limits": resized_jpeg(60000),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_picture_is_named(read, message):
    assert f"in.png: {message}" in read(BAD[message])
