"""A channel is one named value of every shot. These are the names that labgi understands.

A device may declare any others, such as a temperature. They are paired and recorded like the rest.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

# Declared by cameras and detectors.
FRAME = "frame"  # (H, W) in counts: the reference camera, or the only camera of an ESPI rig
BUCKET = "bucket"  # the light during the exposure: one number, or (C,) for several colours or outputs
CLIPPED = "clipped"  # bool: the detector reached the limit of its input
MONITOR = "monitor"  # the laser's power
SYNC = "sync"  # bool: the line on which a modulator marks the first pattern of its cycle was high

# Added by labgi.
OBJECT_FRAME = "object_frame"  # the frame of the [object_camera], summed to give the bucket
PATTERN = "pattern"  # int64: the place in the pattern sequence of what the SLM showed
STEP = "step"  # int64: the place in the cycle of phase steps, from 0
STEP_RAD = "step_rad"  # float64: the phase step that was asked for; the real one is for the frames to tell


@dataclass(frozen=True, slots=True)
class Channel:
    """What one shot's entry looks like.

    Attributes:
        shape: () for a number, (C,) for several, and (rows, columns) for a frame.
        dtype: NumPy's name for its type, such as "uint16", "float64" or "bool".
        unit: Such as "V" or "counts". Empty where there is none.
    """

    shape: tuple[int, ...]
    dtype: str
    unit: str = ""

    def __str__(self) -> str:
        return f"{'×'.join(map(str, self.shape))} {self.dtype}".strip()

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


def frame_channel(shape: tuple[int, int], bit_depth: int) -> Channel:
    """A camera's frames of (rows, columns), in the smallest type that holds that many bits."""
    return Channel(shape, "uint8" if bit_depth <= 8 else "uint16", "counts")


def voltage_channels(monitor: bool, photodiodes: int = 1) -> dict[str, Channel]:
    """Those of photodiodes on analog inputs, and of one more on the laser if there is a `monitor`."""
    bucket = Channel(() if photodiodes == 1 else (photodiodes,), "float64", "V")
    channels = {BUCKET: bucket, CLIPPED: Channel((), "bool")}
    return channels | ({MONITOR: Channel((), "float64", "V")} if monitor else {})
