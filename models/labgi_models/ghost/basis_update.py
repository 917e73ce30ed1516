"""Bringing the image of a repeated basis up to its newest readings, in a few fast transforms."""

import math

import torch
from torch import Tensor

from labgi_models.bench_model.structure import Groups, Structure
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.optics import transforms
from labgi_models.optics.bases import BasisPatterns

FINEST_SHARE = 3  # one in so many of the measured coefficients speaks for the detail that is not measured
STILL = 0.9  # of those coefficients that is still there, from which the old detail is kept whole
APART = 12  # shots, a whole number of pairs or phase steps, between which a drift cancels and noise does not
MOVED_SHARE = 0.05  # of the image's energy about its mean; an edge that moves by a pixel or two changes that
MOVED_NOISE = 1.5  # times the noise, which its own estimate and its chance excess stay under


class BasisUpdate:
    """For one cycle of patterns, whose readings come again and again."""

    def __init__(self, cycle: BasisPatterns, device: torch.device) -> None:
        self._cycle, ones = cycle, torch.ones(len(cycle), dtype=torch.float64)
        self._groups = groups = Groups(Structure.of_basis(cycle), ones)
        basis, self._norms = groups.orthonormal(cycle)
        precision = groups.power[groups.is_measured] * self._norms**2
        self._unit = float(precision.median())
        empty = Coefficients(basis, precision[None] * 0, precision / self._unit, ones[:1] * 0)
        self._empty = empty.to(device)
        self._finest = self._empty.prior_variances.argsort()[: max(1, len(basis) // FINEST_SHARE)]
        self._least_misfit = torch.tensor(math.inf, dtype=torch.float64)

    def start_from(self, images: Tensor) -> None:
        """Take images (C, H, W) that a slower method made of earlier readings, in the readings' unit."""
        self._images = images.double()
        self._buckets = transforms.forward(self._cycle, self._images).cpu()
        self._values = transforms.forward(self._empty.basis, self._images)
        self._detail = self._images - transforms.adjoint(self._empty.basis, self._values)

    def images(self, readings: Tensor) -> Tensor:
        """Those images, changed as far as readings (C, P) on the CPU differ from them by more than noise."""
        device, (change, noise) = self._images.device, self._coefficients(readings - self._buckets)
        values = self._values + change.to(device)
        # The detail that the method added holds only as far as the finest measured detail has held.
        old, new = self._values[:, self._finest], values[:, self._finest]
        held = float((old * new).sum() / old.square().sum().clamp_min(1e-300)) / STILL
        images = self._images - (1 - min(max(held, 0), 1)) * self._detail
        return self._empty.with_values(values, noise.to(device)).made_consistent(images)

    def has_moved(self, newest: Tensor, means: Tensor) -> bool:
        """Whether the newest readings (C, P) show another scene than the mean readings do."""
        change, noise = self._coefficients(newest - means)
        precision, is_detail = self._empty.precision.cpu(), torch.from_numpy(self._empty.basis.index != 0)
        excess = (change.square() - MOVED_NOISE * noise[:, None] / precision)[:, is_detail].sum()
        return bool(excess > MOVED_SHARE * self._values.cpu()[:, is_detail].square().sum())

    def _coefficients(self, differences: Tensor) -> tuple[Tensor, Tensor]:
        """Those (C, K) of differences (C, P) between readings, and the variance (C,) of their noise."""
        groups = self._groups
        misfit = differences.T
        misfit = misfit - (groups.level(misfit) if groups.fixes_level else misfit.median(0).values)
        change = groups.estimate(misfit)[groups.is_measured].T / self._norms
        if groups.spare >= len(misfit) / 4:
            residual = groups.residual(misfit)
            noise = (residual - residual.roll(APART, 0)).square().sum(0) / 2 / groups.spare / self._unit
        else:  # with no partners, the noise is what is left when the scene has held stillest
            noise = self._least_misfit = self._least_misfit.minimum(change.square().mean(1))
        return change, noise
