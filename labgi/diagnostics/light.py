"""How much light the cameras and the bucket get, and how steady it is."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

_SAMPLES = 2**18  # pixels that are counted; a clipped share of 0.5 % is then over a thousand of them
_BINS = 64
_CLIPS_FROM = 0.98  # of full scale; many sensors stop a few counts short of it
_NOISE_SPAN = 0.015  # of full scale: wider than a camera's dark noise, narrower than any usable speckle
_DARK_CAMERA = 0.15  # of full scale: above any usual black level
_DARK_DETECTOR = 0.02  # of its range: above any usual offset
_NOISE_SIGMA = 0.001  # of a detector's range: wider than its dark noise, narrower than a usable signal


@dataclass(frozen=True, slots=True, eq=False)
class Level:
    """The raw values of one camera or detector."""

    mean: float  # as a fraction of full scale
    clipped: float  # the fraction of pixels, or of shots
    steady: bool  # varies no more than dark noise would
    low: bool
    edges: NDArray[np.float64]  # in percent of full scale for a camera, and in its own unit for a detector
    fractions: NDArray[np.float64]  # the histogram

    @property
    def dark(self) -> bool:
        return self.steady and self.low


def camera_level(frames: NDArray[Any], bit_depth: int) -> Level:
    full_scale = 2**bit_depth - 1
    values = frames.ravel()[:: frames.size // _SAMPLES | 1]
    counts = np.bincount(values, minlength=full_scale + 1)
    low, high = np.searchsorted(counts.cumsum(), np.array([0.01, 0.995]) * len(values)) / full_scale
    return Level(
        mean=float(values.mean()) / full_scale,
        clipped=float(counts[math.ceil(_CLIPS_FROM * full_scale) :].sum() / len(values)),
        steady=bool(high - low < _NOISE_SPAN),
        low=bool(high < _DARK_CAMERA),
        edges=np.linspace(0, 100, _BINS + 1),
        fractions=np.add.reduceat(counts, np.arange(_BINS) * (full_scale + 1) // _BINS) / len(values),
    )


def bucket_level(
    buckets: NDArray[np.float64], clipped: NDArray[np.bool_] | None, limits: tuple[float, float] | None
) -> Level:
    counts, edges = np.histogram(buckets, _BINS // 2)
    mean, spread = float(buckets.mean()), float(buckets.std())
    if limits is None:  # a photon counter, whose dark counts are Poisson
        return Level(math.nan, 0.0, spread**2 <= 1.5 * abs(mean), True, edges, counts / len(buckets))
    full_scale = max(map(abs, limits))
    steady, low = spread < _NOISE_SIGMA * full_scale, abs(mean) < _DARK_DETECTOR * full_scale
    share_clipped = 0.0 if clipped is None else float(clipped.mean())
    return Level(mean / full_scale, share_clipped, steady, low, edges, counts / len(buckets))


def drift(blocks: NDArray[np.float64]) -> float:
    """The relative RMS change of the power between short runs (runs, shots), less what chance gives."""
    means = blocks.mean(1)
    if len(blocks) < 4 or blocks.shape[1] < 2 or not means.mean():
        return math.nan
    chance = blocks.var(1, ddof=1).mean() / blocks.shape[1]
    if means.var(ddof=1) < 3 * chance:
        return 0.0
    return math.sqrt(means.var(ddof=1) - chance) / abs(float(means.mean()))
