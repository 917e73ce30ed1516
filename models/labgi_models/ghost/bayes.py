"""The posterior mean under a Gaussian prior, x = KAᵀ(AKAᵀ + σ²)⁻¹y, and plain least squares."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from labgi_models.ghost.frames import GroupFrame
from labgi_models.ghost.priors import Prior, stationary_prior
from labgi_models.ghost.projection import SUBSET, Projection
from labgi_models.ghost.systems import ShotSpace, System, measure, per_mode, working_grid

LEAST_NOISE = 1e-7  # of the signal's variance: float32's rounding
LIKELY_NOISE = 3e-3
SMOOTHING = 3.0  # a band's neighbours count as this many modes in setting its gain


@dataclass(frozen=True, slots=True)
class Problem:
    """A measurement under a prior, with its noise level."""

    prior: Prior
    system: System
    noise_ratio: Tensor  # (B,): noise variance over signal variance
    determined: Tensor  # (B,): about how many modes the data fix

    @classmethod
    def of(cls, frame: GroupFrame, prior: Prior) -> Self:
        """The problem of a frame, on the prior's grid."""
        prior = prior.to(frame.buckets.device)
        system = measure(frame, prior)
        if not isinstance(system, ShotSpace):
            part = frame.spread(SUBSET)
            return cls.judged(system, Projection(part, prior), part.buckets)._checked_on_all_shots()
        problem = cls.judged(system, system.projection, system.buckets)
        return problem if len(frame) <= SUBSET else problem._checked_on_all_shots()

    def _checked_on_all_shots(self) -> Self:
        """A subset can take noise for fine detail, which all the shots together would then amplify."""
        variances, problem = self.prior.variances, self
        fitter, gain = self.system.fitter(variances, (slice(None),)), self.noise_ratio.new_ones(1)
        for _ in range(3):
            noise = problem.noise(variances)
            fit = fitter(gain, noise)
            signal = (fit.modes.square() / variances).sum(1).mean() / fit.determined.sum().clamp_min(1e-3)
            change = float(fit.misfit / fit.spare.clamp_min(1e-3) / signal.clamp_min(1e-30)) / noise
            ratio = (problem.noise_ratio * change).clamp(1e-5, 1e4)
            problem = replace(
                problem, noise_ratio=ratio, determined=fit.determined.clamp_min(1e-3).expand_as(ratio)
            )
            if change < 2:
                break
        return problem

    @classmethod
    def judged(cls, system: System, projection: Projection, buckets: Tensor) -> Self:
        """With the noise level that the spectrum of a projection's subset gives its buckets."""
        prior, spectrum, buckets = projection.prior, projection.spectrum, buckets[:, projection.subset]
        ratio = spectrum.noise_ratio((buckets - buckets.mean(1, keepdim=True)).float())
        determined = spectrum.determined(ratio) * system.count / buckets.shape[1]
        return cls(prior, system, ratio, determined.clamp(1e-3, len(prior.variances)))

    def noise(self, variances: Tensor) -> float:
        """σ² in the units of these prior variances, for the whole batch."""
        return float(self.noise_ratio.log().mean().exp() * (self.system.power @ variances))

    def zeros(self) -> Tensor:
        """The coefficients of dark images."""
        return self.system.buckets.new_zeros(len(self.system.buckets), len(self.prior.variances))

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
    gain = observed / (float(system.power @ variances) + problem.noise(variances))
    gains = torch.full((len(bands),), gain, dtype=torch.float64, device=variances.device)
    noise = gain * problem.noise(variances)
    if system.count <= SUBSET and 4 * system.count < len(variances):
        # So few shots cannot tell noise from fine detail, and the updates climb only slowly from none.
        noise = max(noise, LIKELY_NOISE * observed)
    fitter = system.fitter(variances, bands)
    fit = fitter(gains, noise)
    size = min(system.count, len(variances))
    for _ in range(6 if size <= 1024 else 3 if size <= 2048 else 2):
        energy = (fit.modes.double().square() / variances).mean(0)
        found = torch.stack([energy[band].sum() for band in bands])
        seen = fit.determined.clamp_min(0)
        # A band that the data barely see follows the coarser ones, so the spectrum extrapolates.
        logs = ((found + SMOOTHING * gains) / (seen + SMOOTHING)).log()
        beside = functional.pad(logs[None], (1, 1), mode="replicate")[0]
        neighbours = (0.7 * beside[:-2] + 0.3 * beside[2:]).exp()
        gains = (found + SMOOTHING * neighbours) / (seen + SMOOTHING)
        spare = max(float(fit.spare), 1e-3)
        noise = max((float(fit.misfit) + 0.1 * noise) / (spare + 0.1), LEAST_NOISE * observed)
        fit = fitter(gains, noise)
    return Posterior(prior.synthesise(fit.modes), per_mode(gains, variances, bands), noise)


def problem_for(
    frame: GroupFrame, stored: Prior | None, pixels_per_shot: int = 32, least: int = 128**2
) -> Problem:
    """The problem on a stored prior's own grid, or under the stationary prior on a grid to suit the shots."""
    return Problem.of(frame, stored or stationary_prior(working_grid(frame, pixels_per_shot, least)))


def bayes(frame: GroupFrame, stored: Prior | None = None) -> Tensor:
    """The posterior mean images (B, H, W)."""
    problem = problem_for(frame, stored)
    return frame.enlarge(problem.mean() if stored and len(frame) <= SUBSET else adapt(problem).images)


def least_squares(frame: GroupFrame) -> Tensor:
    """The images (B, H, W) that fit the buckets best, and of those the ones of least norm."""
    prior = stationary_prior(working_grid(frame, 1, frame.pixels)).to(frame.buckets.device)
    system = measure(frame, prior)
    # Two steps, so that the ridge which keeps the factor stable leaves no bias.
    step = system.step(torch.ones_like(prior.variances), 1e-5 * float(system.power.sum()))
    first = step(prior.variances.new_zeros(len(frame.buckets), len(prior.variances)))
    return frame.enlarge(prior.synthesise(first + step(first)))
