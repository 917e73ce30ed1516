"""A Kalman filter on an image's cosine modes, which holds a run of any length in two numbers a mode.

The exact posterior needs the covariance of every pair of modes, at a cost of modes² a shot. Speckle is nearly
the same everywhere, so its modes are nearly independent, and the filter keeps only their variances. Each
block of shots is solved exactly against the present image, so what one block leaves wrong the next corrects.
"""

from dataclasses import replace

import torch
from torch import Tensor

from labgi_models.ghost.bayes import Problem, adapt
from labgi_models.ghost.linear_algebra import cholesky_factor, gram_matrix
from labgi_models.ghost.measurement import DenseMeasurement, grid_within, resampled
from labgi_models.ghost.priors import stationary_prior

FILTER_PIXELS = 128**2  # of the grid, on which a shot costs a quarter of a millisecond
FIRST_BLOCK_SHOTS = 64  # that the starting image has not seen, to measure its error within a fifth
LEVEL_SHOTS = 128  # over which the mean pattern and bucket are taken, so that a slow drift cancels
NOISE_SHOTS = 1000  # over which the noise is averaged
SPIKE_DEVIATIONS = 6.0  # of a bucket from its prediction, which chance never reaches
STRANGE_BLOCK = 3.0  # times the expected squared error; chance gives 16 shots that once in 20,000 blocks
STRANGE_NOISE = 3.0  # times the least noise so far: the scene is creeping away from the image


class ModeFilter:
    """The images (C, H, W) after all the shots so far, under an unknown offset.

    Args:
        shots: A few hundred or more, which set the prior's spectrum and how well each mode is known.
        images: What a better method made of those shots, in the buckets' unit. The filter starts from them.
    """

    def __init__(self, shots: DenseMeasurement, images: Tensor) -> None:
        self.prior = stationary_prior(grid_within(shots.shape, FILTER_PIXELS)).to(images.device)
        self._shape, self._scales = shots.shape, shots.buckets.std(1, keepdim=True).clamp_min(1e-30)
        posterior = adapt(Problem.of(replace(shots, buckets=shots.buckets / self._scales), self.prior))
        self._variances, self._noise = posterior.variances, posterior.noise
        self._modes = self.prior.analyse(resampled(images, self.prior.shape)) / self._scales.float()
        features, buckets = self._projected(shots)
        self._levels = features.mean(0), buckets.mean(1, keepdim=True)
        self._narrow(self._whitened(features.sub_(self._levels[0]))[0])
        self._least_noise, self._added = float("inf"), 0

    def images(self) -> Tensor:
        """(C, H, W). No object transmits less than nothing."""
        return resampled(self.prior.synthesise(self._modes * self._scales.float()), self._shape).clamp_min(0)

    def add(self, shots: DenseMeasurement) -> int:
        """Take in a block of 16 to about 200 shots, the first of at least `FIRST_BLOCK_SHOTS`.

        Returns how many were used. Spikes are not, nor is a block that the images do not predict.
        """
        features, buckets = self._projected(shots)
        features, buckets = features.sub_(self._levels[0]), buckets - self._levels[1]
        errors = buckets.float() - self._modes @ features.T
        expected = features.square() @ self._variances + self._noise
        ratios = errors.square().mean(0) / expected
        is_usual = ratios < SPIKE_DEVIATIONS**2
        count, ratio = int(is_usual.sum()), float(ratios[is_usual].mean())
        if (
            count < len(shots) * 3 // 4
            or ratio > STRANGE_BLOCK
            or self._noise > STRANGE_NOISE * self._least_noise
        ):
            return 0
        if not self._added:  # a network's image is far better than the Gaussian posterior's
            self._variances = self._variances * min(1.0, ratio)
            self._noise = min(self._noise, float(errors[:, is_usual].square().mean()) / 2)
        features, buckets, errors = features[is_usual], buckets[:, is_usual], errors[:, is_usual]
        share = count / (count + LEVEL_SHOTS)
        self._levels = (
            self._levels[0] + share * features.mean(0),
            self._levels[1] + share * buckets.mean(1, keepdim=True),
        )
        seen, whiten = self._whitened(features)
        errors = errors @ whiten.T
        self._modes = self._modes + (errors @ seen) * self._variances.sqrt()
        self._narrow(seen)
        # A step up the likelihood of the noise: |S⁻¹r|² over the trace of S⁻¹.
        change = float((errors @ whiten).square().mean() / whiten.square().sum(0).mean())
        self._noise *= 1 + (change - 1) * count / (count + NOISE_SHOTS)
        self._added += count
        if self._added > 2 * NOISE_SHOTS:
            self._least_noise = min(self._least_noise, self._noise)
        return count

    def _projected(self, shots: DenseMeasurement) -> tuple[Tensor, Tensor]:
        return shots.on_grid(self.prior.shape).gather(self.prior.analyse), shots.buckets / self._scales

    def _whitened(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """L⁻¹ΦV^½ and L⁻¹, for LLᵀ = S = ΦVΦᵀ + σ², the covariance of the errors."""
        scaled = features * self._variances.sqrt()
        factor = cholesky_factor(gram_matrix(scaled), self._noise)
        identity = torch.eye(len(factor), dtype=factor.dtype, device=factor.device)
        whiten = torch.linalg.solve_triangular(factor, identity, upper=False).float()
        return whiten @ scaled, whiten

    def _narrow(self, seen: Tensor) -> None:
        self._variances = self._variances * (1 - seen.square_().sum(0)).clamp_min(1e-6)
