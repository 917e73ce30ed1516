"""The plain correlation of every raw shot, on a thread that no slow method can hold up."""

import time
from dataclasses import dataclass, replace

import numpy as np

from labgi.acquisition.ring import OverrunError
from labgi.data.calibration import Calibration
from labgi.data.notices import Notice
from labgi.data.shots import Shots
from labgi.live.accumulators import BasisAccumulator, DenseAccumulator
from labgi.live.results import Correlation, Span
from labgi.live.stage import Stage
from labgi.live.state import LiveState
from labgi_drivers.channels import FRAME
from labgi_models.compute import limit_torch
from labgi_models.ghost.correlation import BLOCK_SHOTS

TRACE_SHOTS = 256  # as many as a narrow plot can tell apart
_PERIOD_S = 0.025  # a little shorter than a frame of the window
_RESTS = 4.0  # times as long as a block took, so that large frames come in larger blocks
_BLOCK_VALUES = 2**21  # of dense patterns that are summed at once, in about a millisecond
_BLOCK_READINGS = 2**16  # the same for the shots of a basis


@dataclass(frozen=True, slots=True)
class _Summing:
    """All that the sums depend on. They begin again when it changes."""

    calibration: Calibration
    start: int
    lag: int
    shots_per_image: int | None
    is_fading: bool

    @classmethod
    def wanted_by(cls, state: LiveState) -> "_Summing":
        request = state.request
        window = None if request.settings.accumulate else request.settings.shots_per_image
        start = max(request.start, state.slipped_at)
        return cls(request.calibration, start, state.lag(request), window, request.settings.is_fading)


@dataclass(frozen=True, slots=True)
class _Reached:
    summing: _Summing
    sign: int
    position: int


class RunningSums:
    def __init__(self, state: LiveState) -> None:
        self._state, self._ring = state, state.ring
        self._reader = self._ring.reader("running sums", self._ring.oldest)
        self._from = 0
        self._show_from = 0  # sums that are catching up are not shown, since they would be stale
        self._summing: _Summing | None = None
        self._accumulator: DenseAccumulator | BasisAccumulator = DenseAccumulator(0, None)
        self._block_shots = 1
        self._triggers, self._buckets = np.zeros(0, np.int64), np.zeros(0)
        self._sign = 1
        self._is_begun = True  # false where the sums start in the middle of a basis
        self._reached: _Reached | None = None
        self.newest: Correlation | None = None
        self.problem = ""
        self.stage = Stage("sums", self._step, self._failed)

    @property
    def idle(self) -> bool:
        """Whether `newest`, or `problem`, answers the present request and the newest shots."""
        summing = _Summing.wanted_by(self._state)
        goal = _Reached(summing, self._state.sign, self._ring.written)
        return self._reached == goal and not self._is_short(summing)

    def release(self) -> None:
        self._reader.close()

    def _step(self) -> float:
        limit_torch(1)
        began = time.perf_counter()
        summing, sign = _Summing.wanted_by(self._state), self._state.sign
        if summing != self._summing or self._is_short(summing):
            self._begin(summing)
        try:
            shots = self._reader.read(self._block_shots, timeout_s=0)
        except OverrunError as error:
            # The run goes on: a recording matters more than the picture of it.
            self._state.notices.append(Notice("overrun", f"{error} The images began again."))
            self._state.clear()
            return 0
        if self.newest is not None and sign != self._sign:
            self.newest = replace(self.newest, values=-self.newest.values)
        self._sign = sign
        if len(shots):
            self._add(shots, summing)
        self._reached = _Reached(summing, sign, self._reader.position)
        if self._reader.position + self._block_shots <= self._ring.written:
            return 0
        return min(max(_PERIOD_S, _RESTS * (time.perf_counter() - began)), 8 * _PERIOD_S)

    def _is_short(self, summing: _Summing) -> bool:
        """Whether the end of the run has put older shots within reach."""
        has_more = self._from > max(summing.start, self._ring.oldest)
        return self._ring.closed and not summing.shots_per_image and has_more

    def _begin(self, summing: _Summing) -> None:
        """Sum again, from as far back as is wanted and as the ring allows."""
        state, ring, old, request = self._state, self._ring, self._reader, self._state.request
        self.newest, self.problem = None, ""
        pixels, window, cycle = state.pixels(request), state.window(request), state.shown.cycle
        fading = summing.shots_per_image if summing.is_fading else None
        if cycle is not None and FRAME not in ring.newest(0).channels:
            self._accumulator = BasisAccumulator(cycle, summing.lag, bool(window) and not fading, fading)
            block = _BLOCK_READINGS
        else:
            fading = None if cycle else fading  # of a basis, it would leave only a part
            self._accumulator = DenseAccumulator(summing.lag, None if fading else window, fading)
            block = max(BLOCK_SHOTS, _BLOCK_VALUES // pixels)
        block = (
            min(block, max(BLOCK_SHOTS, fading // 8)) if fading and not cycle else block
        )  # it fades as one
        self._block_shots = max(1, min(block, ring.capacity // 4))
        # While shots arrive, a reader that has to catch up needs a margin between itself and the writer.
        reach = 0 if ring.closed else min(old.position, ring.written - ring.capacity * 3 // 4)
        start = max(summing.start, ring.oldest, reach)
        if window:  # lost shots leave others unpaired
            start = max(start, ring.written - 2 * max(window, 2 * (fading or 0)) - abs(summing.lag))
        self._reader, self._from = ring.reader(old.name, start), start
        old.close()
        self._triggers, self._buckets = np.zeros(0, np.int64), np.zeros(0)
        self._summing, self._show_from = summing, ring.written
        self._is_begun = state.period is None

    def _add(self, shots: Shots, summing: _Summing) -> None:
        began, state, accumulator = time.perf_counter(), self._state, self._accumulator
        waited_s = float(self._ring.recent(1, ()).time_s[-1] - shots.time_s[-1])
        calibration, lookup = summing.calibration, state.shown.lookup
        buckets = calibration.buckets(shots)
        if not self._is_begun and not len(self._triggers):
            self._is_begun = len(state.shown.from_start_of_basis(shots[:1])) > 0
        is_basis = isinstance(accumulator, BasisAccumulator)
        patterns = state.shown.places(shots) if is_basis else calibration.patterns(shots, lookup)
        accumulator.add(patterns, buckets, shots.trigger)
        self._triggers = np.concatenate([self._triggers, shots.trigger])[-TRACE_SHOTS:]
        self._buckets = np.concatenate([self._buckets, buckets.reshape(len(shots), -1).mean(1)])[
            -TRACE_SHOTS:
        ]
        if accumulator.span is None or self._reader.position < self._show_from:
            return
        if not self._is_begun and self._reader.position - self._from < (state.period or 0):
            return  # the middle of a basis alone is no image
        values = self._sign * accumulator.image()
        self.newest = Correlation(
            values=calibration.cropped(values) if is_basis else values,
            span=Span(*accumulator.span, float(shots.time_s[-1])),
            lag=summing.lag,
            reference=calibration.patterns(shots[-1:], lookup)[0].copy(),
            triggers=self._triggers,
            buckets=self._buckets,
            latency_s=waited_s + time.perf_counter() - began,
        )
        self.problem = ""

    def _failed(self, problem: str) -> None:
        self.newest, self.problem = None, problem
        # Stay level with the writer, or a replay would wait for these sums for ever.
        old, self._reader = self._reader, self._ring.reader(self._reader.name)
        old.close()
        self._summing, self._from = None, 0
        self._reached = _Reached(_Summing.wanted_by(self._state), self._state.sign, self._reader.position)
