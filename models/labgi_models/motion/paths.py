"""A pose that changes smoothly: a cubic B-spline in time, and the prior on its knots."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.motion.maps import ANGLE, BENDS, LOG_SCALE, MotionModel

# Two slow flaws of the bench come before the pose, so that neither can pass for a motion.
BACKGROUND, GAIN, POSE = range(3)
_CUBIC = torch.tensor([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]], dtype=torch.float64) / 6
# The deviation of a knot, of its first difference and of its second, before anything is known.
_EXPECTED = torch.tensor(
    [
        (3, 0.3, 0.08),  # background, over the buckets' deviation
        (0.05, 0.01, 0.003),  # gain
        *[(1e3, 1.6, 0.5)] * ANGLE,
        (1e4, 0.15, 0.03),
        (0.3, 0.025, 0.005),
        *[(0.1, 0.012, 0.003)] * (BENDS - LOG_SCALE - 1),
        (1.5, 0.35, 0.1),  # each bend
    ],
    dtype=torch.float64,
)


def spline_weights(times: Tensor) -> tuple[Tensor, Tensor]:
    """For times in knots: the first knot that counts at each, and the weights (N, 4) of it and the next."""
    first = times.floor()
    return first.long(), (times - first)[:, None] ** torch.arange(4) @ _CUBIC


@dataclass(frozen=True, slots=True)
class Path:
    """Times are counted in knots, from 0."""

    model: MotionModel
    knots: Tensor  # (K, POSE + model.size), float64

    @classmethod
    def at_rest(cls, model: MotionModel) -> Self:
        """For the first knot of time."""
        return cls(model, torch.zeros(4, POSE + model.size, dtype=torch.float64))

    def at(self, times: Tensor) -> Tensor:
        """(N, POSE + size)."""
        return interpolated(self.knots, times)

    def until(self, time: float) -> Self:
        """Cut, or carried on at the last speed."""
        count, knots = int(time) + 4, self.knots
        steps = torch.arange(1, max(0, count - len(knots)) + 1)[:, None]
        return replace(self, knots=torch.cat([knots[:count], knots[-1] + steps * (knots[-1] - knots[-2])]))

    def under(self, model: MotionModel) -> Self:
        """With parameters added as zeros, or dropped."""
        return type(self)(model, functional.pad(self.knots, (0, model.size - self.model.size)))


def interpolated(knots: Tensor, times: Tensor) -> Tensor:
    """(N, ...): the spline through knots (K, ...)."""
    first, weights = spline_weights(times)
    around = knots[first[:, None] + torch.arange(4)]
    return (around * weights.view(*weights.shape, *[1] * (knots.ndim - 1))).sum(1)


def differences(count: int, order: int) -> Tensor:
    """The matrix that takes differences of this order along `count` knots."""
    matrix = torch.eye(count, dtype=torch.float64)
    return matrix.diff(order, 0) if order else matrix


@dataclass(frozen=True, slots=True)
class Smoothness:
    """A Gaussian prior on the knots' differences.

    Once it is learnt, it mainly holds down the jerk, beyond that of a harmonic swing: Δ³ + stiffness · Δ.
    """

    expected: Tensor  # (D, 3)
    jerk: Tensor | None = None  # (D, D): its covariance
    stiffness: float = 0.0  # the square of that swing's angular frequency, in radians a knot

    @classmethod
    def of(cls, model: MotionModel) -> Self:
        """What a hand or a stage is likely to do."""
        return cls(_EXPECTED[torch.arange(POSE + model.size).clamp_max(len(_EXPECTED) - 1)])

    def _jerks(self, count: int) -> Tensor:
        return differences(count, 3) + self.stiffness * differences(count, 1)[1:-1]

    def precision(self, count: int) -> Tensor:
        """(count · D, count · D)."""
        operators = [differences(count, order) for order in range(3)]
        inverses = [(each**-2.0).diag() for each in self.expected.T]
        if self.jerk is not None:
            operators.append(self._jerks(count))
            inverses = [inverses[0] / 4, inverses[1] / 16, inverses[2] / 64, torch.linalg.inv(self.jerk)]
        grams, size = torch.stack([each.T @ each for each in operators]), count * len(self.expected)
        return torch.einsum("okl,ode->kdle", grams, torch.stack(inverses)).reshape(size, size)

    def learnt(self, knots: Tensor, covariance: Tensor) -> Self:
        """After MacKay's update from the knots' posterior. Motions that go together are learnt as one."""
        (count, size), scale = knots.shape, self.expected[:, 2]
        jerks = self._jerks(count)
        doubt = torch.einsum("kl,kdle->de", jerks.T @ jerks, covariance.view(count, size, count, size))
        if self.jerk is None:
            return replace(self, jerk=((jerks @ knots).T @ (jerks @ knots) + doubt / 4) / len(jerks))
        root = torch.linalg.cholesky(self.jerk)
        inverse = torch.linalg.inv(root)
        white = knots @ inverse.T
        speeds, thirds = white.diff(dim=0)[1:-1], white.diff(3, 0)
        stiffness = float((-(speeds * thirds).sum() / (speeds.square().sum() + 1e-12)).clamp(0, 1))
        white = thirds + stiffness * speeds
        values, vectors = torch.linalg.eigh(len(jerks) * torch.eye(size) - inverse @ doubt @ inverse.T)
        half = root @ (vectors * (values.clamp_min(0) + 0.1).rsqrt()) @ vectors.T
        learnt = half @ (white.T @ white + 0.03 * torch.eye(size)) @ half.T
        return replace(self, jerk=learnt + ((1e-3 * scale) ** 2).diag(), stiffness=stiffness)
