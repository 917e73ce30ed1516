"""The posterior mean under a Gaussian prior, whose noise level and spectrum come from the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.basis_system import BasisSystem
from labgi_models.ghost.coefficients import Coefficients
from labgi_models.ghost.likelihood import NOISE_RATIOS
from labgi_models.ghost.measurement import DenseMeasurement
from labgi_models.ghost.priors import Prior
from labgi_models.ghost.systems import (
    NOISE_SHOTS,
    DualSystem,
    HeldOut,
    PrimalSystem,
    Projection,
    System,
    dense_system,
    per_mode,
)

LEAST_NOISE = 1e-7  # of the signal's variance: float32's rounding
LIKELY_NOISE = 3e-3  # of the same, on a good bench
SMOOTHING = 3.0  # a band's neighbours count as this many modes in setting its gain
ALIKE_NOISE = 6.0  # channels whose noise ratios lie within this factor share a factorisation
_RATIO_LIMITS = float(NOISE_RATIOS[0]), float(NOISE_RATIOS[-1])


@dataclass(frozen=True)
class Problem:
    """A measurement under a prior, with its noise level."""

    prior: Prior
    system: System
    noise_ratio: Tensor  # (B,): noise variance over signal variance
    degrees_of_freedom: Tensor  # (B,): about how many modes the data fix
    known_noise: Tensor | None = None  # (B,): its variance in the buckets' unit, where a basis gave it

    @classmethod
    def of(cls, data: DenseMeasurement | Coefficients, prior: Prior, held_out: HeldOut | None = None) -> Self:
        """The problem on the prior's grid."""
        if isinstance(data, Coefficients):
            return cls._of_basis(data, prior.to(data.values.device), held_out)
        prior = prior.to(data.buckets.device)
        system = dense_system(data, prior, held_out)
        if not isinstance(system, DualSystem):
            part = data.spread(NOISE_SHOTS)
            return cls.of_system(system, Projection(part, prior), part.buckets)._checked_on_all_shots()
        problem = cls.of_system(system, system.projection, system.buckets)
        return problem if len(data) <= NOISE_SHOTS else problem._checked_on_all_shots()

    @classmethod
    def of_system(cls, system: System, projection: Projection, buckets: Tensor) -> Self:
        """With the noise level that the spectrum of a projection's subset gives its buckets."""
        prior, spectrum, buckets = projection.prior, projection.spectrum, buckets[:, projection.subset]
        ratio = spectrum.noise_ratio((buckets - buckets.mean(1, keepdim=True)).float())
        fixed = spectrum.degrees_of_freedom(ratio) * system.count / buckets.shape[1]
        return cls(prior, system, ratio, fixed.clamp(1e-3, len(prior.variances)))

    @classmethod
    def _of_basis(cls, coefficients: Coefficients, prior: Prior, held_out: HeldOut | None) -> Self:
        system, noise = BasisSystem(coefficients, prior, held_out), coefficients.noise[:, None].float()
        expected, squares = system.diagonal(prior.variances).clamp_min(1e-12), system.buckets.square()
        scale = squares.mean(1, keepdim=True) / expected.mean() + 1e-20
        for _ in range(6):  # MacKay's update of the prior's scale
            fixed = scale * expected / (scale * expected + noise)
            scale = (fixed**2 * squares / expected).sum(1, keepdim=True) / fixed.sum(1, keepdim=True) + 1e-20
        ratio = (noise / (scale * expected.mean()))[:, 0].double().clamp(*_RATIO_LIMITS)
        return cls(prior, system, ratio, fixed.sum(1).double().clamp_min(1e-3), coefficients.noise)

    def _checked_on_all_shots(self) -> Self:
        """A subset can take noise for fine detail, which all the shots together would then amplify."""
        variances, problem = self.prior.variances, self
        fitter, gain = self.system.fitter(variances, (slice(None),)), self.noise_ratio.new_ones(1)
        for _ in range(3):
            noise = problem.noise(variances)
            fit = fitter(gain, noise)
            fixed = fit.degrees_of_freedom.clamp_min(1e-3)
            signal = (fit.modes.square() / variances).sum(1) / fixed
            change = fit.misfit / fit.spare.clamp_min(1e-3) / signal.clamp_min(1e-30) / noise
            # The fit was made at the channels' common noise, so it corrects only their common level.
            common = float(change.clamp_min(1e-30).log().mean().exp())
            ratio = (problem.noise_ratio * common).clamp(*_RATIO_LIMITS)
            problem = replace(problem, noise_ratio=ratio, degrees_of_freedom=fixed.expand_as(ratio))
            if common < 2:
                break
        return problem

    def solved_by(self, method: Callable[[Self], Tensor]) -> Tensor:
        """What a method makes of each channel, (B, ...), from one batch for each level of noise."""
        levels = (self.noise_ratio / self.noise_ratio.min()).log().cpu() // torch.tensor(ALIKE_NOISE).log()
        if not levels.any():
            return method(self)
        groups = [(levels == level).nonzero()[:, 0] for level in levels.unique()]
        return torch.cat([method(self._of_channels(rows)) for rows in groups])[torch.cat(groups).argsort()]

    def _of_channels(self, rows: Tensor) -> Self:
        return replace(
            self,
            system=self.system.select(rows),
            noise_ratio=self.noise_ratio[rows],
            degrees_of_freedom=self.degrees_of_freedom[rows],
            known_noise=None if self.known_noise is None else self.known_noise[rows],
        )

    def noise(self, variances: Tensor) -> float:
        """σ² in the units of these prior variances, for the whole batch."""
        return float(self.noise_ratio.log().mean().exp() * (self.system.power @ variances))

    def zeros(self) -> Tensor:
        """The coefficients of dark images."""
        return self.system.buckets.new_zeros(len(self.system.buckets), len(self.prior.variances))

    @property
    def level(self) -> float:
        """The factor that brings the prior's variances, and their noise, to the data's units."""
        variances = self.prior.variances
        return float(
            self.system.buckets.square().mean() / (self.system.power @ variances + self.noise(variances))
        )

    @cached_property
    def posterior(self) -> "Posterior":
        """Under the spectrum and the noise that the data choose."""
        return adapt(self)

    @cached_property
    def mean(self) -> Tensor:
        """The posterior mean images under the prior as it stands."""
        variances = self.prior.variances
        return self.prior.synthesise(self.system.step(variances, self.noise(variances))(self.zeros()))


