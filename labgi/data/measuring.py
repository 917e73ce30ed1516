"""Measurements on an image: along a line, and within a rectangle."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from labgi.data.calibration import as_region
from labgi.data.errors import LabgiError, whole_number

_SAMPLES_A_PIXEL = 4
_LEAST_PROMINENCE = 0.15  # of the profile's range; a shallower dip does not part two peaks
_LEAST_HEIGHT = 0.3  # likewise; a lower peak is taken for noise


@dataclass(frozen=True, eq=False)
class Profile:
    """An image's values along a line. Lengths are in `unit`, and a figure that the line does not show is NaN.

    Attributes:
        distance: (N,), from the line's start.
        values: (N,), in the image's unit.
        unit: "µm" where the pixel size is known, and otherwise "px".
        width: The full width at half maximum; of several bars, the median.
        edge: The distance over which an edge rises from 10 % to 90 %; of several edges, the median.
        period: The mean distance from one peak to the next.
        visibility: (max − min) / (max + min), from the mean of the peaks and that of the dips between them.
    """

    distance: NDArray[np.float64]
    values: NDArray[np.float64]
    unit: str
    width: float = math.nan
    edge: float = math.nan
    period: float = math.nan
    visibility: float = math.nan


@dataclass(frozen=True)
class RegionStatistics:
    """Of the pixels in a rectangle that are not NaN. `area` is in `unit` squared."""

    mean: float
    std: float
    least: float
    greatest: float
    pixels: int
    area: float
    unit: str


def line_profile(
    image: ArrayLike,
    start: tuple[float, float],
    end: tuple[float, float],
    thickness: int = 1,
    pixel_size_um: float | None = None,
) -> Profile:
    """Measure bars, slits and edges along a line. Where both its ends are bright, the dips are measured.

    Args:
        image: (H, W). NaN means no data.
        start: The (row, column) of one end, where (0, 0) is the middle of the first pixel.
        end: Likewise.
        thickness: The pixels across the line that are averaged.
        pixel_size_um: The width of a pixel on the object.
    """
    pixels, (size, unit) = _plane(image), _size_and_unit(pixel_size_um)
    thickness = min(whole_number("The line's thickness", thickness, least=1), sum(pixels.shape))
    step = np.subtract(end, start, dtype=np.float64)
    if not 0 < (length := float(np.hypot(*step))) <= 4 * sum(pixels.shape):
        raise LabgiError(
            f"The line from {start} to {end} must have two different ends, on or near the image."
        )
    along = np.linspace(0, length, math.ceil(length * _SAMPLES_A_PIXEL) + 1)
    across = np.arange(thickness) - (thickness - 1) / 2
    down, right = step / length
    points = np.stack(
        [start[0] + down * along + right * across[:, None], start[1] + right * along - down * across[:, None]]
    )
    inside = ((points >= -0.5) & (points <= np.reshape(pixels.shape, (2, 1, 1)) - 0.5)).all(0)
    samples = scipy.ndimage.map_coordinates(pixels, points, np.float64, order=1, mode="nearest")
    values = np.ma.masked_array(samples, ~inside | ~np.isfinite(samples)).mean(0).filled(np.nan)
    known = np.isfinite(values)
    return Profile(along * size, values, unit, **_features(along[known] * size, values[known]))


def region_statistics(
    image: ArrayLike, region: tuple[int, int, int, int], pixel_size_um: float | None = None
) -> RegionStatistics:
    """The mean, the standard deviation and the extremes of (H, W) within (top, left, height, width)."""
    (size, unit), rectangle = _size_and_unit(pixel_size_um), as_region(region)
    assert rectangle is not None
    part = rectangle.of(_plane(image))
    known = part[np.isfinite(part)].astype(np.float64)
    mean, std, least, greatest = (
        float(f(known)) if known.size else math.nan for f in (np.mean, np.std, np.min, np.max)
    )
    return RegionStatistics(mean, std, least, greatest, known.size, known.size * size**2, unit)


def scale_bar(width_px: float, pixel_size_um: float | None) -> tuple[float, str]:
    """The length in pixels and the text of a round bar, at most a third of that width."""
    size, unit = _size_and_unit(pixel_size_um)
    longest = max(width_px / 3, 1) * size
    decade = 10.0 ** math.floor(math.log10(longest))
    length = max((step * decade for step in (2, 5) if step * decade <= longest), default=decade)
    return length / size, length_text(length, unit)


def length_text(length: float, unit: str) -> str:
    """To three figures, and from 1,000 µm in millimetres."""
    if unit == "µm" and length >= 999.5:
        length, unit = length / 1000, "mm"
    return f"{float(f'{length:.3g}'):g} {unit}"


def _plane(image: ArrayLike) -> NDArray[Any]:
    pixels = np.asarray(image)
    if pixels.ndim != 2 or not pixels.size or pixels.dtype.kind not in "buif":
        raise LabgiError(
            f"Measure one channel of real numbers, (H, W), and not {pixels.shape} of {pixels.dtype}."
        )
    return pixels


def _size_and_unit(pixel_size_um: float | None) -> tuple[float, str]:
    if pixel_size_um is not None and not 0 < pixel_size_um < math.inf:
        raise LabgiError(f"The pixel size must be above 0 µm, not {pixel_size_um}.")
    return (1.0, "px") if pixel_size_um is None else (pixel_size_um, "µm")


def _features(distance: NDArray[np.float64], values: NDArray[np.float64]) -> dict[str, float]:
    if len(values) < 3 or np.ptp(values) <= 1e-9 * np.abs(values).max():
        return {}
    level = (values - values.min()) / np.ptp(values)
    is_dip = min(level[0], level[-1]) > 0.5
    # The slight slope parts peaks of exactly one height, which would each count as fully prominent.
    upright = (1 - level if is_dip else level) + np.linspace(0, 1e-9, len(level))
    peaks = scipy.signal.find_peaks(upright, height=_LEAST_HEIGHT, prominence=_LEAST_PROMINENCE)[0]
    upright /= upright[peaks].mean() if len(peaks) else 1
    low, half, high = (_crossings(distance, upright, each) for each in (0.1, 0.5, 0.9))
    bars = half[int(upright[0] > 0.5) :]
    widths = bars[1::2] - bars[:-1:2]
    edges = []
    if len(low) and len(high):
        # Each edge is a crossing of 10 % next to one of 90 %.
        order = np.argsort(places := np.concatenate([low, high]))
        edges = np.diff(places[order])[np.diff(order >= len(low))].tolist()
    found = {name: float(np.median(each)) for name, each in (("width", widths), ("edge", edges)) if len(each)}
    if len(peaks) > 1:
        left, right = scipy.signal.peak_widths(upright, peaks, rel_height=0.5)[2:]
        centres = np.interp((left + right) / 2, np.arange(len(distance)), distance)
        between = [a + np.argmin(upright[a:b]) for a, b in pairwise(peaks)]
        # A correlation has no true zero, so its darkest point stands for it.
        light = values - min(0.0, values.min())
        top, bottom = light[peaks].mean(), light[between].mean()
        found |= {
            "period": float(np.diff(centres).mean()),
            "visibility": float(abs(top - bottom) / (top + bottom)),
        }
    return found


def _crossings(
    distance: NDArray[np.float64], values: NDArray[np.float64], level: float
) -> NDArray[np.float64]:
    at = np.flatnonzero(np.diff(values > level))
    part = (level - values[at]) / (values[at + 1] - values[at])
    return np.asarray(distance[at] + part * (distance[at + 1] - distance[at]))
