"""The fast thread, which makes images from a stream of every shot, and a second one for its slow work."""

import time
from dataclasses import replace

from labgi.data.notices import Notice
from labgi.ghost.streamed_method import StreamedMethod
from labgi.live.basis_stream import BasisStream
from labgi.live.batch import Limits
from labgi.live.conditioning import FlawVote
from labgi.live.dense_stream import DenseStream
from labgi.live.results import LiveImage, Span
from labgi.live.stage import Stage
from labgi.live.state import Answered, LiveState, Request
from labgi.live.stream import LOST, SURPRISE, Stream
from labgi.live.tracking import Tracking
from labgi.live.worker import Worker
from labgi_models.compute import CancelledError, cancellable, find_device, inference, limit_torch

_PERIOD_S = 0.028  # a little shorter than a frame of the window
_CATCHING_UP_S = 0.2  # after which a stream that is behind shows what it has
_LEAST_REST_S = 0.003  # which lets the other threads have the interpreter
_REFINING_RESTS = 1.5  # times as long as the slow work took
_MEMORIES = 4  # lengths of a window or a fading memory, before which a new stream reads no shot
_STALE_S = 10.0  # of shots, past which a verdict no longer speaks for the image
_UNCHECKED = Notice("unchecked", "The check of the newest shots is taking long, and is not in yet.")


