"""Simulated benches that show a part or the whole of a basis, to train on."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from labgi_models.ghost.basis_system import STEP_TOLERANCE, BasisSystem
from labgi_models.ghost.bayes import Problem
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.grids import NETWORK_GRID, working_grid
from labgi_models.ghost.measurement import resamplers
from labgi_models.ghost.priors import stationary_prior
from labgi_models.ghost.systems import Step
from labgi_models.optics import bases, transforms


def orthonormal(basis: bases.BasisPatterns) -> bases.BasisPatterns:
    """Patterns that are orthogonal but for their offset, each at unit norm and without it."""
    return replace(basis, weight=basis.weight / abs(basis.weight) / np.sqrt(basis.energy), offset=0.0)


def some_basis(side: int, generator: torch.Generator) -> bases.BasisPatterns:
    """Orthonormal Hadamard or Fourier patterns, from 1 % of the set to all, in one of many orders."""
    kind, share, norm, disorder = torch.rand(4, generator=generator).tolist()
    shape = (side, side)
    basis = orthonormal(
        bases.cosines_and_sines(shape, False) if kind < 0.2 else bases.hadamard(shape, "natural")
    )
    down, across = basis.half_periods.astype(float)
    power = 2 if kind < 0.2 else (1, 2, 2, 2, 16)[int(norm * 1.4 % 1 * 5)]
    rank = (down**power + across**power) ** (1 / power) if kind < 0.75 else np.sqrt((1 + down) * (1 + across))
    if disorder < 0.12:  # up to a random choice, but with the mean
        rank = (rank - rank.min()) * (
            30 * disorder * torch.randn(len(rank), generator=generator)
        ).exp().numpy()
    # Most benches take between a tenth and a half.
    sampling = np.interp(share, (0, 0.2, 0.82, 0.93, 1), np.log((0.01, 0.1, 0.4, 1, 1)))
    return basis.take(np.argsort(rank, kind="stable")[: round(math.exp(sampling) * side**2)])


def basis_problem(
    basis: bases.BasisPatterns, objects: Tensor, generator: torch.Generator
) -> tuple[Problem, Tensor]:
    """Objects (B, H, W) under an orthonormal basis, and those objects on the problem's grid, in its units."""
    quiet, level = torch.rand(2, generator=generator)
    clean = transforms.forward(basis, objects.double())
    # The batch shares one prior, so each object has the same ratio of noise to signal.
    sizes = clean.square().mean(1, keepdim=True).sqrt().clamp_min(1e-9)
    deviation = float(quiet > 0.5) * 0.01 * 150 ** float(level) * math.sqrt(len(basis) / objects[0].numel())
    values = clean / sizes + deviation * torch.randn(clean.shape, generator=generator).to(clean)
    believed = deviation**2 * (0.3 * torch.randn((), generator=generator)).exp().to(clean)
    coefficients = Coefficients(basis, values, torch.ones_like(values[0]), believed.expand(len(values)))
    prior = stationary_prior(working_grid(coefficients, NETWORK_GRID)).to(objects.device)
    problem = replace(Problem.of(coefficients, prior), system=_WithGradients(coefficients, prior))
    rows, columns = resamplers(prior.shape, basis.image_shape, objects.device)
    return problem, rows.T @ objects @ columns / sizes[..., None].float()


class _WithGradients(BasisSystem):
    """A basis's step is affine, so its gradient is one more solve, and none of its iterations is kept."""

    def step(self, variances: Tensor, noise: float, tolerance: float = STEP_TOLERANCE) -> Step:
        dark = self.select(torch.arange(len(self.buckets)))
        dark.buckets = torch.zeros_like(self.buckets)
        dark._measured = None if self._measured is None else torch.zeros_like(self._measured)
        step, linear = (BasisSystem.step(each, variances, noise, tolerance) for each in (self, dark))
        affine: Any = _Affine.apply
        return lambda modes: affine(modes, step, lambda back: linear(back * variances) / variances)


class _Affine(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, modes: Tensor, step: Step, transposed: Step) -> Tensor:
        context.transposed = transposed
        return step(modes)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        size = gradients[0].abs().amax(1, keepdim=True) + 1e-30
        return context.transposed(gradients[0] / size) * size, None, None
