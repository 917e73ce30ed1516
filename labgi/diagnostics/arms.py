"""Finds how the two arms of a two-camera bench relate, from the speckle that both see.

Each of a few lit pixels of the object camera flickers in step with one spot of the reference camera. Those
pairs of points give the mirror, rotation, scale and shift, however large, with no search.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labgi.data.registration import Registration
from labgi_models.optics.speckle_statistics import full_width

Points = NDArray[np.complex128]  # row + i·column from the frame's centre, so i turns anticlockwise on screen
_POINTS = 48  # lit pixels; every two of them propose a mapping, so the cost is their square
_AGREEING_POINTS = 8  # any two fit some mapping, but this many do not by chance
_REACH = 16  # of the correlation peak's picture, in reference pixels
_LARGEST_SIDE = 256  # larger frames are sampled more sparsely


@dataclass(frozen=True, slots=True, eq=False)
class Arms:
    registration: Registration
    height: float  # of the correlation peak; 1 where both arms see the same speckle
    width_px: float  # its FWHM on the reference camera; one grain where both are in focus
    peak: NDArray[np.float32]  # its picture


def measure_arms(reference: NDArray[Any], transmitted: NDArray[Any]) -> Arms | None:
    """From the two cameras' frames of the same shots. None where they show no common speckle."""
    step = math.ceil(max(reference.shape[1:]) / _LARGEST_SIDE)
    sampled = reference[:, ::step, ::step]
    lit = _lit_pixels(transmitted)
    if len(lit[0]) < _AGREEING_POINTS or len(reference) < 16:
        return None
    series = _standardised(transmitted[:, lit[0], lit[1]])
    maps = (series.T @ _standardised(sampled.reshape(len(sampled), -1))).reshape(-1, *sampled.shape[1:])
    found = _as_points(_peaks(ndimage.gaussian_filter(maps, 1.0, axes=(1, 2))) * step, reference.shape[1:])
    wanted = _as_points(np.array(lit), transmitted.shape[1:])

    plain, mirrored = _similarity(found, wanted, step), _similarity(found.conj(), wanted, step)
    # Points on one line fit both; a mirror is reported only where the data asks for it.
    mirror = bool(mirrored[2].sum() > 1.25 * plain[2].sum())
    factor, shift, agreed = mirrored if mirror else plain
    if agreed.sum() < max(_AGREEING_POINTS, len(agreed) / 4):
        return None
    back = (wanted[agreed] - shift) / factor
    peak = _mean_peak(maps[agreed], back.conj() if mirror else back, reference.shape[1:], step)
    halves = (
        peak[_REACH, _REACH:] + peak[_REACH, _REACH::-1] + peak[_REACH:, _REACH] + peak[_REACH::-1, _REACH]
    )
    registration = Registration(mirror, math.degrees(np.angle(factor)), abs(factor), (shift.real, shift.imag))
    return Arms(registration, float(peak[_REACH, _REACH]), full_width(halves) * step, peak)


def _lit_pixels(frames: NDArray[Any]) -> tuple[NDArray[np.intp], ...]:
    """Pixels behind the clear parts of the object, spread over all of them."""
    flicker = frames[:: max(1, len(frames) // 32)].std(0, dtype=np.float32)
    lit = np.flatnonzero(flicker > 0.4 * np.quantile(flicker, 0.998))
    chosen = np.random.default_rng(0).choice(lit, min(_POINTS, len(lit)), replace=False)
    return np.unravel_index(chosen, flicker.shape)


def _standardised(series: NDArray[Any]) -> NDArray[np.float32]:
    """Columns of zero mean and unit length. Differences between shots shed drift and a moving object."""
    changes = np.subtract(series[1:], series[:-1], dtype=np.float32)
    changes -= changes.mean(0)
    changes /= np.sqrt(np.einsum("np,np->p", changes, changes)) + np.float32(1e-12)
    return np.asarray(changes)


def _peaks(maps: NDArray[np.float32]) -> NDArray[np.float64]:
    """The row and column (2, K) of each map's maximum, refined by a parabola."""
    index = np.arange(len(maps))
    rows, columns = np.unravel_index(maps.reshape(len(maps), -1).argmax(1), maps.shape[1:])
    padded = np.pad(maps, ((0, 0), (1, 1), (1, 1)), "reflect")
    offsets = []
    for down, across in ((1, 0), (0, 1)):
        before, top, after = (
            padded[index, rows + 1 + k * down, columns + 1 + k * across] for k in (-1, 0, 1)
        )
        offsets.append((after - before) / (2 * (2 * top - before - after) + 1e-12))
    return np.asarray(np.array([rows, columns]) + offsets)


def _as_points(pixels: NDArray[Any], shape: tuple[int, ...]) -> Points:
    return np.asarray(pixels[0] - (shape[0] - 1) / 2 + 1j * (pixels[1] - (shape[1] - 1) / 2))


def _similarity(found: Points, wanted: Points, step: int) -> tuple[complex, complex, NDArray[np.bool_]]:
    """wanted ≈ factor·found + shift, and the points that agree. Every two points propose one."""
    first, second = np.triu_indices(len(found), 1)
    factors = (wanted[first] - wanted[second]) / (found[first] - found[second] + 1e-9)
    shifts = wanted[first] - factors * found[first]
    tolerance = 2.0 * step
    agree = np.abs((wanted - shifts[:, None]) / factors[:, None] - found) < tolerance
    agree &= ((abs(factors) > 0.1) & (abs(factors) < 10))[:, None]
    agreed, factor, shift = agree[agree.sum(1).argmax()], 1 + 0j, 0j
    for _ in range(2):
        if agreed.sum() < _AGREEING_POINTS:
            break
        # The error is in `found`, so that is the side to predict.
        slope, offset = np.polyfit(wanted[agreed], found[agreed], 1)
        factor, shift = complex(1 / slope), complex(-offset / slope)
        agreed = np.abs(slope * wanted + offset - found) < tolerance
    return factor, shift, agreed


def _mean_peak(
    maps: NDArray[np.float32], centres: Points, shape: tuple[int, ...], step: int
) -> NDArray[np.float32]:
    around = np.mgrid[-_REACH : _REACH + 1, -_REACH : _REACH + 1]
    pixels = (np.array([centres.real, centres.imag]).T + (np.array(shape) - 1) / 2) / step
    patches = [
        ndimage.map_coordinates(each, around + at[:, None, None], order=3)
        for each, at in zip(maps, pixels, strict=True)
    ]
    return np.asarray(np.mean(patches, 0))