class Previewer:
    """Owns the one stream. Its images bear the verdict of the worker's newest, which it never waits for."""

    def __init__(self, state: LiveState, worker: Worker) -> None:
        self._state, self._worker = state, worker
        self._stream: Stream | None = None
        self._shown: tuple[Request, LiveImage] | None = None
        self._done: tuple[Answered, LiveImage | None] | None = None
        self._vote, self._tracking = FlawVote(), Tracking(state)
        self._voted: LiveImage | None = None
        self._is_enabled, self._is_refining, self._is_refined = True, False, False
        self.images = 0  # made by either thread, and shown
        self._counted: Span | None = None
        self.stage = Stage("preview", self._step, self._failed)
        self.refining = Stage("refining", self._refine, self._failed)

    @property
    def newest(self) -> LiveImage | None:
        """The stream's newest image, or else the worker's."""
        shown = self._shown
        is_valid = shown is not None and shown[0].footing == self._state.request.footing
        return shown[1] if shown and is_valid and not self._worker.is_last else self._worker.newest

    @property
    def idle(self) -> bool:
        """Whether `newest` is what it makes of the worker's last image and the newest shots."""
        stream = self._stream
        is_refined = stream is None or stream.is_refined or self._state.ring.closed
        return is_refined and not self._is_refining and self._is_level

    @property
    def _is_level(self) -> bool:
        done = self._done
        if self._worker.is_last and not self._worker.outdated:
            return True
        is_done = done is not None and done[0] == self._state.goal and done[1] is self._worker.newest
        return is_done and not self._is_refined

    def release(self) -> None:
        if self._stream is not None:
            self._stream.release()
        self._stream = None

    def _step(self) -> float:
        if self._is_level:
            return _PERIOD_S / 4
        state, began, self._is_refined = self._state, time.perf_counter(), False
        goal, newest, checked = state.goal, self._worker.newest, self._worker.checked
        limit_torch(1)
        is_valid = checked is not None and checked[0].footing == goal.request.footing
        try:
            with inference(), cancellable(self.stage.closing.is_set):
                image, is_level = self._image(goal, checked[1] if checked and is_valid else None, began)
        except CancelledError:
            return 0
        except RuntimeError as error:
            if not state.gives_up_gpu(error):
                raise
            self.release()
            return 0
        if image is not None:
            options, latency_s = state.options(goal.request), time.perf_counter() - began
            image = replace(image, options=options, latency_s=latency_s, is_streamed=True)
        self._shown = None if image is None else (goal.request, image)
        if is_level or not goal.request.ended:
            is_good = image is not None and not {SURPRISE, LOST} & set(image.reconstruction.notices)
            can_finish = image is not None and isinstance(self._stream, DenseStream)
            self._worker.hear_of_stream(goal.request, is_good, can_finish)
        self._done = (goal, newest) if is_level else None
        if (image := self.newest) is not None and image.span != self._counted:
            self.images, self._counted = self.images + 1, image.span
        return max(_LEAST_REST_S, _PERIOD_S - (time.perf_counter() - began)) if is_level else 0

    def _image(
        self, goal: Answered, checked: LiveImage | None, began: float
    ) -> tuple[LiveImage | None, bool]:
        """And whether it has reached the newest shots."""
        request, stream = goal.request, self._stream_for(goal.request, checked)
        if checked is None or not self._is_enabled:
            return None, True
        is_level, known = True, self._vote.known
        while is_level and stream is not None and stream.read(goal.written, checked, known):
            is_level = time.perf_counter() < began + _CATCHING_UP_S
        if (tracked := self._tracking.image(request, checked)) is not None or stream is None:
            return tracked, is_level
        if checked.reconstruction.motion is not None and request.ended:
            return None, is_level
        if (result := stream.image(checked, known, request.ended and is_level)) is None:
            return None, is_level
        if stream.time_s > checked.span.time_s + _STALE_S:
            result = replace(result, notices=(*result.notices, _UNCHECKED))
        span = Span(result.first_trigger, result.last_trigger, result.shots, stream.time_s)
        return replace(checked, reconstruction=result, span=span, uncompensated=None, grain_px=None), is_level

    def _stream_for(self, request: Request, checked: LiveImage | None) -> Stream | None:
        state, stream, options = self._state, self._stream, self._state.options(request)
        if checked is not None and checked is not self._voted:
            self._vote.add(checked.reconstruction)
            self._voted = checked
        known = self._vote.known
        if checked is None or not self._is_enabled or options.motion not in ("none", "auto"):
            self.release()
            return None
        result = checked.reconstruction
        if stream and stream.footing == request.footing:
            is_paired_alike = (stream.lag, stream.inverted) == (result.lag, result.inverted)
            is_sound = is_paired_alike or not result.has_signal or stream.is_proven
            if is_sound and stream.suits(options, checked, known):
                return stream
        self.release()
        if request.ended:
            return None
        ring, settings = state.ring, request.settings
        # A full ring loses its oldest shots while they are read.
        first = max(
            request.start,
            state.slipped_at,
            state.scene_from,
            0
            if settings.accumulate
            else ring.written - _MEMORIES * max(settings.shots_per_image, state.period or 0),
            ring.oldest and ring.oldest + ring.capacity // 4,
        )
        if state.period:
            if Limits.of(state, request).is_operator and BasisStream.can_follow(state, options, known):
                self._stream = BasisStream(state, request, checked, known, first)
        elif method := StreamedMethod.of(options, find_device(options.device)):
            self._stream = DenseStream(state, request, checked, known, method, first)
        return self._stream

    def _refine(self) -> float:
        stream, ring, began = self._stream, self._state.ring, time.perf_counter()
        if stream is None or stream.is_refined or ring.closed:
            return _PERIOD_S / 2
        limit_torch(1)
        self._is_refining = True

        def is_unwanted() -> bool:
            return self.refining.closing.is_set() or stream is not self._stream or ring.closed

        try:
            with inference(), cancellable(is_unwanted):
                stream.refine()
        except CancelledError:
            return 0
        except RuntimeError as error:
            if not self._state.gives_up_gpu(error):
                raise
        finally:
            # A last image stays as it is.
            self._is_refined, self._is_refining = not ring.closed, False
        return _REFINING_RESTS * (time.perf_counter() - began)

    def _failed(self, problem: str) -> None:
        """The worker's own images go on."""
        if self._is_enabled:
            self._state.notices.append(Notice("no_preview", f"The images will come more slowly. {problem}"))
        self._is_enabled, self._done, self._shown = False, None, None
        self.release()
