"""The measurement y = Φc + noise in a prior's basis, with a solver to suit its size.

The mean over shots is taken from both sides, so an offset in the buckets has no effect.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from labgi_models.ghost.frames import BLOCK_VALUES, GroupFrame
from labgi_models.ghost.gram import outer
from labgi_models.ghost.priors import Prior
from labgi_models.ghost.projection import Projection, project

DIRECT_LIMIT = 4096  # the largest matrix that is factorised
MAX_VALUES = 1 << 29  # of patterns held at once

STREAMED_SHOTS = 4096
PROBES = 48

Step = Callable[[Tensor], Tensor]  # coefficients c (B, M) -> KΦᵀ(ΦKΦᵀ + σ²)⁻¹(y − Φc)


class Fit(NamedTuple):
    """The posterior mean, with what the marginal likelihood needs."""

    modes: Tensor  # (B, M)
    determined: Tensor  # in each band, how many modes the data fix
    misfit: Tensor  # ‖y − Φc‖², as a mean over the batch
    spare: Tensor  # the degrees of freedom left in that misfit


class System(Protocol):
    """A measurement that can be solved under any prior variances K and noise σ²."""

    count: int
    power: Tensor  # (M,): the mean square of each column of Φ
    buckets: Tensor  # (B, N), centred

    def step(self, variances: Tensor, noise: float) -> Step:
        """Factorise once, for many corrections towards the data."""

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Callable[[Tensor, float], Fit]:
        """Prepare for fits with a noise, and a gain on all the variances or on each of the prior's bands."""

    def gain(self, modes: Tensor) -> Tensor:
        """(B,): the factor on each image that fits its buckets best."""


def measure(frame: GroupFrame, prior: Prior) -> System:
    """The system of a frame, on the prior's grid."""
    if len(prior.variances) < len(frame) and len(prior.variances) <= DIRECT_LIMIT:
        return ModeSpace(frame.on_grid(prior.shape), prior)
    solver = ShotSpace if len(frame) <= DIRECT_LIMIT else Iterative
    return solver(project(frame, prior), frame.buckets)


