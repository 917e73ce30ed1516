"""A moving object, followed through the ring's shots from the worker's newest image of it."""

from dataclasses import replace

from labgi.live.motion import MotionTracker
from labgi.live.results import LiveImage, Span
from labgi.live.state import LiveState, Request

MOST_SHOTS = 2**13  # by which the worker's image may lag
MOST_VALUES = 2**26  # of their dense patterns


class Tracking:
    def __init__(self, state: LiveState) -> None:
        self._state = state
        self._checked: LiveImage | None = None
        self._tracker: MotionTracker | None = None

    def image(self, request: Request, checked: LiveImage) -> LiveImage | None:
        """The object where it is at the newest shot. None if it is still, or lost until the next check."""
        state, ring, result = self._state, self._state.ring, checked.reconstruction
        if checked is not self._checked:
            self._checked = checked
            self._tracker = MotionTracker(result) if result.moving is not None and result.has_signal else None
        if (tracker := self._tracker) is None or request.ended:
            return None
        written, triggers = ring.written, ring.recent(MOST_SHOTS, ()).trigger
        # Shots may arrive meanwhile, so a few more are taken than the triggers ask for.
        count = int((triggers > tracker.last_trigger - abs(result.lag)).sum()) + 1
        shots = ring.recent(min(count + ring.written - written, MOST_VALUES // state.pixels(request)))
        if int(shots.trigger[-1]) <= result.last_trigger:
            return None
        if (found := tracker.update(state.shown.measurement(shots, request.calibration))) is None:
            self._tracker = None
            return None
        span = Span(checked.span.first, found.last_trigger, checked.span.count, float(shots.time_s[-1]))
        return replace(checked, reconstruction=replace(found, std=None), span=span, is_streamed=True)
