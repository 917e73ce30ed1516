"""Which shots are repeats, inverses or phase steps of each other, wherever in the run they lie."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.optics.bases import BasisPatterns

SAME = 1e-4  # of their spread, within which two fingerprints are of one pattern
MOSTLY = 0.75  # the share of shots from which a property counts as the run's


@dataclass(frozen=True)
class Structure:
    """Shot i reads a level that all shots share, plus Re(weight[i] × c), for the unknown c of its group."""

    group: Tensor  # (N,)
    weight: Tensor  # (N,), float64; complex for phase steps

    @classmethod
    def of_basis(cls, basis: BasisPatterns) -> Self:
        """Each function of the basis is a group."""
        used = np.bincount(basis.index) > 0
        return cls(torch.from_numpy((used.cumsum() - 1)[basis.index]), torch.tensor(basis.weight))

    @classmethod
    def of_fingerprints(cls, fingerprints: Tensor) -> Self | None:
        """From a few random projections (N, K) of each pattern. None unless most shots have a partner."""
        # A pattern and its inverse lie on either side of the middle.
        marks = fingerprints.double() - (fingerprints.amax(0) + fingerprints.amin(0)) / 2
        marks = marks / marks.std(0).clamp_min(1e-30)
        sign = torch.where(marks.sum(1) < 0, -1.0, 1.0).double()
        order = marks.abs().sum(1).argsort()
        is_new = (marks * sign[:, None])[order].diff(dim=0).abs().amax(1) > SAME
        group = torch.empty_like(order).index_copy_(
            0, order, torch.cat([is_new.new_zeros(1), is_new]).cumsum(0)
        )
        return cls(group, sign) if (torch.bincount(group)[group] > 1).double().mean() > MOSTLY else None

    def __getitem__(self, shots: Tensor) -> Self:
        return replace(self, group=self.group[shots], weight=self.weight[shots])

    @cached_property
    def neighbours(self) -> Self:
        """The same, with only consecutive shots in one group."""
        return replace(self, group=(self.group.diff(prepend=self.group[:1]) != 0).cumsum(0))

    @cached_property
    def is_adjacent(self) -> bool:
        """Whether most shots have a partner beside them, which cancels any slow background."""
        local = self.neighbours.group
        return bool((torch.bincount(local)[local] > 1).double().mean() > MOSTLY)

    @cached_property
    def distinct_shots(self) -> int:
        """Shots, less repeats."""
        turn = (self.weight.angle() * (6 / torch.pi)).round().long() % 12
        return int(torch.bincount(self.group * 12 + turn).count_nonzero())


class Groups:
    """Weighted least squares within every group at once.

    A complex unknown is split along the two axes on which its errors are independent, so each of the
    resulting slots can be solved alone.
    """

    def __init__(self, structure: Structure, weights: Tensor) -> None:
        group, weight, self.weights = structure.group, structure.weight, weights
        self.count = int(group.max()) + 1
        self.slots, self.loadings, self.axes = group[None], weight[None], weight.new_ones(self.count)
        if weight.is_complex():
            moment = weight.new_zeros(self.count).index_add_(0, group, weights * weight.conj() ** 2)
            # Evenly spaced steps favour no axis, and rounding must not choose one.
            axis = (0.5j * (moment + 1e-9).angle()).exp()
            turned = (weight * axis[group]).conj()
            self.slots = torch.stack([group, group + self.count])
            self.loadings, self.axes = torch.stack([turned.real, turned.imag]), torch.cat([axis, 1j * axis])
        power = weights.new_zeros(len(self.axes))
        self.power = power.index_add_(0, self.slots.flatten(), (weights * self.loadings**2).flatten())
        self.is_measured = self.power > 1e-4 * float((weights * self.loadings**2).max())
        self._inverse = torch.where(self.is_measured, 1 / self.power, 0)
        self.spare = int(weights.count_nonzero() - self.is_measured.sum())  # degrees of freedom

    def estimate(self, readings: Tensor) -> Tensor:
        """The unknown (S, K) in each slot, from readings (N, K)."""
        sums = readings.new_zeros(len(self.power), readings.shape[1])
        for slots, loadings in zip(self.slots, self.loadings, strict=True):
            sums.index_add_(0, slots, readings * (self.weights * loadings)[:, None])
        return sums * self._inverse[:, None]

    def predict(self, unknowns: Tensor) -> Tensor:
        """The readings (N, K) of unknowns (S, K)."""
        parts = (unknowns[s] * each[:, None] for s, each in zip(self.slots, self.loadings, strict=True))
        result: Tensor = sum(parts, next(parts))
        return result

    def residual(self, readings: Tensor) -> Tensor:
        """What no image can explain in readings (N, K)."""
        return readings - self.predict(self.estimate(readings))

    def greatest(self, values: Tensor) -> Tensor:
        """(N,): for each shot, the greatest of its group's values (N,), which are not negative."""
        return values.new_zeros(self.count).scatter_reduce_(0, self.slots[0], values, "amax")[self.slots[0]]

    def is_predicted(self) -> Tensor:
        """(N,): whether the shots in use fix all that each shot reads."""
        squares = self.loadings**2
        return (squares * self.is_measured[self.slots]).sum(0) >= 0.99 * squares.sum(0)

    def leverage(self, shrinkage: Tensor | float = 1.0) -> Tensor:
        """(N,): how far each shot's prediction follows its own reading."""
        return self.weights * (self.loadings**2 * (shrinkage * self._inverse)[self.slots]).sum(0)

    @cached_property
    def _level_residual(self) -> Tensor:
        return self.residual(self.weights.new_ones(len(self.weights), 1))[:, 0]

    @cached_property
    def fixes_level(self) -> bool:
        """Whether inverses or phase steps measure the level that all shots share."""
        return bool(self.weights @ self._level_residual > (1 - MOSTLY) * self.weights.sum())

    def level(self, readings: Tensor) -> Tensor:
        """(K,): that level."""
        weights = self.weights * self._level_residual
        return weights @ readings / weights.sum()

    def orthonormal(self, basis: BasisPatterns) -> tuple[BasisPatterns, Tensor]:
        """The pattern of unit norm that each measured slot stands for, and the norm that was divided out."""
        index = np.zeros(self.count, np.int64)
        index[self.slots[0].numpy()] = basis.index
        measured = self.is_measured.numpy()
        unit = BasisPatterns(
            basis.kind,
            basis.image_shape,
            np.tile(index, len(self.slots))[measured],
            self.axes.conj().resolve_conj().numpy()[measured],
        )
        norm = np.sqrt(unit.energy)
        return replace(unit, weight=unit.weight / norm), torch.from_numpy(norm)


