"""A session or an imported measurement as a source of shots, so that the live pipeline reprocesses it."""

import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labgi.acquisition.ring import SMALLEST_RING, Ring
from labgi.data.calibration import Calibration
from labgi.data.errors import LabgiError, translated
from labgi.data.measurement import Measurement
from labgi.data.runs import FinishReason, RunState, SourceInfo, Status
from labgi.data.shots import Shots
from labgi.sessions.chunks import CHUNK_BYTES
from labgi.sessions.session import Session
from labgi_drivers.channels import BUCKET, CLIPPED, FRAME, MONITOR, PATTERN, Channel
from labgi_models.optics.bases import BasisPatterns
from labgi_models.optics.patterns import PatternSequence

RING_BYTES = 2**30  # holds a usual session whole, so that a new setting needs no second reading
_TICK_S = 0.03  # one frame of the window
_NOMINAL_HZ = 1000.0  # imported files have no clock


@dataclass(frozen=True)
class _ListedBasis(PatternSequence):
    """An imported basis as if an SLM had shown it, so that a replay carries its numbers and no pixels."""

    listed: BasisPatterns = field(kw_only=True, repr=False, compare=False)

    @property
    def period(self) -> int:
        return len(self.listed)

    def basis(self, numbers: ArrayLike) -> BasisPatterns:
        return self.listed.take(np.atleast_1d(np.asarray(numbers, np.int64)) % self.period)

    def intensity(self, numbers: ArrayLike) -> NDArray[np.float32]:
        return self.basis(numbers)[:].astype(np.float32, copy=False)


def with_basis_recognised(measurement: Measurement) -> Measurement:
    """With its patterns as an operator, if they are a basis. Only so is every image made from all of it."""
    from labgi_models.optics.recognition import recognise_basis  # only now, since torch loads slowly

    if isinstance(measurement.patterns, BasisPatterns) or measurement.object_frames is not None:
        return measurement
    return replace(measurement, patterns=recognise_basis(measurement.patterns) or measurement.patterns)


class Imported:
    """A measurement with what a replay needs of a session. A missing reading is a lost shot.

    An array or a folder is searched for a basis, which reads all of one that is.
    """

    state = "completed"

    def __init__(self, measurement: Measurement, name: str) -> None:
        self.measurement = measurement = with_basis_recognised(measurement)
        self.calibration = Calibration()
        patterns, buckets = measurement.patterns, measurement.buckets
        self._rows = np.flatnonzero(np.isfinite(buckets.reshape(len(buckets), -1)).all(axis=1))
        self.sequence = self.lookup = None
        channels = {FRAME: Channel(patterns.shape[1:], patterns.dtype.name)}
        if isinstance(patterns, BasisPatterns):
            self.sequence = _ListedBasis(
                patterns.kind, patterns.image_shape, inverse_pairs=False, listed=patterns
            )
            self.lookup, channels = self.sequence.intensity, {PATTERN: Channel((), "int64")}
        series = {BUCKET: buckets, MONITOR: measurement.monitor, CLIPPED: measurement.clipped}
        self._series = {name: each for name, each in series.items() if each is not None}
        channels |= {name: Channel(each.shape[1:], each.dtype.name) for name, each in self._series.items()}
        self.info = SourceInfo(
            name=name,
            kind="ghost",
            simulated=bool(measurement.origin.get("simulated")),
            rate_hz=_NOMINAL_HZ,
            exposure_us=0.0,
            channels=channels,
            bucket_unit="a.u.",
            settings=measurement.origin,
        )

    def __len__(self) -> int:
        return len(self._rows)

    def refresh(self) -> None:
        """An imported file does not grow."""

    def shots(self, start: int, stop: int) -> Shots:
        whole, rows = self.measurement, self._rows[start:stop]
        channels = {FRAME: whole.patterns[rows]} if self.sequence is None else {PATTERN: rows}
        channels |= {name: each[rows] for name, each in self._series.items()}
        return Shots(whole.triggers[rows], whole.triggers[rows] / _NOMINAL_HZ, channels)


