"""The fast thread, which carries the worker's last image forward through the shots that have come since."""

import time
from dataclasses import replace

from labgi.data.notices import Notice
from labgi.ghost.result import for_viewing
from labgi.live.results import LiveImage, Span
from labgi.live.stage import Stage
from labgi.live.state import Answered, LiveState, Request
from labgi.live.streams import BasisStream, DenseStream
from labgi.live.worker import Worker
from labgi_models.compute import inference, limit_torch

_PERIOD_S = 1 / 32  # a little faster than the window draws
_CATCHING_UP_S = 0.1  # after which a stream that is behind shows what it has
_LEAST_REST_S = 0.004  # which lets the other threads have the interpreter
_STALE_S = 5.0  # of shots, past which a verdict no longer speaks for the image
_UNCHECKED = Notice("unchecked", "The check of the newest shots is taking long, and is not in yet.")
_SURPRISE = Notice(
    "changed",
    "The newest shots do not fit it. The beam is blocked, or the scene has changed.",
)


class Previewer:
    """It shows nothing unless the worker's newest image fits, on a bench whose flaws its stream can bear."""

    def __init__(self, state: LiveState, worker: Worker) -> None:
        self._state, self._worker = state, worker
        self._shown: tuple[Request, LiveImage] | None = None
        self._done: Answered | None = None
        self._checked: LiveImage | None = None
        self._stream: DenseStream | BasisStream | None = None
        self.images = 0  # made by either thread, and shown
        self._counted: Span | None = None
        self.stage = Stage("preview", self._step, self._failed)

    @property
    def newest(self) -> LiveImage | None:
        """The newest preview, or else the worker's own image."""
        shown = self._shown
        is_valid = shown is not None and shown[0] == replace(self._state.request, ended=False)
        return shown[1] if shown and is_valid and not self._worker.is_last else self._worker.newest

    @property
    def idle(self) -> bool:
        """Whether `newest` is what it makes of the worker's last image and the newest shots."""
        worker = self._worker
        return (
            self._done == self._state.goal
            and self._checked is worker.newest
            and self._stream is worker.seeder.stream
        )

    def _step(self) -> float:
        state, began = self._state, time.perf_counter()
        goal, checked, stream = state.goal, self._worker.newest, self._worker.seeder.stream
        if self.idle:
            return _PERIOD_S / 4
        limit_torch(1)
        request, is_level = replace(goal.request, ended=False), True
        if stream is None or checked is None or stream.request != request or self._worker.is_last:
            self._shown = None
        else:
            with inference():
                is_level = self._advance(stream, checked, goal, began)
        self._done, self._checked, self._stream = goal if is_level else None, checked, stream
        if (newest := self.newest) is not None and newest.span != self._counted:
            self.images, self._counted = self.images + 1, newest.span
        return max(_LEAST_REST_S, _PERIOD_S - (time.perf_counter() - began))

    def _advance(
        self, stream: DenseStream | BasisStream, checked: LiveImage, goal: Answered, began: float
    ) -> bool:
        """Whether the stream has reached the newest shots."""
        state, result = self._state, checked.reconstruction
        is_level = True
        while stream.read(goal.written):
            if time.perf_counter() > began + _CATCHING_UP_S:
                is_level = False
                break
        if stream.has_lost_scene(checked):
            self._worker.seeder.drop(
                scene_from=max(1, state.ring.written - (state.period or checked.span.count))
            )
            state.scene_changed(stream.span.last if stream.span else checked.span.last)
        if (values := stream.values(checked)) is None or stream.span is None:
            self._shown = None
            return is_level
        first, last, shots = stream.span
        is_stale = stream.time_s > checked.span.time_s + _STALE_S
        image = replace(
            checked,
            reconstruction=replace(
                result,
                values=values,
                image=for_viewing(values, from_zero=True),
                shots=shots,
                first_trigger=first,
                last_trigger=last,
                outliers=(),
                fits=not stream.is_surprised,
                notices=(*result.notices, *[_SURPRISE] * stream.is_surprised, *[_UNCHECKED] * is_stale),
                grid=stream.grid or result.grid,
            ),
            span=Span(first, last, shots, stream.time_s),
            latency_s=time.perf_counter() - began,
            is_streamed=True,
        )
        self._shown = stream.request, image
        return is_level

    def _failed(self, problem: str) -> None:
        """The worker's own images go on."""
        self._shown = None
        self._worker.seeder.disable()
        self._state.notices.append(Notice("no_preview", f"The images will come more slowly. {problem}"))