def folded(measurement: DenseMeasurement, structure: Structure) -> DenseMeasurement:
    """One shot for each group of dense patterns: the mean of its repeats, less that of its inverses."""
    first, group = np.unique(structure.group.numpy(), return_index=True, return_inverse=True)[1:]
    place = torch.from_numpy(first.argsort().argsort()[group])  # so that groups keep the order of the run
    size, buckets = len(first), measurement.buckets
    sides = 2 * place + (structure.weight < 0)
    counts = torch.bincount(sides, minlength=2 * size)
    shot_of = torch.zeros_like(counts).scatter_(0, sides, torch.arange(len(sides))).view(size, 2)
    # A side with no shot stands for the mean of the whole run, which is all but free of noise.
    sums = buckets.new_zeros(len(buckets), 2 * size).index_add_(1, sides.to(buckets.device), buckets)
    there = counts.to(buckets.device)
    means = torch.where(there > 0, sums / there, buckets.mean(1, keepdim=True)).unflatten(1, (size, 2))
    scale = torch.where(there > 0, 1 / there.double(), 0).view(size, 2).sum(1).rsqrt()
    scale, is_read = scale / scale.mean(), there.view(size, 2, 1, 1) > 0
    average = 0 if counts.all() else measurement.adjoint(torch.full_like(buckets[:1], 1 / len(measurement)))

    def read(numbers: Tensor) -> Tensor:
        shots, back = shot_of[numbers].unique(return_inverse=True)
        both = torch.where(is_read[numbers], measurement.read(measurement.numbers[shots])[back], average)
        return (both[:, 0] - both[:, 1]) * scale[numbers, None, None].float()

    differences = (means[..., 0] - means[..., 1]) * scale
    return DenseMeasurement(read, torch.arange(size), differences, measurement.shape).resident()