class Replay:
    """A `Source` that gives the shots in `span`, and waits for its readers rather than lose one.

    Each run begins paused at the first shot, so that readers can join before `play` or `seek`. With no end to
    `span`, it follows a session that is still being written.
    """

    def __init__(
        self, recording: Session | Imported, span: slice = slice(None), speed: float | None = None
    ) -> None:
        self.recording = recording
        self.span = span
        self.speed = speed  # times the recorded rate; None is as fast as the readers go
        self.calibration = recording.calibration
        self.sequence = recording.sequence
        self.info = recording.info
        self.ring = Ring(self.info.channels, 1)
        self.status = Status()
        self.playing = False
        self.position = self.first  # the next shot of the recording
        self._target = 0
        self._error: str | None = None
        self._halt, self._changed = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def first(self) -> int:
        return range(len(self.recording))[self.span].start

    @property
    def end(self) -> int:
        return max(self.first, range(len(self.recording))[self.span].stop)

    @property
    def destination(self) -> int:
        """Where it is, or is seeking to."""
        return max(self.position, self._target)

    def start(self, shots: int | None = None) -> None:
        if not self.wait(0):
            raise LabgiError("The replay is already running. Stop it first.")
        first, limit = self.first, self.span.stop
        if shots is not None:
            limit = min(self.end, first + shots)
        growing = self.recording.state == "recording"
        if first == self.end and not growing:
            raise LabgiError(f"That range holds none of the {len(self.recording):,} shots. Choose another.")
        shot_bytes = self.info.shot_bytes
        capacity = max(SMALLEST_RING, min(RING_BYTES // shot_bytes, 2**20 if growing else self.end - first))
        self.ring = Ring(self.info.channels, capacity)
        self.status, self.position, self._target = Status(RunState.RUNNING), first, first
        self.playing, self._error = False, None
        self._halt.clear()
        block = max(1, min(CHUNK_BYTES // shot_bytes, capacity // 2))
        self._thread = threading.Thread(
            target=self._run, args=(limit, block), name="labgi replay", daemon=True
        )
        self._thread.start()

    def play(self) -> None:
        self.playing = True
        self._changed.set()

    def pause(self) -> None:
        self.playing, self._target = False, self.position

    def seek(self, position: int) -> None:
        """Run forward to that shot at full speed. To go back, start again and seek."""
        self._target = position
        self._changed.set()

    def stop(self, error: str | None = None) -> None:
        self._error = self._error or error
        self._halt.set()
        self._changed.set()
        if self._thread is not None:
            self._thread.join()

    def wait(self, timeout_s: float) -> bool:
        if self._thread is not None:
            self._thread.join(timeout_s)
        return self._thread is None or not self._thread.is_alive()

    def measurement(self, shots: Shots) -> tuple[NDArray[Any], NDArray[np.float64]]:
        return self.calibration.measurement(shots, self.recording.lookup)

    def truth(self, trigger: int) -> None:
        """No recording holds the truth."""

    def _run(self, limit: int | None, block: int) -> None:
        reason = FinishReason.FAILED
        try:
            with translated():
                reason = self._feed(limit, block)
        except LabgiError as error:
            self._error = str(error)
        finally:
            self.playing = False
            reason = FinishReason.FAILED if self._error else reason
            self.status = replace(
                self.status, state=RunState.FINISHED, reason=reason, message=self._error or ""
            )
            self.ring.close()

    def _feed(self, limit: int | None, block: int) -> FinishReason:
        due, clock, first_trigger = 0.0, time.monotonic(), None
        while not self._halt.is_set():
            end = len(self.recording) if limit is None else min(limit, len(self.recording))
            if self.position >= end:
                if end == limit or self.recording.state != "recording":
                    return FinishReason.COMPLETED
                self._halt.wait(0.2)
                self.recording.refresh()
                continue
            elapsed, clock = time.monotonic() - clock, time.monotonic()
            if self.position < self._target:
                due = self._target - self.position
            elif not self.playing:
                due = 0.0
            elif self.speed is None:
                due = block
            else:  # a backlog is not made up for later
                due = min(due + elapsed * self.speed * self.info.rate_hz, 4 * block)
            count = min(int(due), block, end - self.position)
            if count and self.ring.wait_for_room(count, _TICK_S):
                shots = self.recording.shots(self.position, self.position + count)
                self.ring.write(shots)
                first_trigger = int(shots.trigger[0]) if first_trigger is None else first_trigger
                lost = int(shots.trigger[-1]) + 1 - first_trigger - self.ring.written
                self.status = replace(self.status, shots=self.ring.written, lost=lost)
                self.position, due = self.position + count, due - count
            if count < block and self.position < end:
                self._changed.wait(_TICK_S)
                self._changed.clear()
        return FinishReason.STOPPED
