"""A block of paired shots. `labgi_drivers.channels` names the channels that they can have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labgi_drivers.channels import Channel

MAX_SHOTS = 100_000_000  # of one measurement: over a day at 1 kHz, and 800 MB of buckets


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

    def put(self, rows: slice, shots: "Shots") -> None:
        """Copy those shots over these rows."""
        self.trigger[rows], self.time_s[rows] = shots.trigger, shots.time_s
        for name, values in self.channels.items():
            values[rows] = shots.channels[name]

    @staticmethod
    def zeros(count: int, channels: Mapping[str, Channel]) -> "Shots":
        arrays = {name: np.zeros((count, *each.shape), each.dtype) for name, each in channels.items()}
        return Shots(np.zeros(count, np.int64), np.zeros(count), arrays)

    @staticmethod
    def joined(blocks: Sequence["Shots"]) -> "Shots":
        return Shots(
            np.concatenate([block.trigger for block in blocks]),
            np.concatenate([block.time_s for block in blocks]),
            {name: np.concatenate([block.channels[name] for block in blocks]) for name in blocks[0].channels},
        )
