"""When each shot was taken. A motion's time is counted in shots, and follows their clock if they have one."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from labgi_models.motion.poses import between

PAUSE = 3.0  # times the usual interval, from which one does not count towards the shot rate


@dataclass(frozen=True, slots=True)
class Timeline:
    """Of N shots."""

    shots: Tensor  # (N,), float64: triggers since the first
    times: Tensor  # (N,): the same by the clock, in usual intervals
    shot_s: float | None  # that interval

    @classmethod
    def of(cls, triggers: Tensor, time_s: Tensor | None) -> Self:
        """A clock that keeps step with the triggers adds only its jitter, and is passed over."""
        shots = (triggers - triggers[0]).double()
        if time_s is None:
            return cls(shots, shots, None)
        intervals = time_s.diff() / shots.diff()
        shot_s = float(intervals[intervals < PAUSE * intervals.median()].mean())
        times = (time_s - time_s[0]) / shot_s
        return cls(shots, shots if (times - shots).abs().max() < 0.5 else times, shot_s)

    def at(self, shots: Tensor) -> Tensor:
        """The times of any shots. Beyond the ends they come at the usual interval."""
        return shots + between(shots, self.shots, self.times - self.shots)

    def of_shot(self, shot: float) -> float:
        """The same, for one."""
        return float(self.at(torch.tensor([shot], dtype=torch.float64)))
