"""The motion models: each is a map from the object's plane to the field, with named parameters.

A point is the complex number column + i·row, counted from the middle of the field in units of a 64th of its
longer side. Under a pose, the object's point q lies at

    shift + exp(log_scale − i·angle) · (q + Σ bₖ fₖ(q))

where f₀ is the conjugate of q, which stretches and shears, and the other fₖ bend. A model uses the first few
parameters, so each one contains the simpler ones.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

FIELD = 64.0  # the field's longer side, in units
RIGHT, DOWN, ANGLE, LOG_SCALE, STRETCH, SHEAR, BENDS = range(7)
# The bends are products of cosines, with these half-periods down and across a little more than the field.
_WAVES = torch.tensor([(u, v) for u in range(4) for v in range(4) if 0 < u * u + v * v <= 10])
_BEND_SPAN = 72.0
_INVERSE_STEPS = 12


@dataclass(frozen=True)
class MotionModel:
    """A family of maps. Poses are (N, size) in float64, and points (M,) complex."""

    name: str
    size: int

    def functions(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """1, q and the fₖ at some points (F, ...), with their derivatives by q and by its conjugate."""
        one, zero = torch.ones_like(points), torch.zeros_like(points)
        count = 2 + (self.size > STRETCH)
        rows = [one, points, points.conj()], [zero, one, zero], [zero, zero, one]
        values, by_q, by_conjugate = (torch.stack(each[:count]) for each in rows)
        if self.size <= BENDS:
            return values, by_q, by_conjugate
        rates = _WAVES.T.reshape(2, -1, *[1] * points.ndim) * (math.pi / _BEND_SPAN)
        down, across = (torch.stack([points.imag, points.real])[:, None] + _BEND_SPAN / 2) * rates
        slope = torch.complex(rates[1] * down.cos() * across.sin(), rates[0] * down.sin() * across.cos()) / -2
        return (
            torch.cat([values, down.cos() * across.cos()]),
            torch.cat([by_q, slope.conj()]),
            torch.cat([by_conjugate, slope]),
        )

    def weights(self, poses: Tensor) -> Tensor:
        """(N, F): the factors of `functions` in each pose's map."""
        poses = functional.pad(poses, (0, max(0, STRETCH - self.size)))
        turn = torch.complex(poses[:, LOG_SCALE], -poses[:, ANGLE]).exp()[:, None]
        pairs = torch.complex(poses[:, ::2], poses[:, 1::2])
        return torch.cat([pairs[:, :1], turn, turn * pairs[:, 2:]], 1)

    def jacobian(self, weights: Tensor, slopes: Tensor) -> Tensor:
        """(N, size): a quantity's derivatives by the pose, from its gradient (N, F) in `weights`."""
        by_turn = (slopes[:, 1:] * weights[:, 1:].conj()).sum(1, keepdim=True)
        pairs = torch.cat([slopes[:, :1], 1j * by_turn, slopes[:, 2:] * weights[:, 1:2].conj()], 1)
        return torch.view_as_real(pairs).flatten(1)[:, : self.size]

    def forward(self, poses: Tensor, points: Tensor) -> Tensor:
        """(N, M): where the object's points lie under each pose."""
        return self.weights(poses).to(points.dtype) @ self.functions(points)[0]

    def inverse(self, poses: Tensor, places: Tensor) -> Tensor:
        """(N, M): the object's points that lie at these places (M,) under each pose."""
        weights = self.weights(poses).to(places.dtype)
        target = (places - weights[:, :1]) / weights[:, 1:2]
        if self.size <= STRETCH:
            return target
        factors = weights[:, 2:] / weights[:, 1:2]
        skew = factors[:, :1]

        def unskewed(points: Tensor) -> Tensor:
            return (points - skew * points.conj()) / (1 - skew.abs().square())

        points = unskewed(target)
        for _ in range(_INVERSE_STEPS * (self.size > BENDS)):
            down, across = _cosines(points.imag), _cosines(points.real)
            table = factors.new_zeros(len(factors), 4, 4)
            table[:, _WAVES[:, 0], _WAVES[:, 1]] = factors[:, 1:]
            bend = torch.complex(*(((each @ across) * down).sum(1) for each in (table.real, table.imag)))
            points = points + 0.8 * (unskewed(target - bend) - points)
        return points

    @cached_property
    def reach(self) -> Tensor:
        """(size,): about how far a change of 1 in each parameter moves the object, in units."""
        sizes = torch.tensor([1, 1, *[FIELD / 4] * 4], dtype=torch.float64)
        return torch.cat([sizes, sizes.new_full((2 * len(_WAVES),), 2.0)])[: self.size]


def _cosines(coordinates: Tensor) -> Tensor:
    """(N, 4, M), from (N, M)."""
    rates = torch.arange(4)[:, None] * (math.pi / _BEND_SPAN)
    return ((coordinates[:, None] + _BEND_SPAN / 2) * rates).cos()


STILL = MotionModel("still", 0)
SLIDE = MotionModel("slide", ANGLE)
RIGID = MotionModel("rigid", LOG_SCALE)
AFFINE = MotionModel("affine", BENDS)
BENDING = MotionModel("bending", BENDS + 2 * len(_WAVES))


def units_per_pixel(shape: tuple[int, int]) -> float:
    """The size of one of the patterns' pixels."""
    return FIELD / max(shape)


def point_of(pixel: tuple[float, float] | None, shape: tuple[int, int]) -> complex:
    """The point at a (row, column); None is the middle of the field."""
    if pixel is None:
        return 0j
    return complex(pixel[1] - (shape[1] - 1) / 2, pixel[0] - (shape[0] - 1) / 2) * units_per_pixel(shape)


def pixel_of(points: Tensor, shape: tuple[int, int]) -> Tensor:
    """(..., 2): the row and the column of each point."""
    return torch.view_as_real(points).flip(-1) / units_per_pixel(shape) + (torch.tensor(shape) - 1) / 2
