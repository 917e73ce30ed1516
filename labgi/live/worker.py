"""The reconstruction thread. It always takes the newest shots, so a slow method only makes fewer images."""

import math
import time
from contextlib import suppress
from dataclasses import replace

from labgi.acquisition.source import Source
from labgi.data.errors import LabgiError
from labgi.data.measurement import Measurement
from labgi.data.stacks import Stack
from labgi.ghost.methods import find_method
from labgi.ghost.options import Options
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction, for_viewing
from labgi.ghost.streaming import BUDGET_S, StreamingReconstructor
from labgi.live.batch import SURE_SHOTS, Batch, assemble
from labgi.live.plan import Plan, Planner
from labgi.live.results import LiveImage, Span
from labgi.live.running_sums import RunningSums
from labgi.live.stage import Stage
from labgi.rig.tables import SHORTEST_WINDOW
from labgi_drivers.channels import OBJECT_FRAME
from labgi_models.compute import CancelledError, cancellable, spare_a_core
from labgi_models.ghost.trust import Trust
from labgi_models.optics.speckle_statistics import grain_px

_PERIOD_S = 1 / 30
_ASSESS_EVERY_S = 1.0
_LAST_IMAGE_DELAY_S = 0.25  # a restart closes the pipeline in this time, and has no use for a last image


class Worker:
    def __init__(self, source: Source, planner: Planner, sums: RunningSums) -> None:
        self._source, self._ring, self._planner, self._sums = source, source.ring, planner, sums
        self._reconstructor = StreamingReconstructor(Options())
        self._probed: tuple[object, float] = (None, 0.0)
        self._following: tuple[object, ...] = ()
        self._attempt: tuple[object, ...] = (None,)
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

    @property
    def outdated(self) -> bool:
        """Whether `newest` is from before a change of settings, or before the run's end."""
        return self._done[:2] != (self._planner.plan.request, self._ring.closed)

    def _step(self) -> float:
        plan, began = self._planner.plan, time.perf_counter()
        if self._ring.closed and not self._ended:
            self._ended = True
            return _LAST_IMAGE_DELAY_S if self.newest else 0
        self._attempt = (plan.request, self._ended, self._ring.written)
        if self._attempt == self._done:
            return _PERIOD_S
        spare_a_core(not self._ended)
        batch = assemble(self._source, self._ring, plan, self._ended)
        enough = len(batch.shots) >= (1 if self._ended else SHORTEST_WINDOW)
        whole = self._ended or batch.basis is not None  # no shot may be left out to save time
        try:
            with cancellable(lambda: self._unwanted(plan)):
                image = self._reconstruct(batch, plan, whole, began) if enough else None
        except CancelledError:
            return 0
        if not self._unwanted(plan):
            self.newest, self.problem = image, ""
            self.images += enough
            self._done = self._attempt
        return max(0.002, _PERIOD_S - (time.perf_counter() - began))

    def _unwanted(self, plan: Plan) -> bool:
        return self.stage.closing.is_set() or plan.request != self._planner.plan.request

    def _reconstruct(self, batch: Batch, plan: Plan, whole: bool, began: float) -> LiveImage:
        searching = plan.fixed_lag is None and batch.basis is None
        if not searching:
            self._probe_lag(batch, plan)
        options = replace(plan.settings.options, lag="auto" if searching else self._planner.plan.lag)
        following = (options, plan.window, plan.calibration, self._ended)
        if following != self._following:
            # Only an open-ended image gives up shots to keep time: the user chose a window's length.
            self._reconstructor = StreamingReconstructor(
                options, None if whole else math.inf if plan.window else BUDGET_S
            )
            self._following, self._assessed = following, None
        shots = batch.shots
        arm = shots.channels.get(OBJECT_FRAME) if options.estimator == "frames" else None
        frames = None if arm is None else Stack.of(plan.calibration.cropped(arm))
        result = self._reconstructor.update(
            Measurement(batch.patterns, batch.buckets, shots.trigger, object_frames=frames)
        )
        if not self._unwanted(plan):
            self._planner.learn(result, searching, sure=self._ring.written >= SURE_SHOTS)
        trust, grain, still = self._trust(result), None, None
        if result.motion is not None:
            grain = grain_px(batch.patterns[-32:])
            if plan.settings.uncompensated:
                method = result.method if options.method == "auto" else options.method
                alike = replace(options, method=method, prior=result.prior or "general", lag=result.lag)
                unmoved = replace(alike, motion="none", estimator="likelihood")
                same = batch.rows(slice(shots.trigger.searchsorted(result.first_trigger), None))
                still = reconstruct_with(unmoved, Measurement(*same))
        elif plan.window is None and find_method(options.method).kind == "correlation":
            result = self._from_all_shots(result)
        duration_s = float(shots.time_s[-1] - shots.time_s[0])
        triggers = int(shots.trigger[-1] - shots.trigger[0])
        return LiveImage(
            reconstruction=result,
            span=Span(result.first_trigger, result.last_trigger, result.shots, float(shots.time_s[-1])),
            options=options,
            trust=trust,
            latency_s=time.perf_counter() - began,
            rate_hz=triggers / duration_s if duration_s > 0 else self._source.info.rate_hz,
            uncompensated=still,
            grain_px=grain,
        )

    def _probe_lag(self, batch: Batch, plan: Plan) -> None:
        """Where the image itself is made at a given lag, a search of a few shots watches for a slip."""
        request, at = self._probed
        due = request != plan.request or self._ended or time.perf_counter() > at + _ASSESS_EVERY_S
        if (rows := batch.lag_probe) is None or not (due or batch.basis):
            return
        self._probed = (plan.request, time.perf_counter())
        with suppress(LabgiError):  # these few shots may be unusable where the whole is not
            result = reconstruct_with(
                Options("dgi", device=plan.settings.options.device), Measurement(*batch.rows(rows))
            )
            if plan.fixed_lag is not None:
                self._planner.check_fixed_lag(result)
            elif not self._unwanted(plan):
                self._planner.learn(result, searched=True, sure=rows.stop - rows.start >= SURE_SHOTS)

    def _trust(self, result: Reconstruction) -> Trust:
        """The figures cost as much as a quick image, and cannot be read at 30 a second."""
        if self._assessed is not None and not self._ended:
            trust, had_signal, at = self._assessed
            if had_signal == result.has_signal and time.perf_counter() < at + _ASSESS_EVERY_S:
                return trust
        self._assessed = (result.trust, result.has_signal, time.perf_counter())
        return result.trust

    def _from_all_shots(self, result: Reconstruction) -> Reconstruction:
        """A correlation need not stop at the shots that the worker can hold: the sums have them all."""
        while self._ended and not self._sums.covers(self._planner.plan, self._ring.written):
            if self.stage.closing.wait(0.01):
                break
        whole = self._sums.newest if self._sums.covers(self._planner.plan, 0) else None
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
        if self._attempt[0] == self._planner.plan.request:
            self.newest, self.problem, self._done = None, problem, self._attempt
