"""The thread of `labgi.reconstruct`. It takes the newest shots, so a slow method only makes fewer images.

Beside a stream, its images serve as the check of the bench and of the fit.
"""

import math
import time
from contextlib import suppress
from dataclasses import replace

from labgi.acquisition.replay import Replay
from labgi.data.errors import LabgiError
from labgi.data.measurement import motion_clock
from labgi.data.shots import Shots
from labgi.ghost.estimating import hurried
from labgi.ghost.options import Options
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction
from labgi.ghost.streaming import BUDGET_S, LEAST_BUDGETED_SHOTS
from labgi.live.batch import (
    LONGEST_PART_SHOTS,
    PART_SHOTS,
    QUICK_SHOTS,
    QUICK_VALUES,
    Limits,
    newest_of_each,
    newest_shots,
)
from labgi.live.results import LiveImage, Span
from labgi.live.stage import Stage
from labgi.live.state import Answered, LiveState, Request
from labgi.rig.tables import SHORTEST_WINDOW
from labgi_models.compute import CancelledError, cancellable, inference, spare_a_core
from labgi_models.optics.speckle_statistics import grain_px

_PERIOD_S = 1 / 30  # the window shows no more images than this
_LAG_SEARCH_EVERY_S = 2.0  # beside a fixed lag, to notice a slip
_PAUSE_S = 0.15  # with no new shot, after which it has nothing to rest for
_GRAIN_SHOTS = 32  # enough to measure the grain within a few percent
_RESTS = 4.0  # times as long as its last image took, while a stream needs the processor
_MOVING_RESTS = 0.5  # beside a tracker, which cannot follow a change of shape
_REST_S = (0.5, 4.0)  # at least, and at most, so that the verdict stays fresh
_MOVING_SHOTS = 1024  # in the last image of a long run whose scene was found to move
_SETTLING_CYCLES = 10  # after a change of scene, since several cycles of a moving one are slow to check
_OVERDUE_S = 2.0  # of processor time for each 2,048 shots of a cycle; only a moving scene takes so long
_MID_BASIS = (
    "These shots begin in the middle of the basis, and hold only fine detail. An image needs the start of "
    "the patterns, or a whole cycle of them."
)


