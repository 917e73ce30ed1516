"""The phase of one picture of fringes, open or closed: a smooth surface φ whose cosine is the picture.

The surface grows from a patch of clear fringes. Each round takes in the places where the fit so far predicts
the phase to a fraction of a fringe, and fits again. So it goes round a summit or a saddle before it enters,
and never has to guess on which side of a fringe it is. This is a regularised phase tracker (Servín, 1997)
with one fit for the whole picture.

The picture is the same if the surface is mirrored beyond the crest of any fringe. Mostly that leaves a kink.
Each such mirror image is tried, and where one is about as smooth as the fit, the area is in doubt.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage

from labgi_models.errors import ModelError
from labgi_models.fringe.splines import Mask, Numbers, Spline, Values, grown

PERIOD_SAMPLES = 7  # of the densest fringes, once the picture is binned
FEWEST_KNOTS, MOST_KNOTS = 20, 44  # along a side
NOISE = 0.35  # of one sample's cosine. It is well above the true figure, as neighbours share their errors
ROUGHNESS_RAD = 3.0  # the third difference expected between knots that are a dense fringe apart
SURE_RAD = (0.5, 0.8, 1.2)  # predictions are taken up to these standard deviations, in turn
WORST_MISFIT = 0.33  # RMS of the cosine around a place; above it the surface does not explain the picture
ATTEMPTS = ((0, 1.0), (1, 0.4), (2, 2.5), (3, 1.0), (4, 0.15))  # the seed, and a factor on the roughness
SMOOTHNESS = 0.08  # the cost of multiplying one third difference by e
FLOOR = 0.1  # of their mean size: smaller ones all count alike
FOLD = 4500.0  # the cost if the whole picture were a ridge along a crest
DOUBT = 20.0  # a rival that costs less than this more is not ruled out
MOST_MIRRORS = 8  # of the likeliest mirror images are fitted in full
NO_FRINGES = "The picture shows no clear fringes. One picture needs more than one whole fringe for a phase."


class Surface(NamedTuple):
    """The arrays are (H, W)."""

    phase: Values  # of either sign
    reached: Mask  # where fringes were counted
    sound: Mask  # where the surface explains the picture, and no other attempt that does so disagrees
    resolution_px: float


class _Fit(NamedTuple):
    coefficients: Numbers
    reached: Mask
    sound: Mask
    cost: float


def fringe_surface(fringes: Values, confidence: Values) -> Surface:
    """The phase of clean fringes (1 − cos φ)/2, wherever their `confidence`, from 0 to 1, allows."""
    slope = _slopes(1 - 2 * fringes, 3.0)[0][confidence > 0.75]
    if not slope.size or (densest := float(np.quantile(slope, 0.99))) * max(fringes.shape) < 2 * math.pi:
        raise ModelError(NO_FRINGES)
    period = 2 * math.pi / densest
    cell = max(1, min(round(period / PERIOD_SAMPLES), min(fringes.shape) // 48), max(fringes.shape) // 400)
    planes = torch.from_numpy(np.stack([1 - 2 * fringes, ((confidence - 0.5) / 0.4).clip(0, 1) ** 2]))
    cosine, weights = F.avg_pool2d(planes, cell, ceil_mode=True).numpy()
    side = max(cosine.shape)
    spacing = max(min(0.7 * period / cell, side / FEWEST_KNOTS), side / MOST_KNOTS)
    spline, seeds = Spline(cosine.shape, spacing), _seeds(cosine, weights, period / cell)
    picture = _Picture(spline, cosine, weights, (ROUGHNESS_RAD * (spacing * cell / period) ** 2) ** -2)
    fits: list[_Fit] = []
    for seed, factor in ATTEMPTS:
        fits.append(picture.grown(*seeds[seed], factor))
        fits.sort(key=lambda fit: fit.cost)
        if (
            len(fits) > 1
            and fits[1].cost < fits[0].cost + DOUBT
            and fits[0].sound[weights > 0.5].mean() > 0.97
        ):
            break
    for _ in range(4):
        best = fits[0]
        fits = sorted([*fits, *picture.mirrored(best)], key=lambda fit: fit.cost)
        if fits[0].cost > best.cost - 1:
            break
    sound = _undisputed(spline, fits)
    whole = np.s_[: fringes.shape[0], : fringes.shape[1]]
    reached, sound = (each.repeat(cell, 0).repeat(cell, 1)[whole] for each in (fits[0].reached, sound))
    return Surface(spline.values(fits[0].coefficients, cell)[whole], reached, sound, 2 * spacing * cell)


def _slopes(cosine: Values, sigma: float) -> tuple[Values, Values, Values]:
    """The size of the phase's gradient, its direction up to half a turn, and how straight the fringes are."""
    down, across = np.gradient(cosine)
    rows, columns, both, sines = (
        ndimage.gaussian_filter(each, sigma) for each in (down**2, across**2, down * across, 1 - cosine**2)
    )
    # A central difference gives the sine of the slope.
    size = np.arcsin(np.sqrt((rows + columns) / np.maximum(sines, 0.15)).clip(max=1))
    return (
        size,
        np.arctan2(2 * both, columns - rows) / 2,
        np.hypot(2 * both, columns - rows) / (rows + columns + 1e-9),
    )