@dataclass(frozen=True, slots=True)
class Posterior:
    """The images under the spectrum and noise that the data chose, all in the data's units."""

    images: Tensor
    variances: Tensor
    noise: float


def adapt(problem: Problem) -> Posterior:
    """Raise the marginal likelihood over each band's power and the noise, by MacKay's updates."""
    system, prior = problem.system, problem.prior
    variances, bands = prior.variances, prior.bands
    observed = float(system.buckets.square().mean())
    gain = problem.level
    gains = torch.full((len(bands),), gain, dtype=torch.float64, device=variances.device)
    noise = gain * problem.noise(variances)
    if problem.known_noise is not None:
        noise = max(float(problem.known_noise.mean()), LEAST_NOISE * observed / system.count)
    elif system.count <= NOISE_SHOTS and 4 * system.count < len(variances):
        # So few shots cannot tell noise from fine detail, and the updates climb only slowly from none.
        noise = max(noise, LIKELY_NOISE * observed)
    # Rounding in ΦᵀΦ adds up over the shots.
    least = _RATIO_LIMITS[0] if isinstance(system, PrimalSystem) else LEAST_NOISE
    fitter = system.fitter(variances, bands)
    fit = fitter(gains, noise)
    size = 0 if problem.known_noise is not None else min(system.count, len(variances))  # of a factorisation
    if isinstance(system, PrimalSystem):
        size *= 2  # so many shots settle the spectrum sooner
    for _ in range(6 if size <= 1024 else 3 if size <= 2048 else 2):
        energy = (fit.modes.double().square() / variances).mean(0)
        found = torch.stack([energy[band].sum() for band in bands])
        seen = fit.degrees_of_freedom.clamp_min(0)
        # A band that the data barely see follows the coarser ones, so the spectrum extrapolates.
        logs = ((found + SMOOTHING * gains) / (seen + SMOOTHING)).log()
        beside = functional.pad(logs[None], (1, 1), mode="replicate")[0]
        neighbours = (0.7 * beside[:-2] + 0.3 * beside[2:]).exp()
        gains = (found + SMOOTHING * neighbours) / (seen + SMOOTHING)
        if problem.known_noise is None:
            spare = max(float(fit.spare), 1e-3)
            noise = max((float(fit.misfit.mean()) + 0.1 * noise) / (spare + 0.1), least * observed)
        fit = fitter(gains, noise)
    variances = per_mode(gains, variances, bands)
    modes = system.step(variances, noise)(problem.zeros()) if isinstance(system, PrimalSystem) else fit.modes
    return Posterior(prior.synthesise(modes), variances, noise)


def unadapted(problem: Problem) -> Posterior:
    """The posterior under the prior as it stands."""
    variances, level = problem.prior.variances, problem.level
    return Posterior(problem.mean, level * variances, level * problem.noise(variances))


def bayes(problem: Problem) -> Posterior:
    """The posterior that the data choose. A stored prior has one band, and few shots fix its level well."""
    is_settled = problem.prior.rotation is not None and problem.system.count <= NOISE_SHOTS
    return unadapted(problem) if is_settled else problem.posterior


def least_squares(system: System, prior: Prior) -> Tensor:
    """The images (B, h, w) that fit the buckets best, and of those the ones of least norm."""
    # Two steps, so that the ridge which keeps the factor stable leaves no bias.
    step = system.step(torch.ones_like(prior.variances), 1e-5 * float(system.power.sum()))
    first = step(prior.variances.new_zeros(len(system.buckets), len(prior.variances)))
    return prior.synthesise(first + step(first))
