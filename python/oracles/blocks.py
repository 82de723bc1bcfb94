"""Seeded random blocks of quantised types. Like containers.py, it needs only NumPy and gguf."""

import zlib

import gguf
import numpy as np

# Where a block's f16 scale is, and whether a second follows it for the minima.
F16_SCALES = {
    "Q8_0": (0, False),
    "Q2_K": (80, True),
    "Q3_K": (108, False),
    "Q4_K": (0, True),
    "Q5_K": (0, True),
    "Q6_K": (208, False),
    "IQ4_NL": (0, False),
    "IQ4_XS": (0, False),
    "IQ1_S": (0, False),
    "IQ2_XXS": (0, False),
    "IQ2_XS": (0, False),
    "IQ2_S": (0, False),
    "IQ3_XXS": (0, False),
    "IQ3_S": (0, False),
}
FP4_RMS = 2.93  # of the sixteen codes


def generator(label: str) -> np.random.RandomState:
    """NumPy's frozen generator, whose stream is the same in every version."""
    return np.random.RandomState(zlib.crc32(label.encode()))


def centre_groups(type_name: str, blocks: np.ndarray) -> None:
    """Gives each group's minimum the code of its scale, so that its own mean is near zero."""
    if type_name != "Q2_K":
        blocks[:, 8:12] = blocks[:, 4:8]
    pairs = blocks[:, :16] if type_name == "Q2_K" else blocks[:, 12:16]
    pairs[:] = (pairs & 15) * 17


def random_blocks(
    type_name: str,
    deviations: np.ndarray,
    label: str,
    sample: int | None = None,
    has_centred_groups: bool = False,
) -> np.ndarray:
    """A block of random codes for each deviation, centred on zero.

    The size of the codes is measured on the first `sample` blocks, or on all.
    """
    kind = gguf.GGMLQuantizationType[type_name]
    size = gguf.GGML_QUANT_SIZES[kind][1]
    blocks = generator(label).randint(0, 256, (len(deviations), size), dtype=np.uint8)
    if type_name == "MXFP4":
        blocks[:, 0] = 127 + np.round(np.log2(deviations / FP4_RMS))
        return blocks
    if type_name == "NVFP4":
        blocks[:, :4] = gguf.quants.NVFP4.fp32_to_ue4m3(deviations / FP4_RMS)[:, None]
        return blocks
    offset, has_minima = F16_SCALES[type_name]
    if has_minima and has_centred_groups:
        centre_groups(type_name, blocks)
    scales = blocks[:, offset : offset + 2 + 2 * has_minima].view(np.float16)

    def decoded(*factors: float | np.ndarray) -> np.ndarray:
        for column in range(scales.shape[1]):
            scales[:, column] = factors[column]
        return gguf.dequantize(blocks[:sample], kind)

    ratio = -decoded(1, 0).mean() / decoded(0, 1).mean() if has_minima else 0.0
    scale = deviations / decoded(1, ratio).std()
    decoded(scale, scale * ratio)
    return blocks
