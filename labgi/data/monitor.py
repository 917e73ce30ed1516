"""Taking the laser's changes out of the buckets, as far as the buckets bear the monitor out.

Plain division is right only if the detector's offset is known and the monitor has no noise of its own.
Otherwise it puts in more than it takes out.
"""

import numpy as np
import scipy
from numpy.typing import NDArray

Series = NDArray[np.float64]

FEWEST_SHOTS = 32  # that can show whether the buckets follow the monitor
_DARK = 0.05  # of the mean power; such shots stay as they are, to be found as a blocked beam
_SIGMAS = 4.0


def steadied(buckets: Series, power: Series) -> Series:
    """Buckets (N,) or (N, C) as they would be at the mean of the monitor's `power` (N,)."""
    if len(power) < FEWEST_SHOTS or (lit := power > _DARK * power.mean()).sum() < FEWEST_SHOTS:
        return buckets
    power, steady = power[lit] / power[lit].mean(), buckets[lit].reshape(lit.sum(), -1)
    # The monitor's noise is white, so its drift can be trusted even where its flicker cannot.
    spectrum = scipy.fft.dct(power, norm="ortho")
    slow = scipy.fft.idct(spectrum * (abs(spectrum) > _SIGMAS * _deviation(spectrum)), norm="ortho")
    parts = np.column_stack([slow, power / slow] if slow.min() > _DARK else [power]) - 1
    for channel in steady.T:
        level, slopes, errors = _regression(channel, parts)
        for part, slope, error in zip(parts.T, slopes, errors, strict=True):
            if abs(slope) <= _SIGMAS * error:
                continue
            # With no offset, the slope is the level itself, and that is known far better.
            slope = level if abs(slope - level) <= _SIGMAS * error else slope
            # An offset and a noisy monitor look alike here, so the gain is corrected only in that proportion.
            share = min(1.0, abs(slope / level)) if level else 1.0
            channel[:] = level + (channel - level - slope * part) / (1 + share * part)
    result = buckets.copy()
    result[lit] = steady.reshape(-1, *buckets.shape[1:])
    return result


def _regression(buckets: Series, parts: Series) -> tuple[float, Series, Series]:
    """The level, and each part's slope with its error. A basis's few huge readings get little weight."""
    design, weights = np.column_stack([np.ones(len(parts)), parts]), np.ones(len(parts))
    for _ in range(8):
        inverse = np.linalg.pinv((design.T * weights) @ design, hermitian=True)
        fit = inverse @ ((design.T * weights) @ buckets)
        residual = buckets - design @ fit
        weights = 1 / (1 + (residual / (2.4 * _deviation(residual) + 1e-12 * abs(fit[0]) + 1e-300)) ** 2)
    # The sandwich estimate, since the readings of a basis shrink along the run.
    spread = inverse @ ((design.T * (weights * residual) ** 2) @ design) @ inverse
    return float(fit[0]), fit[1:], 1.3 * np.sqrt(np.diag(spread)[1:].clip(0))


def _deviation(values: Series) -> float:
    return 1.4826 * float(np.median(abs(values)))
