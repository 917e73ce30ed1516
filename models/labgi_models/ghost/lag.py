"""The lag between patterns and buckets: with lag k, the bucket of trigger t + k belongs to pattern t."""

from typing import NamedTuple

import torch
from torch import Tensor

from labgi_models.ghost.evidence import FEWEST_SHOTS, STAGES, coarse_features, image_odds
from labgi_models.ghost.frames import GroupFrame

MAX_LAG = 8
DECISIVE = 9.0  # log Bayes factor, over 17 candidates


class Stretch(NamedTuple):
    """The patterns from `start` up to `stop`, which share a lag."""

    start: int
    stop: int
    lag: int


def paired(triggers: Tensor, lag: int) -> tuple[Tensor, Tensor]:
    """The rows of the patterns that have a bucket at this lag, and the rows of those buckets."""
    rows, found = _partners(triggers, triggers + lag)
    return found.nonzero()[:, 0], rows[found]


def _partners(triggers: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    rows = torch.searchsorted(triggers, wanted).clamp_max(len(triggers) - 1)
    return rows, triggers[rows] == wanted


def _block_lag(
    frame: GroupFrame, triggers: Tensor, block: slice, modes: int, held: int, structured: bool
) -> int | None:
    """The lag of some shots: `held` unless another is decisively better, or None if no lag shows an image."""
    features, here, buckets = coarse_features(frame[block], modes), triggers[block], frame.buckets[0]
    lags = sorted(range(-MAX_LAG, MAX_LAG + 1), key=lambda lag: abs(lag - held))
    # Shifting the buckets screens every lag with one factorisation.
    rows, found = _partners(triggers, here + torch.tensor(lags)[:, None])
    shifted = torch.where(found.to(buckets.device), buckets[rows] - buckets[block].mean(), 0).float()
    if structured:
        possible = _fit_the_brightest_pattern(features, shifted)
        if possible[0]:
            return held
        lags = [held, *(lag for lag, fits in zip(lags, possible, strict=True) if fits)]
    else:
        odds = image_odds(features, shifted)
        if odds.max() < DECISIVE:
            return None
        if odds.argmax() == 0:
            return held
        lags = [held, *(lags[index] for index in odds.topk(3).indices if index)]
    # That changes which buckets are scored, so the verdict shifts the patterns under the same buckets.
    rows, found = _partners(here, here - torch.tensor(lags)[:, None])
    common = found.all(0)
    if common.sum() < FEWEST_SHOTS:
        return None
    odds = torch.cat([image_odds(features[row[common]], buckets[block][common][None]) for row in rows])
    if odds.max() < DECISIVE:
        return None
    return lags[int(odds.argmax())] if odds.max() > odds[0] + DECISIVE else held


def _fit_the_brightest_pattern(features: Tensor, shifted: Tensor) -> list[bool]:
    """For each row of buckets, whether the evenly lit pattern of a basis gets the largest, as it must.

    Shifted, the buckets of a basis are just those of another image, so nothing else can rule a lag out.
    """
    if not (features[:, 0].abs() > 0.9 * features.norm(dim=1).max()).any():
        return [True] * len(shifted)
    response = (shifted @ features[:, 0]).abs()
    return [bool(value) for value in response >= 0.85 * response.max()]


def find_lags(frame: GroupFrame, triggers: Tensor, held: int, structured: bool) -> list[Stretch]:
    """One stretch, or two if the lag changes during the run; the shots around a change are in neither."""
    count, (size, modes) = len(frame), STAGES[0]
    if count < 2 * FEWEST_SHOTS:
        return [Stretch(0, count, held)]
    if not structured and count >= 192:
        size = min(size, count // 2)

        def lag_from(start: int, expected: int) -> int | None:
            return _block_lag(frame, triggers, slice(start, start + size), modes, expected, False)

        last = lag_from(count - size, held)
        first = lag_from(0, held if last is None else last)
        if first is not None and last is not None and first != last:
            early, late = 0, count - size
            while late - early > size // 4:
                middle = (early + late) // 2
                early, late = (middle, late) if lag_from(middle, first) == first else (early, middle)
            return [Stretch(0, early + size // 4, first), Stretch(late + size * 3 // 4, count, last)]
        if (known := first if last is None else last) is not None:
            return [Stretch(0, count, known)]
    for size, modes in STAGES[:1] if structured else STAGES:
        lag = _block_lag(frame, triggers, slice(0, size), modes, held, structured)
        if lag is not None or count <= size:
            break
    return [Stretch(0, count, held if lag is None else lag)]