def _seeds(cosine: Values, weights: Values, period: float) -> list[tuple[Mask, Values]]:
    """Patches of dense, straight fringes that are far apart, each with the plane of phase that fits it."""
    size, angle, straightness = _slopes(cosine, period / 3)
    merit = size * straightness**4 * ndimage.gaussian_filter(weights, period / 2, mode="constant") ** 2
    rows, columns = np.indices(cosine.shape, np.float32)
    seeds = []
    for _ in ATTEMPTS:
        at = np.unravel_index(np.argmax(merit), merit.shape)
        distance = np.hypot(rows - at[0], columns - at[1])
        patch = distance <= max(2.5, min(0.45 * period, min(cosine.shape) / 8))
        plane = size[at] * ((rows - at[0]) * np.sin(angle[at]) + (columns - at[1]) * np.cos(angle[at]))
        offsets = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        misfits = np.square(np.cos(plane[patch] + offsets[:, None]) - cosine[patch]).sum(1)
        seeds.append((patch, (plane + offsets[np.argmin(misfits)]).astype(np.float32)))
        merit *= 1 - 0.9 * np.exp(-((4 * distance / max(cosine.shape)) ** 2))
    return seeds


@dataclass(frozen=True, slots=True)
class _Picture:
    """Binned fringes, and the fits to them."""

    spline: Spline
    cosine: Values
    weights: Values
    stiffness: float

    def grown(self, seed: Mask, plane: Values, roughness: float) -> _Fit:
        start = self.spline.solve(self.spline.factor(np.ones_like(plane), 1.0), plane)
        stiffness, lit = self.stiffness / roughness**2, self.weights > 0.05
        return self._settled(*grown(self.spline, start, seed, stiffness, self._linearised, SURE_RAD, lit))

    def mirrored(self, fit: _Fit) -> list[_Fit]:
        """The likeliest surfaces that are the fit's mirror image beyond one crest."""
        phase = self.spline.values(fit.coefficients)
        curvature = self._linearised(fit.coefficients, fit.reached)[0] + 1e-9
        factor, rivals = self.spline.factor(curvature, self.stiffness), []
        crests = np.unique(np.rint(phase[fit.sound] / np.pi)) * np.pi
        # With a margin, areas that touch only at a neck are also mirrored one at a time.
        for crest, side, margin in product(crests.tolist(), (1, -1), (0.0, 0.7)):
            labels, _ = ndimage.label((side * (phase - crest) > margin) & fit.reached)
            areas = np.bincount(labels.ravel())[1:]
            for number in 1 + np.flatnonzero(
                (areas > 0.004 * phase.size) & (areas < 0.6 * fit.reached.sum())
            ):
                beyond = labels == number
                if (side * (phase[beyond] - crest)).max() > 0.75:
                    rival = self.spline.solve(factor, curvature * np.where(beyond, 2 * crest - phase, phase))
                    rivals.append((self._cost(rival, fit.reached), rival))
        rivals.sort(key=lambda rival: rival[0])
        return [self._settled(rival, fit.reached) for _, rival in rivals[:MOST_MIRRORS]]

    def _linearised(self, coefficients: Numbers, reached: Mask) -> tuple[Values, Values]:
        phase = self.spline.values(coefficients)
        sine, error = np.sin(phase), self.cosine - np.cos(phase)
        # Where the fit has gone wrong it lets go, so that the error does not spread.
        agreement = 1 / (1 + (_local_rms(error, self.weights * reached) / WORST_MISFIT) ** 6)
        trust = reached * self.weights * agreement / (NOISE**2 + error**2)
        return trust * (sine**2 + 0.02), -trust * sine * error  # the added share damps the step at a crest

    def _settled(self, coefficients: Numbers, reached: Mask) -> _Fit:
        for _ in range(6):
            coefficients, _ = self.spline.improved(
                coefficients, *self._linearised(coefficients, reached), self.stiffness
            )
        misfit = _local_rms(self.cosine - np.cos(self.spline.values(coefficients)), self.weights * reached)
        sound = reached & (self.weights > 0.2) & ~ndimage.maximum_filter(reached & (misfit > WORST_MISFIT), 5)
        return _Fit(coefficients, reached, sound, self._cost(coefficients, reached))

    def _cost(self, coefficients: Numbers, reached: Mask) -> float:
        """The misfit, and the roughness in a way that assumes no scale, and lets one place be rougher."""
        phase = self.spline.values(coefficients)
        errors = np.where(reached, np.minimum((self.cosine - np.cos(phase)) ** 2, 0.5), 0.25)
        sizes = np.sqrt(self.spline.roughness(coefficients))
        roughness = float(np.log(sizes + FLOOR * sizes.mean() + 1e-9).sum())
        # A true ridge has no reason to keep to the crest of a fringe. A mirror image's always does.
        slope = np.hypot(*np.gradient(phase))
        is_level = slope < 0.45 * ndimage.uniform_filter(slope, max(phase.shape) // 6)
        folds = float((self.weights * is_level * (np.abs(np.sin(phase)) < 0.45)).mean())
        return float((self.weights * errors).sum()) / NOISE**2 + SMOOTHNESS * roughness + FOLD * folds


def _local_rms(error: Values, weights: Values) -> Values:
    total, count = (ndimage.uniform_filter(each, 7) for each in (weights * error**2, weights))
    return np.asarray(np.sqrt(total.clip(0) / (count + 0.05)))


def _undisputed(spline: Spline, fits: list[_Fit]) -> Mask:
    """The best fit's sound area, less where a fit that is nearly as good has another phase."""
    best, *others = fits
    phase, sound = spline.values(best.coefficients), best.sound.copy()
    for other in others:
        if other.cost < best.cost + DOUBT and (both := best.sound & other.sound).any():
            gaps = [phase - sign * spline.values(other.coefficients) for sign in (1, -1)]
            apart = min(
                (np.abs(each - np.median(each[both])) > 1.5 for each in gaps), key=lambda far: far[both].sum()
            )
            sound &= ~(apart & both)
    return sound
