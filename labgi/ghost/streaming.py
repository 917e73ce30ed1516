"""Reconstruction during a live run, where each image starts from what the last one found."""

import time
from dataclasses import replace

from labgi.data.measurement import Measurement
from labgi.ghost.methods import find_method
from labgi.ghost.options import Options
from labgi.ghost.preprocessing import WarmStart
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction
from labgi_models.motion.search import later

BUDGET_S = 0.5
FEWEST_SHOTS = 512  # a budget never cuts an image below this


class StreamingReconstructor:
    """Keeps the lag, the sign, the motion and the choice of `auto` from one image to the next.

    To hold its budget it takes fewer of the newest shots. With none, it equals `labgi.reconstruct`.
    """

    def __init__(self, options: Options, budget_s: float | None = BUDGET_S) -> None:
        self.options, self._budget_s = options, budget_s
        self._start, self._first_trigger = WarmStart(), 0
        self._shots = FEWEST_SHOTS
        self._chosen_at = 0  # the number of shots for which `auto` last chose

    def update(self, measurement: Measurement) -> Reconstruction:
        """The image of these shots, oldest first."""
        if self._budget_s is None:
            return reconstruct_with(self.options, measurement)
        if find_method(self.options.method).kind != "correlation" or self.options.motion != "none":
            rows, arm = slice(max(0, len(measurement) - self._shots), None), measurement.object_frames
            measurement = Measurement(
                measurement.patterns[rows],
                measurement.buckets[rows],
                measurement.triggers[rows],
                object_frames=None if arm is None else arm[rows],  # type: ignore[arg-type]
            )
        count, start, began = len(measurement), self._start, time.perf_counter()
        # Choose again only when the number of shots has doubled or halved, so the method cannot flicker.
        if not start.method or not self._chosen_at / 2 < count < 2 * self._chosen_at:
            start, self._chosen_at = replace(start, method=None), count
        motion = start.motion and later(start.motion, int(measurement.triggers[0]) - self._first_trigger)
        result = reconstruct_with(self.options, measurement, replace(start, motion=motion))
        # The cost grows about as the square of the shots.
        room = (self._budget_s / (time.perf_counter() - began)) ** 0.5
        if room < 1 or (room > 1.25 and count >= self._shots):
            self._shots = max(FEWEST_SHOTS, int(count * min(0.9 * room, 1.5)))
        self._start = WarmStart(
            result.lag, result.inverted, result.motion, result.method if result.fits else start.method
        )
        self._first_trigger = result.first_trigger
        return result
