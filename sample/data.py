"""The pictures that the sample model learns: each subject in each setting."""

import random
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

FONT = Path("/usr/share/fonts/truetype/noto/NotoColorEmoji.ttf")
NAMES = Path("/usr/share/unicode/cldr/common/annotations/en.xml")

SIDE = 128
FONT_SIZE = 109  # The only size of the font's bitmaps.
GLYPH_SIZE = (136, 128)
SUBJECT_SIZE = (110, 104)

# Animals, plants, food and drink: first and last code points.
SUBJECT_RANGES = (
    (0x1F32D, 0x1F37F),
    (0x1F400, 0x1F43F),
    (0x1F950, 0x1F96F),
    (0x1F980, 0x1F9AE),
    (0x1F9C0, 0x1F9CB),
    (0x1FAD0, 0x1FAD6),
)

# The colours at the top and the bottom of the background. A prompt may name no setting.
SETTINGS = {
    "": ((240, 236, 228), (222, 216, 204)),
    "at night": ((8, 10, 40), (40, 44, 104)),
    "in the snow": ((160, 196, 232), (250, 252, 255)),
    "at sunset": ((104, 52, 132), (255, 150, 64)),
    "in the forest": ((20, 72, 40), (104, 164, 76)),
    "in the desert": ((120, 190, 240), (232, 188, 108)),
    "in the sea": ((48, 184, 208), (8, 56, 132)),
}

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Scene:
    emoji: str
    subject: str
    setting: str

    @property
    def article(self) -> str:
        return "an" if self.subject[0] in "aeiou" else "a"

    @property
    def prompt(self) -> str:
        return f"{self.article} {self.subject} {self.setting}".strip()

    @property
    def held_out(self) -> bool:
        """Six subjects in ten are never shown to the transformer in one of the named settings."""
        chosen = 1 + int(10 * random.Random(ord(self.emoji)).random())
        return list(SETTINGS).index(self.setting) == chosen


def list_scenes(names: Path = NAMES) -> list[Scene]:
    spoken = {
        entry.attrib["cp"]: entry.text or ""
        for entry in ElementTree.parse(names).iterfind(".//annotation[@type='tts']")
    }
    emojis = [chr(code) for first, last in SUBJECT_RANGES for code in range(first, last + 1)]
    return [Scene(emoji, spoken[emoji], setting) for emoji in emojis for setting in SETTINGS]


def _background(setting: str) -> Image.Image:
    top, bottom = SETTINGS[setting]
    rows = np.linspace(top, bottom, SIDE).round().astype(np.uint8)
    return Image.fromarray(np.repeat(rows[:, None], SIDE, axis=1))


def _sprite(emoji: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    glyph = Image.new("RGBA", GLYPH_SIZE)
    ImageDraw.Draw(glyph).text((0, 0), emoji, font=font, embedded_color=True)
    if glyph.getbbox() is None:
        raise ValueError(f"the font has no picture for U+{ord(emoji):X}")
    return glyph.resize(SUBJECT_SIZE, Image.Resampling.LANCZOS)


def render(scenes: list[Scene], font_file: Path = FONT) -> Pixels:
    """Returns [scene, y, x, RGB]."""
    font = ImageFont.truetype(font_file, FONT_SIZE, layout_engine=ImageFont.Layout.BASIC)
    sprites = {emoji: _sprite(emoji, font) for emoji in {scene.emoji for scene in scenes}}
    corner = ((SIDE - SUBJECT_SIZE[0]) // 2, (SIDE - SUBJECT_SIZE[1]) // 2)
    pictures = []
    for scene in scenes:
        picture = _background(scene.setting)
        picture.paste(sprites[scene.emoji], corner, mask=sprites[scene.emoji])
        pictures.append(np.asarray(picture))
    return np.stack(pictures)
