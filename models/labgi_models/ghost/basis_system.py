"""The solver for a part or the whole of a basis, which never forms a matrix of patterns."""

from collections.abc import Callable
from typing import Self

from torch import Tensor

from labgi_models.ghost.coefficients import Coefficients, SeparableProjection
from labgi_models.ghost.linear_algebra import conjugate_gradients
from labgi_models.ghost.priors import Prior
from labgi_models.ghost.systems import Channels, Fit, Fitter, HeldOut, Step, band_sums, best_gain, per_mode

MAX_ITERATIONS = 60
# Of the residual's energy. A step may be rough, since each round of a method takes up what the last one left.
STEP_TOLERANCE, FIT_TOLERANCE = 3e-3, 1e-6


class BasisSystem(Channels):
    """The covariance of a basis's values is nearly diagonal, so conjugate gradients converge quickly."""

    def __init__(self, coefficients: Coefficients, prior: Prior, held_out: HeldOut | None = None) -> None:
        self._prior, self._projection = prior, SeparableProjection(coefficients.basis, prior)
        self._root = coefficients.precision.float().sqrt()
        super().__init__(coefficients.values.float() * self._root, held_out)
        # A whole basis is just a rotation of the modes, so each can be solved alone.
        is_whole = self.count == coefficients.pixels == len(prior.variances) and not held_out
        self._measured = self.adjoint(self.buckets / self._root.square()) if is_whole else None
        shares = self._root.square() / self.count
        self.power = shares.mean().expand(self.count) if is_whole else self._projection.power(shares)

    def select(self, channels: Tensor) -> Self:
        part = super().select(channels)
        part._measured = None if self._measured is None else self._measured[channels]
        return part

    def forward(self, modes: Tensor) -> Tensor:
        """Φc for rows c (B, M)."""
        return self._projection.forward(self._prior.table_of(modes)) * self._root

    def adjoint(self, weights: Tensor) -> Tensor:
        """Φᵀw for rows w (B, N)."""
        return self._prior.modes_of(self._projection.adjoint(weights * self._root))

    def diagonal(self, variances: Tensor) -> Tensor:
        """(N,): the variance of each bucket under these variances of the modes."""
        return self._projection.diagonal(variances) * self._root.square()

    def gain(self, modes: Tensor) -> Tensor:
        return best_gain(self.forward(modes) * self._seen, self.buckets)

    def _solver(self, variances: Tensor, noise: float, tolerance: float) -> Callable[[Tensor], Tensor]:
        projection, root, covariance = (
            self._projection,
            self._root * self._seen,
            self._prior.covariance(variances),
        )
        scale = 1 / (self.diagonal(variances) + noise)

        def times_matrix(rows: Tensor) -> Tensor:
            product = projection.forward(covariance(projection.adjoint(rows * root)))
            return product.mul_(root).add_(rows, alpha=noise)

        return lambda rows: conjugate_gradients(
            times_matrix, rows * self._seen, scale, MAX_ITERATIONS, tolerance
        )

    def shot_weights(self, variances: Tensor, noise: float) -> Tensor:
        """(ΦKΦᵀ + σ²)⁻¹y."""
        return self._solver(variances, noise, FIT_TOLERANCE)(self.buckets)

    def step(self, variances: Tensor, noise: float, tolerance: float = STEP_TOLERANCE) -> Step:
        if self._measured is not None:
            measured, wiener = self._measured, self._wiener(variances, noise)
            return lambda modes: wiener * (measured - modes)
        solve = self._solver(variances, noise, tolerance)
        return lambda modes: self.adjoint(solve(self.buckets - self.forward(modes))) * variances

    def unknown(self, variances: Tensor, noise: float) -> Tensor:
        return variances * (1 - self._wiener(variances, noise)).clamp_min(0)

    def _wiener(self, variances: Tensor, noise: float) -> Tensor:
        """(M,): how far the data fix each mode, were the covariance of the buckets diagonal."""
        if self._measured is not None:
            return variances / (variances + noise / self._root.square().mean())
        return variances * self._projection.power(self._root.square() / (self.diagonal(variances) + noise))

    def fitter(self, variances: Tensor, bands: tuple[slice, ...]) -> Fitter:
        def fit(gains: Tensor, noise: float) -> Fit:
            scaled = per_mode(gains, variances, bands)
            modes = self.step(scaled, noise, FIT_TOLERANCE)(scaled.new_zeros(len(self.buckets), len(scaled)))
            fixed = band_sums(self._wiener(scaled, noise), bands)
            residual = (
                self.buckets - self.forward(modes) if self._measured is None else self._measured - modes
            )
            misfit = residual.square().sum(1)
            return Fit(modes, fixed, misfit, self.count - fixed.sum())

        return fit
