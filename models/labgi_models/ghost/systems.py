"""The measurement y = Φc + noise of dense patterns in a prior's basis, with a solver to suit its size.

The mean over shots is taken from both sides, so an offset in the buckets has no effect.
"""

import copy
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from labgi_models.ghost.likelihood import Spectrum
from labgi_models.ghost.linear_algebra import (
    cholesky_factor,
    cholesky_solve,
    conjugate_gradients,
    gram_matrix,
)
from labgi_models.ghost.measurement import BLOCK_VALUES, DenseMeasurement, spread_rows
from labgi_models.ghost.priors import Prior

DIRECT_LIMIT = 4096  # the largest matrix that is factorised
MAX_VALUES = 1 << 29  # of patterns held at once
NOISE_SHOTS = 512  # that choose the noise level, or its starting value
BAND_SHOTS = 2048  # up to which each band's part of the covariance is kept
STREAMED_SHOTS = 4096  # in a block of the primal system
TRACE_PROBES = 48  # random vectors that estimate a trace

Step = Callable[[Tensor], Tensor]  # coefficients c (B, M) -> KΦᵀ(ΦKΦᵀ + σ²)⁻¹(y − Φc)


class Fit(NamedTuple):
    """The posterior mean, with what the marginal likelihood needs."""

    modes: Tensor  # (B, M)
    degrees_of_freedom: Tensor  # in each band, how many modes the data fix
    misfit: Tensor  # (B,): ‖y − Φc‖²
    spare: Tensor  # the degrees of freedom left in that misfit


Fitter = Callable[[Tensor, float], Fit]  # from a gain for each band, and the noise


class HeldOut(NamedTuple):
    """The last `shots` shots, which the channels marked `blind` (B,) never see."""

    shots: int
    blind: Tensor


class System(Protocol):
    """A measurement that can be solved under any prior variances K and noise σ²."""

    count: int
    power: Tensor  # (M,): the mean square of each column of Φ
    buckets: Tensor  # (B, N)

    def step(self, variances: Tensor, noise: float) -> Step:
        """Factorise once, for many corrections towards the data."""

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Fitter:
        """Prepare for fits with a noise, and a gain on all the variances or on each of the prior's bands."""

    def unknown(self, variances: Tensor, noise: float) -> Tensor:
        """(M,): about the posterior variance of each mode, without a factorisation."""

    def gain(self, modes: Tensor) -> Tensor:
        """(B,): the factor on each image that fits its buckets best."""

    def select(self, channels: Tensor) -> Self:
        """The system of some of the channels."""


def dense_system(measurement: DenseMeasurement, prior: Prior, held_out: HeldOut | None = None) -> System:
    """The system of a measurement, on the prior's grid."""
    if len(prior.variances) < len(measurement) and len(prior.variances) <= DIRECT_LIMIT:
        return PrimalSystem(measurement.on_grid(prior.shape), prior, held_out)
    solver = DualSystem if len(measurement) <= DIRECT_LIMIT else IterativeSystem
    return solver(Projection(measurement, prior), measurement.buckets, held_out)


def per_mode(gains: Tensor, variances: Tensor, bands: tuple[slice, ...]) -> Tensor:
    """The variances, each band times its gain."""
    return torch.cat([variances[band] * gain for band, gain in zip(bands, gains.float(), strict=True)])


def band_sums(values: Tensor, bands: tuple[slice, ...]) -> Tensor:
    """The float64 sum of each band."""
    return torch.stack([values[band].sum() for band in bands]).double()


def best_gain(predicted: Tensor, buckets: Tensor) -> Tensor:
    """(B,): the least-squares factor from each row of predictions to its buckets."""
    return (predicted * buckets).sum(1) / predicted.square().sum(1).clamp_min(1e-30)


def _centred(buckets: Tensor) -> Tensor:
    return (buckets - buckets.mean(1, keepdim=True)).float()


class Projection:
    """Φ (N, M): the centred patterns, on the prior's grid and in its basis, with their Gram matrices."""

    def __init__(self, measurement: DenseMeasurement, prior: Prior) -> None:
        features = measurement.on_grid(prior.shape).gather(prior.analyse)
        self.prior, self.features = prior, features.sub_(features.mean(0))
        self.power = torch.stack([part.square().sum(0) for part in features.split(64)]).sum(0) / len(features)
        self.subset = spread_rows(len(features), NOISE_SHOTS)
        self._band_grams: list[Tensor] = []
        self._other: tuple[Tensor, Tensor] | None = None

    def gram(self, variances: Tensor) -> Tensor:
        """ΦKΦᵀ, which costs more than all that follows. The prior's own is kept, and the latest other one."""
        if variances is self.prior.variances:
            return self._prior_gram
        other = self._other
        if other is None or not torch.equal(other[0], variances):
            self._other = other = variances, gram_matrix(self.features * variances.sqrt())
        return other[1]

    def band_grams(self) -> Iterator[Tensor]:
        """The part of ΦKΦᵀ from each of the prior's bands."""
        variances = self.prior.variances
        parts = (gram_matrix(self.features[:, band] * variances[band].sqrt()) for band in self.prior.bands)
        if not self._band_grams and len(self.features) <= BAND_SHOTS:
            self._band_grams = list(parts)
        return iter(self._band_grams or parts)

    @cached_property
    def _prior_gram(self) -> Tensor:
        parts = self.band_grams()
        total = next(parts).clone()
        for part in parts:
            total += part
        return total

    @cached_property
    def spectrum(self) -> Spectrum:
        """Of the covariance of the shots in `subset`, about their own mean."""
        gram = self._prior_gram
        if len(self.subset) < len(gram):
            gram = gram[self.subset][:, self.subset]
            gram = gram - gram.mean(0) - gram.mean(1, keepdim=True) + gram.mean()
        return Spectrum.of_gram(gram)


