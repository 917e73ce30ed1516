"""From patterns of grey cells to mirrors that are on or off."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

DITHER_SIDE = (
    16  # mirrors along the least tile of thresholds, which gives each of the 256 levels its own count
)


def dithered(levels: NDArray[np.uint8], macro_pixel: int) -> NDArray[np.bool_]:
    """The mirrors (..., h·m, w·m) that show patterns (..., h, w) in cells of m × m, by ordered dithering.

    A cell of level L has the fraction L/255 of its mirrors on, to within one mirror, spread evenly. Small
    cells round up and down in turn, so that their neighbourhood has the right grey.
    """
    cells = levels.repeat(macro_pixel, -1).repeat(macro_pixel, -2)
    return cells > _thresholds(macro_pixel, *cells.shape[-2:])


@cache
def _thresholds(macro_pixel: int, rows: int, columns: int) -> NDArray[np.uint8]:
    cells = -(-DITHER_SIDE // macro_pixel)
    within, between = _bayer_ranks(macro_pixel), _bayer_ranks(cells)
    ranks = np.tile(within, (cells, cells)) * cells**2 + between.repeat(macro_pixel, 0).repeat(macro_pixel, 1)
    tile = ((ranks + 0.5) * 255 / ranks.size).astype(np.uint8)
    return np.tile(tile, (-(-rows // len(tile)), -(-columns // len(tile))))[:rows, :columns]


def _bayer_ranks(side: int) -> NDArray[np.int64]:
    """The order in which a square's mirrors come on, each far from those before it."""
    matrix = np.zeros((1, 1), np.int64)
    while len(matrix) < side:
        matrix = np.block([[4 * matrix, 4 * matrix + 2], [4 * matrix + 3, 4 * matrix + 1]])
    return matrix[:side, :side].ravel().argsort().argsort().reshape(side, side)
