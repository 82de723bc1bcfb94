"""Seeded pictures to edit."""

import numpy as np

from .blocks import generator


def scene(width: int, height: int, seed: int = 0, colours: int = 3) -> np.ndarray:
    """[height, width, colours] bytes: waves with a little grain."""
    source = generator(f"scene {seed}")
    y, x = np.mgrid[:height, :width, :1][:2]
    across, down, phase = source.uniform(-0.3, 0.3, (3, colours))
    waves = 100 * np.sin(x * across + y * down + 10 * phase)
    return (128 + waves + source.uniform(-20, 20, waves.shape)).astype(np.uint8)


def half_mask(width: int, height: int) -> np.ndarray:
    """Black in the first 16 columns, and white in the rest."""
    return np.tile(np.uint8(255) * (np.arange(width) >= 16), (height, 1))
