"""How much of the previous pattern is still on the SLM during a shot, from the buckets of an ordinary run.

It serves where the panel lingers so long, or so unevenly, that the bench model finds no image to fit. An
unsettled panel gives bucket[i] = (1 − a)·settled[i] + a·bucket[i − 1].
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from labgi_models.optics.patterns import PatternSequence

_SIGMAS = 4.0  # the test repeats several times a second, so a false alarm must be rare
_DOUBTFUL = 0.2  # a fraction this large must be ruled out before the answer is 0
_CARRY_OVER_SHOTS = 64  # with fewer, the error alone is near the doubtful fraction


def carry_over(buckets: NDArray[np.float64], numbers: NDArray[np.int64], sequence: PatternSequence) -> float:
    """The fraction a, or 0 where it is lost in the noise. NaN where these buckets cannot tell."""
    if len(buckets) < _CARRY_OVER_SHOTS or not buckets.std():
        return math.nan
    if sequence.paired:
        carried, error = _from_pairs(buckets[int(numbers[0]) % 2 :])
    elif sequence.period is None:
        carried, error = _from_random(buckets)
    else:
        return math.nan
    if carried > _SIGMAS * error:
        return min(carried, 1.0)
    return 0.0 if carried + 2 * error < _DOUBTFUL else math.nan


def _from_pairs(buckets: NDArray[np.float64]) -> tuple[float, float]:
    """A settled pattern and its inverse add up to a constant, whatever their difference."""
    first, second = buckets[: len(buckets) // 2 * 2].reshape(-1, 2).T
    total, earlier, difference = (first + second)[1:], first[1:] + second[:-1], (first - second)[1:]
    # total = constant + a·earlier. The difference is the instrument: its noise is unrelated to the total's.
    # Signs and a running mean keep the huge low orders, and the laser's drift, from deciding.
    total, earlier = (each - ndimage.uniform_filter1d(each, 9) for each in (total, earlier))
    sign = np.sign(difference)
    sign -= ndimage.uniform_filter1d(sign, 9)
    weight = sign / np.maximum(np.abs(total), 2 * np.median(np.abs(total)) + 1e-12)
    products, scale = total * weight, float(earlier @ weight)
    if scale <= 0:
        return math.nan, math.nan
    return float(products.sum()) / scale, float(np.linalg.norm(products)) / scale


def _from_random(buckets: NDArray[np.float64]) -> tuple[float, float]:
    """Independent patterns differ as much one shot apart as ten apart. Slow drift changes neither."""
    far = np.mean([np.square(buckets[k:] - buckets[:-k]).mean() for k in range(8, 13)])
    return float(1 - np.square(np.diff(buckets)).mean() / far), 1.1 / math.sqrt(len(buckets))
