"""The reconstruction thread. It always takes the newest shots, so a slow method only makes fewer images."""

import math
import time
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from labgi.acquisition.shots import OBJECT_FRAME, Shots
from labgi.acquisition.source import Source
from labgi.diagnostics.speckle import grain_px
from labgi.ghost.follower import BUDGET_S, Follower
from labgi.ghost.methods import METHODS
from labgi.ghost.options import Options
from labgi.ghost.result import Reconstruction, for_viewing
from labgi.live.cores import spare_a_core
from labgi.live.plan import MOST_VALUES, Plan, Planner, pixels_of
from labgi.live.results import LiveImage, Span
from labgi.live.running_sums import RunningSums
from labgi.live.settings import FEWEST_SHOTS
from labgi.live.stage import Stage
from labgi_models.ghost.trust import Trust

_PERIOD_S = 1 / 30
_ASSESS_EVERY_S = 1.0
_LAST_IMAGE_DELAY_S = 0.25  # a restart closes the pipeline in this time, and has no use for a last image
_ACCUMULATED_VALUES = 2**24  # what an open-ended image may take while shots arrive
_PROBE_SHOTS = 512

Measurement = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]  # patterns, buckets and triggers


class Worker:
    def __init__(self, source: Source, planner: Planner, sums: RunningSums) -> None:
        self._source, self._ring, self._planner, self._sums = source, source.ring, planner, sums
        self._followers: dict[str, Follower] = {}
        self._following: tuple[object, ...] = ()
        self._attempt: tuple[object, ...] = ()
        self._done: tuple[object, ...] = ()
        self._ended = False
        self._assessed: tuple[Trust, bool, float] | None = None  # with its verdict, and when
        self.newest: LiveImage | None = None
        self.images = 0
        self.problem = ""
        self.stage = Stage("worker", self._step, self._failed)

    @property
    def idle(self) -> bool:
        """Whether `newest`, or `problem`, answers the current plan and the newest shots."""
        return self._done == (self._planner.plan.request, self._ring.closed, self._ring.written)

    def _step(self) -> float:
        plan, began = self._planner.plan, time.monotonic()
        if self._ring.closed and not self._ended:
            self._ended = True
            return _LAST_IMAGE_DELAY_S if self.newest else 0
        self._attempt = (plan.request, self._ended, self._ring.written)
        if self._attempt == self._done:
            return _PERIOD_S
        spare_a_core(not self._ended)
        shots = self._assemble(plan)
        enough = len(shots) >= (1 if self._ended else FEWEST_SHOTS)
        image = self._reconstruct(shots, plan, began) if enough else None
        if plan.request == self._planner.plan.request:
            self.newest, self.problem = image, ""
            self.images += enough
            self._done = self._attempt
        return max(0.002, _PERIOD_S - (time.monotonic() - began))

    def _assemble(self, plan: Plan) -> Shots:
        """The batch group frame: the newest shots that are merged into one image, within bounded memory."""
        ring, pixels = self._ring, pixels_of(self._source)
        growing = ring.capacity if self._ended else max(_PROBE_SHOTS, _ACCUMULATED_VALUES // pixels)
        most = min(plan.window or growing, max(FEWEST_SHOTS, MOST_VALUES // pixels))
        return ring.newest(min(most, ring.written - plan.start))

    def _reconstruct(self, shots: Shots, plan: Plan, began: float) -> LiveImage:
        following = (plan.settings.options, plan.window, plan.calibration, self._ended)
        if following != self._following:
            self._followers, self._following, self._assessed = {}, following, None
        options = replace(plan.settings.options, lag="auto" if plan.fixed_lag is None else plan.fixed_lag)
        measured = (*self._source.measurement(shots), shots.trigger)
        arm = shots.channels.get(OBJECT_FRAME) if options.estimator == "frames" else None
        arm = None if arm is None else plan.calibration.cropped(arm)
        result = self._follower("image", options, plan).update(*measured, arm)
        if plan.request == self._planner.plan.request:
            self._planner.learn(result)
        duration_s = float(shots.time_s[-1] - shots.time_s[0])
        triggers = int(shots.trigger[-1] - shots.trigger[0])
        trust, grain, still = self._trust(result, measured, plan), None, None
        if result.motion is not None:
            grain = grain_px(measured[0])
            if plan.settings.uncompensated:
                same = shots.trigger.searchsorted(result.first_trigger)
                unmoved = replace(options, motion="none", estimator="likelihood")
                still = self._follower("still", unmoved, plan).update(*(each[same:] for each in measured))
        elif plan.window is None and METHODS[options.method].kind == "correlation":
            result = self._from_all_shots(result)
        return LiveImage(
            reconstruction=result,
            span=Span(result.first_trigger, result.last_trigger, result.shots, float(shots.time_s[-1])),
            options=options,
            trust=trust,
            latency_s=time.monotonic() - began,
            rate_hz=triggers / duration_s if duration_s > 0 else self._source.info.rate_hz,
            uncompensated=still,
            grain_px=grain,
        )

    def _follower(self, name: str, options: Options, plan: Plan) -> Follower:
        """Only an open-ended image gives up shots to keep time: the user chose a window's length."""
        if name not in self._followers:
            budget_s = None if self._ended else math.inf if plan.window else BUDGET_S
            self._followers[name] = Follower(options, budget_s)
        return self._followers[name]

    def _trust(self, result: Reconstruction, measured: Measurement, plan: Plan) -> Trust:
        """The figures cost as much as a quick image, and cannot be read at 30 a second."""
        if self._assessed is not None and not self._ended:
            trust, had_signal, at = self._assessed
            if had_signal == result.has_signal and time.monotonic() < at + _ASSESS_EVERY_S:
                return trust
        if plan.fixed_lag is not None and not self._ended:
            probe = self._follower("lag", Options("dgi", device=plan.settings.options.device), plan)
            self._planner.check_fixed_lag(probe.update(*(each[-_PROBE_SHOTS:] for each in measured)))
        self._assessed = (result.trust, result.has_signal, time.monotonic())
        return result.trust

    def _from_all_shots(self, result: Reconstruction) -> Reconstruction:
        """A correlation need not stop at the shots that the worker can hold: the sums have them all."""
        while self._ended and not self._sums.covers(self._planner.plan, self._ring.written):
            if self.stage.closing.wait(0.01):
                break
        whole = self._sums.newest
        if whole is None or whole.lag != result.lag or whole.span.first >= result.first_trigger:
            return result
        values = (-1 if result.inverted else 1) * whole.sums.image(result.method).numpy()
        return replace(
            result,
            values=values,
            image=for_viewing(values),
            shots=whole.span.count,
            first_trigger=whole.span.first,
            last_trigger=whole.span.last,
        )

    def _failed(self, problem: str) -> None:
        self.newest, self.problem, self._done = None, problem, self._attempt
