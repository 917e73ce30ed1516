"""A block of paired shots, and the channels that a shot can have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_SHOTS = 100_000_000  # of one measurement: over a day at 1 kHz, and 800 MB of buckets

FRAME = "frame"  # (H, W): the reference camera, or the only camera of an ESPI rig
OBJECT_FRAME = "object_frame"  # (h, w): the camera in the object arm, summed to give the bucket
PATTERN = "pattern"  # int64: the place in the pattern sequence of what the SLM showed
BUCKET = "bucket"  # float64: the detector, averaged over the exposure
CLIPPED = "clipped"  # bool: the detector reached the limit of its input
MONITOR = "monitor"  # float64: the laser's power
STEP = "step"  # int64: the place in the cycle of phase steps, from 0
STEP_RAD = "step_rad"  # float64: the phase step that was asked for; the real one is for the frames to tell


@dataclass(frozen=True, slots=True)
class Channel:
    """The shape and type of one shot's entry."""

    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{'×'.join(map(str, self.shape))} {self.dtype}".strip()

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True, slots=True, eq=False)
class Shots:
    """Raw shots, oldest first, each with every channel that its source declares."""

    trigger: NDArray[np.int64]  # increasing, with a jump where shots were lost
    time_s: NDArray[np.float64]  # of the trigger, since the start of the run
    channels: Mapping[str, NDArray[Any]]

    def __len__(self) -> int:
        return len(self.trigger)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Shots":
        channels = {name: values[rows] for name, values in self.channels.items()}
        return Shots(self.trigger[rows], self.time_s[rows], channels)

    @staticmethod
    def joined(blocks: Sequence["Shots"]) -> "Shots":
        return Shots(
            np.concatenate([block.trigger for block in blocks]),
            np.concatenate([block.time_s for block in blocks]),
            {name: np.concatenate([block.channels[name] for block in blocks]) for name in blocks[0].channels},
        )
