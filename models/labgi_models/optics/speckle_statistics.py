"""Grain size, contrast, g²(0) and the correlation between successive frames."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

Image = NDArray[np.float32]
_SIDE = 128  # of the patch that is measured: plenty of grains, at a cost that no camera raises
_FRAMES = 128  # enough for about 1 % in the contrast
_FROZEN = 0.85  # the share of a frame's structure that stays, above which the speckle counts as still
_LIT = 0.2  # of the brightest part of the beam


@dataclass(frozen=True, slots=True)
class SpeckleStatistics:
    """Polarised thermal light has a contrast of 1 and a g² of 2. All are NaN for frames with no structure."""

    grain_px: float  # the FWHM of the intensity's autocovariance
    contrast: float  # σ/mean across a frame, with the beam's profile divided out
    g2: float  # ⟨I²⟩/⟨I⟩² in time, at each pixel
    successive: float  # the correlation of one frame's speckle with the next one's


def speckle_statistics(frames: NDArray[Any]) -> SpeckleStatistics:
    """Of consecutive frames (N, H, W), from which any dark level has been subtracted."""
    stack = _brightest_patch(frames[-_FRAMES:], _SIDE).astype(np.float32)
    mean = stack.mean(0)
    beam = ndimage.gaussian_filter(mean, min(mean.shape) / 10, mode="nearest")
    if not beam.max() > 0 or stack.min() == stack.max():
        return SpeckleStatistics(math.nan, math.nan, math.nan, math.nan)
    lit = beam > _LIT * beam.max()
    beam = np.where(lit, beam, np.float32(np.inf))
    changing = stack - mean
    variance = np.einsum("nij,nij->ij", changing, changing) / max(len(stack) - 1, 1)
    # The square of a mean of N frames is too large by variance/N.
    g2 = 1 + _ratio((variance / beam**2).sum(), ((mean**2 - variance / len(stack)) / beam**2).sum())

    power = stack.mean((1, 2), keepdims=True)
    structure = (stack * (power.mean() / np.maximum(power, 1e-12)) / beam - 1) * lit
    frozen = _ratio(np.square(structure.mean(0)).sum(), np.square(structure).mean(0).sum())
    if frozen > _FROZEN or len(stack) < 8:
        contrast = math.sqrt(np.square(structure).mean(0)[lit].mean())
        return SpeckleStatistics(_width(structure[:16], lit), contrast, g2, _successive(structure))
    # Moving speckle averages to the beam itself, hard edges, dust and hot pixels included.
    lit &= mean > _LIT * beam
    changing *= lit / beam
    return SpeckleStatistics(_width(changing[:32], lit), math.sqrt(max(g2 - 1, 0)), g2, _successive(changing))


def grain_px(frames: NDArray[Any]) -> float:
    return speckle_statistics(frames[-32:]).grain_px


def _brightest_patch(frames: NDArray[Any], side: int) -> NDArray[Any]:
    """At most `side` pixels square of frames (N, H, W), around the light's centre."""
    mean = frames[:4].mean(0, dtype=np.float32)
    weight = np.square(mean - mean.min()) + 1e-12
    top, left = (
        int(np.clip(round(centre - side / 2), 0, max(0, size - side)))
        for centre, size in zip(ndimage.center_of_mass(weight), mean.shape, strict=True)
    )
    return frames[:, top : top + side, left : left + side]


def full_width(profile: NDArray[Any]) -> float:
    """The FWHM of a peak, from its values at distances 0, 1, 2... Exact for a Gaussian, however narrow."""
    below = np.flatnonzero(profile < profile[0] / 2)
    if not profile[0] > 0 or not len(below):
        return math.nan
    far = int(below[0])
    high, low = np.log(np.maximum(profile[far - 1 : far + 1] / profile[0], 1e-4))
    return 2 * math.sqrt((far - 1) ** 2 + (2 * far - 1) * (high + math.log(2)) / (high - low))


def _width(fluctuations: Image, lit: NDArray[np.bool_]) -> float:
    widths = []
    for axis in (-1, -2):
        pairs = _autocorrelation(lit[None].astype(np.float32), axis)
        widths.append(full_width(_autocorrelation(fluctuations, axis) / np.maximum(pairs, 1)))
    return math.sqrt(widths[0] * widths[1])


def _autocorrelation(images: Image, axis: int) -> Image:
    length = images.shape[axis]
    spectra = fft.rfft(images.swapaxes(axis, -1), 2 * length)
    return np.asarray(fft.irfft((spectra.real**2 + spectra.imag**2).sum((0, 1)))[: length // 2 + 1])


def _successive(images: Image) -> float:
    before, after = images[:-1].ravel(), images[1:].ravel()
    return _ratio(float(before @ after), math.sqrt(float(before @ before) * float(after @ after)))


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom > 0 else math.nan
