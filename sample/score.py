"""How close drawn pictures are to their targets."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from sample.data import SIDE, Pixels


def psnr(pictures: Pixels, targets: Pixels) -> NDArray[np.float64]:
    errors = np.square(pictures.astype(np.float64) - targets).mean(axis=(1, 2, 3))
    return np.asarray(10 * np.log10(255**2 / errors))


def nearest(pictures: Pixels, targets: Pixels) -> NDArray[np.intp]:
    """The index of the target with the least squared error, for each picture."""
    drawn = pictures.reshape(len(pictures), -1).astype(np.float64)
    wanted = targets.reshape(len(targets), -1).astype(np.float64)
    distances = np.einsum("ij,ij->i", wanted, wanted) - 2 * drawn @ wanted.T
    return np.asarray(distances.argmin(axis=1))


def contact_sheet(pictures: Pixels, columns: int = 12) -> Image.Image:
    sheet = Image.new("RGB", (columns * SIDE, -(-len(pictures) // columns) * SIDE))
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        sheet.paste(Image.fromarray(picture), (column * SIDE, row * SIDE))
    return sheet
