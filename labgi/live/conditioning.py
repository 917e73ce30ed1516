"""Raw shots, corrected as they come for the flaws that the newest checks have found."""

from collections import deque
from dataclasses import dataclass, field, fields, replace
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.signal import savgol_filter
from torch import Tensor

from labgi.ghost.result import Reconstruction
from labgi_models.bench_model.fit import hum_columns
from labgi_models.bench_model.response import Response
from labgi_models.ghost.shot_block import ShotBlock, without

CHECKS = 4  # that vote on each flaw, since one check in a hundred finds a flaw that is not there
HARMONICS = 3  # of a hum, since lamps and rectifiers give no pure sine
CLIPPING_SHOTS = 512  # among which the detector's limit is looked for
CLIPPING_MARGIN = 0.15  # of the buckets' deviation, within which a reading may be at that limit
CONTEXT_SHOTS = 256  # of a basis, against which the new ones are judged
LEVEL_GROUPS = 33  # over which their level is taken for a parabola
GAINS = (0.25, 4.0)  # the least and the greatest that a laser's drift can be
SPIKE_DEVIATIONS = 7.0
LEAK = 0.05  # of a coefficient, which an uneven modulator may add to its group's mean


@dataclass(frozen=True, slots=True)
class KnownFlaws:
    """What a stream corrects. It always allows for drift, steps and dark spells."""

    codes: frozenset[str] = frozenset()
    response: Response = field(default_factory=Response)
    hum: float = 0.0  # in cycles a shot

    @property
    def hums(self) -> tuple[float, ...]:
        return tuple(self.hum * number for number in range(1, HARMONICS + 1) if self.hum)


class FlawVote:
    """A flaw is known while half of the newest checks find it, at the median of their sizes."""

    def __init__(self) -> None:
        self._found: deque[Reconstruction] = deque(maxlen=CHECKS)
        self.known = KnownFlaws()

    def add(self, result: Reconstruction) -> None:
        if not result.has_signal:
            return
        self._found.append(result)
        sizes = {
            code: median(found)
            for code in {code for each in self._found for code in each.flaws}
            if 2 * len(found := [each.flaws[code] for each in self._found if code in each.flaws])
            >= len(self._found)
        }
        response = Response(*(sizes.get(each.name, 0.0) for each in fields(Response)))
        self.known = KnownFlaws(frozenset(sizes), response, sizes.get("hum", 0.0))


class DenseConditioner:
    """A detector's response is applied to the patterns, so that the buckets' noise stays white."""

    CORRECTED = frozenset({"hum", "clipping", "gain", "monitor", "spikes", *Response().shares})

    def __init__(self) -> None:
        self._tail: ShotBlock | None = None
        self._slow: Tensor | None = None  # the last output of a slow detector
        self._baseline: Tensor | None = None  # across a coupling capacitor
        self._unusable = torch.zeros(0, dtype=torch.int64)  # in the last block, of which a shot is held back
        self._readings, self._gain = torch.zeros(0), 1.0

    def corrected(
        self, block: ShotBlock, is_clipped: Tensor, known: KnownFlaws, images: Tensor | None
    ) -> ShotBlock:
        """The usable shots. `is_clipped` (n,) is the detector's own flag, and `images` are the stream's."""
        block = replace(block, hums=known.hums)
        if "clipping" in known.codes:
            is_clipped = is_clipped | self._near_limit(block.buckets.mean(0).cpu())
        is_usable = ~is_clipped & block.buckets.isfinite().all(0).cpu()
        if known.response:
            unusable = block.triggers[~is_usable]
            block = self._responded(block, known.response)
            is_usable = ~torch.isin(block.triggers, torch.cat([unusable, self._unusable]))
            self._unusable = unusable
        block = block if is_usable.all() else block[is_usable]
        return self._steadied(block, images) if "gain" in known.codes and images is not None else block

    def _near_limit(self, readings: Tensor) -> Tensor:
        self._readings = seen = torch.cat([self._readings, readings])[-CLIPPING_SHOTS:]
        low, high = seen.nanquantile(torch.tensor([0.005, 0.995]))
        margin = CLIPPING_MARGIN * (high - low) / 5
        return torch.logical_or(readings < low + margin, readings > high - margin)

    def _responded(self, block: ShotBlock, response: Response) -> ShotBlock:
        """The newest shot is held back, since its reading may depend on the next pattern."""
        whole = block if self._tail is None else ShotBlock.joined([self._tail, block])
        self._tail = whole[-2:]
        light = replace(response, slow_detector=0, ac_coupling=0).apply(whole.patterns)[1:-1]
        if not len(light):
            return whole[:0]
        # Each filter's state enters as one more shot in front.
        if share := response.slow_detector:
            state = light.mean(0) if self._slow is None else self._slow
            light = Response(slow_detector=share).apply(torch.cat([state[None] / (1 - share), light]))[1:]
            self._slow = light[-1]
        if share := response.ac_coupling:
            state, last = light.mean(0) if self._baseline is None else self._baseline, light[-1]
            light = Response(ac_coupling=share).apply(
                torch.cat([torch.zeros_like(light[:1]), light - state])
            )[1:]
            self._baseline = last - (1 - share) * light[-1]
        return replace(whole[1:-1], patterns=light)

    def _steadied(self, block: ShotBlock, images: Tensor) -> ShotBlock:
        if len(block) >= 8 * block.background_terms:
            background = block.background()
            predicted = without(background, block.light(images))
            slope = float((predicted * block.buckets).sum() / predicted.square().sum().clamp_min(1e-30))
            self._gain += (min(max(slope, 0.5), 2) - self._gain) * len(block) / (len(block) + 16)
        level = block.buckets.mean(1, keepdim=True)
        return replace(block, buckets=level + (block.buckets - level) / self._gain)