def working_grid(frame: GroupFrame, pixels_per_shot: int, least: int) -> tuple[int, int]:
    """A grid that is no finer than the frame's shots can fill, or than memory can hold."""
    wanted = max(least, pixels_per_shot * len(frame))
    return frame.grid_within(min(wanted, max(DIRECT_LIMIT, MAX_VALUES // len(frame))))


def per_mode(gains: Tensor, variances: Tensor, bands: tuple[slice, ...]) -> Tensor:
    """The variances, each band times its gain."""
    return torch.cat([variances[band] * gain for band, gain in zip(bands, gains.float(), strict=True)])


def factorise(matrix: Tensor, ridge: float) -> Tensor:
    """The float64 Cholesky factor of matrix + ridge. The ridge grows until it covers float32's rounding."""
    for power in range(12):
        shifted = matrix.to(torch.float64, copy=True)
        shifted.diagonal().add_(ridge * 10**power)
        factor: Tensor
        factor, failed = torch.linalg.cholesky_ex(shifted)
        if not failed:
            break
    return factor


def _solve(factor: Tensor, rows: Tensor) -> Tensor:
    # Two triangular solves, since cholesky_solve copies the factor on every call.
    half = torch.linalg.solve_triangular(factor, rows.double().T, upper=False)
    solved: Tensor = torch.linalg.solve_triangular(factor.T, half, upper=True)
    return solved.T.float()


def _centred(buckets: Tensor) -> Tensor:
    return (buckets - buckets.mean(1, keepdim=True)).float()


def _band_sums(values: Tensor, bands: tuple[slice, ...]) -> Tensor:
    return torch.stack([values[band].sum() for band in bands])


class _InMemory:
    """The systems that hold Φ."""

    def __init__(self, projection: Projection, buckets: Tensor) -> None:
        self.projection, self.features, self.power = projection, projection.features, projection.power
        self.buckets, self.count = _centred(buckets), len(self.features)

    def gain(self, modes: Tensor) -> Tensor:
        predicted = modes @ self.features.T
        return (predicted * self.buckets).sum(1) / predicted.square().sum(1).clamp_min(1e-30)


class ShotSpace(_InMemory):
    """Fewer shots than pixels: factorise the N × N covariance of the buckets."""

    def step(self, variances: Tensor, noise: float) -> Step:
        factor = factorise(self.projection.gram(variances), noise)
        return lambda modes: (
            _solve(factor, self.buckets - modes @ self.features.T) @ self.features * variances
        )

    def shot_weights(self, variances: Tensor, noise: float) -> Tensor:
        """(ΦKΦᵀ + σ²)⁻¹y: the buckets, less what the shots have in common."""
        return _solve(factorise(self.projection.gram(variances), noise), self.buckets)

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Callable[[Tensor, float], Fit]:
        parts = list(self.projection.band_grams()) if bands[1:] else [self.projection.gram(variances)]
        # Random signs estimate the traces that would otherwise need the whole inverse.
        signs = torch.randint(2, (self.count, PROBES), generator=torch.Generator().manual_seed(0)) * 2.0 - 1

        def fit(gains: Tensor, noise: float) -> Fit:
            covariance = torch.zeros_like(parts[0])
            for part, gain in zip(parts, gains.tolist(), strict=True):
                covariance.add_(part, alpha=gain)
            factor, scaled = factorise(covariance, noise), per_mode(gains, variances, bands)
            weights = _solve(factor, self.buckets)
            probes = torch.linalg.solve_triangular(factor.T, signs.to(factor), upper=True)
            probes = probes - probes.mean(0)  # centring removed this direction
            determined = _band_sums(
                (probes.T.float() @ self.features).square().mean(0) * scaled, bands
            ).double()
            spare = noise * probes.square().sum(0).mean()
            return Fit(
                weights @ self.features * scaled, determined, (noise * weights).square().sum(1).mean(), spare
            )

        return fit


class ModeSpace:
    """More shots than pixels: stream them into ΦᵀΦ, so memory does not grow with the run."""

    def __init__(self, frame: GroupFrame, prior: Prior) -> None:
        self.buckets, self.count = _centred(frame.buckets), len(frame)
        middle = frame[:64].gather(prior.analyse).mean(0)
        normal = middle.new_zeros(frame.pixels, frame.pixels, dtype=torch.float64)
        self._projected = normal.new_zeros(len(self.buckets), frame.pixels)
        total = normal.new_zeros(frame.pixels)
        for start in range(0, self.count, STREAMED_SHOTS):
            shots = slice(start, start + STREAMED_SHOTS)
            features = frame[shots].gather(prior.analyse).sub_(middle)
            normal += outer(features.T)
            self._projected += self.buckets[:, shots] @ features
            total += features.sum(0)
        self._normal = normal.addr_(total, total, alpha=-1 / self.count)
        self.power = (normal.diagonal() / self.count).float().clamp_min(0)

    def gain(self, modes: Tensor) -> Tensor:
        power = (modes.double() @ self._normal * modes).sum(1).clamp_min(1e-30)
        return ((modes * self._projected).sum(1) / power).float()

    def _factor(self, variances: Tensor, noise: float) -> Tensor:
        root = variances.double().sqrt()
        return factorise((self._normal * root).mul_(root[:, None]), noise)

    def _step(self, factor: Tensor, root: Tensor, modes: Tensor) -> Tensor:
        return _solve(factor, (self._projected - modes.double() @ self._normal) * root) * root

    def step(self, variances: Tensor, noise: float) -> Step:
        factor = self._factor(variances, noise)
        return lambda modes: self._step(factor, variances.sqrt(), modes)

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Callable[[Tensor, float], Fit]:
        def fit(gains: Tensor, noise: float) -> Fit:
            scaled = per_mode(gains, variances, bands)
            factor = self._factor(scaled, noise)
            modes = self._step(factor, scaled.sqrt(), torch.zeros_like(self._projected))
            determined = 1 - noise * torch.cholesky_inverse(factor).diagonal()
            explained = (modes * (2 * self._projected - modes.double() @ self._normal)).sum(1)
            misfit = (self.buckets.double().square().sum(1) - explained).mean().clamp_min(0)
            return Fit(modes, _band_sums(determined, bands), misfit, self.count - 1 - determined.sum())

        return fit


class Iterative(_InMemory):
    """Many shots and many pixels: conjugate gradients, which need only products with Φ."""

    ITERATIONS = 40
    LATER_ITERATIONS = 6  # where a solve starts from the one before

    def _seen(self, variances: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """Each mode's signal energy, and the noise plus crosstalk under which it is seen."""
        signal = self.count * self.power * variances
        level = signal.sum() / self.count + noise
        for _ in range(30):
            level = noise + level * (signal / (signal + level)).sum() / self.count
        return signal, level

    def step(self, variances: Tensor, noise: float) -> Step:
        signal, level = self._seen(variances, noise)
        root, scale = variances.sqrt(), 1 / (signal + noise)
        if level > 4 * noise:  # undersampled: scaling would disturb the part that only the prior fixes
            scale = torch.ones_like(scale)

        last: list[Tensor] = []
        block_values = BLOCK_VALUES if root.device.type == "cpu" else MAX_VALUES

        def times_matrix(vectors: Tensor) -> Tensor:
            # In blocks that stay in the processor's cache, so that Φ crosses from memory only once.
            scaled, product = vectors * root, torch.zeros_like(vectors)
            for block in self.features.split(max(1, block_values // len(root))):
                product.addmm_(scaled @ block.T, block)
            return product * root + noise * vectors

        def solve(modes: Tensor) -> Tensor:
            residual = (self.buckets - modes @ self.features.T) @ self.features * root
            solution = torch.zeros_like(residual)
            if last:
                product = times_matrix(last[0])
                length = (last[0] * residual).sum(1, True) / (last[0] * product).sum(1, True).clamp_min(1e-30)
                solution, residual = length * last[0], residual - length * product
            direction = residual * scale
            first = energy = (residual * direction).sum(1, keepdim=True)
            for _ in range(self.LATER_ITERATIONS if last else self.ITERATIONS):
                if (energy <= 1e-9 * first).all():
                    break
                product = times_matrix(direction)
                length = energy / (direction * product).sum(1, keepdim=True).clamp_min(1e-30)
                solution, residual = solution + length * direction, residual - length * product
                previous, energy = energy, (residual.square() * scale).sum(1, keepdim=True)
                direction = residual * scale + energy / previous.clamp_min(1e-30) * direction
            last[:] = [solution]
            return solution * root

        return solve

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Callable[[Tensor, float], Fit]:
        def fit(gains: Tensor, noise: float) -> Fit:
            scaled = per_mode(gains, variances, bands)
            modes = self.step(scaled, noise)(scaled.new_zeros(len(self.buckets), len(scaled)))
            signal, level = self._seen(scaled, noise)
            misfit = (self.buckets - modes @ self.features.T).square().sum(1).mean()
            determined = _band_sums(signal / (signal + level), bands).double()
            return Fit(modes, determined, misfit, self.count - 1 - determined.sum())

        return fit