class Channels:
    """The buckets (B, N), and which of them each channel sees."""

    power: Tensor

    def __init__(self, buckets: Tensor, held_out: HeldOut | None) -> None:
        self.buckets, self.count, self._seen = buckets, buckets.shape[1], torch.ones_like(buckets)
        if held_out:
            self._seen[held_out.blind, self.count - held_out.shots :] = 0

    def select(self, channels: Tensor) -> Self:
        part = copy.copy(self)
        part.buckets, part._seen = self.buckets[channels], self._seen[channels]
        return part

    def unknown(self, variances: Tensor, noise: float) -> Tensor:
        signal, level = self._signal_and_crosstalk(variances, noise)
        return variances * level / (signal + level)

    def _signal_and_crosstalk(self, variances: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """Each mode's signal energy, and the noise plus crosstalk under which random patterns show it."""
        signal = self.count * self.power * variances
        level = signal.sum() / self.count + noise
        for _ in range(30):
            level = noise + level * (signal / (signal + level)).sum() / self.count
        return signal, level


class _InMemory(Channels):
    """The systems that hold Φ."""

    def __init__(self, projection: Projection, buckets: Tensor, held_out: HeldOut | None = None) -> None:
        super().__init__(_centred(buckets), held_out)
        self.projection, self.features, self.power = projection, projection.features, projection.power

    def gain(self, modes: Tensor) -> Tensor:
        return best_gain(modes @ self.features.T * self._seen, self.buckets)


class DualSystem(_InMemory):
    """Fewer shots than pixels: factorise the N × N covariance of the buckets."""

    def _solve(self, factor: Tensor, rows: Tensor) -> Tensor:
        # The leading block of a Cholesky factor is the factor of the leading shots, so holding out is free.
        return cholesky_solve(factor, rows, self._seen)

    def step(self, variances: Tensor, noise: float) -> Step:
        factor, features = cholesky_factor(self.projection.gram(variances), noise), self.features
        return lambda modes: self._solve(factor, self.buckets - modes @ features.T) @ features * variances

    def shot_weights(self, variances: Tensor, noise: float) -> Tensor:
        """(ΦKΦᵀ + σ²)⁻¹y: the buckets, less what the shots have in common."""
        return self._solve(cholesky_factor(self.projection.gram(variances), noise), self.buckets)

    def adjoint(self, weights: Tensor) -> Tensor:
        """Φᵀw for rows w (B, N)."""
        return weights @ self.features

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Fitter:
        parts = list(self.projection.band_grams()) if bands[1:] else [self.projection.gram(variances)]
        # Random signs estimate the traces that would otherwise need the whole inverse.
        signs = (
            torch.randint(2, (self.count, TRACE_PROBES), generator=torch.Generator().manual_seed(0)) * 2 - 1
        )

        def fit(gains: Tensor, noise: float) -> Fit:
            covariance = torch.zeros_like(parts[0])
            for part, gain in zip(parts, gains.tolist(), strict=True):
                covariance.add_(part, alpha=gain)
            factor, scaled = cholesky_factor(covariance, noise), per_mode(gains, variances, bands)
            weights = self._solve(factor, self.buckets)
            probes = torch.linalg.solve_triangular(factor.T, signs.to(factor), upper=True)
            probes = probes - probes.mean(0)  # centring removed this direction
            fixed = band_sums(self.adjoint(probes.T.float()).square().mean(0) * scaled, bands)
            misfit = (noise * weights).square().sum(1) / self._seen.mean(1)
            return Fit(self.adjoint(weights) * scaled, fixed, misfit, noise * probes.square().sum(0).mean())

        return fit


class PrimalSystem(Channels):
    """More shots than pixels: stream them into ΦᵀΦ, so memory does not grow with the run."""

    def __init__(self, measurement: DenseMeasurement, prior: Prior, held_out: HeldOut | None = None) -> None:
        super().__init__(_centred(measurement.buckets), held_out)
        middle = measurement[:64].gather(prior.analyse).mean(0)
        normal = middle.new_zeros(measurement.pixels, measurement.pixels, dtype=torch.float64)
        projected = normal.new_zeros(len(self.buckets), measurement.pixels)
        total, start = normal.new_zeros(measurement.pixels), 0
        self._blind = self._seen[:, -1] == 0
        # ΦᵀΦ and Φᵀy: of the shots that blind channels see, if there are any such, and then of all.
        self._normals: list[Tensor] = []
        self._projected: list[Tensor] = []
        for end in [self.count - held_out.shots, self.count] if held_out else [self.count]:
            for first in range(start, end, STREAMED_SHOTS):
                shots = slice(first, min(first + STREAMED_SHOTS, end))
                features = measurement[shots].gather(prior.analyse).sub_(middle)
                normal += gram_matrix(features.T)
                projected += self.buckets[:, shots] @ features
                total += features.sum(0)
            self._normals.append(normal.addr(total, total, alpha=-1 / end))
            self._projected.append(projected - self.buckets[:, :end].mean(1, keepdim=True) * total)
            start = end
        self.power = (self._normals[-1].diagonal() / self.count).float().clamp_min(0)

    def select(self, channels: Tensor) -> Self:
        part = super().select(channels)
        part._projected, part._blind = [each[channels] for each in self._projected], self._blind[channels]
        return part

    def _of_each(self, results: list[Tensor]) -> Tensor:
        """Each channel's row, from the result for the shots that it sees."""
        return torch.where(self._blind[:, None], results[0], results[-1])

    def _times_normal(self, modes: Tensor) -> Tensor:
        return self._of_each([modes.double() @ normal for normal in self._normals])

    def gain(self, modes: Tensor) -> Tensor:
        power = (self._times_normal(modes) * modes).sum(1).clamp_min(1e-30)
        return ((modes * self._of_each(self._projected)).sum(1) / power).float()

    def _factors(self, variances: Tensor, noise: float, normals: list[Tensor]) -> list[Tensor]:
        root = variances.double().sqrt()
        return [cholesky_factor((normal * root).mul_(root[:, None]), noise) for normal in normals]

    def _step(self, factors: list[Tensor], root: Tensor, modes: Tensor) -> Tensor:
        gradient = (self._of_each(self._projected) - self._times_normal(modes)) * root
        return self._of_each([cholesky_solve(factor, gradient) for factor in factors]) * root

    def step(self, variances: Tensor, noise: float) -> Step:
        return partial(self._step, self._factors(variances, noise, self._normals), variances.sqrt())

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Fitter:
        """Every channel sees every shot here, which spares a factorisation in each fit."""
        normal, projected = self._normals[-1], self._projected[-1]

        def fit(gains: Tensor, noise: float) -> Fit:
            scaled = per_mode(gains, variances, bands)
            (factor,), root = self._factors(scaled, noise, [normal]), scaled.sqrt()
            modes = cholesky_solve(factor, projected * root) * root
            fixed = 1 - noise * torch.cholesky_inverse(factor).diagonal()
            explained = (modes * (2 * projected - modes.double() @ normal)).sum(1)
            misfit = (self.buckets.double().square().sum(1) - explained).clamp_min(0)
            return Fit(modes, band_sums(fixed, bands), misfit, self.count - 1 - fixed.sum())

        return fit


class IterativeSystem(_InMemory):
    """Many shots and many pixels: conjugate gradients, which need only products with Φ."""

    ITERATIONS = 40
    LATER_ITERATIONS = 6  # where a solve starts from the one before

    def step(self, variances: Tensor, noise: float) -> Step:
        signal, level = self._signal_and_crosstalk(variances, noise)
        root, scale = variances.sqrt(), 1 / (signal + noise)
        if level > 4 * noise:  # undersampled: scaling would disturb the part that only the prior fixes
            scale = torch.ones_like(scale)
        shots = max(1, (BLOCK_VALUES if root.device.type == "cpu" else MAX_VALUES) // len(root))
        last: Tensor | None = None

        def times_matrix(vectors: Tensor) -> Tensor:
            # In blocks that stay in the processor's cache, so that Φ crosses from memory only once.
            scaled, product = vectors * root, torch.zeros_like(vectors)
            for block, seen in zip(self.features.split(shots), self._seen.split(shots, 1), strict=True):
                product.addmm_(scaled @ block.T * seen, block)
            return product * root + noise * vectors

        def solve(modes: Tensor) -> Tensor:
            nonlocal last
            gradient = (self.buckets - modes @ self.features.T) * self._seen @ self.features * root
            iterations = self.ITERATIONS if last is None else self.LATER_ITERATIONS
            last = conjugate_gradients(times_matrix, gradient, scale, iterations, 1e-9, last)
            return last * root

        return solve

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Fitter:
        def fit(gains: Tensor, noise: float) -> Fit:
            scaled = per_mode(gains, variances, bands)
            modes = self.step(scaled, noise)(scaled.new_zeros(len(self.buckets), len(scaled)))
            signal, level = self._signal_and_crosstalk(scaled, noise)
            misfit = ((self.buckets - modes @ self.features.T) * self._seen).square().sum(1)
            misfit = misfit / self._seen.mean(1)
            fixed = band_sums(signal / (signal + level), bands)
            return Fit(modes, fixed, misfit, self.count - 1 - fixed.sum())

        return fit
