"""Sums of shots that have been through the bench model, so that a run of any length makes one image."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labgi.data.errors import translated
from labgi.data.measurement import Measurement
from labgi.data.notices import Notice
from labgi.ghost.inputs import check
from labgi.ghost.options import Options
from labgi.ghost.preprocessing import WarmStart, preprocess
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction, for_viewing
from labgi_drivers.channels import PATTERN
from labgi_models.bench_model.flaws import Flaws
from labgi_models.compute import find_device, inference
from labgi_models.optics.bases import BasisPatterns

CLEAR_SPLIT_HALF = 0.3  # from which an image is clear enough to show that it has changed, or gone
SAME_SCENE = 0.75  # of the correlation that noise would leave between two images, itself known to 15 %

CHANGED = Notice(
    "changed", "The newest shots show another scene than the earlier ones, so the image mixes the two."
)
SIGNAL_LOST = Notice(
    "blocked",
    "Some shots hold no image, though earlier ones did, so they were left out. Look for a blocked beam or a "
    "closed shutter.",
)
_OF_ONE_PART = ("no_signal", "prior_not_run", "lag", "inverted")  # notices that a later part supersedes


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckedSums:
    """Some shots, corrected and summed. Their memory does not grow with their number."""

    shots: int
    first_trigger: int
    last_trigger: int
    lag: int
    textbook: NDArray[Any]  # the mean of the parts' correlation images, or plain inverses
    signal_to_noise: float  # of that image, in power; 0 where it is not clear
    has_signal: bool
    notices: Mapping[str, Notice]  # the newest of each code
    flaws: Mapping[str, float]
    is_current: bool = True  # false while the newest shots have lost the signal
    newest: Reconstruction | None = None  # of dense patterns: that of the last part
    cycle: BasisPatterns | None = None
    readings: Any = 0.0  # of a basis: (P, C), the sum of each pattern's buckets, less their part's level
    counts: Any = 0  # (P,)
    level: Any = 0.0  # (C,), summed over the shots

    @classmethod
    def of(
        cls, measurement: Measurement, cycle: BasisPatterns | None, options: Options, start: WarmStart
    ) -> Self:
        """Of one part of a run. Dense patterns need a correlation as their method."""
        if cycle is not None:
            return cls._of_basis(measurement, cycle, options, start)
        result = reconstruct_with(replace(options, motion="none"), measurement, start)
        return cls(
            shots=result.shots,
            first_trigger=result.first_trigger,
            last_trigger=result.last_trigger,
            lag=result.lag,
            textbook=result.values.astype(np.float64),
            signal_to_noise=_signal_to_noise(result.trust.split_half * result.has_signal),
            has_signal=result.has_signal,
            notices={notice.code: notice for notice in result.notices},
            flaws=result.flaws,
            newest=result,
        )

    @classmethod
    def _of_basis(
        cls, measurement: Measurement, cycle: BasisPatterns, options: Options, start: WarmStart
    ) -> Self:
        with translated(), inference():
            inputs = check(measurement, find_device(options.device))
            found = preprocess(inputs, options, start)
        places = measurement.channels[PATTERN][found.fit.source[found.fit.used].numpy()] % len(cycle)
        buckets = found.shots.buckets.cpu().numpy() * inputs.bucket_unit + inputs.bucket_level
        level = np.median(buckets, axis=1)
        readings = [np.bincount(places, each, len(cycle)) for each in buckets - level[:, None]]
        image = cycle.take(places).adjoint((buckets.T - level) / np.bincount(places)[places, None])
        return cls(
            shots=len(places),
            first_trigger=int(measurement.triggers[0]),
            last_trigger=int(measurement.triggers[-1]),
            lag=found.lag,
            textbook=found.sign * image,
            signal_to_noise=_signal_to_noise(found.trust.split_half * found.has_signal),
            has_signal=found.has_signal,
            notices={notice.code: notice for notice, _ in found.findings},
            flaws={notice.code: size for notice, size in found.findings if size is not None},
            cycle=cycle,
            readings=np.stack(readings, 1),
            counts=np.bincount(places, minlength=len(cycle)),
            level=level * len(places),
        )

    def after(self, earlier: Self | None) -> Self:
        """The sums of both. Shots that have lost a clear signal are left out."""
        if earlier is None:
            return self
        if earlier.signal_to_noise and not self.has_signal:
            notices = {**earlier.notices, SIGNAL_LOST.code: SIGNAL_LOST}
            return replace(earlier, last_trigger=self.last_trigger, notices=notices, is_current=False)
        lasting = {code: each for code, each in earlier.notices.items() if code not in _OF_ONE_PART}
        changed = {CHANGED.code: CHANGED} if self._differs_from(earlier) else {}
        shots = earlier.shots + self.shots
        return replace(
            self,
            shots=shots,
            first_trigger=earlier.first_trigger,
            textbook=(earlier.textbook * earlier.shots + self.textbook * self.shots) / shots,
            signal_to_noise=earlier.signal_to_noise + self.signal_to_noise,
            has_signal=earlier.has_signal or self.has_signal,
            notices={**lasting, **self.notices, **changed},
            flaws={**{code: earlier.flaws[code] for code in lasting.keys() & earlier.flaws}, **self.flaws},
            readings=earlier.readings + self.readings,
            counts=earlier.counts + self.counts,
            level=earlier.level + self.level,
        )

    def _differs_from(self, earlier: Self) -> bool:
        if not (self.signal_to_noise and earlier.signal_to_noise):
            return False
        if self.newest is not None and self.newest.method == "gi":
            return False  # it is noisier than `dgi`, whose halves measured the noise
        expected = math.sqrt(math.prod(1 / (1 + 1 / each.signal_to_noise) for each in (self, earlier)))
        return bool(
            np.corrcoef(self.textbook.ravel(), earlier.textbook.ravel())[0, 1] < SAME_SCENE * expected
        )

    def reconstruction(self, options: Options, start: WarmStart) -> Reconstruction:
        """The image of all these shots: the mean correlation, or that of each pattern's mean reading."""
        notices = dict(self.notices)
        if self.cycle is None:
            assert self.newest is not None
            values = self.textbook.astype(np.float32)
            has_signal = self.has_signal
            result = replace(
                self.newest, values=values, image=for_viewing(values), has_signal=has_signal, fits=has_signal
            )
        else:
            read = np.flatnonzero(self.counts)
            means = self.readings[read] / self.counts[read, None] + self.level / self.shots
            flaws = replace(Flaws.none(), inverted=options.flaws.inverted)
            corrected = replace(options, lag=0, motion="none", flaws=flaws)
            result = reconstruct_with(corrected, Measurement(self.cycle.take(read), means, read), start)
            notices |= {notice.code: notice for notice in result.notices}
        if result.has_signal:
            notices.pop("no_signal", None)
        return replace(
            result,
            fits=result.fits and self.is_current and not notices.keys() & {"changed", "order"},
            notices=tuple(notices.values()),
            flaws={**self.flaws, **result.flaws},
            lag=self.lag,
            outliers=(),  # they are rows of one part
            shots=self.shots,
            first_trigger=self.first_trigger,
            last_trigger=self.last_trigger,
        )


def _signal_to_noise(split_half: float) -> float:
    """Each half has half the ratio q of the whole, and the two correlate by q / (q + 2)."""
    return 2 * split_half / max(1 - split_half, 1e-6) if split_half > CLEAR_SPLIT_HALF else 0.0
