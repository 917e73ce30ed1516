"""Reconstruction during a live run, where each image starts from what the last one found."""

import time
from dataclasses import replace

from labgi.data.measurement import Measurement
from labgi.ghost.accumulation import CheckedSums
from labgi.ghost.options import Options
from labgi.ghost.preprocessing import WarmStart
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction
from labgi_models.motion.search import later
from labgi_models.optics.bases import BasisPatterns

BUDGET_S = 0.5  # for one image; a hand on a mirror cannot wait longer
LEAST_BUDGETED_SHOTS = 512  # a budget never cuts an image below this, where the bench model is still sure


class StreamingReconstructor:
    """Keeps the lag, the sign, the motion and the choice of `auto` from one image to the next.

    Args:
        options: As for `labgi.reconstruct`.
        budget_s: To hold it, an image of dense patterns takes fewer of the newest shots. None takes all.

    Attributes:
        warm_start: What the last image found. Its lag and sign are those of the whole live run.
        affordable_shots: How many the budget allows.
    """

    def __init__(self, options: Options, budget_s: float | None = BUDGET_S) -> None:
        self.warm_start = WarmStart()
        self._retired: CheckedSums | None = None
        self.restart(options, budget_s)

    def restart(self, options: Options, budget_s: float | None = BUDGET_S, keeps_sums: bool = False) -> None:
        """Forget all but the lag and the sign, which belong to the bench, and perhaps the retired shots."""
        self.options, self._budget_s = options, budget_s
        self.warm_start = WarmStart(self.warm_start.lag, self.warm_start.inverted)
        self.affordable_shots = LEAST_BUDGETED_SHOTS
        self._first_trigger = 0
        self._chosen_at = 0  # the number of shots for which `auto` last chose
        self._retired = self._retired if keeps_sums else None

    def retire(self, measurement: Measurement, cycle: BasisPatterns | None) -> None:
        """Put these shots through the bench model, and keep only their sums for every later image.

        That serves a correlation of any patterns, and any method on a basis, of which `cycle` is one pass.
        """
        self._retired = CheckedSums.of(measurement, cycle, self.options, self.warm_start).after(self._retired)

    def forget_retired(self) -> None:
        """For when those shots showed another scene."""
        self._retired = None

    def update(self, measurement: Measurement) -> Reconstruction:
        """The image of these shots, oldest first, and of any that were retired."""
        if self._budget_s is not None and not isinstance(measurement.patterns, BasisPatterns):
            measurement = measurement.part(range(len(measurement))[-self.affordable_shots :])
        count, start, began = len(measurement), self.warm_start, time.perf_counter()
        total = count + (self._retired.shots if self._retired else 0)
        # Choose again only when the number of shots has doubled or halved, so the method cannot flicker.
        if not start.method or not self._chosen_at / 2 < total < 2 * self._chosen_at:
            start, self._chosen_at = replace(start, method=None), total
        if self._retired is not None:
            newest = CheckedSums.of(measurement, self._retired.cycle, self.options, start)
            return self._learnt(newest.after(self._retired).reconstruction(self.options, start), measurement)
        motion = start.motion and later(start.motion, int(measurement.triggers[0]) - self._first_trigger)
        result = reconstruct_with(self.options, measurement, replace(start, motion=motion))
        if self._budget_s is not None:
            room = (self._budget_s / (time.perf_counter() - began)) ** 0.5  # the cost grows as shots²
            if room < 1 or (room > 1.25 and count >= self.affordable_shots):
                self.affordable_shots = max(LEAST_BUDGETED_SHOTS, int(count * min(0.9 * room, 1.5)))
        return self._learnt(result, measurement)

    def finish(self, measurement: Measurement) -> Reconstruction:
        """The image of these shots alone, exactly as `labgi.reconstruct` makes it."""
        return self._learnt(reconstruct_with(self.options, measurement), measurement)

    def _learnt(self, result: Reconstruction, measurement: Measurement) -> Reconstruction:
        """The result with the measurement's own notices. Shots with no signal say nothing of the bench."""
        if result.has_signal:
            method = result.method if result.fits else self.warm_start.method
            self.warm_start = WarmStart(result.lag, result.inverted, result.motion, method)
            self._first_trigger = result.first_trigger
        known = {notice.code for notice in result.notices}
        more = [notice for notice in measurement.notices if notice.code not in known]
        return replace(result, notices=(*result.notices, *more))
