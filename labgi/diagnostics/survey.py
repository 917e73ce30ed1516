"""Every measurement of the bench's health, taken from the newest shots in a source's ring."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi.acquisition.ring import OverrunError
from labgi.acquisition.source import Source
from labgi.data.calibration import Calibration
from labgi.data.runs import SourceInfo
from labgi.data.shots import Shots
from labgi.diagnostics import light
from labgi.diagnostics.arms import Arms, measure_arms
from labgi.diagnostics.light import Level
from labgi.diagnostics.settling import carry_over
from labgi.diagnostics.signal_check import SignalCheck
from labgi_drivers.channels import BUCKET, CLIPPED, FRAME, MONITOR, OBJECT_FRAME, PATTERN
from labgi_models.optics.speckle_statistics import SpeckleStatistics, speckle_statistics

ARM_SHOTS = 48  # the fewest from which two arms can be compared
_BUDGET_BYTES = 128 * 2**20  # copied out of the ring for one survey, however large the frames
_PROMPT_S = 0.5  # the numbers follow a hand on a mirror within this time
_DRIFT_S = 20.0  # about as long as an image takes to build up
_DARK_MONITOR = 0.02  # of its greatest reading; no laser drifts so far, but a blocked one falls further
_DRIFT_RUNS = 16  # spread over that time; enough to estimate a variance


@dataclass(frozen=True, eq=False, kw_only=True)
class Survey:
    """None and NaN stand for what this rig cannot measure, or not yet."""

    info: SourceInfo
    calibration: Calibration
    levels: dict[str, Level] = field(default_factory=dict)  # by channel
    pictures: dict[str, NDArray[Any]] = field(default_factory=dict)  # uncropped, as the regions see them
    speckle: SpeckleStatistics | None = None
    brightness: float = math.nan  # the size of the mean bucket
    drift: float = math.nan
    lost: float = 0.0  # the fraction of recent triggers
    carry_over: float = math.nan  # the share of each pattern that is still in the next reading
    rate_hz: float = math.nan  # triggers a second, by the shots' own times
    signal: SignalCheck | None = None
    arms: Arms | None = None  # what is left after any registration
    arms_compared: bool = False


def shots_within(info: SourceInfo, most: int, budget_bytes: int = _BUDGET_BYTES) -> int:
    return max(2, min(most, budget_bytes // info.shot_bytes))


def survey(source: Source, signal: SignalCheck | None = None) -> Survey:
    """Quick enough to repeat several times a second. `signal`, which is slower to find, is passed in."""
    info, calibration = source.info, source.calibration
    prompt = int(np.clip(info.rate_hz * _PROMPT_S, 16, 128))
    two_cameras = FRAME in info.channels and OBJECT_FRAME in info.channels
    shots = source.ring.recent(shots_within(info, 192 if two_cameras else prompt))
    found = Survey(info=info, calibration=calibration, signal=signal)
    if len(shots) < 2:
        return found
    series = source.ring.recent(1024, {BUCKET, CLIPPED, PATTERN})
    found = replace(
        found,
        levels=_levels(source, shots[-16:], series[-max(prompt, 64) :]),
        pictures=_pictures(source, shots[-1:]),
        brightness=abs(float(calibration.buckets(shots[-16:]).mean())) if info.kind == "ghost" else math.nan,
        drift=_drift(source, signal),
        carry_over=_carry_over(source, series, signal),
        rate_hz=int(np.ptp(series.trigger)) / (float(np.ptp(series.time_s)) or math.nan),
        lost=1 - len(series) / int(series.trigger[-1] - series.trigger[0] + 1),
    )
    sequence = source.sequence
    if FRAME in found.levels and (sequence is None or sequence.mode == "far-field"):
        found = replace(found, speckle=speckle_statistics(_own_pixels(shots[-prompt:], calibration)))
    if two_cameras and len(shots) >= ARM_SHOTS:
        reference, transmitted = paired_frames(shots, signal.lag if signal else calibration.lag or 0)
        if calibration.registration is not None:
            reference = calibration.registration.apply(reference, transmitted.shape[1:])
        found = replace(found, arms=measure_arms(reference, transmitted), arms_compared=True)
    return found


def paired_frames(shots: Shots, lag: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The reference and object frames of the same light."""
    _, early, late = np.intersect1d(shots.trigger + lag, shots.trigger, return_indices=True)
    return shots.channels[FRAME][early], shots.channels[OBJECT_FRAME][late]