class BasisConditioner:
    """Neighbouring shots that read one coefficient, such as a pattern and its inverse, sum to a constant.

    Their mean therefore shows drift, hum and spikes, however the scene moves.
    """

    CORRECTED = frozenset(
        {"drift", "steps", "gain", "monitor", "hum", "spikes", "clipping", *Response().shares}
    )

    def __init__(self, index: NDArray[Any], is_averaged: bool) -> None:
        """`index` gives the coefficient of each place in the cycle.

        A spike would stay in an average for good, so there it is looked for before any check has found one.
        """
        self._index, self._size = index, max(1, int(np.argmax(index != index[0])))
        self._is_wary = is_averaged and self._size > 1
        self._context: tuple[NDArray[Any], ...] | None = None
        self._first: NDArray[np.float64] | None = None  # (C,): the level to which all groups are brought
        self.gains = np.ones(len(index))  # of each place's newest reading, if only the laser moved its level
        self._done = -1  # the last trigger that was given out

    def corrected(
        self,
        places: NDArray[Any],
        buckets: NDArray[np.float64],
        triggers: NDArray[np.int64],
        known: KnownFlaws,
        light: float,
    ) -> tuple[NDArray[Any], NDArray[np.float64], NDArray[np.int64]]:
        """The usable shots of whole groups. `light` is what the scene adds to the mean reading.

        A group that is not yet whole comes with the next block.
        """
        if not (self._is_wary or known.codes & self.CORRECTED):
            self._context = None
            return places, buckets, triggers
        if self._context is not None:
            new = (places, buckets, triggers)
            places, buckets, triggers = (
                np.concatenate(each) for each in zip(self._context, new, strict=True)
            )
        self._context = tuple(each[-CONTEXT_SHOTS:] for each in (places, buckets, triggers))
        readings = buckets.reshape(len(buckets), -1)
        if known.response:
            level = np.median(readings, 0)
            readings = known.response.undo(torch.from_numpy(readings - level)).numpy() + level
        starts = np.flatnonzero(np.diff(self._index[places], prepend=-1))
        sizes = np.diff(starts, append=len(places) - bool(known.response.next_shot))
        rows = starts[sizes == self._size, None] + np.arange(self._size)
        if len(rows) < LEVEL_GROUPS // 2:
            return places[:0], buckets[:0], triggers[:0]
        if known.hums:
            clock = torch.from_numpy(triggers - triggers[0])
            readings = _without_hum(
                readings, torch.cat([hum_columns(clock, f) for f in known.hums], 1).numpy(), rows
            )
        groups = readings[rows]
        means = groups.mean(1)
        level, detail = _smooth(median_filter(means, 5, axes=0)), groups - means[:, None]
        distances = np.abs(means - level).mean(1)
        leaks = LEAK * np.abs(detail).max((1, 2)) + 1e-9 * np.abs(level).max()
        is_kept = distances <= SPIKE_DEVIATIONS * np.quantile(distances, 0.7) + leaks
        # A sloping background does not quite cancel within a group.
        steps = (np.arange(self._size) + 0.5) / self._size - 0.5
        detail -= np.gradient(level, axis=0)[:, None] * steps[:, None]
        is_kept &= triggers[rows[:, 0]] > self._done
        kept, self._done = rows[is_kept].ravel(), int(triggers[rows[-1, -1]])
        self._first = level[0] if self._first is None else self._first
        if light > 0:
            gains = np.clip(1 + (level - self._first).mean(1) / light, *GAINS)
            if "gain" in known.codes:
                detail, gains = detail / gains[:, None, None], np.ones_like(gains)
            self.gains[places[kept]] = gains[is_kept].repeat(self._size)
        # The methods take the noise from how the groups' means differ.
        readings = detail + (means - level + self._first)[:, None]
        return places[kept], readings[is_kept].reshape(-1, *buckets.shape[1:]), triggers[kept]


def _smooth(series: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(savgol_filter(series, min(LEVEL_GROUPS, (len(series) - 1) | 1), 2, axis=0))


def _without_hum(
    readings: NDArray[np.float64], columns: NDArray[np.float64], rows: NDArray[np.int64]
) -> NDArray[np.float64]:
    """It is fitted to what the groups' means have beyond their smooth level."""
    seen, means = (each[rows].mean(1) for each in (columns, readings))
    seen, means = seen - _smooth(seen), means - _smooth(means)
    ridge = 1e-4 * len(seen) * np.eye(seen.shape[1])
    return readings - columns @ np.linalg.solve(seen.T @ seen + ridge, seen.T @ means)
