"""Scores against a known truth, at data range 1."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from skimage.metrics import structural_similarity


class Score(NamedTuple):
    """PSNR in dB, scikit-image's SSIM, and the mean absolute error."""

    psnr: float
    ssim: float
    mae: float


def score(estimate: ArrayLike, truth: ArrayLike) -> Score:
    """Score one image. PSNR stops at 120 dB, and SSIM is NaN under 7 pixels a side."""
    ours, theirs = np.asarray(estimate, np.float64), np.asarray(truth, np.float64)
    error = ours - theirs
    ssim = structural_similarity(ours, theirs, data_range=1.0) if min(ours.shape) >= 7 else np.nan
    psnr = -10 * np.log10(max(float(np.mean(error**2)), 1e-12))
    return Score(float(psnr), float(ssim), float(np.abs(error).mean()))


def fitted(estimate: ArrayLike, truth: ArrayLike) -> NDArray[np.float64]:
    """The estimate after the gain and offset that bring it closest to the truth."""
    ours, theirs = np.asarray(estimate, np.float64), np.asarray(truth, np.float64)
    ours = ours - ours.mean()
    power = float(np.sum(ours**2))
    gain = float(np.sum(ours * theirs)) / power if power else 0.0
    return np.asarray(gain * ours + theirs.mean(), np.float64)


def fitted_score(estimate: ArrayLike, truth: ArrayLike) -> Score:
    """Of (H, W), or the mean of (C, H, W), after one fitted gain and offset."""
    ours, theirs = (
        np.reshape(each, (-1, *np.shape(truth)[-2:])) for each in (fitted(estimate, truth), truth)
    )
    return mean_score(map(score, ours, theirs))


def mean_score(scores: Iterable[Score]) -> Score:
    """The mean of each score over a test set."""
    return Score(*map(float, np.mean(list(scores), axis=0)))