class Worker:
    def __init__(self, state: LiveState) -> None:
        self._state, self._ring = state, state.ring
        self._following: tuple[object, ...] = ()  # what the reconstructor was started for
        self._open_from = 0  # the place in the ring before which shots have been retired
        self._scene_from = 0  # the state's, when the present work began
        self._settles_at = 0  # the place in the ring up to which a basis is imaged one cycle at a time
        self._searched_s = self._rests_until_s = -math.inf
        self._arrived = (0, 0.0)  # the number of shots, and when it last changed
        self._attempt: Answered | None = None
        self._done: Answered | None = None
        self._stream: tuple[Request, bool, bool] | None = None
        self.newest: LiveImage | None = None
        self.checked: tuple[Request, LiveImage] | None = None  # the newest that was made during the run
        self.given_up: Request | None = None  # whose last image the user would not wait for
        self.is_last = False  # `newest` is the whole run's, and no stream can better it
        self.is_from_sums = False  # the last image is not made from the shots themselves
        self.began_s = 0.0  # of the work in hand, by `perf_counter`
        self.problem = ""
        self.stage = Stage("worker", self._step, self._failed)

    @property
    def idle(self) -> bool:
        """Whether `newest`, or `problem`, answers the present request and the newest shots."""
        goal = self._state.goal
        return self._is_done(goal) or self.given_up == goal.request

    @property
    def outdated(self) -> bool:
        """Whether `newest` is from before a change of settings, or before the run's end."""
        return self._done is None or self._done.request != self._state.request

    def hear_of_stream(self, request: Request, is_shown: bool, can_finish: bool) -> None:
        """Whether a stream's image of this request is good, and whether it could serve as the last."""
        self._stream = request, is_shown, can_finish

    def _is_done(self, goal: Answered) -> bool:
        return goal == self._done and (self._scene_from == self._state.scene_from or goal.request.ended)

    @property
    def _is_streamed(self) -> bool:
        return self._stream is not None and self._stream[1]

    def _step(self) -> float:
        goal, began = self._state.goal, time.perf_counter()
        request = goal.request
        if goal.written != self._arrived[0]:
            self._arrived = goal.written, began
        rest_s = min(self._rests_until_s, self._arrived[1] + _PAUSE_S)
        if self._is_done(goal) or request == self.given_up:
            return _PERIOD_S
        if self._is_streamed and not self.outdated and began < rest_s:
            return _PERIOD_S
        self._attempt, self.began_s = goal, began
        if self._awaits_stream(goal):
            return _PERIOD_S / 4
        spare_a_core(not request.ended)
        try:
            with cancellable(lambda: self._is_unwanted(request)), inference():
                self._work(goal, began)
        except CancelledError:
            return 0
        except (LabgiError, RuntimeError) as error:
            if not self._state.gives_up_gpu(error) or self._following[-1:] == ("cpu",):
                raise
            return 0
        return max(0.002, _PERIOD_S - (time.perf_counter() - began))

    def _awaits_stream(self, goal: Answered) -> bool:
        """Whether a stream of dense patterns may yet give the last image."""
        state, request = self._state, goal.request
        if not request.ended or state.period or (self._stream is not None and self._stream[0] == request):
            return False
        return self.checked is not None and self._prefers_sums(goal, Limits.of(state, request), has_sums=True)

    def _work(self, goal: Answered, began: float) -> None:
        state, request, used_s = self._state, goal.request, time.thread_time()
        limits = Limits.of(
            state, request, state.is_still(request, self.newest.reconstruction if self.newest else None)
        )
        self._follow(request, limits)
        is_summed = request.ended and self._stream is not None and self._stream[::2] == (request, True)
        is_last = request.ended and not self._prefers_sums(goal, limits, is_summed or bool(limits.part))
        self.is_from_sums = request.ended and not is_last
        if is_summed and not is_last:
            self.is_last, self.problem, self._done = False, "", goal
            return
        period, due_s = state.period, math.inf
        is_summing = bool(period and limits.part and not request.ended and goal.written >= self._settles_at)
        if is_summing and limits.part:
            due_s = used_s + _OVERDUE_S * limits.part / PART_SHOTS

        def is_unwanted() -> bool:
            # The wall clock is the cheaper to read, and is never behind.
            if time.perf_counter() - began > due_s - used_s and time.thread_time() > due_s:
                state.scene_from = max(1, self._ring.written - (period or 0))
            return self._is_unwanted(request) or (is_summing and self._scene_from != state.scene_from)

        with cancellable(is_unwanted), hurried(not request.ended):
            image = self._image(goal, limits, is_last, began)
        if is_unwanted():
            return
        if not request.ended:
            self.checked = None if image is None else (request, image)
        self.newest, self.problem, self.is_last, self._done = image, "", request.ended, goal
        is_moving = image is not None and image.reconstruction.motion is not None
        rest_s = (_MOVING_RESTS if is_moving else _RESTS) * (time.thread_time() - used_s)
        self._rests_until_s = time.perf_counter() + min(max(rest_s, _REST_S[0]), _REST_S[1])

    def _is_unwanted(self, request: Request) -> bool:
        return request != self._state.request or self.stage.closing.is_set() or request == self.given_up

    def _follow(self, request: Request, limits: Limits) -> None:
        state = self._state
        options = state.options(request)
        if state.period and options.motion == "auto" and not request.ended:
            options = replace(options, motion="none")  # its cycles are video already
        following = (request.footing, limits.part, options, options.device)
        if following != self._following:
            # Only an open-ended image gives up shots to keep time.
            is_whole = limits.window or limits.part or state.period
            keeps_sums = bool(state.period) and following[:2] == self._following[:2]
            state.reconstructor.restart(options, None if is_whole else BUDGET_S, keeps_sums)
            self._following, self._searched_s = following, -math.inf
            if not keeps_sums:
                self._open_from, self._settles_at = max(request.start, self._scene_from), 0
        if self._scene_from != state.scene_from:
            state.reconstructor.forget_retired()
            self._scene_from = state.scene_from
            self._open_from = max(request.start, self._scene_from)
            self._settles_at = self._ring.written + _SETTLING_CYCLES * (state.period or 0)

    def _prefers_sums(self, goal: Answered, limits: Limits, has_sums: bool) -> bool:
        """After the run's end: where the ring has lost shots, or a live run's would take over a second."""
        state, request = self._state, goal.request
        count = min(goal.written - request.start, limits.window or goal.written)
        if not has_sums or request.is_exact:
            return False
        if goal.written - count < self._ring.oldest or count > limits.most or request.settings.is_fading:
            return True
        is_quick = (
            count <= QUICK_SHOTS if limits.is_operator else count * state.pixels(request) <= QUICK_VALUES
        )
        return not (is_quick or isinstance(state.source, Replay))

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
        if is_last:  # between two live images, a tracker can only count triggers
            time_s = motion_clock(shots.time_s, state.source.info.simulated)
            measurement = replace(measurement, time_s=time_s)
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
        is_moving = self.newest is not None and self.newest.reconstruction.motion is not None
        if is_last and not limits.window:
            # Under `auto`, a hand on a mirror must not turn Stop into a search through the whole run.
            is_cut = (
                is_moving
                and request.settings.options.motion == "auto"
                and self._prefers_sums(goal, limits, True)
            )
            return newest_shots(state, request, min(limits.most, _MOVING_SHOTS) if is_cut else limits.most)
        if limits.part and (goal.written >= self._settles_at or request.ended):
            self._retire(goal, limits.part)
            return newest_shots(state, request, self._ring.written - self._open_from)
        if state.period:
            return newest_of_each(state, request, state.period)
        affordable = min(state.reconstructor.affordable_shots, limits.most)
        if self._is_streamed and not (request.ended or is_moving):
            return newest_shots(state, request, min(limits.window or affordable, LEAST_BUDGETED_SHOTS))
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
            search = Options("dgi", motion="none", device=state.options(request).device)
            state.watch_fixed_lag(fixed, reconstruct_with(search, measurement))

    def _failed(self, problem: str) -> None:
        if self._attempt is not None and self._attempt.request == self._state.request:
            self.newest, self.problem, self._done = None, problem, self._attempt
            self.is_last = self._attempt.request.ended
