"""From a sensor's own ids and timestamps to trigger numbers.

A dropped frame leaves a jump in the ids. A missed trigger does not, and shows only in the timestamps.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.errors import DataLostError
from labgi_drivers.protocols import SensorInfo

_JITTER = 0.3  # of a period: how far from a trigger's due time a frame may be stamped
_CLOCK_ERROR = 2e-4  # between two quartz clocks


@dataclass(frozen=True, slots=True)
class Anchor:
    """A frame fired singly before the pulse train. It shows a loss at the train's very start."""

    frame_id: int
    time_s: float | None
    latest_start_s: float  # by the computer's clock, the train began at most this long after it


class Numbering:
    """Numbers one sensor's records from the start of a pulse train. `rate_hz` is None if it is unsteady."""

    def __init__(self, info: SensorInfo, rate_hz: float | None, anchor: Anchor | None = None) -> None:
        self._info = info
        self._rate_hz = rate_hz if info.timestamps else None
        self._anchor = anchor
        self._id = anchor.frame_id if anchor else None if info.first_id is None else info.first_id - 1
        self._time_s: float | None = None
        self._exposure = self._trigger = -1
        self._frames = 0

    @property
    def dropped_frames(self) -> int:
        return self._exposure + 1 - self._frames

    @property
    def missed_triggers(self) -> int:
        return self._trigger - self._exposure

    def number(
        self, ids: NDArray[np.int64], times_s: NDArray[np.float64] | None
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """For each frame, the count of exposures and of triggers before it."""
        exposed = np.diff(ids, prepend=ids[0] - 1 if self._id is None else self._id)
        if self._info.id_period:
            exposed %= self._info.id_period
        if (exposed < 1).any():
            raise DataLostError(f"The frame ids of {self._info.name} repeated or ran backwards.")
        fired = exposed
        if self._rate_hz and times_s is not None:
            fired = self._fired(times_s, exposed, self._rate_hz)
        exposures, triggers = self._exposure + exposed.cumsum(), self._trigger + fired.cumsum()
        self._id, self._exposure, self._trigger = int(ids[-1]), int(exposures[-1]), int(triggers[-1])
        self._frames += len(ids)
        return exposures, triggers

    def _fired(
        self, times_s: NDArray[np.float64], exposed: NDArray[np.int64], rate: float
    ) -> NDArray[np.int64]:
        if self._time_s is None:
            first_due_s = times_s[0] - (exposed[0] - 1) / rate
            self._check_start(float(first_due_s), rate)
            self._time_s = float(first_due_s - 1 / rate)
        # Step by step, so that the drift between the camera's clock and the card's never adds up.
        periods = np.diff(times_s, prepend=self._time_s) * rate
        fired = np.rint(periods).astype(np.int64)
        doubtful = (np.abs(periods - fired) > _JITTER) | (fired < exposed) | (fired * _CLOCK_ERROR > _JITTER)
        if doubtful.any():
            raise DataLostError(
                f"Frames of {self._info.name} came {periods[doubtful][0] / rate * 1e3:.3f} ms apart, "
                f"which does not fit their ids and triggers at {rate:g} Hz. "
                "Check rate_hz, and the trigger line for noise."
            )
        self._time_s = float(times_s[-1])
        return fired

    def _check_start(self, first_due_s: float, rate: float) -> None:
        anchor = self._anchor
        if anchor is None or anchor.time_s is None:
            return
        if first_due_s - anchor.time_s > anchor.latest_start_s * (1 + _CLOCK_ERROR) + _JITTER / rate:
            raise DataLostError(f"{self._info.name} missed a trigger before its first frame.")
