"""A whole run in one call."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from labgi.acquisition.recorder import Recorder
from labgi.acquisition.run import Acquisition
from labgi.data.calibration import Calibration, PatternLookup
from labgi.data.errors import LabgiError, whole_number
from labgi.data.measurement import Measurement, measured, motion_clock, pairing_notices
from labgi.data.notices import Notice
from labgi.data.shots import Shots
from labgi.data.stacks import BLOCK_BYTES, Stack
from labgi.rig import Rig, load_rig
from labgi.sessions.layout import TIME
from labgi_drivers.channels import FRAME, PATTERN
from labgi_models.optics.bases import BasisPatterns

MAX_ACQUIRED_BYTES = 4 * 2**30  # of raw shots; calibrated frames can take four times as much again
POLL_S = 0.1  # waits go in slices, since Ctrl+C cannot interrupt one on Windows


def acquire(
    rig: str | PathLike[str] | Rig, shots: int, *, calibration: Calibration | None = None
) -> Measurement:
    """Take shots on a ghost imaging bench, and return them in memory. The ring's size sets no limit.

    Args:
        rig: A rig file, the name of a shipped rig, or a `Rig`.
        shots: How many, N. A lost shot is made up for, and leaves a jump in the triggers.
        calibration: One that was measured on this rig, in place of the rig file's regions alone.

    Returns:
        Exactly N shots: `patterns` (N, H, W), `buckets` (N,) in the detector's unit, `triggers` (N,), and
        every raw channel in `channels`. It can be pickled.

    Raises:
        LabgiError: The run ended early, or its shots would take over 4 GiB. Use `record` for long runs.
    """
    source, shots = bench(rig, calibration), whole_number("The number of shots", shots, least=1)
    if source.rig.kind != "ghost":
        raise LabgiError(
            f"{source.rig.name} is an ESPI rig, with no buckets. Use labgi.record for its frames."
        )
    source.start(shots)
    try:
        raw = _every_shot(source, shots)
    finally:
        source.stop()
    return measurement_of(source, raw)


@contextmanager
def recording(source: Acquisition, path: Path, notes: str) -> Iterator[Recorder]:
    """Record a run that has just started. Leaving the block ends the run, and raises if anything failed."""
    try:
        recorder = Recorder(source, path, notes)
        try:
            yield recorder
        finally:
            source.stop()
            recorder.wait()
    finally:
        source.stop()
    if recorder.error:
        raise LabgiError(recorder.error)
    if source.status.message:
        raise LabgiError(f"{source.status.message} {path} holds the first {recorder.shots:,} shots.")


def bench(rig: str | PathLike[str] | Rig, calibration: Calibration | None) -> Acquisition:
    source = Acquisition(load_rig(rig))
    source.calibration = calibration or source.calibration
    return source


def _every_shot(source: Acquisition, count: int) -> Shots:
    info, taken = source.info, 0
    if (nbytes := count * info.shot_bytes) > MAX_ACQUIRED_BYTES:
        raise LabgiError(
            f"{count:,} shots would take {nbytes / 2**30:,.1f} GiB, and labgi.acquire holds at most "
            f"{MAX_ACQUIRED_BYTES // 2**30}. Use labgi.record, which writes them to disk."
        )
    shots, block = Shots.zeros(count, info.channels), max(1, BLOCK_BYTES // info.shot_bytes)
    with source.ring.reader("script", 0) as reader:
        while not reader.finished:
            new = reader.read(block, POLL_S)
            shots.put(slice(taken, taken + len(new)), new)
            taken += len(new)
    if source.status.message:
        raise LabgiError(f"{source.status.message} The run ended after {taken:,} of {count:,} shots.")
    return shots


def measurement_of(source: Acquisition, raw: Shots) -> Measurement:
    """A run's raw shots, under its calibration."""
    calibration, status = source.calibration, source.status
    patterns: Stack | BasisPatterns | NDArray[Any]
    if FRAME in raw.channels or source.sequence is None:
        patterns = calibration.patterns(raw)
        whole_shape = raw.channels[FRAME].shape[1:]
    else:  # computed where they are sliced, since a large basis would not fit in memory
        read = partial(_computed_patterns, calibration, raw, source.sequence.intensity)
        sample, whole_shape = read(0, 1), source.sequence.image_shape
        patterns = Stack((len(raw), *sample.shape[1:]), sample.dtype, read)
        if sample.shape[1:] == whole_shape:
            patterns = source.sequence.basis(raw.channels[PATTERN]) or patterns
    found = measured(patterns, calibration.readings(raw), raw.trigger, raw.channels, calibration, whole_shape)
    notices = pairing_notices(status.gaps, raw.trigger)
    if status.lost:
        text = (
            f"{status.lost:,} triggers gave no shot. Give `triggers` to labgi.reconstruct, to allow for them."
        )
        notices += (Notice("lost_shots", text),)
    return replace(
        found,
        notices=notices,
        origin={
            "rig": source.rig.name,
            "simulated": source.info.simulated,
            "settings": source.info.settings,
            "pixel_size_um": (size := source.info.pixel_size_um) and size * calibration.binning,
        },
        lag=calibration.lag,
        object_frames=None if found.object_frames is None else Stack.of(found.object_frames[:]),
        channels={**raw.channels, TIME: raw.time_s},
        time_s=motion_clock(raw.time_s, source.info.simulated),
    )


def _computed_patterns(
    calibration: Calibration, shots: Shots, lookup: PatternLookup, start: int, stop: int
) -> NDArray[Any]:
    return calibration.patterns(shots[start:stop], lookup)
