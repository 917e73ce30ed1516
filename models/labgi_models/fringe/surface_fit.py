"""The surface behind a noisy unwrapped phase that changes from state to state, with its uncertainty."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from labgi_models.fringe.detail import FWHM, local_noise, resolution_px, significant
from labgi_models.fringe.smoothing import gaussian_blur
from labgi_models.fringe.splines import Mask, Spline, Values

CELL_PX = 2  # the phase is kept on cells of this side
KNOT_CELLS, MOST_KNOTS = 5, 40
SMALLEST_PART_CELLS = 50
FINEST_CELLS = 0.9  # σ at which a feature is measured
CLIP = 3.0  # times the noise of a cell
WIDTHS_CELLS = (2.4, 1.4)  # σ at which features that the spline misses are sought
NOISE_BAND = (1.2, 2.4)  # σ in cells: the noise is measured between these two blurs
NOISE_MARGIN = 2.0  # on the variance; that band is partly beyond the speckle's spectrum
SIGNIFICANT = 6.0  # standard deviations: a series gives noise many more chances than one state does
QUIETEST = 1e-5  # rad²: the least variance of a cell, which rounding alone gives
TORN_RAD, TORN_CELLS = 0.3, 20  # along a crack the spline misses by this much, for this length


class Surface(NamedTuple):
    phase: Tensor  # at the pixels, and 0 outside every part
    cells: Tensor  # the same at the cells
    std_rad: Tensor  # at the cells; infinite outside every part, and where the surface is torn
    resolution_px: float


@dataclass(slots=True)
class _Part:
    box: tuple[slice, slice]
    inside: Mask
    spline: Spline
    stiffness: float


class SurfaceFit:
    """A spline for each separate part, as stiff as its noise calls for, and the detail above that noise."""

    def __init__(self, fwhm_px: float | None = None) -> None:
        self._fwhm_px = fwhm_px
        self._area: Mask | None = None
        self._parts: list[_Part] = []

    def fit(self, noisy: Tensor, rough: Tensor, seen: Tensor, area: Tensor) -> Surface:
        """All at the cells.

        Args:
            noisy: The phase, where it is `seen`.
            rough: A smooth phase that is close to it.
            seen: Where this state has data.
            area: Where a surface is wanted. It carries on through what is not seen.
        """
        self._divide(area.numpy())
        share = seen.float()
        narrow, wide = (_mean((noisy - rough) * share, share, sigma) for sigma in NOISE_BAND)
        # What that band passes of white noise of unit variance.
        passed = sum(sign / (2 * math.pi * (a * a + b * b)) for sign, a, b in _products(*NOISE_BAND))
        variance = NOISE_MARGIN / passed * local_noise(narrow - wide, seen, 8.0).square() + QUIETEST
        weights, values = (share / variance).numpy(), noisy.numpy()
        cells, std = np.zeros_like(values), np.full_like(values, np.inf)
        pixels = np.zeros((CELL_PX * len(cells), CELL_PX * cells.shape[1]), np.float32)
        for part in self._parts:
            smooth, fine, spread = _fitted(part, values[part.box], weights[part.box] * part.inside)
            np.copyto(cells[part.box], smooth, where=part.inside)
            np.copyto(std[part.box], spread, where=part.inside)
            box = tuple(slice(CELL_PX * each.start, CELL_PX * each.stop) for each in part.box)
            np.copyto(pixels[box], fine, where=enlarged(part.inside))
        phase, errors = torch.from_numpy(pixels), torch.from_numpy(std)
        seen = seen & errors.isfinite()
        detail, torn = self._detail((noisy - torch.from_numpy(cells)) * seen, seen)
        if detail.any():
            phase += F.interpolate(detail[None, None], scale_factor=CELL_PX, mode="bilinear")[0, 0]
        usual = math.sqrt(float(variance[seen][::7].nanmedian()) / NOISE_MARGIN / (4 * math.pi))
        found = resolution_px(usual, CELL_PX, CELL_PX * WIDTHS_CELLS[-1])
        errors[torn] = math.inf
        return Surface(phase, torch.from_numpy(cells) + detail, errors, self._fwhm_px or found)

    def _detail(self, rest: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
        """What the spline misses, and where the surface is torn."""
        share, detail = seen.float(), torch.zeros_like(rest)
        if self._fwhm_px is not None:
            return _mean(rest, share, max(self._fwhm_px / FWHM / CELL_PX, 0.1)), torch.zeros_like(seen)
        share[[0, -1]] = share[:, [0, -1]] = 0  # a blur repeats the edge, and its noise with it
        # One grain can be far out by chance. So features are sought in clipped values, and must be wider.
        limit = CLIP * local_noise(rest, seen, 8.0)
        for sigma in WIDTHS_CELLS:
            left = (rest - detail) * share
            weights, _ = significant(
                gaussian_blur(left.clamp(-limit, limit), sigma), seen, sigma, SIGNIFICANT
            )
            if weights is not None:
                detail += weights * gaussian_blur(left, sigma)
        misfit = gaussian_blur(rest * share, FINEST_CELLS)
        noise = 1.48 * float(misfit[seen][::7].abs().nanmedian()) + 1e-6
        torn = _cracks(misfit, max(TORN_RAD, 4 * noise))
        if not detail.any():
            return detail, torn
        # The width that shows a feature best also flattens it, so the narrowest gives its height.
        weights = (F.max_pool2d(detail.abs()[None], 3, 1, 1)[0] / (3 * noise) - 1).clamp_(0, 1)
        for _ in range(2):
            detail += weights * gaussian_blur((rest - detail) * share, FINEST_CELLS)
        return detail, torn

    def _divide(self, area: Mask) -> None:
        if self._area is not None and np.array_equal(area, self._area):
            return
        labels, _ = ndimage.label(area)
        sizes, spacing = (
            np.bincount(labels.ravel()),
            max(KNOT_CELLS, max(area.shape) / MOST_KNOTS, (self._fwhm_px or 0) / 4),
        )
        earlier = {str(part.box): part for part in self._parts}
        self._area, self._parts = area.copy(), []
        for number, box in enumerate(ndimage.find_objects(labels), 1):
            if sizes[number] >= min(SMALLEST_PART_CELLS, sizes[1:].max()):
                inside = labels[box] == number
                part = earlier.get(str(box)) or _Part(box, inside, Spline(inside.shape, spacing), 1e3)
                self._parts.append(_Part(box, inside, part.spline, part.stiffness))


def enlarged(cells: Mask) -> Mask:
    return cells.repeat(CELL_PX, 0).repeat(CELL_PX, 1)


def _fitted(part: _Part, values: Values, weights: Values) -> tuple[Values, Values, Values]:
    """The surface at the cells and at the pixels, and its standard deviation."""
    spline, weights = part.spline, weights + np.float32(1e-6)
    # Two waves across the part always pass. A stiffer spline could not show that a load had begun to bend it.
    stiffest = float(weights.sum()) / math.prod(spline.size) * (max(spline.size) / (4 * math.pi)) ** 6
    part.stiffness = min(part.stiffness, stiffest)
    for _ in range(8):
        factor = spline.factor(weights, part.stiffness)
        coefficients, std = spline.solve(factor, weights * values), spline.std(factor)
        # The likeliest stiffness charges each degree of freedom one unit of roughness (MacKay, 1992).
        freedom = max(float((weights * std**2).sum()) - 6, 1.0)
        likeliest = freedom / (float(spline.roughness(coefficients).sum()) + 1e-12)
        before, part.stiffness = part.stiffness, min(likeliest, stiffest)
        if 0.4 < part.stiffness / before < 2.5:
            break
    return spline.values(coefficients), spline.values(coefficients, CELL_PX), std


def _cracks(misfit: Tensor, limit: float) -> Tensor:
    """Around long lines where the spline misses by more than `limit`. It has bridged a step there."""
    off = (misfit.abs() > limit).numpy()
    if np.count_nonzero(off) < TORN_CELLS:
        return torch.zeros(off.shape, dtype=torch.bool)
    labels, _ = ndimage.label(ndimage.maximum_filter(off, 5))
    lengths = [max(each.stop - each.start for each in box) for box in ndimage.find_objects(labels)]
    return torch.from_numpy((np.array([0, *lengths]) > TORN_CELLS)[labels])


def _mean(weighted: Tensor, weights: Tensor, sigma: float) -> Tensor:
    if weights.all():
        return gaussian_blur(weighted, sigma)
    total, share = gaussian_blur(torch.stack([weighted, weights]), sigma)
    return torch.div(total, share + 1e-3)


def _products(first: float, second: float) -> tuple[tuple[int, float, float], ...]:
    return (1, first, first), (-2, first, second), (1, second, second)