def _levels(source: Source, frames: Shots, series: Shots) -> dict[str, Level]:
    info, calibration, levels = source.info, source.calibration, {}
    regions = {
        FRAME: None if calibration.registration else calibration.region,
        OBJECT_FRAME: calibration.bucket_region,
    }
    for name, bit_depth in info.bit_depths.items():
        pixels, region = frames.channels[name], regions.get(name)
        levels[name] = light.camera_level(pixels if region is None else region.of(pixels), bit_depth)
    if BUCKET in series.channels:
        levels[BUCKET] = light.bucket_level(
            series.channels[BUCKET], series.channels.get(CLIPPED), info.bucket_limits
        )
    elif OBJECT_FRAME not in levels and calibration.bucket_region is not None:
        pixels = calibration.bucket_region.of(frames.channels[FRAME])
        levels[OBJECT_FRAME] = light.camera_level(pixels, info.bit_depths[FRAME])
    return levels


def _pictures(source: Source, shot: Shots) -> dict[str, NDArray[Any]]:
    whole = replace(source.calibration, region=None, binning=1)
    pictures = {FRAME: whole.patterns(shot, source.sequence.intensity if source.sequence else None)[0]}
    return pictures | (
        {OBJECT_FRAME: shot.channels[OBJECT_FRAME][0]} if OBJECT_FRAME in shot.channels else {}
    )


def _own_pixels(shots: Shots, calibration: Calibration) -> NDArray[Any]:
    """Reference frames with no binning or resampling, which would lower the contrast."""
    frames = calibration.corrected(shots.channels[FRAME])
    region = None if calibration.registration else calibration.region
    return frames if region is None else region.of(frames)


def _carry_over(source: Source, series: Shots, signal: SignalCheck | None) -> float:
    """As the bench model found it; or with no image, from the buckets alone."""
    if signal is not None and signal.has_signal:
        return signal.flaws.get("slow_detector", 0.0) + signal.flaws.get("previous_shot", 0.0)
    if source.sequence is None or signal is None:
        return math.nan
    shots = series if BUCKET in series.channels else source.ring.recent(shots_within(source.info, 1024))
    buckets = source.calibration.buckets(shots).reshape(len(shots), -1).mean(1)
    return carry_over(buckets, shots.channels[PATTERN], source.sequence)


def _drift(source: Source, signal: SignalCheck | None) -> float:
    """Of the laser's power, where a monitor or a camera reads it; otherwise the bench model's gain.

    It takes short runs of shots spread over the last seconds, so its cost does not grow with the rate. Runs
    in which the laser was blocked are left out.
    """
    ring, info = source.ring, source.info
    if (channel := next((name for name in (MONITOR, FRAME) if name in info.channels), None)) is None:
        return signal.flaws.get("gain", 0.0) if signal and signal.fits else math.nan
    stop = ring.written // 2 * 2  # whole pairs of a pattern and its inverse
    start = max(ring.oldest + ring.capacity // 8 if ring.oldest else 0, stop - int(_DRIFT_S * info.rate_hz))
    length = (
        min(shots_within(info, 32, _BUDGET_BYTES // 4 // _DRIFT_RUNS), (stop - start) // _DRIFT_RUNS) // 2 * 2
    )
    if length < 2:
        return math.nan
    runs = []
    for first in np.linspace(start + 1, stop - length, _DRIFT_RUNS).astype(int) // 2 * 2:
        with suppress(OverrunError):
            values = ring.get(first, first + length, {channel}).channels[channel]
            if channel == MONITOR:
                runs.append(source.calibration.power(values))
                continue
            powers = values.reshape(length, -1).mean(1, dtype=np.float32)
            if not light.camera_level(values[powers.argmin()], info.bit_depths[FRAME]).dark:
                runs.append(powers)
    blocks = np.array(runs, np.float64).reshape(-1, length)
    return light.drift(blocks[blocks.min(1) > _DARK_MONITOR * blocks.max(initial=0)])
