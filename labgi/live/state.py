"""The one owner of a live run's state: what is asked for, the lag, and the notices."""

import math
from collections import deque
from dataclasses import dataclass, replace

from labgi.acquisition.source import Source
from labgi.data.calibration import Calibration
from labgi.data.notices import Notice
from labgi.ghost.options import Options
from labgi.ghost.raw_shots import ShownPatterns
from labgi.ghost.result import Reconstruction
from labgi.ghost.streaming import StreamingReconstructor
from labgi.live.relay import Relay
from labgi.live.settings import LiveSettings
from labgi.rig.tables import SHORTEST_WINDOW
from labgi_models.compute import gpu_failure

WINDOW_VALUES = 2**27  # of the patterns in a sliding window: 512 MB as float32
SURE_LAG_SHOTS = 128  # a lag that was found from fewer may yet be corrected, which is no slip
_LAG_CURE = "Check the trigger wiring, and whether a device skips pulses."


@dataclass(frozen=True, slots=True)
class Request:
    """What the images are to show. A result of any other request is outdated."""

    settings: LiveSettings
    calibration: Calibration
    start: int  # the place in the ring before which no shot is used
    ended: bool
    is_exact: bool = False  # the last image is to come from the shots themselves, however long that takes

    @property
    def footing(self) -> tuple[object, ...]:
        """What a stream's sums depend on. They outlast a change of anything else, such as the method."""
        settings, options = self.settings, self.settings.options
        memory = None if settings.accumulate else (settings.shots_per_image, settings.fading)
        return (
            memory,
            self.calibration,
            self.start,
            options.lag,
            options.motion,
            options.flaws,
            options.device,
        )


@dataclass(frozen=True, slots=True)
class Answered:
    """A request, for the shots before one place in the ring."""

    request: Request
    written: int


class LiveState:
    """Any thread may read it, and reading changes nothing. Only the worker drives `reconstructor`."""

    def __init__(self, source: Source, settings: LiveSettings) -> None:
        self.source, self.settings = source, settings
        self.shown = ShownPatterns.of(source.sequence)
        self.period = None if self.shown.cycle is None else len(self.shown.cycle)  # of a basis, in shots
        self.relay = Relay.for_basis(source, self.period)
        self.ring = source.ring if self.relay is None else self.relay.ring
        self.reconstructor = StreamingReconstructor(settings.options)
        self.notices: deque[Notice] = deque(maxlen=20)
        self.slipped_at = 0  # the place in the ring from which the present lag is known to hold
        self.scene_from = 0  # and that at which the present scene began
        self.is_exact = False
        self._start = 0
        self._changed: object = None  # the footing under which a change of scene was last told
        self._is_gpu_broken = False
        self._sure_lag: int | None = None
        self._told: Notice | None = None

    @property
    def request(self) -> Request:
        return Request(self.settings, self.source.calibration, self._start, self.ring.closed, self.is_exact)

    @property
    def goal(self) -> Answered:
        """What a result must answer to be up to date."""
        return Answered(self.request, self.ring.written)

    @property
    def sign(self) -> int:
        return -1 if self.reconstructor.warm_start.inverted else 1

    def options(self, request: Request) -> Options:
        """With the calibrated lag unless the user has set one, and on the CPU if the GPU has failed."""
        options, lag = request.settings.options, request.calibration.lag
        if options.device == "auto" and self._is_gpu_broken:
            options = replace(options, device="cpu")
        return replace(options, lag=lag) if options.lag == "auto" and lag is not None else options

    def lag(self, request: Request) -> int:
        """The user's, or else the calibrated one, or else the last that was found."""
        lag = request.settings.options.lag
        fixed = request.calibration.lag if isinstance(lag, str) else int(lag)
        return self.reconstructor.warm_start.lag if fixed is None else fixed

    def pixels(self, request: Request) -> int:
        """Of one pattern."""
        return math.prod(request.calibration.patterns(self.ring.newest(0), self.shown.lookup).shape[1:])

    def window(self, request: Request) -> int | None:
        """The shots of a sliding window: one cycle of a basis, or as many as asked for and as fit."""
        if request.settings.accumulate:
            return None
        fitting = max(SHORTEST_WINDOW, WINDOW_VALUES // self.pixels(request))
        return self.period or min(request.settings.shots_per_image, fitting)

    def clear(self) -> None:
        self._start = self.ring.written

    def is_still(self, request: Request, newest: Reconstruction | None) -> bool:
        """Whether no motion is asked for, or none was found in the newest image."""
        motion = request.settings.options.motion
        return motion == "none" or (motion == "auto" and (newest is None or newest.motion is None))

    def gives_up_gpu(self, error: Exception) -> bool:
        """Whether the error is a GPU's, which the device `auto` then leaves for the CPU."""
        if self.settings.options.device != "auto" or (reason := gpu_failure(error)) is None:
            return False
        if not self._is_gpu_broken:
            text = f"The GPU failed, so the images are made on the CPU: {reason}"
            self.notices.append(Notice("cpu_fallback", text))
        self._is_gpu_broken = True
        return True

    def scene_changed(self, trigger: int) -> None:
        """Begin again, or else tell the user once how to."""
        request = self.request
        if request.ended or not request.settings.accumulate:
            return
        if request.settings.clears_on_change:
            self.clear()
            return
        if request.footing == self._changed:
            return
        self._changed = request.footing
        text = (
            f"The scene changed before shot {trigger:,}. Clear the images, or tick “Clear when the scene "
            "changes” under Reconstruction."
        )
        self.notices.append(Notice("changed", text))

    def watch_found_lag(self, result: Reconstruction) -> None:
        """Tell the user when a lag that was sure has changed in mid-run."""
        if not result.has_signal:
            return
        if self._sure_lag not in (None, result.lag) and not self.ring.closed:
            self.slipped_at = self.ring.written
            text = (
                f"The bucket's lag changed from {self._sure_lag} to {result.lag} before shot "
                f"{result.last_trigger:,}, so the plain correlation began again. {_LAG_CURE}"
            )
            self.notices.append(Notice("lag_slip", text))
        self._sure_lag = result.lag if result.shots >= SURE_LAG_SHOTS else None

    def watch_fixed_lag(self, fixed: int, searched: Reconstruction) -> None:
        """A fixed lag is obeyed, but the user is told once when a search finds another."""
        if not searched.has_signal:
            return
        text = (
            f"The lag is fixed at {fixed}, but the newest shots have a lag of {searched.lag}. "
            f"Change it, or calibrate it again. {_LAG_CURE}"
        )
        notice = None if searched.lag == fixed else Notice("wrong_lag", text)
        if notice is not None and notice != self._told:
            self.notices.append(notice)
        self._told = notice
