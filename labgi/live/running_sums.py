"""The correlation image, from every shot, on a thread that no slow method can hold up."""

import time
from dataclasses import replace

import numpy as np

from labgi.acquisition.ring import OverrunError
from labgi.acquisition.source import Source
from labgi.data.shots import Shots
from labgi.live.plan import Plan, Planner, pixels_of
from labgi.live.results import Correlation, Span
from labgi.live.stage import Stage
from labgi.live.tally import Tally
from labgi_models.compute import limit_torch

TRACE_SHOTS = 256
_PERIOD_S = 0.015
_BLOCK_VALUES = 2**21


class RunningSums:
    def __init__(self, source: Source, planner: Planner) -> None:
        self._source, self._ring, self._planner = source, source.ring, planner
        self._reader = self._ring.reader("running sums", self._ring.oldest)
        self._from = 0
        self._show_from = 0  # sums that are catching up are not shown, since they would be stale
        self._summing: tuple[object, ...] = ()
        self._tally = Tally(0, None)
        self._block_shots = 1
        self._trace = (np.zeros(0, np.int64), np.zeros(0))
        self._sign = 1
        self._reached: tuple[object, int] = (None, 0)
        self.newest: Correlation | None = None
        self.problem = ""
        self.stage = Stage("sums", self._step, self._failed)

    def covers(self, plan: Plan, position: int) -> bool:
        """Whether `newest`, or `problem`, is what this plan makes of the shots before `position`."""
        summed, reached = self._reached
        return (
            summed == (_what_is_summed(plan), plan.inverted) and reached >= position and not self._short(plan)
        )

    def release(self) -> None:
        self._reader.close()

    def _step(self) -> float:
        limit_torch(1)
        plan = self._planner.plan
        if _what_is_summed(plan) != self._summing or self._short(plan):
            self._begin(plan)
        try:
            shots = self._reader.read(self._block_shots, timeout_s=0)
        except OverrunError as error:
            # The run goes on: a recording matters more than the picture of it.
            self._planner.notices.append(f"{error} The images began again.")
            self._planner.change(start=self._ring.written)
            return 0
        if len(shots):
            self._add(shots, plan)
        elif self.newest is not None and self._sign != (-1 if plan.inverted else 1):
            self._sign = -self._sign
            self.newest = replace(self.newest, values=-self.newest.values)
        self._reached = ((self._summing, plan.inverted), self._reader.position)
        return 0 if self._reader.position + self._block_shots <= self._ring.written else _PERIOD_S

    def _short(self, plan: Plan) -> bool:
        """Whether the end of the run has put older shots within reach."""
        return self._ring.closed and not plan.window and self._from > max(plan.start, self._ring.oldest)

    def _begin(self, plan: Plan) -> None:
        """Sum again, from as far back as the plan wants and the ring allows."""
        ring, old = self._ring, self._reader
        self.newest, self.problem = None, ""
        pixels = pixels_of(self._source)
        self._block_shots = max(1, min(_BLOCK_VALUES // pixels, ring.capacity // 4))
        window = plan.window_for(pixels)
        # While shots arrive, a reader that has to catch up needs a margin between itself and the writer.
        reach = 0 if ring.closed else min(old.position, ring.written - ring.capacity * 3 // 4)
        start = max(plan.start, ring.oldest, reach)
        if window:
            start = max(start, ring.written - 2 * window - abs(plan.lag))  # lost shots leave others unpaired
        self._reader, self._from = ring.reader(old.name, start), start
        old.close()
        self._tally, self._show_from = Tally(plan.lag, window), ring.written
        self._trace = (np.zeros(0, np.int64), np.zeros(0))
        self._summing = _what_is_summed(plan)

    def _add(self, shots: Shots, plan: Plan) -> None:
        began = time.perf_counter()
        waited_s = float(self._ring.recent(1, ()).time_s[-1] - shots.time_s[-1])
        patterns, buckets = self._source.measurement(shots)
        if self._source.calibration is not plan.calibration:
            return  # it changed under this block; the next step begins again
        triggers = np.concatenate([self._trace[0], shots.trigger])[-TRACE_SHOTS:]
        self._trace = (triggers, np.concatenate([self._trace[1], buckets])[-TRACE_SHOTS:])
        tally = self._tally
        tally.add(patterns, buckets, shots.trigger)
        if tally.sums is not None and self._reader.position >= self._show_from:
            self._sign = -1 if plan.inverted else 1
            self.newest = Correlation(
                values=self._sign * tally.sums.image("dgi").numpy(),
                span=Span(tally.first, tally.last, tally.sums.count, float(shots.time_s[-1])),
                lag=plan.lag,
                sums=tally.sums,
                reference=patterns[-1].copy(),
                triggers=triggers,
                buckets=self._trace[1],
                latency_s=waited_s + time.perf_counter() - began,
            )
            self.problem = ""

    def _failed(self, problem: str) -> None:
        self.newest, self.problem = None, problem
        # Stay level with the writer, or a replay would wait for these sums for ever.
        old, self._reader = self._reader, self._ring.reader(self._reader.name)
        old.close()
        self._summing, self._from = (), 0
        plan = self._planner.plan
        self._reached = ((_what_is_summed(plan), plan.inverted), self._reader.position)


def _what_is_summed(plan: Plan) -> tuple[object, ...]:
    return plan.calibration, plan.start, plan.lag, plan.window
