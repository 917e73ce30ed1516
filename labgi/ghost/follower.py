"""Reconstruction during a live run, where each image starts from what the last one found."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from labgi.ghost.estimating import choose_method
from labgi.ghost.mending import Expected, Mended
from labgi.ghost.methods import find_method
from labgi.ghost.options import Options
from labgi.ghost.reconstruction import reconstruct_with
from labgi.ghost.result import Reconstruction
from labgi_models.ghost import projection
from labgi_models.motion.search import later

BUDGET_S = 0.5
FEWEST_SHOTS = 512  # a budget never cuts an image below this


class Follower:
    """Keeps the lag, the sign, the motion and the choice of `auto` from one image to the next.

    To hold its budget it takes fewer of the newest shots. With none, it equals `labgi.reconstruct`.
    """

    def __init__(self, options: Options, budget_s: float | None = BUDGET_S) -> None:
        self.options, self._budget_s = options, budget_s
        self._found, self._found_at = Expected(), 0
        self._shots = FEWEST_SHOTS
        self._choice: tuple[str, int] | None = None  # and the number of shots that it was made for

    def update(
        self, patterns: Any, buckets: NDArray[Any], triggers: NDArray[Any], object_frames: Any = None
    ) -> Reconstruction:
        """The image of these shots, oldest first."""
        if self._budget_s is None:
            return reconstruct_with(self.options, patterns, buckets, triggers, object_frames)
        streams = find_method(self.options.method).kind == "correlation" and self.options.motion == "none"
        newest = slice(0 if streams else max(0, len(buckets) - self._shots), None)
        triggers, arm = np.asarray(triggers)[newest], None if object_frames is None else object_frames[newest]
        expected, start = self._expected(int(triggers[0])), time.perf_counter()
        result = reconstruct_with(
            self.options, patterns[newest], buckets[newest], triggers, arm, expected, self._choose
        )
        projection.RECENT.clear()  # the next image has other shots, so these would only hold memory
        # The cost grows about as the square of the shots.
        room = (self._budget_s / (time.perf_counter() - start)) ** 0.5
        if room < 1 or (room > 1.25 and len(triggers) >= self._shots):
            self._shots = max(FEWEST_SHOTS, int(len(triggers) * min(0.9 * room, 1.5)))
        self._found, self._found_at = (
            Expected(result.lag, result.inverted, result.motion),
            result.first_trigger,
        )
        return result

    def _expected(self, first_trigger: int) -> Expected:
        motion = self._found.motion
        return replace(self._found, motion=motion and later(motion, first_trigger - self._found_at))

    def _choose(self, mended: Mended, options: Options, device: torch.device) -> str:
        """Choose again only when the number of shots has doubled or halved, so the method cannot flicker."""
        shots = len(mended.frame)
        if self._choice is None or not 0.5 < shots / self._choice[1] < 2:
            self._choice = choose_method(mended, options, device), shots
        return self._choice[0]
