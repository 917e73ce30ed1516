"""When a stream for the previews starts, and from which shots."""

from dataclasses import replace

from labgi.ghost.methods import find_method
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.streaming import LEAST_BUDGETED_SHOTS
from labgi.live.batch import Limits
from labgi.live.results import LiveImage
from labgi.live.state import LiveState, Request
from labgi.live.streams import BasisStream, DenseStream, can_stream

_STREAMED_METHODS = ("auto", "unrolled")  # of dense patterns; any other is shown only as itself
_LEAST_SEED_SHOTS = 256  # fewer would leave the stream a poor start to make up for
_LEAST_RING_SHOTS = 768  # a shorter ring, as of large frames, is overwritten while a stream starts
_SECOND_SEED_SHOTS = 1536  # about the modes of 64 × 64 speckle; more would take many seconds
_SECOND_SEED_VALUES = 2**25  # of its patterns, for the same reason


class Seeder:
    """Holds the one stream. The worker's thread starts it, since that takes a full reconstruction."""

    def __init__(self, state: LiveState) -> None:
        self._state, self._ring = state, state.ring
        self.scene_from = 0  # the place in the ring where the present scene began
        self._unusable_to = 0  # and that before which the shots failed to start a stream
        self._is_enabled = True
        self.stream: DenseStream | BasisStream | None = None

    def drop(self, scene_from: int) -> None:
        """The next stream takes no shot from before this place in the ring."""
        self.stream, self.scene_from, self._unusable_to = None, scene_from, 0

    def disable(self) -> None:
        self.stream, self._is_enabled = None, False

    def offer(self, request: Request, limits: Limits, image: LiveImage) -> None:
        """Start a stream if there is none, or if the shots so far give a better start."""
        result, options, stream = image.reconstruction, image.options, self.stream
        if stream and result.has_signal and (stream.lag, stream.inverted) != (result.lag, result.inverted):
            self.stream = None
        if not self._is_enabled or options.motion != "none":
            return
        if period := self._state.period:
            is_in_units = find_method(options.method).kind in ("auto", "solver", "network")
            if self.stream is None and is_in_units and limits.is_operator and can_stream(self._state, result):
                first = max(request.start, self._state.slipped_at, self.scene_from, self._ring.oldest)
                first = max(first, self._ring.written - 2 * period) if limits.window else first
                self.stream = BasisStream(self._state, request, result, first)
        elif not limits.window and options.method in _STREAMED_METHODS and can_stream(self._state, result):
            self._seed_dense(request, image)

    def _seed_dense(self, request: Request, image: LiveImage) -> None:
        state, ring, stream = self._state, self._ring, self.stream
        if ring.capacity < _LEAST_RING_SHOTS:
            return
        if isinstance(stream, DenseStream):
            first = stream.first_position
            count = min(_SECOND_SEED_SHOTS, _SECOND_SEED_VALUES // state.pixels(request))
            if count < 2 * stream.seed_shots or first + count > ring.written:
                return
            first, stream.seed_shots = max(first, self._oldest_safe), count  # it is tried once
        else:
            first = max(
                request.start, state.slipped_at, self.scene_from, self._unusable_to, self._oldest_safe
            )
            count = min(ring.written - first, LEAST_BUDGETED_SHOTS)
        if count < _LEAST_SEED_SHOTS or first + count > ring.written:
            return
        shots, options = ring.get(first, first + count), replace(image.options, lag=image.reconstruction.lag)
        measurement = state.shown.measurement(shots, request.calibration)
        seed = reconstruct_with(options, measurement)
        if can_stream(state, seed) and "blocked" not in seed.flaws and not measurement.notices:
            self.stream = DenseStream(state, request, seed, shots, first + count)
        elif stream is None:
            self._unusable_to = first + count

    @property
    def _oldest_safe(self) -> int:
        """A full ring loses its oldest shots while they are read."""
        return self._ring.oldest and self._ring.oldest + self._ring.capacity // 4
