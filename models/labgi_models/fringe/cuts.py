"""Branch cuts. Where a fringe ends, unwrapping must tear somewhere: make the tear as short as it can be."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.graph import MCP_Geometric
from skimage.measure import block_reduce

Mask = NDArray[np.bool_]
GRID_CELLS = 40_000  # cuts are sought on a grid of about this many cells
MOST_CUTS = 100


def without_cuts(residues: NDArray[np.float32], usable: Mask) -> tuple[Mask, bool]:
    """`usable` less its residues and the cuts that balance them, and whether any cut was needed."""
    usable = usable & ~ndimage.maximum_filter(residues != 0, 5)
    cell = math.ceil(math.sqrt(usable.size / GRID_CELLS))
    charges = np.pad(block_reduce(residues, cell), 1)
    blank = np.pad(block_reduce(~usable, cell, np.any), 1, constant_values=True)
    for cuts in range(MOST_CUTS):
        holes, _ = ndimage.label(blank, np.ones((3, 3)))  # hole 1 is the outside, which takes any charge
        net = np.bincount(holes.ravel(), charges.ravel())
        net[:2] = 0
        if not net.any():
            if not cuts:
                return usable, False
            break
        # Join one charged hole to the nearest of the other sign, or to the outside.
        start = np.unravel_index(np.argmax(net[holes] != 0), holes.shape)
        partners = np.flatnonzero(net * net[holes[start]] < 0)
        ends = [np.unravel_index(np.argmax(holes == hole), holes.shape) for hole in (1, *partners)]
        paths = MCP_Geometric(np.where(blank, 1e-3, 1.0))
        costs, _ = paths.find_costs([start], ends, find_all_ends=False)
        blank[tuple(np.transpose(paths.traceback(min(ends, key=lambda end: costs[end]))))] = True
    removed = blank[1:-1, 1:-1].repeat(cell, 0).repeat(cell, 1)
    return usable & ~removed[: usable.shape[0], : usable.shape[1]], True
