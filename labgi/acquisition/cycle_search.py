"""Where a cycle of patterns begins, from one cycle of buckets.

Under the right shift the buckets are those of a picture, whose detail weakens as 1/f; under any other they
are scrambled. Each shift gets the Gaussian likelihood of such a picture, and the FFT gives them all at once.
Light is never negative, so a pattern that lights every pixel, as most bases have, must also give the most.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from labgi.data.stacks import Stack
from labgi_models.optics.patterns import PatternSequence

MODES = 16  # cosines along each side of the picture; finer detail counts as noise
_SIGNAL_TO_NOISE = np.logspace(0, 5, 6)  # of the strongest mode, as ratios of power
_MOST_DIMNESS = 100.0  # so that a spike cannot outweigh a clear picture


class CycleSearch:
    def __init__(self, sequence: PatternSequence, period: int) -> None:
        down, across = (_cosines(side) for side in sequence.image_shape)
        shape = (period, *sequence.image_shape)
        patterns = Stack(shape, np.float32, lambda *span: sequence.intensity(range(*span)))
        modes = np.concatenate([down @ block @ across.T for block in patterns.blocks()]).astype(np.float64)
        full = modes[:, 0, 0] > np.sqrt(shape[1] * shape[2]) * (1 - 1e-4)
        self._all_lit = int(full.argmax()) if full.any() and sequence.mode == "amplitude" else None
        modes /= np.hypot(*np.ogrid[: len(down), : len(across)]) + 0.1  # the mean is far the strongest
        modes = (modes - modes.mean(0)).reshape(period, -1)  # the detector's offset is unknown
        directions, strengths, _ = np.linalg.svd(modes, full_matrices=False)
        powers = _SIGNAL_TO_NOISE[:, None] * (strengths / strengths[0]) ** 2
        self._weights, self._costs = powers / (1 + powers), np.log1p(powers).sum(1, keepdims=True) / 2
        self._spectra = fft.rfft(directions.T).conj()

    def log_likelihoods(self, buckets: NDArray[np.float64]) -> NDArray[np.float64]:
        """For each of a cycle's buckets (P,), that it is the first pattern's, against their being noise."""
        centred = buckets - buckets.mean()
        centred /= np.linalg.norm(centred) or 1
        explained = self._weights @ fft.irfft(self._spectra * fft.rfft(centred), len(centred)) ** 2
        fits = -(len(centred) - 1) / 2 * np.log(np.maximum(1 - explained, 1e-12))
        return np.asarray((fits - self._costs).max(0) - self._dimness(centred))

    def _dimness(self, buckets: NDArray[np.float64]) -> NDArray[np.float64] | float:
        """The log-likelihood that it costs to blame noise for a full pattern that does not give the most."""
        if self._all_lit is None:
            return 0.0
        # The detector may be inverted. The noise is at most the spread of the usual buckets.
        shortfall = np.minimum(buckets.max() - buckets, buckets - buckets.min())
        spread = 1.48 * np.median(np.abs(buckets - np.median(buckets)))
        costs: NDArray[np.float64] = np.minimum((shortfall / (spread + 1e-9)) ** 2 / 4, _MOST_DIMNESS)
        return np.roll(costs, -self._all_lit)


def _cosines(side: int) -> NDArray[np.float32]:
    waves = np.cos(np.pi / side * np.outer(np.arange(min(side, MODES)), np.arange(side) + 0.5))
    return np.asarray(waves / np.linalg.norm(waves, axis=1, keepdims=True), np.float32)
