"""An object as a sum of Gaussian blobs, which makes any motion cheap to try.

A blob's light under a pattern is the blurred pattern's value where the blob lies. So the patterns are blurred
once, and a pose costs one sample for each blob.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.measurement import BLOCK_VALUES, DenseMeasurement, Shape
from labgi_models.motion.maps import LOG_SCALE, STRETCH, MotionModel, units_per_pixel

WIDTH = 0.55  # a blob's σ over the spacing, at which a lattice of equal blobs is flat to 1 %
PITCH = 0.6  # of the blurred patterns' grid, over the spacing
CORRELATION = 8.0  # units over which the prior's correlation falls to 1/e
DARK = 0.1  # the prior's amplitude where the object is dark, over that where it is brightest


class Samples(NamedTuple):
    """What each of M blobs gives under N patterns, and how that changes as the blob moves."""

    light: Tensor  # (N, M)
    slopes: Tensor  # (N, 2, M): to the right, and down


@dataclass(frozen=True, slots=True)
class Blur:
    """Blurs patterns of one shape for blobs of one spacing, after taking away their mean."""

    shape: Shape
    spacing: float
    mean: Tensor  # (H, W)

    def _axis(self, length: int) -> tuple[Tensor, Tensor, float]:
        unit, sigma = units_per_pixel(self.shape), WIDTH * self.spacing
        pitch = max(unit, PITCH * self.spacing)
        half = math.ceil((length * unit / 2 + 2 * sigma) / pitch)
        places = (torch.arange(2 * half).float() - half + 0.5) * pitch
        apart = ((torch.arange(length).float() - (length - 1) / 2) * unit - places[:, None]) / sigma
        weights = (
            (-(apart**2) / 2).exp() * (apart.abs() < 6) * (self.spacing / sigma / math.sqrt(2 * math.pi))
        )
        return weights.to(self.mean), (weights * apart / sigma).to(self.mean), half * pitch

    def of(self, measurement: DenseMeasurement) -> "Blurred":
        """Each blurred pattern with its two slopes."""
        (rows, down, height), (columns, across, width) = map(self._axis, self.shape)
        values, start = torch.empty(len(measurement), 3, len(rows), len(columns), dtype=torch.float32), 0
        for patterns, _ in measurement.blocks(BLOCK_VALUES // 8):
            centred, part = patterns - self.mean, values[start : start + len(patterns)]
            plain = centred @ columns.T
            part[:, 0], part[:, 1], part[:, 2] = rows @ plain, rows @ (centred @ across.T), down @ plain
            start += len(patterns)
        return Blurred(values, complex(width, height))


@dataclass(frozen=True, slots=True)
class Blurred:
    """Blurred patterns, on the CPU."""

    values: Tensor  # (N, 3, h, w)
    corner: complex  # of their grid

    def __getitem__(self, shots: slice | Tensor) -> Self:
        return replace(self, values=self.values[shots])

    def at(self, places: Tensor) -> Samples:
        """For blobs at places (N, M)."""
        grid = torch.view_as_real(places).flatten(1)
        grid = grid * torch.tensor([1 / self.corner.real, 1 / self.corner.imag]).float().repeat(
            places.shape[1]
        )
        found = functional.grid_sample(self.values, grid.view(len(grid), 1, -1, 2), align_corners=False)
        return Samples(found[:, 0, 0], found[:, 1:, 0])

    def under(self, model: MotionModel, weights: Tensor, functions: tuple[Tensor, ...]) -> Samples:
        """For blobs that a map has moved, each weighed by the area that it now stands for."""
        weights = weights.to(torch.complex64)
        light, slopes = self.at(weights @ functions[0])
        if model.size > LOG_SCALE:
            columns = slice(None if len(weights.T) > STRETCH else 1)
            first, second = (weights @ each[:, columns] for each in functions[1:])
            area = ((first + second) * (first - second).conj()).real
            light, slopes = light * area, slopes * area[:, None]
        return Samples(light, slopes)


@dataclass(frozen=True)
class Blobs:
    """Blobs on a square lattice, with a Gaussian prior on their heights."""

    points: Tensor  # (M,), complex
    spacing: float

    @classmethod
    def filling(cls, corner: complex, spacing: float) -> Self:
        """A lattice from −corner to corner."""
        counts = (max(1, round(2 * half / spacing)) for half in (corner.real, corner.imag))
        axes = ((torch.arange(count).float() - (count - 1) / 2) * spacing for count in counts)
        return cls(torch.view_as_complex(torch.cartesian_prod(*axes)), spacing)

    def __len__(self) -> int:
        return len(self.points)

    def _distances(self, points: Tensor) -> Tensor:
        return torch.cdist(torch.view_as_real(points), torch.view_as_real(self.points))

    @cached_property
    def correlation(self) -> Tensor:
        """(M, M): that of an object with edges, whose mean may be large."""
        result = (-self._distances(self.points) / CORRELATION).exp() + 0.3
        return result.fill_diagonal_(1.35)

    @cached_property
    def precision(self) -> Tensor:
        """The inverse of `correlation`."""
        return torch.cholesky_inverse(torch.linalg.cholesky(self.correlation))

    def picture(self, heights: Tensor, points: Tensor, width: float = WIDTH) -> Tensor:
        """The object at some points, blurred if `width` is more than a blob's own."""
        kernel = (self._distances(points) / (width * self.spacing)).square_().clamp_max_(60).mul_(-0.5).exp_()
        return kernel @ heights / (2 * math.pi * width**2)

    def brightness(self, heights: Tensor, points: Tensor) -> Tensor:
        """From 0 to 1: how much of the object lies near each point."""
        near = self.picture(self.picture(heights, self.points).square(), points, 0.8).sqrt()
        return near / near.max().clamp_min(1e-30)
