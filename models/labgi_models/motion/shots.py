"""A run as the search for its motion sees it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from labgi_models.bench_model.structure import Structure
from labgi_models.ghost.likelihood import Spectrum
from labgi_models.ghost.measurement import DenseMeasurement, spread_rows
from labgi_models.ghost.survey import coarse_modes
from labgi_models.motion.detection import (
    affine_light,
    changing_coefficients,
    changing_image,
    noise_between_cycles,
)
from labgi_models.motion.kinds import Steady
from labgi_models.motion.merging import Warp
from labgi_models.motion.poses import SteadyPoses
from labgi_models.optics.bases import BasisPatterns

COARSE_SHOTS = 800  # of each cycle of a basis; the finer patterns hardly see the blobs
FINEST = 0.45  # half-periods a pixel; beyond it the patterns see the pixels, which blobs do not have
CHECKED_SHOTS, CHECKED_MODES = 2400, 256  # of a quick fit


class Leftover(NamedTuple):
    """Shares of the buckets' variance that a fit leaves unexplained."""

    change: float  # in an image that changes
    noise: float  # in all


def coarse_rows(basis: BasisPatterns | None, count: int, finest: float) -> Tensor:
    """Of `count` shots, all but those of a basis's finer functions."""
    if basis is None:
        return torch.arange(count)
    return torch.from_numpy(np.flatnonzero(np.hypot(*basis.half_periods) <= finest))


@dataclass(frozen=True)
class Shots:
    """The usable shots, with one channel of buckets whose mean is 0 and whose variance is 1."""

    measurement: DenseMeasurement
    times: Tensor  # (N,), rising, in shots from the run's first
    basis: BasisPatterns | None  # the same patterns, if they are a basis
    level: float  # that was taken from the buckets
    unit: float  # by which they were then divided

    @classmethod
    def of(cls, measurement: DenseMeasurement, times: Tensor, basis: BasisPatterns | None) -> Self:
        """From buckets in any unit."""
        raw = cls(measurement, times, basis, 0, 1)
        buckets = measurement.buckets[0, raw.coarse]
        level, unit = float(buckets.mean()), float(buckets.std()) + 1e-30
        return cls(
            replace(measurement, buckets=(measurement.buckets - level) / unit), times, basis, level, unit
        )

    @cached_property
    def cycle(self) -> int:
        """The shots in one cycle of a basis."""
        return Structure.of_basis(self.basis).distinct_shots if self.basis else 0

    @cached_property
    def finest(self) -> float:
        """Of the functions of a basis that are worth tracking on, in half-periods across the field."""
        if self.basis is None:
            return math.inf
        affordable = np.quantile(np.hypot(*self.basis.half_periods), min(1, COARSE_SHOTS / self.cycle))
        return min(float(affordable), FINEST * max(self.measurement.shape))

    @cached_property
    def coarse(self) -> Tensor:
        """The rows that are worth tracking on."""
        return coarse_rows(self.basis, len(self.times), self.finest)

    @cached_property
    def mean_pattern(self) -> Tensor:
        """What it gives changes only as slowly as the pose, and so counts as background."""
        if self.basis is not None:
            return self.measurement.buckets.new_full(self.measurement.shape, self.basis.offset).float()
        part = self.measurement[: min(len(self.times), 512)]
        return part.adjoint(torch.full_like(part.buckets, 1 / len(part)))[0]

    def change(self, rows: Tensor, residual: Tensor, light: Tensor, slopes: Tensor) -> float:
        """The variance of the changing image in a fit's residual, given that fit's light and slopes."""
        if self.basis is not None:
            return changing_coefficients(residual, self.basis.take(rows.numpy()), self._most_noise)
        return changing_image(residual, light, torch.cat([slopes.float(), self._modes[rows]], 1))

    @cached_property
    def _most_noise(self) -> float:
        assert self.basis is not None
        return noise_between_cycles(self.measurement.buckets[0].cpu(), self.basis)

    @cached_property
    def _modes(self) -> Tensor:
        return coarse_modes(self.measurement, CHECKED_MODES)[0]

    def quick_fit(self, rows: Tensor, motion: Steady | None = None) -> Leftover:
        """What a coarse image leaves of some rows, if it stands still or moves steadily."""
        rows = rows[: CHECKED_SHOTS * 4] if self.basis else rows[spread_rows(len(rows), CHECKED_SHOTS)]
        part = self.measurement[rows]
        if motion is not None:
            warp = Warp.of(SteadyPoses(motion, part.shape), float(self.times[rows].mean()), part.shape)
            part = warp.merged(part, self.times_of)
        modes, amplitudes = coarse_modes(part, CHECKED_MODES)
        features, buckets = (
            (modes - modes.mean(0)) * amplitudes,
            (part.buckets - part.buckets.mean()).float().cpu(),
        )
        spectrum = Spectrum.of(features)
        ratio = max(float(spectrum.noise_ratio(buckets)), 1e-3)
        solved = spectrum.solve(buckets, ratio)[0]
        slopes = affine_light(features, solved @ features, part.shape)
        return Leftover(
            self.change(rows, ratio * solved, buckets[0] - ratio * solved, slopes), ratio / (1 + ratio)
        )

    def times_of(self, numbers: Tensor) -> Tensor:
        """The times of pattern numbers."""
        return self.times[torch.searchsorted(self.measurement.numbers, numbers)]
