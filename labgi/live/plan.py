"""The one record from which the sums and the worker learn what to do."""

import math
import threading
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from labgi.acquisition.source import Source
from labgi.data.calibration import Calibration
from labgi.ghost.result import Reconstruction
from labgi.live.settings import LiveSettings
from labgi.rig.tables import SHORTEST_WINDOW

_WINDOW_VALUES = 2**27  # of the patterns in a sliding window: 512 MB as float32
_LAG_CURE = "Check the trigger wiring, and whether a device skips pulses."


def pixels_of(source: Source) -> int:
    """Of one pattern, under the source's present calibration."""
    return math.prod(source.measurement(source.ring.newest(0))[0].shape[1:])


@dataclass(frozen=True, slots=True)
class Plan:
    settings: LiveSettings
    calibration: Calibration
    start: int = 0  # the place in the ring before which no shot is used
    found_lag: int | None = None  # by the last reconstruction that had signal
    inverted: bool = False

    @property
    def request(self) -> tuple[object, ...]:
        """What was asked for, without what has been found. A result of an older request is dropped."""
        return self.settings, self.calibration, self.start

    @property
    def fixed_lag(self) -> int | None:
        """The user's lag, or else the calibrated one."""
        lag = self.settings.options.lag
        return self.calibration.lag if isinstance(lag, str) else int(lag)

    @property
    def lag(self) -> int:
        return (self.found_lag or 0) if self.fixed_lag is None else self.fixed_lag

    @property
    def window(self) -> int | None:
        return None if self.settings.accumulate else self.settings.shots_per_image

    def window_for(self, pixels: int) -> int | None:
        """The window, cut to what memory allows for patterns of this size."""
        return self.window and min(self.window, max(SHORTEST_WINDOW, _WINDOW_VALUES // pixels))


class Planner:
    """Holds the current plan of one run. Any thread may change it."""

    def __init__(self, source: Source, settings: LiveSettings) -> None:
        self._source, self._ring = source, source.ring
        self._plan = Plan(settings, source.calibration)
        self._lock = threading.Lock()
        self._lag_is_sure = False
        self._checked_lags: tuple[int | None, int] | None = None
        self.notices: deque[str] = deque(maxlen=20)

    @property
    def plan(self) -> Plan:
        if self._source.calibration is not self._plan.calibration:
            self.change(calibration=self._source.calibration)
        return self._plan

    def change(self, **changes: Any) -> None:
        with self._lock:
            self._plan = replace(self._plan, **changes)

    def learn(self, result: Reconstruction, searched: bool, sure: bool) -> None:
        """Give the sums the lag and the sign that a reconstruction found. Without signal it found nothing.

        A change from a lag that was `sure` is a slip on the bench, and not just a better estimate.
        """
        if not result.has_signal:
            return
        before = self.plan.found_lag
        changes: dict[str, Any] = {"inverted": result.inverted}
        if searched:
            changes["found_lag"] = result.lag
            if self._lag_is_sure and result.lag != before and not self._ring.closed:
                changes["start"] = self._ring.written
                self.notices.append(
                    f"The bucket's lag changed from {before} to {result.lag} before shot "
                    f"{result.last_trigger:,}, so the images began again. {_LAG_CURE}"
                )
            self._lag_is_sure = sure
        self.change(**changes)

    def check_fixed_lag(self, searched: Reconstruction) -> None:
        """A fixed lag is obeyed, but the user is told once when a search finds another."""
        lags = (self.plan.fixed_lag, searched.lag)
        if searched.has_signal and lags != self._checked_lags:
            self._checked_lags = lags
            if lags[0] not in (None, lags[1]):
                self.notices.append(
                    f"The lag is fixed at {lags[0]}, but the newest shots have a lag of {lags[1]}. "
                    f"Change it, or calibrate it again. {_LAG_CURE}"
                )
