"""The marginal likelihood of buckets, with the gain profiled out, over a grid of noise levels."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from labgi_models.ghost.linear_algebra import eigenvectors, gram_matrix

DECISIVE = 6.0  # the log Bayes factor that any one claim needs: odds of 400 to 1
# Noise variance over signal variance in one bucket.
NOISE_RATIOS = torch.logspace(-5, 4, 37, dtype=torch.float64)


@dataclass(frozen=True, slots=True)
class Spectrum:
    """The eigenvectors of the buckets' covariance, in which any noise level costs one pass."""

    vectors: Tensor  # (N, R)
    values: Tensor  # (R,), scaled so that one bucket has a signal variance of 1
    freedom: int  # shots, less the directions that were projected out

    @classmethod
    def of(cls, scaled: Tensor, projected_out: int = 1) -> Self:
        """From ΦK^½ (N, M)."""
        count, modes = scaled.shape
        if count <= modes:
            return cls.of_gram(gram_matrix(scaled), projected_out)
        values, turn = eigenvectors(gram_matrix(scaled.T))
        vectors = scaled @ (turn * torch.where(values > 1e-6 * values[-1], values.rsqrt(), 0))
        return cls._scaled(values, vectors, projected_out)

    @classmethod
    def of_gram(cls, gram: Tensor, projected_out: int = 1) -> Self:
        """From ΦKΦᵀ (N, N)."""
        values, vectors = eigenvectors(gram)
        return cls._scaled(values, vectors, projected_out)

    @classmethod
    def _scaled(cls, values: Tensor, vectors: Tensor, projected_out: int) -> Self:
        values, count = values.double().clamp_min(0), len(vectors)
        return cls(vectors, values * count / values.sum().clamp_min(1e-300), count - projected_out)

    @property
    def _complete(self) -> bool:
        return self.vectors.shape[0] == self.vectors.shape[1]

    def log_bayes_factors(self, buckets: Tensor) -> Tensor:
        """(B, ratios): "an image and noise" against "noise alone", for centred buckets (B, N)."""
        total = buckets.double().square().sum(1, keepdim=True).clamp_min(1e-300)
        gains = self.values[:, None] / NOISE_RATIOS.to(total.device)
        along = (buckets @ self.vectors).double().square()
        # With a complete basis nothing lies outside it, and the difference would be rounding alone.
        outside = 0 if self._complete else (total - along.sum(1, keepdim=True)).clamp_min(0)
        left = (along @ (1 / (1 + gains)) + outside) / total
        return -0.5 * (self.freedom * left.clamp_min(1e-7).log() + gains.log1p().sum(0))

    def noise_ratio(self, buckets: Tensor) -> Tensor:
        """(B,): the posterior's geometric mean, which stays steady where the likelihood is flat."""
        return (self.log_bayes_factors(buckets).softmax(1) @ NOISE_RATIOS.to(buckets.device).log()).exp()

    def solve(self, buckets: Tensor, ratio: float) -> Tensor:
        """C⁻¹y for rows y, with C the covariance of the buckets at this noise ratio."""
        rows, vectors = buckets.double(), self.vectors.double()
        along = rows @ vectors
        inside = (along / (self.values + ratio)) @ vectors.T
        return (inside if self._complete else inside + (rows - along @ vectors.T) / ratio).float()

    def degrees_of_freedom(self, ratio: Tensor) -> Tensor:
        """(B,): how many modes the data fix at these noise ratios."""
        return (self.values / (self.values + ratio[:, None])).sum(1)


def log_bayes_factor(scaled: Tensor, buckets: Tensor, ratio: float) -> Tensor:
    """(C,): the same at one noise ratio, by Cholesky, for candidates ΦK^½ (C, N, M) and buckets (N,)."""
    count, modes = scaled.shape[1:]
    small = scaled @ scaled.mT if count <= modes else scaled.mT @ scaled
    noise = ratio * small.diagonal(dim1=1, dim2=2).sum(1).clamp_min(1e-30)[:, None, None] / count
    small = (small / noise).double()
    small.diagonal(dim1=1, dim2=2).add_(1)
    factor, failed = torch.linalg.cholesky_ex(small)
    unit = buckets / buckets.norm()
    right = unit[:, None] if count <= modes else (unit @ scaled)[..., None] / noise.sqrt()
    solved = torch.linalg.solve_triangular(factor, right.double(), upper=False).square().sum((1, 2))
    left = solved if count <= modes else 1 - solved
    scores = -0.5 * (count - 1) * left.clamp_min(1e-7).log() - factor.diagonal(dim1=1, dim2=2).log().sum(1)
    return torch.where(failed > 0, -torch.inf, scores)
