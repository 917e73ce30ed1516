"""Bases in which a motion is a phase factor, so that the patterns are projected once for all speeds."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy
import torch
from torch import Tensor

from labgi_models.ghost.priors import edge_spectrum

DISC = 0.62  # the radius within which a turning object may lie, over the field's longer side
PERIOD = 1.5  # the period of the plane waves, over the field's side, so that little wraps around
TABLE = 256
MAX_HALF_PERIODS = 21


@dataclass(frozen=True, slots=True)
class Harmonics:
    """Patterns projected on complex modes, coarse to fine, each scaled by the prior's amplitude.

    A displacement d (an angle, or a shift) multiplies a mode by exp(i·orders·d).
    """

    features: Tensor  # (N, M) complex
    orders: Tensor  # (M, D)
    half_periods: Tensor  # (M,), across the field

    def moved(self, displacements: Tensor, half_periods: float) -> Tensor:
        """ΦK^½ (C, N, 2M), centred, for C candidate paths (C, N, D), over the modes up to a fineness."""
        modes = int(torch.searchsorted(self.half_periods, half_periods))
        phases = displacements.to(self.orders) @ self.orders[:modes].T
        turn = torch.complex(phases.cos(), phases.sin())
        features = torch.view_as_real(turn.mul_(self.features[: phases.shape[1], :modes])).flatten(2)
        return features.sub_(features.mean(1, keepdim=True))


def _amplitudes(half_periods: Tensor) -> Tensor:
    # Fine detail is left to the noise term, and the taper keeps the cut from ringing.
    return (edge_spectrum(half_periods / 1.5) * torch.exp(-((half_periods / 22) ** 2))).sqrt()


@lru_cache(maxsize=1)
def _bessel_modes() -> tuple[Tensor, Tensor, Tensor]:
    """Each Fourier–Bessel mode's order, fineness and radial profile."""
    top = MAX_HALF_PERIODS * math.pi * DISC
    modes = sorted(
        (z, m) for m in range(int(top)) for z in scipy.special.jn_zeros(m, int((top - m) / 3) + 1) if z < top
    )
    zeros, orders = np.array(modes).T
    profiles = scipy.special.jv(orders, zeros * np.linspace(0, 1, TABLE)[:, None]) / np.abs(
        scipy.special.jv(orders + 1, zeros)
    )
    half_periods = torch.tensor(zeros / (math.pi * DISC)).float()
    # A complex mode stands for the orders m and −m.
    weights = _amplitudes(half_periods) * torch.tensor(np.where(orders > 0, 2**0.5, 1)).float()
    return torch.tensor(orders).float(), half_periods, torch.tensor(profiles).float() * weights


def _axes(grid: torch.Size, shape: tuple[int, int]) -> list[Tensor]:
    """Where the cells of a working grid lie, in the pixels of the full patterns."""
    return [
        (torch.arange(cells).float() + 0.5) * size / cells - 0.5
        for cells, size in zip(grid, shape, strict=True)
    ]


def circular(
    patterns: Tensor, shape: tuple[int, int], centre: tuple[float, float], half_periods: float
) -> Harmonics:
    """Radial functions times e^{imφ} about a centre, for patterns of `shape` on a working grid."""
    orders, fineness, profiles = _bessel_modes()
    modes = int(torch.searchsorted(fineness, half_periods))
    rows, columns = _axes(patterns.shape[1:], shape)
    up, right = torch.cartesian_prod(centre[0] - rows, columns - centre[1]).T
    place = (torch.hypot(up, right) / (DISC * max(shape))).clamp_max(1) * (TABLE - 1.001)
    below = place.long()
    radial = torch.lerp(profiles[below, :modes], profiles[below + 1, :modes], place.frac()[:, None])
    angles = torch.atan2(up, right)[:, None] * -orders[:modes]
    basis = torch.stack([radial * angles.cos(), radial * angles.sin()], -1).flatten(1).to(patterns.device)
    features = torch.view_as_complex((patterns.flatten(1) @ basis).unflatten(1, (modes, 2)))
    return Harmonics(features, orders[:modes, None].to(patterns.device), fineness[:modes])


def plane(patterns: Tensor, shape: tuple[int, int], half_periods: float) -> Harmonics:
    """Plane waves, for patterns of `shape` on a working grid."""
    steps = [2 * math.pi / (PERIOD * size) for size in shape]
    reach = int(half_periods * PERIOD / 2)
    waves = torch.cartesian_prod(torch.arange(reach + 1), torch.arange(-reach, reach + 1))
    waves = waves[(waves[:, 0] > 0) | (waves[:, 1] >= 0)] * torch.tensor(steps).float()
    fineness, order = (waves.norm(dim=1) * max(shape) / math.pi).sort(stable=True)
    waves, fineness = waves[order][fineness < half_periods], fineness[fineness < half_periods]
    angles = torch.cartesian_prod(*_axes(patterns.shape[1:], shape)) @ -waves.T
    basis = (torch.stack([angles.cos(), angles.sin()], -1) * _amplitudes(fineness)[:, None]).flatten(1)
    features = torch.view_as_complex((patterns.flatten(1) @ basis.to(patterns.device)).unflatten(1, (-1, 2)))
    return Harmonics(features, waves.to(patterns.device), fineness)
