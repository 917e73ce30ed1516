"""The thread of `labgi.reconstruct`. It takes the newest shots, so a slow method only makes fewer images."""

import math
import time
from contextlib import suppress
from dataclasses import replace

import torch

from labgi.data.errors import LabgiError
from labgi.data.shots import Shots
from labgi.ghost.options import Options
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction
from labgi.ghost.streaming import BUDGET_S, LEAST_BUDGETED_SHOTS
from labgi.live.batch import LONGEST_PART_SHOTS, PART_SHOTS, Limits, newest_of_each, newest_shots
from labgi.live.results import LiveImage, Span
from labgi.live.seeding import Seeder
from labgi.live.stage import Stage
from labgi.live.state import Answered, LiveState, Request
from labgi.live.streams import DenseStream
from labgi.rig.tables import SHORTEST_WINDOW
from labgi_models.compute import CancelledError, cancellable, inference, spare_a_core
from labgi_models.optics.speckle_statistics import grain_px

_PERIOD_S = 1 / 30  # the window shows no more images than this
_LAG_SEARCH_EVERY_S = 2.0  # beside a fixed lag, to notice a slip
_LAST_IMAGE_DELAY_S = 0.25  # a restart closes the pipeline in this time, and has no use for a last image
_GRAIN_SHOTS = 32  # enough to measure the grain within a few percent
_RESTS = 2.0  # times as long as its last image took, while previews need the processor
_LONGEST_REST_S = 1.0  # so that the verdict stays fresh
_SETTLING_CYCLES = 10  # after a change of scene, since several cycles of a moving one are slow to check
_OVERDUE_S = 2.0  # of processor time for each 2,048 shots of a cycle; only a moving scene takes so long
_MID_BASIS = (
    "These shots begin in the middle of the basis, and hold only fine detail. An image needs the start of "
    "the patterns, or a whole cycle of them."
)


