"""What the reconstruction itself says of a bench: its verdict, its lag and the flaws that it found."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

import numpy as np

from labgi.acquisition.ring import OverrunError
from labgi.acquisition.source import Source
from labgi.data.notices import Notice
from labgi.data.shots import Shots
from labgi.ghost.options import Options
from labgi.ghost.raw_shots import ShownPatterns
from labgi.ghost.reconstruction import reconstruct_with
from labgi_drivers.channels import PATTERN

SIGNAL_CHECK_SHOTS = 64  # the fewest in which a lack of signal says anything about the bench
_LARGEST_SIDE = 64  # of dense patterns; finer detail only slows the search
_CLOCK_SLACK_S = 2.0  # a calibration's time is kept in whole seconds, and noted after its shots
_DARK_PAUSE_S = 60.0  # within which a dark spell is still taken for that of a calibration


@dataclass(frozen=True, slots=True, kw_only=True)
class SignalCheck:
    """The fields of a `Reconstruction` that speak of the bench, and what they were found in."""

    brightness: float  # the size of the mean bucket
    shots: int
    has_signal: bool = False
    fits: bool = False
    lag: int = 0
    notices: tuple[Notice, ...] = ()
    flaws: Mapping[str, float] = field(default_factory=dict)
    independent_shots: float = math.nan
    spans_darks: bool = False  # the laser was blocked on purpose during these shots, for a calibration


def informative_shots(source: Source, count: int) -> Shots:
    """The newest shots; but of a long basis, the start of its last pass: fine patterns hold little."""
    ring, period = source.ring, source.sequence.period if source.sequence else None
    written = ring.written
    if period is None or period <= count or not written:
        return ring.recent(count)
    start = written - 1 - int(ring.get(written - 1, written, {PATTERN}).channels[PATTERN][0]) % period
    if written - start < count and start - period >= ring.oldest:
        start -= period
    try:
        return ring.get(max(start, 0), start + count)
    except OverrunError:
        return ring.newest(0)


def check_signal(source: Source, shots: Shots, options: Options | None = None) -> SignalCheck | None:
    """The reconstruction's own verdict on these shots, by default with `dgi`. None if they are too few."""
    if len(shots) < SIGNAL_CHECK_SHOTS or source.info.kind != "ghost":
        return None
    shown, calibration = ShownPatterns.of(source.sequence), source.calibration
    measurement = shown.measurement(shots, calibration)
    patterns, buckets = measurement.patterns, measurement.buckets
    found = SignalCheck(
        brightness=abs(float(buckets.mean())), shots=len(shots), spans_darks=_spans_darks(source, shots)
    )
    is_operator = shown.is_operator(shots, calibration)
    if not np.ptp(buckets, axis=0).any() or not (is_operator or np.ptp(patterns[:8], axis=0).any()):
        return found
    if not is_operator:
        binning = min(math.ceil(max(patterns.shape[1:]) / _LARGEST_SIDE), *patterns.shape[1:])
        measurement = shown.measurement(shots, replace(calibration, binning=calibration.binning * binning))
    result = reconstruct_with(options or Options("dgi", device="cpu"), measurement)
    return replace(
        found,
        has_signal=result.has_signal,
        fits=result.fits,
        lag=result.lag,
        notices=(*measurement.notices, *result.notices),
        flaws=result.flaws,
        independent_shots=result.trust.independent_shots,
    )


def _spans_darks(source: Source, shots: Shots) -> bool:
    """Whoever takes darks blocks the laser before the calibration, and unblocks it some time after."""
    times = [source.calibration.measured.get(name) for name in ("darks", "offset")]
    newest_s = source.info.started_unix_s + float(shots.time_s[-1])
    return any(
        -_CLOCK_SLACK_S < newest_s - datetime.fromisoformat(each).timestamp() < _DARK_PAUSE_S
        for each in times
        if each
    )
