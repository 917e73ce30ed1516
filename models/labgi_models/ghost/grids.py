"""The grid on which a method works."""

import math

from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.measurement import DenseMeasurement, Shape, grid_within
from labgi_models.ghost.systems import DIRECT_LIMIT, MAX_VALUES

# Pixels for each shot, which is more than they can fill, and the fewest pixels.
NETWORK_GRID, SOLVER_GRID = (8, 64**2), (32, 128**2)


def working_grid(data: DenseMeasurement | Coefficients, density: tuple[int, int]) -> Shape:
    """One no finer than the shots can fill or than memory can hold, but that resolves a basis."""
    wanted = max(density[1], density[0] * len(data))
    if isinstance(data, DenseMeasurement):
        return grid_within(data.shape, min(wanted, max(DIRECT_LIMIT, MAX_VALUES // len(data))))
    is_raster = data.basis.kind == "raster"
    finest = math.inf if is_raster else 1.5 * float((data.basis.half_periods.max(1) / data.shape).max())
    wanted = int(min(data.pixels, max(wanted, data.pixels * finest**2)))
    return data.shape if 2 * wanted > data.pixels else grid_within(data.shape, wanted)
