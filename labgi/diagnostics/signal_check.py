"""Whether the buckets answer the patterns, and how many shots late."""

import math
from dataclasses import dataclass

import numpy as np

from labgi.acquisition.ring import OverrunError
from labgi.acquisition.source import Source
from labgi.data.calibration import Calibration
from labgi.data.measurement import Measurement
from labgi.data.shots import Shots
from labgi.ghost.options import Options
from labgi.ghost.reconstruction import reconstruct_with
from labgi_drivers.channels import PATTERN

SIGNAL_CHECK_SHOTS = 64  # the fewest in which a lack of signal says anything about the bench
_LARGEST_SIDE = 64  # finer detail only slows the search


@dataclass(frozen=True, slots=True)
class SignalCheck:
    has_signal: bool
    lag: int
    brightness: float  # the size of the mean bucket in those shots


def informative_shots(source: Source, count: int) -> Shots:
    """The newest shots; but of a basis, the start of its latest pass, since fine patterns hold little."""
    ring, period = source.ring, source.sequence.period if source.sequence else None
    written = ring.written
    if period is None or period <= count or not written:
        return ring.recent(count)
    start = written - 1 - int(ring.get(written - 1, written, {PATTERN}).channels[PATTERN][0]) % period
    if written - start < count and start - period >= ring.oldest:
        start -= period
    try:
        return ring.get(start, start + count)
    except OverrunError:
        return ring.newest(0)


def check_signal(source: Source, shots: Shots) -> SignalCheck | None:
    """The reconstruction's own verdict on these shots. None if they are too few."""
    if len(shots) < SIGNAL_CHECK_SHOTS or source.info.kind != "ghost":
        return None
    patterns, buckets = source.measurement(shots)
    brightness = abs(float(buckets.mean()))
    if not np.ptp(buckets) or (patterns[0] == patterns).all():
        return SignalCheck(False, 0, brightness)
    binning = min(math.ceil(max(patterns.shape[1:]) / _LARGEST_SIDE), *patterns.shape[1:])
    patterns = Calibration(binning=binning).cropped(patterns)
    result = reconstruct_with(Options("dgi", device="cpu"), Measurement(patterns, buckets, shots.trigger))
    return SignalCheck(result.has_signal, result.lag, brightness)
