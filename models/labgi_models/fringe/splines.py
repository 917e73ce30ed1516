"""Smooth surfaces through noisy, gappy data: cubic B-splines with a penalty (Eilers and Marx, 1996).

The penalty is on the third differences of the coefficients. So slope and curvature cost nothing, and carry on
to the edges and across holes.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from labgi_models.compute import stop_if_cancelled

Values = NDArray[np.float32]
Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]
DRAWS = 24  # from the posterior; they give its standard deviation to about 15 %
_RIDGE = 1e-10  # of the penalty's diagonal: keeps the equations solvable where there are hardly any data


class Spline:
    """Surfaces over (rows, columns) samples, with a knot about every `spacing` samples."""

    def __init__(self, shape: tuple[int, ...], spacing: float) -> None:
        self.shape, self._spacing = shape, spacing
        self._bases = self._bases_at(1)
        self.size = self._bases[0].shape[1], self._bases[1].shape[1]
        self._pairs = _neighbour_products(self._bases[0], 0), _neighbour_products(self._bases[1], -3)
        differences = [[np.diff(np.eye(count), order, axis=0) for order in range(4)] for count in self.size]
        self._differences = list(zip(differences[0], differences[1][::-1], strict=True))
        self._penalty = sum(
            math.comb(3, order)
            * self._banded(
                np.outer(_neighbour_products(down, 0).sum(0), _neighbour_products(across, -3).sum(0))
            )
            for order, (down, across) in enumerate(self._differences)
        )
        self._enlarged: dict[int, tuple[Values, Values]] = {1: self._bases}
        self._draws = np.random.default_rng(0).standard_normal((DRAWS, math.prod(self.size))).T

    def factor(self, weights: NDArray[Any], stiffness: float) -> Numbers:
        """The Cholesky factor of the normal equations, for `weights` that are inverse variances."""
        bands = self._banded(self._pairs[0].T @ weights.astype(np.float64) @ self._pairs[1])
        bands += stiffness * self._penalty
        bands[0] *= 1 + _RIDGE
        return np.asarray(linalg.cholesky_banded(bands, overwrite_ab=True, lower=True, check_finite=False))

    def solve(self, factor: Numbers, weighted: NDArray[Any]) -> Numbers:
        """The coefficients that fit data, which are given times their weights."""
        down, across = self._bases
        right = down.T.astype(np.float64) @ weighted @ across
        solution = linalg.cho_solve_banded((factor, True), right.ravel(), check_finite=False)
        return np.asarray(solution).reshape(self.size)

    def improved(
        self, coefficients: Numbers, curvature: Values, gradient: Values, stiffness: float
    ) -> tuple[Numbers, Numbers]:
        """One Gauss–Newton step on a log likelihood with these derivatives at each sample, and its factor."""
        curvature = curvature + np.float32(1e-9)
        factor = self.factor(curvature, stiffness)
        return self.solve(factor, curvature * self.values(coefficients) + gradient), factor

    def values(self, coefficients: Numbers, enlarged: int = 1) -> Values:
        """The surface at the samples, or at `enlarged` × `enlarged` pixels for each."""
        if enlarged not in self._enlarged:
            self._enlarged[enlarged] = self._bases_at(enlarged)
        down, across = self._enlarged[enlarged]
        return down @ coefficients.astype(np.float32) @ across.T

    def std(self, factor: Numbers) -> Values:
        """The standard deviation of the fitted surface at the samples."""
        draws, _ = linalg.lapack.dtbtrs(factor, self._draws, uplo="L", trans="T")
        at_knots = draws.T.reshape(DRAWS, *self.size).astype(np.float32)
        at_knots[:, 1:-1] = (at_knots[:, :-2] + 4 * at_knots[:, 1:-1] + at_knots[:, 2:]) / 6
        at_knots[..., 1:-1] = (at_knots[..., :-2] + 4 * at_knots[..., 1:-1] + at_knots[..., 2:]) / 6
        return np.exp(self.values(np.log(np.square(at_knots).mean(0) + 1e-30) / 2))

    def roughness(self, coefficients: Numbers) -> Numbers:
        """The squared third differences, in one row. Their sum is the penalty at a stiffness of 1."""
        return np.concatenate([
            math.comb(3, order) * np.square(down @ coefficients @ across.T).ravel()
            for order, (down, across) in enumerate(self._differences)
        ])  # fmt: skip

    def _bases_at(self, enlarged: int) -> tuple[Values, Values]:
        bases = []
        for side in self.shape:
            spans = max(4, round(side / self._spacing))
            place = (np.arange(side * enlarged) + 0.5) / (side * enlarged) * spans
            distance = np.abs(place[:, None] - np.arange(-1, spans + 2))
            cubic = np.maximum(2 - distance, 0) ** 3 - 4 * np.maximum(1 - distance, 0) ** 3
            bases.append((cubic / 6).astype(np.float32))
        return bases[0], bases[1]

    def _banded(self, products: Numbers) -> Numbers:
        """LAPACK's lower bands, from what couples each coefficient with its 4 × 7 later neighbours."""
        rows, columns = self.size
        couplings = products.reshape(4, rows, 7, columns)
        bands = np.zeros((3 * columns + 4, rows * columns), order="F")
        for down in range(4):
            for across in range(-3 if down else 0, 4):
                bands[down * columns + across] = couplings[down, :, across + 3].ravel()
        return bands


def grown(
    spline: Spline,
    coefficients: Numbers,
    reached: Mask,
    stiffness: float,
    linearised: Callable[[Numbers, Mask], tuple[Values, Values]],
    limits: tuple[float, ...],
    wanted: Mask,
) -> tuple[Numbers, Mask]:
    """Fit a phase to data that repeat every turn, by growing the area that is `reached`.

    Each round takes in the samples that the fit so far predicts to within a standard deviation of `limits`,
    the strictest first, and makes Gauss–Newton steps. `linearised` gives, at each sample that is reached, the
    curvature and the gradient of the log likelihood.
    """
    for limit in limits:
        idle = 0
        while idle < 2:
            stop_if_cancelled()
            for _ in range(2):
                coefficients, factor = spline.improved(
                    coefficients, *linearised(coefficients, reached), stiffness
                )
            new = (spline.std(factor) < limit) & ~reached
            idle = idle + 1 if np.count_nonzero(new & wanted) < 0.002 * wanted.size else 0
            reached = reached | new
        if reached[wanted].all():
            break
    return coefficients, reached


def _neighbour_products(matrix: NDArray[Any], first: int) -> Numbers:
    """Each column times the one `first` to 3 places on, side by side."""
    count = matrix.shape[1]
    padded = np.pad(matrix.astype(np.float64), ((0, 0), (3, 3)))
    return np.hstack([matrix * padded[:, 3 + shift : 3 + shift + count] for shift in range(first, 4)])