class Worker:
    def __init__(self, state: LiveState) -> None:
        self._state, self._ring = state, state.ring
        self._following: Request | None = None  # what the reconstructor was started for, but never as ended
        self._open_from = 0  # the place in the ring before which shots have been retired
        self._scene_from = 0  # the seeder's, when the present work began
        self._settles_at = 0  # the place in the ring up to which a basis is imaged one cycle at a time
        self._searched_s = self._rests_until_s = -math.inf
        self._attempt: Answered | None = None
        self._done: Answered | None = None
        self.newest: LiveImage | None = None
        self.seeder = Seeder(state)
        self.given_up: Request | None = None  # whose last image the user would not wait for
        self.is_last = False  # `newest` is the whole run's, and no preview can better it
        self.problem = ""
        self.stage = Stage("worker", self._step, self._failed)

    @property
    def idle(self) -> bool:
        """Whether `newest`, or `problem`, answers the present request and the newest shots."""
        goal = self._state.goal
        is_done = self._done == goal and self._scene_from == self.seeder.scene_from
        return is_done or self.given_up == goal.request

    @property
    def outdated(self) -> bool:
        """Whether `newest` is from before a change of settings, or before the run's end."""
        return self._done is None or self._done.request != self._state.request

    def _step(self) -> float:
        goal, began, before = self._state.goal, time.perf_counter(), self._attempt
        stream = self.seeder.stream
        is_previewed = stream is not None and not (stream.is_doubted or stream.is_surprised or self.outdated)
        is_resting = is_previewed and began < self._rests_until_s
        is_done = goal == self._done and self._scene_from == self.seeder.scene_from
        if is_done or is_resting or goal.request == self.given_up:
            return _PERIOD_S
        self._attempt, request = goal, goal.request
        if request.ended and before is not None and not before.request.ended and self.newest:
            return _LAST_IMAGE_DELAY_S
        spare_a_core(not request.ended)
        try:
            with cancellable(lambda: self._is_unwanted(request)), inference():
                self._work(goal, began)
        except CancelledError:
            return 0
        except (LabgiError, RuntimeError) as error:
            if not self._has_lost_gpu(request, error):
                raise
            return 0
        return max(0.002, _PERIOD_S - (time.perf_counter() - began))

    def _has_lost_gpu(self, request: Request, error: Exception) -> bool:
        """`auto` gives up a card that torch cannot run, or that has run out of memory."""
        cause = error.__cause__ or error
        is_gpus = isinstance(cause, torch.OutOfMemoryError | torch.AcceleratorError) or "CUDA" in str(cause)
        if is_lost := is_gpus and self._state.options(request).device == "auto":
            self._state.give_up_gpu(str(cause).partition("\n")[0])
            self._following = None
        return is_lost

    def _work(self, goal: Answered, began: float) -> None:
        request, limits = goal.request, Limits.of(self._state, goal.request)
        self._follow(request, limits)
        is_last = self._is_last(goal, limits)
        period, due_s = self._state.period, math.inf
        if period and limits.part and not request.ended and goal.written >= self._settles_at:
            due_s = time.thread_time() + _OVERDUE_S * limits.part / PART_SHOTS

        def is_unwanted() -> bool:
            if time.thread_time() > due_s:
                self.seeder.drop(max(1, self._ring.written - (period or 0)))
            return self._is_unwanted(request)

        with cancellable(is_unwanted):
            image = self._image(goal, limits, is_last, began)
        if self._is_unwanted(request):
            return
        self.newest, self.problem = image, ""
        self.is_last = is_last or (request.ended and not isinstance(self.seeder.stream, DenseStream))
        if image is not None and not request.ended:
            with suppress(LabgiError):  # its shots may be gone or unusable, where the image's are not
                self.seeder.offer(request, limits, image)
        self._done = goal
        self._rests_until_s = time.perf_counter() + min(
            _RESTS * (image.latency_s if image else 0), _LONGEST_REST_S
        )

    def _is_unwanted(self, request: Request) -> bool:
        is_outdated = request != self._state.request or self._scene_from != self.seeder.scene_from
        return is_outdated or self.stage.closing.is_set() or request == self.given_up

    def _follow(self, request: Request, limits: Limits) -> None:
        if replace(request, ended=False) != self._following:
            # Only an open-ended image gives up shots to keep time.
            is_whole = limits.window or limits.part or self._state.period
            self._state.reconstructor.restart(self._state.options(request), None if is_whole else BUDGET_S)
            self._following, self._searched_s = replace(request, ended=False), -math.inf
            self._open_from, self._scene_from, self._settles_at = request.start, 0, 0
            self.seeder.drop(0)
        elif self._scene_from != self.seeder.scene_from:
            self._state.reconstructor.forget_retired()
            self._scene_from = self.seeder.scene_from
            self._open_from = max(request.start, self._scene_from)
            self._settles_at = self._ring.written + _SETTLING_CYCLES * (self._state.period or 0)

    def _is_last(self, goal: Answered, limits: Limits) -> bool:
        """After the run's end the ring's shots make the image, unless sums hold more than the ring does."""
        start, stream = goal.request.start, self.seeder.stream
        has_all = start >= self._ring.oldest and goal.written - start <= limits.most
        has_sums = limits.part or (isinstance(stream, DenseStream) and stream.is_whole)
        return goal.request.ended and (has_all or not has_sums)

    def _image(self, goal: Answered, limits: Limits, is_last: bool, began: float) -> LiveImage | None:
        state, request, reconstructor = self._state, goal.request, self._state.reconstructor
        shots, options = self._shots(goal, limits, is_last), state.options(request)
        if len(shots) < (1 if request.ended else SHORTEST_WINDOW):
            if goal.written - request.start >= SHORTEST_WINDOW and not len(shots):
                raise LabgiError(_MID_BASIS)
            return None
        if options.lag != "auto":
            self._search_lag(request, int(options.lag))
        measurement = state.shown.measurement(shots, request.calibration)
        result = (reconstructor.finish if is_last else reconstructor.update)(measurement)
        if options.lag == "auto" and not self._is_unwanted(request):
            state.watch_found_lag(result)
        if limits.part and any(notice.code == "changed" for notice in result.notices):
            state.scene_changed(result.last_trigger)
        is_moving, duration_s = result.motion is not None, float(shots.time_s[-1] - shots.time_s[0])
        triggers = int(shots.trigger[-1] - shots.trigger[0])
        wants_both = is_moving and request.settings.uncompensated
        return LiveImage(
            reconstruction=result,
            span=Span(result.first_trigger, result.last_trigger, result.shots, float(shots.time_s[-1])),
            options=options,
            uncompensated=self._as_if_still(shots, request, result) if wants_both else None,
            grain_px=grain_px(measurement.patterns[-_GRAIN_SHOTS:]) if is_moving else None,
            latency_s=time.perf_counter() - began,
            rate_hz=triggers / duration_s if duration_s > 0 else state.source.info.rate_hz,
        )

    def _shots(self, goal: Answered, limits: Limits, is_last: bool) -> Shots:
        state, request = self._state, goal.request
        if is_last and not limits.window:
            return newest_shots(state, request, limits.most)
        if limits.part and (goal.written >= self._settles_at or request.ended):
            self._retire(goal, limits.part)
            return newest_shots(state, request, self._ring.written - self._open_from)
        if state.period:
            return newest_of_each(state, request, state.period)
        affordable = min(state.reconstructor.affordable_shots, limits.most)
        return newest_shots(state, request, limits.window or affordable)

    def _retire(self, goal: Answered, part: int) -> None:
        """Sum all but the last one or two parts. Shots that the ring has lost meanwhile are passed over."""
        state, ring = self._state, self._ring
        longest = max(1, LONGEST_PART_SHOTS // part) if state.period else 1
        while True:
            first = self._open_from = max(self._open_from, ring.oldest)
            if (parts := min((goal.written - first) // part - 1, longest)) < 1:
                return
            lag, stop = state.lag(goal.request), first + parts * part
            with suppress(LabgiError):  # a part that is overwritten, or from a dead detector, adds nothing
                shots = ring.get(max(first + min(lag, 0), ring.oldest), stop + max(lag, 0))
                measurement = state.shown.measurement(shots, goal.request.calibration)
                state.reconstructor.retire(measurement, state.shown.cycle)
            self._open_from = stop

    def _as_if_still(self, shots: Shots, request: Request, result: Reconstruction) -> Reconstruction:
        options = self._state.options(request)
        unmoved = replace(
            options,
            method=result.method if options.method == "auto" else options.method,
            prior=result.prior or "general",
            lag=result.lag,
            motion="none",
            estimator="likelihood",
        )
        same = shots[shots.trigger.searchsorted(result.first_trigger) :]
        return reconstruct_with(unmoved, self._state.shown.measurement(same, request.calibration))

    def _search_lag(self, request: Request, fixed: int) -> None:
        state = self._state
        if not request.ended and time.perf_counter() < self._searched_s + _LAG_SEARCH_EVERY_S:
            return
        self._searched_s = time.perf_counter()
        shots = newest_shots(state, request, max(LEAST_BUDGETED_SHOTS, state.period or 0))
        measurement = state.shown.measurement(shots, request.calibration)
        with suppress(LabgiError):  # these few shots may be unusable where the whole is not
            search = Options("dgi", device=state.options(request).device)
            state.watch_fixed_lag(fixed, reconstruct_with(search, measurement))

    def _failed(self, problem: str) -> None:
        if self._attempt is not None and self._attempt.request == self._state.request:
            self.newest, self.problem, self._done = None, problem, self._attempt
